"""Predictions with their uncertainty."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from gnn_limits.gp import scores
from gnn_limits.gp.conformal import CannotCover, Conformity
from gnn_limits.gp.logarithms import Logarithm
from gnn_limits.gp.tails import Tails
from gnn_limits.runtime.checks import check_level


@dataclass(frozen=True)
class Prediction:
    """What a model says about some nodes.

    Attributes:
        mean: In the target's units, shaped like ``data.y[nodes]``. For classes, the regression on
            one-hot targets, of shape ``(nodes, classes)``.
        variance: Of a new observation under the GP, noise included. Shaped like ``mean``.
        latent_variance: Of the noise-free function. Both are ``None`` if they were not asked for.
        probabilities: For classes, shape ``(nodes, classes)``. Otherwise ``None``.
        tails: The distribution of ``(y - mean) / std``, from which intervals and scores come.
        conformity: The model's errors on held-out labels, from which conformal sets come.
    """

    mean: Tensor
    variance: Tensor | None
    latent_variance: Tensor | None
    probabilities: Tensor | None = None
    tails: Tails = field(default=Tails(), kw_only=True)
    conformity: Conformity | None = field(default=None, kw_only=True, repr=False)

    def __getitem__(self, index: Any) -> "Prediction":
        """The same for some of the nodes."""
        per_node = (k for k, v in vars(self).items() if isinstance(v, Tensor | Prediction))
        return replace(self, **{name: getattr(self, name)[index] for name in per_node})

    @property
    def median(self) -> Tensor:
        """The best single guess at a real target. It is the mean, except under ``log_target``."""
        return self.mean

    @property
    def std(self) -> Tensor:
        """The standard deviation of a new observation, shaped like ``mean``."""
        if self.variance is None:
            raise ValueError("This prediction has means only. Predict with variance=True.")
        return self.variance.sqrt()

    def interval(self, level: float = 0.95) -> tuple[Tensor, Tensor]:
        """The central interval that holds a new observation with probability ``level``."""
        check_level("level", level)
        return self._within(self.tails.reach(level))

    def _within(self, deviations: Tensor | float) -> tuple[Tensor, Tensor]:
        return self.mean - deviations * self.std, self.mean + deviations * self.std

    def conformal(
        self, level: float = 0.9, *, held_out: "Prediction | None" = None, y: Tensor | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Sets of classes, or intervals, that hold this share of the labels, whatever the prior.

        Their size is set on the model's validation labels. With fewer than 100, its training
        labels join them, each left out in turn. ``docs/decisions.md`` says what is guaranteed.

        Args:
            level: The share.
            held_out: To set the size on other labels, the same model's prediction for their nodes.
            y: Those labels.

        Returns:
            A mask of shape ``(nodes, classes)``, in which no row is empty, or ``(low, high)``.
        """
        if (held_out is None) != (y is None):
            raise ValueError("Pass both held_out, a prediction, and y, its nodes' labels.")
        conformity = Conformity.of(held_out, y) if held_out and y is not None else self.conformity
        if conformity is None:
            raise CannotCover(
                "This model is from an earlier release, and holds no errors to set conformal sizes "
                "on. Fit it again, or in Python pass held_out and y."
            )
        threshold = conformity.threshold(level)
        if self.probabilities is None:
            return self._within(threshold)
        is_likely = 1 - self.probabilities <= threshold
        return is_likely.scatter(-1, self.probabilities.argmax(-1, keepdim=True), True)

    def doubts(self, y: Tensor) -> Tensor:
        """For each label in ``y``, how much this prediction speaks against it.

        That is the probability of all other classes, or the distance from the mean in deviations.
        """
        y = self._checked(y)
        if self.probabilities is None:
            return (y - self.mean).abs() / self.std
        return 1 - scores.with_classes_of(y, self.probabilities).gather(1, y[:, None])[:, 0]

    def scores(self, y: Tensor) -> dict[str, float]:
        """``accuracy`` or ``r2``, ``nll`` per target, ``calibration_error`` and ``coverage``.

        Coverage is that of 95% intervals, or of the fewest classes that hold 95% of the
        probability. The calibration error is the mean gap between promised and observed rates:
        over ten bins of the top class's probability, or over intervals from 5% to 95%.

        Classes also get ``macro_f1`` and, if two occur, their mean ``auc`` against the rest.
        """
        y = self._checked(y)
        if self.probabilities is not None:
            return scores.class_scores(self.probabilities, y)
        return scores.real_scores(self.median, y, *self._surprise(y))

    def _checked(self, y: Tensor) -> Tensor:
        """The labels of these nodes: a vector of classes, or numbers in the shape of ``mean``."""
        y = torch.as_tensor(y).detach().cpu()
        count = len(self.mean) if self.probabilities is not None else self.mean.numel()
        if y.numel() != count or not count:
            raise ValueError(f"This needs the {count} targets of these nodes, not {y.numel()}.")
        if not y.isfinite().all():
            raise ValueError("Some targets are not finite. Take the labelled nodes only.")
        if self.probabilities is None:
            return y.double().reshape(self.mean.shape)
        if y.min() < 0:
            raise ValueError("Some targets are negative. Take the labelled nodes only.")
        return y.flatten().long()

    def _surprise(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """For each target: the level of the interval that ends there, and its log density."""
        errors = (y - self.mean) / self.std
        return self.tails.levels(errors), self.tails.log_density(errors) - self.std.log()


@dataclass(frozen=True, kw_only=True)
class LogPrediction(Prediction):
    """Of a target that is modelled in logarithms. Its moments are a log-normal's.

    Attributes:
        of_logs: The prediction of the logarithms.
    """

    of_logs: Prediction
    logarithm: Logarithm

    @classmethod
    def of(cls, logs: Prediction, logarithm: Logarithm) -> "LogPrediction":
        """The prediction of the targets, from one of their logarithms that has variances."""
        assert logs.latent_variance is not None
        mean, variance = logarithm.moments(logs.mean, logs.std.square())
        noise = logs.std.square() - logs.latent_variance
        _, latent = logarithm.moments(logs.mean + noise / 2, logs.latent_variance)
        return cls(
            mean, variance, latent, of_logs=logs, logarithm=logarithm, conformity=logs.conformity
        )

    @property
    def median(self) -> Tensor:
        """Unlike the mean, it does not grow without bound with a node's uncertainty."""
        return self.logarithm.back(self.of_logs.mean)

    def interval(self, level: float = 0.95) -> tuple[Tensor, Tensor]:
        low, high = map(self.logarithm.back, self.of_logs.interval(level))
        return low, high

    def _within(self, deviations: Tensor | float) -> tuple[Tensor, Tensor]:
        low, high = map(self.logarithm.back, self.of_logs._within(deviations))
        return low, high

    def doubts(self, y: Tensor) -> Tensor:
        return self.of_logs.doubts(self.logarithm.forward(self._checked(y)))

    def scores(self, y: Tensor) -> dict[str, float]:
        """Also ``log_r2``, that of the logarithms, which the few largest targets do not decide."""
        own = super().scores(y)
        return own | {"log_r2": self.of_logs.scores(self.logarithm.forward(y))["r2"]}

    def _surprise(self, y: Tensor) -> tuple[Tensor, Tensor]:
        levels, log_densities = self.of_logs._surprise(logs := self.logarithm.forward(y))
        return levels, log_densities - logs


def concatenated(predictions: Sequence[Prediction]) -> Prediction:
    """One model's predictions for several lists of nodes, one after another."""
    joined: dict[str, Any] = {}
    for name, value in vars(predictions[0]).items():
        if isinstance(value, Tensor | Prediction):
            join: Any = torch.cat if isinstance(value, Tensor) else concatenated
            joined[name] = join([getattr(prediction, name) for prediction in predictions])
    return replace(predictions[0], **joined)
