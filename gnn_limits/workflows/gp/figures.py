"""How well predictions agree with held-out labels, in pictures."""

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from gnn_limits.data.splits import sample
from gnn_limits.likelihoods.calibration import reliability
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.likelihoods.reals import LEVELS, Reals
from gnn_limits.likelihoods.warped import LogReals

_MOST_POINTS = 5000


def predicted_against_observed(prediction: Prediction, y: Tensor) -> Figure:
    """A point for each node's first target, or for those of a sample."""
    shown = sample(np.arange(len(y)), _MOST_POINTS)
    observed, predicted = (each.reshape(len(y), -1)[shown, 0] for each in (y, prediction.median))
    figure = Figure(figsize=(5, 4.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(observed, predicted, ".", alpha=0.4 if len(y) > 300 else 1)
    ends = [float(end) for end in torch.cat([observed, predicted]).aminmax()]
    axes.plot(ends, ends, ":", color="gray", label="a perfect prediction")
    axes.set(xlabel="observed", ylabel="predicted")
    if isinstance(prediction.likelihood, LogReals):
        axes.set_xscale("symlog", linthresh=prediction.likelihood.offset.shift)
        axes.set_yscale("symlog", linthresh=prediction.likelihood.offset.shift)
    axes.legend(loc="upper left")
    return figure


def calibration(prediction: Prediction, y: Tensor, title: str, unit: str) -> Figure:
    """Promised against observed rates, beside the confidences or the intervals themselves."""
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    figure.suptitle(title, parse_math=False)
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
        detail.set(xlabel="confidence", ylabel=f"{unit}s")
    elif isinstance(prediction.likelihood, Reals):
        observed = prediction.likelihood.coverage(prediction.moments, y)
        rates.plot(LEVELS, observed, "o-", label="observed")
        rates.set(xlabel="level of the interval", ylabel="share of targets inside")
        parts = prediction.median, *prediction.interval(), y
        mean, low, high, truth = (part.reshape(len(y), -1)[:, 0] for part in parts)
        order, rank = mean.argsort(), torch.arange(len(y))
        detail.fill_between(rank, low[order], high[order], alpha=0.25, lw=0, label="95% interval")
        detail.plot(rank, mean[order], label="prediction")
        detail.plot(rank, truth[order], ".", color="black", markersize=2, label="target")
        detail.set(xlabel=f"{unit}s, by prediction", ylabel="target")
        if isinstance(prediction.likelihood, LogReals):
            detail.set_yscale("symlog", linthresh=prediction.likelihood.offset.shift)
            detail.set_ylim(float(truth.min()) / 10, 10 * float(truth.max()))
    rates.legend(loc="upper left")
    detail.legend(loc="upper left")
    return figure
