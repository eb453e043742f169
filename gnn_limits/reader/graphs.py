"""Graphs that bring their own node table: NetworkX, GraphML and PyG."""

import io
import warnings
from xml.etree.ElementTree import ParseError

import networkx as nx
import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

from gnn_limits.graph.adjacency import edge_matrix
from gnn_limits.graph.graph import node_ids
from gnn_limits.graph.pyg import read_edges
from gnn_limits.graph.splits import PARTS
from gnn_limits.reader.contents import damage
from gnn_limits.reader.formats import from_frame
from gnn_limits.reader.table import Table


def is_graphml(contents: bytes) -> bool:
    start = contents[:4096].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    return start.startswith((b"<?xml", b"<graphml", b"<gexf", b"<!"))


def read_graphml(name: str, contents: bytes) -> nx.Graph:
    if b"<!ENTITY" in contents.replace(b"\0", b""):
        raise ValueError(f"{name} declares XML entities, which are not read. Export it without.")
    errors = ParseError, nx.NetworkXError, LookupError, ValueError
    with damage(name, "GraphML or GEXF", *errors), warnings.catch_warnings(action="ignore"):
        if b"<gexf" in contents[:4096]:
            return nx.read_gexf(io.BytesIO(contents))
        graph = nx.read_graphml(io.BytesIO(contents), force_multigraph=True)
    for _, values in graph.nodes(data=True):
        values.update(graph.graph["node_default"] | values)
    for *_, values in graph.edges(data=True):
        values.update(graph.graph["edge_default"] | values)
    return graph


def networkx_nodes(name: str, graph: nx.Graph) -> Table:
    frame = pd.DataFrame([values for _, values in graph.nodes(data=True)], index=range(len(graph)))
    frame.insert(0, "node", list(map(str, graph)), allow_duplicates=True)
    return from_frame(name, frame)


def networkx_edges(name: str, graph: nx.Graph) -> Table:
    edges = list(graph.edges(data=True))
    frame = pd.DataFrame([values for *_, values in edges], index=range(len(edges)))
    frame = frame.drop(columns=["source", "target"], errors="ignore")
    if "weight" in frame:
        frame["weight"] = frame["weight"].fillna(1)  # NetworkX's own rule
    for i, end in enumerate(("source", "target")):
        frame.insert(i, end, [str(edge[i]) for edge in edges])
    table = from_frame(name, frame)
    return Table(name, table.names, table.columns, lambda i: f"edge {edges[i][:2]}")


def pyg_nodes(data: Data) -> Table:
    """The ids, and ``y`` and the masks as the columns ``y`` and ``split``."""
    frame = pd.DataFrame({"node": np.arange(data.num_nodes)})
    if data.y is not None:
        if data.y.numel() != data.num_nodes:
            raise ValueError("read_graph takes one target per node. Use this Data as it is.")
        y = data.y.detach().cpu().flatten().double()
        frame["y"] = (y if data.y.is_floating_point() else y.where(y >= 0, torch.nan)).numpy()
    for part in PARTS:
        if (nodes := data.get(f"{part}_mask")) is not None:
            frame.loc[node_ids(nodes, data.num_nodes), "split"] = part
    return from_frame("the Data", frame)


def pyg_adjacency(data: Data) -> sp.sparray:
    return edge_matrix(*read_edges(data), data.num_nodes).T
