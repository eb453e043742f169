"""Fitting a model's uncertainty to its errors on held-out labels."""

from dataclasses import replace

import numpy as np

from gnn_limits.data.holding_out import Scheme
from gnn_limits.data.splits import sample
from gnn_limits.data.times import too_early
from gnn_limits.gp.fitted_model import FittedModel
from gnn_limits.gp.solvers import Solver
from gnn_limits.gp.tuning.selection import LIKELIHOOD
from gnn_limits.graph.field import positions
from gnn_limits.layers.sums import summands
from gnn_limits.likelihoods.base import Moments

_LEFT_OUT = 10_000  # training labels, which are plenty for a calibration
_HELD_OUT, _REMOTE = 2000, 500  # the same, held out with their groups, or with their nearest labels
# Validation labels, with which conformal sets do without the training labels.
_ENOUGH_VALIDATION, _ENOUGH_OF_A_CLASS = 100, 50


def rescale_for_groups(solver: Solver, scheme: Scheme) -> None:
    """Set the scale at which labels without their groups are as far off as their variances say."""
    ids = sample(scheme.scorable(solver.train, solver.most_hidden), _HELD_OUT)
    held_out = solver.held_out(scheme.group_folds(ids, solver.most_hidden))
    solver.scale_to_errors(solver.targets[positions(ids, solver.train)], *held_out)


def calibrated(model: FittedModel) -> FittedModel:
    """The model whose likelihood fits its errors on left-out training and on validation labels."""
    dataset, likelihood = model.dataset, model.dataset.likelihood
    train, val = model.solver.train, sample(dataset.validation, likelihood.calibration_labels)
    near = replace(model, allows_for_distance=False)
    if model.scheme.groups is None:
        which = sample(np.arange(len(train)), _LEFT_OUT)
        if dataset.times is not None:
            in_order = np.argsort(dataset.times[train], kind="stable")
            which = in_order[too_early(len(train)) :][-_HELD_OUT:]
        left_out = train[which]
        validated = near.predict(val, likelihood.needs_variance).moments
        held_out = model.leave_one_out(which).moments.followed_by(validated)
    else:
        most = model.solver.most_hidden
        left_out = sample(model.scheme.scorable(train, most), _HELD_OUT)
        val = sample(val, _HELD_OUT)
        held_out = near.held_out(model.scheme.group_folds(np.append(left_out, val), most)).moments
    y = dataset.y[ids := np.append(left_out, val)]
    likelihood, held_out = likelihood.rescaled(held_out, dataset.trusted[ids])

    layers = model.solver.values.layers
    learnt = {path[-1] for path in layers.variances()} & set(model.settings.learnt_variances)
    tuned = 2 + len(summands(layers))  # with the mean and the noise
    tuned += len(learnt) if model.settings.criterion == LIKELIHOOD else 0
    likelihood = likelihood.calibrated(held_out, y, len(left_out), tuned)
    model = replace(model, dataset=replace(dataset, likelihood=likelihood))
    if model.scheme.is_remote and model.allows_for_distance:
        left_out, val = (sample(model.scheme.to_score(ids), _REMOTE) for ids in (train, val))
        held_out = model.held_out(model.scheme.folds(np.append(left_out, val))).moments
    return _with_conformity(model, held_out, left_out, val)


def _with_conformity(
    model: FittedModel, held_out: Moments, left_out: np.ndarray, val: np.ndarray
) -> FittedModel:
    """The model whose conformal sets are sized on ``val`` and, if those are few, ``left_out``."""
    dataset, likelihood = model.dataset, model.dataset.likelihood
    strata = likelihood.strata(y := dataset.y[np.append(left_out, val)])
    counts = np.bincount(strata[len(left_out) :], minlength=strata.max() + 1)
    is_short = (counts < _ENOUGH_OF_A_CLASS) | (len(val) < _ENOUGH_VALIDATION)
    sizing = is_short[strata] | (np.arange(len(y)) >= len(left_out))
    likelihood = likelihood.sized_on(held_out[sizing], y[sizing])
    return replace(model, dataset=replace(dataset, likelihood=likelihood))
