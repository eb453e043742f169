"""The limit rule of GAT* attention.

With ``V = w K + b``, the covariance ``Γ(M)`` of the scores of two edges, the duals ``Ψ`` and ``Ψ'``
of the score function under ``Γ(K)``, and

    pool(V, P)[i, j] = Σ over s ∈ N(i), t ∈ N(j) of A[i, s] A[j, t] V[s, t] P[(i, s), (j, t)]

the limit is ``K' = pool(V, Ψ)`` and ``Θ' = K' + pool(V, Γ(K + Θ) ⊙ Ψ') + pool(w Θ, Ψ)``.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from gnn_limits.layers.base import Side, State
from gnn_limits.layers.linear import affine
from gnn_limits.primitives.dispatch import needs_grad
from gnn_limits.primitives.duals import Nonlinearity
from gnn_limits.primitives.row_tiles import map_rows
from gnn_limits.primitives.sparse import Sparse, sandwich

_TILE = 1024, 256  # edges of the rows × edges of the columns, sized for a CPU's cache


class _Edges(NamedTuple):
    """A run of edges ``(target, source)``, and the matrix that sums them into their targets."""

    target: Tensor
    source: Tensor
    variance: Tensor
    nodes: slice
    pool: Sparse


@dataclass(frozen=True)
class AttentionRule:
    w: float
    b: float
    c: float
    tied: bool

    def factorised(self, state: State, rows: Side, cols: Side) -> State:
        """The rule for the identity as score function, where ``Ψ = Γ(K)`` and ``Ψ' = 1``.

        Then ``K' = pool(V, Γ(K))`` and ``Θ' = pool(V, Γ(2K + Θ)) + pool(w Θ, Γ(K))``, with

            pool(V, Γ(M)) = c/2 · [M ⊙ (A V Aᵀ) + A (V ⊙ M) Aᵀ]

        Tied scores have ``c`` for ``c/2`` and two cross terms more.
        """
        left, right = rows.matrix, cols.matrix
        r, c = left.shape[0], right.shape[0]

        def sum_of_pools(
            product: Callable[[int, int], Tensor], kernels: tuple[Tensor, ...]
        ) -> list[Tensor]:
            """Each kernel's sum of ``product(value, score)``, where 0 is K's part and 1 is Θ's."""
            nngp = product(0, 0)
            return [nngp] if len(kernels) == 1 else [nngp, 2 * nngp + product(0, 1) + product(1, 0)]

        def values(*kernels: Tensor) -> list[Tensor]:
            return [affine(m, self.w, 0.0 if i else self.b) for i, m in enumerate(kernels)]

        def weigh(*kernels: Tensor) -> list[Tensor]:
            v = values(*kernels)
            return v + sum_of_pools(lambda i, j: v[i] * kernels[j], kernels)

        count = len(state.present)
        weighed = map_rows(weigh, *state.present)
        cross: list[Tensor] = []
        if self.tied:
            m, v = state.present, weighed

            def both_ways(i: int, j: int) -> Tensor:
                one = right.mix(left.mix(v[i], 0) * m[j][:r], 1, overwrite=True)
                return one + left.mix(right.mix(v[i], 1) * m[j][:, :c], 0, overwrite=True)

            cross = sum_of_pools(both_ways, m)
        # A constant 1 or 0 leaves a value the very kernel it came from, which must survive.
        pooled = [
            sandwich(block, left, right, overwrite=all(block is not m for m in state.present))
            for block in weighed
        ]

        def combine(*parts: Tensor) -> list[Tensor]:
            m, v, rest = parts[:count], parts[count : 2 * count], parts[2 * count :]
            own = sum_of_pools(lambda i, j: v[i] * m[j], m)
            scale = self.c if self.tied else self.c / 2
            return [scale * sum(rest[i::count], own[i]) for i in range(count)]

        corners = [m[:r, :c].contiguous() for m in state.present]
        return State(*map_rows(combine, *corners, *pooled, *cross, overwrite=True))

    def streamed(self, state: State, rows: Side, cols: Side, score: Nonlinearity) -> State:
        """The rule for any score function. Edge pairs are visited in tiles and never stored."""
        larger = 1 if state.nngp.is_cpu else 8
        row_runs = self._runs(state.nngp, rows, _TILE[0] * larger)
        height, width = rows.matrix.shape[0], cols.matrix.shape[0]

        def columns(run: _Edges, *kernels: Tensor) -> list[Tensor]:
            ends = [self._ends(kernel, run) for kernel in kernels]
            sums = [kernel.new_zeros(height, len(run.source)) for kernel in kernels]
            for row_run in row_runs:
                for total, tile in zip(sums, self._tile(row_run, run, ends, score), strict=True):
                    total[row_run.nodes] += row_run.pool.mix(tile, 0)
            return [run.pool.mix(total, 1) for total in sums]

        recompute = needs_grad(*state.present, self.w, self.b, self.c)
        out = state.map(lambda kernel: kernel.new_zeros(height, width))
        for run in self._runs(state.nngp, cols, _TILE[1] * larger):
            if recompute:
                parts = checkpoint(columns, run, *state.present, use_reentrant=False)
            else:
                parts = columns(run, *state.present)
            for kernel, part in zip(out.present, parts, strict=True):
                kernel[:, run.nodes] += part
        return out

    def _runs(self, nngp: Tensor, side: Side, length: int) -> list[_Edges]:
        assert side.variance is not None
        target, source, _ = side.matrix.entries(nngp)
        variance = side.variance[target] + side.variance[source]
        if self.tied:
            variance = self.c * (variance + nngp[target, source] + nngp[source, target])
        else:
            variance = self.c / 2 * variance
        edges, runs = side.matrix.csr.tocoo(), []
        for start in range(0, len(target), length):
            run = slice(start, start + length)
            owners = edges.row[run]
            pool = sp.csr_array((edges.data[run], (owners - owners[0], np.arange(len(owners)))))
            nodes = slice(int(owners[0]), int(owners[-1]) + 1)
            runs.append(_Edges(target[run], source[run], variance[run], nodes, Sparse(pool)))
        return runs

    def _ends(self, kernel: Tensor, run: _Edges) -> tuple[Tensor, Tensor]:
        """Every node against the run's edges: what its score meets as a target, and the sources."""
        at_target, at_source = (
            kernel.gather(1, ends.expand(len(kernel), -1)) for ends in (run.target, run.source)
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
