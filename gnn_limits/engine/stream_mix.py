"""A ``Mix`` that aggregates, computed without ever holding the blocks that it reads."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, partial
from itertools import chain

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.engine import tiling
from gnn_limits.engine.pairs import Block
from gnn_limits.engine.plan import Plan, Request, estimate
from gnn_limits.engine.steps import Term, Vector
from gnn_limits.graph.features import SPARSE_HOPS
from gnn_limits.graph.field import ReceptiveField
from gnn_limits.graph.operators import count_hops
from gnn_limits.primitives.kernel_pair import KernelPair
from gnn_limits.primitives.row_tiles import TILE_ENTRIES, even_slices
from gnn_limits.primitives.sparse import Sparse
from gnn_limits.runtime.progress import Tracker, untracked

_SUMMING = 150  # operations that take as long as adding an entry of a tile to the sums
_Sums = list[list[Tensor]]  # by term, and by wanted kernel


class StreamInput:
    """Compute ``P_rows M P_colsᵀ`` for the terms of one input, whose kernels ``M`` are never held.

    ``M`` is cut into tiles, each of which is a request of its own and is computed once. A task
    takes some rows of ``M``, and multiplies each of their tiles by ``P_colsᵀ`` while it is in
    cache. The task's sums are then multiplied by those columns of ``P_rows``, into the result.

    A symmetric ``M`` is ``L + Lᵀ``, where ``L`` has the tiles below the diagonal and half of those
    on it. Only ``L`` is visited then, and the caller adds the transpose.
    """

    def __init__(self, request: Request, step: int, terms: list[Term]) -> None:
        self.request, self.step, self.terms, self.hops = request, step, terms, _reach(terms)
        block, budget = request.block, request.budget
        self.rows, self.cols = block.rows.nodes(self.hops), block.cols.nodes(self.hops)
        self.held, entries = request.share(tiling.TILE_COPIES)
        sums_width = len(block.cols) * request.kernel_count * len(terms)
        cached = budget.in_place and not request.evaluator.schedule(step).rounds
        shape = tiling.stream_shape(
            block.shape(self.hops), sums_width, entries, cached, request.workers, block.is_symmetric
        )
        self.height, self.columns = shape.height, even_slices(len(self.cols), shape.width)
        bands = self.columns if block.is_symmetric else [slice(0, len(self.rows))]
        self.tasks = [rows for band in bands for rows in _cut(band, shape.task_rows)]
        # A polynomial fills in when it is multiplied out. It is better applied once, hop by hop.
        is_plain = all(isinstance(operator, str) for term in terms for operator in term.operators)
        self.gathers = not is_plain and len(self.rows) * sums_width <= entries
        self.operations, self.size = self._cost(sums_width)

    def _cost(self, sums_width: int) -> tuple[float, float]:
        """The operations and the bytes of all tasks, scaled up from a tile in the middle."""
        block, budget = self.request.block, self.request.budget
        middle = self.rows[(len(self.rows) - self.height) // 2 :][: self.height]
        sample = self._tile(middle, self.request.evaluator.field(self.cols[self.columns[-1]]))
        visited = (len(self.columns) + 1) / 2 if block.is_symmetric else len(self.columns)
        tiles = len(self.rows) / self.height * visited
        entries = len(self.rows) * len(self.cols) * visited / len(self.columns)
        # Far-reaching operators fill in: each node of M then goes to every output.
        products = _SUMMING + (2 * len(block.cols) if self.hops > SPARSE_HOPS else 0)
        per_entry = products * len(self.terms) * budget.entry_bytes / torch.float32.itemsize
        held_rows = self.tasks[0].stop + self.gathers * len(self.rows)
        size = sample.size + budget.entry_bytes * held_rows * sums_width
        return tiles * sample.operations + entries * per_entry, size

    def _tile(self, rows: np.ndarray, cols: ReceptiveField) -> Plan:
        block = Block(self.request.evaluator.field(rows), cols)
        return self.request.plan_for(self.step, block, self.held)

    def _operators(self, field: ReceptiveField) -> list[sp.csc_array]:
        """Each term's ``P``, from the nodes of ``M`` to the outputs of ``field``."""
        return [field.product(term.operators, self.hops).tocsc() for term in self.terms]

    def _part(
        self, operator: sp.csc_array, nodes: slice, generous: bool = False
    ) -> tuple[Tensor, Sparse]:
        """The outputs that these nodes of ``M`` reach, and ``P`` between those and these.

        With ``generous``, all outputs are returned if over half are reached: a plain sum is faster.
        """
        matrix, like = operator[:, nodes].tocsr(), self.request.evaluator.graph.features.like
        has_edges = np.diff(matrix.indptr) > 0
        reached = np.flatnonzero(has_edges | (generous and has_edges.mean() > 0.5))
        return torch.from_numpy(reached).to(like.device), Sparse(matrix[reached])

    @cached_property
    def _column_parts(self) -> list[list[tuple[Tensor, Sparse]]]:
        """``_part`` for each tile's columns and each term."""
        operators = self._operators(self.request.block.cols)
        return [
            [self._part(operator, nodes, True) for operator in operators] for nodes in self.columns
        ]

    def task(self, index: int) -> _Sums:
        """For each term and each wanted kernel, the task's rows of ``M P_colsᵀ``, weighted."""
        request, place = self.request, self.tasks[index]
        rows = self.rows[place]
        sums = [request.zeros((len(rows), len(request.block.cols))) for _ in self.terms]
        # The columns change least often, because their field keeps its features.
        for columns, parts in zip(self.columns, self._column_parts, strict=True):
            if not (share := self._share(place, columns)):
                break
            cols = request.evaluator.field(self.cols[columns])
            for some in even_slices(len(rows), self.height):
                tile = self._tile(rows[some], cols).kernels()
                for term, (reached, operator), totals in zip(self.terms, parts, sums, strict=True):
                    weight = share * float(term.scale)
                    for kernel, total in zip(self._combined(tile, term), totals, strict=True):
                        _add_columns(total[some], reached, operator.mix(kernel, 1), weight)
        return sums

    def _share(self, rows: slice, columns: slice) -> float:
        """The weight of this part of ``M``: in a symmetric one, ½ on the diagonal and 0 above."""
        if not self.request.block.is_symmetric or rows.start >= columns.stop:
            return 1.0
        return 0.5 if rows.start >= columns.start else 0.0

    def _combined(self, tile: KernelPair, term: Term) -> list[Tensor]:
        """The wanted of ``K`` and ``Θ + tangent / scale · K``, so that each takes one product."""
        if tile.ntk is None:
            return [tile.nngp]
        ratio = float(term.tangent / term.scale) if term.scale else 0.0
        return KernelPair(tile.nngp, tile.ntk.add(tile.nngp, alpha=ratio)).wanted(
            self.request.ntk_only
        )

    def add_to(self, result: list[Tensor], track: Tracker) -> None:
        """Run the tasks, and add ``P_rows`` times their sums to the wanted kernels."""
        results = self.request.spread(self.task, len(self.tasks), track)
        (self._add_at_once if self.gathers else self._add_in_turn)(result, results)

    def _add_at_once(self, result: list[Tensor], results: Iterable[_Sums]) -> None:
        request, field = self.request, self.request.block.rows
        gathered = [request.zeros((len(self.rows), len(request.block.cols))) for _ in self.terms]
        for sums, rows in zip(results, self.tasks, strict=True):
            for whole, part in zip(chain(*gathered), chain(*sums), strict=True):
                whole[rows] = part
        for term, totals in zip(self.terms, gathered, strict=True):
            for kernel, total in zip(result, totals, strict=True):
                kernel.add_(field.times(term.operators, self.hops, total))

    def _add_in_turn(self, result: list[Tensor], results: Iterable[_Sums]) -> None:
        operators = self._operators(self.request.block.rows)
        for sums, rows in zip(results, self.tasks, strict=True):
            for operator, totals in zip(operators, sums, strict=True):
                reached, part = self._part(operator, rows)
                # In batches, so that a product is no larger than the sums.
                for batch in even_slices(len(reached), part.shape[1]):
                    for kernel, total in zip(result, totals, strict=True):
                        kernel.index_add_(0, reached[batch], Sparse(part.csr[batch]).mix(total, 0))


