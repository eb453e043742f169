"""From regression on one-hot targets to class probabilities."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gnn_limits.likelihoods.minimize import minimize

_RATE_FLOOR = 0.05  # over the number of classes: below about this, a score is no longer a rate
_TINY = 1e-30
_BINS = 10  # of confidence


class Calibration(NamedTuple):
    """Class probabilities from scores ``s``, which keep the order of the classes at each node.

    Their logarithms are ``c / (temperature · ‖c‖^exponent) + rate_power · log s`` and a constant,
    where ``c`` is ``s`` less its mean. The exponent tempers the nodes of large scores, which are
    seldom as sure as they look. The second term reads ``s`` as rates, which a regression on one-hot
    targets estimates. Without it, a class of 1% could not be told from one of 4%.
    """

    temperature: float = 1.0
    exponent: float = 0.0
    rate_power: float = 0.0

    @classmethod
    def fit(cls, scores: Tensor, y: Tensor, are_rates: bool = True) -> "Calibration":
        """The calibration with the least log loss on held-out ``scores``.

        Labels are smoothed by Laplace's rule, so that a few correct ones do not imply certainty.
        """
        size = float(scores.std(1, correction=0).mean()) or 1.0
        terms, smoothing = (*_centred(scores), _log_rates(scores)), 2 / (len(y) + 2)

        def at(point: Sequence[float]) -> Calibration:
            log_temperature, exponent, rate_power = map(float, point)
            return cls(math.exp(log_temperature) * size ** (1 - exponent), exponent, rate_power)

        def loss(point: Sequence[float]) -> float:
            logits = at(point)._combined(*terms)
            return float(torch.nn.functional.cross_entropy(logits, y, label_smoothing=smoothing))

        bounds = [(-10, 5), (0, 0.75), (0, 3 * are_rates)]
        return at(minimize(loss, [0.0, 0.0, 0.0], bounds=bounds).x)

    def logits(self, scores: Tensor) -> Tensor:
        """The arguments of the softmax, for scores of shape ``(nodes, classes)``."""
        return self._combined(*_centred(scores), _log_rates(scores))

    def _combined(self, centred: Tensor, norms: Tensor, log_rates: Tensor) -> Tensor:
        """The ``logits``, from the terms that do not depend on the calibration."""
        sharpened = centred / (self.temperature * norms**self.exponent)
        return sharpened.add_(log_rates, alpha=self.rate_power)


def _centred(scores: Tensor) -> tuple[Tensor, Tensor]:
    """``c``, which is each example's scores less their mean, and ``‖c‖``."""
    centred = scores - scores.mean(-1, keepdim=True)
    return centred, (centred.square().sum(-1, keepdim=True) + _TINY).sqrt()


def _log_rates(scores: Tensor) -> Tensor:
    """Up to a constant this is ``log s``, but it goes on rising through 0."""
    return (scores * scores.shape[-1] / _RATE_FLOOR).asinh()


def tempered(scores: Tensor, gain: Tensor | float = 1.0) -> Tensor:
    """``gain · c / √‖c‖``, where ``c`` is each example's scores less their mean."""
    centred, norms = _centred(scores)
    return gain * centred / norms.sqrt()


def reliability(promised: Tensor, came_true: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each occupied bin of chances: their mean, the share that came true, and its size."""
    bins = (promised * _BINS).long().clamp_max(_BINS - 1)
    sizes = bins.bincount()
    sums = bins.bincount(promised), bins.bincount(came_true.double())
    return (sums[0] / sizes)[sizes > 0], (sums[1] / sizes)[sizes > 0], sizes[sizes > 0]
