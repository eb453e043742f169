"""Targets that are negative only by mistake, modelled by their logarithms or their roots."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from gnn_limits.likelihoods.base import Moments, Scores
from gnn_limits.likelihoods.reals import Reals, has_few_negatives, rows


class Offset(NamedTuple):
    """What is added to a target before it is warped, so that it may be 0."""

    shift: float = 1.0


@dataclass(frozen=True, eq=False)
class Warped(Reals):
    """The regression is on a rising function of ``y + shift``, which goes on in a line below 0."""

    mean_needs_variance, least_gain = True, 0.15
    stored = "tails", "offset"

    offset: Offset = Offset()  # noqa: RUF009

    @classmethod
    def suited_to(cls, y: Tensor) -> Self:
        """The likelihood for labels like ``y``, whose shift is half the least positive one."""
        shift = float(y[y > 0].min()) / 2 if (y > 0).any() else 1.0
        return cls(tuple(y.shape[1:]), offset=Offset(shift))

    @staticmethod
    @abstractmethod
    def warp(shifted: Tensor) -> tuple[Tensor, Tensor]:
        """The function's values, and its slopes."""

    def can_model(self, y: Tensor) -> bool:
        return has_few_negatives(y)

    def table(self, y: Tensor) -> Tensor:
        values, slopes = self.warp((y := super().table(y)).clamp_min(0) + self.offset.shift)
        return values + slopes * y.clamp_max(0)

    def log_slopes(self, y: Tensor) -> Tensor:
        return self.warp(super().table(y).clamp_min(0) + self.offset.shift)[1].log()


@dataclass(frozen=True, eq=False)
class LogReals(Warped):
    """Logarithms, so that the target's moments are a log-normal's.

    ``log_r2`` is the R² of the logarithms, which the few largest targets do not decide.
    """

    metric, modelled, scale_words = "log_r2", "the predicted logarithm", "by its logarithm"
    skill_name = "R² of logarithms"

    @staticmethod
    def warp(shifted: Tensor) -> tuple[Tensor, Tensor]:
        return shifted.log(), 1 / shifted

    def back(self, outputs: Tensor) -> Tensor:
        return (outputs.exp() - self.offset.shift).clamp_min(0)

    def target_moments(self, moments: Moments) -> Moments:
        assert moments.latent_variance is not None
        log_mean = moments.mean + (variance := moments.std.square()) / 2
        gains = (torch.expm1(each) for each in (variance, moments.latent_variance))
        return Moments(self.back(log_mean), *(gain * (2 * log_mean).exp() for gain in gains))

    def point_scores(self, outputs: Tensor, y: Tensor) -> Scores:
        return super().point_scores(outputs, y) | {"log_r2": float(self.score(rows(outputs), y))}


@dataclass(frozen=True, eq=False)
class RootReals(Warped):
    """Square roots, which suit counts."""

    modelled, scale_words = "the predicted root", "by its square root"
    skill_name = "R² of roots"

    @staticmethod
    def warp(shifted: Tensor) -> tuple[Tensor, Tensor]:
        return shifted.sqrt(), shifted.rsqrt() / 2

    def back(self, outputs: Tensor) -> Tensor:
        return (outputs.clamp_min(0).square() - self.offset.shift).clamp_min(0)

    def target_moments(self, moments: Moments) -> Moments:
        assert moments.latent_variance is not None
        square, variances = moments.mean.square(), (moments.std.square(), moments.latent_variance)
        mean = self.back((square + variances[0]).sqrt())
        return Moments(mean, *(2 * each * (2 * square + each) for each in variances))
