"""What a kind of target has to define.

A model regresses on a table with a column for each of its *outputs*, such as one-hot classes. The
likelihood turns labels into that table, and the regression's moments into a prediction.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from gnn_limits.likelihoods.tails import Tails

Columns = dict[str, Any]  # of a table that is written: tensors or arrays, by their headers
Scores = dict[str, float]


@dataclass(frozen=True)
class Moments:
    """A regression's mean at some examples, and any variances: with the noise, and without it.

    Attributes:
        dilution: The weight of the base rates in each example's probabilities.
        draws: In a sample, how often each is drawn if its label is 0, over how often if that is 1.
        pilot: The logarithm of a first guess at each one's chance, by which that sample was drawn.
    """

    mean: Tensor
    variance: Tensor | None = None
    latent_variance: Tensor | None = None
    dilution: Tensor | None = None
    draws: Tensor | None = None
    pilot: Tensor | None = None

    def __getitem__(self, index: Any) -> Moments:
        return self.mapped(lambda each: each[index])

    def mapped(self, function: Callable[[Tensor], Tensor]) -> Moments:
        return Moments(**{k: function(each) for k, each in vars(self).items() if each is not None})

    def followed_by(self, other: Moments) -> Moments:
        """The moments of these examples and then the others. Variances need to be in both."""
        pairs = {name: (own, getattr(other, name)) for name, own in vars(self).items()}
        return Moments(
            **{
                k: torch.cat([a, b])
                for k, (a, b) in pairs.items()
                if a is not None and b is not None
            }
        )

    @staticmethod
    def side_by_side(each: Sequence[Moments]) -> Moments:
        """The moments of several targets from each one's. Variances need to be in all."""
        if any(own.dilution is not None for own in each):
            each = [replace(m, dilution=0 * m.mean) if m.dilution is None else m for m in each]
        columns: dict[str, Any] = {name: [vars(m)[name] for m in each] for name in vars(each[0])}
        whole = {k: own for k, own in columns.items() if all(c is not None for c in own)}
        return Moments(**{name: torch.stack(own, 1) for name, own in whole.items()})

    @property
    def std(self) -> Tensor:
        if self.variance is None:
            raise ValueError("This prediction has means only. Predict with variance=True.")
        return self.variance.sqrt()


