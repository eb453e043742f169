"""The files that ``gnn-limits gp`` writes about a fitted GP."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from gnn_limits.files import atomic, write_csv
from gnn_limits.gp.prediction import LEVELS, Prediction, coverage, reliability


def write_predictions(path: Path, prediction: Prediction, split: list[str]) -> None:
    """A row per node: its class, confidence and probabilities, or its mean and 95% interval."""
    columns: dict[str, Tensor] = {}
    if (probabilities := prediction.probabilities) is not None:
        confidence, label = probabilities.max(1)
        columns = {"prediction": label, "confidence": confidence}
        columns |= {f"probability_{c}": column for c, column in enumerate(probabilities.T)}
    else:
        parts = prediction.mean, prediction.variance.sqrt(), *prediction.interval()
        for name, part in zip(("prediction", "std", "low", "high"), parts, strict=True):
            targets = part.reshape(len(split), -1).T
            columns |= {name + f"_{i}" * (len(targets) > 1): t for i, t in enumerate(targets)}
    rows = zip(range(len(split)), *(c.tolist() for c in columns.values()), split, strict=True)
    write_csv(path, ["id", *columns, "split"], rows)


def draw_calibration(path: Path, prediction: Prediction, y: Tensor, title: str) -> None:
    """Promised against observed rates, beside the confidences or the intervals themselves."""
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    figure.suptitle(title)
    rates, detail = figure.subplots(1, 2)
    rates.plot([0, 1], [0, 1], ":", color="gray", label="calibrated")
    if prediction.probabilities is not None:
        promised, observed, sizes = reliability(prediction.probabilities, y)
        errors = (promised * (1 - promised) / sizes).sqrt()
        rates.errorbar(promised, observed, errors, fmt="o-", label="observed ± standard error")
        rates.set(xlabel="confidence", ylabel="accuracy", ylim=(-0.03, 1.03))
        confidence, label = prediction.probabilities.max(1)
        groups = [confidence[label == y].numpy(), confidence[label != y].numpy()]
        bins = np.linspace(0, 1, 21).tolist()
        detail.hist(groups, bins, stacked=True, label=["right", "wrong"])
        detail.set(xlabel="confidence", ylabel="nodes")
    else:
        y = y.reshape(prediction.mean.shape)
        observed = coverage((y - prediction.mean) / prediction.variance.sqrt())
        rates.plot(LEVELS, observed, "o-", label="observed")
        rates.set(xlabel="level of the interval", ylabel="share of targets inside")
        parts = prediction.mean, *prediction.interval(), y
        mean, low, high, truth = (part.reshape(len(y), -1)[:, 0] for part in parts)
        order, rank = mean.argsort(), torch.arange(len(y))
        detail.fill_between(rank, low[order], high[order], alpha=0.25, lw=0, label="95% interval")
        detail.plot(rank, mean[order], label="prediction")
        detail.plot(rank, truth[order], ".", color="black", markersize=2, label="target")
        detail.set(xlabel="nodes, by prediction", ylabel="target")
    rates.legend(loc="upper left")
    detail.legend(loc="upper left")
    with atomic(path) as temporary:
        figure.savefig(temporary)
