"""The runs of a sweep: checked first, trained once each, and kept in its folder."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from gnn_limits.graph.graph import checked_device
from gnn_limits.models.architecture import Architecture
from gnn_limits.models.description import describe
from gnn_limits.runtime import cluster, memory
from gnn_limits.runtime.results import ResultFolder
from gnn_limits.training.data_module import GraphDataModule
from gnn_limits.workflows.sweep.config import Series, SweepConfig
from gnn_limits.workflows.sweep.folder import Run, SweepFolder
from gnn_limits.workflows.sweep.trial import Trials


class Sweep:
    """Making it checks all input. Iterating over it trains the runs that its folder lacks.

    Args:
        config: What to train.
        data_options: Arguments of ``GraphDataModule``.
        out: The folder.
        device: Where the networks train.
    """

    def __init__(
        self,
        config: SweepConfig,
        data_options: dict[str, Any],
        out: ResultFolder,
        device: str = "cpu",
    ) -> None:
        device = str(checked_device(device))
        self.config, self.series = config, config.series()
        self.served = GraphDataModule(**data_options)
        self.trials = Trials(config, self.served, device)
        for series in self.series:
            self._check(series)
        ways = config.parameterizations
        described = vars(config) | {
            "factories": list(config.factories),
            "parameterization": ways if ways[1:] else ways[0],
        }
        self.folder = SweepFolder(
            out, describe(described | self._data_identity(data_options)), self.trials.dataset
        )
        self.series = [self._continued(*numbered) for numbered in enumerate(self.series)]
        self.keys = [
            (index, width, seed)
            for index, series in enumerate(self.series)
            for width in series.widths
            for seed in config.each_seed
        ]

    def __iter__(self) -> Iterator[Run]:
        stored = {key: self.folder.load(key) for key in self.keys}
        missing = [key for key, run in stored.items() if run is None]
        new = cluster.spread(self._train, missing, self)
        for key, run in stored.items():
            if run is None:
                self.folder.save(key, run := next(new))
            yield run

    def _train(self, key: tuple[int, int, int]) -> Run:
        index, width, seed = key
        return self.trials.run(self.series[index], width, seed)

    def _check(self, series: Series) -> None:
        widest = series.widths[-1]
        if isinstance(series.model, Architecture):
            with torch.device("meta"):
                size = sum(p.nbytes for p in self.trials.module(series, widest).parameters())
        else:
            own = self.trials.own_model(series)
            own.check(series.widths)
            size = own.least_bytes(series.widths)
            self.trials.module(series, series.widths[0])  # which checks the loss against the task
        # The weights, their start, their gradient and the optimiser's state.
        device = torch.device(self.trials.device)
        memory.require(5 * size, f"{series.name} at width {widest}", "Use less width.", device)

    def _data_identity(self, data_options: dict[str, Any]) -> dict[str, Any]:
        """The options that chose the data, with a hash in place of files or a ``Data``."""
        where = {key: value for key, value in data_options.items() if key != "root"}
        if "edges" not in where and isinstance(where.get("dataset"), str):
            return where
        kept = {key: where[key] for key in where.keys() - {"dataset", "nodes", "edges", "features"}}
        return kept | {"files": self.trials.dataset.fingerprint()}

    def _continued(self, index: int, series: Series) -> Series:
        """The series, made to agree with the runs that the folder has of it."""
        if (run := self.folder.any_of(index)) is None:
            return series
        if isinstance(series.model, Architecture):
            # A sampled limit changes with the largest width, and the rate must not.
            is_sampled = series.parameterization != "standard" and not series.model.layers.has_limit
            return replace(series, lr=run.lr) if is_sampled else series
        now = self.trials.own_model(series).fingerprint(run.width, run.seed)
        if not math.isclose(now, run.curve[0].get("fingerprint", math.nan), rel_tol=1e-4):
            raise ValueError(
                f"{series.name} has changed since its runs in {self.folder.path} were trained. "
                "Choose another --out."
            )
        return series
