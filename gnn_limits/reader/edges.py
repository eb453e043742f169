"""Edge lists: where one starts, which columns it uses, and which nodes it names."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_limits.reader.numbers import Numbers
from gnn_limits.reader.table import (
    Start,
    Table,
    counts_rows,
    filled,
    key,
    listing,
    look_up,
    mask,
    numbers_rows,
)

_ENDS = [
    *[("source", "target"), ("source", "destination"), ("src", "dst"), ("from", "to")],
    *[("sourceid", "targetid"), ("fromid", "toid"), ("fromnodeid", "tonodeid"), ("u", "v")],
    *[("node1", "node2"), ("id1", "id2")],
]
_WEIGHTS = "weight", "weights", "edgeweight", "w"


@dataclass(frozen=True)
class Edges:
    """Edges between rows of the node table.

    Attributes:
        pairs: Sources and targets, shape ``(2, edges)``.
        origin: Words for the summary.
        undirected: Whether the input itself says that a pair stands for both directions.
    """

    pairs: np.ndarray
    weights: np.ndarray | None
    origin: str
    undirected: bool | np.ndarray = False


def comment_pattern(ids: pa.Array | None) -> str:
    """``#`` and ``%`` begin comments. Where ids may begin with them too, a space has to follow."""
    used = {m for m in "#%" if ids is None or pc.any(pc.starts_with(ids, m)).as_py()}
    return "|".join(mark + " " * (mark in used) for mark in "#%")


def locate_edges(ids: pa.Array | None, rows: list[list[str]]) -> Start:
    """The list begins at a header with known names, or else at its first full row."""
    cells = [cell for row in rows for cell in row[:10]]
    known: set[str] = set()
    if ids is not None:
        known = {cells[i] for i in np.flatnonzero(look_up(pa.array(cells, ids.type), ids) >= 0)}
    shapes = {_shape(node) for node in known if re.search(r"\d", node)}

    def is_node(cell: str) -> bool:
        return cell in known or _shape(cell) in shapes or bool(re.fullmatch(r"[\d.+-]+", cell))

    sure, width = any(len(known.intersection(row)) > 1 for row in rows), filled(rows[-1])
    full, last = [], next(i for i, row in enumerate(rows) if filled(row))
    for i, row in enumerate(rows):
        names = set(map(key, row))
        if any(set(pair) <= names for pair in _ENDS) and not known.issuperset(row[:2]):
            return Start(i, True, True)
        if (row and is_node(row[0])) or (filled(row) > 1 and row[0] and is_node(row[1])):
            width, last = filled(row), i
            break
        full.append(i)
    header = [
        i
        for i in full
        if filled(rows[i]) >= max(width - 1, 2)
        and (filled(rows[i]) == width or len(rows[i]) == len(rows[last]))
    ]
    if not header and full and filled(rows[full[-1]]) == width - 1 > 1 and counts_rows(rows[last:]):
        header = full[-1:]  # R's, which leaves out the row numbers
    if ids is None and not (header and last > header[0]):  # nothing tells a header from an edge
        return Start(header[0] if header else last, False, False)
    return Start(header[0], True, sure) if header else Start(last, False, sure)


def _shape(text: str) -> str:
    return re.sub(r"\d+", "0", text)


def end_columns(table: Table) -> tuple[int, int]:
    for pair in _ENDS:
        source, target = map(table.search, pair)
        if source is not None and target is not None:
            return source, target
    if len(table.names) < 2:
        raise ValueError(
            f"{table.source} has one column, but an edge list needs a source and a target. "
            "Separate them by a comma, a semicolon, a tab or spaces."
        )
    first, second, *rest = table.names
    numbered = numbers_rows(first) or key(first) in ("id", "edge", "edgeid")
    return (1, 2) if numbered and second and rest and key(rest[0]) not in _WEIGHTS else (0, 1)


def read_edge_list(
    table: Table, ids: pa.Array, id_origin: str, weight: str | None, decimal: str | None
) -> Edges:
    """Weights are in the column ``weight`` or, without a header, in the third one."""
    if not len(table):
        return Edges(np.empty((2, 0), np.int64), None, table.source)
    ends, sides = end_columns(table), {len(table), len(table.names)}
    named = any(tuple(key(table.names[end]) for end in ends) == pair for pair in _ENDS)
    if not named and len(ids) > 3 and sides <= {len(ids), len(ids) + 1}:
        raise ValueError(
            f"{table.source} looks like an adjacency matrix, not an edge list. Give it as Matrix "
            "Market or an array, or name the columns of a list source and target."
        )
    pairs = np.stack([look_up(table.text(column), ids) for column in ends])
    if len(unknown := np.flatnonzero((pairs < 0).any(axis=0))):
        table.refuse(
            unknown[0],
            ends[int(pairs[0, unknown[0]] >= 0)],
            f"is not among the ids in {id_origin} ({len(unknown):,} such edges in all). Add the "
            "node or remove the edge, or name the ids' column with --id. Ids are text, so "
            "1.0 is not 1.",
        )

    column = 2 if len(table.names) > 2 and not any(table.names) else None
    if weight is None:
        column = column or table.search(*_WEIGHTS)
    else:
        column = None if weight == "none" else table.find(weight, "--weight")
    origin = f"{table.source}, {table.label(ends[0])} to {table.label(ends[1])}"
    origin += "" if any(table.names) else " (no header)"
    kind, both_ways = table.search("type"), np.zeros(len(table), bool)
    if kind is not None:  # as Gephi writes it
        both_ways = mask(pc.equal(pc.utf8_lower(table.text(kind)), "undirected"))
    if rest := [table.label(i) for i in range(len(table.names)) if i not in (*ends, column)]:
        origin += f" (left out: {listing(rest)}; see --weight)"
    if column is None:
        return Edges(pairs, None, origin, both_ways)
    remedy = "Give every edge a weight of at least 0, or pass --weight none."
    weights = Numbers(table, decimal, tuple(set(range(len(table.names))) - {column})).strict(
        column, remedy
    )
    if len(bad := np.flatnonzero(~(weights >= 0))):
        problem = "is negative" if weights[bad[0]] < 0 else "is no weight"
        table.refuse(bad[0], column, f"{problem}. {remedy}")
    return Edges(pairs, weights, f"{origin}, weighted by {table.label(column)}", both_ways)
