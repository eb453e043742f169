"""Real targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from gnn_limits.likelihoods.base import Columns, Likelihood, Moments, Scores
from gnn_limits.likelihoods.conformal import threshold
from gnn_limits.likelihoods.tails import Tails

LEVELS = torch.linspace(0.05, 0.95, 19, dtype=torch.float64)  # of the intervals that are scored
_MISTAKES = 0.02  # a share of the labels
_MOST_DOUBT = 0.95  # at which a deviation is 20 times as large
Intervals = tuple[Tensor, Tensor]


@dataclass(frozen=True, eq=False)
class Reals(Likelihood):
    """Labels of shape ``(examples,)`` or ``(examples, 1)``. A network's may have more columns."""

    task, metric = "regression", "r2"
    dtype, gap = torch.float64, torch.nan
    needs_variance, calibration_labels = True, 2000
    constant_guess, conformal_noun, conformal_size = "mean", "interval", "are {:.3g} wide"
    modelled, has_outliers = "the prediction", True

    @staticmethod
    def accepts(y: Tensor) -> bool:
        return y.is_floating_point()

    @classmethod
    def read(cls, y: Tensor) -> tuple[Self, Tensor]:
        return cls(tuple(y.shape[1:])), y

    @staticmethod
    def has_label(y: Tensor) -> Tensor:
        return rows(y).isfinite().all(1)

    def table(self, y: Tensor) -> Tensor:
        return rows(y).double()

    def log_slopes(self, y: Tensor) -> Tensor:
        """The logarithm of the derivative of ``table``."""
        return torch.zeros_like(self.table(y))

    def score(self, outputs: Tensor, y: Tensor) -> Tensor:
        return r_squared(outputs, self.table(y))

    def point_scores(self, outputs: Tensor, y: Tensor) -> Scores:
        return error_scores(rows(self.back(outputs)), rows(y))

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

    def fitted_values(self) -> dict[str, Any]:
        values = {"tail_degrees": self.tails.degrees, "tail_scale": self.tails.scale}
        return {} if self.tails == Tails() else values

    def coverage(self, moments: Moments, y: Tensor) -> Tensor:
        """For each of ``LEVELS``, the share of the targets inside that central interval."""
        levels = self.tails.levels(self.errors(moments, y))
        return (levels.flatten() <= LEVELS[:, None]).double().mean(1)

    def widened(self, moments: Moments, doubts: Tensor, is_reached: Tensor) -> Moments:
        if moments.variance is None or moments.latent_variance is None:
            return moments
        gains = (1 - _MOST_DOUBT * doubts).reshape(-1, *[1] * len(self.shape)) ** -2
        more = (gains - 1) * moments.variance
        return Moments(moments.mean, moments.variance + more, moments.latent_variance + more)

    def _log_densities(self, moments: Moments, y: Tensor) -> Tensor:
        standard = self.tails.log_density(self.errors(moments, y))
        return rows(standard - moments.std.log()) + self.log_slopes(y)

    def log_losses(self, moments: Moments, y: Tensor) -> Tensor:
        """Where targets are not negative, a 0 stands for all below half the least other one.

        Its density would favour whichever scale is steepest there.
        """
        logs = self._log_densities(moments, y)
        if (y == 0).any() and y.max() > 0 and has_few_negatives(y):
            edge = torch.full_like(y, float(y[y > 0].min()) / 2)
            logs = logs.where(rows(y) != 0, rows(self.tails.log_below(self.errors(moments, edge))))
        return -logs.mean(1)

    def scores(self, moments: Moments, y: Tensor) -> Scores:
        coverage = self.coverage(moments, y)
        return self.point_scores(moments.mean, y) | {
            "nll": float(-self._log_densities(moments, y).mean()),
            "calibration_error": float((coverage - LEVELS).abs().mean()),
            "coverage": float(coverage[-1]),
        }

    def doubts(self, moments: Moments, y: Tensor) -> Tensor:
        return self.errors(moments, y).abs()

    def disagrees(self, moments: Moments, y: Tensor) -> Tensor:
        return rows(self.doubts(moments, y) > self.tails.reach(0.95)).any(1)

    def conformal_sets(self, moments: Moments, level: float) -> Intervals:
        return self.within(moments, threshold(self.conformity, level))

    def coverage_and_size(self, sets: Intervals, y: Tensor) -> tuple[float, float]:
        low, high = sets
        return float(((low <= y) & (y <= high)).double().mean()), float((high - low).mean())

    def outputs_in_words(self, mean: Tensor, names: Sequence[str]) -> dict[int, str]:
        return {0: self.modelled}

    def prediction_columns(self, moments: Moments, names: Sequence[str]) -> Columns:
        if moments.variance is None:
            return _by_target(prediction=self.best_guess(moments))
        low, high = self.interval(moments, 0.95)
        median, std = self.best_guess(moments), self.target_moments(moments).std
        return _by_target(prediction=median, std=std, low=low, high=high)

    def label_columns(self, y: Tensor, names: Sequence[str]) -> Columns:
        columns = _by_target(given=y).items()  # by way of text, so that float32 gains no digits
        return {name: own.numpy().astype(str).astype(float) for name, own in columns}

    def conformal_columns(self, sets: Intervals, names: Sequence[str]) -> Columns:
        return _by_target(conformal_low=sets[0], conformal_high=sets[1])

    @staticmethod
    def network_units(y: Tensor) -> tuple[float, float]:
        return float(_whole(y).double().mean()), float(y.double().std(correction=0)) or 1.0

    @staticmethod
    def network_labels(y: Tensor, outputs: Tensor, names: Sequence[str]) -> Tensor:
        return _whole(y).to(outputs).reshape(outputs.shape)

    def network_moments(self, outputs: Tensor, y: Tensor) -> tuple[Self, Moments]:
        variance = (outputs[: len(y)] - self.table(y)).square().mean(0).expand_as(outputs)
        return self, Moments(self.shaped(outputs), self.shaped(variance))

    def network_columns(self, outputs: Tensor, names: Sequence[str], loss: str) -> Columns:
        return _by_target(prediction=outputs)


def _whole(y: Tensor) -> Tensor:
    if y.isnan().any():
        raise ValueError("A network needs all targets of each example. Fill the gaps, or use gp.")
    return y


def has_few_negatives(y: Tensor) -> bool:
    """Whether so few targets are negative that they may be mistakes."""
    return int((y < 0).sum()) <= max(_MISTAKES * y.numel(), 1)


def error_scores(predicted: Tensor, y: Tensor) -> Scores:
    """R², and the root mean square and the mean absolute error, each a mean over the targets."""
    return {
        "r2": float(r_squared(predicted, y)),
        "rmse": float((predicted - y).square().mean(0).sqrt().mean()),
        "mae": float((predicted - y).abs().mean()),
    }


def rows(values: Tensor) -> Tensor:
    """``values`` with the shape ``(examples, targets)``, even for a single target."""
    return values if values.ndim > 1 else values[:, None]


def r_squared(outputs: Tensor, y: Tensor) -> Tensor:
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
        targets = rows(table).T
        columns |= {name + f"_{i}" * (len(targets) > 1): t for i, t in enumerate(targets)}
    return columns
