"""Where a node table or an edge list begins, and whether its first row is a header.

A library for CSV sees only the types of the cells. Here the ids and the target tell more.
"""

import re
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_limits.reader.ends import are_paired, named_ends, read_like_a_header
from gnn_limits.reader.numbers import MISSING, PERHAPS_MISSING
from gnn_limits.reader.table import Start, Table, counts_rows, filled, look_up
from gnn_limits.runtime.text import key, listing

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
    nodes = _Nodes.among(rows, ids)
    full = [i for i, row in enumerate(rows) if filled(row)]
    if ids is None and all(map(_is_number, rows[full[-1]][:2])):  # so "#" begins no id
        full = [i for i in full if rows[i][0][:1] not in ("#", "%") or named_ends(rows[i])] or full
    first_edge = next((i for i in full if nodes.are_in(rows[i])), None)
    for i in full:
        is_above = first_edge is None or i <= first_edge
        if is_above and named_ends(rows[i]) and not nodes.known.issuperset(rows[i][:2]):
            return Start(i, True, True)

    # Otherwise the list begins at the first row that is as wide as an edge.
    example = full[-1] if first_edge is None else first_edge
    first = next((i for i in full if i < example and _may_head(rows[i], rows[example:])), example)
    is_all_numbers = len(rows[example]) > 1 and all(map(_is_number, rows[example]))
    sure = is_all_numbers if ids is None else any(len(nodes.known & set(row)) > 1 for row in rows)
    is_above_edges = first_edge is not None and first < first_edge
    return Start(first, _is_header(rows[first], rows[first + 1 :], nodes, is_above_edges), sure)


class _Nodes(NamedTuple):
    """The ids among the cells of the first rows, and the ``shapes`` of those with digits."""

    known: set[str]
    shapes: set[str]

    @classmethod
    def among(cls, rows: Rows, ids: pa.Array | None) -> "_Nodes":
        cells = [cell for row in rows for cell in row[:10]]
        known: set[str] = set()
        if ids is not None:
            known = {cells[i] for i in np.flatnonzero(look_up(pa.array(cells, ids.type), ids) >= 0)}
        return cls(known, {_shape(node) for node in known if _has_digits(node)})

    def are_in(self, row: list[str]) -> bool:
        """Whether a row looks like an edge. An empty first cell heads row numbers."""
        begins_so = any(
            c in self.known or _shape(c) in self.shapes or _is_number(c) for c in row[:2]
        )
        is_unnamed = not row[0] and _is_numbering(row[1:])
        return not is_unnamed and ((begins_so and bool(row[0])) or len(self.known & set(row)) > 1)


def _is_header(row: list[str], below: Rows, nodes: _Nodes, is_above_edges: bool) -> bool:
    """Whether the first row of an edge list is its header, although it does not name the ends."""
    names_a_node = any(cell in nodes.known or _is_number(cell) for cell in row[:2])
    if _has_words_above_numbers(row, below) and (_is_numbering(row[:2]) or not names_a_node):
        return True
    if is_above_edges:  # with a number, it is rather an edge between unknown nodes
        return _is_numbering(row[1:]) or not any(map(_is_number, row))
    if nodes.are_in(row) or any(not set(row).isdisjoint(edge) for edge in below):
        return False
    # Nothing but the words can tell, and BRCA1,BRCA2 is an edge. So is v1,v2 above v3,v4.
    has_namesakes = any(_shape(edge[0]) == _shape(row[0]) for edge in below if _has_digits(edge[0]))
    return bool(below) and read_like_a_header(row) and not has_namesakes


def _may_head(row: list[str], edges: Rows) -> bool:
    """Whether a row is about as wide as the edges below it, and so no title."""
    width = filled(edges[0])
    lacks_row_numbers = filled(row) == width - 1 and counts_rows(edges)  # as R writes it
    is_as_wide = filled(row) == width or len(row) == len(edges[0]) or lacks_row_numbers
    return is_as_wide and filled(row) >= max(width - 1, 2)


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
    names_the_ends = named_ends(table.remark) or (
        table.remark[1:] and are_paired(table.remark[0], table.remark[1])
    )
    if table.remark and (header == "comment" or names_the_ends):
        return replace(table, names=list(table.remark))
    return table


def doubt_about_first_edge(table: Table, has_node_table: bool) -> str | None:
    """A note, if the first row was read as an edge although it could be a header."""
    if table.has_header or len(table) < 2:
        return None
    row = [table.text(column)[0].as_py() for column in range(len(table.names))]
    may_be_names = not has_node_table and not any(map(_is_number, row))
    may_be_names = may_be_names and (are_paired(row[0], row[1]) or not _has_digits("".join(row)))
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
