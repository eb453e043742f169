"""A polynomial of a sparse matrix, which is applied hop by hop."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.primitives.dispatch import needs_grad
from gnn_limits.primitives.sparse import Sparse, widened

Walk = tuple[str, ...]  # the names of the matrices in a product, from left to right

_MOST_DENSE_ENTRIES = 2**26


class SparsePolynomial(Sparse):
    """``c₀ I + c₁ A₁ + c₂ A₁ A₂ + …``, in which each ``A``'s rows are the first of its columns."""

    def __init__(self, coefficients: Sequence[float], steps: Sequence[Sparse]) -> None:
        self.coefficients, self.steps = coefficients, steps
        self.shape = steps[0].shape[0], steps[-1].shape[1]
        self._tensors = {}

    def __getstate__(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("coefficients", "steps", "shape")} | {
            "_tensors": {}
        }

    @cached_property
    def csr(self) -> sp.csr_array:
        """Multiplied out, which is affordable for few rows or few hops."""
        rows, columns = self.shape
        if len(self.steps) > 2 and rows * columns <= _MOST_DENSE_ENTRIES:  # it will fill in
            total = torch.zeros(columns, rows, dtype=torch.float64)
            power = torch.eye(rows, dtype=torch.float64)
            total[:rows] = self.coefficients[0] * power
            for coefficient, step in zip(self.coefficients[1:], self.steps, strict=True):
                power = step.T.mix(power, 0, overwrite=True)
                total[: len(power)].add_(power, alpha=coefficient)
            return sp.csr_array(total.numpy().T)
        product = sp.eye_array(rows, format="csr")
        matrix = self.coefficients[0] * widened(product, columns)
        for coefficient, step in zip(self.coefficients[1:], self.steps, strict=True):
            product = product @ step.csr
            matrix += coefficient * widened(product, columns)
        return matrix

    def __matmul__(self, dense: Tensor) -> Tensor:
        out = self.coefficients[-1] * dense
        for coefficient, step in zip(self.coefficients[-2::-1], self.steps[::-1], strict=True):
            out = step @ out + coefficient * dense[: step.shape[0]]
        return out

    def mix(
        self, dense: Tensor, axis: int, overwrite: bool = False, symmetric: bool = False
    ) -> Tensor:
        if needs_grad(dense):
            return self @ dense if axis == 0 else (self @ dense.T).T
        out = self.coefficients[-1] * dense
        for coefficient, step in zip(self.coefficients[-2::-1], self.steps[::-1], strict=True):
            out = step.mix(out, axis, overwrite=True)
            out.add_(dense.narrow(axis, 0, step.shape[0]), alpha=coefficient)
        return out

    def times(self, matrix: sp.csr_array) -> sp.csr_array:
        out = self.coefficients[-1] * matrix
        for coefficient, step in zip(self.coefficients[-2::-1], self.steps[::-1], strict=True):
            out = step.times(out) + coefficient * matrix[: step.shape[0]]
        return out
