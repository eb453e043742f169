"""What a user could have had without the graph, without the features, or without either."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.gp.fitted_model import FittedModel
from gnn_limits.gp.fitting import fit
from gnn_limits.gp.settings import Settings
from gnn_limits.graph.adjacency import Topology

_FOLDS = 10
_PROPAGATION_STEPS = 50


def baseline_outputs(model: FittedModel, dataset: Dataset, ids: np.ndarray) -> dict[str, Tensor]:
    """Each baseline's targets or class probabilities, of shape ``(ids, outputs)``.

    They are fitted to the data set's training labels, in logarithms if the model is. A training
    example among ``ids`` is predicted from the others. Without any training labels, there is only
    the constant guess from the model's own.
    """
    train, y = dataset.roles.train, dataset.y
    known = y[train] if len(train) else model.training_labels
    likelihood = model.dataset.likelihood.covering(torch.cat([known, y[ids]]))
    if not len(train):
        return {likelihood.constant_guess: likelihood.table(known).mean(0).expand(len(ids), -1)}

    def held_out(predict: Callable[[np.ndarray, Tensor], Tensor]) -> Tensor:
        """``predict`` gives every example's outputs from some examples and their targets."""
        outputs = predict(train, likelihood.table(known)).clone()
        if np.isin(ids, train).any():
            for fold in np.array_split(np.random.default_rng(0).permutation(train), _FOLDS):
                rest = np.setdiff1d(train, fold)
                outputs[fold] = predict(rest, likelihood.table(y[rest]))[fold]
        return outputs[ids]

    constant = held_out(lambda _, targets: targets.mean(0).expand(len(y), -1))
    baselines = {likelihood.constant_guess: constant, "features_alone": constant}
    if apart := dataset.examples.without_edges(train):
        without_edges = replace(dataset, examples=apart, likelihood=likelihood)
        baselines["features_alone"] = _default_prior(model.settings, without_edges, ids)
    if links := dataset.examples.links:
        baselines["label_propagation"] = held_out(lambda *known: propagated_labels(links, *known))
    return baselines


def propagated_labels(links: Topology, train: np.ndarray, targets: Tensor) -> Tensor:
    """Every node's outputs, after each unlabelled one took its neighbourhood's mean many times.

    All start from the mean target. The limit is the harmonic function of Zhu et al. 2003.
    """
    centre, average = targets.mean(0), links.operator("unitless_row")
    values = targets.new_zeros(len(links), len(centre))
    for _ in range(_PROPAGATION_STEPS):
        values[train] = targets - centre
        values = average @ values
    return (values + centre).clamp(*targets.aminmax(dim=0))  # which only rounding could leave


def _default_prior(like: Settings, dataset: Dataset, ids: np.ndarray) -> Tensor:
    """The outputs of the default prior, with the inducing nodes and the machine of ``like``."""
    inducing = like.inducing if isinstance(like.inducing, int) else None
    settings = Settings(inducing=inducing, max_memory=like.max_memory, dtype=like.dtype)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The noise ended")  # its score shows that
        model = fit(settings, dataset)
    return model.dataset.likelihood.expected(model.held_out_moments(ids, variance=False))
