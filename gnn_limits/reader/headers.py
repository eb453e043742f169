"""Where a node table or an edge list begins, and whether its first row is a header.

A library for CSV sees only the types of the cells. Here the ids and the target tell more.
"""

import re
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_limits.reader.ends import are_paired, named_ends
from gnn_limits.reader.numbers import MISSING, PERHAPS_MISSING
from gnn_limits.reader.table import Start, Table, counts_rows, filled, look_up
from gnn_limits.text import key, listing

Rows: TypeAlias = list[list[str]]
EdgeHeader: TypeAlias = bool | Literal["comment"] | None
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|\.\d+)([eE][+-]?\d+)?")


def locate_nodes(target: str | None, header: bool | None, rows: Rows) -> Start:
    """At the fullest row that names ``target``, or else at the first one that is as wide as any."""
    named = [i for i, row in enumerate(rows) if target and key(target) in map(key, row)]
    if named and header is not False:
        best = max(named, key=lambda i: filled(rows[i]))
        if filled(rows[best]) > 1 and not _is_a_node(rows[best], rows[:best] + rows[best + 1 :]):
            return Start(best, True, True)
    most = max(map(filled, rows))
    is_wide = (2 * filled(row) > most or list(map(bool, row)) == [False, True] for row in rows)
    first = next(i for i, wide in enumerate(is_wide) if wide)  # row numbers have no name
    if header is None:
        header = not _is_a_node(rows[first], rows[first + 1 :])
    return Start(first, header, False)


def locate_matrix(rows: Rows) -> Start:
    return Start(next(i for i, row in enumerate(rows) if filled(row)), False, False)


def _is_a_node(row: list[str], others: Rows) -> bool:
    """Whether a row of a node table is like the others, and so no header."""
    columns = _columns(row, others)
    if not columns or _has_words_above_numbers(row, others):
        return False
    ids = columns[0]
    repeats_an_id = row[0] in ids and len(set(ids)) == len(ids)
    if repeats_an_id or (len(row) > 2 and _is_numbering(row)):
        return False
    if _is_number(row[0]) or (_has_digits(row[0]) and _shape(row[0]) in map(_shape, ids)):
        return True
    words = [(c, cells) for c, cells in zip(row[1:], columns[1:], strict=True) if _is_word(c)]
    return bool(row[0] and words) and all(cells.count(cell) > 1 for cell, cells in words)


def comment_pattern(ids: pa.Array | None) -> str:
    """``#`` and ``%`` begin comments. Where ids may begin with them too, a space has to follow."""
    used = {m for m in "#%" if ids is None or pc.any(pc.starts_with(ids, m)).as_py()}
    return "|".join(mark + " " * (mark in used) for mark in "#%")


def locate_edges(ids: pa.Array | None, header: EdgeHeader, rows: Rows) -> Start:
    """At a header that names the ends, or else at the first edge or the full row above it."""
    start = _found_start(ids, rows)
    if header == "comment":  # it is still here if ids may begin with its mark
        return start._replace(header=rows[start.row][0].startswith(("#", "%")))
    return start if header is None else start._replace(header=header)


def _found_start(ids: pa.Array | None, rows: Rows) -> Start:
    known: set[str] = set()
    if ids is not None:
        cells = [cell for row in rows for cell in row[:10]]
        known = {cells[i] for i in np.flatnonzero(look_up(pa.array(cells, ids.type), ids) >= 0)}
    shapes = {_shape(node) for node in known if _has_digits(node)}
    sure = any(len(known.intersection(row)) > 1 for row in rows)

    def is_edge(row: list[str]) -> bool:
        ends = row[:2] if row[0] else []
        is_like_a_node = any(c in known or _shape(c) in shapes or _is_number(c) for c in ends)
        return is_like_a_node or len(known.intersection(row)) > 1

    full = [i for i, row in enumerate(rows) if filled(row)]
    first_edge = next((i for i in full if is_edge(rows[i])), None)
    for i in full if first_edge is None else range(first_edge + 1):
        if named_ends(rows[i]) and not known.issuperset(rows[i][:2]):
            return Start(i, True, True)

    example = full[-1] if first_edge is None else first_edge
    above = [i for i in full if i < example and _may_head(rows[i], rows[example:])]
    first = above[0] if above else example
    row, below = rows[first], rows[first + 1 :]
    names_a_node = any(cell in known or _is_number(cell) for cell in row[:2])
    if _has_words_above_numbers(row, below) and (_is_numbering(row[:2]) or not names_a_node):
        return Start(first, True, sure)
    if above and first_edge is not None:  # it names no node, but may have a weight
        return Start(first, _is_numbering(row[1:]) or not any(map(_is_number, row)), sure)
    return Start(first, not is_edge(row) and _stands_apart(row, below), sure)


