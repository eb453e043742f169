"""The second stage's predictions, and how they are blended with the first one's."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.gp.second_stage.inputs import FOLDS, Hidden, StageInputs
from gnn_limits.gp.second_stage.regression import MetricRegression
from gnn_limits.runtime import progress

_FADES_BELOW = 1 / 3  # times the labels' median support
_LEAST_RATIO = 1e-6


class StageValues(NamedTuple):
    """The ridge of the second GP, and its share in a prediction: one, or one for each target."""

    ridge: float
    shares: list[float]


@dataclass(frozen=True, eq=False)
class SecondStage:
    """A second stage that has taken in a solver's labels.

    Attributes:
        means: Its prediction for every node, as standardised targets. That of a training node
            comes from both stages without its fold, so its own label reaches it by no path.
        nearness: For each node, 1 if it lies among labels, and down to 0 if none reaches it. Its
            shares are multiplied by that.
        error_ratios: For each output, the blend's squared error on held-out labels over the
            first stage's.
    """

    values: StageValues
    means: Tensor
    nearness: Tensor
    error_ratios: Tensor

    @classmethod
    def of(cls, values: StageValues, inputs: StageInputs, means: Tensor | None = None) -> Self:
        """The stage on top of the solver that gives these inputs. It finds any missing means."""
        means = unseen_means(inputs, values.ridge) if means is None else means
        solver, near = inputs.solver, nearness(inputs.dataset)
        stage, (first, _) = cls(values, means, near, means[0]), solver.leave_one_out(slice(None))
        after, before = (
            near[solver.train] @ (solver.targets - each).square()
            for each in (stage.blended(first, solver.train), first)
        )
        ratios = (after / before).where(before > 0, 1).clamp_min(_LEAST_RATIO)
        return replace(stage, error_ratios=ratios)

    def shares(self, ids: np.ndarray) -> Tensor:
        """Its share in each of these nodes' means, in one column or in one for each target."""
        return self.nearness[ids, None] * self.means.new_tensor(self.values.shares)

    def blended(self, first: Tensor, ids: np.ndarray) -> Tensor:
        """The prediction of both stages at ``ids``, from the means of the first."""
        return first.lerp(self.means[ids], self.shares(ids))

    def variance_gains(self, ids: np.ndarray) -> Tensor:
        """The factor on the first stage's variance, for each of ``ids`` and each output."""
        return self.error_ratios + (1 - self.error_ratios) * (1 - self.nearness[ids, None]) ** 2

    def weights(self, inputs: StageInputs, node: int) -> Tensor:
        """The weight of each training label in ``means[node]``, at the inputs as they are."""
        solver = inputs.solver
        hidden = Hidden(inputs.folds[solver.train == node].tolist())
        places, rows = inputs.of_labels(hidden)
        regression = MetricRegression.fit(rows, solver.targets[places], self.values.ridge)
        weights = solver.targets.new_zeros(len(solver.train))
        weights[places] = regression.weights(inputs.of(np.array([node]), hidden))[:, 0]
        return weights


def unseen_means(inputs: StageInputs, ridge: float) -> Tensor:
    """``SecondStage.means``, from a fit without each fold and one with all."""
    solver = inputs.solver
    by_hidden = {Hidden({fold}): solver.train[inputs.places({fold})] for fold in range(FOLDS)}
    by_hidden[Hidden()] = inputs.unlabelled
    by_hidden = {hidden: ids for hidden, ids in by_hidden.items() if len(ids)}
    means = solver.targets.new_empty(len(inputs.dataset), solver.targets.shape[1])
    with progress.status("Fitting the second stage"):
        inputs.prepare(by_hidden)
        for hidden, ids in by_hidden.items():
            places, rows = inputs.of_labels(hidden)
            regression = MetricRegression.fit(rows, solver.targets[places], ridge)
            means[ids] = regression.mean(inputs.of(ids, hidden))
    return means


def nearness(dataset: Dataset) -> Tensor:
    """``SecondStage.nearness``, to the data set's training labels."""
    train, everyone = np.unique(dataset.roles.train), np.arange(len(dataset))
    support = dataset.examples.support(everyone, train, np.ones((len(train), 1)))[:, 0]
    enough = max(_FADES_BELOW * np.median(support[train]), np.finfo(float).tiny)
    return torch.from_numpy(np.minimum(support, enough) / enough)
