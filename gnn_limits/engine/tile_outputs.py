"""Plans that cut the result itself into tiles: by its nodes, or for attention by their edges."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from torch import Tensor

from gnn_limits.engine import tiling
from gnn_limits.engine.pairs import Block
from gnn_limits.engine.plan import Plan, Request
from gnn_limits.engine.steps import EdgePairs
from gnn_limits.graph.field import ReceptiveField, renumbered, with_senders
from gnn_limits.primitives.kernel_pair import KernelPair, WeightedSum
from gnn_limits.primitives.row_tiles import even_slices
from gnn_limits.primitives.sparse import Sparse
from gnn_limits.runtime.progress import Tracker, untracked

_RULE_COST = 3  # a tile of edge pairs, relative to computing its input
_EDGE_COPIES = 3  # beside a rule's workspace: its input, a product with the edges, and its result
_SQUARE_COPIES = 4  # with the squares of both sides, the nodes count twice in each direction


class _Segment(NamedTuple):
    """One side of a tile: where it goes in the result, the nodes that it reads, and its edges."""

    outputs: slice
    nodes: np.ndarray
    edges: sp.csr_array | None = None


class _Tiles(Plan):
    """A sum of tiles, one for each segment of the rows with each segment of the columns."""

    def __init__(
        self, request: Request, step: int, held: int, rows: list[_Segment], cols: list[_Segment]
    ) -> None:
        """Each tile starts from the block of ``step`` on its nodes, beside ``held`` bytes."""
        self.request, self.step, self.rows, self.cols = request, step, rows, cols
        self._plan, self.operations, self.size = partial(request.plan_for, held=held), 0, 0
        if rows and cols:
            sample = self._plan(self.step, self._block(rows[len(rows) // 2], cols[len(cols) // 2]))
            self.operations = len(rows) * len(cols) * sample.operations
            self.size = sample.size + held

    def _block(self, rows: _Segment, cols: _Segment) -> Block:
        return Block(*map(self.request.evaluator.field, (rows.nodes, cols.nodes)))

    @abstractmethod
    def _tile(self, rows: _Segment, cols: _Segment) -> KernelPair:
        """What these segments add to both kernels."""

    def run(self, track: Tracker = untracked) -> list[Tensor]:
        request, result = self.request, self.request.zeros()
        pairs = list(itertools.product(self.rows, self.cols))
        tiles = request.spread(
            lambda i: self._tile(*pairs[i]).wanted(request.ntk_only), len(pairs), track
        )
        for parts, (rows, cols) in zip(tiles, pairs, strict=True):
            for kernel, part in zip(result, parts, strict=True):
                kernel[rows.outputs, cols.outputs] += part
        return result


class TileNodes(_Tiles):
    """For an entrywise step: ask for the same step on smaller blocks."""

    def __init__(self, request: Request) -> None:
        block, (held, most) = request.block, request.share(1)
        walks = not request.schedule.rounds and request.schedule.walks_far
        if not request.schedule.rounds:  # tiles share no block, and hold all that they need
            held, most = 0, min(most, tiling.WALKING_ENTRIES if walks else tiling.CACHED_ENTRIES)
        entries = tiling.output_tile_entries(math.prod(block.shape(0)), most, request.workers)
        shape = tiling.square_shape(block.shape(0), entries, request.workers)
        if walks:
            shape = tiling.strip_shape(block.shape(0), entries)
        rows, cols = (
            [_Segment(some, field.outputs[some]) for some in even_slices(len(field), length)]
            for field, length in zip((block.rows, block.cols), shape, strict=True)
        )
        super().__init__(request, request.step, held, rows, cols)

    def _tile(self, rows: _Segment, cols: _Segment) -> KernelPair:
        return self._plan(self.step, self._block(rows, cols)).kernels()


class TileEdges(_Tiles):
    """For ``EdgePairs``, which is a sum over edges: apply its rule to a few of them at a time.

    A node with too many edges for one segment is in several, whose tiles add up.
    """

    def __init__(self, request: Request, step: EdgePairs) -> None:
        self.edge_pairs, block, rule = step, request.block, step.rule
        copies = (_EDGE_COPIES + rule.workspace) * (_SQUARE_COPIES if rule.needs_square else 1)
        held, entries = request.share(copies)
        height, width = tiling.square_shape(block.shape(1), entries, request.workers)
        if rule.needs_square:
            height = width = math.isqrt(entries)
        rows, cols = list(self._cut(block.rows, height)), list(self._cut(block.cols, width))
        super().__init__(request, step.input, held, rows, cols)
        self.operations *= _RULE_COST

    def _cut(self, field: ReceptiveField, most_nodes: int) -> Iterator[_Segment]:
        """The edges into the field's outputs, halved until each part touches few enough nodes."""
        edges = field.graph.topology.operator(self.edge_pairs.adjacency).csr[field.outputs]
        spans = [(0, edges.nnz)] if edges.nnz else []
        while spans:
            start, stop = spans.pop()
            first, last = np.searchsorted(edges.indptr, [start, stop - 1], "right") - 1
            row_starts = edges.indptr[first : last + 2].clip(start, stop) - start
            entries = edges.data[start:stop], edges.indices[start:stop], row_starts
            part = sp.csr_array(entries, (last + 1 - first, edges.shape[1]))
            nodes = with_senders(part, field.outputs[first : last + 1])
            if len(nodes) <= most_nodes or stop - start == 1:
                yield _Segment(slice(first, last + 1), nodes, part)
            else:
                spans += [((start + stop) // 2, stop), (start, (start + stop) // 2)]

    def _tile(self, rows: _Segment, cols: _Segment) -> KernelPair:
        evaluator, block = self.request.evaluator, self._block(rows, cols)
        inputs = WeightedSum(evaluator.with_ntk, self._plan(self.step, block).kernels())
        left, right = (Sparse(renumbered(side.edges, side.nodes)) for side in (rows, cols))
        return evaluator.edge_pairs(
            self.edge_pairs,
            inputs,
            block,
            0,
            left,
            right,
            lambda *square: self._plan(*square).run(),
        )
