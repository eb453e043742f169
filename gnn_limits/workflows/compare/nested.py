"""Nested cross-validation of precomputed kernels: a C-SVM for classes, or else ridge."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import KernelCenterer
from sklearn.svm import SVC
from torch import Tensor

from gnn_limits.graph.task import Task

COSTS = 10.0 ** np.arange(-1, 6)  # C, or one over the ridge, for a kernel of mean variance 1
_INNER_FOLDS = 5
_ENOUGH = 400  # inner folds are used until they hold this many examples


class Fold(NamedTuple):
    """One candidate on one outer fold. Only ``test`` has seen that fold's labels."""

    inner: float
    test: float
    candidate: str


def cross_validated(kernel: Tensor, task: Task, folds: list[np.ndarray], name: str) -> list[Fold]:
    """For each fold, the outcome at the cost that did best within the other folds.

    Every stretch of the folds, one after the other, should hold the classes in proportion.
    """
    if not (size := float(kernel.diagonal().mean())) > 0:
        raise ValueError("The kernel is 0 on every graph. Check that they have features and edges.")
    gram = (kernel.double() / size).numpy()

    @config_context(assume_finite=True, skip_parameter_validation=True)
    def outcome(index: int) -> Fold:
        rest = np.concatenate(folds[:index] + folds[index + 1 :])
        parts = np.array_split(rest, min(_INNER_FOLDS, len(rest)))
        parts = parts[: -(-_ENOUGH // len(parts[-1]))]
        paths = [_path(gram, task, np.setdiff1d(rest, part), part, COSTS, True) for part in parts]
        validated = np.concatenate(parts)
        scores = [
            float(task.score(torch.cat(each), validated)) for each in zip(*paths, strict=False)
        ]
        best = int(np.argmax(scores))
        (outputs,) = _path(gram, task, rest, folds[index], COSTS[best : best + 1], False)
        return Fold(scores[best], float(task.score(outputs, folds[index])), name)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return list(pool.map(outcome, range(len(folds))))


def _iterations(examples: int) -> int:
    """An SVM that needs more is no candidate, nor is one of a larger C.

    Kernels of small graphs are nearly singular, and do best at a C where the solver is slow. On few
    examples its steps are cheap enough to wait for that.
    """
    return 1_000_000 if examples < 200 else 100 * max(examples, 1000)


def _path(
    gram: np.ndarray,
    task: Task,
    train: np.ndarray,
    held: np.ndarray,
    costs: np.ndarray,
    capped: bool,
) -> list[Tensor]:
    """The outputs for ``held`` at each cost."""
    own, cross, y = gram[np.ix_(train, train)], gram[np.ix_(held, train)], task.y[train].numpy()
    if not task.classes:  # an intercept, which a kernel of sums cannot make up for
        centred = KernelCenterer().fit(own)
        own, cross = centred.transform(own), centred.transform(cross)
    path: list[Tensor] = []
    for cost in costs:
        if not task.classes:
            ridge = KernelRidge(1 / cost, kernel="precomputed").fit(own, y - y.mean(0))
            path.append(torch.from_numpy(ridge.predict(cross).reshape(len(held), -1) + y.mean(0)))
            continue
        limit = _iterations(len(train)) if capped and path else -1
        svm = SVC(C=cost, kernel="precomputed", max_iter=limit).fit(own, y)
        if svm.fit_status_:
            break
        path.append(torch.nn.functional.one_hot(torch.from_numpy(svm.predict(cross)), task.classes))
    return path
