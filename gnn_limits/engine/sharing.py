"""Computing a family of chains on nodes: in one shared pass, or else one by one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from gnn_limits import cluster, memory, progress
from gnn_limits.engine.blocks import Blocks
from gnn_limits.engine.budget import Budget
from gnn_limits.engine.chains import Family
from gnn_limits.engine.evaluator import Evaluator
from gnn_limits.engine.field import Field
from gnn_limits.graph.graph import Graph
from gnn_limits.layers.base import Layer


@dataclass
class Wanted:
    """The arguments of ``compute_many``, with distinct nodes. ``size`` is the result's."""

    graph: Graph
    rows: np.ndarray
    cols: np.ndarray | None
    kind: str | None
    max_memory: float | str | None
    weights: Tensor | None
    size: int
    faded: bool = False

    def parts(self, family: Family) -> Iterator[tuple[int, list[Tensor]]]:
        """The kernels of each chain, with its owner. They share a pass if that can be held."""
        last_only = self.kind == "ntk"
        if len(family.members) > 1 and self.cols is not None and self.weights is None:
            blocks = self._blocks(family.trunk, [m.chain for m in family.members])
            rows, cols = self._fields(blocks.evaluator, self.cols)
            needed, operations = (
                blocks.budget.needed(rows, cols),
                blocks.budget.operations(rows, cols),
            )
            if needed + self.size <= blocks.budget.limit and not cluster.workers():
                what = f"the kernels on {len(self.rows):,} × {len(self.cols):,} nodes"
                with progress.job(what, operations, needed):
                    if rows is not cols:
                        blocks.learn_variances(rows, cols)
                    for state, leaving in family.states(blocks.evaluator, rows, cols):
                        for owner, last in leaving:
                            yield owner, last.of(*state.present)[-1 if last_only else 0 :]
                self.faded |= blocks.evaluator.variances.faded
                return
        for member in family.members:
            blocks = self._blocks(member.chain, [member.chain])
            if self.cols is None:
                kernels = list(blocks.diagonal(self.rows).present[-1 if last_only else 0 :])
            else:
                rows, cols = self._fields(blocks.evaluator, self.cols)
                if not blocks.budget.fits(rows, cols):  # the result is then no part of its work
                    free = memory.available(self.graph.features.like.device) - self.size
                    limit = max(min(blocks.budget.limit, free), 1)
                    blocks = replace(blocks, budget=replace(blocks.budget, limit=limit))
                kernels = blocks.block(rows, cols, last_only, self.weights)
            self.faded |= blocks.evaluator.variances.faded
            yield member.owner, kernels

    def _blocks(self, trunk: Sequence[Layer], members: list[tuple[Layer, ...]]) -> Blocks:
        with_ntk = self.kind != "nngp"
        budget = Budget.of(max(members, key=len), self.graph, with_ntk, self.max_memory)
        return Blocks(Evaluator(trunk, self.graph, with_ntk), budget)

    def _fields(self, evaluator: Evaluator, cols: np.ndarray) -> tuple[Field, Field]:
        rows = evaluator.field(self.rows)
        return rows, rows if np.array_equal(self.rows, cols) else evaluator.field(cols)
