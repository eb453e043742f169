"""A GP whose hyperparameters are settled: from nodes to moments, and back to the targets' units."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from gnn_limits.gp.prediction import Calibration, Prediction
from gnn_limits.graph.graph import Graph, Nodes, node_ids
from gnn_limits.graph.splits import sample
from gnn_limits.graph.task import Task
from gnn_limits.layers.base import Layer

_CALIBRATION = 10_000  # nodes of each part, which are plenty for two values


@dataclass(frozen=True)
class Hyperparameters:
    """The covariance of standardised targets is ``scale * kernel + noise * I``."""

    layers: tuple[Layer, ...]
    unit_diagonal: bool
    scale: float
    noise: float


class Targets:
    """Training labels ``y``, and the same centred and scaled as ``standard``."""

    def __init__(self, y: Tensor, classes: int) -> None:
        self.y, self.classes = y, classes
        table = torch.nn.functional.one_hot(y, classes) if classes else y.reshape(len(y), -1)
        self.centre = table.double().mean(0)
        power = (table - self.centre).square().mean(0)
        power = power.mean().expand_as(power) if classes else power  # classes stay comparable
        self.spread = power.where(power > 0, 1).sqrt()
        self.standard = (table - self.centre) / self.spread

    def shaped(self, values: Tensor) -> Tensor:
        """Without the axis of the outputs, if ``y`` is a vector of real numbers."""
        return values[..., 0] if self.y.ndim == 1 and not self.classes else values

    def restored(self, standard: Tensor) -> Tensor:
        return self.shaped(standard * self.spread + self.centre)


@dataclass
class Fitted(ABC):
    """Its moments are those of standardised targets without the noise, on the CPU in float64."""

    graph: Graph
    kind: str
    found: Hyperparameters
    train: np.ndarray
    targets: Targets
    max_memory: float | str | None
    calibration: Calibration | None = field(default=None, kw_only=True)

    @property
    @abstractmethod
    def jitter(self) -> float: ...

    @property
    def noise(self) -> float:
        return self.found.noise + self.jitter

    @abstractmethod
    def log_likelihood(self) -> float: ...

    @abstractmethod
    def mean(self, graph: Graph, nodes: np.ndarray) -> Tensor:
        """Shape ``(nodes, outputs)``."""

    @abstractmethod
    def latent(self, graph: Graph, nodes: np.ndarray) -> tuple[Tensor, Tensor]:
        """The means, and variances of shape ``(nodes,)``."""

    @abstractmethod
    def leave_one_out(self, which: np.ndarray | slice) -> tuple[Tensor, Tensor]:
        """``latent`` for each of ``train[which]``, given all the other training nodes."""

    @abstractmethod
    def joint(self, nodes: np.ndarray, prior: bool) -> tuple[Tensor, Tensor]:
        """The means and the covariance, under the prior or the posterior."""

    def locate(self, nodes: Nodes, other: Graph | None) -> tuple[Graph, np.ndarray]:
        """A graph that holds both the training nodes and ``nodes``, and the ids of the latter."""
        if other is None:
            return self.graph, node_ids(nodes, len(self.graph))
        return self.graph.beside(other), len(self.graph) + node_ids(nodes, len(other))

    def calibrate(self, task: Task) -> None:
        """On the validation nodes, and the training nodes left out one at a time."""
        val = task.val[(task.y[task.val] >= 0).numpy() & ~np.isin(task.val, self.train)]
        val, which = sample(val, _CALIBRATION), sample(np.arange(len(self.train)), _CALIBRATION)
        means = torch.cat([self.leave_one_out(which)[0], self.mean(self.graph, val)])
        y = torch.cat([self.targets.y[which], task.y[val]])
        self.calibration = Calibration.fit(self.targets.restored(means), y)

    def prediction(self, mean: Tensor, variance: Tensor | None = None) -> Prediction:
        targets, mean = self.targets, self.targets.restored(mean)
        probabilities = self.calibration.logits(mean).softmax(1) if self.calibration else None
        if variance is None:
            return Prediction(mean, None, None, probabilities)
        noisy, latent = (
            targets.shaped((variance + noise)[:, None] * targets.spread.square())
            for noise in (self.noise, 0)
        )
        return Prediction(mean, noisy, latent, probabilities)
