"""Modelling a positive target by its logarithm."""

from typing import NamedTuple

import torch
from scipy import stats
from torch import Tensor

_SKEWED_ABOVE = 2.0


class Logarithm(NamedTuple):
    """``log(y + shift)``. The shift lets a target be 0."""

    shift: float

    @classmethod
    def of(cls, y: Tensor) -> "Logarithm":
        """The one whose shift is half the least positive of the training targets ``y``."""
        if not y.is_floating_point():
            raise ValueError("Classes have no logarithm. Leave out log_target, or --log-target.")
        return cls(float(y[y > 0].min()) / 2 if (y > 0).any() else 1.0)

    def forward(self, y: Tensor) -> Tensor:
        if (y < 0).any():
            raise ValueError(
                f"A target of {float(y[y < 0][0]):g} has no logarithm. Leave out log_target, or "
                "--log-target."
            )
        return (y + self.shift).log()

    def back(self, logs: Tensor) -> Tensor:
        """The inverse of ``forward``, and 0 for what lies below its range."""
        return (logs.exp() - self.shift).clamp_min(0)

    def moments(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance of a target whose logarithm is Gaussian with these."""
        log_mean = mean + variance / 2
        return self.back(log_mean), torch.expm1(variance) * (2 * log_mean).exp()


def suits_logarithms(y: Tensor) -> bool:
    """Whether real targets are never negative and skewed, and their logarithms are less so."""
    if not y.is_floating_point() or (y < 0).any() or not y.std(0).all():
        return False
    plain, logs = (stats.skew(values.numpy()) for values in (y, Logarithm.of(y).forward(y)))
    return bool((plain > _SKEWED_ABOVE).all() and (abs(logs) < plain / 2).all())
