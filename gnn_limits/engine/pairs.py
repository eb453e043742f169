"""The sets of node pairs on which steps are evaluated: a block, or a diagonal.

Each set grows with ``hops``, since a step that is aggregated later is needed further out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn_limits.graph.features import Features
from gnn_limits.graph.field import ReceptiveField
from gnn_limits.graph.operators import Operators, count_hops
from gnn_limits.primitives.row_tiles import even_slices
from gnn_limits.primitives.sparse import sandwich

PerNode = Callable[[ReceptiveField, int], Tensor]  # a value for each of ``field.nodes(hops)``


@dataclass(frozen=True)
class Block:
    """All pairs of ``rows.nodes(hops)`` and ``cols.nodes(hops)``, as a matrix."""

    rows: ReceptiveField
    cols: ReceptiveField

    @property
    def is_symmetric(self) -> bool:
        """Whether both sides are one field, so that its diagonal holds its nodes' variances."""
        return self.rows is self.cols

    def shape(self, hops: int) -> tuple[int, int]:
        return len(self.rows.nodes(hops)), len(self.cols.nodes(hops))

    def corner(self, kernel: Tensor, known: int, hops: int) -> Tensor:
        """The entries at ``hops`` of a kernel at ``known`` hops, as many or more. May be a view."""
        height, width = self.shape(hops)
        return kernel[:height, :width]

    def aggregated(
        self, kernel: Tensor, known: int, operators: Operators, hops: int, keep: bool
    ) -> Tensor:
        """``P K Pᵀ`` at ``hops``. Without ``keep``, it may take the memory of ``kernel``."""
        kernel = self.corner(kernel, known, hops + count_hops(*operators))
        matrices = self.rows.matrices(operators, hops), self.cols.matrices(operators, hops)
        for left, right in zip(*matrices, strict=True):
            kernel, keep = sandwich(kernel, left, right, overwrite=not keep), False
        return kernel

    def inner_products(self, factor: Features, operators: Operators, hops: int) -> Tensor:
        """``(P F) (P F)ᵀ`` at ``hops``."""
        left, right = (side.features(factor, operators, hops) for side in (self.rows, self.cols))
        return left.gram(right)

    def ends(self, values: PerNode, hops: int) -> tuple[Tensor, Tensor]:
        """The values of the first and of the second node of the pairs."""
        left = values(self.rows, hops)
        return left, left if self.is_symmetric else values(self.cols, hops)

    def shared(self, hops: int) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each node that is on both sides."""
        return self.rows.shared(self.cols, hops)

    def own_variances(
        self, nngp_at: Callable[..., Tensor], hops: int
    ) -> tuple[np.ndarray, Tensor, tuple[Tensor, Tensor]]:
        """For a symmetric set: its nodes, their variances, and those as ``ends`` gives values."""
        variance = nngp_at(Tensor.diagonal)
        return self.rows.nodes(hops), variance, (variance, variance)


@dataclass(frozen=True)
class Diagonal:
    """Each output of ``field`` with itself, as a vector. Its methods are those of ``Block``.

    It reaches one hop out if it has ``neighbours``, of shape ``(outputs, count)``, whose rows each
    start with the output itself. There it holds all pairs within each row, flattened.
    """

    field: ReceptiveField
    neighbours: Any = None
    is_symmetric = True

    def corner(self, kernel: Tensor, known: int, hops: int) -> Tensor:
        return kernel if hops else kernel.view(len(self.field), -1)[:, 0]

    def aggregated(
        self, kernel: Tensor, known: int, operators: Operators, hops: int, keep: bool
    ) -> Tensor:
        ((adjacency,), ids) = operators, self.neighbours
        matrix = self.field.graph.topology.operator(str(adjacency)).csr
        weights = matrix[ids[:, :1], ids].toarray()
        weights[:, 1:][ids[:, 1:] == ids[:, :1]] = 0  # a self-loop lists the output again
        a = torch.from_numpy(weights).to(kernel)
        return (kernel.view(*a.shape, -1) * a[:, :, None] * a[:, None]).sum((1, 2))

    def inner_products(self, factor: Features, operators: Operators, hops: int) -> Tensor:
        if hops:
            rows = self._per_neighbour(lambda f, _: f.features(factor, operators, 0).dense())
            return (rows @ rows.mT).flatten()
        graph, nodes = self.field.graph, self.field.outputs
        fields = (
            ReceptiveField(graph, nodes[s]) for s in even_slices(len(nodes), factor.batch_rows)
        )
        return torch.cat([f.features(factor, operators, 0).squared_norms() for f in fields])

    def ends(self, values: PerNode, hops: int) -> tuple[Tensor, Tensor]:
        if hops:
            return _all_pairs(self._per_neighbour(values))
        return (value := values(self.field, 0)), value

    def own_variances(
        self, nngp_at: Callable[..., Tensor], hops: int
    ) -> tuple[np.ndarray, Tensor, tuple[Tensor, Tensor]]:
        ids = self.neighbours if hops else self.field.outputs[:, None]
        variance = nngp_at(lambda k: k.view(*ids.shape, -1).diagonal(dim1=1, dim2=2))
        return ids.ravel(), variance.flatten(), _all_pairs(variance)

    def _per_neighbour(self, values: PerNode) -> Tensor:
        distinct, inverse = np.unique(self.neighbours, return_inverse=True)
        index = torch.from_numpy(inverse.reshape(self.neighbours.shape))
        return values(ReceptiveField(self.field.graph, distinct), 0)[index]


def _all_pairs(values: Tensor) -> tuple[Tensor, Tensor]:
    first, second = torch.broadcast_tensors(values[:, :, None], values[:, None])
    return first.flatten(), second.flatten()


Pairs = Any
"""A ``Block``, or a set with its methods: ``Diagonal``, ``WithinGraphs`` or ``MergedBlock``.

A symmetric one needs ``own_variances``, and one whose kernels are matrices needs ``shared``.
"""
