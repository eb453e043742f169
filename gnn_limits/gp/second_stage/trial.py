"""Whether a second stage earns its place, on labels that it has not seen."""

import math

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.holding_out import Scheme
from gnn_limits.data.splits import sample
from gnn_limits.gp.second_stage.inputs import Hidden, StageInputs
from gnn_limits.gp.second_stage.regression import MetricRegression
from gnn_limits.gp.second_stage.stage import SecondStage, StageValues, nearness, unseen_means
from gnn_limits.gp.solvers import Solver
from gnn_limits.gp.solvers.base import Timeless
from gnn_limits.gp.tuning.target_scale import clear_gain
from gnn_limits.likelihoods import Likelihood
from gnn_limits.likelihoods.base import Moments
from gnn_limits.likelihoods.reals import rows as rows_of

FEWEST_LABELS, _MOST_LABELS, _MOST_OUTPUTS = 300, 25_000, 20
_LEAST_LABELLED = 0.2  # share of the nodes. With fewer labels, few have a labelled neighbour.
_ENOUGH_JUDGES, _MOST_JUDGES = 200, 3000
_JUDGING = Hidden({0, 1, 2})  # the folds that judge too, if the validation labels are too few
_STANDARD_ERRORS = 1.5  # at the best share, that is a slope of about three standard errors
_WILD = 0.995  # the quantile at which errors are cut off, so that no typo sets the share


def can_hold_a_stage(solver: Solver, scheme: Scheme, labels: int) -> bool:
    """Whether a stage can be fitted to so many labels, and scored as the scheme asks."""
    links = scheme.dataset.examples.links
    is_small = labels <= _MOST_LABELS and solver.targets.shape[1] <= _MOST_OUTPUTS
    has_edges = links is not None and links.weights.nnz > 0 and len(links) == len(scheme.dataset)
    is_exact = solver.rank is None and Timeless.serves(scheme.dataset)
    return is_small and has_edges and is_exact and scheme.is_plain


def earned_stage(solver: Solver, dataset: Dataset) -> SecondStage | None:
    """A second stage on top of ``solver``, if with it unseen labels are clearly likelier."""
    if len(solver.train) < max(FEWEST_LABELS, _LEAST_LABELLED * len(dataset)):
        return None
    inputs, near = StageInputs(solver, dataset), nearness(dataset)[:, None]
    validation = dataset.validation[~rows_of(dataset.y[dataset.validation]).isnan().any(1).numpy()]
    validation = sample(validation, _MOST_JUDGES)
    hidden = Hidden() if len(validation) >= _ENOUGH_JUDGES else _JUDGING
    judges = np.append(validation, sample(solver.train[inputs.places(hidden)], _MOST_JUDGES))
    places, rows = inputs.of_labels(hidden)
    regression = MetricRegression.fit(rows, solver.targets[places])

    likelihood, first, y = dataset.likelihood, inputs.beliefs(hidden)[judges], dataset.y[judges]
    change = near[judges] * (regression.mean(inputs.of(judges, hidden)) - first)
    outputs = first.shape[1]  # real targets are judged one by one, and classes together
    masks = torch.ones(1, outputs) if dataset.class_names else torch.eye(outputs)
    errors_needed = _STANDARD_ERRORS + math.sqrt(math.log(len(masks))) / 2  # for so many trials
    earned = [m * _gains_clearly(likelihood, first, change * m, y, errors_needed) for m in masks]
    if not any(mask.any() for mask in earned):
        return None

    # The judges alone would give a rough share. Now all training labels can be held out too.
    means, ids = unseen_means(inputs, regression.ridge), np.append(solver.train, validation)
    first = torch.cat([solver.leave_one_out(slice(None))[0], inputs.beliefs(Hidden())[validation]])
    errors, change = likelihood.standard(dataset.y[ids]) - first, near[ids] * (means[ids] - first)
    values = StageValues(regression.ridge, [_best_share(errors, change * mask) for mask in earned])
    return SecondStage.of(values, inputs, means) if any(values.shares) else None


def _gains_clearly(
    likelihood: Likelihood, first: Tensor, change: Tensor, y: Tensor, standard_errors: float
) -> bool:
    """Whether the labels are clearly likelier once ``first`` has its best share of ``change``."""
    share = _best_share(likelihood.standard(y) - first, change)
    gains = _losses(likelihood, first, y) - _losses(likelihood, first + share * change, y)
    return clear_gain(gains, standard_errors) > 0


def _best_share(errors: Tensor, change: Tensor) -> float:
    """The share of ``change``, from 0 to 1, that removes most of the squared ``errors``."""
    limit = errors.abs().quantile(_WILD, 0)
    best = (errors.clamp(-limit, limit) * change).sum() / change.square().sum()
    return float(best.nan_to_num(0).clamp(0, 1))


def _losses(likelihood: Likelihood, means: Tensor, y: Tensor) -> Tensor:
    """The log loss of each label under these standardised means, once they are calibrated."""
    table = likelihood.restored(means)
    variance = (table - likelihood.table(y)).square().mean(0).clamp_min(torch.finfo().tiny)
    moments = Moments(*map(likelihood.shaped, (table, variance.expand_as(table))))
    return likelihood.calibrated(moments, y, len(y), 0).log_losses(moments, y)
