"""An NNGP and an NTK side by side, and sums of such pairs in few passes over memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn_limits.primitives import entrywise
from gnn_limits.primitives.compiler import threads
from gnn_limits.primitives.dispatch import can_compile, empty, needs_grad
from gnn_limits.primitives.duals import snap_distance
from gnn_limits.primitives.row_tiles import map_rows

Scalar = Any  # a float, or a 0-d tensor whose gradient is wanted
_NOTHING_PENDING = 1.0, 0.0, 0.0, 0.0


@dataclass(frozen=True)
class KernelPair:
    """``K`` and ``Θ`` on the same pairs of nodes. ``ntk`` is ``None`` if it is not needed, or 0."""

    nngp: Tensor
    ntk: Tensor | None = None

    @property
    def present(self) -> tuple[Tensor, ...]:
        return (self.nngp,) if self.ntk is None else (self.nngp, self.ntk)

    def wanted(self, ntk_only: bool) -> list[Tensor]:
        """The kernels that are present, without the NNGP if ``ntk_only``."""
        return list(self.present[1:] if ntk_only else self.present)

    def map(self, function: Callable[[Tensor], Tensor]) -> KernelPair:
        return KernelPair(*map(function, self.present))


@dataclass
class WeightedSum:
    """A sum of kernel pairs, in memory that it owns.

    It stands for ``K = scale · K₀ + shift`` and ``Θ = scale · Θ₀ + tangent · K₀ + tangent_shift``,
    where ``kernels`` holds ``K₀`` and ``Θ₀``. The four numbers are ``pending`` until the entries
    are needed, so a dense layer shares its pass with the rectifier after it.

    Attributes:
        with_ntk: Whether ``Θ`` is wanted.
        kernels: ``None`` until the first pair is added.
    """

    with_ntk: bool
    kernels: Any = None
    pending: tuple[Scalar, ...] = _NOTHING_PENDING

    def add(self, pair: KernelPair, scale: Scalar, tangent: Scalar, keep: bool) -> None:
        """Add ``scale · K`` and ``scale · Θ + tangent · K``.

        Without ``keep``, the memory of ``pair`` may be taken over.
        """
        if self.kernels is None:
            self.kernels = pair.map(lambda kernel: _owned(kernel, keep))
            self.pending = scale, tangent, 0.0, 0.0
            return
        self._add_product(scale, tangent, pair.nngp)
        if pair.ntk is not None:
            self.kernels = replace(self.kernels, ntk=_added(self.kernels.ntk, scale, pair.ntk))

    def add_outer(self, left: Tensor, right: Tensor, scale: Scalar, tangent: Scalar) -> None:
        """``add`` for ``K = left rightᵀ`` and ``Θ = 0``."""
        self._add_product(
            scale, tangent, left[:, None] if self.kernels.nngp.ndim == 2 else left, right
        )

    def _add_product(self, scale: Scalar, tangent: Scalar, *factors: Tensor) -> None:
        pairs = zip(self.value().present, (scale, tangent), strict=False)
        self.kernels = KernelPair(*(_added(kernel, weight, *factors) for kernel, weight in pairs))

    def add_constant(self, scale: Scalar, tangent: Scalar) -> None:
        """``add`` for ``K = 1`` and ``Θ = 0``: a bias."""
        *factors, shift, tangent_shift = self.pending
        self.pending = *factors, shift + scale, tangent_shift + tangent

    def part(self, select: Callable[[Tensor], Tensor], keep: bool) -> WeightedSum:
        """The sum on the entries that ``select`` picks. Without ``keep``, this one is spent."""
        return replace(self, kernels=self.kernels.map(lambda k: _owned(select(k), keep)))

    def nngp_at(self, select: Callable[[Tensor], Tensor]) -> Tensor:
        """A copy of the entries of ``K`` that ``select`` picks."""
        scale, _, shift, _ = self.pending
        return scale * select(self.kernels.nngp) + shift

    def value(self) -> KernelPair:
        """``K`` and ``Θ``, with what was pending applied."""
        is_plain = not any(map(torch.is_tensor, self.pending)) and self.pending == _NOTHING_PENDING
        if is_plain and len(self.kernels.present) == 1 + self.with_ntk:
            return self.kernels
        if self.can_compile:
            self._in_compiled_pass(entrywise.affine)
            return self.kernels
        (scale, tangent, shift, tangent_shift), with_ntk = self.pending, self.with_ntk

        def weighted(nngp: Tensor, ntk: Tensor | float = 0.0) -> list[Tensor]:
            ntks = [tangent * nngp + (scale * ntk + tangent_shift)] if with_ntk else []
            return [scale * nngp + shift, *ntks]

        self.kernels = KernelPair(*map_rows(weighted, *self.kernels.present))
        self.pending = _NOTHING_PENDING
        return self.kernels

    @property
    def can_compile(self) -> bool:
        present = self.kernels.present
        are_contiguous = all(kernel.is_contiguous() for kernel in present)
        return are_contiguous and can_compile(*present) and not needs_grad(*self.pending)

    def rectify(
        self,
        rectifier: tuple[float, float],
        row_var: Tensor,
        col_var: Tensor,
        shared: tuple[np.ndarray, np.ndarray] | None,
    ) -> None:
        """Apply what is pending and then a rectifier's rule, in one compiled pass.

        ``shared`` has the row and the column of each node that is on both sides of a block. It is
        ``None`` for a list of pairs, which has both variances for each pair.
        """
        stds = [variance.clamp_min(0).sqrt().numpy() for variance in (row_var, col_var)]
        if shared is None:  # the list goes as a block of one row
            stds, same = [np.ones(1, stds[0].dtype), stds[0] * stds[1]], np.full(1, -1)
        else:
            same = np.full(len(row_var), -1)
            same[shared[0]] = shared[1]
        snap, series = snap_distance(row_var.dtype), entrywise.arccos_series(stds[0].dtype)
        self._in_compiled_pass(entrywise.rectify, *stds, same, rectifier, snap, series)

    def _in_compiled_pass(self, loop: Callable[..., None], *arguments: Any) -> None:
        nngp, ntk = self.kernels.nngp, self.kernels.ntk
        scale, tangent, shift, tangent_shift = map(float, self.pending)
        coefficients = scale, shift, tangent, 0.0 if ntk is None else scale, tangent_shift
        ntk = empty(nngp.shape, nngp) if ntk is None and self.with_ntk else ntk
        arrays = (None if k is None else np.atleast_2d(k.detach().numpy()) for k in (nngp, ntk))
        loop(threads(), *arrays, coefficients, *arguments)
        self.kernels, self.pending = KernelPair(nngp, ntk), _NOTHING_PENDING


def _owned(kernel: Tensor, keep: bool) -> Tensor:
    """``kernel`` in contiguous memory that may be overwritten: a copy, if it must be kept."""
    return empty(kernel.shape, kernel).copy_(kernel) if keep else kernel.contiguous()


def _added(total: Tensor, weight: Scalar, first: Tensor, second: Tensor | None = None) -> Tensor:
    """``total + weight · first``, or ``total + weight · first ⊙ second``, in place if it may be."""
    if needs_grad(total, weight, first, second):
        return total + (weight * first if second is None else weight * first * second)
    if second is None:
        return total.add_(first, alpha=float(weight))
    return total.addcmul_(first, second, value=float(weight))
