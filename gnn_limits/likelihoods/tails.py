"""The shape of a GP's errors, once they are divided by their standard deviations.

It goes without ``scipy.stats``, which is slow to import and slow to call.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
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

        def loss(logs: np.ndarray) -> float:
            return -float(cls(*np.exp(logs)).log_density(errors).mean())

        bounds = np.log([(_FEWEST_DEGREES, _MOST_DEGREES), _SCALE_RANGE])
        degrees, scale = np.exp(minimize(loss, np.log([10, 1]), bounds=bounds).x).tolist()
        free = max(len(errors) - tuned, len(errors) / 2, 1)
        degrees = max(1 / (1 / degrees + 1 / free), _FEWEST_DEGREES)
        return cls(degrees, scale * math.sqrt(len(errors) / free))

    def reach(self, level: float) -> float:
        """Half the width of the central interval that holds ``level`` of the errors."""
        return self.scale * float(special.stdtrit(self.degrees, 0.5 + level / 2))

    def levels(self, errors: Tensor) -> Tensor:
        """For each error, the level of the central interval that ends there."""
        outside = special.stdtr(self.degrees, -abs(self._standard(errors)))
        return torch.from_numpy(1 - 2 * outside)

    def log_below(self, errors: Tensor) -> Tensor:
        """The log probability of an error of at most each of these."""
        z = self._standard(errors)
        if math.isinf(self.degrees):
            return torch.from_numpy(special.log_ndtr(z))
        outside = torch.from_numpy(special.stdtr(self.degrees, -abs(z)))
        return outside.log().where(errors < 0, outside.neg().log1p())

    def log_density(self, errors: Tensor) -> Tensor:
        squares, degrees = self._standard(errors) ** 2, self.degrees
        if math.isinf(degrees):
            logs = -(squares + math.log(2 * math.pi)) / 2
        else:
            peak = -special.betaln(degrees / 2, 1 / 2) - math.log(degrees) / 2
            logs = peak - (degrees + 1) / 2 * np.log1p(squares / degrees)
        return torch.from_numpy(logs - math.log(self.scale))

    def _standard(self, errors: Tensor) -> np.ndarray:
        return errors.double().numpy() / self.scale
