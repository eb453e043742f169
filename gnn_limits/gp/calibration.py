"""From regression on one-hot targets to class probabilities."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gnn_limits.gp.minimize import minimize


class Calibration(NamedTuple):
    """Class probabilities ``softmax(s / (temperature · ‖s‖^exponent))`` from centred scores ``s``.

    The exponent tempers the nodes of large scores, which are seldom as sure as they look.
    """

    temperature: float
    exponent: float

    @classmethod
    def fit(cls, scores: Tensor, y: Tensor) -> "Calibration":
        """The values of least log loss on held-out ``scores``.

        Labels are smoothed by Laplace's rule, so that a few correct ones do not imply certainty.
        """
        size = float(scores.std(1, correction=0).mean()) or 1.0

        def at(point: Sequence[float]) -> Calibration:
            return cls(math.exp(point[0]) * size ** (1 - float(point[1])), float(point[1]))

        def loss(point: Sequence[float]) -> float:
            logits, smoothing = at(point).logits(scores), 2 / (len(y) + 2)
            return float(torch.nn.functional.cross_entropy(logits, y, label_smoothing=smoothing))

        return at(minimize(loss, [0.0, 0.0], bounds=[(-10, 5), (0, 0.75)]).x)

    def logits(self, scores: Tensor) -> Tensor:
        """The arguments of the softmax, for scores of shape ``(nodes, classes)``."""
        centred = scores - scores.mean(1, keepdim=True)
        size = centred.norm(dim=1, keepdim=True).clamp_min(1e-300)
        return centred / (self.temperature * size**self.exponent)
