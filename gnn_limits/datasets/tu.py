"""The TU data sets, in which whole graphs have the labels."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

from gnn_limits.datasets.download import Remote, on_github
from gnn_limits.datasets.names import SETS
from gnn_limits.graph.edge_lists import simple_edges, simple_typed_edges
from gnn_limits.graph.joining import degree_features

NEEDED = ("A", "graph_indicator")
OPTIONAL = ("graph_labels", "graph_attributes", "node_labels", "node_attributes", "edge_labels")


def archive(name: str) -> Remote:
    """The collection's host keeps no versions, so the sets in ``SETS`` come from a mirror."""
    if name in SETS:
        return on_github("bknyaz/graph_nn", f"data/{name}.zip")
    return Remote(f"https://www.chrsmrrs.com/graphkerneldatasets/{name}.zip")


def read_tu(folder: Path, name: str, directed: bool, typed: bool) -> list[Data]:
    """Features are the one-hot node labels, or else the node attributes, or else the degrees.

    Targets are the graph labels as classes, or else the graph attributes. If ``typed``, any edge
    labels become ``edge_type``.
    """
    paths = {part: folder / f"{name}_{part}.txt" for part in NEEDED + OPTIONAL}
    files = {k: pd.read_csv(p, header=None).to_numpy() for k, p in paths.items() if p.is_file()}
    owner, pairs, types = files["graph_indicator"][:, 0], files["A"].T - 1, None
    if typed and "edge_labels" in files:
        codes = _codes(files["edge_labels"][:, 0]).numpy()
        edges, _, types = simple_typed_edges(pairs, None, codes, len(owner), not directed)
        order = edges[0].argsort(stable=True)
        edges, types = edges[:, order], types[order]
    else:
        edges, _ = simple_edges(pairs, None, len(owner), both_ways=not directed)
    if (np.diff(owner) < 0).any() or (owner[edges[0]] != owner[edges[1]]).any():
        raise ValueError("its nodes or edges are not grouped by graph")
    if "node_labels" in files:
        x = torch.cat([torch.nn.functional.one_hot(_codes(c)) for c in files["node_labels"].T], 1)
    elif "node_attributes" in files:
        x = torch.tensor(files["node_attributes"])
    else:
        x = degree_features(edges, len(owner)).to_dense()
    if "graph_labels" in files:
        y = _codes(files["graph_labels"][:, 0])
    else:
        y = torch.tensor(files["graph_attributes"]).float().squeeze(1)

    starts = np.searchsorted(owner, np.arange(1, len(y) + 2))
    cuts = itertools.pairwise(np.searchsorted(edges[0].numpy(), starts))
    return [
        Data(
            x=x[first:last].float(),
            edge_index=edges[:, a:b] - first,
            y=target[None],
            edge_type=None if types is None else types[a:b],
        )
        for (first, last), (a, b), target in zip(itertools.pairwise(starts), cuts, y, strict=True)
    ]


def _codes(labels: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.unique(labels, return_inverse=True)[1])
