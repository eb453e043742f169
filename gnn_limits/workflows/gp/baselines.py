"""What a user could have had without the graph, without the features, or without a GP."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.folds import Folds
from gnn_limits.gp.fitted_model import FittedModel
from gnn_limits.gp.fitting import fit, with_every_label
from gnn_limits.gp.settings import Settings
from gnn_limits.graph.adjacency import Topology
from gnn_limits.graph.field import positions
from gnn_limits.likelihoods.classes import Classes
from gnn_limits.primitives.sparse import walk_batches
from gnn_limits.workflows.gp.boosting import FEWEST_LABELS, boosted, boosting_rows

_FOLDS = 10
_PROPAGATION_STEPS = 50
_LEAST_SEEN = 0.8  # share of the labels


def baseline_outputs(
    model: FittedModel, dataset: Dataset, ids: np.ndarray, folds: Folds | None = None
) -> dict[str, Tensor]:
    """Each baseline's targets or class probabilities, of shape ``(ids, outputs)``.

    They are fitted to the data set's training labels, on the model's scale. A training example
    among ``ids`` is predicted from the others, and under ``folds`` each does without its hidden
    labels. Boosting does without all of those at once, and is left out if they are many. Without
    any training labels, there is only the constant guess from the model's own. Under
    times, they are fitted to the labels before all of ``ids``.
    """
    if dataset.times is not None and len(train := dataset.roles.train):
        labels = np.union1d(train, dataset.validation)
        earlier = labels[dataset.times[labels] < dataset.times[ids].min()]
        dataset = dataset.with_roles(train=earlier, val=ids[:0], test=ids)
        if len(earlier) < 2:
            return {}
    train, y = dataset.roles.train, dataset.y
    known = y[train] if len(train) else model.training_labels
    likelihood = model.dataset.likelihood.covering(torch.cat([known, y[ids]]))
    if not len(train):
        return {likelihood.constant_guess: likelihood.table(known).nanmean(0).expand(len(ids), -1)}

    def held_out(predict: Callable[[np.ndarray, Tensor], Tensor]) -> Tensor:
        """``predict`` gives every example's outputs from some examples and their targets."""
        outputs = predict(train, likelihood.table(known)).clone()
        if np.isin(ids, train).any():
            for fold in np.array_split(np.random.default_rng(0).permutation(train), _FOLDS):
                rest = np.setdiff1d(train, fold)
                outputs[fold] = predict(rest, likelihood.table(y[rest]))[fold]
        return outputs[ids]

    constant = held_out(lambda _, targets: _centre(targets).expand(len(y), -1))
    baselines = {likelihood.constant_guess: constant, "features_alone": constant}
    links = dataset.examples.links
    if dataset.schema.linkage and not dataset.schema.linkage.references:
        del baselines["features_alone"]  # which is the model itself
    elif apart := dataset.examples.without_edges(train):
        without_edges = replace(dataset, examples=apart, likelihood=likelihood)
        baselines["features_alone"] = _default_prior(model.settings, without_edges, ids, folds)
    spreads = dataset.times is None and "features_alone" in baselines
    if links and spreads and folds and model.scheme.is_remote:
        baselines["label_propagation"] = propagated_under(
            folds, links, train, likelihood.table(known)
        )
    elif links and spreads:
        baselines["label_propagation"] = held_out(lambda *known: propagated_labels(links, *known))
    if links and len(usable := _seen_by_all(train, folds)) >= FEWEST_LABELS:
        needed, are_classes = np.union1d(train, ids), isinstance(likelihood, Classes)
        rows = boosting_rows(dataset.examples, needed)

        def boosting(labels: np.ndarray, targets: Tensor) -> Tensor:
            outputs = targets.new_zeros(len(y), targets.shape[1])
            kept = np.isin(labels, usable)
            own = rows[positions(labels[kept], needed)]
            outputs[needed] = boosted(own, targets[torch.from_numpy(kept)], rows, are_classes)
            return outputs

        baselines["gradient_boosting"] = held_out(boosting)
    return baselines


def _centre(targets: Tensor) -> Tensor:
    return targets.nanmean(0).nan_to_num(0)


def _within(outputs: Tensor, targets: Tensor) -> Tensor:
    """Outputs within the targets' range, which only rounding could leave."""
    return outputs.clamp(*targets.where(~targets.isnan(), _centre(targets)).aminmax(dim=0))


def _seen_by_all(train: np.ndarray, folds: Folds | None) -> np.ndarray:
    """The labels that no other example does without, or none if that leaves too few to compare."""
    if folds is None:
        return train
    seen = np.setdiff1d(train, folds.hidden[folds.hidden != folds.ids[:, None]])
    is_fair = len(seen) >= _LEAST_SEEN * len(train) and not folds.is_cut_off.any()
    return seen if is_fair else seen[:0]


def propagated_labels(links: Topology, train: np.ndarray, targets: Tensor) -> Tensor:
    """Every node's outputs, after each unlabelled one took its neighbourhood's mean many times.

    All start from the mean target. The limit is the harmonic function of Zhu et al. 2003.
    """
    centre, average = _centre(targets), links.operator("unitless_row")
    values = targets.new_zeros(len(links), len(centre))
    for _ in range(_PROPAGATION_STEPS):
        values[train] = (targets - centre).where(~targets.isnan(), values[train])
        values = average @ values
    return _within(values + centre, targets)


def propagated_under(folds: Folds, links: Topology, train: np.ndarray, targets: Tensor) -> Tensor:
    """``propagated_labels`` at the examples of ``folds``, by walks that end at a visible label."""
    centre, step, outputs = _centre(targets), links.operator("unitless_row").T, []
    for rows in walk_batches(len(folds.ids), len(links), targets):
        some = folds[rows]
        columns, places = torch.arange(len(some.ids)), some.places(train)
        is_visible = torch.ones(len(train) + 1, len(columns), dtype=torch.bool)
        is_visible[places, columns[:, None]] = False  # the padding marks the last row
        walkers = targets.new_zeros(len(links), len(columns))
        walkers[some.ids, columns] = torch.from_numpy(~some.is_cut_off).to(walkers)
        weights = torch.zeros_like(walkers[train])
        for _ in range(_PROPAGATION_STEPS):
            walkers = step @ walkers
            weights += (ended := walkers[train] * is_visible[:-1])
            walkers[train] -= ended
        outputs.append(centre + weights.T @ (targets - centre).nan_to_num(0))
    return _within(torch.cat(outputs), targets)


def _default_prior(
    like: Settings, dataset: Dataset, ids: np.ndarray, folds: Folds | None
) -> Tensor:
    """The outputs of the default prior, with the inducing nodes and the machine of ``like``."""
    inducing = like.inducing if isinstance(like.inducing, int) else None
    settings = Settings(
        inducing=inducing, log_target=False, max_memory=like.max_memory, dtype=like.dtype
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The noise ended")  # its score shows that
        model = fit(settings, dataset)
    model = model if dataset.times is None else with_every_label(model, dataset)
    likelihood = model.dataset.likelihood
    if folds:
        return likelihood.expected(model.held_out(folds).moments)
    return likelihood.expected(model.held_out_moments(ids, likelihood.mean_needs_variance))
