"""Scoring several models on the same split of a graph's nodes."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

from gnn_limits.gp.tuning import selection
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.runtime import memory
from gnn_limits.workflows.compare.comparison import Comparison
from gnn_limits.workflows.compare.protocol import Protocol, Result, in_words
from gnn_limits.workflows.models import AUTO, EPOCHS, KERNELS, NETWORKS, gp_arguments

_UNCERTAINTY = ["nll", "calibration_error", "coverage"]


class NodeComparison(Comparison):
    """Models on a graph's nodes, all under the data's own split."""

    def __init__(self, name: str, data: Data, models: list[str], protocol: Protocol) -> None:
        super().__init__(name, data, models, protocol)
        self.roles = roles = self.dataset.roles
        self.held_out, count = np.concatenate([roles.val, roles.test]), len(roles.train)
        if set(models) - set(NETWORKS) and protocol.inducing is None:
            # Both kernels and a normalised copy, and an eigendecomposition with its workspace.
            held = 2 * count + (0 if protocol.uses_gp else len(self.held_out))
            memory.require(
                24 * count * held,
                f"Exact regression on {count:,} training nodes",
                "Use fewer of them with --train-size, or approximate it with --inducing.",
            )

    @property
    def setting(self) -> str:
        train, val, test = map(len, (self.roles.train, self.roles.val, self.roles.test))
        sizes = f"{train:,} training, {val:,} validation and {test:,} test nodes"
        return f"{in_words(self.metric)} with {sizes}"

    def cell(self, models: list[str]) -> list[Result]:
        if models[0] in NETWORKS:
            return [self._network(models[0])]
        if models[0] == AUTO or self.protocol.uses_gp:
            return [self._gp(models[0])]
        return list(self._ridge_regressions(models))

    def training(self, model: str) -> tuple[dict[str, Any], int, int]:
        options = NETWORKS[model].training(self.task) | self.protocol.training
        return options, self.protocol.epochs or EPOCHS, self.protocol.seeds

    def _network(self, model: str) -> Result:
        """Means over seeds. The time is that of one training."""
        from gnn_limits.workflows.compare.networks import trained_outputs  # this loads Lightning

        protocol, likelihood, start = self.protocol, self.dataset.likelihood, time.perf_counter()
        training = *self.training(model), protocol.device
        outputs, loss = trained_outputs(self.architectures[model], self.data, *training)
        seconds = (time.perf_counter() - start) / protocol.seeds
        y = self.dataset.y[self.roles.val]
        calibrated = (likelihood.network_moments(each[self.held_out], y) for each in outputs)
        result = self._result(model, [Prediction.of(*each) for each in calibrated], seconds)
        if protocol.training:
            result.extra["train_loss"] = loss
        return result

    def _gp(self, model: str) -> Result:
        from gnn_limits.gp.node_estimator import NodeGP  # this loads GPyTorch

        protocol, start = self.protocol, time.perf_counter()
        keys = "method", "inducing", "max_memory", "dtype", "device"
        options = {key: getattr(protocol, key) for key in keys}
        gp = NodeGP(**gp_arguments(model, self.task, protocol.options), **options).fit(self.data)
        prediction = gp.predict(self.held_out, variance=self.dataset.likelihood.needs_variance)
        result = self._result(model, [prediction], time.perf_counter() - start)
        if (error := gp.fitted_values.get("kernel_error")) is not None:
            result.extra["kernel_error"] = error
        if model == AUTO:
            result.extra["choice"] = gp.summary
        return result

    def _result(self, model: str, predictions: list[Prediction], seconds: float) -> Result:
        """The mean scores of predictions for the validation nodes, followed by the test nodes."""
        y, cut = self.dataset.y[self.held_out], len(self.roles.val)
        val = pd.DataFrame(p[:cut].scores(y[:cut]) for p in predictions)[self.metric]
        scores = pd.DataFrame(p[cut:].scores(y[cut:]) for p in predictions)
        test = scores.pop(self.metric)
        std = float(test.std()) if len(test) > 1 else 0.0
        rest = scores[_UNCERTAINTY].mean().to_dict() if self.protocol.uncertainty else {}
        return Result(
            self.name, model, self.metric, float(val.mean()), float(test.mean()), std, seconds, rest
        )

    def _ridge_regressions(self, models: list[str]) -> Iterator[Result]:
        """What ``NodeGP(method="validation")`` predicts, from one pass for both kernels."""
        roles, start, paper = self.roles, time.perf_counter(), self.protocol.preset == "paper"
        kernel = self.kernel(self.architectures[models[0]], models)
        dataset = self.dataset.for_fitting()
        if paper:
            raw = replace(dataset.likelihood, centre=torch.zeros(()), spread=torch.ones(()))
            dataset = replace(dataset, likelihood=raw)
        rows = np.concatenate([roles.train, self.held_out])
        (blocks,) = kernel.compute(rows, roles.train)
        diagonals = None if paper else kernel.compute(rows, None)[0]
        shared = time.perf_counter() - start
        for model in models:
            start, kind = time.perf_counter() - shared, KERNELS[model].kind
            entries = getattr(blocks, kind), diagonals and getattr(diagonals, kind)
            candidates = selection.kernel_candidates(*entries, False if paper else None)
            best = selection.choose(candidates, dataset, selection.SCORE)
            outputs = best.candidate.outputs(best.weights, slice(len(roles.val), None))
            test = float(self.dataset.score(dataset.likelihood.restored(outputs), roles.test))
            seconds = time.perf_counter() - start
            yield Result(self.name, model, self.metric, best.merit[0], test, 0.0, seconds, {})
