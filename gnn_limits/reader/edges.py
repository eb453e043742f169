"""Edge lists: which nodes they name, and their weights and types."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_limits.reader.ends import Ends, named_ends
from gnn_limits.reader.numbers import Numbers
from gnn_limits.reader.table import Table, look_up, mask, texts
from gnn_limits.runtime.text import key, listing
from gnn_limits.schema.columns import Texts

_WEIGHTS = "weight", "weights", "edgeweight", "w"
_NO_WEIGHTS = "time", "date", "year", "type", "label", "id"  # parts of a third column's name
_AS_R_WRITES = r"^\d(\.\d+)?e\+\d+$"  # the whole number 100000 is 1e+05


@dataclass(frozen=True)
class Edges:
    """Edges between rows of the node table.

    Attributes:
        pairs: Sources and targets, shape ``(2, edges)``.
        origin: Words for the summary.
        undirected: Whether the input itself says that a pair stands for both directions.
        types: The type of each edge, if a column was named for them.
    """

    pairs: np.ndarray
    weights: np.ndarray | None
    origin: str
    undirected: bool | np.ndarray = False
    types: Texts | None = None

    def with_reverses(self, chosen: bool | np.ndarray) -> "Edges":
        """These edges, followed by the ``chosen`` ones the other way round."""
        again = np.flatnonzero(np.broadcast_to(chosen, self.pairs.shape[1]))
        order = np.append(np.arange(self.pairs.shape[1]), again)
        return replace(
            self,
            pairs=np.hstack([self.pairs, self.pairs[::-1, again]]),
            weights=None if self.weights is None else self.weights[order],
            types=self.types and self.types._replace(codes=self.types.codes[order]),
        )


def refuse_a_matrix(table: Table, nodes: int | None) -> None:
    """A table with a row and a column for each node is no edge list."""
    sides = {len(table), len(table.names)}
    if nodes is None:  # a short list with a few attributes is square too
        has_flags = min(sides) > 3 and set(table.text(1)[:9].to_pylist()) <= {"0", "1"}
        nodes = min(sides) if min(sides) > 5 or has_flags else 0
    if nodes > 3 and sides <= {nodes, nodes + 1} and not named_ends(table.names):
        raise ValueError(
            f"{table.source} looks like an adjacency matrix, not an edge list. Give it as Matrix "
            "Market or an array. If it is a list, name its ends with --ends."
        )


def nodes_named(table: Table, ends: Ends) -> pa.Array:
    """The ids in an edge list, each once."""
    ids = pc.unique(pa.concat_arrays([table.text(end) for end in ends]))
    return ids.filter(pc.not_equal(ids, ""))


def node_pairs(table: Table, ends: Ends, ids: pa.Array, id_origin: str) -> np.ndarray:
    """The rows of each edge's two nodes among ``ids``, or an error at the first unknown one."""
    cells = [table.text(end) for end in ends]
    pairs = look_up(pa.chunked_array(cells), ids).reshape(2, -1)
    if (pairs < 0).any():
        again = np.stack([look_up(_in_full(column), _in_full(ids)) for column in cells])
        pairs = np.where(pairs < 0, again, pairs)
    if len(unknown := np.flatnonzero((pairs < 0).any(axis=0))):
        row = unknown[0]
        column = ends[int(pairs[0, row] >= 0)]
        advice = "Add the node or remove the edge, or name the ids' column with --id."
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


def read_edge_list(
    table: Table,
    ends: Ends,
    pairs: np.ndarray,
    weight: str | None,
    edge_type: str | None,
    decimal: str | None,
) -> Edges:
    """``pairs`` with the table's weights and types, and with the directions that Gephi writes."""
    type_column = None if edge_type is None else table.find(edge_type, "--edge-type")
    column = None if weight == "none" else _weight_column(table, ends, weight)
    if weight is None and column == type_column:
        column = None
    types = None if type_column is None else _types(table, type_column, ends)
    origin = f"{table.source}, {table.label(ends[0])} to {table.label(ends[1])}"
    origin += "" if table.has_header else " (no header)"
    read = *ends, column, type_column
    if rest := [table.label(i) for i in range(len(table.names)) if i not in read]:
        origin += f" (left out: {listing(rest)}; see --weight and --edge-type)"
    both_ways = np.zeros(len(table), bool)
    for kind in (i for i, name in enumerate(table.names) if key(name) == "type"):
        both_ways |= mask(pc.equal(pc.utf8_lower(table.text(kind)), "undirected"))
    if column is None:
        return Edges(pairs, None, origin, both_ways, types)

    remedy = "Give every edge a weight of at least 0, or pass --weight none."
    numbers = Numbers(table, decimal, tuple(set(range(len(table.names))) - {column}))
    weights = numbers.strict(column, remedy)
    if len(bad := np.flatnonzero(~(weights >= 0))):
        problem = "is negative" if weights[bad[0]] < 0 else "is no weight"
        table.refuse(bad[0], column, f"{problem}. {remedy}")
    return Edges(pairs, weights, f"{origin}, weighted by {table.label(column)}", both_ways, types)


def _types(table: Table, column: int, ends: Ends) -> Texts:
    if column in ends:
        raise ValueError(
            f"{table.source}: {table.label(column)!r} cannot hold both ends and types. Name the "
            "ends with --ends."
        )
    if (empty := pc.index(table.text(column), "").as_py()) >= 0:
        table.refuse(empty, column, "is no type. Give every edge one, such as 'other'.")
    return texts(table.text(column))


def _weight_column(table: Table, ends: Ends, name: str | None) -> int | None:
    """The one of that name, or one called weight, or by custom the third of a bare list."""
    if name is not None:
        return table.find(name, "--weight")
    if (column := table.search(*_WEIGHTS)) is not None:
        return column
    is_bare = not table.has_header or table.names == table.remark
    if not is_bare or len(table.names) < 3 or set(ends) != {0, 1}:
        return None
    has_digits = pc.any(pc.match_substring_regex(table.text(2)[:1000], r"^[+-]?[.,]?\d")).as_py()
    return 2 if has_digits and not any(w in key(table.names[2]) for w in _NO_WEIGHTS) else None
