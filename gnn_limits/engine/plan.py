"""Requests for one block, and plans: ways to compute one, whose cost is known beforehand."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from gnn_limits.engine.budget import Budget
from gnn_limits.engine.evaluator import Evaluator
from gnn_limits.engine.pairs import Block
from gnn_limits.engine.schedule import Schedule
from gnn_limits.primitives.dispatch import empty
from gnn_limits.primitives.kernel_pair import KernelPair
from gnn_limits.runtime import cluster
from gnn_limits.runtime.progress import Tracker, untracked


@dataclass(frozen=True)
class Request:
    """The kernels of one ``step`` on one ``block``.

    Attributes:
        planner: Chooses the plan for a request, also for those that a plan makes in turn.
        ntk_only: Whether the NNGP is left out of the result.
        workers: How many Dask workers share the work, or 0.
    """

    evaluator: Evaluator
    budget: Budget
    step: int
    block: Block
    planner: Callable[[Request], Plan]
    ntk_only: bool = False
    workers: int = 0

    @property
    def schedule(self) -> Schedule:
        return self.evaluator.schedule(self.step)

    def share(self, copies: int) -> tuple[int, int]:
        """The bytes that a plan may hold, and the most entries of a tile that it has ``copies`` of.

        The budget is split evenly between this plan, one for each round of aggregation inside its
        tiles, and the evaluation at the end.
        """
        held = self.budget.limit // (2 + self.schedule.rounds)
        return held, max(held // (copies * self.budget.entry_bytes), 1)

    def plan_for(self, step: int, block: Block, held: int, workers: int = 0) -> Plan:
        """The plan for both kernels of a block that goes into this one, beside ``held`` bytes."""
        budget = replace(self.budget, limit=self.budget.limit - held)
        return self.planner(
            Request(self.evaluator, budget, step, block, self.planner, False, workers)
        )

    @property
    def kernel_count(self) -> int:
        """How many kernels the result has."""
        return 2 if self.evaluator.with_ntk and not self.ntk_only else 1

    def zeros(self, shape: tuple[int, int] | None = None) -> list[Tensor]:
        """A matrix for each wanted kernel, by default in the shape of the result."""
        shape = shape or (len(self.block.rows), len(self.block.cols))
        return [
            empty(shape, self.evaluator.graph.features.like).zero_()
            for _ in range(self.kernel_count)
        ]

    def spread(self, task: Callable[[int], Any], count: int, track: Tracker) -> Iterable[Any]:
        """``task(i)`` for each ``i`` below ``count``, in order, on the workers if there are any."""
        if not self.workers:
            return track(map(task, range(count)), count)
        return track(cluster.spread(task, range(count), self.evaluator.graph), count)


class Plan(ABC):
    """A way to compute a request.

    Attributes:
        operations: Its time, as ``progress.job`` takes it.
        size: Its working memory, in bytes.
    """

    operations: float
    size: float

    @abstractmethod
    def run(self, track: Tracker = untracked) -> list[Tensor]:
        """The wanted kernels. ``track`` shows the progress."""

    def kernels(self, track: Tracker = untracked) -> KernelPair:
        """``run``, for a request that is not ``ntk_only``."""
        return KernelPair(*self.run(track))


class Whole(Plan):
    """Evaluate every step on its whole block."""

    def __init__(self, request: Request, size: int) -> None:
        self.request, self.size = request, size
        self.operations = request.budget.operations(request.schedule, request.block)

    def run(self, track: Tracker = untracked) -> list[Tensor]:
        (kernels,) = self.request.evaluator.evaluate(self.request.schedule, self.request.block)
        return kernels.wanted(self.request.ntk_only)


class FinishEntrywise(Plan):
    """Get the blocks of the last steps that aggregate from plans of their own, and apply the rest.

    Args:
        held: The bytes that the rest needs beside the result.
    """

    def __init__(self, request: Request, held: int) -> None:
        self.request, self.held = request, held
        self.rest = request.evaluator.schedule(request.step, entrywise=True)
        max_hops = {step: request.evaluator.schedule(step).max_hops for step in self.rest.given}
        self.operations, self.size = estimate(max_hops, self._plan)

    def _plan(self, step: int) -> Plan:
        return self.request.plan_for(step, self.request.block, self.held, self.request.workers)

    def run(self, track: Tracker = untracked) -> list[Tensor]:
        (kernels,) = self.request.evaluator.evaluate(
            self.rest, self.request.block, lambda step: self._plan(step).kernels(track)
        )
        return kernels.wanted(self.request.ntk_only)


def estimate(max_hops: dict[int, int], plan: Callable[[int], Any]) -> tuple[float, float]:
    """The operations and the size of a ``plan`` for each of several steps, run one after another.

    Those that reach the most hops dominate, and one is planned to stand for them. To plan them
    all would take time exponential in the depth of a residual network.
    """
    deepest = [step for step, hops in max_hops.items() if hops == max(max_hops.values())]
    sample = plan(deepest[0])
    return len(deepest) * sample.operations, sample.size
