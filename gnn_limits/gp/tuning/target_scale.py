"""Choosing the scale on which the default prior models the target, by the held-out labels."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.gp.tuning.outliers import Precision, amended
from gnn_limits.likelihoods import Likelihood, alternatives_to
from gnn_limits.likelihoods.base import Moments

_RIDGES = 0.05, 0.5  # relative to the kernel's variance between examples
_STANDARD_ERRORS = 2.0


def best_likelihood(dataset: Dataset, gram: Tensor, seen: Tensor, may_warp: bool) -> Likelihood:
    """The data set's likelihood, or another under which left-out labels are clearly likelier.

    Args:
        gram: A kernel on the training examples.
        seen: All the labels that the model will be given.
        may_warp: Whether a real target may be modelled by its root or its logarithm.
    """
    if targets := dataset.apart():
        members = []
        for own, labels in zip(targets, seen.T, strict=True):
            has_it = torch.from_numpy(np.isin(dataset.roles.train, own.roles.train))
            found = gram[has_it][:, has_it], labels[~labels.isnan()], may_warp
            members.append(best_likelihood(own, *found) if has_it.sum() > 1 else own.likelihood)
        return dataset.likelihood.joined(members)
    may_be_ordered = dataset.schema.may_be_ordered
    if not (others := alternatives_to(dataset.likelihood, seen, may_warp, may_be_ordered)):
        return dataset.likelihood
    precisions = [Precision.of((gram + r * torch.eye(len(gram))).inverse()) for r in _RIDGES]

    def losses(likelihood: Likelihood) -> Tensor:
        own = replace(dataset, likelihood=likelihood).for_fitting()
        return min((_losses(own, precision) for precision in precisions), key=torch.sum)

    plain, best, most = losses(dataset.likelihood), dataset.likelihood, 0.0
    for likelihood in others:
        if (gain := clear_gain(plain - losses(likelihood), _STANDARD_ERRORS)) > max(
            most, likelihood.least_gain
        ):
            best, most = likelihood, gain
    return best


def clear_gain(gains: Tensor, standard_errors: float) -> float:
    """The mean of the labels' gains, or 0 if that is within so many standard errors of 0."""
    mean, noise = float(gains.mean()), standard_errors * float(gains.std()) / len(gains) ** 0.5
    return mean if mean > noise else 0.0


def _losses(dataset: Dataset, precision: Precision) -> Tensor:
    """The log loss of each training label, when it is predicted from the others."""
    likelihood, y = dataset.likelihood, dataset.y[dataset.roles.train]
    table, diagonal = likelihood.table(y), precision.diagonal()[:, None]
    table = amended(precision, table) if likelihood.has_outliers else table
    errors = precision.times(table - table.mean(0)) / diagonal
    scales = (errors.square() * diagonal).mean(0).clamp_min(1e-300)
    outputs = table - errors, scales / diagonal
    moments = Moments(*map(likelihood.shaped, outputs))
    return likelihood.calibrated(moments, y, len(y), 0).log_losses(moments, y)
