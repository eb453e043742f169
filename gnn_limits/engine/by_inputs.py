"""A block after linear layers, as a sum over strips of the block before them."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.engine.field import Field
from gnn_limits.engine.linear_map import BIAS, LinearMap
from gnn_limits.engine.plan import (
    HELD_ENTRIES,
    STRIP_ENTRIES,
    Order,
    Pieces,
    Plan,
    Planner,
    runs,
)
from gnn_limits.primitives.dispatch import empty
from gnn_limits.primitives.sparse import Sparse
from gnn_limits.progress import Tracker

_STRIP_WIDTH = 2**14
_PIECE_ENTRIES = 2**29


class ByInputs(Pieces):
    """``Σ P M Qᵀ``. A piece is ``M Qᵀ`` for a chunk of the rows of ``M``."""

    def __init__(self, order: Order, planner: Planner) -> None:
        super().__init__(order, planner)
        rows, cols = order.rows, order.cols
        self.span = span = rows.linear_span(rows.last_hop)
        start = LinearMap.identity(1 + order.evaluator.with_ntk)
        kernels = start.then(rows.layers[span.start : span.stop], span.start).kernels
        self.finished = span.stop == len(rows.layers)
        self.kernels = kernels[-1:] if order.last_only and self.finished else kernels
        products = (
            (k, t.hops) for k, terms in enumerate(self.kernels) for t in terms if t.source != BIAS
        )
        self.products = list(dict.fromkeys(products))
        self.width = len(cols.outputs) if order.weights is None else order.weights.shape[1]

        self.held, entries = order.share(4)
        self.inputs, across = rows.nodes[span.start], cols.nodes[span.start]
        cached = order.budget.in_place and not rows.hops_below(span.start)
        strip = min(entries, STRIP_ENTRIES) if cached else entries
        widest = max(
            math.isqrt(strip), strip // len(self.inputs), min(strip // 32, _STRIP_WIDTH) * cached
        )
        self.columns = [(run, self._field(across[run])) for run in runs(len(across), widest)]
        chunk = min(entries, HELD_ENTRIES) // (self.width * len(self.products))
        self.height = max(min(strip // min(widest, len(across)), chunk), 1)
        chunk = min(chunk, max(_PIECE_ENTRIES // len(across), self.height))
        self.chunks = runs(
            len(self.inputs), min(chunk, len(self.inputs) // (4 * order.workers or 1))
        )

        self.count, self.height = len(self.chunks), min(self.height, self.chunks[0].stop)
        middle = (len(self.inputs) - self.height) // 2
        sample = self._below(self._field(self.inputs[middle:][: self.height]), self.columns[-1][1])
        self.operations = (
            1.2 * len(self.inputs) / self.height * len(self.columns) * sample.operations
        )
        self.size = sample.size + 2 * order.budget.entry * self.chunks[0].stop * self.width

    def _field(self, nodes: np.ndarray) -> Field:
        return self.order.evaluator.field(nodes, self.span.start)

    def _below(self, rows: Field, cols: Field) -> Plan:
        return self.planner(self.order.below(rows, cols, self.held))

    def _right(self, hops: tuple[int, ...]) -> sp.csr_array:
        matrix, weights = self.order.cols.product(hops, self.span), self.order.weights
        return matrix if weights is None else sp.csr_array(weights.T.cpu().numpy() @ matrix)

    @cached_property
    def _rights(self) -> list[dict[tuple[int, ...], tuple[Tensor, Sparse]]]:
        """For each part of the columns and each ``Q``, the outputs that it reaches and how."""
        whole = {hops: self._right(hops).tocsc() for hops in {hops for _, hops in self.products}}
        return [
            {hops: self._reach(m, run, dense=True) for hops, m in whole.items()}
            for run, _ in self.columns
        ]

    def _reach(
        self, matrix: sp.csc_array, run: slice, dense: bool = False
    ) -> tuple[Tensor, Sparse]:
        """With ``dense``, a run that reaches most outputs counts as reaching all."""
        part = matrix[:, run].tocsr()
        reached = np.flatnonzero(np.diff(part.indptr))
        if dense and 2 * len(reached) > part.shape[0]:
            reached = np.arange(part.shape[0])
        device = self.order.evaluator.graph.features.like.device
        return torch.from_numpy(reached).to(device), Sparse(part[reached])

    def piece(self, index: int) -> list[Tensor]:
        nodes, like = self.inputs[self.chunks[index]], self.order.evaluator.graph.features.like
        sums = [empty((len(nodes), self.width), like).zero_() for _ in self.products]
        strips = [(strip, self._field(nodes[strip])) for strip in runs(len(nodes), self.height)]
        # The columns change least often, because their features are kept from block to block.
        for (_, cols), rights in zip(self.columns, self._rights, strict=True):
            for strip, rows in strips:
                block = self._below(rows, cols).run()
                for total, (k, hops) in zip(sums, self.products, strict=True):
                    reached, right = rights[hops]
                    terms = [(t.source, w) for t, w in self.kernels[k].items() if t.hops == hops]
                    parts = [(block[source], w) for source, w in terms if source != BIAS]
                    kernel, weight = parts[0]
                    if len(parts) == 2 and weight:  # one product serves both
                        kernel = torch.add(kernel, parts[1][0], alpha=parts[1][1] / weight)
                    mixed = right.mix(kernel, 1)
                    if len(reached) == self.width:
                        total[strip].add_(mixed, alpha=weight)
                    else:
                        total[strip].index_add_(1, reached, mixed, alpha=weight)
        return sums

    def run(self, track: Tracker | None = None) -> list[Tensor]:
        rows, like = self.order.rows, self.order.evaluator.graph.features.like
        out = [empty((len(rows.outputs), self.width), like).zero_() for _ in self.kernels]
        lefts = {
            hops: rows.product(hops, self.span).tocsc() for hops in {h for _, h in self.products}
        }
        for sums, chunk in zip(self._pieces(track), self.chunks, strict=True):
            for total, (k, hops) in zip(sums, self.products, strict=True):
                reached, left = self._reach(lefts[hops], chunk)
                for slab in runs(len(reached), len(total)):
                    out[k].index_add_(0, reached[slab], Sparse(left.csr[slab]).mix(total, 0))
        for kernel, terms in zip(out, self.kernels, strict=True):
            for term in (term for term in terms if term.source == BIAS):
                ends = rows.product(term.hops, self.span), self._right(term.hops)
                ones = (torch.from_numpy(matrix.sum(axis=1)).to(like) for matrix in ends)
                kernel.addr_(*ones, alpha=terms[term])
        if self.finished:
            return out
        rest = range(self.span.stop, len(rows.layers))
        return self._selected(self.order.finished(out, rest))
