"""How well predictions agree with held-out labels, in pictures."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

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
_WIDTH, _HEIGHT = 4.6, 4.0  # of a panel, in inches: legible across a phone

Panel = Callable[[Axes], None]


def side_by_side(*panels: Panel, title: str = "") -> Figure:
    """A figure of one or more panels."""
    figure = Figure(figsize=(_WIDTH * len(panels), _HEIGHT), layout="constrained")
    if title:
        figure.suptitle(title, parse_math=False)
    for panel, axes in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        panel(axes)
    return figure


@dataclass(frozen=True)
class Panels:
    """The panels that set a prediction against its labels ``y``.

    Attributes:
        target, noun: What the user calls the target, and an example.
    """

    prediction: Prediction
    y: Tensor
    target: str
    noun: str

    @property
    def of_uncertainty(self) -> tuple[Panel, Panel]:
        """Promised against observed rates, and the confidences, the intervals or the scores."""
        if self.prediction.likelihood.apart():
            return self._rates_by_target, self._scores_by_target
        if self.prediction.probabilities is not None:
            return self._reliability, self._confidences
        return self._coverage, self._intervals

    @property
    def _target(self) -> str:
        return _short(self.target or "target")

    def predicted_against_observed(self, axes: Axes) -> None:
        """A point for each example's target, or for those of a sample."""
        shown = sample(np.arange(len(self.y)), _MOST_POINTS)
        observed, predicted = (each.flatten()[shown] for each in (self.y, self.prediction.median))
        axes.plot(observed, predicted, ".", alpha=0.4 if len(self.y) > 300 else 1)
        ends = [float(end) for end in torch.cat([observed, predicted]).aminmax()]
        axes.plot(ends, ends, ":", color="gray", label="a perfect prediction")
        if isinstance(likelihood := self.prediction.likelihood, LogReals):
            axes.set_xscale("symlog", linthresh=likelihood.offset.shift)
            axes.set_yscale("symlog", linthresh=likelihood.offset.shift)
        words = f"given {self._target}", f"predicted {self._target}"
        _label(axes, "Predictions against labels", *words)

    def _reliability(self, axes: Axes) -> None:
        promised, observed, sizes = reliability(*self._confidence_and_hits())
        errors = (promised * (1 - promised) / sizes).sqrt()
        _diagonal(axes)
        axes.errorbar(promised, observed, errors, fmt="o-", label="observed ± standard error")
        axes.set_ylim(-0.03, 1.03)
        _label(axes, "Is it right as often as it says?", "confidence", "share that is right")

    def _confidences(self, axes: Axes) -> None:
        confidence, is_right = self._confidence_and_hits()
        groups = [confidence[is_right].numpy(), confidence[~is_right].numpy()]
        axes.hist(groups, np.linspace(0, 1, 21).tolist(), stacked=True, label=["right", "wrong"])
        _label(axes, "How sure it is", "confidence", f"number of {self.noun}s")

    def _confidence_and_hits(self) -> tuple[Tensor, Tensor]:
        assert self.prediction.probabilities is not None
        confidence, label = self.prediction.probabilities.max(1)
        return confidence, label == self.y

    def _coverage(self, axes: Axes) -> None:
        likelihood = self.prediction.likelihood
        assert isinstance(likelihood, Reals)
        _diagonal(axes)
        axes.plot(
            LEVELS, likelihood.coverage(self.prediction.moments, self.y), "o-", label="observed"
        )
        words = "level of the interval", "share of labels inside"
        _label(axes, "Do intervals hold what they say?", *words)

    def _intervals(self, axes: Axes) -> None:
        parts = self.prediction.median, *self.prediction.interval(), self.y
        mean, low, high, truth = (part.flatten() for part in parts)
        order, rank = mean.argsort(), torch.arange(len(self.y))
        axes.fill_between(rank, low[order], high[order], alpha=0.25, lw=0, label="95% interval")
        axes.plot(rank, mean[order], label="prediction")
        axes.plot(rank, truth[order], ".", color="black", markersize=2, label="label")
        if isinstance(likelihood := self.prediction.likelihood, LogReals):
            axes.set_yscale("symlog", linthresh=likelihood.offset.shift)
            axes.set_ylim(float(truth.min()) / 10, 10 * float(truth.max()))
        _label(axes, "Each label and its interval", f"{self.noun}s, by prediction", self._target)

    def _targets(self) -> Iterator[tuple[str, Prediction, Tensor, object]]:
        """The name, the prediction, the labels and the colour of the first that can be scored."""
        place = 0
        for k, (name, member) in enumerate(self.prediction.likelihood.apart().items()):
            known = ~self.y[:, k].isnan()
            if place < _MOST_TARGETS and member.can_score(y := self.y[known, k]):
                colour = colormaps["tab20"](2 * place % _MOST_TARGETS + place // 10)
                yield name, self.prediction[:, k][known], y, colour
                place += 1

    def _rates_by_target(self, axes: Axes) -> None:
        _diagonal(axes)
        for _, own, y, colour in self._targets():
            if isinstance(member := own.likelihood, Flag):
                promised, observed, sizes = member.rates(own.moments, y)
                is_telling = sizes >= min(_FEWEST_IN_A_BIN, int(sizes.max()))
                axes.plot(promised[is_telling], observed[is_telling], ".-", color=colour)
            elif isinstance(member, Reals):
                axes.plot(LEVELS, member.coverage(own.moments, y), ".-", color=colour)
        words = "promised chance, or level of the interval", "observed share"
        _label(axes, "Promises, in each target's colour", *words)

    def _scores_by_target(self, axes: Axes) -> None:
        names, metrics = list[str](), list[str]()
        for name, own, y, colour in self._targets():
            axes.barh(len(names), own.scores(y)[metric := own.likelihood.metric], color=colour)
            names.append(_short(name))
            metrics.append(metric.replace("_", " ").replace("r2", "R²"))
        axes.set_yticks(range(len(names)), names, parse_math=False)
        axes.invert_yaxis()
        _label(axes, "Each target's score", " or ".join(dict.fromkeys(metrics)), "target")


def _diagonal(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], ":", color="gray", label="calibrated")


def _label(axes: Axes, title: str, x: str, y: str) -> None:
    """Name the panel, both axes and any lines. A user's words stay text."""
    axes.set_title(title)
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper left")


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST else f"{name[: _LONGEST - 1]}…"
