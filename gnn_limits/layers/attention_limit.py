"""The limit rule of GAT* attention.

With ``V = w K + b``, the covariance ``Γ(M)`` of the scores of two edges, the duals ``Ψ`` and ``Ψ'``
of the score function under ``Γ(K)``, and

    pair_sum(V, P)[i, j] = Σ over s ∈ N(i), t ∈ N(j) of A[i, s] A[j, t] V[s, t] P[(i, s), (j, t)]

the limit is

    K' = pair_sum(V, Ψ)        Θ' = K' + pair_sum(V, Γ(K + Θ) ⊙ Ψ') + pair_sum(w Θ, Ψ)
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from gnn_limits.engine.steps import Side
from gnn_limits.layers.linear import affine
from gnn_limits.primitives.dispatch import can_compile, needs_grad
from gnn_limits.primitives.duals import Nonlinearity
from gnn_limits.primitives.kernel_pair import KernelPair, Scalar
from gnn_limits.primitives.row_tiles import GPU_FACTOR, map_rows
from gnn_limits.primitives.sparse import Sparse, corner, sandwich
from gnn_limits.primitives.symmetric_bands import overwrite_in_bands

IN_PLACE_ABOVE = 10_000  # nodes. Fewer are faster with copies, and those are small.
_MOST_DEGREE = 20  # in place, each edge reads a row from main memory
_TILE = 1024, 256  # edges of the rows × edges of the columns, sized for a CPU's cache


class _Edges(NamedTuple):
    """A batch of edges ``(target, source)``, and the matrix that sums them into their targets."""

    target: Tensor
    source: Tensor
    variance: Tensor
    nodes: slice
    to_targets: Sparse


@dataclass(frozen=True)
class AttentionRule:
    """The ``EdgeRule`` for the variances ``w``, ``b`` and ``c``. No ``score`` is the identity."""

    w: Scalar
    b: Scalar
    c: Scalar
    tied: bool
    score: Nonlinearity | None

    @property
    def reads_variances(self) -> bool:
        return self.score is not None

    @property
    def needs_square(self) -> bool:
        return self.tied and self.reads_variances  # a tied score's variance holds K[i, s]

    @property
    def workspace(self) -> int:
        return 4 if self.tied else 2

    def works_in_place(self, nodes: int, edges: int) -> bool:
        is_worth_it = nodes > IN_PLACE_ABOVE and edges < _MOST_DEGREE * nodes
        return is_worth_it and self.score is None and not self.tied

    def __call__(self, kernels: KernelPair, rows: Side, cols: Side) -> KernelPair:
        if self.score is not None:
            return self.by_edge_pairs(kernels, rows, cols, self.score)
        edges, constants = rows.adjacency, (self.w, self.b, self.c)
        is_square = edges is cols.adjacency and edges.shape[0] == edges.shape[1]
        is_fixed = can_compile(*kernels.present) and not (edges.is_learnt or needs_grad(*constants))
        if is_square and is_fixed and self.works_in_place(edges.shape[0], edges.csr.nnz):
            return self.in_place(kernels.map(Tensor.contiguous), edges)
        return self.factorised(kernels, rows, cols)

    def in_place(self, kernels: KernelPair, edges: Sparse) -> KernelPair:
        """``factorised`` for untied scores on a symmetric block, in the memory of ``kernels``.

        With ``S(M) = A M Aᵀ``, all that it aggregates is linear in ``S`` of ``K``, ``K²``, ``Θ``
        and ``K ⊙ Θ``, which are taken for a band of rows at a time.
        """
        w, b, half = float(self.w), float(self.b), float(self.c) / 2
        degrees = torch.from_numpy(edges.csr.sum(1)).to(kernels.nngp)

        def band(rows: slice) -> list[Tensor]:
            moments = Sparse(edges.csr[rows]).mix_moments(*kernels.present)
            sums = Sparse(edges.csr[: rows.stop]).compiled_mix(
                moments.flatten(0, 1), 1, rows.stop, overwrite=False, symmetric=False
            )
            linear, squares, *of_ntk = sums.unflatten(0, moments.shape[:2])
            own = [kernel[rows, : rows.stop] for kernel in kernels.present]
            values = linear.addr(degrees[rows], degrees[: rows.stop], beta=w, alpha=b)  # S(V)
            nngp = squares.mul_(half * w).add_(linear, alpha=half * b)
            nngp.addcmul_(own[0], values, value=half)
            if not of_ntk:
                return [nngp]
            linear, products = of_ntk
            ntk = products.mul_(2 * half * w).add_(linear, alpha=half * b).add_(nngp, alpha=2)
            ntk.addcmul_(own[1], values, value=half).addcmul_(own[0], linear, value=half * w)
            return [nngp, ntk]

        overwrite_in_bands(kernels.present, edges.csr, band)
        return kernels

    def factorised(self, inputs: KernelPair, rows: Side, cols: Side) -> KernelPair:
        """The rule for the identity as score function, where ``Ψ = Γ(K)`` and ``Ψ' = 1``.

        Then

            K' = pair_sum(V, Γ(K))        Θ' = pair_sum(V, Γ(2K + Θ)) + pair_sum(w Θ, Γ(K))
            pair_sum(V, Γ(M)) = c/2 · [M ⊙ (A V Aᵀ) + A (V ⊙ M) Aᵀ]

        Tied scores have ``c`` for ``c/2`` and two cross terms more.
        """
        left, right = rows.adjacency, cols.adjacency
        r, c = left.shape[0], right.shape[0]

        def by_product_rule(
            product: Callable[[int, int], Tensor], kernels: tuple[Tensor, ...]
        ) -> list[Tensor]:
            """Each kernel's sum of ``product(value, score)``, where 0 is K's part and 1 is Θ's."""
            nngp = product(0, 0)
            return [nngp] if len(kernels) == 1 else [nngp, 2 * nngp + product(0, 1) + product(1, 0)]

        def values(*kernels: Tensor) -> list[Tensor]:
            return [affine(m, self.w, 0.0 if i else self.b) for i, m in enumerate(kernels)]

        def weigh(*kernels: Tensor) -> list[Tensor]:
            v = values(*kernels)
            return v + by_product_rule(lambda i, j: v[i] * kernels[j], kernels)

        count = len(inputs.present)
        weighed = map_rows(weigh, *inputs.present)
        cross: list[Tensor] = []
        if self.tied:
            m, v = inputs.present, weighed

            def both_ways(i: int, j: int) -> Tensor:
                one = right.mix(left.mix(v[i], 0) * m[j][:r], 1, overwrite=True)
                return one + left.mix(right.mix(v[i], 1) * m[j][:, :c], 0, overwrite=True)

            cross = by_product_rule(both_ways, m)
        # A constant 1 or 0 leaves a value the very kernel it came from, which must survive.
        aggregated = [
            sandwich(block, left, right, overwrite=all(block is not m for m in inputs.present))
            for block in weighed
        ]

        def combine(*parts: Tensor) -> list[Tensor]:
            m, v, rest = parts[:count], parts[count : 2 * count], parts[2 * count :]
            own = by_product_rule(lambda i, j: v[i] * m[j], m)
            scale = self.c if self.tied else self.c / 2
            return [scale * sum(rest[i::count], own[i]) for i in range(count)]

        corners = [corner(m, left, right).contiguous() for m in inputs.present]
        return KernelPair(*map_rows(combine, *corners, *aggregated, *cross, overwrite=True))

    def by_edge_pairs(
        self, inputs: KernelPair, rows: Side, cols: Side, score: Nonlinearity
    ) -> KernelPair:
        """The rule for any score function. Edge pairs are visited in tiles and never stored."""
        larger = 1 if inputs.nngp.is_cpu else math.isqrt(GPU_FACTOR)  # on each side
        row_batches = self._batches(inputs.nngp, rows, _TILE[0] * larger)
        height, width = rows.adjacency.shape[0], cols.adjacency.shape[0]

        def columns(batch: _Edges, *kernels: Tensor) -> list[Tensor]:
            ends = [self._ends(kernel, batch) for kernel in kernels]
            sums = [kernel.new_zeros(height, len(batch.source)) for kernel in kernels]
            for row_batch in row_batches:
                for total, tile in zip(
                    sums, self._tile(row_batch, batch, ends, score), strict=True
                ):
                    total[row_batch.nodes] += row_batch.to_targets.mix(tile, 0)
            return [batch.to_targets.mix(total, 1) for total in sums]

        recompute = rows.adjacency.is_learnt or needs_grad(*inputs.present, self.w, self.b, self.c)
        out = inputs.map(lambda kernel: kernel.new_zeros(height, width))
        for batch in self._batches(inputs.nngp, cols, _TILE[1] * larger):
            if recompute:
                parts = checkpoint(columns, batch, *inputs.present, use_reentrant=False)
            else:
                parts = columns(batch, *inputs.present)
            for kernel, part in zip(out.present, parts, strict=True):
                kernel[:, batch.nodes] += part
        return out

    def _batches(self, nngp: Tensor, side: Side, length: int) -> list[_Edges]:
        assert side.variance is not None
        target, source, _ = side.adjacency.entries(nngp)
        variance = side.variance[target] + side.variance[source]
        if (square := side.square) is not None:
            variance = self.c * (variance + square[target, source] + square[source, target])
        else:
            variance = self.c / 2 * variance
        owners, batches = target.cpu().numpy(), []
        for start in range(0, len(target), length):
            batch = slice(start, start + length)
            nodes = slice(int(owners[batch][0]), int(owners[batch][-1]) + 1)
            to_targets = side.adjacency.rearranged(partial(_column_per_entry, nodes, batch))
            batches.append(_Edges(target[batch], source[batch], variance[batch], nodes, to_targets))
        return batches

    def _ends(self, kernel: Tensor, batch: _Edges) -> tuple[Tensor, Tensor]:
        """Every node against these edges: what its score meets as a target, and the sources."""
        at_target, at_source = (
            kernel.gather(1, ends.expand(len(kernel), -1)) for ends in (batch.target, batch.source)
        )
        return (at_target + at_source if self.tied else at_target), at_source

    def _tile(
        self, rows: _Edges, cols: _Edges, ends: list[tuple[Tensor, Tensor]], score: Nonlinearity
    ) -> list[Tensor]:
        """The summands of ``K'`` and ``Θ'`` for one tile of edge pairs."""
        gammas, sources = [], []
        for scored, at_source in ends:
            sources.append(at_source.index_select(0, rows.source))
            other = scored.index_select(0, rows.source) if self.tied else sources[-1]
            gamma = scored.index_select(0, rows.target).add_(other)
            gammas.append(gamma * (self.c if self.tied else self.c / 2))
        psi, psi_dot = score.duals(gammas[0], rows.variance, cols.variance)
        value = affine(sources[0], self.w, self.b)
        nngp = value * psi
        if len(ends) == 1:
            return [nngp]
        ntk = torch.addcmul(nngp, affine(sources[1], self.w), psi)
        return [nngp, torch.addcmul(ntk, value * psi_dot, gammas[0] + gammas[1])]


def _column_per_entry(rows: slice, entries: slice, matrix: sp.csr_array) -> sp.csr_array:
    """These stored ``entries``, which lie in these ``rows``, each in a column of its own."""
    values = matrix.data[entries]
    starts = (matrix.indptr[rows.start : rows.stop + 1] - entries.start).clip(0, len(values))
    return sp.csr_array((values, np.arange(len(values)), starts))
