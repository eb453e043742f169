"""A GP whose hyperparameters are settled: from nodes to moments, and back to the targets' units."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp.calibration import Calibration
from gnn_limits.gp.conformal import Conformity
from gnn_limits.gp.prediction import Prediction, concatenated
from gnn_limits.gp.tails import Tails
from gnn_limits.gp.targets import Labels, Targets
from gnn_limits.graph.splits import sample
from gnn_limits.layers.sequence import LayerSequence
from gnn_limits.layers.sums import summands, weighted

_CALIBRATION = 10_000  # nodes of each part, which are plenty for three values
_VARIANCES = 2000  # validation nodes of a real target, each of which costs a variance
_ENOUGH_VALIDATION = 100  # labels, with which conformal sets do without the training labels


@dataclass(frozen=True)
class Hyperparameters:
    """The covariance of the standardised targets is ``scale · K + noise · I``.

    Attributes:
        layers: The architecture's, with the variances that were learnt.
        weights: For a sum, the ``w`` of ``K = Σ w_k K_k``. Without any, each is 1.
        unit_diagonal: Whether ``K`` is then scaled to variance 1 at every node.
    """

    layers: LayerSequence
    weights: Sequence[float]
    unit_diagonal: bool
    scale: float
    noise: float


def cholesky(matrix: Tensor, ridge: float) -> tuple[Tensor, float]:
    """The lower factor of ``matrix + ridge · I``, and the jitter that had to be added to that."""
    size = float(matrix.diagonal().mean()) + ridge
    for jitter in (0.0, *(size * 10.0**power for power in range(-12, -3))):
        shifted = matrix.diagonal_scatter(matrix.diagonal() + (ridge + jitter))
        if not (result := torch.linalg.cholesky_ex(shifted)).info:
            if jitter:
                warnings.warn(f"Added a jitter of {jitter:.1e} to a singular kernel.", stacklevel=2)
            return result.L, jitter
    raise FloatingPointError("The kernel is not positive semidefinite. Check the activation.")


class Solution(NamedTuple):
    """A ridge regression, solved for all outputs by one Cholesky factor.

    Attributes:
        factor: That of ``gram + ridge · I``, for ``gram`` as in ``selection.Candidate``.
        weights: A node's mean is its row of ``K``, or of ``Φ``, times these.
        misfit: ``yᵀ (K + ridge · I)⁻¹ y``, summed over the outputs.
        jitter: What had to be added to the ridge.
    """

    factor: Tensor
    weights: Tensor
    misfit: Tensor
    jitter: float

    def whitened(self, rows: Tensor) -> Tensor:
        """``rows L⁻ᵀ``, for the factor ``L``."""
        return torch.linalg.solve_triangular(self.factor.mT.to(rows), rows, upper=True, left=False)


class Joint(NamedTuple):
    """The posterior means of some nodes, and their covariance after and before the labels."""

    mean: Tensor
    posterior: Tensor
    prior: Tensor


@dataclass
class Fitted(ABC):
    """Its moments are those of standardised targets without the noise, on the CPU in float64.

    A method that takes a ``kernel`` is given ``self.kernel``, or the same on a graph that goes on
    with further nodes.

    Attributes:
        kernel: ``K``. It is given as the architecture's, and then takes on ``values``.
        train: The ids of the training nodes.
    """

    kernel: LimitKernel
    values: Hyperparameters
    train: np.ndarray
    targets: Targets
    calibration: Calibration | None = field(default=None, kw_only=True)
    tails: Tails = field(default=Tails(), kw_only=True)
    conformity: Conformity | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self.kernel = replace(self.kernel, layers=weighted(self.values.layers, self.values.weights))

    @property
    @abstractmethod
    def solution(self) -> Solution:
        """The regression on the training nodes, with ``ridge = noise / scale``."""

    @property
    def jitter(self) -> float:
        return self.values.scale * self.solution.jitter

    @property
    def noise(self) -> float:
        return self.values.noise + self.jitter

    def moved(self, kernel: LimitKernel, places: np.ndarray) -> Self:
        """The same labels and values on a graph in which node ``i`` is ``places[i]``."""
        return replace(self, kernel=kernel, train=places[self.train])

    def log_likelihood(self) -> float:
        """The log density of the standardised targets."""
        (count, outputs), factor = self.targets.standard.shape, self.solution.factor
        log_det = 2 * factor.diagonal().log().sum() + len(factor) * math.log(self.values.scale)
        log_det += (count - len(factor)) * math.log(self.noise) + count * math.log(math.tau)
        return -float(self.solution.misfit / self.values.scale + outputs * log_det) / 2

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
    def joint(self, nodes: np.ndarray) -> Joint:
        """The joint distribution of ``nodes``."""

    @abstractmethod
    def label_weights(self, node: int) -> Tensor:
        """The weight of each training label in the mean at ``node``: the equivalent kernel."""

    @abstractmethod
    def part_means(self, node: int) -> Tensor:
        """The posterior mean at ``node`` of each summand of the prior: ``(summands, outputs)``."""

    def _part_kernels(self) -> list[LimitKernel]:
        return [replace(self.kernel, layers=part) for part in summands(self.kernel.layers).values()]

    def left_out_errors(self, which: np.ndarray | slice) -> Tensor:
        """The errors of ``leave_one_out``, in its standard deviations with the noise."""
        mean, variance = self.leave_one_out(which)
        return (self.targets.standard[which] - mean) / (variance + self.noise).sqrt()[:, None]

    def calibrate(self, labels: Labels, variances: int) -> None:
        """Fit ``calibration`` for classes or ``tails`` for real targets, and then ``conformity``.

        They read the training nodes, left out in turn, and all but ``tails`` the validation nodes.
        ``variances`` is how many were learnt from these labels.
        """
        which = sample(np.arange(len(self.train)), _CALIBRATION)
        val = sample(labels.validation, _CALIBRATION if labels.classes else _VARIANCES)
        y = labels.task.y[np.concatenate([self.train[which], val])]
        if labels.classes:
            means = torch.cat([self.leave_one_out(which)[0], self.mean(self.kernel, val)])
            self.calibration = Calibration.fit(labels.restored(means), y)
            held_out = self.prediction(means)
        else:
            tuned = 2 + len(summands(self.values.layers)) + variances  # with the mean and the noise
            self.tails = Tails.fit(self.left_out_errors(which), tuned)
            moments = self.leave_one_out(which), self.latent(self.kernel, val)
            held_out = concatenated([self.prediction(*each) for each in moments])
        first = len(which) if len(val) >= _ENOUGH_VALIDATION else 0
        self.conformity = Conformity.of(held_out[first:], y[first:])

    def prediction(self, mean: Tensor, variance: Tensor | None = None) -> Prediction:
        """These moments in the targets' units, with the noise and any class probabilities."""
        targets, mean = self.targets, self.targets.shaped(self.targets.restored(mean))
        probabilities = self.calibration.logits(mean).softmax(1) if self.calibration else None
        if variance is None:
            return Prediction(mean, None, None, probabilities, conformity=self.conformity)
        noisy, latent = (
            targets.shaped((variance + noise)[:, None] * targets.spread.square())
            for noise in (self.noise, 0)
        )
        return Prediction(
            mean, noisy, latent, probabilities, tails=self.tails, conformity=self.conformity
        )
