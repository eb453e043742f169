"""A user's edge list: checked, and with each edge once."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor


def edge_matrix(edge_index: Tensor | None, edge_weight: Tensor | None, nodes: int) -> sp.csr_array:
    """The raw adjacency. A repeated edge counts once, with its largest weight."""
    return counted_once(edge_index, edge_weight, nodes).matrix


class CountedOnce(NamedTuple):
    """An edge list as ``edge_matrix``, and what that leaves out.

    Attributes:
        repeats: The source and the target of each further copy of an edge.
        kept, dropped: For a weighted graph, the places in ``edge_weight`` of the matrix's entries
            and of the repeats.
    """

    matrix: sp.csr_array
    repeats: np.ndarray
    kept: np.ndarray | None = None
    dropped: np.ndarray | None = None


def counted_once(edge_index: Tensor | None, edge_weight: Tensor | None, nodes: int) -> CountedOnce:
    if edge_index is None:
        return CountedOnce(sp.csr_array((nodes, nodes)), np.empty((2, 0), np.int64))
    (source, target), weights = checked_edges(edge_index, edge_weight, nodes)
    keys, order = target * nodes + source, None
    if weights is None:
        keys.sort()
    else:
        keys = keys[order := np.lexsort((-weights, keys))]
    first = np.ones(len(keys), bool)
    first[1:] = keys[1:] != keys[:-1]
    repeats = np.stack(np.divmod(keys[~first], nodes)[::-1])
    keys, ids = keys[first], sp.get_index_dtype(maxval=max(nodes, len(keys)))
    starts = np.searchsorted(keys, np.arange(nodes + 1) * nodes).astype(ids)
    values = np.ones(len(keys)) if weights is None else weights[order][first]
    matrix = sp.csr_array((values, (keys % nodes).astype(ids), starts), shape=(nodes, nodes))
    return CountedOnce(matrix, repeats, *(() if order is None else (order[first], order[~first])))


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


def simple_typed_edges(
    pairs: np.ndarray, weights: np.ndarray | None, types: np.ndarray, nodes: int, both_ways: bool
) -> tuple[Tensor, Tensor | None, Tensor]:
    """``simple_edges`` within each type, followed by ``edge_type``."""
    # With a copy of each node for each of its types, edges of two types never meet.
    copies, between_copies = np.unique(types * nodes + pairs, return_inverse=True)
    edges, edge_weight = simple_edges(between_copies, weights, len(copies), both_ways)
    edge_types, edge_index = map(torch.from_numpy, np.divmod(copies[edges.numpy()], nodes))
    return edge_index, edge_weight, edge_types[0]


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
    if edges.size and not 0 <= edges.min() <= edges.max() < nodes:
        missing = np.flatnonzero(((edges < 0) | (edges >= nodes)).any(axis=0))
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
    weights = edge_weight.detach().cpu().double().numpy()
    if len(bad := np.flatnonzero(~np.isfinite(weights))):
        raise ValueError(f"Edge {bad[0]} has weight {weights[bad[0]]}. Give it a finite weight.")
    return weights


def copied_edges(
    edge_index: Tensor | None, edge_weight: Tensor | None, nodes: int
) -> tuple[Tensor, Tensor]:
    """Checked copies on the CPU, in the order given: the pairs, and a float64 weight for each."""
    edge_index = torch.empty(2, 0) if edge_index is None else edge_index
    pairs = torch.tensor(checked_edges(edge_index, edge_weight, nodes)[0])
    weights = torch.ones(pairs.shape[1]) if edge_weight is None else edge_weight
    return pairs, weights.to("cpu", torch.float64, copy=True)
