"""Node and edge tables that hold many graphs, told apart by a column."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gnn_limits.reader.choices import listed_names
from gnn_limits.reader.edges import Edges, nodes_named
from gnn_limits.reader.ids import checked_ids, with_id_column
from gnn_limits.reader.inputs import Reader
from gnn_limits.reader.members import Members
from gnn_limits.reader.split import Split
from gnn_limits.reader.table import Table, look_up, mask


class Grouping(NamedTuple):
    """The arguments of ``read_graphs`` that say how to read such tables."""

    graph_id: str
    id: str | None
    target: str | None
    split: str | None
    ignore: str | Sequence[str]
    categorical: str | Sequence[str]


class _Nodes(NamedTuple):
    """Their table, the graph of each, the columns that hold those two ids, and the edges."""

    table: Table
    graphs: pa.Array
    taken: list[int]
    edges: Edges


def read_grouped(
    reader: Reader, graphs: Table | None, node_source: Any, edge_source: Any, how: Grouping
) -> Members:
    """Without a table of ``graphs``, the node table has each graph's label at all its nodes."""
    nodes = _read_nodes(reader, node_source, edge_source, how)
    table = nodes.table
    taken = {*nodes.taken, *_columns_among(table, how.ignore)}
    shared = _columns_of_graphs(table, how, taken)
    if graphs is None:
        graphs, id_column = _one_row_each(nodes, shared), nodes.taken[0]
    else:
        id_column = graphs.search(how.graph_id) or 0
    owners = look_up(nodes.graphs, checked_ids(graphs, id_column, "graph"))
    if len(unknown := np.flatnonzero(owners < 0)):
        table.refuse(
            unknown[0],
            nodes.taken[0],
            f"is not among the graphs in {graphs.source}, {graphs.label(id_column)}. Add a row for "
            "it, whose target may be empty.",
        )
    empty = np.setdiff1d(np.arange(len(graphs)), owners).tolist()
    return Members(
        graphs=graphs,
        id_column=id_column,
        nodes=table,
        features=[c for c in range(len(table.names)) if c not in {*taken, *shared}],
        categorical=_columns_among(table, how.categorical),
        owners=owners,
        edges=nodes.edges,
        problems=dict.fromkeys(empty, f"the graph has no nodes in {table.source}"),
        origin=f"{table.source}, {table.label(nodes.taken[0])}",
    )


def _columns_among(table: Table, names: str | Sequence[str]) -> list[int]:
    """Those of these columns that the table has. The others are the graphs' columns."""
    found = map(table.search, listed_names(table, names))
    return [column for column in found if column is not None]


def _read_nodes(reader: Reader, node_source: Any, edge_source: Any, how: Grouping) -> _Nodes:
    """Where the edges name their graph, each graph may number its nodes in its own way."""
    links = reader.open(edge_source, "edges")
    if not isinstance(links.value, str | bytes | pd.DataFrame):
        raise ValueError(f"{links.name} is no table. Give the edges of a set of graphs as a list.")
    table = ids = None
    if node_source is not None:
        table, graph_column, id_column = _node_table(reader, node_source, how)
        ids = pc.unique(table.text(id_column))
    whole = reader.edge_table(links, ids)
    column = whole.search(how.graph_id) if table else whole.find(how.graph_id, "--graph-id")
    listed, ends = reader.edge_list(whole if column is None else _without(whole, column), ids)
    if column is not None and len(listed):
        listed = _within_graphs(listed, ends, _graph_ids(whole, column))
    if table is None:
        assert column is not None
        table, graph_column, id_column = _implied_nodes(whole, column, listed, ends), 0, 1
    elif column is not None:
        table = _within_graphs(table, [id_column], table.text(graph_column))

    graphs, origin = _graph_ids(table, graph_column), f"{table.source}, {table.label(id_column)}"
    edges = reader.listed_edges(links, listed, ends, checked_ids(table, id_column), origin)
    sources, targets = (graphs.take(end) for end in edges.pairs)
    if len(across := np.flatnonzero(mask(pc.not_equal(sources, targets)))):
        problem = "is in another graph than the edge's source. Correct it, or remove the edge."
        listed.refuse(across[0], ends[1], problem)
    return _Nodes(table, graphs, [graph_column, id_column], edges)


def _node_table(reader: Reader, source: Any, how: Grouping) -> tuple[Table, int, int]:
    """With its column of graphs, which is put last, and its column of ids."""
    table = reader.nodes(reader.open(source, "nodes"), how.graph_id)
    column = table.find(how.graph_id, "--graph-id")
    rest = _without(table, column)
    target = rest.search(how.target) if how.target else None
    rest, id_column = with_id_column(rest, how.id, target, resolves=lambda ids: True)
    names, columns = [*rest.names, table.names[column]], [*rest.columns, table.columns[column]]
    return replace(rest, names=names, columns=columns), len(rest.names), id_column


def _implied_nodes(whole: Table, column: int, listed: Table, ends: tuple[int, int]) -> Table:
    """The nodes that the edges name, each with the graph and the line of its first edge."""
    ids = nodes_named(listed, ends)
    rows = look_up(ids, pa.concat_arrays([listed.text(end) for end in ends])) % max(len(listed), 1)
    names, columns = [whole.label(column), "node"], [whole.text(column).take(rows), ids]
    return Table(whole.source, names, columns, lambda node: whole.place(int(rows[node])))


def _graph_ids(table: Table, column: int) -> pa.Array:
    if (empty := pc.index(cells := table.text(column), "").as_py()) >= 0:
        table.refuse(empty, column, "is no graph's id. Give one in every row.")
    return cells


def _without(table: Table, column: int) -> Table:
    names, columns = (
        [*every[:column], *every[column + 1 :]] for every in (table.names, table.columns)
    )
    return replace(table, names=names, columns=columns)


def _within_graphs(table: Table, id_columns: Sequence[int], graphs: pa.Array) -> Table:
    """With ids such as "3 of graph b" in these columns. An empty cell stays empty."""
    columns, joint = list(table.columns), pa.scalar(" of graph ", pa.large_string())
    for column in id_columns:
        ids = table.text(column)
        named = pc.binary_join_element_wise(ids, graphs, joint)
        columns[column] = pc.if_else(pc.equal(ids, ""), ids, named)
    return replace(table, columns=columns)


def _columns_of_graphs(table: Table, how: Grouping, taken: set[int]) -> list[int]:
    """Those of the node table that hold the target or the split, and so are never features."""
    target = [] if how.target is None else [table.search(how.target)]
    split = how.split if how.split and table.search(how.split) is not None else None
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
