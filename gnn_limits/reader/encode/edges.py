"""The edges of a list or a matrix, with their weights and types."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from gnn_limits.reader.formats.matrices import Matrix, row_order
from gnn_limits.reader.infer.ends import Ends, weight_column
from gnn_limits.reader.infer.times import Times
from gnn_limits.reader.numbers import Numbers
from gnn_limits.reader.options import Options
from gnn_limits.reader.table import Table, look_up, mask, texts
from gnn_limits.runtime.text import key, listing
from gnn_limits.schema.columns import Texts

_AS_R_WRITES = r"^\d(\.\d+)?e\+\d+$"  # the whole number 100000 is 1e+05


@dataclass(frozen=True)
class Edges:
    """Edges between rows of the node table.

    Attributes:
        pairs: Sources and targets, shape ``(2, edges)``.
        origin: Words for the summary.
        undirected: Whether the input itself says that a pair stands for both directions.
        types: The type of each edge, if a column was named for them.
        times: Likewise, the time of each.
        ends, sides: As in ``Schema``.
    """

    pairs: np.ndarray
    weights: np.ndarray | None
    origin: str
    undirected: bool | np.ndarray = False
    types: Texts | None = None
    times: Times | None = None
    ends: Sequence[str] = ()
    sides: Sequence[str] = ()

    @property
    def type_names(self) -> Sequence[str]:
        return self.types.words if self.types else ()

    def with_reverses(self, chosen: bool | np.ndarray) -> "Edges":
        """These edges, followed by the ``chosen`` ones the other way round."""
        again = np.flatnonzero(np.broadcast_to(chosen, self.pairs.shape[1]))
        order = np.append(np.arange(self.pairs.shape[1]), again)
        return replace(
            self,
            pairs=np.hstack([self.pairs, self.pairs[::-1, again]]),
            weights=None if self.weights is None else self.weights[order],
            types=self.types and self.types._replace(codes=self.types.codes[order]),
            times=self.times and self.times._replace(values=self.times.values[order]),
        )


def nodes_named(table: Table, ends: Ends) -> pa.Array:
    """The ids in an edge list, each once."""
    ids = pc.unique(pa.concat_arrays([table.text(end) for end in ends]))
    return ids.filter(pc.not_equal(ids, ""))


def _node_pairs(table: Table, ends: Ends, ids: pa.Array, id_origin: str) -> np.ndarray:
    """The rows of each edge's two nodes among ``ids``, or an error at the first unknown one."""
    cells = [table.text(end) for end in ends]
    pairs = look_up(pa.chunked_array(cells), ids).reshape(2, -1)
    if (pairs < 0).any():
        again = np.stack([look_up(_in_full(column), _in_full(ids)) for column in cells])
        pairs = np.where(pairs < 0, again, pairs)
    if len(unknown := np.flatnonzero((pairs < 0).any(axis=0))):
        row = unknown[0]
        column = ends[int(pairs[0, row] >= 0)]
        advice = "Add the node or remove the row, or name the node table's ids with --id."
        if id_origin.endswith(f", {table.text(column)[row]}"):
            advice = "It heads that column. If the node table has no header, pass --node-header no."
        elif unknown.tolist() == [0] and not table.has_header:
            advice += " If this row is a header, pass --edge-header yes."
        elif len(table.names) > 2 and 2 * len(unknown) > len(table):
            advice += " If other columns hold the ends, name them with --ends."
        table.refuse(
            row,
            column,
            f"is not among the ids in {id_origin} ({len(unknown):,} such edges in all). {advice} "
            "Ids are text, so 1.0 is not 1.",
        )
    return pairs


def _in_full(ids: pa.Array) -> pa.Array:
    is_short = pc.match_substring_regex(ids, _AS_R_WRITES)
    digits = [f"{float(text):.0f}" for text in ids.filter(is_short).to_pylist()]
    return pc.replace_with_mask(ids, is_short, pa.array(digits, ids.type))