def _may_head(row: list[str], edges: Rows) -> bool:
    """Whether a row is about as wide as the edges below it, and so no title."""
    width = filled(edges[0])
    lacks_row_numbers = filled(row) == width - 1 and counts_rows(edges)  # as R writes it
    is_as_wide = filled(row) == width or len(row) == len(edges[0]) or lacks_row_numbers
    return is_as_wide and filled(row) >= max(width - 1, 2)


def _stands_apart(row: list[str], below: Rows) -> bool:
    """Whether a row of words, none of which occurs again, is unlike the edges below it."""
    columns = _columns(row, below)
    if len(columns) < 2 or any(not set(row).isdisjoint(cells) for cells in columns):
        return False
    nodes, stem = {*columns[0], *columns[1]}, row[0][:-1]
    is_a_pair = len(stem) > 2 and are_paired(*row[:2])  # such as geneA and geneB
    if is_a_pair and not any(node.startswith(stem) for node in nodes):
        return True
    lacks_digits = all(map(_has_digits, nodes)) and not _has_digits(row[0] + row[1])
    heads_a_kind = len(row) > 2 and any(4 * len(set(cells)) <= len(cells) for cells in columns)
    return len(below) > 2 and (lacks_digits or heads_a_kind)


def with_commented_header(table: Table, header: EdgeHeader) -> Table:
    """The table under the names in the comment above it, if that is its header."""
    if header is True and table.remark and named_ends(table.remark) and not named_ends(table.names):
        raise ValueError(
            f"The header of {table.source} may be its comment ({listing(table.remark)}) or the row "
            "below. Pass --edge-header comment, or remove the comment."
        )
    if table.has_header or header is False:
        return table
    if header == "comment" and not table.remark:
        raise ValueError(
            f"{table.source} has no comment with {len(table.names)} names above its first row. "
            "Pass --edge-header yes or no."
        )
    if table.remark and (header == "comment" or named_ends(table.remark)):
        return replace(table, names=list(table.remark))
    return table


def doubt_about_first_edge(table: Table, has_node_table: bool) -> str | None:
    """A note, if the first row was read as an edge although it could be a header."""
    if table.has_header or len(table) < 2:
        return None
    row = [table.text(column)[0].as_py() for column in range(len(table.names))]
    may_be_names = not has_node_table and not _has_digits("".join(row))
    may_be_names = may_be_names and not any(
        pc.any(pc.is_in(cells[1:], pa.array(row, cells.type))).as_py() for cells in table.columns
    )
    if not may_be_names and not (_is_numbering(row) and table.separator == ","):
        return None
    return (
        f"The first row of {table.source} ({listing(row)}) was read as an edge. If it is a header, "
        "pass --edge-header yes."
    )


def _columns(row: list[str], others: Rows) -> list[tuple[str, ...]]:
    return list(zip(*(r for r in others if len(r) == len(row) and filled(r)), strict=True))


def _has_words_above_numbers(row: list[str], below: Rows) -> bool:
    return any(
        _is_word(cell) and any(map(_is_number, cells)) and not any(map(_is_word, cells))
        for cell, cells in zip(row, _columns(row, below), strict=False)
    )


def _is_numbering(row: list[str]) -> bool:
    """pandas numbers the columns that have no names."""
    return row == list(map(str, range(len(row))))


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _is_word(cell: str) -> bool:
    return not _is_number(cell) and cell.lower() not in MISSING + PERHAPS_MISSING


def _has_digits(text: str) -> bool:
    return bool(re.search(r"\d", text))


def _shape(text: str) -> str:
    return re.sub(r"\d+", "0", text)
