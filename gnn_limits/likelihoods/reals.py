"""Real targets, as they are or in logarithms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from gnn_limits.likelihoods.base import Columns, Likelihood, Moments, Scores
from gnn_limits.likelihoods.tails import Tails

LEVELS = torch.linspace(0.05, 0.95, 19, dtype=torch.float64)  # of the intervals that are scored
_SKEWED_ABOVE = 2.0
Intervals = tuple[Tensor, Tensor]


@dataclass(frozen=True, eq=False)
class Reals(Likelihood):
    """Labels of shape ``(examples,)`` or ``(examples, targets)``. Each target is an output."""

    task, metric = "regression", "r2"
    dtype, gap = torch.float64, torch.nan
    needs_variance, calibration_labels = True, 2000
    constant_guess, conformal_noun, conformal_size = "mean", "interval", "are {:.3g} wide"
    modelled = "the prediction"

    @staticmethod
    def accepts(y: Tensor) -> bool:
        return y.is_floating_point()

    @classmethod
    def read(cls, y: Tensor) -> tuple[Self, Tensor]:
        return cls(tuple(y.shape[1:])), y

    @staticmethod
    def has_label(y: Tensor) -> Tensor:
        return _rows(y).isfinite().all(1)

    def table(self, y: Tensor) -> Tensor:
        return _rows(y).double()

    def in_logarithms(self, y: Tensor) -> Likelihood:
        shift = float(y[y > 0].min()) / 2 if (y > 0).any() else 1.0
        return LogReals(self.shape, logarithm=Logarithm(shift))

    def suits_logarithms(self, y: Tensor) -> bool:
        if (y < 0).any() or not self.can_score(y):
            return False
        plain, logs = (stats.skew(each.table(y).numpy()) for each in (self, self.in_logarithms(y)))
        return bool((plain > _SKEWED_ABOVE).all() and (abs(logs) < plain / 2).all())

    def score(self, outputs: Tensor, y: Tensor) -> Tensor:
        return _r_squared(outputs, self.table(y))

    def can_score(self, y: Tensor) -> bool:
        return super().can_score(y) and bool((y != y[0]).any(0).all())

    def loss(self, outputs: Tensor, y: Tensor, sharpness: Any = None) -> Tensor:
        errors = ((outputs - self.table(y)) / self.spread).square().mean((-2, -1))
        return len(y) / 2 * (errors + torch.finfo(errors.dtype).eps).log()

    def errors(self, moments: Moments, y: Tensor) -> Tensor:
        """The distance of each target from its mean, in standard deviations."""
        return (self.shaped(self.table(y)) - moments.mean) / moments.std

    def calibrated(self, held_out: Moments, y: Tensor, left_out: int, tuned: int) -> Self:
        return replace(self, tails=Tails.fit(self.errors(held_out, y)[:left_out], tuned))

    def fitted_values(self) -> dict[str, float]:
        values = {"tail_degrees": self.tails.degrees, "tail_scale": self.tails.scale}
        return {} if self.tails == Tails() else values

    def coverage(self, moments: Moments, y: Tensor) -> Tensor:
        """For each of ``LEVELS``, the share of the targets inside that central interval."""
        levels = self.tails.levels(self.errors(moments, y))
        return (levels.flatten() <= LEVELS[:, None]).double().mean(1)

    def scores(self, moments: Moments, y: Tensor) -> Scores:
        log_densities = self.tails.log_density(self.errors(moments, y)) - moments.std.log()
        coverage = self.coverage(moments, y)
        return {
            "r2": float(_r_squared(_rows(self.back(moments.mean)), _rows(y))),
            "nll": float(-log_densities.mean()),
            "calibration_error": float((coverage - LEVELS).abs().mean()),
            "coverage": float(coverage[-1]),
        }

    def doubts(self, moments: Moments, y: Tensor) -> Tensor:
        return self.errors(moments, y).abs()

    def disagrees(self, moments: Moments, y: Tensor) -> Tensor:
        return _rows(self.doubts(moments, y) > self.tails.reach(0.95)).any(1)

    def conformal_sets(self, moments: Moments, threshold: Tensor) -> Intervals:
        return self.within(moments, threshold)

    def coverage_and_size(self, sets: Intervals, y: Tensor) -> tuple[float, float]:
        low, high = sets
        return float(((low <= y) & (y <= high)).double().mean()), float((high - low).mean())

    def outputs_in_words(self, mean: Tensor, names: Sequence[str]) -> dict[int, str]:
        return {k: self.modelled + f" of target {k}" * (len(mean) > 1) for k in range(len(mean))}

    def prediction_columns(self, moments: Moments, names: Sequence[str]) -> Columns:
        low, high = self.within(moments, self.tails.reach(0.95))
        median, std = self.back(moments.mean), self.target_moments(moments).std
        return _by_target(prediction=median, std=std, low=low, high=high)

    def label_columns(self, y: Tensor, names: Sequence[str]) -> Columns:
        columns = _by_target(given=y).items()  # in their own dtype, which prints the digits given
        return {name: np.where(own.isnan(), "", own.numpy().astype(str)) for name, own in columns}

    def conformal_columns(self, sets: Intervals, names: Sequence[str]) -> Columns:
        return _by_target(conformal_low=sets[0], conformal_high=sets[1])

    @staticmethod
    def network_units(y: Tensor) -> tuple[float, float]:
        return float(y.double().mean()), float(y.double().std(correction=0)) or 1.0

    @staticmethod
    def network_labels(y: Tensor, outputs: Tensor, names: Sequence[str]) -> Tensor:
        return y.to(outputs).reshape(outputs.shape)

    def network_moments(self, outputs: Tensor, y: Tensor) -> tuple[Self, Moments]:
        variance = (outputs[: len(y)] - self.table(y)).square().mean(0).expand_as(outputs)
        return self, Moments(self.shaped(outputs), self.shaped(variance))

    def network_columns(self, outputs: Tensor, names: Sequence[str], loss: str) -> Columns:
        return _by_target(prediction=outputs)


class Logarithm(NamedTuple):
    """``log(y + shift)``. The shift lets a target be 0."""

    shift: float = 1.0


@dataclass(frozen=True, eq=False)
class LogReals(Reals):
    """Targets that are never negative, modelled in logarithms. Their moments are a log-normal's.

    ``log_r2`` is the R² of the logarithms, which the few largest targets do not decide.
    """

    metric, mean_needs_variance = "log_r2", True
    modelled = "the predicted logarithm"
    stored = "tails", "logarithm"

    logarithm: Logarithm = Logarithm()  # noqa: RUF009

    def table(self, y: Tensor) -> Tensor:
        if (y < 0).any():
            raise ValueError(
                f"A target of {float(y[y < 0][0]):g} has no logarithm. Leave out log_target, or "
                "--log-target."
            )
        return (super().table(y) + self.logarithm.shift).log()

    def back(self, outputs: Tensor) -> Tensor:
        return (outputs.exp() - self.logarithm.shift).clamp_min(0)

    def target_moments(self, moments: Moments) -> Moments:
        assert moments.latent_variance is not None
        log_mean = moments.mean + (variance := moments.std.square()) / 2
        gains = (torch.expm1(each) for each in (variance, moments.latent_variance))
        return Moments(self.back(log_mean), *(gain * (2 * log_mean).exp() for gain in gains))

    def scores(self, moments: Moments, y: Tensor) -> Scores:
        scores = super().scores(moments, y) | self.point_scores(_rows(moments.mean), y)
        scores["nll"] += float(self.table(y).mean())  # the Jacobian of the logarithm
        return scores


def _rows(values: Tensor) -> Tensor:
    """``values`` with the shape ``(examples, targets)``, even for a single target."""
    return values if values.ndim > 1 else values[:, None]


def _r_squared(outputs: Tensor, y: Tensor) -> Tensor:
    """R² of outputs shaped ``(..., examples, targets)``, averaged over the targets."""
    spread = (y - y.mean(0)).square().sum(0)
    if not spread.all():
        raise ValueError(
            f"R² is undefined: the {len(y)} scored targets do not differ. Label more nodes."
        )
    return (1 - (outputs - y).square().sum(-2) / spread).mean(-1)


def _by_target(**tables: Tensor) -> Columns:
    """A column for each target of each table. With several targets, the names end in a number."""
    columns: Columns = {}
    for name, table in tables.items():
        targets = _rows(table).T
        columns |= {name + f"_{i}" * (len(targets) > 1): t for i, t in enumerate(targets)}
    return columns