def listed_edges(
    table: Table, ends: Ends, ids: pa.Array, id_origin: str, options: Options
) -> Edges:
    """The table's edges between the nodes ``ids``, with the directions that Gephi writes."""
    if not len(table):
        return Edges(np.empty((2, 0), np.int64), None, table.source)
    pairs, edge_type = _node_pairs(table, ends, ids, id_origin), options.edge_type
    type_column = None if edge_type is None else table.find(edge_type, "--edge-type")
    times = None
    if options.edge_time is not None:
        time_column = table.find(options.edge_time, "--time")
        times = Times.read(_numbers_in(table, time_column, options), time_column, options)
    taken = type_column, times and times.column
    column = weight_column(table, ends, options.weight, taken)
    types = None if type_column is None else _types(table, type_column, ends)
    origin = f"{table.source}, {table.label(ends[0])} to {table.label(ends[1])}"
    origin += "" if table.has_header else " (no header)"
    read = *ends, column, *taken
    if rest := [table.label(i) for i in range(len(table.names)) if i not in read]:
        origin += f" (left out: {listing(rest)}; see --weight and --edge-type)"
    both_ways = np.zeros(len(table), bool)
    for kind in (i for i, name in enumerate(table.names) if key(name) == "type"):
        both_ways |= mask(pc.equal(pc.utf8_lower(table.text(kind)), "undirected"))
    sides = _sides(table, ends, options) if options.bipartite else ()
    names = [table.label(end) for end in ends] if table.has_header else []
    edges = Edges(pairs, None, origin, both_ways, types, times, names, sides)
    if column is None:
        return edges

    remedy = "Give every edge a weight of at least 0, or pass --weight none."
    weights = _numbers_in(table, column, options).strict(column, remedy)
    table.refuse_any(np.isnan(weights), column, f"is no weight. {remedy}")
    table.refuse_any(weights < 0, column, f"is negative. {remedy}")
    return replace(edges, weights=weights, origin=f"{origin}, weighted by {table.label(column)}")


def _numbers_in(table: Table, column: int, options: Options) -> Numbers:
    return Numbers(table, options.decimal, tuple(set(range(len(table.names))) - {column}))


def _sides(table: Table, ends: Ends, options: Options) -> Sequence[str]:
    return options.sides or [f"{table.label(end)}:" for end in ends]


def with_sides(table: Table, ends: Ends, options: Options) -> Table:
    """The table in which the ids of each end begin with the name of its side."""
    columns = list(table.columns)
    for end, side in zip(ends, _sides(table, ends, options), strict=True):
        table.refuse_empty(end, "is no id. Give the edge both its ends, or remove it.")
        columns[end] = pc.utf8_replace_slice(table.text(end), 0, 0, side)
    return replace(table, columns=columns)


def _types(table: Table, column: int, ends: Ends) -> Texts:
    if column in ends:
        raise ValueError(
            f"{table.source}: {table.label(column)!r} cannot hold both ends and types. Name the "
            "ends with --ends."
        )
    table.refuse_empty(column, "is no type. Give every edge one, such as 'other'.")
    return texts(table.text(column))


def matrix_edges(name: str, matrix: Matrix, ids: pa.Array, options: Options) -> Edges:
    """The edges of an adjacency matrix. Entry ``(i, j)`` is one from ``i`` to ``j``."""
    if options.edge_type is not None or options.edge_time is not None or options.bipartite:
        raise ValueError(
            f"{name} has no columns for --edge-type, --time or --bipartite. Give the edges as a "
            "list. A PyG Data with edge_type can be used as it is."
        )
    order, origin = row_order(name, matrix, ids)
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} has shape {matrix.shape}. An adjacency matrix is square.")
    entries = sp.coo_array(matrix)
    weights = (entries.data != 0 if options.weight == "none" else entries.data).astype(float)
    if len(bad := np.flatnonzero(~((weights >= 0) & (weights < np.inf)))):
        source, target = (ids[order[end[bad[0]]]].as_py() for end in entries.coords)
        raise ValueError(
            f"{name}: the edge from {source!r} to {target!r} has weight {weights[bad[0]]:g}, which "
            "is negative or not finite. Correct it, or pass --weight none."
        )
    pairs, summed = np.stack(entries.coords), sp.csr_array((weights, entries.coords), entries.shape)
    if is_symmetric := not (summed != summed.T).nnz:  # it has each edge twice, and repeats none
        upper = pairs[0] <= pairs[1]
        pairs, weights = pairs[:, upper], weights[upper]
    return Edges(order[pairs], None if (weights == 1).all() else weights, origin, is_symmetric)
