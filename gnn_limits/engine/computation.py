"""Any block or diagonal of a program's steps, with the variances that it needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from gnn_limits.engine.budget import Budget
from gnn_limits.engine.diagonal_batches import cheapest_batches, square_blocks, stacks_by_degree
from gnn_limits.engine.evaluator import Evaluator
from gnn_limits.engine.pairs import Block, Diagonal
from gnn_limits.engine.plan import Plan, Request, Whole
from gnn_limits.engine.planner import plan
from gnn_limits.engine.schedule import Schedule
from gnn_limits.graph.field import joined, positions
from gnn_limits.primitives.kernel_pair import KernelPair
from gnn_limits.runtime import cluster, memory, progress

_TOO_SLOW = "Raise max_memory, use fewer layers, or approximate it with inducing nodes."


@dataclass(frozen=True)
class Computation:
    """An evaluator within a budget. Nodes that are passed to it are distinct."""

    evaluator: Evaluator
    budget: Budget

    def compute_blocks(
        self, steps: Sequence[int], block: Block, ntk_only: bool = False
    ) -> list[list[Tensor]]:
        """For each step, its NNGP unless ``ntk_only``, and its NTK if the evaluator has that.

        Several steps share one pass if that fits. Otherwise each gets a plan of its own.
        """
        schedule, budget = self.evaluator.schedule(*steps), self.budget
        results = budget.entry_bytes * len(steps) * len(block.rows) * len(block.cols)
        if (
            len(steps) == 1
            or self._workers()
            or budget.needed(schedule, block) + results > budget.limit
        ):
            return [self._compute_block(step, block, ntk_only) for step in steps]
        with progress.job(_in_words(block), budget.operations(schedule, block), results):
            if not block.is_symmetric:
                self._collect_variances(schedule, block)
            shared_pass = self.evaluator.evaluate(schedule, block)
        return [kernels.wanted(ntk_only) for kernels in shared_pass]

    def plan_within_memory(self, step: int, block: Block, ntk_only: bool = False) -> Plan:
        """The plan for one step. If it streams, its result is no part of its budget."""
        budget = self.budget
        if not budget.fits(self.evaluator.schedule(step), block):
            result = (
                budget.entry_bytes * len(block.rows) * len(block.cols) // (2 if ntk_only else 1)
            )
            free = memory.available(self.evaluator.graph.features.like.device) - result
            budget = replace(budget, limit=max(min(budget.limit, free), 1))
        return plan(Request(self.evaluator, budget, step, block, plan, ntk_only, self._workers()))

    def _workers(self) -> int:
        """Gradients, and the factors of an approximation, stay in this process."""
        return 0 if self.evaluator.learning or self.evaluator.factors else cluster.workers()

    def _compute_block(self, step: int, block: Block, ntk_only: bool) -> list[Tensor]:
        """Plan one step, collect the variances that it reads, and run the plan."""
        schedule, rows, cols = self.evaluator.schedule(step), block.rows, block.cols
        if len(cols) > len(rows) and not cols.pool and not self.budget.fits(schedule, block):
            # A stream holds sums as wide as the result, so the longer side goes down.
            return [kernel.T for kernel in self._compute_block(step, Block(cols, rows), ntk_only)]
        is_whole = isinstance(chosen := self.plan_within_memory(step, block, ntk_only), Whole)
        if is_whole and not cols.pool and (square := self._cheap_square(schedule, block)):
            columns = positions(cols.outputs, square.rows.outputs)
            return [
                kernel[: len(rows), columns]
                for kernel in self._compute_block(step, square, ntk_only)
            ]
        size = chosen.size + (0 if is_whole else self.budget.entry_bytes * len(rows) * len(cols))
        with progress.job(
            _in_words(block), self.cost(step, block, chosen), size, _TOO_SLOW
        ) as track:
            if not (is_whole and block.is_symmetric):
                self._collect_variances(schedule, block)
            return chosen.run(track)

    def _cheap_square(self, schedule: Schedule, block: Block) -> Block | None:
        """The symmetric block of all the nodes, if this one and its variances cost more."""
        if block.is_symmetric or not (variances := self._variance_operations(schedule, block)):
            return None
        field = self.evaluator.field(joined(block.rows.outputs, block.cols.outputs))
        square = Block(field, field)
        whole, part = (self.budget.operations(schedule, each) for each in (square, block))
        return square if whole < part + variances and self.budget.fits(schedule, square) else None

    def cost(self, step: int, block: Block, chosen: Plan) -> float:
        """The operations of a plan for this step, and of the variances that it lacks."""
        if isinstance(chosen, Whole) and block.is_symmetric:
            return chosen.operations
        return chosen.operations + self._variance_operations(self.evaluator.schedule(step), block)

    def _variance_operations(self, schedule: Schedule, block: Block) -> float:
        """The operations that the last step's missing variances take, if that step aggregates."""
        if schedule.rounds < 2 or not schedule.variances:
            return 0
        step, hops = max(schedule.variances.items())
        if not len(nodes := self._missing(step, block, hops)):
            return 0
        evaluator = self.evaluator
        _, operations = cheapest_batches(evaluator, self.budget, evaluator.schedule(step), nodes)
        return operations

    def _missing(self, step: int, block: Block, hops: int) -> np.ndarray:
        """The nodes of either side whose variance at this step is not yet known."""
        sides = (side.nodes(hops) for side in (block.rows, block.cols))
        return joined(*(self.evaluator.variances.missing(step, ids) for ids in sides))

    def _collect_variances(self, schedule: Schedule, block: Block) -> None:
        """Compute those that the schedule reads on the block. The last step's bring most others."""
        for step, hops in sorted(schedule.variances.items(), reverse=True):
            if len(nodes := self._missing(step, block, hops)):
                self.evaluator.variances.record(step, nodes, self.diagonal(step, nodes).nngp)

    def diagonal(self, step: int, nodes: np.ndarray) -> KernelPair:
        """The kernels of each node with itself. It records all the variances that it meets."""
        evaluator, field = self.evaluator, self.evaluator.field(nodes)
        rest = evaluator.schedule(step, entrywise=True)
        given = self._aggregated_diagonals(rest.given, nodes) if rest.given else {}
        return evaluator.evaluate(rest, Diagonal(field), given.__getitem__)[0]

    def _aggregated_diagonals(self, steps: list[int], nodes: np.ndarray) -> dict[int, KernelPair]:
        context = self.evaluator, self.budget, (schedule := self.evaluator.schedule(*steps))
        batches: list[np.ndarray] = [nodes[:0]]
        parts: list[list[Sequence[Tensor]]] = []  # by batch, by step, by kernel
        for stack in stacks_by_degree(*context, nodes):
            batches.append(stack.field.outputs)
            parts.append([kernels.present for kernels in self.evaluator.evaluate(schedule, stack)])
        if len(others := nodes[~np.isin(nodes, np.concatenate(batches))]):
            batches.append(others)
            for block in square_blocks(*context, others):
                parts.append(
                    [[k.diagonal().clone() for k in ks] for ks in self.compute_blocks(steps, block)]
                )
        order = positions(nodes, np.concatenate(batches))
        return {
            step: KernelPair(*(torch.cat(kernel)[order] for kernel in zip(*batched, strict=True)))
            for step, batched in zip(steps, zip(*parts, strict=True), strict=True)
        }


def _in_words(block: Block) -> str:
    return f"the kernel on {len(block.rows.outputs):,} × {len(block.cols.outputs):,} nodes"
