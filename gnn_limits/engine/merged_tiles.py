"""Kernels between whole graphs, from each pair of colours once, pooled by counts.

1. Each graph with itself gives the variances of its nodes, and the diagonal.
2. The steps before the pooling are evaluated on tiles of colours. A colour belongs to the tile of
   the first graph that has it, and is pooled from there into all graphs that do.
3. The steps after the pooling are evaluated on the graphs.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.engine.computation import Computation
from gnn_limits.engine.merging import Colouring, MergedBlock
from gnn_limits.engine.pairs import Block
from gnn_limits.engine.pooled_colours import BANDS, Pool, PooledColours, side_of
from gnn_limits.engine.schedule import Order, Reader
from gnn_limits.engine.steps import Mix, Pointwise, Term
from gnn_limits.engine.within_graphs import WithinGraphs
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.primitives.kernel_pair import KernelPair
from gnn_limits.primitives.row_tiles import GPU_FACTOR, even_slices
from gnn_limits.runtime import progress

TILE_ENTRIES = 2**22
_OWN_ENTRIES, _CACHED_ENTRIES = 2**20, 2**18  # at once, within graphs and between them
_POOLED_BYTES = 2**30  # of the pooled kernels that are held at once
_COPIES = 24  # of a tile, that the budget must hold
# The operations of a matrix product that take as long as one float32 entry: of a step between
# colours, of a sparse product there, of a step between graphs, and of one within a graph.
_PER_COLOURS, _PER_PRODUCT, _PER_GRAPHS, _PER_OWN = 40, 190, 400, 700


class MergedTiles:
    """The program's outputs between the graphs ``rows`` and ``cols``, or else their diagonal."""

    def __init__(
        self,
        computation: Computation,
        graphs: GraphSet,
        rows: np.ndarray,
        cols: np.ndarray | None,
        pooling: str,
        ntk_only: bool,
    ) -> None:
        self.evaluator, self.budget = computation.evaluator, computation.budget
        self.graphs, self.rows, self.cols = graphs, rows, cols
        self.pooling, self.ntk_only = pooling, ntk_only
        self.asked = rows if cols is None else np.union1d(rows, cols)
        self.is_symmetric = cols is not None and np.array_equal(rows, cols)
        program = self.evaluator.program
        self.schedule = self.evaluator.schedule(*map(program.pooled, program.outputs))
        self._factor = 1 if graphs.union.features.like.is_cpu else GPU_FACTOR

    @staticmethod
    def suits(computation: Computation, graphs: GraphSet) -> bool:
        """Attention tells a node from its twin, and so does a gradient in the graph."""
        evaluator, budget = computation.evaluator, computation.budget
        largest = _COPIES * budget.entry_bytes * (int(np.diff(graphs.starts).max()) + 1) ** 2
        return not (evaluator.schedule().edge_rules or graphs.is_learnt or largest > budget.limit)

    def _most(self, entries: int) -> int:
        """So many entries, as far as the budget allows."""
        return min(entries * self._factor, self.budget.limit // (_COPIES * self.budget.entry_bytes))

    def _is_pooled(self, step: int) -> bool:
        """Whether a step is needed for the graphs alone, and for none of their nodes."""
        is_at_readouts = self.graphs.has_readouts and not self.schedule.hops[step]
        return is_at_readouts or step in self.schedule.targets

    @property
    def _steps_on_nodes(self) -> list[int]:
        return [step for step in self.schedule.hops if not self._is_pooled(step)]

    @cached_property
    def _colouring(self) -> Colouring:
        return Colouring(self.evaluator, self._steps_on_nodes, self.graphs.nodes_of(self.asked))

    @cached_property
    def _pooling(self) -> tuple[list[Pool], list[tuple[Reader, int, np.ndarray]]]:
        """The pools, and each reader of one with the pool's place and with a gain on each graph.

        A mean takes the pool of a sum, with gains.
        """
        field = self.graphs.field(self.asked, self.pooling)
        pools, uses = list[Pool](), []
        for index in self._colouring.firsts:
            for reader in filter(lambda r: self._is_pooled(r.step), self.schedule.readers[index]):
                read = index, reader.term.operators if reader.term else ()
                weights = self._colouring.counts(field, *read).sorted_indices()
                for place, pool in enumerate(pools):
                    if (
                        pool.read[0] == index
                        and (gains := _gains(weights, pool.weights)) is not None
                    ):
                        uses.append((reader, place, gains))
                        break
                else:
                    uses.append((reader, len(pools), np.ones(len(self.asked))))
                    step = self.evaluator.program.append(Mix((Term(*read),)))
                    pools.append(Pool(step, read, weights))
        return pools, uses

    def _groups(self) -> list[tuple[slice, slice]]:
        """The places of the rows and the columns whose pooled kernels are held at once."""
        assert self.cols is not None
        size = min(_POOLED_BYTES * self._factor, self.budget.limit // 4)
        entries = max(size // (self.budget.entry_bytes * max(len(self._pooling[0]), 1)), 1)
        cols = even_slices(len(self.cols), max(math.isqrt(entries), entries // len(self.rows)))
        if self.is_symmetric:
            return [(rows, own) for i, rows in enumerate(cols) for own in cols[: i + 1]]
        rows = even_slices(len(self.rows), max(entries // (cols[0].stop - cols[0].start), 1))
        return list(itertools.product(rows, cols))

    def _pools_of(self, ids: np.ndarray) -> list[Pool]:
        places = np.searchsorted(self.asked, ids)
        return [pool._replace(weights=pool.weights[places]) for pool in self._pooling[0]]

    def cost(self) -> tuple[float, int]:
        """The operations and the working bytes. Gradients keep all tiles, which must fit."""
        own = int(((np.diff(self.graphs.starts)[self.asked] + 1) ** 2).sum())
        steps, of_nodes = len(self.schedule.hops), len(self._steps_on_nodes)
        of_colours = of_products = of_graphs = 0.0  # entries
        for rows, cols in self._groups() if self.cols is not None else ():
            assert self.cols is not None
            sides = self.rows[rows], self.cols[cols]
            block = MergedBlock(*(side_of(self._colouring, self._pools_of(ids)) for ids in sides))
            visited = (1 + 1 / BANDS) / 2 if self.is_symmetric and rows == cols else 1
            colours, products = block.entries()
            of_colours += visited * colours
            of_products += visited * products
            of_graphs += (steps - of_nodes) * math.prod(map(len, sides))
        budget = self.budget
        kept = (own + (of_colours + of_graphs) / steps) * budget.entry_bytes
        if self.evaluator.learning and kept > budget.limit:
            raise budget.refusal("Gradients of this block need", kept, "Ask for fewer at a time.")
        operations = _PER_COLOURS * of_colours + _PER_PRODUCT * of_products
        operations += _PER_GRAPHS * of_graphs + _PER_OWN * own * of_nodes
        pooled = 0 if self.cols is None else len(self._pooling[0]) * len(self.rows) * len(self.cols)
        size = min(pooled * budget.entry_bytes, _POOLED_BYTES * self._factor, budget.limit // 4)
        size += _COPIES // 4 * budget.entry_bytes * self._most(TILE_ENTRIES)
        return operations * budget.entry_bytes / torch.float32.itemsize, size

    def run(self) -> Tensor:
        """Shape ``(outputs, kernels, rows, cols)``, or ``(outputs, kernels, rows)``."""
        shape = [len(ids) for ids in (self.rows, self.cols) if ids is not None]
        kernels = 2 if self.evaluator.with_ntk and not self.ntk_only else 1
        like = self.graphs.union.features.like
        result = like.new_zeros(len(self.schedule.targets), kernels, *shape)
        what = f"the kernel on {' × '.join(f'{n:,}' for n in shape)} graphs"
        operations, size = self.cost()
        with progress.job(what, operations, size + result.nbytes) as track:
            if self.cols is None:
                self._within_graphs(result, track)
                return result
            self._within_graphs(None, progress.untracked)
            groups = self._groups()
            for rows, cols in groups if len(groups) == 1 else track(groups, len(groups)):
                self._fill(result, rows, cols, track if len(groups) == 1 else progress.untracked)
        return result

    def _within_graphs(self, diagonal: Tensor | None, track: progress.Tracker) -> None:
        """Record all variances, and fill in any ``diagonal``."""
        steps = map(self.evaluator.program.__getitem__, self._steps_on_nodes)
        # Other rules take blocks and diagonals, and no list of pairs.
        can_stack = all(step.rule.rectifier for step in steps if isinstance(step, Pointwise))
        factors = (self.evaluator.factors_of(index)[0] for index, _, _ in self.schedule.factors)
        width, most = max((each.width for each in factors), default=0), self._most(_OWN_ENTRIES)
        batches = list(
            _batches(np.diff(self.graphs.starts)[self.asked] + 1, most, width, can_stack)
        )
        for places in track(batches, len(batches)):
            if can_stack:
                pairs = WithinGraphs(self.graphs, self.asked[places], self.pooling)
                own = self._stacked(self.evaluator.evaluate(self.schedule, pairs))
            else:
                square = Block(*[self.graphs.field(self.asked[places], self.pooling)] * 2)
                own = self._stacked(self.evaluator.evaluate(self.schedule, square))
                own = own.diagonal(dim1=2, dim2=3)
            if diagonal is not None:
                diagonal[..., torch.from_numpy(places)] = own

    def _stacked(self, outputs: list[KernelPair]) -> Tensor:
        return torch.stack([torch.stack(pair.wanted(self.ntk_only)) for pair in outputs])

    def _fill(self, result: Tensor, rows: slice, cols: slice, track: progress.Tracker) -> None:
        """Pool the colours of one of ``_groups``, and apply the steps that follow."""
        assert self.cols is not None
        row_ids, col_ids = self.rows[rows], self.cols[cols]
        is_square = self.is_symmetric and rows == cols
        pools = self._pools_of(row_ids), self._pools_of(col_ids)
        most = self._most(TILE_ENTRIES)
        colours = PooledColours(self._colouring, *pools, is_square, most) if pools[0] else None
        pooled = colours.run(track) if colours else []
        order, uses = self._after_pooling(), self._pooling[1]
        col_field = self.graphs.field(col_ids, self.pooling)
        for some in even_slices(len(row_ids), self._most(_CACHED_ENTRIES) // len(col_ids) or 1):

            def given(index: int, some: slice = some) -> KernelPair:
                _, place, gains = uses[~index]
                left, right = (
                    torch.from_numpy(gains[np.searchsorted(self.asked, ids)]).to(result)
                    for ids in (row_ids[some], col_ids)
                )
                scale = torch.outer(left, right)
                return KernelPair(*(kernel[some] * scale for kernel in pooled[place]))

            block = Block(self.graphs.field(row_ids[some], self.pooling), col_field)
            result[..., rows, cols][..., some, :] = self._stacked(
                self.evaluator.evaluate(order, block, given)
            )
        for kernel in itertools.product(*map(range, result.shape[:2])) if self.is_symmetric else ():
            own = result[kernel][rows, cols]
            result[kernel][cols, rows] = (own + own.T) / 2 if is_square else own.T.clone()

    def _after_pooling(self) -> Order:
        """The steps on the graphs. Use ``k`` of a pool is given as step ``~k``."""
        readers: dict[int, list[Reader]] = defaultdict(list)
        for k, ((step, term), _, _) in enumerate(self._pooling[1]):
            readers[~k] = [Reader(step, term and term._replace(operators=()))]
        given = list(readers)
        for step in (steps := list(filter(self._is_pooled, self.schedule.hops))):
            readers[step] = self.schedule.readers[step]
        return Order(dict.fromkeys([*given, *steps], 0), readers, self.schedule.targets, given)


def _batches(sizes: np.ndarray, most: int, width: int, is_stacked: bool) -> Iterator[np.ndarray]:
    """The places of graphs of like size, whose pairs and ``width`` features have ``most`` entries.

    The pairs are those within each graph if ``is_stacked``, and otherwise all.
    """
    order = np.argsort(-sizes, stable=True)
    while len(order):
        size = int(sizes[order[0]])
        count = most // (size * (size + width)) if is_stacked else math.isqrt(most // 4) // size
        yield order[: max(count, 1)]
        order = order[max(count, 1) :]


def _gains(weights: sp.csr_array, other: sp.csr_array) -> np.ndarray | None:
    """The factor by which each row of ``weights`` is that of ``other``, if there are such."""
    ours, theirs = weights.sum(1), other.sum(1)
    gains = np.divide(ours, theirs, out=np.zeros(len(ours)), where=theirs != 0)
    difference = abs(weights - other * gains[:, None]).sum(1)
    return gains if (difference <= 1e-14 * abs(ours)).all() else None
