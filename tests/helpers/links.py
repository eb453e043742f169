"""Small seeded graphs whose missing edges are known."""

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch_geometric.data import Data

from gnn_limits.links.reading import as_one_graph, known_graph


def known_of(data, edge_type=None):
    return known_graph(as_one_graph(data), edge_type, torch.float64, "cpu")


def undirected(edges, nodes, **more):
    edges = torch.as_tensor(edges)
    return Data(edge_index=torch.cat([edges, edges.flip(0)], 1), num_nodes=nodes, **more)


def drawn(chances, seed=0, directed=False):
    """The edges that a matrix of chances gives, in a random order, and the other pairs."""
    rng, count = np.random.default_rng(seed), len(chances)
    may_be = ~np.eye(count, dtype=bool) if directed else ~np.tri(count, dtype=bool)
    is_edge = rng.random(chances.shape) < chances
    edges, others = (np.stack(np.nonzero(may_be & own)) for own in (is_edge, ~is_edge))
    return rng.permutation(edges, axis=1), rng.permutation(others, axis=1)


def neighbourly(nodes=120, seed=0, reach=0.13):
    """Places on a square, and ``drawn`` for chances that fall with their distance."""
    places = np.random.default_rng(seed).random((nodes, 2))
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    return places, *drawn(0.9 * np.exp(-((distances / reach) ** 2)), seed + 1)


def auc(gp, edges, others):
    chances = gp.predict(np.hstack([edges, others])).probabilities[:, 1]
    return roc_auc_score(np.arange(len(chances)) < edges.shape[1], chances)


def as_set(pairs, directed=False):
    return set(map(tuple if directed else frozenset, np.asarray(pairs).T.tolist()))
