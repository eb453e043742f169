"""Adding self-loops to an adjacency and normalising it, with gradients in the edges' weights."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.primitives.dispatch import needs_grad
from gnn_limits.primitives.learnt_sparse import LearntSparse
from gnn_limits.primitives.sparse import Sparse


@dataclass(frozen=True)
class Adjacency:
    """A matrix that has entries on a graph's edges and on the diagonal, under autograd.

    Attributes:
        pattern: The graph's edges. Its values are not read.
        target: The row of each of its entries.
        edges: A value for each of its entries, which is 0 on the diagonal.
        loops: The diagonal.
    """

    pattern: sp.csr_array
    target: Tensor
    edges: Tensor
    loops: Tensor

    @classmethod
    def of(cls, pattern: sp.csr_array, weights: Tensor) -> Adjacency:
        target = torch.from_numpy(np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr)))
        own = torch.from_numpy(np.flatnonzero(target.numpy() == pattern.indices))
        loops = weights.new_zeros(pattern.shape[0]).index_put((target[own],), weights[own])
        return cls(pattern, target, weights.index_fill(0, own, 0) if len(own) else weights, loops)

    def degrees(self) -> Tensor:
        return self.loops.index_add(0, self.target, self.edges)

    def out_degrees(self, receivers: int) -> Tensor:
        """The weight that each node sends to the first so many."""
        sent = self.edges * (self.target < receivers)
        return self.loops.index_add(0, torch.from_numpy(self.pattern.indices), sent)

    def with_loops(self) -> Adjacency:
        return replace(self, loops=self.loops.where(self.loops != 0, 1))

    def with_typical_loops(self) -> Adjacency:
        """A self-loop on each node that has none, as heavy as its edges in and out on average."""
        ends = torch.cat([self.target, torch.from_numpy(self.pattern.indices)])
        totals = torch.zeros_like(self.loops).index_add(0, ends, self.edges.repeat(2))
        counts = ends[self.edges.repeat(2) != 0].bincount(minlength=len(totals))
        typical = (totals / counts.clamp_min(1)).where(totals != 0, 1)
        return replace(self, loops=self.loops.where(self.loops != 0, typical))

    def without_loops(self) -> Adjacency:
        return replace(self, loops=torch.zeros_like(self.loops))

    def identity(self) -> Adjacency:
        return replace(self, edges=torch.zeros_like(self.edges), loops=torch.ones_like(self.loops))

    def subtracted_from(self, diagonal: Tensor | float) -> Adjacency:
        return replace(self, edges=-self.edges, loops=diagonal - self.loops)

    def normalized(self, left: float, right: float, degrees: Tensor | None = None) -> Adjacency:
        """``D^-left A D^-right``, in which a node of degree 0 neither sends nor receives."""
        least = min(part.min().item() for part in (self.edges, self.loops) if len(part))
        if least < 0:
            raise ValueError(
                f"edge_weight holds {least:g}, but normalising by degree needs weights of at "
                "least 0. Remove the negative weights, or use adjacency='raw' or 'self_loops'."
            )
        degrees = self.degrees() if degrees is None else degrees
        degrees = degrees.where(degrees != 0, torch.inf)
        into, out_of = degrees**-left, degrees**-right
        edges = self.edges * into.index_select(0, self.target)
        edges *= out_of.index_select(0, torch.from_numpy(self.pattern.indices))
        return replace(self, edges=edges, loops=self.loops * into * out_of)

    def sparse(self) -> Sparse:
        """The matrix as a ``Sparse``: without its zeros, unless they need gradients."""
        if not needs_grad(self.edges, self.loops):
            return Sparse(self._assembled(self.edges.numpy(), self.loops.numpy()))
        values = torch.cat([self.edges, self.loops])
        of_edges, of_loops = np.split(np.arange(1, len(values) + 1), [len(self.edges)])
        of_edges[self.target.numpy() == self.pattern.indices] = 0
        return LearntSparse(self._assembled(of_edges, of_loops), values)

    def _assembled(self, edges: np.ndarray, loops: np.ndarray) -> sp.csr_array:
        pattern = self.pattern
        off_diagonal = sp.csr_array((edges, pattern.indices, pattern.indptr), pattern.shape)
        return off_diagonal + sp.diags_array(loops, dtype=loops.dtype)
