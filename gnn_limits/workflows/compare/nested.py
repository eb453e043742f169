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

from gnn_limits.data.dataset import Dataset

COSTS = 10.0 ** np.arange(-1, 6)  # C, or one over the ridge, for a kernel of mean variance 1
_INNER_FOLDS = 5
_ENOUGH = 400  # inner folds are used until they hold this many examples


class Fold(NamedTuple):
    """One candidate on one outer fold. Only ``test`` has seen that fold's labels."""

    inner: float
    test: float
    candidate: str


def cross_validated(
    kernel: Tensor, dataset: Dataset, folds: list[np.ndarray], name: str
) -> list[Fold]:
    """For each fold, the outcome at the cost that did best within the other folds.

    Any run of consecutive examples in the folds should hold the classes in proportion.
    """
    if not (size := float(kernel.diagonal().mean())) > 0:
        raise ValueError("The kernel is 0 on every graph. Check that they have features and edges.")
    gram = (kernel.double() / size).numpy()

    machine = _MACHINES.get(dataset.likelihood.task, _ridge_path)

    def path(train: np.ndarray, held: np.ndarray, costs: np.ndarray) -> list[Tensor]:
        """The outputs for ``held`` at each cost."""
        blocks = gram[np.ix_(train, train)], gram[np.ix_(held, train)]
        return machine(*blocks, dataset.likelihood.table(dataset.y[train]).numpy(), costs)

    @config_context(assume_finite=True, skip_parameter_validation=True)
    def outcome(index: int) -> Fold:
        rest = np.concatenate(folds[:index] + folds[index + 1 :])
        parts = np.array_split(rest, min(_INNER_FOLDS, len(rest)))
        parts = parts[: -(-_ENOUGH // len(parts[-1]))]
        paths = [path(np.setdiff1d(rest, part), part, COSTS) for part in parts]
        validated = np.concatenate(parts)
        scores = [
            float(dataset.score(torch.cat(each), validated)) for each in zip(*paths, strict=False)
        ]
        best = int(np.argmax(scores))
        (outputs,) = path(rest, folds[index], COSTS[best : best + 1])
        return Fold(scores[best], float(dataset.score(outputs, folds[index])), name)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return list(pool.map(outcome, range(len(folds))))


def _ridge_path(
    own: np.ndarray, cross: np.ndarray, y: np.ndarray, costs: np.ndarray
) -> list[Tensor]:
    centred = KernelCenterer().fit(own)  # an intercept, which a kernel of sums cannot make up for
    own, cross = centred.transform(own), centred.transform(cross)
    ridges = (KernelRidge(1 / cost, kernel="precomputed").fit(own, y - y.mean(0)) for cost in costs)
    return [torch.from_numpy(r.predict(cross).reshape(len(cross), -1) + y.mean(0)) for r in ridges]


def _svm_path(own: np.ndarray, cross: np.ndarray, y: np.ndarray, costs: np.ndarray) -> list[Tensor]:
    """One-hot predictions. After the first cost, the path ends at an SVM that needs too many steps.

    Kernels of small graphs are nearly singular, and do best at a C where the solver is slow. On few
    examples its steps are cheap enough to wait for that.
    """
    most = 1_000_000 if len(y) < 200 else 100 * max(len(y), 1000)
    path: list[Tensor] = []
    for cost in costs:
        svm = SVC(C=cost, kernel="precomputed", max_iter=most if path else -1).fit(own, y.argmax(1))
        if svm.fit_status_:
            break
        path.append(torch.nn.functional.one_hot(torch.from_numpy(svm.predict(cross)), y.shape[1]))
    return path


_MACHINES = {"classification": _svm_path}  # any other task gets ridge regression
