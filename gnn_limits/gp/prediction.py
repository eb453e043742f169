"""Predictions with their uncertainty, and how honest that turns out to be."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnn_limits.gp.minimize import minimize
from gnn_limits.graph.task import r_squared

LEVELS = torch.linspace(0.05, 0.95, 19, dtype=torch.float64)
_BINS = 10


@dataclass(frozen=True)
class Prediction:
    """What a model says about some nodes.

    Attributes:
        mean: In the target's units, shaped like ``data.y[nodes]``. For classes, the regression on
            one-hot targets, of shape ``(nodes, classes)``.
        variance: Of a new observation, noise included. Shaped like ``mean``.
        latent_variance: Of the noise-free function. Both are ``None`` if they were not asked for.
        probabilities: For classes, shape ``(nodes, classes)``. Otherwise ``None``.
    """

    mean: Tensor
    variance: Tensor | None
    latent_variance: Tensor | None
    probabilities: Tensor | None = None

    def __getitem__(self, index: Any) -> "Prediction":
        """The same for some of the nodes."""
        parts: dict[str, Any] = {k: None if t is None else t[index] for k, t in vars(self).items()}
        return Prediction(**parts)

    @property
    def std(self) -> Tensor:
        if self.variance is None:
            raise ValueError("This prediction has means only. Predict with variance=True.")
        return self.variance.sqrt()

    def interval(self, level: float = 0.95) -> tuple[Tensor, Tensor]:
        """The central interval that holds a new observation with probability ``level``."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
        reach = torch.special.ndtri(self.mean.new_tensor(0.5 + level / 2)) * self.std
        return self.mean - reach, self.mean + reach

    def scores(self, y: Tensor) -> dict[str, float]:
        """``accuracy`` or ``r2``, ``nll`` per target, ``calibration_error`` and ``coverage``.

        Coverage is that of 95% intervals, or of the fewest classes that hold 95% of the
        probability. The calibration error is the mean gap between promised and observed rates:
        over ten bins of the top class's probability, or over intervals from 5% to 95%.
        """
        count = len(self.mean) if self.probabilities is not None else self.mean.numel()
        if y.numel() != count or not count:
            raise ValueError(f"Scores need the {count} targets of these nodes, not {y.numel()}.")
        y = y.detach().cpu()
        if self.probabilities is not None:
            return _class_scores(self.probabilities, y.flatten().long())
        y = y.double().reshape(self.mean.shape)
        if not y.isfinite().all():
            raise ValueError("Some targets are not finite. Score the labelled nodes only.")
        z = (y - self.mean) / self.std
        return {
            "r2": float(r_squared(self.mean.reshape(len(y), -1), y.reshape(len(y), -1))),
            "nll": float((z.square() + (math.tau * self.std**2).log()).mean() / 2),
            "calibration_error": float((coverage(z) - LEVELS).abs().mean()),
            "coverage": float(coverage(z)[-1]),
        }


def coverage(z: Tensor) -> Tensor:
    """The share of standardised errors inside the central interval of each of ``LEVELS``."""
    return (z.abs().flatten() <= torch.special.ndtri(0.5 + LEVELS / 2)[:, None]).double().mean(1)


def reliability(probabilities: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each occupied bin of confidence: its mean confidence, its accuracy and its size."""
    confidence, predicted = probabilities.max(1)
    bins = (confidence * _BINS).long().clamp_max(_BINS - 1)
    sizes = bins.bincount()
    sums = bins.bincount(confidence), bins.bincount((predicted == y).double())
    return (sums[0] / sizes)[sizes > 0], (sums[1] / sizes)[sizes > 0], sizes[sizes > 0]


def _class_scores(probabilities: Tensor, y: Tensor) -> dict[str, float]:
    if y.min() < 0:
        raise ValueError("Some targets are negative. Score the labelled nodes only.")
    padded = torch.nn.functional.pad(
        probabilities, (0, max(int(y.max()) + 1 - probabilities.shape[1], 0))
    )
    truth = padded.gather(1, y[:, None])
    confidence, accuracy, sizes = reliability(probabilities, y)
    return {
        "accuracy": float((probabilities.argmax(1) == y).double().mean()),
        "nll": float(-truth.clamp_min(1e-300).log().mean()),
        "calibration_error": float((confidence - accuracy).abs() @ sizes.double() / len(y)),
        "coverage": float(((padded * (padded > truth)).sum(1) < 0.95).double().mean()),
    }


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
        centred = scores - scores.mean(1, keepdim=True)
        size = centred.norm(dim=1, keepdim=True).clamp_min(1e-300)
        return centred / (self.temperature * size**self.exponent)


def calibrated(outputs: Tensor, y: Tensor) -> Prediction:
    """A network's outputs with an uncertainty fitted to ``y``, the labels of its first rows.

    Classes get a ``Calibration``, and real targets one Gaussian error for all nodes.
    """
    held_out, none = outputs[: len(y)], torch.zeros_like(outputs)
    if y.is_floating_point():
        return Prediction(outputs, none + (held_out - y).square().mean(0), none)
    return Prediction(outputs, none, none, Calibration.fit(held_out, y).logits(outputs).softmax(1))
