"""How close two examples lie, whatever the prior: by walks on a graph, or by shared substructures.

An example's *support* is the sum of its closeness to all labels. It is 0 if none reaches it.
"""

import numpy as np
import scipy.sparse as sp
import torch

from gnn_limits.graph.adjacency import Topology
from gnn_limits.graph.colours import rounded_colours
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.primitives.sparse import Sparse

_HOPS, _DECAY = 8, 0.5
_PATCH_HOPS = 4  # with more, the halves would be whole communities, and often whole classes
_SUBSTRUCTURE_HOPS, _BITS = 2, 2**20
_SHARPNESS = 1.5  # at more, hiding a few near graphs makes no label as hard as a new scaffold


def random_walk(topology: Topology) -> Sparse:
    """The chances of a step from each node, along its edges in either direction."""
    weights = abs(topology.undirected.weights)
    degrees = weights.sum(1)
    return Sparse(sp.diags_array(1 / np.where(degrees > 0, degrees, 1)) @ weights)


def walked(step: Sparse, starts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """``Σ decayᵏ stepᵏ`` for ``k ≥ 1``, times a matrix with ``values`` in the rows ``starts``."""
    current = torch.zeros(step.shape[0], values.shape[1], dtype=torch.float64)
    current[starts] = torch.from_numpy(values).double()
    total = torch.zeros_like(current)
    for _ in range(_HOPS):
        total += (current := (step @ current).mul_(_DECAY))
    return total.numpy()


def patches(step: Sparse) -> np.ndarray:
    """A seeded mask of half of the nodes, in which neighbours mostly agree."""
    field = np.random.default_rng(0).normal(size=step.shape[0])
    for _ in range(_PATCH_HOPS):
        field += step.csr @ field
    return field > np.median(field)


def substructures(graphs: GraphSet) -> sp.csr_array:
    """A row for each graph, with a 1 for each kind of neighbourhood in it, as in a fingerprint."""
    x, edges = graphs.union.features.as_matrix(), graphs.union.topology.weights
    colours = [rounded_colours(x, edges, hops) for hops in range(_SUBSTRUCTURE_HOPS + 1)]
    places = np.tile(graphs.owners, len(colours)), (np.concatenate(colours) % _BITS).astype(int)
    return sp.csr_array((np.ones(len(places[0])), places), (len(graphs), _BITS)).sign()


def resemblance(rows: sp.csr_array, columns: sp.csr_array) -> np.ndarray:
    """A power of Tanimoto's similarity between two sets' ``substructures``."""
    shared = (rows @ columns.T).toarray()
    return (shared / (rows.sum(1)[:, None] + columns.sum(1) - shared)) ** _SHARPNESS
