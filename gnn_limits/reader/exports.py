"""Tables of graph programs that are not quite a node table or an edge list."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from gnn_limits.reader.ends import named_ends
from gnn_limits.reader.table import Table, mask

_APOC_NODES, _APOC_EDGES = {"_id", "_labels"}, {"_start", "_end", "_type"}
_CYTOSCAPE_EDGE = r"^(?P<source>.+) \(.*\) (?P<target>.+)$"
_CYTOSCAPE_STATE = "SUID", "selected"


def holds_nodes_and_edges(table: Table) -> bool:
    """Neo4j's APOC writes the edges below the nodes, in columns of their own."""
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
    if not is_from_cytoscape(table) or named_ends(table.names):
        return table
    # Cytoscape has the ends only in each edge's name, such as "a (binds) b".
    column = table.find("shared name", "the ends")
    ends = pc.extract_regex(table.text(column), _CYTOSCAPE_EDGE)
    if ends.null_count:
        row = pc.index(ends.is_null(), True).as_py()
        table.refuse(
            row, column, "is not like 'a (binds) b'. Export the network as SIF or GraphML."
        )
    names, columns = ["source", "target", *table.names], [*ends.flatten(), *table.columns]
    return replace(table, names=names, columns=columns)


def _is_apoc_edge(table: Table) -> np.ndarray:
    return mask(pc.not_equal(table.text(table.find("_start", "the ends")), ""))
