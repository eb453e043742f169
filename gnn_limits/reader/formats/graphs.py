"""Graphs that bring their own node table: NetworkX's and PyG's."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

from gnn_limits.data.splits import PARTS
from gnn_limits.graph.edge_lists import edge_matrix
from gnn_limits.graph.graph import node_ids
from gnn_limits.graph.pyg import read_edges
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
