"""Nested cross-validation of kernel ridge regression, in closed form.

One inverse per kernel and ridge gives, for every outer fold, both its predictions and the
leave-one-out predictions within its training part. The latter are the inner loop.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_limits.gp.posterior import cholesky
from gnn_limits.graph.splits import Task

RIDGES = torch.logspace(-5, 1, 7, dtype=torch.float64)  # times the mean variance


class Fold(NamedTuple):
    """One candidate on one outer fold. Only ``test`` has seen that fold's labels."""

    inner_error: float
    inner_score: float
    test: float
    candidate: str


def cross_validated(
    kernel: Tensor, task: Task, folds: list[np.ndarray], name: str
) -> Iterator[list[Fold]]:
    """For each ridge, the outcome on each fold."""
    everything, size = np.arange(len(kernel)), float(kernel.diagonal().mean())
    if not size > 0:
        raise ValueError("The kernel is 0 on every graph. Check that they have features and edges.")
    targets = task.targets(everything)
    for ridge in RIDGES:
        noisy = kernel.double() / size
        noisy.diagonal().add_(ridge)
        inverse, outcomes = torch.cholesky_inverse(cholesky(noisy)[0]), []
        for held in folds:
            train = np.setdiff1d(everything, held)
            centre, seen = targets[train].mean(0), torch.zeros_like(targets)
            seen[train] = targets[train] - centre
            # Taking the fold out of the system is a low-rank correction to its inverse.
            link, solved = inverse[held], inverse @ seen
            correction = torch.linalg.solve(link[:, held], link)
            predicted = centre - torch.linalg.solve(link[:, held], solved[held])
            weights = solved - correction.T @ solved[held]
            errors = weights[train] / (inverse.diagonal() - (link * correction).sum(0))[train, None]
            scores = task.score(targets[train] - errors, train), task.score(predicted, held)
            outcomes.append(Fold(float(errors.square().mean()), *map(float, scores), name))
        yield outcomes


def best_per_fold(outcomes: list[list[Fold]]) -> list[Fold]:
    """The candidate of the least inner squared error, which is steadier than an accuracy."""
    return [min(fold, key=lambda o: o.inner_error) for fold in zip(*outcomes, strict=True)]
