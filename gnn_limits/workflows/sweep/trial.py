"""One run of a sweep: a network's training, beside that of its limit from the same start."""

import warnings
from collections import defaultdict
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.graph.pyg import TYPES
from gnn_limits.models.architecture import Architecture
from gnn_limits.models.calling import as_measured
from gnn_limits.models.network import seeded
from gnn_limits.training.callbacks import NTKDrift, WeightDrift, WidthLogger
from gnn_limits.training.data_module import GraphDataModule
from gnn_limits.training.dynamics import descend
from gnn_limits.training.empirical import empirical_ntk, monte_carlo_kernels
from gnn_limits.training.module import GNNModule
from gnn_limits.training.optimizers import is_descent
from gnn_limits.training.quiet import train
from gnn_limits.training.supervised import OwnModelModule, SupervisedModule, loss_of
from gnn_limits.workflows.sweep.config import Series, SweepConfig
from gnn_limits.workflows.sweep.factories import OwnModel, traced
from gnn_limits.workflows.sweep.folder import Run

_DIVERGED_ABOVE = 10  # times the initial loss, at the end

Rows = dict[int, dict[str, float]]  # what was measured, by step
_Limit = tuple[Architecture | None, Tensor | None]


class Trials:
    """Trains the networks of a sweep, and keeps the limits that they share.

    Outputs and kernels have a row for each training node, then for the validation and test nodes.
    """

    def __init__(self, config: SweepConfig, served: GraphDataModule, device: str) -> None:
        self.config, self.served, self.device = config, served, device
        self.dataset = dataset = Dataset.of(served.data, used=TYPES, unit="node")
        self._train, self._scored = dataset.roles.train, _scorable_parts(dataset)
        self._nodes = np.concatenate([self._train, *self._scored.values()])
        self._loss = partial(loss_of, y=dataset.y[self._train], name=config.loss)
        self._limits: dict[Architecture, _Limit] = {}

    def own_model(self, series: Series) -> OwnModel:
        assert not isinstance(series.model, Architecture)
        return OwnModel(series.name, series.model, self.served.data, self.served.num_outputs)

    def module(self, series: Series, width: int) -> SupervisedModule:
        """A new network. Its learning rate is set once its NTK is known."""
        config, served = self.config, self.served
        if not isinstance(series.model, Architecture):
            model = self.own_model(series).build(width)
            return OwnModelModule(model, served.task, config.loss, config.optimizer)
        return GNNModule(
            series.model,
            served.num_features,
            served.num_outputs,
            served.task,
            width,
            str(series.parameterization),
            heads=width,
            loss=config.loss,
            optimizer=config.optimizer,
        )

    def run(self, series: Series, width: int, seed: int) -> Run:
        config, every = self.config, self.config.every_n_steps
        with seeded(seed):
            module = self.module(series, width)
            architecture, limit = self._limit(series, module)
            largest = self._largest_eigenvalue(module, limit)
            lr = module.hparams["lr"] = self._rate(series.lr, largest)

            exact = architecture if architecture and architecture.layers.has_limit else None
            callbacks = WidthLogger(1, width), WeightDrift(every), NTKDrift(every, None, exact)
            start, diverged = self._outputs(module), False
            try:
                train(module, self.served, config.steps, callbacks, self.device)
            except FloatingPointError:
                diverged, module = True, module.cpu()
        end = self._outputs(module)
        first_loss, last_loss = (float(self._loss(self._on_train(out))) for out in (start, end))
        diverged = diverged or not last_loss <= _DIVERGED_ABOVE * first_loss

        rows: Rows = defaultdict(dict)
        for row in (row for callback in callbacks for row in callback.history):
            rows[int(row["step"])] |= {
                k: v for k, v in row.items() if "/" not in k and k != "width"
            }
        if not diverged:
            rows[config.steps] |= {"loss": last_loss} | self._scores(end)
        if limit is not None and self._should_follow_limit(series):
            self._add_predictions(rows, limit, start, lr)
        if series.parameterization is None:
            rows[0]["fingerprint"] = self.own_model(series).fingerprint(width, seed)
        curve = [
            {name: value for name, value in rows[step].items() if abs(value) < torch.inf}
            for step in sorted(rows)
        ]
        return Run(series.name, width, seed, lr, lr * largest, diverged, curve)

    def _limit(self, series: Series, module: SupervisedModule) -> _Limit:
        """The architecture that the network nears, and its NTK. Equal ones share their work."""
        if (architecture := _limit_architecture(series, module)) is None:
            return None, None
        if architecture not in self._limits:
            try:
                self._limits[architecture] = (
                    architecture,
                    self._ntk(architecture, series.widths[-1]),
                )
            except MemoryError as error:
                if not architecture.layers.is_sampled:
                    raise
                warnings.warn(f"{series.name} is swept without a limit. {error}", stacklevel=1)
                self._limits[architecture] = None, None
        return self._limits[architecture]

    def _ntk(self, architecture: Architecture, widest: int) -> Tensor:
        """The NTK with the training nodes. Without a limit, a sample on those alone."""
        data, nodes = self.served.data, self._train
        if architecture.layers.has_limit:
            ntk = architecture.kernels(data, self._nodes, nodes, kind="ntk").ntk
        else:
            ntk = monte_carlo_kernels(architecture, data, nodes, width=widest, heads=widest).ntk
        assert ntk is not None
        return ntk.cpu()

    def _largest_eigenvalue(self, module: SupervisedModule, limit: Tensor | None) -> float:
        """The NTK's largest eigenvalue on the training nodes: the limit's, or the network's."""
        if limit is None:
            limit = empirical_ntk(module.network, self.served.data, self._train).double()
        largest = float(torch.linalg.eigvalsh(self._on_train(limit))[-1])
        if not largest > 0:
            raise ValueError("The NTK is 0 on the training nodes. Check their features and edges.")
        return largest

    def _rate(self, lr: float | str, largest: float) -> float:
        """The learning rate. ``auto`` is half the largest that is stable under a fixed NTK."""
        if lr != "auto":
            return float(lr)
        curvature = 1 / (2 * len(self._train)) if self.config.loss == "cross_entropy" else 1
        return 1 / (curvature * largest)

    def _should_follow_limit(self, series: Series) -> bool:
        if not is_descent(self.config.optimizer):
            return False
        if series.parameterization is None:
            return self.own_model(series).is_deterministic(series.widths[0])
        return series.parameterization == "ntk"

    def _add_predictions(self, rows: Rows, limit: Tensor, start: Tensor, lr: float) -> None:
        losses, end = descend(limit, start[: len(limit)], self._loss, lr, self.config.steps)
        for step, loss in enumerate(losses):
            rows[step] |= {"step": step, "predicted_loss": loss}
        if len(end) == len(start) and losses[-1] <= losses[0]:
            rows[self.config.steps] |= {f"predicted_{k}": v for k, v in self._scores(end).items()}

    @torch.no_grad()
    def _outputs(self, module: SupervisedModule) -> Tensor:
        with as_measured(module, batch_statistics=True):
            return module.predict_step(self.served.data, 0)[self._nodes].double()

    def _on_train(self, rows: Tensor) -> Tensor:
        return rows[: len(self._train)]

    def _scores(self, outputs: Tensor) -> dict[str, float]:
        _, *parts = outputs.split([len(self._train), *map(len, self._scored.values())])
        return {
            f"{name}_score": float(self.dataset.score(own, nodes))
            for (name, nodes), own in zip(self._scored.items(), parts, strict=True)
        }


def _limit_architecture(series: Series, module: SupervisedModule) -> Architecture | None:
    """The architecture whose NTK this network nears at its start, or ``None``."""
    if not isinstance(series.model, Architecture):
        return traced(module.network)
    return None if series.parameterization == "standard" else series.model


def _scorable_parts(dataset: Dataset) -> dict[str, np.ndarray]:
    """The labelled validation and test nodes, where they are enough for a score."""
    roles, can_score = dataset.roles, dataset.likelihood.can_score
    parts = {"val": roles.val, "test": roles.test}
    parts = {name: ids[roles.labelled[ids]] for name, ids in parts.items()}
    return {name: ids for name, ids in parts.items() if can_score(dataset.y[ids])}
