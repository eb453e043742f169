"""A sparse matrix whose values get gradients."""

from __future__ import annotations

from collections.abc import Callable

import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.primitives.dispatch import needs_grad
from gnn_limits.primitives.edges import edge_sum
from gnn_limits.primitives.sparse import Sparse


class LearntSparse(Sparse):
    """A matrix whose entries are picked from ``values``.

    Args:
        places: For each entry, its place in ``values``. They count from 1, since SciPy drops zeros.
        values: A vector on the CPU.
    """

    def __init__(self, places: sp.sparray, values: Tensor) -> None:
        self._places, self._values = Sparse(places), values
        self.shape, self._tensors = self._places.shape, {}

    @property
    def is_learnt(self) -> bool:
        return needs_grad(self._values)

    @property
    def csr(self) -> sp.csr_array:
        assert not self.is_learnt, "SciPy would lose the gradient."
        places = self._places.csr
        values = self._values.numpy(force=True)[places.data - 1]
        return sp.csr_array((values, places.indices, places.indptr), self.shape)

    def rearranged(self, move: Callable[[sp.csr_array], sp.sparray]) -> Sparse:
        return LearntSparse(move(self._places.csr), self._values)

    def entries(self, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        row, col, places = self._places.entries(torch.empty(0, dtype=torch.long))
        return row.to(like.device), col.to(like.device), self._values[places - 1].to(like)

    def __matmul__(self, dense: Tensor) -> Tensor:
        row, col, values = self.entries(dense)
        return edge_sum(values[:, None], dense[:, None], row, col, self.shape[0])[:, 0]

    def mix(
        self, dense: Tensor, axis: int, overwrite: bool = False, symmetric: bool = False
    ) -> Tensor:
        return self @ dense if axis == 0 else (self @ dense.T).T
