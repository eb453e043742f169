"""Kernels between whole graphs: node blocks between groups of graphs, pooled as they come.

This takes any program, and graphs of any size. ``MergedTiles`` is faster where it suits.
"""

import math

import numpy as np
import torch
from torch import Tensor

from gnn_limits.engine.computation import Computation
from gnn_limits.engine.pairs import Block
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.primitives.row_tiles import GPU_FACTOR, from_both_ends
from gnn_limits.runtime import cluster, progress

TILE_BYTES = 28 * 2**20  # of the node block between two groups: about a CPU's last cache
_TILE_COPIES = 16  # that the budget must hold, which leaves room for attention's workspace
_DIAGONAL_SHRINK = 3  # where most of a tile is thrown away, groups are this much smaller


class PooledTiles:
    """The program's outputs between the graphs ``rows`` and ``cols``, or without those a diagonal.

    A task is one group of the rows with all its partners among the columns.
    """

    def __init__(
        self,
        computation: Computation,
        graphs: GraphSet,
        rows: np.ndarray,
        cols: np.ndarray | None,
        pooling: str,
        ntk_only: bool,
    ) -> None:
        self.computation, self.ntk_only, self.is_diagonal = computation, ntk_only, cols is None
        self.hops = int(graphs.has_readouts)  # at which a field holds all the nodes of its graphs
        program, budget = computation.evaluator.program, computation.budget
        self.steps = [program.pooled(output) for output in program.outputs]
        self.shape = [len(ids) for ids in (rows, cols) if ids is not None]
        tile = TILE_BYTES * (1 if graphs.union.features.like.is_cpu else GPU_FACTOR)
        side = math.isqrt(min(tile, budget.limit // _TILE_COPIES) // budget.entry_bytes)
        side //= _DIAGONAL_SHRINK if cols is None else 1
        self.rows = graphs.groups(rows, pooling, side)
        is_symmetric = cols is None or np.array_equal(rows, cols)
        self.cols = (
            self.rows if cols is None or is_symmetric else graphs.groups(cols, pooling, side)
        )

    def _blocks(self, index: int) -> list[Block]:
        """The blocks in one row of tiles. For a symmetric kernel they end at the diagonal."""
        last = index + 1 if self.cols is self.rows else None
        partners = self.cols[index if self.is_diagonal else 0 : last]
        return [Block(self.rows[index].field, group.field) for group in partners]

    def task(self, index: int) -> tuple[Tensor, bool]:
        """One row of tiles, of shape ``(outputs, kernels, rows, cols)``, and ``near_underflow``."""
        # The tile on the diagonal goes first, since it yields the variances of the rows.
        blocks, compute = self._blocks(index)[::-1], self.computation.compute_blocks
        tiles = [compute(self.steps, block, self.ntk_only) for block in blocks][::-1]
        stacked = [torch.stack(list(map(torch.stack, tile))) for tile in tiles]
        return torch.cat(stacked, dim=3), self.computation.evaluator.variances.near_underflow

    def run(self) -> Tensor:
        """Shape ``(outputs, kernels, rows, cols)``, or ``(outputs, kernels, rows)``."""
        evaluator, count = self.computation.evaluator, len(self.rows)
        kernels = 2 if evaluator.with_ntk and not self.ntk_only else 1
        result = evaluator.graph.features.like.new_zeros(len(self.steps), kernels, *self.shape)
        what = f"the kernel on {' × '.join(f'{n:,}' for n in self.shape)} graphs"
        operations, size = self.cost()
        order = from_both_ends(count)
        with progress.job(what, operations, size + result.nbytes) as track:
            done = map(self.task, order)
            tasks = (
                done if evaluator.learning else cluster.spread(self.task, order, evaluator.graph)
            )
            for (tiles, near_underflow), index in zip(track(tasks, count), order, strict=True):
                evaluator.variances.near_underflow |= near_underflow
                place = self.rows[index].place
                if self.is_diagonal:
                    result[..., place] = tiles.diagonal(dim1=2, dim2=3)
                    continue
                result[..., place, : tiles.shape[3]] = tiles
                if self.cols is self.rows:
                    result[..., : place.start, place] = tiles[..., : place.start].mT
        return result

    def cost(self) -> tuple[float, int]:
        """The operations of all tiles and the bytes of one. Gradients keep all, and must fit."""
        evaluator, budget = self.computation.evaluator, self.computation.budget
        schedule, sample = evaluator.schedule(*self.steps), self._blocks(0)[0]
        blocks = (block for index in range(len(self.rows)) for block in self._blocks(index))
        entries = sum(math.prod(block.shape(self.hops)) for block in blocks)
        if evaluator.learning and (size := entries * budget.entry_bytes) > budget.limit:
            raise budget.refusal("Gradients of this block need", size, "Ask for fewer at a time.")
        tiles = entries / math.prod(sample.shape(self.hops)) if schedule.rounds else 0
        return tiles * budget.operations(schedule, sample), budget.needed(schedule, sample)
