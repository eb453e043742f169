"""Where a node table or an edge list begins, and whether its first row is a header.

A library for CSV sees only the types of the cells. Here the ids and the target tell more.
"""

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from gnn_limits.reader.infer.ends import are_paired, describes_edges, named_ends
from gnn_limits.reader.numbers import MISSING, PERHAPS_MISSING
from gnn_limits.reader.options import EdgeHeader
from gnn_limits.reader.table import Grid, Rows, Table, counts_rows, filled, look_up
from gnn_limits.runtime.text import key, listing

_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|\.\d+)([eE][+-]?\d+)?")


def node_table(grid: Grid, target: str | None, header: bool | None) -> Table:
    """The table from the fullest row that names ``target``, or else from the first wide row."""
    rows = grid.head
    named = [i for i, row in enumerate(rows) if target and _names(row, key(target))]
    if named and header is not False:
        best = max(named, key=lambda i: filled(rows[i]))
        if filled(rows[best]) > 1 and not _is_a_node(rows[best], rows[:best] + rows[best + 1 :]):
            return grid.table(best, True)
    most = max(map(filled, rows))
    is_wide = (2 * filled(row) > most or list(map(bool, row)) == [False, True] for row in rows)
    first = next(i for i, wide in enumerate(is_wide) if wide)  # row numbers have no name
    if header is None:
        header = not _is_a_node(rows[first], rows[first + 1 :])
    return grid.table(first, header)


def _names(row: list[str], wanted: str) -> bool:
    """Whether a cell has this ``key``. Most of a wide table's fail on its first letter."""
    return any(wanted[:1] in cell.casefold() and key(cell) == wanted for cell in row)


def _is_a_node(row: list[str], others: Rows) -> bool:
    """Whether a row of a node table is like the others, and so no header."""
    columns = _columns(row, others)
    if not columns or _has_words_above_numbers(row, others):
        return False
    ids = columns[0]
    repeats_an_id = row[0] in ids and len(set(ids)) == len(ids)
    if repeats_an_id or (len(row) > 2 and _is_numbering(row)):
        return False
    if _is_numbered_alike(row, others):
        return True
    words = [(c, cells) for c, cells in zip(row[1:], columns[1:], strict=True) if _is_word(c)]
    return bool(row[0] and words) and all(cells.count(cell) > 1 for cell, cells in words)


def comment_pattern(ids: pa.Array | None) -> str:
    """``#`` and ``%`` begin comments. Where ids may begin with them too, a space has to follow."""
    used = {m for m in "#%" if ids is None or pc.any(pc.starts_with(ids, m)).as_py()}
    return "|".join(mark + " " * (mark in used) for mark in "#%")


def edge_table(grid: Grid, ids: pa.Array | None, header: EdgeHeader) -> Table:
    """The edge list below any title, between the nodes ``ids`` if there is a node table."""
    first, is_header = _first_row(grid.head, ids)
    if header == "comment":  # it is still among the rows if ids may begin with its mark
        is_header = grid.head[first][0].startswith(("#", "%"))
    elif header is not None:
        is_header = header
    table = grid.table(first, bool(is_header))
    if header is not False:
        table = _with_commented_header(table, header)
    if is_header is None and not (table.has_header or _first_row_recurs(table)):
        raise ValueError(
            f"The first row of {table.source} ({listing(grid.head[first])}) may be a header, or an "
            "edge between nodes that have no other. Pass --edge-header yes or no."
        )
    return table


