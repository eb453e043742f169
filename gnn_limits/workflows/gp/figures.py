"""How well predictions agree with held-out labels, in pictures."""

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from gnn_limits.data.splits import sample
from gnn_limits.likelihoods.calibration import reliability
from gnn_limits.likelihoods.flag import Flag
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.likelihoods.reals import LEVELS, Reals
from gnn_limits.likelihoods.warped import LogReals

_MOST_POINTS, _MOST_TARGETS, _LONGEST = 5000, 20, 30  # the last in characters of a name
_FEWEST_IN_A_BIN = 10


def predicted_against_observed(prediction: Prediction, y: Tensor) -> Figure:
    """A point for each node's target, or for those of a sample."""
    shown = sample(np.arange(len(y)), _MOST_POINTS)
    observed, predicted = (each.flatten()[shown] for each in (y, prediction.median))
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


def _each_target(rates: Axes, detail: Axes, prediction: Prediction, y: Tensor) -> None:
    """A line of promised against observed rates, and a bar of its score, for the first targets."""
    scores, shown = prediction.scores_by_target(y), list[tuple[str, str]]()
    for k, (name, member) in enumerate(prediction.likelihood.apart().items()):
        if name not in scores or len(shown) == _MOST_TARGETS:
            continue
        known = ~y[:, k].isnan()
        labelled = prediction.moments[known, k], y[known, k]
        colour = colormaps["tab20"](2 * len(shown) % _MOST_TARGETS + len(shown) // 10)
        if isinstance(member, Flag):
            promised, observed, sizes = member.rates(*labelled)
            is_telling = sizes >= min(_FEWEST_IN_A_BIN, int(sizes.max()))
            rates.plot(promised[is_telling], observed[is_telling], ".-", color=colour)
        elif isinstance(member, Reals):
            rates.plot(LEVELS, member.coverage(*labelled), ".-", color=colour)
        detail.barh(len(shown), scores[name][member.metric], color=colour)
        shown.append((name[:_LONGEST], member.metric.replace("_", " ").replace("r2", "R²")))
    rates.set(xlabel="promised chance, or level of the interval", ylabel="observed share")
    rates.legend(loc="upper left")
    detail.set_yticks(range(len(shown)), [name for name, _ in shown], parse_math=False)
    detail.set(xlabel=" or ".join(dict.fromkeys(metric for _, metric in shown)))
    detail.invert_yaxis()


def calibration(prediction: Prediction, y: Tensor, title: str, unit: str) -> Figure:
    """Promised against observed rates, beside the confidences or the intervals themselves."""
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    rates, detail = figure.subplots(1, 2)
    rates.plot([0, 1], [0, 1], ":", color="gray", label="calibrated")
    if prediction.likelihood.apart():
        _each_target(rates, detail, prediction, y)
        return figure
    if prediction.probabilities is not None:
        confidence, label = prediction.probabilities.max(1)
        promised, observed, sizes = reliability(confidence, label == y)
        errors = (promised * (1 - promised) / sizes).sqrt()
        rates.errorbar(promised, observed, errors, fmt="o-", label="observed ± standard error")
        rates.set(xlabel="confidence", ylabel="accuracy", ylim=(-0.03, 1.03))
        groups = [confidence[label == y].numpy(), confidence[label != y].numpy()]
        bins = np.linspace(0, 1, 21).tolist()
        detail.hist(groups, bins, stacked=True, label=["right", "wrong"])
        detail.set(xlabel="confidence", ylabel=f"{unit}s")
    elif isinstance(prediction.likelihood, Reals):
        observed = prediction.likelihood.coverage(prediction.moments, y)
        rates.plot(LEVELS, observed, "o-", label="observed")
        rates.set(xlabel="level of the interval", ylabel="share of targets inside")
        parts = prediction.median, *prediction.interval(), y
        mean, low, high, truth = (part.flatten() for part in parts)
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
