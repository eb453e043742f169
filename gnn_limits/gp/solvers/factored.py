"""What the solvers share that rest on one Cholesky factor."""

import math
from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from gnn_limits.gp.solvers.base import Timeless


class Solution(NamedTuple):
    """A ridge regression, solved for all outputs by one Cholesky factor.

    Attributes:
        factor: The lower factor of ``gram + ridge · I``, for ``gram`` as in ``Candidate``.
        weights: An example's mean is its row of ``K``, or of ``Φ``, times these.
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


class Factored(Timeless):
    @property
    @abstractmethod
    def solution(self) -> Solution:
        """The regression on the training examples, with ``ridge = noise / scale``."""

    def retarget(self, targets: Tensor) -> None:
        super().retarget(targets)
        vars(self).pop("solution", None)

    @property
    def jitter(self) -> float:
        return self.values.scale * self.solution.jitter

    def log_likelihood(self) -> float:
        (count, outputs), factor = self.targets.shape, self.solution.factor
        log_det = 2 * factor.diagonal().log().sum() + len(factor) * math.log(self.values.scale)
        log_det += (count - len(factor)) * math.log(self.noise) + count * math.log(math.tau)
        return -float(self.solution.misfit / self.values.scale + outputs * log_det) / 2
