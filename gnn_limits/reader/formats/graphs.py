"""A NetworkX graph as a node table and an edge list."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import replace

import networkx as nx
import pandas as pd

from gnn_limits.reader.formats.frames import from_frame
from gnn_limits.reader.table import Table
from gnn_limits.runtime.files import parsing

OWN_ID = "gnn_limits.id"  # the attribute that keeps a file's id of a node that is called by a label
DRAWING = "gnn_limits.drawing"  # under this key, a graph names the attributes that only draw it


def unsupported(name: str, kind: str) -> AbstractContextManager[None]:
    """Turn NetworkX's errors into one that names the file, which may well be valid."""
    problem = f"{name} is {kind} with something that is not supported"
    remedy = "Export it without, or as a node table and an edge list."
    return parsing(problem, remedy, nx.NetworkXError, ValueError)


def networkx_nodes(name: str, graph: nx.Graph) -> Table:
    frame = pd.DataFrame([values for _, values in graph.nodes(data=True)], index=range(len(graph)))
    frame = frame.drop(columns=OWN_ID, errors="ignore")
    frame.insert(0, "node", list(map(str, graph)), allow_duplicates=True)
    return replace(from_frame(name, frame), drawing={"viz", *graph.graph.get(DRAWING, ())})


def called_as(graph: nx.Graph, ids: Collection[str]) -> nx.Graph:
    """The graph under an attribute that has these ids, if its own are others, as igraph's are."""
    if all(str(node) in ids for node in graph):
        return graph
    for attribute in next(iter(graph.nodes.values())):
        names = {node: str(name) for node, name in graph.nodes(data=attribute)}
        if len(set(names.values())) == len(graph) and all(name in ids for name in names.values()):
            return nx.relabel_nodes(graph, names)
    return graph


def networkx_edges(name: str, graph: nx.Graph) -> Table:
    edges = list(graph.edges(data=True))
    frame = pd.DataFrame([values for *_, values in edges], index=range(len(edges)))
    frame = frame.drop(columns=["source", "target"], errors="ignore")
    for weight in {"weight", "Weight"} & set(frame):
        frame[weight] = frame[weight].fillna(1)  # NetworkX's own rule
    for i, end in enumerate(("source", "target")):
        frame.insert(i, end, [str(edge[i]) for edge in edges])
    table = from_frame(name, frame)
    return Table(name, table.names, table.columns, lambda i: f"edge {edges[i][:2]}")
