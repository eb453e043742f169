"""Whether a pair of nodes is a missing edge, from a regression on hidden edges and drawn pairs.

A pair's ``r`` is the number of missing edges that pairs like it have on average. An example is a
hidden edge at odds of ``r`` over its ``draws``, so ``r`` is those odds times ``draws``.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from gnn_limits.likelihoods.base import Moments
from gnn_limits.likelihoods.classes import Classes
from gnn_limits.likelihoods.minimize import minimize

_PULL = 1.0  # nats for each squared unit by which a value leaves its start
_PILOT_SHARE = 0.3
_MEANS = -0.5, 1.5  # beyond which a regression on 0 and 1 only extrapolates
_QUANTILES = 0.5, 0.75, 0.9, 0.97


class EdgeScore(NamedTuple):
    """An estimate of ``log r`` from the regression's mean ``m``.

    It is ``offset + slope · 4 (m - ½) + draws_power · log draws``, where ``4 (m - ½)`` stands for
    the log odds in the sample. Those of ``m`` itself would magnify its errors near 0 and 1.
    """

    offset: float = 0.0
    slope: float = 1.0
    draws_power: float = 1.0

    def of(self, moments: Moments) -> Tensor:
        assert moments.draws is not None
        in_sample = self.slope * 4 * (moments.mean[:, 1].clamp(*_MEANS) - 0.5)
        return self.offset + in_sample + self.draws_power * moments.draws.log()

    def with_pilot(self, moments: Moments) -> Tensor:
        """The score that orders the pairs, in which the pilot steadies those that are far apart."""
        assert moments.pilot is not None
        return (1 - _PILOT_SHARE) * self.of(moments) + _PILOT_SHARE * moments.pilot


class Knots(NamedTuple):
    """The ``_QUANTILES`` of the hidden edges' scores."""

    first: float = 0.0
    second: float = 0.0
    third: float = 0.0
    fourth: float = 0.0


class Curve(NamedTuple):
    """A rising map from scores to ``log r``, with a slope below the ``Knots`` and one after each.

    A regression overshoots at its extremes, which are the top of every list.
    """

    shift: float = 0.0
    lowest: float = 1.0
    first: float = 1.0
    second: float = 1.0
    third: float = 1.0
    fourth: float = 1.0

    def of(self, scores: Tensor, knots: Knots) -> Tensor:
        total = self.shift + self.lowest * scores.clamp_max(knots.first)
        for slope, low, high in zip(self[2:], knots, [*knots[1:], torch.inf], strict=True):
            total = total + slope * (scores.clamp(low, high) - low)
        return total


def _log_chances(log_r: Tensor) -> Tensor:
    """The logarithm of ``r / √(1 + r²)``, which is ``r`` until that nears 1."""
    return logsigmoid(2 * log_r) / 2


def _likeliest(
    log_r: Callable[[Any], Tensor], start: Sequence[float], bounds: Any, draws: Tensor, y: Tensor
) -> list[float]:
    """The point at which the examples' labels ``y`` are likeliest."""

    def loss(point: np.ndarray) -> float:
        logits = _log_chances(log_r(point)) - draws.log()
        nats = binary_cross_entropy_with_logits(logits, y.double(), reduction="sum")
        return float(nats) + _PULL * np.square(point - start).sum()

    return minimize(loss, start, bounds=bounds).x.tolist()


@dataclass(frozen=True, eq=False)
class Edge(Classes):
    """Two classes, "no edge" and "edge". Their probabilities are those among all pairs."""

    calibration_labels = 20_000
    stored = "edge_score", "knots", "curve"

    edge_score: EdgeScore = EdgeScore()  # noqa: RUF009
    knots: Knots = Knots()  # noqa: RUF009
    curve: Curve = Curve()  # noqa: RUF009

    @staticmethod
    def accepts(y: Tensor) -> bool:
        return False  # only a sample of pairs has the draws that it needs

    def calibrated(self, held_out: Moments, y: Tensor, left_out: int, tuned: int) -> Self:
        assert held_out.draws is not None
        labelled, bounds = (held_out.draws, y), [(-30, 30), (0, 10), (0.01, 3)]
        score = EdgeScore(
            *_likeliest(lambda p: EdgeScore(*p).of(held_out), EdgeScore(), bounds, *labelled)
        )
        scores, bounds = (
            score.with_pilot(held_out),
            [(-30, 30), *[(0.05, 5)] * (1 + len(_QUANTILES))],
        )
        knots = Knots(*np.quantile(scores[y > 0].numpy(), _QUANTILES).tolist())
        curve = Curve(
            *_likeliest(lambda p: Curve(*p).of(scores, knots), Curve(), bounds, *labelled)
        )
        return replace(self, edge_score=score, knots=knots, curve=curve)

    def fitted_values(self) -> dict[str, Any]:
        return self.edge_score._asdict() | {"knots": list(self.knots), "curve": list(self.curve)}

    def probabilities(self, moments: Moments) -> Tensor:
        logs = _log_chances(self.curve.of(self.edge_score.with_pilot(moments), self.knots))
        return torch.stack([logs.expm1().abs(), logs.exp()], 1)

    def target_moments(self, moments: Moments) -> Moments:
        """The mean is the probabilities, and the variance is that of a label."""
        chances = self.probabilities(moments)
        return Moments(chances, *[chances * chances.flip(1)] * 2)
