"""Tables of graph programs that are not quite a node table or an edge list."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_limits.reader.infer.ends import Ends, named_ends
from gnn_limits.reader.table import Table, look_up, mask

_APOC_NODES, _APOC_EDGES = {"_id", "_labels"}, {"_start", "_end", "_type"}
_CYTOSCAPE_STATE = "SUID", "selected"
_AS_A_SET = "To predict whole graphs, pass --graph-id graph_id."


def holds_nodes_and_edges(table: Table) -> bool:
    """Whether this is APOC's export of Neo4j, with the edges in rows below the nodes."""
    return {"_id", "_start", "_end"} <= set(table.names)


def is_from_cytoscape(table: Table) -> bool:
    return {"name", "shared name"} <= set(table.names)


def as_node_table(table: Table) -> Table:
    if holds_nodes_and_edges(table):
        return table.rows(~_is_apoc_edge(table)).without(_APOC_EDGES)
    if is_from_cytoscape(table):
        return replace(table, drawing=_CYTOSCAPE_STATE)
    return table.without([name for name in table.names if name.endswith(":IGNORE")])


def as_edge_list(table: Table) -> Table:
    if holds_nodes_and_edges(table):
        return table.rows(_is_apoc_edge(table)).without(_APOC_NODES)
    if is_from_cytoscape(table) and not named_ends(table.names):
        return _with_cytoscape_ends(table)
    return table


def _with_cytoscape_ends(table: Table) -> Table:
    """The table with columns of ends, cut from Cytoscape's names such as ``a (binds) b``."""
    column = table.find("shared name", "the ends")
    kinds = table.text(table.find("interaction", "the ends")).to_pylist()
    names = table.text(column).to_pylist()
    ends = [name.split(f" ({kind}) ") for name, kind in zip(names, kinds, strict=True)]
    problem = "is not like 'a (interaction) b'. Export the network as SIF or GraphML."
    table.refuse_any([len(pair) != 2 for pair in ends], column, problem)
    sides = [pa.array([pair[side] for pair in ends], pa.large_string()) for side in (0, 1)]
    return replace(table, names=["source", "target", *table.names], columns=sides + table.columns)


def refuse_shared_ids(table: Table, ends: Ends) -> None:
    """Refuse an id that two of Neo4j's id spaces, or two of DGL's graphs, both use."""
    source, target = (table.text(end) for end in ends)
    spaces = {found[1] for end in ends if (found := re.search(r"_ID\((.*)\)$", table.names[end]))}
    remedy = "which is not supported. Give every node an id of its own."
    if len(spaces) > 1:
        table.refuse_any(pc.is_in(source, target), ends[0], f"is an id in two id spaces, {remedy}")
    if "graph_id" in table.names and (column := table.names.index("graph_id")) not in ends:
        nodes = pa.concat_arrays([source, target])
        graphs = pa.concat_arrays([table.text(column)] * 2)
        is_in_another = mask(pc.not_equal(graphs, graphs.take(look_up(nodes, nodes))))
        for end, again in zip(ends, is_in_another.reshape(2, -1), strict=True):
            table.refuse_any(again, end, f"is a node of several graphs, {remedy} {_AS_A_SET}")


def _is_apoc_edge(table: Table) -> np.ndarray:
    return mask(pc.not_equal(table.text(table.find("_start", "the ends")), ""))
