"""A way to compute one block, with its cost known beforehand."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from gnn_limits import cluster
from gnn_limits.engine.budget import Budget
from gnn_limits.engine.evaluator import Evaluator
from gnn_limits.engine.field import Field
from gnn_limits.graph.graph import Graph
from gnn_limits.layers.base import State
from gnn_limits.progress import Tracker

STRIP_ENTRIES = 2**21  # a block that stays in a CPU's last cache
HELD_ENTRIES = 2**25  # more at once gains no speed


@dataclass(frozen=True)
class Order:
    """The block ``rows × cols`` after the layers of these fields.

    Attributes:
        last_only: Of the two kernels, only the NTK is wanted.
        weights: What is wanted is the block times this matrix.
        workers: How many share the work. Each should get several pieces.
    """

    evaluator: Evaluator
    budget: Budget
    rows: Field
    cols: Field
    last_only: bool = False
    weights: Tensor | None = None
    workers: int = 0

    def below(self, rows: Field, cols: Field, held: int) -> Order:
        """A block that this one is made from, while ``held`` bytes are in use."""
        return Order(
            self.evaluator, replace(self.budget, limit=self.budget.limit - held), rows, cols
        )

    def share(self, copies: int) -> tuple[int, int]:
        """The bytes that this level may hold, and the entries of which they hold ``copies``."""
        held = self.budget.limit // (2 + self.rows.hops_below(len(self.rows.layers)))
        return held, max(held // (copies * self.budget.entry), 1)

    def finished(self, kernels: list[Tensor], layers: range) -> tuple[Tensor, ...]:
        """The block after its last ``layers``, none of which reads neighbours."""
        return self.evaluator.advance(State(*kernels), self.rows, self.cols, layers).present


def runs(count: int, length: int) -> list[slice]:
    """Runs of equal length, as far as possible, and of at most ``length``."""
    cuts = np.linspace(0, count, -(-count // max(length, 1)) + 1).astype(int).tolist()
    return list(itertools.starmap(slice, itertools.pairwise(cuts)))


class Plan(ABC):
    """A way to fill an order.

    Attributes:
        operations: Its time, as ``progress.job`` takes it.
        size: Bytes of working memory.
    """

    operations: float
    size: float

    def __init__(self, order: Order) -> None:
        self.order = order

    @abstractmethod
    def run(self, track: Tracker | None = None) -> list[Tensor]:
        """The wanted kernels. ``track`` shows the progress."""

    def _selected(self, kernels: Iterable[Tensor]) -> list[Tensor]:
        wanted, weights = list(kernels)[-1 if self.order.last_only else 0 :], self.order.weights
        return wanted if weights is None else [kernel @ weights for kernel in wanted]


class Whole(Plan):
    """Hold each layer's block whole."""

    def __init__(self, order: Order) -> None:
        super().__init__(order)
        self.operations = order.budget.operations(order.rows, order.cols)
        self.size = order.budget.needed(order.rows, order.cols)

    def run(self, track: Tracker | None = None) -> list[Tensor]:
        return self._selected(self.order.evaluator.run(self.order.rows, self.order.cols).present)


Planner = Callable[[Order], Plan]


class Pieces(Plan):
    """A plan of ``count`` independent pieces, whose blocks ``planner`` plans in turn."""

    count: int

    def __init__(self, order: Order, planner: Planner) -> None:
        super().__init__(order)
        self.planner = planner

    @abstractmethod
    def piece(self, index: int) -> list[Tensor]: ...

    def _pieces(self, track: Tracker | None) -> Iterable[list[Tensor]]:
        results: Iterator[list[Tensor]] = map(self.piece, range(self.count))
        if self.order.workers:
            graph = self.order.evaluator.graph
            results = cluster.spread(_piece, graph, _Copy(self), range(self.count))
        return results if track is None else track(results, self.count)


class _Copy:
    """What a worker that has the graph needs to make the same plan."""

    def __init__(self, plan: Pieces) -> None:
        order, evaluator = plan.order, plan.order.evaluator
        self.kind, self.variances = partial(type(plan), planner=plan.planner), evaluator.variances
        self.chain = (*evaluator.leading, *evaluator.layers), evaluator.with_ntk
        self.nodes, self.depth = (order.rows.outputs, order.cols.outputs), len(order.rows.layers)
        self.rest: dict[str, Any] = {
            key: getattr(order, key) for key in ("budget", "last_only", "weights", "workers")
        }
        self.plan: Pieces | None = None


def _piece(graph: Graph, copy: _Copy, index: int) -> list[Tensor]:
    if copy.plan is None:
        evaluator = Evaluator(copy.chain[0], graph, copy.chain[1])
        evaluator.variances = copy.variances
        rows, cols = (evaluator.field(nodes, copy.depth) for nodes in copy.nodes)
        copy.plan = copy.kind(Order(evaluator, rows=rows, cols=cols, **copy.rest))
    return copy.plan.piece(index)
