"""How good predictions are, and how honest their uncertainty turns out to be."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn_limits.graph.task import r_squared

LEVELS = torch.linspace(0.05, 0.95, 19, dtype=torch.float64)
_BINS = 10
_DRAWS, _DRAW_SIZE = 100, 1000  # of the bootstrap


def real_scores(mean: Tensor, y: Tensor, levels: Tensor, log_densities: Tensor) -> dict[str, float]:
    """``Prediction.scores`` for real targets, with the level of the interval that ends at each."""
    return {
        "r2": float(r_squared(mean.reshape(len(y), -1), y.reshape(len(y), -1))),
        "nll": float(-log_densities.mean()),
        "calibration_error": float((coverage(levels) - LEVELS).abs().mean()),
        "coverage": float(coverage(levels)[-1]),
    }


def coverage(levels: Tensor) -> Tensor:
    """The share of the targets inside the central interval of each of ``LEVELS``."""
    return (levels.flatten() <= LEVELS[:, None]).double().mean(1)


def reliability(probabilities: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each occupied bin of confidence: its mean confidence, its accuracy and its size."""
    confidence, predicted = probabilities.max(1)
    bins = (confidence * _BINS).long().clamp_max(_BINS - 1)
    sizes = bins.bincount()
    sums = bins.bincount(confidence), bins.bincount((predicted == y).double())
    return (sums[0] / sizes)[sizes > 0], (sums[1] / sizes)[sizes > 0], sizes[sizes > 0]


def with_classes_of(y: Tensor, probabilities: Tensor) -> Tensor:
    """``probabilities``, and a column of zeros for each further class that ``y`` has."""
    unseen = max(int(y.max()) + 1 - probabilities.shape[1], 0)
    return torch.nn.functional.pad(probabilities, (0, unseen))


def class_scores(probabilities: Tensor, y: Tensor) -> dict[str, float]:
    """``Prediction.scores`` for the probabilities of classes."""
    padded = with_classes_of(y, probabilities)
    truth = padded.gather(1, y[:, None])
    confidence, accuracy, sizes = reliability(probabilities, y)
    return {
        "accuracy": float((probabilities.argmax(1) == y).double().mean()),
        "nll": float(-truth.clamp_min(1e-300).log().mean()),
        "calibration_error": float((confidence - accuracy).abs() @ sizes.double() / len(y)),
        "coverage": float(((padded * (padded > truth)).sum(1) < 0.95).double().mean()),
    } | _imbalance_scores(padded, y)


def point_scores(outputs: Tensor, y: Tensor) -> dict[str, float]:
    """The scores that need no uncertainty, for ``outputs`` with a column per target or class."""
    if y.is_floating_point():
        return {"r2": float(r_squared(outputs, y))}
    accuracy = float((outputs.argmax(1) == y).double().mean())
    return {"accuracy": accuracy} | _imbalance_scores(outputs, y)


def _imbalance_scores(probabilities: Tensor, y: Tensor) -> dict[str, float]:
    """Macro F1, and the mean AUC of the classes that occur in ``y`` if there are two."""
    from torchmetrics.functional import classification  # its import takes a second

    classes, (present, ranks) = max(probabilities.shape[1], 2), y.unique(return_inverse=True)
    f1 = classification.multiclass_f1_score(probabilities.argmax(1), y, classes)
    if len(present) < 2:
        return {"macro_f1": float(f1)}
    auc = classification.multiclass_auroc(probabilities[:, present], ranks, len(present))
    return {"macro_f1": float(f1), "auc": float(auc)}


def with_standard_errors(
    score: Callable[[Any, Tensor], dict[str, float]], predicted: Any, y: Tensor
) -> dict[str, float]:
    """``score(predicted, y)``, and then the standard error of each score as ``<name>_se``.

    The errors are a seeded bootstrap's, which takes the nodes as independent. Its draws have at
    most 1,000 nodes, and their spread is scaled by the root of the sizes' ratio.
    """
    scores, size = score(predicted, y), min(len(y), _DRAW_SIZE)
    draws = []
    for nodes in np.random.default_rng(0).integers(len(y), size=(_DRAWS, size)):
        with contextlib.suppress(ValueError):  # a draw whose targets are all equal has no R²
            draws.append(score(predicted[nodes], y[nodes]))
    spreads = {name: np.std([d[name] for d in draws if name in d] or [0.0]) for name in scores}
    return scores | {f"{name}_se": float(s * (size / len(y)) ** 0.5) for name, s in spreads.items()}
