"""Predictions with their uncertainty."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from gnn_limits.likelihoods.base import Columns, Likelihood, Moments, Scores
from gnn_limits.likelihoods.tails import Tails
from gnn_limits.runtime.checks import check_level


@dataclass(frozen=True)
class Prediction:
    """What a model says about some nodes.

    Attributes:
        mean: In the target's units, shaped like ``data.y[nodes]``. For classes, the regression on
            one-hot targets, of shape ``(nodes, classes)``. For one of several targets that is 0 or
            1, the chance of a 1.
        variance: The variance of a new observation, noise included. Shaped like ``mean``.
        latent_variance: The variance of the noise-free function. Both may be ``None``.
        probabilities: For classes, shape ``(nodes, classes)``. Otherwise ``None``.
        tails: The distribution of ``(y - mean) / std``, from which intervals and scores come. Each
            of several targets has its own, as in ``prediction[:, 0].tails``.
        conformity: The model's errors on held-out labels, from which conformal sets come.
    """

    mean: Tensor
    variance: Tensor | None
    latent_variance: Tensor | None
    probabilities: Tensor | None
    tails: Tails
    conformity: Tensor | None = field(repr=False)
    likelihood: Likelihood = field(repr=False)
    moments: Moments = field(repr=False)

    @classmethod
    def of(cls, likelihood: Likelihood, moments: Moments) -> Self:
        """The prediction that ``likelihood`` makes from the moments of its regression."""
        own = likelihood.target_moments(moments)
        shown = own.mean, own.variance, own.latent_variance, likelihood.probabilities(moments)
        return cls(*shown, likelihood.tails, likelihood.conformity, likelihood, moments)

    def __getitem__(self, index: Any) -> Self:
        """The prediction for some of the nodes or, as in ``[:, 0]``, for some of the targets."""
        names = "mean", "variance", "latent_variance", "probabilities"
        shown = {name: own[index] for name in names if (own := getattr(self, name)) is not None}
        some = replace(self, **shown, moments=self.moments[index])
        if not isinstance(index, tuple):
            return some
        likelihood = self.likelihood.of_outputs(index[1:])
        sizing = {"tails": likelihood.tails, "conformity": likelihood.conformity}
        return replace(some, likelihood=likelihood, **sizing)  # type: ignore[arg-type]

    def with_gaps(self, rows: Sequence[int]) -> Self:
        """The prediction with a row of NaN put in at each of these places."""
        is_known = torch.ones(len(self.mean) + len(rows), dtype=torch.bool)
        is_known[list(rows)] = False

        def spaced(values: Tensor) -> Tensor:
            gaps = values.new_full((len(is_known), *values.shape[1:]), torch.nan)
            return gaps.index_put((is_known,), values)

        return self.of(self.likelihood, self.moments.mapped(spaced))

    @property
    def median(self) -> Tensor:
        """The best single guess at a real target. It is the mean, unless the target is warped."""
        return self.likelihood.best_guess(self.moments)

    @property
    def std(self) -> Tensor:
        """The standard deviation of a new observation, shaped like ``mean``."""
        return Moments(self.mean, self.variance).std

    def interval(self, level: float = 0.95) -> tuple[Tensor, Tensor]:
        """The central interval that holds a new observation with probability ``level``."""
        check_level("level", level)
        return self.likelihood.interval(self.moments, level)

    def conformal(
        self, level: float = 0.9, *, held_out: "Prediction | None" = None, y: Tensor | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Sets of classes, or intervals, that hold this share of the labels, whatever the prior.

        Their size is set on the model's validation labels. If those are few, its training
        labels join them, each left out in turn. Each class is covered on its own.
        ``docs/decisions.md`` says what is guaranteed.

        Args:
            level: The share.
            held_out: To set the size on other labels, the same model's prediction for their nodes.
            y: Those labels.

        Returns:
            A mask of shape ``(nodes, classes)``, in which no row is empty, or ``(low, high)``.
        """
        if (held_out is None) != (y is None):
            raise ValueError("Pass both held_out, a prediction, and y, its nodes' labels.")
        likelihood = self.likelihood
        if held_out is not None and y is not None:
            likelihood = likelihood.sized_on(held_out.moments, held_out._checked(y))
        return likelihood.conformal_sets(self.moments, level)

    def doubts(self, y: Tensor) -> Tensor:
        """For each label in ``y``, how much this prediction speaks against it.

        That is the probability of all other classes, or the distance from the mean in deviations.
        """
        return self.likelihood.doubts(self.moments, self._checked(y))

    def scores(self, y: Tensor) -> Scores:
        """``accuracy`` or ``r2``, ``nll`` per target, ``calibration_error`` and ``coverage``.

        Coverage is that of 95% intervals, or of the fewest classes that hold 95% of the
        probability. The calibration error is the mean gap between promised and observed rates:
        over ten bins of the top class's probability, or over intervals from 5% to 95%.

        Real targets and ordered classes also get ``r2``, ``rmse`` and ``mae``, of the median.
        Classes also get ``macro_f1`` and, if two occur, their mean ``auc`` against the rest.
        Those with under half an even share of the labels get their mean ``average_precision``.
        Several targets get the means of ``scores_by_target``.
        """
        prediction, y = self._without_gaps(y)
        return self.likelihood.scores(prediction.moments, y)

    def scores_by_target(self, y: Tensor) -> dict[str, Scores]:
        """``scores`` for each of several targets, on the nodes that have it, by its name or number.

        A target of 0 and 1 gets ``average_precision`` and ``auc``. One whose labels are all equal
        is left out.
        """
        prediction, y = self._without_gaps(y)
        return self.likelihood.scores_by_target(prediction.moments, y)

    def _without_gaps(self, y: Tensor) -> tuple[Self, Tensor]:
        """The rows that have a prediction, and their checked labels."""
        if not (is_gap := self.mean.reshape(-1, self.likelihood.outputs).isnan().any(1)).any():
            return self, self._checked(y)
        y = torch.as_tensor(y)  # it may follow the table's rows, or the set's graphs
        return self[~is_gap]._without_gaps(y[~is_gap] if len(y) == len(is_gap) else y)

    def columns(self, classes: Sequence[str]) -> Columns:
        """The prediction's columns of ``predictions.csv``, given the names of any classes."""
        return self.likelihood.prediction_columns(self.moments, classes)

    def _checked(self, y: Tensor) -> Tensor:
        y, count = torch.as_tensor(y).detach().cpu(), len(self.mean)
        shape = count, *self.likelihood.label_shape
        if y.numel() != math.prod(shape) or not count:
            raise ValueError(
                f"This needs the {math.prod(shape)} targets of these nodes, not {y.numel()}."
            )
        checked = y.reshape(shape).to(self.likelihood.dtype)
        if self.likelihood.apart() and not y.is_floating_point():
            checked[checked < 0] = torch.nan
        if not (self.likelihood.has_label(checked) & y.reshape(count, -1).isfinite().any(1)).all():
            raise ValueError("Some of these nodes have no label. Take the labelled nodes only.")
        return checked
