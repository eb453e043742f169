"""Scoring several models on the same split of a graph's nodes."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from torch_geometric.data import Data

from gnn_limits.gp import selection
from gnn_limits.gp.prediction import Prediction
from gnn_limits.gp.targets import Labels
from gnn_limits.graph.graph import Graph
from gnn_limits.runtime import memory
from gnn_limits.workflows.compare.comparison import Comparison
from gnn_limits.workflows.compare.protocol import Protocol, Result
from gnn_limits.workflows.models import (
    AUTO,
    EPOCHS,
    KERNELS,
    NETWORKS,
    gp_arguments,
)

_UNCERTAINTY = ["nll", "calibration_error", "coverage"]


class NodeComparison(Comparison):
    graph: Graph

    def __init__(self, name: str, data: Data, models: list[str], protocol: Protocol) -> None:
        self.graph = Graph.read(data, protocol.dtype, protocol.device, typed=models == [AUTO])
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
        if models[0] in NETWORKS:
            return [self._network(models[0])]
        if models[0] == AUTO or self.protocol.uses_gp:
            return [self._gp(models[0])]
        return list(self._ridge_regressions(models))

    def training(self, model: str) -> tuple[dict[str, Any], int, int]:
        options = NETWORKS[model].training(self.task.classes) | self.protocol.training
        return options, self.protocol.epochs or EPOCHS, self.protocol.seeds

    def _network(self, model: str) -> Result:
        """Means over seeds. The time is that of one training."""
        from gnn_limits.workflows.compare.networks import (  # this loads Lightning
            calibrated,
            trained_outputs,
        )

        task, protocol, start = self.task, self.protocol, time.perf_counter()
        training = *self.training(model), protocol.device
        outputs, loss = trained_outputs(self.architectures[model], self.data, *training)
        seconds = (time.perf_counter() - start) / protocol.seeds
        scored = outputs[:, self.rows[len(task.train) :]]
        result = self._result(model, [calibrated(out, task.y[task.val]) for out in scored], seconds)
        if protocol.training:
            result.extra["train_loss"] = loss
        return result

    def _gp(self, model: str) -> Result:
        from gnn_limits.gp.model import NodeGP  # this loads GPyTorch

        task, protocol, start = self.task, self.protocol, time.perf_counter()
        keys = "method", "inducing", "max_memory", "dtype", "device"
        options = {key: getattr(protocol, key) for key in keys}
        gp = NodeGP(**gp_arguments(model, task.classes, protocol.options), **options).fit(self.data)
        prediction = gp.predict(self.rows[len(task.train) :], variance=not task.classes)
        result = self._result(model, [prediction], time.perf_counter() - start)
        if (error := gp.fitted_values.get("kernel_error")) is not None:
            result.extra["kernel_error"] = error
        if model == AUTO:
            result.extra["choice"] = gp.summary
        return result

    def _result(self, model: str, predictions: list[Prediction], seconds: float) -> Result:
        """The mean scores of predictions for the validation nodes, followed by the test nodes."""
        task, cut = self.task, len(self.task.val)
        val = pd.DataFrame(p[:cut].scores(task.y[task.val]) for p in predictions)[task.metric]
        scores = pd.DataFrame(p[cut:].scores(task.y[task.test]) for p in predictions)
        test = scores.pop(task.metric)
        std = float(test.std()) if len(test) > 1 else 0.0
        rest = scores[_UNCERTAINTY].mean().to_dict() if self.protocol.uncertainty else {}
        return Result(
            self.name, model, task.metric, float(val.mean()), float(test.mean()), std, seconds, rest
        )

    def _ridge_regressions(self, models: list[str]) -> Iterator[Result]:
        """What ``NodeGP(method="validation")`` predicts, from one pass for both kernels."""
        task, start, paper = self.task, time.perf_counter(), self.protocol.preset == "paper"
        kernel, labels = (
            self.kernel(self.architectures[models[0]], models),
            Labels(task, standardize=not paper),
        )
        (blocks,) = kernel.compute(self.rows, task.train)
        diagonals = None if paper else kernel.compute(self.rows, None)[0]
        shared = time.perf_counter() - start
        for model in models:
            start, kind = time.perf_counter() - shared, KERNELS[model].kind
            entries = getattr(blocks, kind), diagonals and getattr(diagonals, kind)
            candidates = selection.kernel_candidates(*entries, False if paper else None)
            best = selection.choose(candidates, labels, selection.SCORE)
            outputs = labels.restored(best.candidate.outputs(best.weights, slice(None)))
            test = float(task.score(outputs[len(task.val) :], task.test))
            seconds = time.perf_counter() - start
            yield Result(self.name, model, task.metric, best.merit[0], test, 0.0, seconds, {})
