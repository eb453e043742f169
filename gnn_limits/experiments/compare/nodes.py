"""Scoring several models on the same split of a graph."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from torch import Tensor

from gnn_limits import cluster, memory
from gnn_limits.engine.request import compute_kernels
from gnn_limits.experiments import auto
from gnn_limits.experiments.compare.protocol import Protocol, Result
from gnn_limits.experiments.models import AUTO, EPOCHS, KERNELS, MODELS, NETWORKS
from gnn_limits.gp.prediction import Prediction, calibrated
from gnn_limits.gp.ridge import select_ridge, unit_diagonal
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.graph.task import Task

if TYPE_CHECKING:
    from torch_geometric.data import Data


class Comparison(ABC):
    """Models on one data set. Making it checks all input, and iterating over it does the work."""

    graph: Graph | GraphSet

    def __init__(self, name: str, data: Data, models: list[str], protocol: Protocol) -> None:
        self.name, self.data, self.models, self.protocol = name, data, models, protocol
        self.task = task = Task.read(data, graphs=True)
        self.metric = "accuracy" if task.classes else "R²"
        self.architectures = {
            model: MODELS[model].architecture(task.classes, protocol.options)
            for model in models
            if model != AUTO
        }

    @property
    @abstractmethod
    def setting(self) -> str:
        """Words for the title of the table."""

    @abstractmethod
    def cell(self, models: list[str]) -> list[Result]:
        """One model, or the two kernels of an architecture. Each counts their shared time."""

    def __iter__(self) -> Iterator[Result]:
        cells: dict[object, list[str]] = {}
        for model in sorted(self.models, key=NETWORKS.__contains__):
            shares = model in KERNELS and not self.protocol.uses_gp
            cells.setdefault(self.architectures[model] if shares else model, []).append(model)
        # A single cell stays here, and spreads its tiles instead.
        spread = cluster.spread(_cell, self, None, cells.values())
        for results in spread if len(cells) > 1 else map(self.cell, cells.values()):
            yield from results


def _cell(comparison: Comparison, _: None, models: list[str]) -> list[Result]:
    return comparison.cell(models)


class NodeComparison(Comparison):
    graph: Graph

    def __init__(self, name: str, data: Data, models: list[str], protocol: Protocol) -> None:
        self.graph = Graph.read(data, protocol.dtype, protocol.device)
        super().__init__(name, data, models, protocol)
        task = self.task
        self.rows = np.concatenate([task.train, task.val, task.test])
        if set(models) - set(NETWORKS) and protocol.inducing is None:
            # Both kernels and a normalised copy, and an eigendecomposition with its workspace.
            held = len(task.train) + (len(task.train) if protocol.uses_gp else len(self.rows))
            memory.require(
                24 * len(task.train) * held,
                f"Exact regression on {len(task.train):,} training nodes",
                "Use fewer of them with --train-size, or approximate it with --inducing.",
            )

    @property
    def setting(self) -> str:
        train, val, test = map(len, (self.task.train, self.task.val, self.task.test))
        return f"{self.metric} with {train:,} training, {val:,} validation and {test:,} test nodes"

    def cell(self, models: list[str]) -> list[Result]:
        start, protocol = time.perf_counter(), self.protocol
        if models[0] in NETWORKS:
            return [self._network(models[0])]
        if models[0] != AUTO and not protocol.uses_gp:
            return list(self._kernels(models))
        if models[0] != AUTO:
            return [
                self._gp(
                    models[0],
                    start,
                    architecture=self.architectures[models[0]],
                    kind=KERNELS[models[0]].kind,
                )
            ]
        validated = protocol.method == "validation"
        choice = auto.choose(
            self.graph, self.task, protocol.options, validated, protocol.max_memory
        )
        result = (
            self._gp(AUTO, start, **choice._asdict())
            if protocol.uses_gp
            else self._chosen(choice, start)
        )
        result.extra["choice"] = str(choice)
        return [result]

    def _network(self, model: str) -> Result:
        """Means over seeds. The time is that of one training."""
        from gnn_limits.experiments.compare.networks import trained_outputs  # this loads Lightning

        task, protocol, start = self.task, self.protocol, time.perf_counter()
        options = NETWORKS[model].training(task.classes) | protocol.training
        schedule = protocol.epochs or EPOCHS, protocol.seeds, protocol.device
        outputs, loss = trained_outputs(self.architectures[model], self.data, options, *schedule)
        seconds = (time.perf_counter() - start) / protocol.seeds
        scored = outputs[:, np.concatenate([task.val, task.test])]
        result = self._result(model, [calibrated(out, task.y[task.val]) for out in scored], seconds)
        if protocol.training:
            result.extra["train_loss"] = loss
        return result

    def _gp(self, model: str, start: float, **options: Any) -> Result:
        from gnn_limits.gp.model import NodeGP  # this loads GPyTorch

        keys = "method", "inducing", "max_memory", "dtype", "device"
        gp = NodeGP(**options, **{key: getattr(self.protocol, key) for key in keys})
        nodes = np.concatenate([self.task.val, self.task.test])
        prediction = gp.fit(self.data).predict(nodes, variance=not self.task.classes)
        result = self._result(model, [prediction], time.perf_counter() - start)
        if self.protocol.inducing and (error := gp.fitted_values["kernel_error"]) is not None:
            result.extra["kernel_error"] = error
        return result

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
        start, paper = time.perf_counter(), self.protocol.preset == "paper"
        request = self.architectures[models[0]].layers, self.graph, self.rows
        kind = KERNELS[models[0]].kind if len(models) == 1 else None
        blocks = compute_kernels(*request, self.task.train, kind, self.protocol.max_memory)
        diagonals = (
            None if paper else compute_kernels(*request, None, kind, self.protocol.max_memory)
        )
        shared = time.perf_counter() - start
        for model in models:
            start, kind = time.perf_counter() - shared, KERNELS[model].kind
            kernels = [getattr(blocks, kind)]
            if diagonals:
                kernels.append(self._unit(kernels[0], getattr(diagonals, kind)))
            yield self._regress(model, kernels, start, centre=not paper)

    def _chosen(self, choice: auto.Choice, start: float) -> Result:
        graph = self.graph.unit_features() if choice.unit_features else self.graph

        def entries(cols: np.ndarray | None) -> Tensor:
            request = choice.architecture.layers, graph, self.rows, cols, choice.kind
            return getattr(compute_kernels(*request, self.protocol.max_memory), choice.kind)

        kernel = entries(self.task.train)
        kernel = self._unit(kernel, entries(None)) if choice.unit_diagonal else kernel
        return self._regress(AUTO, [kernel], start, centre=True, by_loss=True)

    def _unit(self, block: Tensor, diagonal: Tensor) -> Tensor:
        return unit_diagonal(block, diagonal, diagonal[: len(self.task.train)])

    def _regress(self, model: str, kernels: list[Tensor], start: float, **options: bool) -> Result:
        task, fits = self.task, []
        for kernel in kernels:
            train, val, test = kernel.cpu().split([len(task.train), len(task.val), len(task.test)])
            fits.append((select_ridge(train, val, task, **options), test))
        fit, test = max(fits, key=lambda pair: pair[0].merit)
        scores = fit.val_score, float(task.score(fit.predict(test), task.test))
        return Result(self.name, model, task.metric, *scores, 0.0, time.perf_counter() - start, {})
