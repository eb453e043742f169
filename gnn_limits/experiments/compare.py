"""Scoring several models on the same split of a graph."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_limits import memory
from gnn_limits.checks import check_choice
from gnn_limits.engine.request import compute_kernels
from gnn_limits.experiments.models import KERNELS, build, paper_variances
from gnn_limits.gp.ridge import select_ridge, unit_diagonal
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.splits import Task

if TYPE_CHECKING:
    from torch_geometric.data import Data


class Result(NamedTuple):
    """A row of ``results.csv``. ``std`` is that of the test score over seeds."""

    dataset: str
    model: str
    metric: str
    val: float
    test: float
    std: float
    seconds: float


@dataclass(frozen=True)
class Protocol:
    """How models are fitted.

    Attributes:
        preset: ``"paper"`` regresses raw targets on the raw kernel. ``"default"`` centres the
            targets, and lets validation choose between the raw and the unit-diagonal kernel.
        options: Arguments for every recipe that has them, such as ``depth``.
    """

    preset: str = "default"
    options: dict[str, Any] = field(default_factory=dict)
    dtype: torch.dtype = torch.float64
    max_memory: str | None = None

    def __post_init__(self) -> None:
        check_choice("preset", self.preset, ("default", "paper"))
        if self.max_memory is not None:
            memory.parse_size(self.max_memory)


class Comparison:
    """Models on one graph. Making it checks all input, and iterating over it does the work."""

    def __init__(self, name: str, data: Data, models: list[str], protocol: Protocol) -> None:
        self.name, self.models, self.protocol = name, models, protocol
        self.graph = Graph.read(data, protocol.dtype)
        self.task = task = Task.read(data)
        self.rows = np.concatenate([task.train, task.val, task.test])
        options = paper_variances(task.classes) | protocol.options
        self.architectures = {model: build(KERNELS[model].recipe, options) for model in models}
        # Both kernels and a normalised copy, and an eigendecomposition with its workspace.
        memory.require(
            8 * len(task.train) * (3 * len(self.rows) + 3 * len(task.train)),
            f"Exact regression on {len(task.train):,} training nodes",
            "Use fewer of them with --train-size.",
        )

    def __iter__(self) -> Iterator[Result]:
        for architecture in dict.fromkeys(self.architectures.values()):
            yield from self._kernels(
                [m for m, a in self.architectures.items() if a == architecture]
            )

    def _kernels(self, models: list[str]) -> Iterator[Result]:
        """Models that share an architecture share its kernels, and each counts their time."""
        start = time.perf_counter()
        request = self.architectures[models[0]].layers, self.graph, self.rows
        kind = KERNELS[models[0]].kind if len(models) == 1 else None
        blocks = compute_kernels(*request, self.task.train, kind, self.protocol.max_memory)
        diagonals = None
        if self.protocol.preset != "paper":
            diagonals = compute_kernels(*request, None, kind, self.protocol.max_memory)
        shared = time.perf_counter() - start
        for model in models:
            start, kind = time.perf_counter(), KERNELS[model].kind
            val, test = self._regress(getattr(blocks, kind), diagonals and getattr(diagonals, kind))
            seconds = shared + time.perf_counter() - start
            yield Result(self.name, model, self.task.metric, val, test, 0.0, seconds)

    def _regress(self, block: Tensor, diagonal: Tensor | None) -> tuple[float, float]:
        task = self.task
        candidates = [block]
        if diagonal is not None:
            candidates.append(unit_diagonal(block, diagonal, diagonal[: len(task.train)]))
        fits = []
        for kernel in candidates:
            train, val, test = kernel.split([len(task.train), len(task.val), len(task.test)])
            fits.append((select_ridge(train, val, task, self.protocol.preset != "paper"), test))
        fit, test = max(fits, key=lambda pair: pair[0].merit)
        return fit.val_score, float(task.score(fit.predict(test), task.test))
