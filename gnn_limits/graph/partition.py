"""Cutting the nodes into patches, so that those which tell most about each other share one."""

import math

import numpy as np
import pymetis
import scipy.sparse as sp
from torch import Tensor

from gnn_limits.graph.adjacency import Topology

_LABEL_WEIGHT = 50  # unlabelled nodes that count as much towards the size of a patch


def patches_by_edges(topology: Topology, labels: np.ndarray, size: int) -> np.ndarray:
    """Each node's patch, from METIS. Few edges are cut, and each has about ``size`` labels."""
    edges = topology.undirected.weights
    edges = sp.csr_array(sp.triu(edges, 1) + sp.tril(edges, -1))
    weights = 1 + _LABEL_WEIGHT * np.bincount(labels, minlength=len(topology))
    adjacency = pymetis.CSRAdjacency(edges.indptr, edges.indices)
    found = pymetis.part_graph(math.ceil(len(labels) / size), adjacency, vweights=weights)
    return np.array(found.vertex_part, np.int64)


def patches_by_position(points: Tensor, labels: np.ndarray, size: int) -> np.ndarray:
    """Each node's patch, of at most ``size`` labels, from halving along the widest direction."""
    points, is_label = points.double().cpu(), np.isin(np.arange(len(points)), labels)
    patches, count, uncut = np.zeros(len(points), np.int64), 0, [np.arange(len(points))]
    while uncut:
        if is_label[nodes := uncut.pop()].sum() <= size:
            patches[nodes], count = count, count + 1
            continue
        _, directions = np.linalg.eigh(np.atleast_2d(points[nodes].T.cov().numpy()))
        nodes = nodes[np.argsort(points[nodes].numpy() @ directions[:, -1], kind="stable")]
        places = np.flatnonzero(is_label[nodes])
        uncut += np.split(nodes, [places[len(places) // 2]])
    return patches
