"""The shape of a GP's errors, once they are divided by their standard deviations."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from gnn_limits.likelihoods.minimize import minimize

_FEWEST_DEGREES, _MOST_DEGREES = 1.5, 1000.0
_SCALE_RANGE = 1e-3, 1e3


class Tails(NamedTuple):
    """Student's t with so many ``degrees`` of freedom, times ``scale``. By default, a Gaussian."""

    degrees: float = math.inf
    scale: float = 1.0

    @classmethod
    def fit(cls, errors: Tensor, tuned: int) -> "Tails":
        """The most likely tails for leave-one-out ``errors``, which have a row for each label.

        Values that were ``tuned`` on the same labels make those errors look small. As in linear
        regression, each costs a degree of freedom and widens the scale, which matters for few.
        """
        z = errors.flatten().numpy()

        def loss(logs: np.ndarray) -> float:
            return -stats.t.logpdf(z, np.exp(logs[0]), scale=np.exp(logs[1])).mean()

        bounds = np.log([(_FEWEST_DEGREES, _MOST_DEGREES), _SCALE_RANGE])
        degrees, scale = np.exp(minimize(loss, np.log([10, 1]), bounds=bounds).x).tolist()
        free = max(len(errors) - tuned, len(errors) / 2, 1)
        degrees = max(1 / (1 / degrees + 1 / free), _FEWEST_DEGREES)
        return cls(degrees, scale * math.sqrt(len(errors) / free))

    def reach(self, level: float) -> float:
        """Half the width of the central interval that holds ``level`` of the errors."""
        return self.scale * float(stats.t.ppf(0.5 + level / 2, self.degrees))

    def levels(self, errors: Tensor) -> Tensor:
        """For each error, the level of the central interval that ends there."""
        outside = stats.t.sf(errors.abs().numpy(), self.degrees, scale=self.scale)
        return torch.from_numpy(1 - 2 * outside)

    def log_below(self, errors: Tensor) -> Tensor:
        """The log probability of an error of at most each of these."""
        return torch.from_numpy(stats.t.logcdf(errors.numpy(), self.degrees, scale=self.scale))

    def log_density(self, errors: Tensor) -> Tensor:
        return torch.from_numpy(stats.t.logpdf(errors.numpy(), self.degrees, scale=self.scale))
