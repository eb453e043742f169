"""Blocks of any size: one that should not be held whole is put together from smaller ones.

The last layer that reads neighbours decides how. A linear one is a sum over its inputs, so the
block below it is visited once, strip by strip, and never held. Attention is a sum over the edges of
its outputs, which are taken in runs. Either way a hub is cut like anything else, and the smaller
blocks are planned in the same manner.
"""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from gnn_limits.engine.by_inputs import ByInputs
from gnn_limits.engine.by_outputs import ByOutputs
from gnn_limits.engine.plan import (
    HELD_ENTRIES,
    Order,
    Pieces,
    Plan,
    Planner,
    Whole,
    runs,
)
from gnn_limits.progress import Tracker

STREAM_ABOVE = 2**24  # entries from which strips are faster than a block that fits


def plan(order: Order) -> Plan:
    rows, cols, budget = order.rows, order.cols, order.budget
    last, entries = rows.last_hop, rows.size * cols.size
    linear = last is not None and rows.layers[last].linear
    if budget.fits(rows, cols):
        # Strips compute nothing twice if no layer below reads neighbours.
        narrows = 2 * len(rows.outputs) * len(cols.outputs) <= entries
        faster = linear and narrows and not rows.hops_below(last) and budget.in_place
        faster = faster or (
            last is None and (order.last_only or order.weights is not None) and not budget.learning
        )
        if entries <= STREAM_ABOVE or not (faster or order.workers):
            return Whole(order)
    if budget.learning:
        remedy = "Ask for fewer nodes at a time."
        raise budget.refuse("Gradients of this block need", budget.needed(rows, cols), remedy)
    if entries == 1 and last is None:
        raise budget.refuse("A single entry needs", budget.needed(rows, cols), "Raise max_memory.")
    if order.weights is not None and not (
        linear and rows.linear_span(last).stop == len(rows.layers)
    ):
        return _BySlabs(order, plan)
    return (ByInputs if linear else ByOutputs)(order, plan)


class _BySlabs(Pieces):
    """A product with a block that has to be finished first."""

    def __init__(self, order: Order, planner: Planner) -> None:
        super().__init__(order, planner)
        self.held, entries = order.share(1)
        height = min(entries, HELD_ENTRIES) // len(order.cols.outputs)
        self.slabs = runs(len(order.rows.outputs), height)
        self.count, first = len(self.slabs), self._slab(0)
        self.operations, self.size = self.count * first.operations, first.size

    def _slab(self, index: int) -> Plan:
        order = self.order
        rows = order.rows.of(order.rows.outputs[self.slabs[index]])
        return plan(replace(order.below(rows, order.cols, self.held), last_only=order.last_only))

    def piece(self, index: int) -> list[Tensor]:
        return self._selected(self._slab(index).run())

    def run(self, track: Tracker | None = None) -> list[Tensor]:
        return [torch.cat(parts) for parts in zip(*self._pieces(track), strict=True)]
