"""From regression on one-hot targets to class probabilities."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gnn_limits.gp.minimize import minimize

_RATE_FLOOR = 0.05  # over the number of classes: below about this, a score is no longer a rate


class Calibration(NamedTuple):
    """Class probabilities from scores ``s``, which keep the order of the classes at each node.

    Their logarithms are ``c / (temperature · ‖c‖^exponent) + rate_power · log s`` and a constant,
    where ``c`` is ``s`` less its mean. The exponent tempers the nodes of large scores, which are
    seldom as sure as they look. The second term reads ``s`` as rates, which a regression on one-hot
    targets estimates. Without it, a class of 1% could not be told from one of 4%.
    """

    temperature: float
    exponent: float
    rate_power: float = 0.0

    @classmethod
    def fit(cls, scores: Tensor, y: Tensor, are_rates: bool = True) -> "Calibration":
        """The values of least log loss on held-out ``scores``.

        Labels are smoothed by Laplace's rule, so that a few correct ones do not imply certainty.
        """
        size = float(scores.std(1, correction=0).mean()) or 1.0

        def at(point: Sequence[float]) -> Calibration:
            log_temperature, exponent, rate_power = map(float, point)
            return cls(math.exp(log_temperature) * size ** (1 - exponent), exponent, rate_power)

        def loss(point: Sequence[float]) -> float:
            logits, smoothing = at(point).logits(scores), 2 / (len(y) + 2)
            return float(torch.nn.functional.cross_entropy(logits, y, label_smoothing=smoothing))

        bounds = [(-10, 5), (0, 0.75), (0, 3 * are_rates)]
        return at(minimize(loss, [0.0, 0.0, 0.0], bounds=bounds).x)

    def logits(self, scores: Tensor) -> Tensor:
        """The arguments of the softmax, for scores of shape ``(nodes, classes)``."""
        centred = scores - scores.mean(1, keepdim=True)
        size = centred.norm(dim=1, keepdim=True).clamp_min(1e-300)
        # Up to a constant this is log s, but it goes on rising through 0.
        log_rates = (scores * scores.shape[1] / _RATE_FLOOR).asinh()
        return centred / (self.temperature * size**self.exponent) + self.rate_power * log_rates
