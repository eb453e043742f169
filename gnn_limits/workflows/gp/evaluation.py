"""The scores of a fitted GP on each part of a split, and those of the baselines."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.folds import Folds
from gnn_limits.data.splits import PARTS
from gnn_limits.gp.fitted_model import FittedModel
from gnn_limits.graph.field import positions
from gnn_limits.likelihoods.base import Scores
from gnn_limits.likelihoods.bootstrap import with_standard_errors
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.workflows.gp.baselines import baseline_outputs

PART_NAMES = {"leave_one_out": "training", "val": "validation", "test": "test"}


@dataclass
class Evaluation:
    """A fitted GP on the parts of a split.

    Attributes:
        dataset: The labels and the split that it is scored on.
        parts: The ids in each part that can be scored, by the keys of ``PART_NAMES``.
        predictions: The prediction for each of ``parts``.
        folds: For each part whose examples do without more than their own label, which labels.
    """

    dataset: Dataset
    parts: dict[str, np.ndarray]
    predictions: dict[str, Prediction]
    folds: dict[str, Folds] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        predict: Callable[[np.ndarray], Prediction],
        model: FittedModel | None = None,
        keeps_test: bool = False,
    ) -> Self:
        """Score by the data set's roles. ``predict`` must keep each example's own label out.

        Args:
            model: The one that predicts, if its labels are to be held out under its scheme.
            keeps_test: Whether the test part is the user's, and is scored as it stands.
        """
        split = dataset.roles.part_names(np.arange(len(dataset)))
        parts, predictions, folds = {}, {}, {}
        for name, part in zip(PART_NAMES, PARTS, strict=True):
            ids = np.flatnonzero(split == part)
            scheme = model.scheme if model and not (keeps_test and part == "test") else None
            is_plain = scheme is None or scheme.is_plain
            ids = ids if scheme is None or is_plain else scheme.to_score(ids)
            if len(ids) > 1 and dataset.likelihood.can_score(dataset.y[ids]):
                parts[name] = ids
                if model and not is_plain:
                    folds[name] = model.scheme.folds(ids)
                    predictions[name] = model.held_out(folds[name])
        if plain := {name: ids for name, ids in parts.items() if name not in folds}:
            every = predict(scored := np.unique(np.concatenate(list(plain.values()))))
            predictions |= {name: every[positions(ids, scored)] for name, ids in plain.items()}
        return cls(dataset, parts, predictions, folds)

    def of_part(self, part: str) -> tuple[Prediction, Tensor]:
        """The prediction for one of ``parts``, and its labels."""
        return self.predictions[part], self.dataset.y[self.parts[part]]

    @property
    def most_telling(self) -> str | None:
        """The test part, or else the validation part, or else the training part, or ``None``."""
        return next(reversed(self.parts), None)

    @property
    def is_untouched(self) -> bool:
        """Whether there is a test part, whose labels neither tuned nor calibrated the GP."""
        train = self.dataset.roles.train
        return "test" in self.parts and not np.isin(self.parts["test"], train).any()

    @cached_property
    def scores(self) -> dict[str, Scores]:
        """The scores of each part, followed by their standard errors."""
        return {p: with_standard_errors(Prediction.scores, *self.of_part(p)) for p in self.parts}

    @cached_property
    def scores_by_target(self) -> dict[str, Scores]:
        """Likewise for each of several targets that can be scored, on the most telling part."""
        if not (part := self.most_telling):
            return {}
        (prediction, y), found = self.of_part(part), {}
        for k, (name, member) in enumerate(prediction.likelihood.apart().items()):
            if member.can_score(labels := y[(known := ~y[:, k].isnan()), k]):
                found[name] = with_standard_errors(
                    Prediction.scores, prediction[:, k][known], labels
                )
        return found

    def rivals(self, model: FittedModel) -> dict[str, Tensor]:
        """Each baseline's outputs on the most telling part."""
        if not (part := self.most_telling) or len(model.solver.train) < 2:
            return {}
        return baseline_outputs(model, self.dataset, self.parts[part], self.folds.get(part))
