"""A sum of blocks that takes as few passes over memory as it can."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn_limits.engine.steps import KernelPair, Scalar, Term
from gnn_limits.primitives import compiled, entrywise
from gnn_limits.primitives.dispatch import can_compile, empty, needs_grad
from gnn_limits.primitives.duals import snap_distance
from gnn_limits.primitives.row_tiles import map_rows

_NO_WEIGHTS = 1.0, 0.0, 0.0, 0.0


@dataclass
class WeightedSum:
    """The terms of a ``Mix`` so far, in memory that it owns.

    It stands for ``K = scale · K₀ + shift`` and ``Θ = scale · Θ₀ + tangent · K₀ + tangent_shift``,
    where ``kernels`` holds ``K₀`` and ``Θ₀``. These four ``weights`` wait until the entries are
    needed, so a dense layer shares its pass with the rectifier after it.

    Attributes:
        with_ntk: Whether ``Θ`` is wanted. ``Θ₀`` may still be absent, and is then 0.
    """

    kernels: KernelPair
    with_ntk: bool
    weights: tuple[Scalar, ...] = _NO_WEIGHTS

    def add(self, kernels: KernelPair, term: Term) -> None:
        """Add ``term``, given ``P K Pᵀ`` and ``P Θ Pᵀ``."""
        self._add(term, kernels.nngp)
        if kernels.ntk is not None and self.kernels.ntk is not None:
            ntk = _added(self.kernels.ntk, term.scale, kernels.ntk)
            self.kernels = KernelPair(self.kernels.nngp, ntk)

    def add_outer(self, left: Tensor, right: Tensor, term: Term) -> None:
        """Add ``term`` of a ``Vector``, given ``P v`` on the rows and on the columns."""
        self._add(term, left[:, None] if self.kernels.nngp.ndim == 2 else left, right)

    def _add(self, term: Term, *factors: Tensor) -> None:
        pairs = zip(self.value().present, (term.scale, term.tangent), strict=False)
        self.kernels = KernelPair(*(_added(kernel, weight, *factors) for kernel, weight in pairs))

    def add_constant(self, term: Term) -> None:
        """Add ``term`` of a kernel that is 1 everywhere: a bias."""
        scale, tangent, shift, tangent_shift = self.weights
        self.weights = scale, tangent, shift + term.scale, tangent_shift + term.tangent

    def part(self, select: Callable[[Tensor], Tensor], keep: bool) -> WeightedSum:
        """The sum on the entries that ``select`` picks. Without ``keep``, it takes this memory."""
        return replace(self, kernels=self.kernels.map(lambda k: owned(select(k), keep)))

    def nngp_at(self, select: Callable[[Tensor], Tensor]) -> Tensor:
        """A copy of the entries of ``K`` that ``select`` picks."""
        return select(self.kernels.nngp) * self.weights[0] + self.weights[2]

    def value(self) -> KernelPair:
        """``K`` and ``Θ``, with the weights applied."""
        is_plain = not any(map(torch.is_tensor, self.weights)) and self.weights == _NO_WEIGHTS
        if is_plain and len(self.kernels.present) == 1 + self.with_ntk:
            return self.kernels
        if self.can_compile:
            self._in_compiled_pass(entrywise.affine)
        else:
            self.kernels = KernelPair(*map_rows(self._formula(), *self.kernels.present))
            self.weights = _NO_WEIGHTS
        return self.kernels

    def _formula(self) -> Callable[..., list[Tensor]]:
        (scale, tangent, shift, tangent_shift), with_ntk = self.weights, self.with_ntk

        def weighted(nngp: Tensor, ntk: Tensor | float = 0.0) -> list[Tensor]:
            ntks = [tangent * nngp + (scale * ntk + tangent_shift)] if with_ntk else []
            return [scale * nngp + shift, *ntks]

        return weighted

    @property
    def can_compile(self) -> bool:
        blocks = all(k.ndim == 2 and k.is_contiguous() for k in self.kernels.present)
        return blocks and can_compile(*self.kernels.present) and not needs_grad(*self.weights)

    def rectify(
        self, rectifier: tuple[float, float], row_var: Tensor, col_var: Tensor, same: np.ndarray
    ) -> None:
        """Apply the weights and then a rectifier's rule, in one compiled pass.

        Column ``same[i]``, unless that is -1, is the node of row ``i``.
        """
        stds = [variance.clamp_min(0).sqrt().numpy() for variance in (row_var, col_var)]
        snap, series = snap_distance(row_var.dtype), entrywise.arccos_series(stds[0].dtype)
        self._in_compiled_pass(entrywise.rectify, *stds, same, rectifier, snap, series)

    def _in_compiled_pass(self, loop: Callable[..., None], *arguments: Any) -> None:
        nngp, ntk = self.kernels.nngp, self.kernels.ntk
        scale, tangent, shift, tangent_shift = map(float, self.weights)
        coefficients = scale, shift, tangent, 0.0 if ntk is None else scale, tangent_shift
        ntk = empty(nngp.shape, nngp) if ntk is None and self.with_ntk else ntk
        compiled.threads()
        arrays = (None if kernel is None else kernel.detach().numpy() for kernel in (nngp, ntk))
        loop(*arrays, coefficients, *arguments)
        self.kernels, self.weights = KernelPair(nngp, ntk), _NO_WEIGHTS


def owned(kernel: Tensor, keep: bool) -> Tensor:
    """``kernel`` in contiguous memory that may be overwritten: a copy, if it must be kept."""
    return empty(kernel.shape, kernel).copy_(kernel) if keep else kernel.contiguous()


def _added(total: Tensor, weight: Scalar, first: Tensor, second: Tensor | None = None) -> Tensor:
    """``total + weight · first``, or ``total + weight · first ⊙ second``, in place if it may be."""
    if needs_grad(total, weight, first, second):
        return total + (weight * first if second is None else weight * first * second)
    if second is None:
        return total.add_(first, alpha=float(weight))
    return total.addcmul_(first, second, value=float(weight))
