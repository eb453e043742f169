"""How close two examples lie, whatever the prior: by walks on a graph, or by shared substructures.

An example's *support* is the sum of its closeness to all labels. It is 0 if none reaches it.
"""

import numpy as np
import scipy.sparse as sp
import torch

from gnn_limits.graph.adjacency import Topology
from gnn_limits.graph.colours import colours_by_hops
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.primitives.sparse import Sparse, walk_batches

_HOPS, _DECAY = 8, 0.5
_LARGE, _MOST_REACHED = 2_000_000, 30_000  # edges of a graph, and nodes that a walk on it reaches
_PATCH_HOPS = 4  # with more, the halves would be whole communities, and often whole classes
_SUBSTRUCTURE_HOPS, _BITS = 2, 2**20
_SHARPNESS = 1.5  # at more, hiding a few near graphs makes no label as hard as a new scaffold


class Walk:
    """A random walk along a graph's edges, in either direction.

    Two nodes' closeness is the sum over ``hops`` steps of its chances, halved at each step.

    Attributes:
        is_large: Whether the graph is too large to pass over for each of many nodes. Walks then end
            before they have spread far, and are followed entry by entry.
    """

    def __init__(self, topology: Topology) -> None:
        weights = abs(topology.undirected.weights)
        degrees, counts = weights.sum(1), np.diff(weights.indptr).astype(float)
        weights.data *= np.repeat(
            _DECAY / np.where(degrees > 0, degrees, 1), np.diff(weights.indptr)
        )
        self._step, self.is_large, self.hops = Sparse(weights), weights.nnz > _LARGE, _HOPS
        if self.is_large:
            branching = max(counts @ counts / counts.sum(), 2)
            self.hops = int(np.clip(np.log(_MOST_REACHED) / np.log(branching), 2, _HOPS))

    def support(self, ids: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """``closeness(ids, labels) @ counts``."""
        return self._spread(self._step, labels, counts, ids)

    def closeness(self, ids: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Its shape is ``(ids, labels)``."""
        nodes = self._step.shape[0]
        if not self.is_large:
            batches = (ids[rows] for rows in walk_batches(len(ids), nodes, torch.empty(0)))
            return np.hstack(
                [self._spread(self._step.T, b, np.eye(len(b)), labels) for b in batches]
            ).T
        chances = sp.csr_array((np.ones(len(ids)), ids, np.arange(len(ids) + 1)), (len(ids), nodes))
        total = np.zeros((len(ids), len(labels)))
        for _ in range(self.hops):
            total += (chances := chances @ self._step.csr)[:, labels].toarray()
        return total

    def _spread(
        self, step: Sparse, starts: np.ndarray, values: np.ndarray, ends: np.ndarray
    ) -> np.ndarray:
        current = torch.zeros(step.shape[0], values.shape[1], dtype=torch.float64)
        current[starts] = torch.from_numpy(values).double()
        total = torch.zeros_like(current[ends])
        for _ in range(self.hops):
            total += (current := step @ current)[ends]
        return total.numpy()

    def patches(self) -> np.ndarray:
        """A seeded mask of half of the nodes, in which neighbours mostly agree."""
        field = np.random.default_rng(0).normal(size=self._step.shape[0])
        for _ in range(_PATCH_HOPS):
            field += self._step.csr @ field / _DECAY
        return field > np.median(field)


def substructures(graphs: GraphSet) -> sp.csr_array:
    """A row for each graph, with a 1 for each kind of neighbourhood in it, as in a fingerprint."""
    x, edges = graphs.union.features.as_matrix(), graphs.union.topology.weights
    colours = colours_by_hops(x, edges, _SUBSTRUCTURE_HOPS)
    places = np.tile(graphs.owners, len(colours)), (np.concatenate(colours) % _BITS).astype(int)
    return sp.csr_array((np.ones(len(places[0])), places), (len(graphs), _BITS)).sign()


def resemblance(rows: sp.csr_array, columns: sp.csr_array) -> np.ndarray:
    """A power of Tanimoto's similarity between two sets' ``substructures``."""
    shared = (rows @ columns.T).toarray()
    return (shared / (rows.sum(1)[:, None] + columns.sum(1) - shared)) ** _SHARPNESS
