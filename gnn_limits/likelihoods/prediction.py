"""Predictions with their uncertainty."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gnn_limits.likelihoods.array_like import ArrayLike
from gnn_limits.likelihoods.base import Likelihood, Moments, Scores
from gnn_limits.likelihoods.naming import Naming
from gnn_limits.likelihoods.tails import Tails
from gnn_limits.runtime.checks import check_level


@dataclass(frozen=True, repr=False, eq=False)
class Prediction(ArrayLike):
    """What a model says about some nodes.

    ``to_frame()`` gives it as a table. To NumPy and scikit-learn it is an array of the predicted
    labels, and its methods take labels ``y`` as a tensor or as you gave them to ``fit``.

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
    conformity: Tensor | None
    likelihood: Likelihood
    moments: Moments
    naming: Naming

    @classmethod
    def of(cls, likelihood: Likelihood, moments: Moments) -> Self:
        """The prediction that ``likelihood`` makes from the moments of its regression."""
        own, numbered = likelihood.target_moments(moments), Naming(pd.RangeIndex(len(moments.mean)))
        shown = own.mean, own.variance, own.latent_variance, likelihood.probabilities(moments)
        return cls(*shown, likelihood.tails, likelihood.conformity, likelihood, moments, numbered)

    def __len__(self) -> int:
        return len(self.mean)

    def __getitem__(self, index: Any) -> Self:
        """The prediction for some of the nodes or, as in ``[:, 0]``, for some of the targets."""
        index = index.to_numpy(copy=True) if isinstance(index, pd.Series) else index
        names = "mean", "variance", "latent_variance", "probabilities"
        shown = {name: own[index] for name in names if (own := getattr(self, name)) is not None}
        some = replace(self, **shown, moments=self.moments[index], naming=self.naming[index])
        if not isinstance(index, tuple):
            return some
        likelihood = self.likelihood.of_outputs(index[1:])
        sizing = {"tails": likelihood.tails, "conformity": likelihood.conformity}
        return replace(some, likelihood=likelihood, **sizing)  # type: ignore[arg-type]

    def with_gaps(self, rows: Sequence[int], ids: Sequence[Any], notes: Sequence[str]) -> Self:
        """The prediction with a row of NaN put in at each of these places, and a note on why."""
        is_known = torch.ones(len(self) + len(rows), dtype=torch.bool)
        is_known[list(rows)] = False

        def spaced(values: Tensor) -> Tensor:
            gaps = values.new_full((len(is_known), *values.shape[1:]), torch.nan)
            return gaps.index_put((is_known,), values)

        naming = self.naming.with_gaps(rows, ids, notes)
        return replace(self.of(self.likelihood, self.moments.mapped(spaced)), naming=naming)

    def indexed(self, index: pd.Index) -> Self:
        """The prediction whose rows have these ids."""
        return replace(self, naming=replace(self.naming, index=index))

    def noted(self, notes: Sequence[str]) -> Self:
        """The prediction with a note on each row, which may be empty, or else with none."""
        given = np.array([note or None for note in notes], object) if len(notes) else None
        return replace(self, naming=replace(self.naming, notes=given))

    @property
    def is_gap(self) -> Tensor:
        """A mask of the rows that could not be read, and so have no prediction."""
        return self.mean.reshape(-1, self.likelihood.outputs).isnan().any(1)

    @property
    def _classes(self) -> Sequence[Any]:
        return self.naming.classes or range(self.likelihood.outputs)

    def to_frame(self, coverage: float | None = None) -> pd.DataFrame:
        """The columns of ``predictions.csv``, under the index or the ids that you gave.

        The model's own examples also have their part of the ``split`` and their ``given`` label. A
        row that could not be read has only a ``note``. Given a ``coverage``, each row also has its
        ``conformal`` set at that level.
        """
        known = self[~self.is_gap]
        likelihood, naming, classes = self.likelihood, known.naming, self._classes
        columns = likelihood.prediction_columns(known.moments, classes)
        if naming.split is not None:
            columns["split"] = naming.split
        if naming.given is not None:
            columns |= likelihood.label_columns(naming.given, classes)
        if coverage is not None:
            columns |= likelihood.conformal_columns(known.conformal(coverage), classes)
        cells = {k: c.numpy() if isinstance(c, Tensor) else c for k, c in columns.items()}
        table = pd.DataFrame(cells, np.flatnonzero(~self.is_gap), copy=True)
        has_gaps = len(known) < len(self)
        for name, column in table.items():  # in types that keep a whole number whole beside gaps
            if column.dtype == object or (has_gaps and column.dtype.kind == "i"):
                is_whole = not (has_gaps or column.hasnans)
                table[name] = column.infer_objects() if is_whole else column.convert_dtypes()
        table = table.reindex(range(len(self)))
        if self.naming.notes is not None:
            table["note"] = self.naming.notes
        return table.set_axis(self.naming.index)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """The predicted label of each row, as it was written, or else NaN."""
        labels = self.likelihood.predicted(self.moments).numpy()
        if self.probabilities is not None:
            labels = np.array(self._classes)[labels]
        if (is_gap := self.is_gap.numpy()).any():
            labels = labels.astype(float if labels.dtype.kind in "if" else object)
            labels[is_gap] = np.nan
        return np.array(labels, dtype)

    def __repr__(self) -> str:
        if not self._is_a_table:
            return f"Prediction(mean={self.mean}, probabilities={self.probabilities})"
        return f"{self._heading}\n{self.to_frame()!r}"

    def _repr_html_(self) -> str | None:
        if not self._is_a_table:
            return None
        return f"<p>{self._heading}</p>{self.to_frame().to_html(max_rows=10, max_cols=20)}"

    @property
    def _is_a_table(self) -> bool:
        """Whether indexing has left it an axis of rows, and all of its classes."""
        likelihood = self.likelihood
        is_whole = self.probabilities is None or likelihood.centre.shape == likelihood.shape
        return is_whole and self.mean.ndim > len(likelihood.shape)

    @property
    def _heading(self) -> str:
        return f"Prediction for {len(self):,} {self.naming.noun}{'s' * (len(self) != 1)}"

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
            likelihood = likelihood.sized_on(
                held_out.moments, held_out._checked(held_out.naming.numbered(y))
            )
        return likelihood.conformal_sets(self.moments, level)

    def doubts(self, y: Tensor) -> Tensor:
        """For each label in ``y``, how much this prediction speaks against it.

        That is the probability of all other classes, or the distance from the mean in deviations.
        """
        return self.likelihood.doubts(self.moments, self._checked(self.naming.numbered(y)))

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
        y, is_gap = self.naming.numbered(y), self.is_gap
        if not is_gap.any():
            return self, self._checked(y)
        known = self[~is_gap]  # y may follow the table's rows, or the set's graphs
        return known, known._checked(y[~is_gap] if len(y) == len(is_gap) else y)

    def _checked(self, y: Tensor) -> Tensor:
        y, count = y.detach().cpu(), len(self.mean)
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