def _first_row(rows: Rows, ids: pa.Array | None) -> tuple[int, bool | None]:
    """Where an edge list begins, and whether with a header, or ``None`` if ``rows`` cannot tell."""
    cells = pa.array([cell for row in rows for cell in row[:10]], pa.large_string())
    known = set() if ids is None else set(cells.filter(look_up(cells, ids) >= 0).to_pylist())
    full = [i for i, row in enumerate(rows) if filled(row)]
    if ids is None and all(map(_is_number, rows[full[-1]][:2])):  # so "#" begins no id
        full = [i for i in full if rows[i][0][:1] not in ("#", "%") or named_ends(rows[i])] or full

    def is_an_edge(i: int) -> bool:
        row = rows[i]
        begins_so = any(cell in known or _is_number(cell) for cell in row[:2]) and bool(row[0])
        return (begins_so or len(known & set(row)) > 1) and row != ["", *_numbering(row[1:])]

    edge = next(filter(is_an_edge, full), full[-1])
    for i in full[: full.index(edge) + 2]:  # a title such as "Friends, 2024" looks like an edge
        if named_ends(rows[i]) and not known.issuperset(rows[i][:2]):
            return i, True
    first = next(i for i in full if i == edge or _is_as_wide(rows[i], rows[edge:]))
    row, below = rows[first], rows[first + 1 :]
    if is_an_edge(first):
        return first, _is_numbering(row[:2]) and _has_words_above_numbers(row, below)
    has_row_numbers = not row[0] or (counts_rows(below) and filled(row) < filled(rows[edge]))
    if has_row_numbers or _has_words_above_numbers(row, below):
        return first, True
    is_like_the_rest = any(map(_is_number, row)) or _is_numbered_alike(row, below)
    if not below or is_like_the_rest or any(set(row) & set(other) - {""} for other in below):
        return first, False
    names_columns = (len(row) > 2 and any(map(describes_edges, row))) or are_paired(row[:2])
    return first, True if ids is not None or names_columns else None


def _is_as_wide(row: list[str], edges: Rows) -> bool:
    """Whether a row is about as wide as the edges below it, and so no title."""
    width = filled(edges[0])
    lacks_row_numbers = filled(row) == width - 1 and counts_rows(edges)  # as R writes it
    is_as_wide = filled(row) == width or len(row) == len(edges[0]) or lacks_row_numbers
    return is_as_wide and filled(row) >= 2


def _first_row_recurs(table: Table) -> bool:
    first = pa.concat_arrays([cells[:1] for cells in table.columns])
    first = first.filter(pc.not_equal(first, ""))
    return any(pc.any(pc.is_in(cells[1:], first)).as_py() for cells in table.columns)


def _with_commented_header(table: Table, header: EdgeHeader) -> Table:
    """The table under the names in the comment above it, if that is its header."""
    if header is True and named_ends(table.remark) and not named_ends(table.names):
        raise ValueError(
            f"The header of {table.source} may be its comment ({listing(table.remark)}) or the row "
            "below. Pass --edge-header comment, or remove the comment."
        )
    if table.has_header:
        return table
    if header == "comment" and not table.remark:
        raise ValueError(
            f"{table.source} has no comment with {len(table.names)} names above its first row. "
            "Pass --edge-header yes or no."
        )
    if header == "comment" or named_ends(table.remark) or are_paired(table.remark[:2], True):
        return replace(table, names=list(table.remark))
    return table


def may_be_numbered_header(table: Table) -> bool:
    """Whether the first edge is ``0,1``, which is also the header that pandas writes by default."""
    if table.has_header or len(table) < 2 or table.separator != ",":
        return False
    return _is_numbering([cells[0].as_py() for cells in table.columns])


def _columns(row: list[str], others: Rows) -> list[tuple[str, ...]]:
    return list(zip(*(r for r in others if len(r) == len(row) and filled(r)), strict=True))


def _has_words_above_numbers(row: list[str], below: Rows) -> bool:
    return any(
        _is_word(cell) and any(map(_is_number, cells)) and not any(map(_is_word, cells))
        for cell, cells in zip(row, _columns(row, below), strict=False)
    )


def _is_numbered_alike(row: list[str], others: Rows) -> bool:
    """Whether a row begins with a number, or as another does but for its digits: n1 above n2."""
    shape, *shapes = (re.sub(r"\d+", "0", each[0]) for each in [row, *others] if each)
    return _is_number(row[0]) or ("0" in shape and shape in shapes)


def _numbering(row: list[str]) -> list[str]:
    """The header that pandas gives so many columns if they have no names."""
    return list(map(str, range(len(row))))


def _is_numbering(row: list[str]) -> bool:
    return row == _numbering(row)


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _is_word(cell: str) -> bool:
    return not _is_number(cell) and cell.lower() not in MISSING + PERHAPS_MISSING
