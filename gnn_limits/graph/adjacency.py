"""The adjacency operators, shared by the finite networks and their limits.

``A[i, j]`` is the weight with which node ``i`` receives from node ``j``, so the edge
``edge_index[0] -> edge_index[1]`` lies in row ``edge_index[1]``. Degrees are in-degrees.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.primitives.sparse import Sparse


def _identity(a: sp.csr_array) -> sp.csr_array:
    return sp.eye_array(a.shape[0], format="csr")


def _with_loops(a: sp.csr_array) -> sp.csr_array:
    return a + sp.diags_array((a.diagonal() == 0).astype(float))


def _without_loops(a: sp.csr_array) -> sp.csr_array:
    return a - sp.diags_array(a.diagonal())


def _normalized(a: sp.csr_array, left: float, right: float) -> sp.csr_array:
    """``D^-left A D^-right``, in which a node of degree 0 neither sends nor receives."""
    if a.nnz and a.data.min() < 0:
        raise ValueError(
            f"edge_weight holds {a.data.min():g}, but normalising by degree needs weights of at "
            "least 0. Remove the negative weights, or use adjacency='raw' or 'self_loops'."
        )
    degree = a.sum(axis=1)
    degree[degree == 0] = np.inf
    data = a.data * np.repeat(degree**-left, np.diff(a.indptr)) * (degree**-right)[a.indices]
    return sp.csr_array((data, a.indices, a.indptr), shape=a.shape)


ADJACENCIES: dict[str, Callable[[sp.csr_array], sp.csr_array]] = {
    "sym": lambda a: _normalized(_with_loops(a), 0.5, 0.5),
    "row": lambda a: _normalized(_with_loops(a), 1, 0),
    "col": lambda a: _normalized(_with_loops(a), 0, 1),
    "mean": lambda a: _normalized(a, 1, 0),
    "self_loops": _with_loops,
    "raw": lambda a: a,
    "laplacian": lambda a: sp.diags_array(a.sum(axis=1)) - a,
    "normalized_laplacian": lambda a: _identity(a) - _normalized(_without_loops(a), 0.5, 0.5),
    "identity": _identity,
    "sym_raw": lambda a: _normalized(a, 0.5, 0.5),
}


def _unweighted(name: str) -> Callable[[sp.csr_array], sp.csr_array]:
    return lambda a: ADJACENCIES[name](sp.csr_array((np.ones(a.nnz), a.indices, a.indptr), a.shape))


ADJACENCIES |= {f"unweighted_{n}": _unweighted(n) for n in ("sym", "sym_raw", "mean", "raw")}


class Topology:
    """A checked edge list, and the operators made from it so far."""

    def __init__(self, weights: sp.csr_array) -> None:
        self.weights = weights
        self._operators: dict[str, Sparse] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"weights": self.weights, "_operators": {}}

    def operator(self, name: str) -> Sparse:
        """The ``(n, n)`` adjacency called ``name``."""
        if name not in self._operators:
            matrix = sp.csr_array(ADJACENCIES[name](self.weights), copy=True)
            matrix.eliminate_zeros()
            self._operators[name] = Sparse(matrix)
        return self._operators[name]


def edge_matrix(edge_index: Tensor | None, edge_weight: Tensor | None, nodes: int) -> sp.csr_array:
    """The raw adjacency. A repeated edge counts once, with its largest weight."""
    if edge_index is None:
        return sp.csr_array((nodes, nodes))
    (source, target), weights = checked_edges(edge_index, edge_weight, nodes)
    keys = target * nodes + source
    if weights is None:
        keys, weights = np.sort(keys), np.ones(len(keys))
    else:
        order = np.lexsort((-weights, keys))
        keys, weights = keys[order], weights[order]
    first = np.diff(keys, prepend=-1) != 0
    return sp.csr_array((weights[first], np.divmod(keys[first], nodes)), shape=(nodes, nodes))


def simple_edges(
    pairs: np.ndarray, weights: np.ndarray | None, nodes: int, both_ways: bool
) -> tuple[Tensor, Tensor | None]:
    """Sorted ``edge_index`` and ``edge_weight``, without self-loops, repeats or weights of 0."""
    real = (pairs[0] != pairs[1]) & (True if weights is None else weights != 0)
    given = None if weights is None else torch.from_numpy(weights[real])
    matrix = edge_matrix(torch.from_numpy(pairs[:, real]), given, nodes)
    edges = (matrix.maximum(matrix.T) if both_ways else matrix.T.tocsr()).tocoo()
    edge_index = torch.from_numpy(np.array(edges.coords, dtype=np.int64))
    return edge_index, None if weights is None else torch.from_numpy(edges.data)


def checked_edges(
    edge_index: Tensor, edge_weight: Tensor | None, nodes: int
) -> tuple[np.ndarray, np.ndarray | None]:
    pairs = _checked_pairs(edge_index, nodes)
    return pairs, None if edge_weight is None else _checked_weights(edge_weight, pairs.shape[1])


def _checked_pairs(edge_index: Tensor, nodes: int) -> np.ndarray:
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        raise ValueError("edge_index must be a dense tensor of shape (2, edges). Convert it first.")
    if edge_index.ndim != 2 or len(edge_index) != 2:
        raise ValueError(
            f"edge_index has shape {tuple(edge_index.shape)}, not (2, edges). "
            "Put the sources in its first row and the targets in its second."
        )
    if edge_index.is_floating_point() and edge_index.numel():
        raise ValueError(f"edge_index has dtype {edge_index.dtype}. Convert it with .long().")
    edges = edge_index.cpu().long().numpy()
    if len(missing := np.flatnonzero(((edges < 0) | (edges >= nodes)).any(axis=0))):
        source, target = edges[:, missing[0]]
        raise ValueError(
            f"Edge {missing[0]} goes from node {source} to node {target}, but x has rows for nodes "
            f"0 to {nodes - 1} only. Add the missing node to x, or remove the edge."
        )
    return edges


def _checked_weights(edge_weight: Tensor, edges: int) -> np.ndarray:
    if edge_weight.shape != (edges,):
        raise ValueError(
            f"edge_weight has shape {tuple(edge_weight.shape)}, but there are {edges} edges. "
            "Give one weight per column of edge_index."
        )
    if edge_weight.requires_grad:
        raise ValueError("Edge weights are constants here. Pass edge_weight.detach().")
    weights = edge_weight.cpu().double().numpy()
    if len(bad := np.flatnonzero(~np.isfinite(weights))):
        raise ValueError(f"Edge {bad[0]} has weight {weights[bad[0]]}. Give it a finite weight.")
    return weights
