"""From a kernel and labels to a fitted GP, exact or approximate."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from gnn_limits.engine import nystrom
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp import selection
from gnn_limits.gp.exact import Exact
from gnn_limits.gp.fitted import Hyperparameters
from gnn_limits.gp.likelihood import maximise_likelihood
from gnn_limits.gp.low_rank import LowRank
from gnn_limits.gp.targets import Labels
from gnn_limits.graph.splits import sample
from gnn_limits.layers.sums import summands

_WEIGHT_SAMPLE = 1000  # training nodes from which an approximation learns its summands' weights


def fit_exact(
    kernel: LimitKernel, labels: Labels, criterion: str, unit: bool | None, learn: Collection[str]
) -> Exact:
    """The exact GP. Marginal likelihood may change the variances named in ``learn``."""
    train = labels.task.train
    if criterion == selection.LIKELIHOOD:
        return Exact(kernel, maximise_likelihood(kernel, labels, unit, learn), train, labels)
    with selection.exact_job(len(train)):
        rows = np.concatenate([train, labels.task.val])
        candidates = selection.kernel_candidates(kernel.block(rows, train), kernel.diag(rows), unit)
        best = selection.choose(candidates, labels, criterion)
    values = Hyperparameters(
        kernel.layers, [], best.candidate.unit_diagonal, best.scale, best.noise
    )
    return Exact(kernel, values, train, labels)


def fit_low_rank(
    kernel: LimitKernel, labels: Labels, criterion: str, unit: bool | None, count: int
) -> LowRank:
    """The GP on Nyström's features from ``count`` training nodes. It keeps the variances."""
    task, values = labels.task, Hyperparameters(kernel.layers, [], False, 1.0, 1.0)
    if criterion == selection.LIKELIHOOD and len(summands(kernel.layers)) > 1:
        values = maximise_likelihood(kernel, labels.sampled(_WEIGHT_SAMPLE, 0), unit, learn=())
    approximation = sample(np.unique(task.train), count), nystrom.is_layerwise(kernel)
    gp = LowRank(kernel, values, task.train, labels, *approximation)
    candidates = (gp.candidate(is_unit, task.val) for is_unit in selection.alternatives(unit))
    best = selection.choose(candidates, labels, criterion)
    gp.values = replace(
        values, unit_diagonal=best.candidate.unit_diagonal, scale=best.scale, noise=best.noise
    )
    return gp
