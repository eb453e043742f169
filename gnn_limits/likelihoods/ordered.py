"""Classes that are whole numbers in order, such as counts and ratings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from gnn_limits.likelihoods.base import Moments, Scores
from gnn_limits.likelihoods.classes import Classes
from gnn_limits.likelihoods.minimize import minimize
from gnn_limits.likelihoods.reals import error_scores, r_squared

_LEAST_RATE = 1e-4  # for a class that no training label has
_LAPSES = 0.01  # the share of labels that are taken to be drawn at the base rates


class Probit(NamedTuple):
    """``P(y ≤ k) = Φ(stretch · cut_k - gain · mean)``. With no signal, those are the base rates."""

    stretch: float = 1.0
    gain: float = 1.0


@dataclass(frozen=True, eq=False)
class Ordered(Classes):
    """An ordered probit. Each class is a stretch of a standard normal, as wide as its rate asks.

    The one-hot regression is linear, so it also gives the regression on those stretches' means.

    Attributes:
        values: The number that each class stands for.
    """

    stored, least_gain, scale_words = ("probit",), 0.02, "as numbers in order"
    skill_name = "R²"

    probit: Probit = Probit()  # noqa: RUF009
    values: tuple[float, ...] = ()

    def named(self, classes: Sequence[str]) -> Self:
        try:
            return replace(self, values=tuple(map(float, classes)))
        except ValueError as error:
            raise ValueError(
                f"The model's classes are numbers in order, and a label is none ({error}). Correct "
                "it, or fit again."
            ) from None

    def _stretches(self) -> tuple[Tensor, Tensor, Tensor]:
        """The classes in rising order, the cuts between them, and each class's mean."""
        order = torch.tensor(self.values[: self.outputs]).argsort()
        rates = (self.centre + _LEAST_RATE)[order] / (self.centre + _LEAST_RATE).sum()
        cuts = torch.special.ndtri(rates.cumsum(0)[:-1])
        densities = pad(torch.distributions.Normal(0, 1).log_prob(cuts).exp(), (1, 1))
        return order, cuts, (-densities.diff() / rates)[order.argsort()]

    def skill(self, outputs: Tensor, y: Tensor) -> Tensor:
        """R², where each class stands for the mean of its stretch."""
        means = self._stretches()[2][:, None]
        return r_squared(outputs @ means, means[y])

    def loss(self, outputs: Tensor, y: Tensor, sharpness: Any = None) -> Tensor:
        means = self._stretches()[2]
        return len(y) / 2 * ((outputs @ means - means[y]).square().mean(-1) + 1e-16).log()

    def calibrated_loss(self, outputs: Tensor, y: Tensor) -> float:
        return float(self.loss(outputs, y))

    def calibrated(self, held_out: Moments, y: Tensor, left_out: int, tuned: int) -> Self:
        def at(point: np.ndarray) -> Any:
            return replace(self, probit=Probit(*np.exp(point).tolist()))

        found = minimize(
            lambda point: float(at(point).log_losses(held_out, y).mean()),
            [0.0, 0.0],
            bounds=[(-1, 3), (-6, 4)],
        )
        return at(found.x)

    def fitted_values(self) -> dict[str, float]:
        return self.probit._asdict()

    def undiluted(self, scores: Tensor) -> Tensor:
        (order, cuts, means), (stretch, gain) = self._stretches(), self.probit
        below = torch.special.ndtr(stretch * cuts - gain * (scores @ means)[:, None])
        chances = pad(pad(below, (1, 0)), (0, 1), value=1).diff()[:, order.argsort()]
        return chances.lerp(
            (self.centre + _LEAST_RATE) / (self.centre + _LEAST_RATE).sum(), _LAPSES
        )

    def _medians(self, probabilities: Tensor) -> Tensor:
        order = torch.tensor(self.values[: probabilities.shape[1]]).argsort()
        return order[(probabilities[:, order].cumsum(1) < 0.5).sum(1).clamp_max(len(order) - 1)]

    def suspicions(self, moments: Moments, y: Tensor) -> Tensor:
        """The level of the central interval that just reaches each label."""
        values, probabilities = torch.tensor(self.values), self.probabilities(moments)
        known, own = values[: self.outputs], values[y.clamp_max(len(values) - 1), None]
        tails = [(probabilities * side).sum(1) for side in (known <= own, known >= own)]
        return (1 - 2 * torch.minimum(*tails)).clamp_min(0)

    def disagrees(self, moments: Moments, y: Tensor) -> Tensor:
        return self.suspicions(moments, y) > 0.95

    def _error_scores(self, probabilities: Tensor, y: Tensor) -> Scores:
        if max(int(y.max()) + 1, probabilities.shape[1]) > len(self.values) or (y == y[0]).all():
            return {}
        values = torch.tensor(self.values, dtype=torch.float64)[:, None]
        return error_scores(values[self._medians(probabilities)], values[y])

    def point_scores(self, outputs: Tensor, y: Tensor) -> Scores:
        return super().point_scores(outputs, y) | self._error_scores(outputs, y)

    def scores(self, moments: Moments, y: Tensor) -> Scores:
        return super().scores(moments, y) | self._error_scores(self.probabilities(moments), y)

    def predicted(self, moments: Moments) -> Tensor:
        """The median class."""
        return self._medians(self.probabilities(moments))