class StreamMix(Plan):
    """Add up the terms in the result: each input's by a ``StreamInput``, and then the vectors."""

    def __init__(self, request: Request) -> None:
        self.request, program = request, request.evaluator.program
        self.terms: dict[int, list[Term]] = defaultdict(list)
        for term in program.block_terms(request.step) + program.factors_as_block(request.step):
            self.terms[term.input].append(term)
        max_hops = {
            step: request.evaluator.schedule(step).max_hops + _reach(terms)
            for step, terms in self.terms.items()
        }
        self.operations, self.size = estimate(max_hops, self._stream)

    def _stream(self, step: int) -> StreamInput:
        return StreamInput(self.request, step, self.terms[step])

    def run(self, track: Tracker = untracked) -> list[Tensor]:
        request, result = self.request, self.request.zeros()
        for step in self.terms:
            self._stream(step).add_to(result, track)
        for kernel in result if request.block.is_symmetric else []:
            _add_transpose(kernel)
        for term in request.evaluator.program.terms(request.step, Vector):
            ends = request.block.ends(partial(request.evaluator.vector, term), 0)
            weights = [term.tangent] if request.ntk_only else [term.scale, term.tangent]
            for kernel, weight in zip(result, weights, strict=False):
                kernel.addr_(*ends, alpha=float(weight))
        return result


def _add_columns(total: Tensor, columns: Tensor, values: Tensor, weight: float) -> None:
    """``total[:, columns] += weight · values``, without slow indexing if that is all of them."""
    if len(columns) == total.shape[1]:
        total.add_(values, alpha=weight)
    else:
        total.index_add_(1, columns, values, alpha=weight)


def _add_transpose(matrix: Tensor) -> None:
    """``matrix += matrixᵀ``, in bands so that no second matrix is held."""
    for rows in even_slices(len(matrix), TILE_ENTRIES // len(matrix)):
        band = matrix[rows, : rows.stop] + matrix[: rows.stop, rows].T
        matrix[rows, : rows.stop], matrix[: rows.stop, rows] = band, band.T


def _cut(band: slice, longest: int) -> list[slice]:
    parts = even_slices(band.stop - band.start, longest)
    return [slice(band.start + part.start, band.start + part.stop) for part in parts]


def _reach(terms: list[Term]) -> int:
    return max(count_hops(*term.operators) for term in terms)
