"""A GP whose hyperparameters are settled: from nodes to moments, and back to the targets' units."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp.calibration import Calibration
from gnn_limits.gp.hyperparameters import Hyperparameters
from gnn_limits.gp.prediction import Prediction
from gnn_limits.gp.targets import Targets
from gnn_limits.graph.splits import sample
from gnn_limits.graph.task import Task

_CALIBRATION = 10_000  # nodes of each part, which are plenty for two values


@dataclass
class Fitted(ABC):
    """Its moments are those of standardised targets without the noise, on the CPU in float64.

    A method that takes a ``kernel`` is given ``self.kernel``, or the same on a graph that goes on
    with further nodes.

    Attributes:
        kernel: ``K``, at the variances and weights in ``values``.
        train: The ids of the training nodes.
    """

    kernel: LimitKernel
    values: Hyperparameters
    train: np.ndarray
    targets: Targets
    calibration: Calibration | None = field(default=None, kw_only=True)

    @property
    @abstractmethod
    def jitter(self) -> float:
        """What had to be added to the noise for a Cholesky factor."""

    @property
    def noise(self) -> float:
        return self.values.noise + self.jitter

    @abstractmethod
    def log_likelihood(self) -> float:
        """The log density of the standardised targets."""

    @abstractmethod
    def mean(self, kernel: LimitKernel, nodes: np.ndarray) -> Tensor:
        """The posterior means, of shape ``(nodes, outputs)``."""

    @abstractmethod
    def latent(self, kernel: LimitKernel, nodes: np.ndarray) -> tuple[Tensor, Tensor]:
        """The posterior means, and variances of shape ``(nodes,)``."""

    @abstractmethod
    def leave_one_out(self, which: np.ndarray | slice) -> tuple[Tensor, Tensor]:
        """``latent`` for each of ``train[which]``, given all the other training nodes."""

    @abstractmethod
    def joint(self, nodes: np.ndarray, prior: bool) -> tuple[Tensor, Tensor]:
        """The means and the covariance, under the prior or the posterior."""

    def calibrate(self, task: Task) -> None:
        """Fit ``calibration`` to the validation nodes, and the training nodes left out in turn."""
        val = task.val[(task.y[task.val] >= 0).numpy() & ~np.isin(task.val, self.train)]
        val, which = sample(val, _CALIBRATION), sample(np.arange(len(self.train)), _CALIBRATION)
        means = torch.cat([self.leave_one_out(which)[0], self.mean(self.kernel, val)])
        y = torch.cat([self.targets.y[which], task.y[val]])
        self.calibration = Calibration.fit(self.targets.restored(means), y)

    def prediction(self, mean: Tensor, variance: Tensor | None = None) -> Prediction:
        """These moments in the targets' units, with the noise and any class probabilities."""
        targets, mean = self.targets, self.targets.shaped(self.targets.restored(mean))
        probabilities = self.calibration.logits(mean).softmax(1) if self.calibration else None
        if variance is None:
            return Prediction(mean, None, None, probabilities)
        noisy, latent = (
            targets.shaped((variance + noise)[:, None] * targets.spread.square())
            for noise in (self.noise, 0)
        )
        return Prediction(mean, noisy, latent, probabilities)
