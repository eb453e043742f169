"""Scoring several models on the same split of a graph."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gnn_limits import memory
from gnn_limits.checks import check_choice, check_count
from gnn_limits.engine.request import compute_kernels
from gnn_limits.experiments.models import EPOCHS, KERNELS, MODELS, NETWORKS, TRAINING_OPTIONS
from gnn_limits.gp.prediction import Prediction, calibrated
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
    extra: dict[str, float]  # further columns, if they were asked for


@dataclass(frozen=True)
class Protocol:
    """How models are fitted.

    Attributes:
        preset: ``"paper"`` regresses raw targets on the raw kernel. ``"default"`` centres the
            targets, and lets validation choose between the raw and the unit-diagonal kernel.
        method: How kernels are fitted, as for ``NodeGP``.
        uncertainty: Whether to score the uncertainty too.
        options: Arguments for every recipe that has them, such as ``depth``.
        training: Arguments of ``GNNModule`` that replace those of each network's recipe.
    """

    preset: str = "default"
    options: dict[str, Any] = field(default_factory=dict)
    dtype: torch.dtype = torch.float64
    max_memory: str | None = None
    method: str = "validation"
    uncertainty: bool = False
    seeds: int = 5
    epochs: int = EPOCHS
    training: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_choice("preset", self.preset, ("default", "paper"))
        if self.uses_gp and (self.preset == "paper" or self.dtype != torch.float64):
            raise ValueError(
                "Marginal likelihood and uncertainty scores need centred targets and float64. "
                "Leave out --preset paper and --dtype."
            )
        for name in self.training:
            check_choice("training option", name, TRAINING_OPTIONS)
        check_count("seeds", self.seeds)
        check_count("epochs", self.epochs)
        if self.max_memory is not None:
            memory.parse_size(self.max_memory)

    @property
    def uses_gp(self) -> bool:
        return self.uncertainty or self.method != "validation"


class Comparison:
    """Models on one graph. Making it checks all input, and iterating over it does the work."""

    def __init__(self, name: str, data: Data, models: list[str], protocol: Protocol) -> None:
        self.name, self.data, self.protocol = name, data, protocol
        self.graph = Graph.read(data, protocol.dtype)
        self.task = task = Task.read(data)
        self.rows = np.concatenate([task.train, task.val, task.test])
        self.architectures = {
            model: MODELS[model].architecture(task.classes, protocol.options) for model in models
        }
        if any(model in KERNELS for model in models):
            # Both kernels and a normalised copy, and an eigendecomposition with its workspace.
            memory.require(
                24 * len(task.train) * (len(self.rows) + len(task.train)),
                f"Exact regression on {len(task.train):,} training nodes",
                "Use fewer of them with --train-size.",
            )

    def __iter__(self) -> Iterator[Result]:
        kernels = {m: a for m, a in self.architectures.items() if m in KERNELS}
        if self.protocol.uses_gp:
            yield from map(self._gp, kernels)
        else:
            for shared in dict.fromkeys(kernels.values()):
                yield from self._kernels([m for m, a in kernels.items() if a == shared])
        yield from (self._network(model) for model in self.architectures if model in NETWORKS)

    def _network(self, model: str) -> Result:
        """Means over seeds. The time is that of one training."""
        from gnn_limits.experiments.networks import trained_outputs  # this loads Lightning

        task, seeds, start = self.task, self.protocol.seeds, time.perf_counter()
        options = NETWORKS[model].training(task.classes) | self.protocol.training
        outputs, loss = trained_outputs(
            self.architectures[model], self.data, options, self.protocol.epochs, seeds
        )
        seconds = (time.perf_counter() - start) / seeds
        scored = outputs[:, np.concatenate([task.val, task.test])]
        result = self._result(model, [calibrated(out, task.y[task.val]) for out in scored], seconds)
        if self.protocol.training:
            result.extra["train_loss"] = loss
        return result

    def _gp(self, model: str) -> Result:
        from gnn_limits.gp.model import NodeGP  # this loads GPyTorch

        start, protocol = time.perf_counter(), self.protocol
        options: dict[str, Any] = {"method": protocol.method, "max_memory": protocol.max_memory}
        gp = NodeGP(self.architectures[model], KERNELS[model].kind, **options).fit(self.data)
        prediction = gp.predict(np.concatenate([self.task.val, self.task.test]))
        return self._result(model, [prediction], time.perf_counter() - start)

    def _result(self, model: str, predictions: list[Prediction], seconds: float) -> Result:
        """The mean scores of predictions for the validation nodes, followed by the test nodes."""
        task, cut = self.task, len(self.task.val)
        val = pd.DataFrame(p[:cut].scores(task.y[task.val]) for p in predictions)[task.metric]
        scores = pd.DataFrame(p[cut:].scores(task.y[task.test]) for p in predictions)
        test = scores.pop(task.metric)
        std = float(test.std()) if len(test) > 1 else 0.0
        rest = scores.mean().to_dict() if self.protocol.uncertainty else {}
        return Result(
            self.name, model, task.metric, float(val.mean()), float(test.mean()), std, seconds, rest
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
            yield Result(self.name, model, self.task.metric, val, test, 0.0, seconds, {})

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
