"""Training at many widths, and measuring how the drift falls with the width."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gnn_limits import cluster, memory
from gnn_limits.architecture import Architecture
from gnn_limits.description import describe
from gnn_limits.experiments.sweep.config import Series, SweepConfig
from gnn_limits.experiments.sweep.folder import Run, SweepFolder
from gnn_limits.graph.graph import Graph, checked_device
from gnn_limits.graph.task import Task
from gnn_limits.network import seeded
from gnn_limits.training.callbacks import NTKDrift, WeightDrift, WidthLogger
from gnn_limits.training.data_module import GraphDataModule
from gnn_limits.training.dynamics import Descent
from gnn_limits.training.empirical import monte_carlo_kernels
from gnn_limits.training.module import GNNModule
from gnn_limits.training.quiet import train

_DIVERGED_ABOVE = 10  # times the initial loss, at the end


class Sweep:
    """Making it checks all input. Iterating over it trains the runs that its folder lacks.

    Args:
        config: What to train.
        data_options: Arguments of ``GraphDataModule``.
        out: The folder.
        device: Where the networks train.
    """

    def __init__(
        self, config: SweepConfig, data_options: dict[str, Any], out: Path, device: str = "cpu"
    ) -> None:
        self.device = str(checked_device(device))
        self.config, self.series = config, config.series()
        self.served = GraphDataModule(**data_options)
        self.task = Task.read(self.served.data, needs=("train",))
        for series in self.series:
            with torch.device("meta"):
                widest = self._module(series, series.widths[-1], lr=1.0)
            # The weights, their start, their gradient and the optimiser's state.
            size = 5 * sum(parameter.nbytes for parameter in widest.parameters())
            memory.require(size, f"{series.name} at width {series.widths[-1]}", "Use less width.")
        where = {key: value for key, value in data_options.items() if key != "root"}
        if "edges" in where:  # files may change, or move
            where = {key: where[key] for key in where.keys() - {"nodes", "edges", "features"}}
            labels = (np.asarray(part).tobytes() for part in (self.task.y, self.task.train))
            graph = Graph.read(self.served.data).fingerprint().encode()
            where["files"] = hashlib.sha256(b"".join([graph, *labels])).hexdigest()[:16]
        self.folder = SweepFolder(out, describe(vars(config) | where))
        for index, series in enumerate(self.series):
            # A sampled limit changes with the largest width, and the rate must not.
            if not series.architecture.layers.has_limit and (run := self.folder.any_of(index)):
                self.series[index] = replace(series, lr=run.lr)
        self._limits: dict[Architecture, torch.Tensor] = {}
        self.keys = [
            (index, width, seed)
            for index, series in enumerate(self.series)
            for width in series.widths
            for seed in range(config.seeds)
        ]

    def __iter__(self) -> Iterator[Run]:
        stored = {key: self.folder.load(key) for key in self.keys}
        missing = [key for key, run in stored.items() if run is None]
        new = cluster.spread(lambda key: self._train(self.series[key[0]], *key[1:]), missing, self)
        for key, run in stored.items():
            if run is None:
                self.folder.save(key, run := next(new))
            yield run

    def _module(self, series: Series, width: int, lr: float) -> GNNModule:
        return GNNModule(
            series.architecture,
            self.served.num_features,
            self.served.num_outputs,
            self.served.task,
            width,
            self.config.parameterization,
            heads=width,
            loss="half_sse",
            optimizer=self.config.optimizer,
            lr=lr,
        )

    def _limit(self, series: Series) -> torch.Tensor:
        """The NTK on the training nodes: exact, or else sampled at the largest width."""
        architecture, data, nodes = series.architecture, self.served.data, self.task.train
        if architecture not in self._limits:
            width = series.widths[-1]
            self._limits[architecture] = (
                architecture.kernels(data, nodes, nodes, kind="ntk")
                if architecture.layers.has_limit
                else monte_carlo_kernels(architecture, data, nodes, width=width, heads=width)
            )[1]  # type: ignore[assignment]
        return self._limits[architecture]

    def _train(self, series: Series, width: int, seed: int) -> Run:
        config, data, nodes = self.config, self.served.data, self.task.train
        lr = None if isinstance(series.lr, str) else series.lr
        descent = Descent(self._limit(series), lr) if config.follows_theory else None
        lr = descent.lr if descent else float(series.lr)
        every = config.every_n_steps
        callbacks = WidthLogger(), WeightDrift(every), NTKDrift(every)

        with seeded(seed):
            module = self._module(series, width, lr)

            @torch.no_grad()
            def residual() -> torch.Tensor:
                return self.task.targets(nodes) - module.predict_step(data, 0)[nodes]

            start, diverged = residual(), False
            try:
                train(module, self.served, config.steps, callbacks, self.device)
            except FloatingPointError:
                diverged, module = True, module.cpu()
        final = float(residual().square().sum() / 2)
        diverged = diverged or not final <= _DIVERGED_ABOVE * float(start.square().sum() / 2)

        rows: dict[int, dict[str, float]] = defaultdict(dict)
        for row in (row for callback in callbacks for row in callback.history):
            rows[int(row["step"])] |= {
                k: v for k, v in row.items() if "/" not in k and k != "width"
            }
        if not diverged:
            rows[config.steps]["loss"] = final
        if descent:
            for step, loss in enumerate(descent.loss(range(config.steps + 1), start).tolist()):
                rows[step] |= {"step": step, "predicted_loss": loss}
        largest = descent.largest if descent else rows[0]["ntk_max_eigenvalue"]
        curve = [
            {name: value for name, value in rows[step].items() if abs(value) < torch.inf}
            for step in sorted(rows)
        ]
        return Run(series.name, width, seed, lr, lr * largest, diverged, curve)
