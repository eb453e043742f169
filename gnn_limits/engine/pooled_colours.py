"""The kernels between all colours of two lists of graphs, pooled tile by tile."""

import math
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.engine.merging import Colouring, MergedBlock, MergedSide, Read
from gnn_limits.primitives.row_tiles import from_both_ends
from gnn_limits.primitives.sparse import Sparse
from gnn_limits.runtime import cluster
from gnn_limits.runtime.progress import Tracker

BANDS = 4  # of a square's colours, of which 5/8 are then visited
_WIDEST = 64  # columns of a tile for each of its rows


class Pool(NamedTuple):
    """A step that pools, what it reads, and the weight of each colour of that in each graph."""

    step: int
    read: Read
    weights: sp.csr_array


def side_of(colouring: Colouring, pools: list[Pool]) -> MergedSide:
    """The colours that these pools need."""
    return MergedSide(colouring, {pool.step: (pool.read, pool.weights) for pool in pools})


class _Colours:
    """The colours of some graphs, each of which belongs to the first graph that has it."""

    def __init__(self, pools: list[Pool]) -> None:
        self.pools, self.graphs = pools, pools[0].weights.shape[0]
        self._by_colour = [sp.csr_array(pool.weights.T).sorted_indices() for pool in pools]
        self._owners = [
            np.where(np.diff(each.indptr), np.append(each.indices, -1)[each.indptr[:-1]], -1)
            for each in self._by_colour
        ]
        counts = [np.bincount(own + 1, minlength=self.graphs + 1)[1:] for own in self._owners]
        self.before = np.append(0, np.max(counts, 0).cumsum())  # colours, for each graph

    def cut(self, graphs: slice, most: int) -> list[slice]:
        """These graphs in even runs, each of which has about ``most`` colours or fewer."""
        first, last = self.before[[graphs.start, graphs.stop]]
        marks = np.linspace(first, last, math.ceil((last - first) / most) + 1)[1:-1]
        ends = np.unique([graphs.start, *np.searchsorted(self.before, marks), graphs.stop])
        return list(map(slice, ends[:-1], ends[1:]))

    def share(self, graphs: slice) -> list[Pool]:
        """The pools of the colours that belong to these graphs."""
        shares = []
        for pool, matrix, owners in zip(self.pools, self._by_colour, self._owners, strict=True):
            own = np.flatnonzero((owners >= graphs.start) & (owners < graphs.stop))
            part = sp.csr_array(matrix[own].T)
            weights = sp.csr_array((part.data, own[part.indices], part.indptr), pool.weights.shape)
            shares.append(pool._replace(weights=weights))
        return shares


class PooledColours:
    """Each pool's kernels between the graphs of ``rows`` and those of ``cols``.

    A task takes a strip of the rows' colours through each band of the columns'. A square is
    ``L + Lᵀ``, where ``L`` has the bands below the diagonal and half of those on it.
    """

    def __init__(
        self, colouring: Colouring, rows: list[Pool], cols: list[Pool], is_square: bool, most: int
    ) -> None:
        self.colouring, self.is_square = colouring, is_square
        self.rows, self.cols = _Colours(rows), _Colours(cols)
        side, colours = math.isqrt(most) or 1, int(self.cols.before[-1])
        width = min(
            side * math.isqrt(_WIDEST), max(side, colours // BANDS + 1) if is_square else most
        )
        self.bands = self.cols.cut(slice(0, self.cols.graphs), width)
        height = most // min(max(colours // len(self.bands), self.cols.graphs), most) or 1
        parts = self.bands if is_square else [slice(0, self.rows.graphs)]
        self.strips = [strip for part in parts for strip in self.rows.cut(part, height)]

    def _side(self, pools: list[Pool]) -> tuple[MergedSide, list[np.ndarray]]:
        """The side that pools into the graphs which it reaches, and the places of those."""
        reached = [np.union1d(np.flatnonzero(np.diff(pool.weights.indptr)), [0]) for pool in pools]
        pairs = zip(pools, reached, strict=True)
        kept = [pool._replace(weights=pool.weights[places]) for pool, places in pairs]
        return side_of(self.colouring, kept), reached

    @cached_property
    def _band_sides(self) -> list[tuple[MergedSide, list[np.ndarray]]]:
        return [self._side(self.cols.share(band)) for band in self.bands]

    def task(self, index: int) -> list[tuple[Tensor, list[Tensor]]]:
        """For each pool, some rows' places, and what one strip adds to their kernels."""
        strip, evaluator = self.strips[index], self.colouring.evaluator
        like, pools = evaluator.graph.features.like, self.rows.share(strip)
        order = MergedBlock.order(evaluator.schedule(*(pool.step for pool in pools)))
        # The strip's colours stay apart until all bands are in, and are pooled only then.
        colours = [np.union1d(pool.weights.indices, [0]) for pool in pools]
        apart = (
            pool._replace(weights=sp.eye_array(pool.weights.shape[1], format="csr")[own])
            for pool, own in zip(pools, colours, strict=True)
        )
        side = side_of(self.colouring, list(apart))
        sums = [like.new_zeros(1 + evaluator.with_ntk, self.cols.graphs, len(c)) for c in colours]
        for band, (band_side, reached) in zip(self.bands, self._band_sides, strict=True):
            if self.is_square and band.start > strip.start:
                break
            share = 0.5 if self.is_square and strip.start < band.stop else 1.0
            tiles = evaluator.evaluate(order, MergedBlock(band_side, side))
            for total, places, tile in zip(sums, reached, tiles, strict=True):
                for k, kernel in enumerate(tile.present):
                    total[k].index_add_(0, _on(places, like), kernel, alpha=share)
        found = []
        for pool, own, total in zip(pools, colours, sums, strict=True):
            places = np.flatnonzero(np.diff(pool.weights.indptr))
            weights = Sparse(pool.weights[places][:, own])
            found.append((_on(places, like), [weights.mix(k.T.contiguous(), 0) for k in total]))
        return found

    def run(self, track: Tracker) -> list[list[Tensor]]:
        """For each pool, its NNGP and any NTK."""
        evaluator, shape = self.colouring.evaluator, (self.rows.graphs, self.cols.graphs)
        like, count = evaluator.graph.features.like, len(self.strips)
        totals = [
            [like.new_zeros(shape) for _ in range(1 + evaluator.with_ntk)] for _ in self.rows.pools
        ]
        spread = map if evaluator.learning else partial(cluster.spread, lasting=evaluator.graph)
        for parts in track(spread(self.task, from_both_ends(count)), count):
            for kernels, (places, added) in zip(totals, parts, strict=True):
                for kernel, rows in zip(kernels, added, strict=True):
                    kernel.index_add_(0, places, rows)
        for kernels in totals if self.is_square else ():
            kernels[:] = [kernel + kernel.T for kernel in kernels]
        return totals


def _on(places: np.ndarray, like: Tensor) -> Tensor:
    return torch.from_numpy(places).to(like.device)