@dataclass(frozen=True, eq=False)
class Likelihood(ABC):
    """A kind of target, with what a model has fitted of it. ``y`` has a row for each example.

    Attributes:
        task: Its name in ``--task``.
        metric, skill_name: The names of ``score`` and of ``skill``.
        dtype, gap: The type of ``y``, and what it holds where there is no label.
        losses: The losses that a network may train with, the default first.
        needs_variance: Whether its uncertainty comes from the GP's variances, which take time.
        mean_needs_variance: Whether even the target's mean does.
        has_outliers: What ``may_be_off`` holds for each output.
        least_gain: The nats a label by which it has to beat the plain likelihood to be chosen.
        scale_words: How it models the target, if that is not as it stands.
        calibration_labels: The most validation labels that ``calibrated`` is given.
        constant_guess: The name of the baseline that guesses the same for all examples.
        conformal_noun, conformal_size: What a conformal set is called, and words for its size.
        stored: The fields that a model file holds. Each is a named tuple of numbers.
        shape: The shape of one example's prediction.
        centre, spread: The GP regresses on ``(table(y) - centre) / spread``.
        tails: The distribution of the regression's errors, in standard deviations.
        conformity: ``nonconformity`` of each held-out label, which sizes conformal sets.
        conformity_strata: The stratum of each of those labels, if each is covered on its own.
    """

    task: ClassVar[str]
    metric: ClassVar[str]
    skill_name: ClassVar[str] = "R²"
    dtype: ClassVar[torch.dtype]
    gap: ClassVar[float]
    losses: ClassVar[tuple[str, ...]] = "mse", "half_sse"
    needs_variance: ClassVar[bool]
    mean_needs_variance: ClassVar[bool] = False
    has_outliers: ClassVar[bool] = False
    least_gain: ClassVar[float] = 0.0
    scale_words: ClassVar[str] = ""
    calibration_labels: ClassVar[int]
    constant_guess: ClassVar[str]
    conformal_noun: ClassVar[str]
    conformal_size: ClassVar[str]
    stored: ClassVar[tuple[str, ...]] = ("tails",)

    shape: tuple[int, ...]
    centre: Tensor = torch.zeros(())  # noqa: RUF009
    spread: Tensor = torch.ones(())  # noqa: RUF009
    tails: Tails = Tails()  # noqa: RUF009
    conformity: Tensor | None = None
    conformity_strata: Tensor | None = None

    # Labels

    @staticmethod
    @abstractmethod
    def accepts(y: Tensor) -> bool:
        """Whether a tensor of labels is of this kind."""

    @classmethod
    @abstractmethod
    def read(cls, y: Tensor) -> tuple[Self, Tensor]:
        """The likelihood of a user's labels, and those labels in the shape that it expects."""

    @staticmethod
    @abstractmethod
    def has_label(y: Tensor) -> Tensor:
        """A mask of the rows of ``y`` that hold a label."""

    @property
    def label_shape(self) -> tuple[int, ...]:
        """The shape of one example's label."""
        return self.shape

    @staticmethod
    def strata(y: Tensor) -> np.ndarray:
        """A group for each example. A drawn split holds each group in proportion."""
        return np.zeros(len(y), int)

    def class_names(self, known: Sequence[str]) -> list[str]:
        """The name of each output that is a class: as ``known`` has it, or else its number."""
        return []

    def named(self, classes: Sequence[str]) -> Self:
        """The likelihood of labels whose classes, or several targets, have these names."""
        return self

    def apart(self) -> Mapping[str, Likelihood]:
        """The likelihood of each of several targets, by its name. For a single one it is empty."""
        return {}

    def joined(self, members: Sequence[Any]) -> Self:
        """The inverse of ``apart``, with other likelihoods for the targets."""
        return self

    def of_outputs(self, index: Any) -> Likelihood:
        """The likelihood of the outputs that ``index`` picks."""
        return replace(self, shape=tuple(torch.empty(self.shape)[index].shape))

    def can_model(self, y: Tensor) -> bool:
        """Whether the labels ``y`` are among those that it can predict."""
        return True

    def placed(self, y: Tensor, ids: np.ndarray, count: int) -> Tensor:
        """The labels of ``count`` examples: ``y`` at ``ids``, and gaps elsewhere."""
        return y.new_full((count, *y.shape[1:]), self.gap).index_put_((torch.tensor(ids),), y)

    # The regression

    @property
    def outputs(self) -> int:
        return math.prod(self.shape)

    @abstractmethod
    def table(self, y: Tensor) -> Tensor:
        """The labels as regression targets, in float64 and of shape ``(examples, outputs)``."""

    def covering(self, y: Tensor) -> Self:
        """The likelihood whose outputs can stand for the labels ``y``, and no further ones."""
        return self

    def standardised_on(self, y: Tensor) -> Self:
        """The likelihood whose ``centre`` and ``spread`` are those of the labels ``y``."""
        centre = (table := self.table(y)).mean(0)
        variances = self._pooled((table - centre).square().mean(0))
        return replace(self, centre=centre, spread=variances.where(variances > 0, 1).sqrt())

    def _pooled(self, variances: Tensor) -> Tensor:
        return variances

    @property
    def variance_units(self) -> Tensor:
        """For each output, what a standardised variance of 1 is in the units of ``table``."""
        return self.spread.square()

    @property
    def may_be_off(self) -> Tensor:
        """A mask of the outputs in which a label can lie so far off that it has to be amended."""
        return torch.full((self.outputs,), self.has_outliers)

    def standard(self, y: Tensor) -> Tensor:
        """``table(y)``, centred and scaled."""
        return (self.table(y) - self.centre) / self.spread

    def restored(self, standard: Tensor) -> Tensor:
        """Standardised outputs, of shape ``(..., outputs)``, in the units of ``table``."""
        return standard * self.spread + self.centre

    def shaped(self, outputs: Tensor) -> Tensor:
        """Outputs with ``shape`` in the place of their last axis."""
        return outputs.reshape(outputs.shape[:-1] + self.shape)

    def back(self, outputs: Tensor) -> Tensor:
        """Outputs in the target's own units."""
        return outputs

    # Losses and scores of outputs in the units of ``table``, shaped ``(..., examples, outputs)``

    @abstractmethod
    def score(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The ``metric``, of which more is better."""

    def skill(self, outputs: Tensor, y: Tensor) -> Tensor:
        """A score that needs no calibration, and tells small gains. By default it is ``score``."""
        return self.score(outputs, y)

    def can_score(self, y: Tensor) -> bool:
        """Whether ``score`` is defined on the labels ``y``."""
        return len(y) > 0 and bool(self.has_label(y).all())

    def point_scores(self, outputs: Tensor, y: Tensor) -> Scores:
        """The scores that need no uncertainty."""
        return {self.metric: float(self.score(outputs, y))}

    @abstractmethod
    def loss(self, outputs: Tensor, y: Tensor, sharpness: Any = None) -> Tensor:
        """The held-out loss in nats, at an inverse temperature or else at the best one."""

    def calibrated_loss(self, outputs: Tensor, y: Tensor) -> float:
        """The held-out loss in nats, after a calibration on the same labels."""
        return float(self.loss(outputs, y))

    # Predictions

    def rescaled(self, held_out: Moments, y: Tensor) -> tuple[Self, Moments]:
        """The likelihood whose ``variance_units`` suit each target's errors, and their moments."""
        return self, held_out

    @abstractmethod
    def calibrated(self, held_out: Moments, y: Tensor, left_out: int, tuned: int) -> Self:
        """The likelihood whose uncertainty fits the errors on the labels ``y``.

        The first ``left_out`` are training labels, each predicted from the others, and ``tuned``
        values were fitted to those. The rest are validation labels.
        """

    @abstractmethod
    def fitted_values(self) -> dict[str, Any]:
        """What ``calibrated`` found, by name."""

    @abstractmethod
    def widened(self, moments: Moments, doubts: Tensor, is_reached: Tensor) -> Moments:
        """The moments of a less sure prediction. Each example's doubt is from 0 to 1.

        An example that ``is_reached`` by any label keeps its best guess.
        """

    @abstractmethod
    def log_losses(self, moments: Moments, y: Tensor) -> Tensor:
        """The negative log probability of each label, or its density in the target's own units."""

    def target_moments(self, moments: Moments) -> Moments:
        """The moments in the target's own units."""
        return moments

    def best_guess(self, moments: Moments) -> Tensor:
        """The median of each example's target."""
        return self.back(moments.mean)

    def predicted(self, moments: Moments) -> Tensor:
        """The label that is predicted for each example, shaped like ``y``."""
        return self.best_guess(moments)

    def expected(self, moments: Moments) -> Tensor:
        """Each example's expected row of ``table``."""
        return moments.mean.reshape(-1, self.outputs)

    def probabilities(self, moments: Moments) -> Tensor | None:
        """The class probabilities, of shape ``(examples, classes)``, or ``None`` for no classes."""
        return None

    def within(self, moments: Moments, deviations: Tensor | float) -> tuple[Tensor, Tensor]:
        """The ends of the intervals that reach so many standard deviations from the mean."""
        reach = deviations * moments.std
        return self.back(moments.mean - reach), self.back(moments.mean + reach)

    def interval(self, moments: Moments, level: float) -> tuple[Tensor, Tensor]:
        """The ends of the central intervals that hold a new label with probability ``level``."""
        return self.within(moments, self.tails.reach(level))

    def scores_by_target(self, moments: Moments, y: Tensor) -> dict[str, Scores]:
        """``scores`` for each of several targets that can be scored. A single one has none."""
        return {}

    @abstractmethod
    def scores(self, moments: Moments, y: Tensor) -> Scores:
        """The metric, the log loss and the calibration on the labels ``y``, by name."""

    @abstractmethod
    def doubts(self, moments: Moments, y: Tensor) -> Tensor:
        """For each label in ``y``, how much the prediction speaks against it."""

    @abstractmethod
    def disagrees(self, moments: Moments, y: Tensor) -> Tensor:
        """A mask of the examples whose label is worth checking."""

    def suspicions(self, moments: Moments, y: Tensor) -> Tensor:
        """For each example, a number by which the labels to check are ranked."""
        return self.doubts(moments, y).reshape(len(y), -1).amax(1)

    def nonconformity(self, moments: Moments, y: Tensor) -> Tensor:
        """For each label, the least threshold at which its example's conformal set holds it."""
        return self.doubts(moments, y)

    def sized_on(self, moments: Moments, y: Tensor) -> Self:
        """The likelihood whose conformal sets are sized on these held-out labels."""
        return replace(self, conformity=self.nonconformity(moments, y))

    @abstractmethod
    def conformal_sets(self, moments: Moments, level: float) -> Any:
        """For each example, the set or the interval that holds its label at this ``level``."""

    @abstractmethod
    def coverage_and_size(self, sets: Any, y: Tensor) -> tuple[float, float]:
        """The share of the labels ``y`` that their conformal sets hold, and the sets' mean size."""

    # Words, and the columns of predictions.csv. ``names`` are the schema's classes.

    @abstractmethod
    def outputs_in_words(self, mean: Tensor, names: Sequence[str]) -> dict[int, str]:
        """Words for each of an example's outputs that an explanation prints, by its number."""

    @abstractmethod
    def prediction_columns(self, moments: Moments, names: Sequence[str]) -> Columns:
        """Each example's prediction, and how sure it is."""

    @abstractmethod
    def label_columns(self, y: Tensor, names: Sequence[str]) -> Columns:
        """Each example's own label, or a gap."""

    @abstractmethod
    def conformal_columns(self, sets: Any, names: Sequence[str]) -> Columns:
        """Each example's conformal set."""

    # Finite networks, whose ``outputs`` have the shape ``(examples, outputs)``

    @staticmethod
    def network_units(y: Tensor) -> tuple[float, float]:
        """The centre and the spread by which a network's labels are scaled."""
        return 0.0, 1.0

    @staticmethod
    @abstractmethod
    def network_labels(y: Tensor, outputs: Tensor, names: Sequence[str]) -> Tensor:
        """The checked labels of a batch, as its loss and its metric take them."""

    @abstractmethod
    def network_moments(self, outputs: Tensor, y: Tensor) -> tuple[Self, Moments]:
        """An uncertainty for the outputs, fitted to ``y``, the labels of their first rows."""

    @abstractmethod
    def network_columns(self, outputs: Tensor, names: Sequence[str], loss: str) -> Columns:
        """The columns that ``gnn-limits predict`` writes."""
