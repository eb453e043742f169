"""A polynomial in sparse matrices, which is applied hop by hop."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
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
    """``Σ c A₁ A₂ ⋯`` over walks, in which each matrix's rows are the first of its columns.

    Args:
        coefficients: The ``c`` of each walk. The empty walk is the identity.
        matrices: For a name and a place ``k`` in a walk, the matrix of shape ``sizes[k : k + 2]``.
        sizes: The number of rows, and then the number of columns after each hop.
    """

    def __init__(
        self,
        coefficients: Mapping[Walk, float],
        matrices: Callable[[str, int], Sparse],
        sizes: Sequence[int],
    ) -> None:
        self.coefficients, self.sizes, self.shape = coefficients, sizes, (sizes[0], sizes[-1])
        starts = {walk[: k + 1] for walk in coefficients for k in range(len(walk))}
        ordered = sorted(starts, key=lambda walk: (len(walk), walk))
        self._last_hops = {walk: matrices(walk[-1], len(walk) - 1) for walk in ordered}
        self._tensors = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tensors": {}}

    @property
    def is_learnt(self) -> bool:
        return any(hop.is_learnt for hop in self._last_hops.values())

    @cached_property
    def csr(self) -> sp.csr_array:
        """Multiplied out, which is affordable for few rows or few hops."""
        rows, columns = self.shape
        fills_in = len(self.sizes) > 3
        if fills_in and rows * columns <= _MOST_DENSE_ENTRIES:
            return sp.csr_array(
                self.transposed_times(torch.eye(rows, dtype=torch.float64)).numpy().T
            )
        products = self._products(sp.eye_array(rows, format="csr"), lambda p, hop: p @ hop.csr)
        return sum((c * widened(p, columns) for c, p in products), sp.csr_array(self.shape))

    def transposed_times(self, dense: Tensor) -> Tensor:
        total = dense.new_zeros(self.shape[1], dense.shape[1])
        for coefficient, product in self._products(dense, lambda p, hop: hop.T.mix(p, 0)):
            total[: len(product)].add_(product, alpha=coefficient)
        return total

    def _products(
        self, identity: Any, extend: Callable[[Any, Sparse], Any]
    ) -> Iterator[tuple[float, Any]]:
        """Each coefficient with its walk's product, which ``extend`` lengthens by one hop."""
        products: dict[Walk, Any] = {(): identity}
        yield self.coefficients.get((), 0.0), identity
        for _, walks in itertools.groupby(self._last_hops, len):
            products = {w: extend(products[w[:-1]], self._last_hops[w]) for w in walks}
            yield from ((self.coefficients.get(w, 0.0), p) for w, p in products.items())

    def _horner(
        self,
        first: Callable[[int], Any],
        multiply: Callable[[Sparse, Any], Any],
        add: Callable[..., Any] = lambda a, b, alpha: a + alpha * b,
    ) -> Any:
        """This times an operand, from the longest walks down. ``first(k)`` is its first k rows."""
        rests: dict[Walk, Any] = {}  # all that follows each start of a walk, times the operand

        def collect(walk: Walk, value: Any) -> None:
            rests[walk] = add(rests[walk], value, alpha=1) if walk in rests else value

        for walk in [*reversed(self._last_hops), ()]:
            if (coefficient := self.coefficients.get(walk)) is not None:
                rows = first(self.sizes[len(walk)])
                longer = rests.get(walk)
                rests[walk] = (
                    coefficient * rows if longer is None else add(longer, rows, alpha=coefficient)
                )
            if walk:
                collect(walk[:-1], multiply(self._last_hops[walk], rests.pop(walk)))
        return rests[()]

    def __matmul__(self, dense: Tensor) -> Tensor:
        return self._horner(lambda size: dense[:size], operator.matmul)

    def mix(
        self, dense: Tensor, axis: int, overwrite: bool = False, symmetric: bool = False
    ) -> Tensor:
        if needs_grad(dense) or self.is_learnt:
            return self @ dense if axis == 0 else (self @ dense.T).T
        return self._horner(
            lambda size: dense.narrow(axis, 0, size),
            lambda hop, rest: hop.mix(rest, axis, overwrite=True),
            Tensor.add_,
        )

    def times(self, matrix: sp.csr_array) -> sp.csr_array:
        return self._horner(lambda size: matrix[:size], Sparse.times)
