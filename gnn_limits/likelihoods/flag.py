"""One of several targets that is 0 or 1, such as a label that a node may have beside others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from gnn_limits.likelihoods.base import Columns, Moments, Scores
from gnn_limits.likelihoods.calibration import reliability
from gnn_limits.likelihoods.conformal import thresholds
from gnn_limits.likelihoods.minimize import minimize
from gnn_limits.likelihoods.ranking import auc, average_precision
from gnn_limits.likelihoods.reals import Intervals, Reals

_RATE_FLOOR = 0.025  # below about this, a regression's mean is no longer a rate
_SUSPECT_BELOW = 0.5  # times even odds, or for a rare value times its odds among all labels


class Chance(NamedTuple):
    """The log odds of a 1, from a regression's mean ``m``.

    They are ``offset + slope · (m - ½) + rate_power · logit m``, with a logit that goes on through
    0 and 1. First ``m`` is moderated: its distance from the base rate is multiplied by
    ``usual_std`` over its own deviation, so that a less certain mean counts for less.
    """

    offset: float = 0.0
    slope: float = 0.0
    rate_power: float = 1.0
    usual_std: float = 1.0

    @classmethod
    def fit(cls, held_out: Moments, rate: Tensor, y: Tensor) -> "Chance":
        """The chances of least log loss on the labels ``y``, which are smoothed as Platt's are."""
        ones, zeros, usual = y.sum(), (1 - y).sum(), float(held_out.std.mean())
        smoothed = torch.where(y > 0, (ones + 1) / (ones + 2), 1 / (zeros + 2))

        def loss(point: np.ndarray) -> float:
            logits = cls(*point)._replace(usual_std=usual).logits(held_out, rate)
            return float(binary_cross_entropy_with_logits(logits, smoothed))

        found = minimize(loss, cls()[:3], bounds=[(-30, 30), (0, 100), (0.01, 5)]).x
        return cls(*found.tolist())._replace(usual_std=usual)

    def logits(self, moments: Moments, rate: Tensor) -> Tensor:
        means = rate + (moments.mean - rate) * self.usual_std / moments.std.clamp_min(1e-150)
        as_rates = (means / _RATE_FLOOR).asinh() - ((1 - means) / _RATE_FLOOR).asinh()
        return self.offset + self.slope * (means - 0.5) + self.rate_power * as_rates


@dataclass(frozen=True, eq=False)
class Flag(Reals):
    """The regression is on 0 and 1. The target's mean is the calibrated chance of a 1.

    An interval runs from the least to the greatest value that it holds, so each end is 0 or 1.
    """

    metric, modelled, stored = "average_precision", "the score", ("chance",)
    skill_name, mean_needs_variance, has_outliers = "AUC", True, False

    chance: Chance = Chance()  # noqa: RUF009

    @staticmethod
    def accepts(y: Tensor) -> bool:
        return False  # a lone target of 0 and 1 is two classes

    def can_model(self, y: Tensor) -> bool:
        return bool(((y == 0) | (y == 1)).all())

    def _chances(self, moments: Moments) -> Tensor:
        own = self.chance.logits(moments, self.centre).sigmoid()
        return own if moments.dilution is None else own.lerp(self.centre, moments.dilution)

    def score(self, outputs: Tensor, y: Tensor) -> Tensor:
        scores = [self.point_scores(each, y)[self.metric] for each in outputs.reshape(-1, len(y))]
        return outputs.new_tensor(scores).reshape(outputs.shape[:-2])

    def skill(self, outputs: Tensor, y: Tensor) -> Tensor:
        return auc(outputs, y[:, None] == 1)[..., 0]

    def point_scores(self, outputs: Tensor, y: Tensor) -> Scores:
        area = float(self.skill(column := outputs.reshape(-1, 1), y))  # which refuses equal labels
        return {self.metric: float(average_precision(column, y[:, None] == 1)), "auc": area}

    def calibrated(self, held_out: Moments, y: Tensor, left_out: int, tuned: int) -> Self:
        return replace(self, chance=Chance.fit(held_out, self.centre, y.double()))

    def fitted_values(self) -> dict[str, float]:
        return self.chance._asdict()

    def widened(self, moments: Moments, doubts: Tensor, is_reached: Tensor) -> Moments:
        return replace(moments, dilution=0.99 * doubts)  # so that the order is kept

    def target_moments(self, moments: Moments) -> Moments:
        """The variance is that of a new label, and none of it is told apart as noise."""
        chances = self._chances(moments)
        return Moments(chances, *[chances * (1 - chances)] * 2)

    def best_guess(self, moments: Moments) -> Tensor:
        return self._chances(moments).round()

    def expected(self, moments: Moments) -> Tensor:
        return self._chances(moments)[:, None]

    def interval(self, moments: Moments, level: float) -> Intervals:
        chances = self._chances(moments)
        return (chances >= max(level, 0.5)).double(), (1 - chances < max(level, 0.5)).double()

    def log_losses(self, moments: Moments, y: Tensor) -> Tensor:
        return -(1 - self.doubts(moments, y)).clamp_min(1e-300).log()

    def rates(self, moments: Moments, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each occupied bin of chances: their mean, the share of ones, and its size."""
        return reliability(self._chances(moments), y)

    def scores(self, moments: Moments, y: Tensor) -> Scores:
        promised, observed, sizes = self.rates(moments, y)
        return self.point_scores(self._chances(moments), y) | {
            "nll": float(self.log_losses(moments, y).mean()),
            "calibration_error": float((promised - observed).abs() @ sizes.double() / len(y)),
            "coverage": self.coverage_and_size(self.interval(moments, 0.95), y)[0],
        }

    def doubts(self, moments: Moments, y: Tensor) -> Tensor:
        return (y - self._chances(moments)).abs()

    def _evidence(self, moments: Moments, y: Tensor) -> Tensor:
        """The log odds of each label. A rare value's rate is not held against it."""
        rates = 1 - (y - self.centre).abs()
        return (1 - self.doubts(moments, y)).logit(1e-15) - rates.logit(1e-15).clamp_max(0)

    def disagrees(self, moments: Moments, y: Tensor) -> Tensor:
        return self._evidence(moments, y) < math.log(_SUSPECT_BELOW)

    def suspicions(self, moments: Moments, y: Tensor) -> Tensor:
        """The deviations at which a real target would be as unlikely."""
        return -torch.special.ndtri(self._evidence(moments, y).sigmoid() / 2)

    def sized_on(self, moments: Moments, y: Tensor) -> Self:
        return replace(super().sized_on(moments, y), conformity_strata=y)

    def conformal_sets(self, moments: Moments, level: float) -> Intervals:
        """Zeros and ones are each covered on their own. The likelier value is always inside."""
        for_zero, for_one = thresholds(self.conformity, self.conformity_strata, 2, level)
        chances = self._chances(moments)
        return (chances > for_zero.clamp_min(0.5)).double(), (
            1 - chances <= for_one.clamp_min(0.5)
        ).double()

    def prediction_columns(self, moments: Moments, names: Sequence[str]) -> Columns:
        return {"probability": self._chances(moments)}

    def label_columns(self, y: Tensor, names: Sequence[str]) -> Columns:
        return {"given": pd.Series(y.numpy()).convert_dtypes().array}

    def network_moments(self, outputs: Tensor, y: Tensor) -> tuple[Self, Moments]:
        _, moments = super().network_moments(outputs, y)
        return self.calibrated(moments[: len(y)], y, 0, 0), moments
