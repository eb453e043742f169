"""Small seeded graphs."""

import copy

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch_geometric.data import Data
from torch_geometric.utils import grid

from gnn_limits.data.splits import split_in_order


def random_graph(nodes, edges, features=4, seed=0, density=1.0):
    """A weighted, directed graph, with whatever loops and repeated edges chance gives it."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(nodes, features, generator=generator, dtype=torch.float64)
    return Data(
        x=x * (torch.rand(nodes, features, generator=generator) < density),
        edge_index=torch.randint(nodes, (2, edges), generator=generator),
        edge_weight=0.5 + torch.rand(edges, generator=generator, dtype=torch.float64),
    )


def suited(data, architecture):
    """The graph, with seeded types on its edges if the architecture reads any."""
    if "edge_type" not in architecture.layers.reads:
        return data
    generator = torch.Generator().manual_seed(0)
    types = torch.randint(3, (data.num_edges,), generator=generator)
    return copy.copy(data).update({"edge_type": types})


def regression(nodes=80, train=50):
    data = random_graph(nodes, nodes)
    data.y = 40 + 5 * data.x[:, 0].sin() + torch.randn(nodes)
    ids = torch.arange(nodes)
    data.train_mask, data.val_mask = ids < train, (train <= ids) & (ids < train + 15)
    return data


def landscape(side=24, seed=0):
    """A grid, whose target is a smooth field plus two of four features. 70% of it trains."""
    rng, count = np.random.default_rng(seed), side**2
    field = gaussian_filter(rng.normal(size=(side, side)), 2).ravel()
    x = rng.normal(size=(count, 4))
    y = 20 + field / field.std() + x[:, 0] + 0.5 * x[:, 1] + 0.3 * rng.normal(size=count)
    is_trained = torch.from_numpy(rng.random(count) < 0.7)
    data = Data(torch.from_numpy(x), grid(side, side)[0], y=torch.from_numpy(y))
    return data.update({"train_mask": is_trained, "test_mask": ~is_trained})


def edgeless(y, **masks):
    """Labels on nodes about which nothing else is known."""
    return Data(x=torch.ones(len(y), 1), edge_index=torch.zeros(2, 0).long(), y=y, **masks)


GRAPHS = [
    random_graph(*size, seed=i) for i, size in enumerate([(5, 8), (1, 0), (4, 0), (9, 20), (3, 4)])
]


def rings_and_paths(count=40):
    """Paths and rings of 4 to 10 nodes in turn, and for each whether it is a ring."""
    graphs = []
    for i in range(count):
        size, ring = 4 + i % 7, i % 2
        edges = torch.stack([torch.arange(size), (torch.arange(size) + 1) % size])[
            :, : size - 1 + ring
        ]
        graphs.append(Data(edge_index=torch.cat([edges, edges.flip(0)], 1), num_nodes=size))
    return graphs, np.arange(count) % 2


def minefield(side=30, seed=0):
    """A grid with mines on a fifth of it. Most cells show how many lie around them.

    It is split 60/20/20. No linear rule tells a mine.
    """
    rng, count = np.random.default_rng(seed), side**2
    source, target = edge_index = grid(side, side)[0]
    y = torch.from_numpy(rng.random(count) < 0.2).long()
    around = torch.zeros(count, dtype=torch.int64).index_add(0, target, y[source]) - y
    shown = (1 + around.clamp_max(4)) * torch.from_numpy(rng.random(count) < 0.6)
    masks = split_in_order(rng.permutation(count))
    return Data(torch.nn.functional.one_hot(shown).double(), edge_index, y=y, **masks)
