"""How good predictions are, and how honest their uncertainty turns out to be."""

import math

import torch
from torch import Tensor

from gnn_limits.graph.task import r_squared

LEVELS = torch.linspace(0.05, 0.95, 19, dtype=torch.float64)
_BINS = 10


def real_scores(mean: Tensor, std: Tensor, y: Tensor) -> dict[str, float]:
    """``Prediction.scores`` for Gaussian predictions of real targets."""
    y = y.double().reshape(mean.shape)
    if not y.isfinite().all():
        raise ValueError("Some targets are not finite. Score the labelled nodes only.")
    z = (y - mean) / std
    return {
        "r2": float(r_squared(mean.reshape(len(y), -1), y.reshape(len(y), -1))),
        "nll": float((z.square() + (math.tau * std**2).log()).mean() / 2),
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


def class_scores(probabilities: Tensor, y: Tensor) -> dict[str, float]:
    """``Prediction.scores`` for the probabilities of classes."""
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
