"""The second stage's predictions, and how they are blended with the first one's."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.examples import Examples
from gnn_limits.gp.second_stage.inputs import FOLDS, Hidden, StageInputs
from gnn_limits.gp.second_stage.regression import MetricRegression
from gnn_limits.gp.solvers import Solver
from gnn_limits.runtime import progress

_FADES_BELOW = 0.25  # times the labels' median support


class StageValues(NamedTuple):
    """The second stage's ``share`` in a prediction, and the ridge of its GP."""

    share: float
    ridge: float


@dataclass(frozen=True, eq=False)
class SecondStage:
    """A second stage that has taken in a solver's labels.

    Attributes:
        means: Its prediction for every node, as standardised targets. That of a training node
            comes from both stages without its fold, so its own label reaches it by no path.
        shares: Its share in each node's prediction. Far from labels, that fades to 0.
    """

    values: StageValues
    means: Tensor
    shares: Tensor

    @classmethod
    def of(
        cls,
        values: StageValues,
        solver: Solver,
        examples: Examples,
        inputs: StageInputs | None = None,
    ) -> Self:
        """The stage on top of ``solver``. ``inputs`` are the solver's, if they are at hand."""
        inputs, everyone = inputs or StageInputs(solver), np.arange(len(examples.graph))
        by_hidden = {Hidden({fold}): solver.train[inputs.places({fold})] for fold in range(FOLDS)}
        if len(unlabelled := np.setdiff1d(everyone, solver.train)):
            by_hidden[Hidden()] = unlabelled
        means = solver.targets.new_empty(len(everyone), solver.targets.shape[1])
        with progress.status("Fitting the second stage"):
            inputs.prepare(by_hidden)
            for hidden, ids in by_hidden.items():
                places, rows = inputs.of_labels(hidden)
                regression = MetricRegression.fit(rows, solver.targets[places], values.ridge)
                means[ids] = regression.mean(inputs.of(ids, hidden))
        return cls(values, means, values.share * nearness(examples, solver.train))

    def blended(self, first: Tensor, ids: np.ndarray) -> Tensor:
        """The prediction of both stages at ``ids``, from the means of the first."""
        return first.lerp(self.means[ids], self.shares[ids, None])

    def weights(self, solver: Solver, node: int) -> Tensor:
        """The weight of each of ``solver.train`` in ``means[node]``, at the inputs as they are."""
        inputs = StageInputs(solver)
        places, rows = inputs.of_labels(
            hidden := Hidden(inputs.folds[solver.train == node].tolist())
        )
        regression = MetricRegression.fit(rows, solver.targets[places], self.values.ridge)
        weights = solver.targets.new_zeros(len(solver.train))
        weights[places] = regression.weights(inputs.of(np.array([node]), hidden))[:, 0]
        return weights


def nearness(examples: Examples, train: np.ndarray) -> Tensor:
    """For each node, 1 if it lies among labels, and down to 0 if none reaches it."""
    train, everyone = np.unique(train), np.arange(len(examples.graph))
    support = torch.from_numpy(examples.support(everyone, train, np.ones((len(train), 1)))[:, 0])
    usual = support[train].median()
    return (support / (_FADES_BELOW * usual)).clamp_max(1).where(support > 0, 0)
