"""Node and edge tables that hold many graphs, told apart by a column."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_limits.reader.encode.edges import Edges, listed_edges, nodes_named
from gnn_limits.reader.infer.ids import checked_ids, with_id_column
from gnn_limits.reader.infer.split import Split
from gnn_limits.reader.infer.targets import target_columns
from gnn_limits.reader.inputs import EdgeInput, node_table, open_input
from gnn_limits.reader.options import Options
from gnn_limits.reader.sets.members import Members
from gnn_limits.reader.table import Table, look_up, mask


class _Nodes(NamedTuple):
    """The node table, each node's graph, the columns of those two ids, and the edges."""

    table: Table
    graphs: pa.Array
    taken: list[int]
    edges: Edges


def read_grouped(
    graphs: Table | None, node_source: Any, edge_source: Any, graph_id: str, options: Options
) -> Members:
    """The set in these tables. Without ``graphs``, each node's row has its graph's label."""
    nodes = _read_nodes(node_source, edge_source, graph_id, options)
    table = nodes.table
    taken = {*nodes.taken, *_columns_among(table, options.ignore)}
    shared = _columns_of_graphs(table, options, taken)
    if graphs is None:
        graphs, id_column = _one_row_each(nodes, shared), nodes.taken[0]
    else:
        id_column = graphs.search(graph_id) or 0
    owners = look_up(nodes.graphs, checked_ids(graphs, id_column, "graph"))
    among = f"{graphs.source}, {graphs.label(id_column)}"
    problem = f"is not among the graphs in {among}. Add a row for it, whose target may be empty."
    table.refuse_any(owners < 0, nodes.taken[0], problem)
    empty = np.setdiff1d(np.arange(len(graphs)), owners).tolist()
    return Members(
        graphs=graphs,
        id_column=id_column,
        nodes=table,
        features=[c for c in range(len(table.names)) if c not in {*taken, *shared}],
        categorical=_columns_among(table, options.categorical),
        owners=owners,
        edges=nodes.edges,
        problems=dict.fromkeys(empty, f"the graph has no nodes in {table.source}"),
        origin=f"{table.source}, {table.label(nodes.taken[0])}",
    )


def _columns_among(table: Table, names: str | Sequence[str]) -> list[int]:
    """The listed columns that the node table has. The others are the graphs' columns."""
    found = map(table.search, table.names_in(names))
    return [column for column in found if column is not None]


def _read_nodes(node_source: Any, edge_source: Any, graph_id: str, options: Options) -> _Nodes:
    """The nodes and the edges. If the edges name their graph, graphs may share node ids."""
    links = EdgeInput(open_input(edge_source, "edges", options), options)
    if not links.is_table:
        raise ValueError(f"{links.source.name} is no table. Give the edges of a set as a list.")
    table = ids = None
    if node_source is not None:
        table, graph_column, id_column = _node_table(node_source, graph_id, options)
        ids = pc.unique(table.text(id_column))
    whole = links.table(ids)
    column = whole.search(graph_id) if table else whole.find(graph_id, "--graph-id")
    listed, ends = links.with_ends(whole if column is None else whole.without([column]), ids)
    if column is not None and len(listed):
        listed = _within_graphs(listed, ends, _graph_ids(whole, column))
    if table is None:
        assert column is not None
        table, graph_column, id_column = _implied_nodes(whole, column, listed, ends), 0, 1
    elif column is not None:
        table = _within_graphs(table, [id_column], table.text(graph_column))

    graphs, origin = _graph_ids(table, graph_column), f"{table.source}, {table.label(id_column)}"
    edges = listed_edges(listed, ends, checked_ids(table, id_column), origin, options)
    sources, targets = (graphs.take(end) for end in edges.pairs)
    problem = "is in another graph than the edge's source. Correct it, or remove the edge."
    listed.refuse_any(pc.not_equal(sources, targets), ends[1], problem)
    return _Nodes(table, graphs, [graph_column, id_column], edges)


def _node_table(source: Any, graph_id: str, options: Options) -> tuple[Table, int, int]:
    """The table, its column of graphs, which is put last, and its column of ids."""
    table = node_table(open_input(source, "nodes", options), options, graph_id)
    rest = table.without([column := table.find(graph_id, "--graph-id")])
    targets = target_columns(rest, options, may_lack=True)
    rest, id_column = with_id_column(rest, options.id, targets, resolves=lambda ids: True)
    return rest.beside(table.names[column], table.columns[column]), len(rest.names), id_column


def _implied_nodes(whole: Table, column: int, listed: Table, ends: tuple[int, int]) -> Table:
    """The nodes that the edges name, each with the graph and the line of its first edge."""
    ids = nodes_named(listed, ends)
    rows = look_up(ids, pa.concat_arrays([listed.text(end) for end in ends])) % max(len(listed), 1)
    names, columns = [whole.label(column), "node"], [whole.text(column).take(rows), ids]
    return Table(whole.source, names, columns, lambda node: whole.place(int(rows[node])))


def _graph_ids(table: Table, column: int) -> pa.Array:
    table.refuse_empty(column, "is no graph's id. Give one in every row.")
    return table.text(column)


def _within_graphs(table: Table, id_columns: Sequence[int], graphs: pa.Array) -> Table:
    """The table with ids such as "3 of graph b" in these columns. An empty cell stays empty."""
    columns, joint = list(table.columns), pa.scalar(" of graph ", pa.large_string())
    for column in id_columns:
        ids = table.text(column)
        named = pc.binary_join_element_wise(ids, graphs, joint)
        columns[column] = pc.if_else(pc.equal(ids, ""), ids, named)
    return replace(table, columns=columns)


def _columns_of_graphs(table: Table, options: Options, taken: set[int]) -> list[int]:
    """The node table's columns of the targets, the time and the split, which are never features."""
    target = [
        *target_columns(table, options, may_lack=True),
        *map(table.search, filter(None, [options.time])),
    ]
    split = options.split if options.split and table.search(options.split) is not None else None
    found = [*target, *Split.of(table, split, {*taken, *target}).columns]
    return [column for column in found if column is not None]


def _one_row_each(nodes: _Nodes, shared: list[int]) -> Table:
    """The row of each graph's first node. All its nodes must agree in the ``shared`` columns."""
    table, first = nodes.table, look_up(nodes.graphs, nodes.graphs)
    for column in shared:
        cells = table.text(column)
        if len(other := np.flatnonzero(mask(pc.not_equal(cells, cells.take(first))))):
            table.refuse(
                other[0],
                column,
                f"differs from {table.place(int(first[other[0]]))}, of the same graph. Give all "
                "its nodes the same, or put that column in a table with a row per graph, --graphs.",
            )
    return table.rows(first == np.arange(len(table)))
