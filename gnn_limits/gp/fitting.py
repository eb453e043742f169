"""From a kernel and labels to a fitted GP, exact or approximate."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from gnn_limits.engine import nystrom
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp import selection
from gnn_limits.gp.exact import Exact
from gnn_limits.gp.fitted import Fitted, Hyperparameters
from gnn_limits.gp.likelihood import maximise_likelihood
from gnn_limits.gp.low_rank import LowRank
from gnn_limits.gp.prior.learning import learn_prior
from gnn_limits.gp.targets import Labels
from gnn_limits.graph.splits import sample
from gnn_limits.layers.sums import summands
from gnn_limits.models.architecture import Architecture

_WEIGHT_SAMPLE = 1000  # training nodes from which an approximation learns its summands' weights


def fit_exact(
    kernel: LimitKernel, labels: Labels, criterion: str, unit: bool | None, learn: Collection[str]
) -> Exact:
    """The exact GP. Marginal likelihood may change the variances named in ``learn``."""
    train = labels.task.train
    if criterion == selection.LIKELIHOOD:
        return Exact(kernel, maximise_likelihood(kernel, labels, unit, learn), train, labels)
    rows = np.concatenate([train, labels.task.val])
    choosing = len(selection.alternatives(unit)) * selection.EIGH_OPERATIONS * len(train) ** 3
    with selection.exact_job(len(train), kernel.cost(rows, train) + choosing):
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
    values = Hyperparameters(kernel.layers, [], False, 1.0, 1.0)
    if criterion == selection.LIKELIHOOD and len(summands(kernel.layers)) > 1:
        values = maximise_likelihood(kernel, labels.sampled(_WEIGHT_SAMPLE, 0), unit, learn=())
    return _approximated(kernel, values, labels, criterion, unit, count)


def fit_default_prior(
    kernel: LimitKernel,
    labels: Labels,
    criterion: str,
    count: int | None,
    type_names: Sequence[str],
) -> tuple[Architecture, Fitted]:
    """The learnt sum, and its GP: exact, or from ``count`` inducing nodes.

    ``kernel`` gives the graph, the kind and the memory. Its layers are not read.
    """
    prior, ridge = learn_prior(kernel, labels, criterion, count, type_names)
    values = Hyperparameters(prior.layers, [], False, scale=1.0, noise=ridge)
    if count:
        return prior, _approximated(kernel, values, labels, selection.LIKELIHOOD, None, count)
    gp = conditioned(kernel, values, labels, None)
    # At this scale, the errors are as large as their variances say.
    scale = max(float(gp.left_out_errors(slice(None)).square().mean()), selection.LEAST_SCALE)
    gp.values = replace(values, scale=scale, noise=scale * ridge)
    return prior, gp


def conditioned(
    kernel: LimitKernel, values: Hyperparameters, labels: Labels, count: int | None
) -> Fitted:
    """The GP with these values, given ``labels``: exact, or from ``count`` inducing nodes.

    An approximation gets a scale and a noise of its own, since the noise takes up what it misses.
    """
    if count:
        criterion, unit = selection.LIKELIHOOD, values.unit_diagonal
        return _approximated(kernel, values, labels, criterion, unit, count)
    gp = Exact(kernel, values, train := labels.task.train, labels)
    solving = selection.CHOLESKY_OPERATIONS * len(train) ** 3
    with selection.exact_job(len(train), gp.kernel.cost(train, train) + solving):
        gp.log_likelihood()  # solves it
    return gp


def _approximated(
    kernel: LimitKernel,
    values: Hyperparameters,
    labels: Labels,
    criterion: str,
    unit: bool | None,
    count: int,
) -> LowRank:
    """The kernel of ``values`` under Nyström, at the best scale and noise by ``criterion``."""
    task, layerwise = labels.task, nystrom.is_layerwise(replace(kernel, layers=values.layers))
    gp = LowRank(
        kernel, values, task.train, labels, sample(np.unique(task.train), count), layerwise
    )
    candidates = (gp.candidate(is_unit, task.val) for is_unit in selection.alternatives(unit))
    best = selection.choose(candidates, labels, criterion)
    gp.values = replace(
        values, unit_diagonal=best.candidate.unit_diagonal, scale=best.scale, noise=best.noise
    )
    return gp
