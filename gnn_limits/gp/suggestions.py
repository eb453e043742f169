"""Which nodes to label next: greedily, the one whose label removes the most variance in all."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.examples import Examples
from gnn_limits.data.splits import sample
from gnn_limits.gp.fitted_model import FittedModel
from gnn_limits.gp.settings import Settings
from gnn_limits.gp.tuning.default_prior import at_equal_shares
from gnn_limits.priors.offer import learnt_parts
from gnn_limits.runtime import progress
from gnn_limits.runtime.checks import check_batch

_FEW_LABELS = 30  # with fewer, fitted values can be off by orders of magnitude, and are not used
_WHOLE_UP_TO = 3000  # nodes, up to which nothing is sampled
_SAMPLE, _HUBS = 1000, 500
_SEED = 918_273  # one that no split is drawn with, or the sample would be its training nodes
_LEAST_VARIANCE = 0.05  # of the mean. A node near the mean of all would otherwise outweigh them.


class Belief(NamedTuple):
    """A GP's covariances between some nodes, and the variance of a label's noise."""

    prior: Tensor
    posterior: Tensor
    noise: float

    @classmethod
    def of_fit(cls, model: FittedModel, ids: np.ndarray) -> "Belief":
        """A fitted model's belief about the examples ``ids``, on average over its targets."""
        joint = model.solver.joint(ids)
        posteriors = [posterior for _, posterior in joint.posteriors]
        return cls(
            joint.prior, sum(posteriors[1:], posteriors[0]) / len(posteriors), model.solver.noise
        )

    @classmethod
    def of_prior(
        cls, prior: Callable[[np.ndarray], Tensor], labelled: np.ndarray, nodes: np.ndarray
    ) -> "Belief":
        """The belief about ``nodes`` after labels at ``labelled``, with noise equal to signal."""
        labelled = sample(labelled, _SAMPLE)
        joint, count = prior(np.concatenate([labelled, nodes])), len(labelled)
        own, cross = joint[count:, count:], joint[:count, count:]
        noise = float(_about_the_mean(own).mean())
        noisy = joint[:count, :count] + noise * torch.eye(count, dtype=joint.dtype)
        return cls(own, own - cross.T @ torch.linalg.solve(noisy, cross), noise)


class Pool(NamedTuple):
    """The nodes whose covariance is held.

    Attributes:
        stands_for: For how many nodes of the graph each one's variance counts. It may be 0.
        is_candidate: Whether each may be suggested.
    """

    nodes: np.ndarray
    stands_for: np.ndarray
    is_candidate: np.ndarray

    @classmethod
    def of(cls, examples: Examples, candidates: np.ndarray) -> "Pool":
        """All of a few examples. Of many, a sample of them and a shortlist of the candidates."""
        watched = everyone = np.arange(len(examples))
        if len(examples) > _WHOLE_UP_TO:
            order = np.random.default_rng(_SEED).permutation(everyone)  # for both samples
            watched = order[:_SAMPLE]
            candidates = _shortlist(examples, order[np.isin(order, candidates)])
        nodes = np.union1d(watched, candidates)
        stands_for = np.isin(nodes, watched) * len(examples) / len(watched)
        return cls(nodes, stands_for, np.isin(nodes, candidates))


def suggest(
    settings: Settings,
    dataset: Dataset,
    model: FittedModel | None,
    count: int,
    candidates: np.ndarray | None = None,
) -> np.ndarray:
    """The ids of up to ``count`` examples to label next, the best first.

    ``model`` is the one that was fitted to ``dataset``, if any was. The ``candidates`` are by
    default the examples without a label.
    """
    check_batch("count", count)
    train, examples = dataset.roles.train, dataset.examples
    offered = np.setdiff1d(_unlabelled(dataset) if candidates is None else candidates, train)
    if len(offered) < count:
        left = f"only {len(offered):,}" if len(offered) else "no"
        warnings.warn(
            f"There are {left} {examples.unit}s without a label to suggest.", stacklevel=3
        )
    if not len(offered):
        return offered
    if model and len(train) >= _FEW_LABELS:
        return _most_informative(examples, partial(Belief.of_fit, model), offered, count)
    prior = model.prior if model else settings.prior
    own = None if learnt_parts(prior.architecture) else prior.architecture
    kernel = settings.kernel(prior._replace(architecture=None), examples.graph)
    covariance = partial(at_equal_shares, kernel, dataset, own)
    belief_on = partial(Belief.of_prior, covariance, np.unique(train))
    return _most_informative(examples, belief_on, offered, count)


def _unlabelled(dataset: Dataset) -> np.ndarray:
    """The unlabelled examples or, on a benchmark with every label, those outside the split."""
    roles, unit = dataset.roles, dataset.schema.noun
    if not roles.labelled.all():
        return np.flatnonzero(~roles.labelled)
    is_all_split = len(roles.in_split) == len(dataset)
    taken, name = (roles.train, f"training {unit}s") if is_all_split else (roles.in_split, "split")
    if len(others := np.setdiff1d(np.arange(len(dataset)), taken)):
        progress.say(f"Every {unit} has a label, so the candidates are those outside the {name}.")
    return others


def _most_informative(
    examples: Examples,
    belief_on: Callable[[np.ndarray], Belief],
    candidates: np.ndarray,
    count: int,
) -> np.ndarray:
    """Up to ``count`` of the distinct ``candidates``, each the best given those before.

    Under the posterior ``P``, a label at ``j`` lowers the variance at ``i`` by
    ``P_ij² / (P_jj + noise)`` whatever it turns out to be, and changes ``P`` by rank one. Each
    node's gain counts as a share of its prior variance, so that a few outliers do not decide.
    """
    pool = Pool.of(examples, candidates)
    if (offered := int(pool.is_candidate.sum())) < len(candidates):
        which = "the best connected, and a sample of the others" if examples.links else "a sample"
        progress.say(f"Choosing among {offered:,} of the {len(candidates):,} candidates: {which}.")
    prior, posterior, noise = belief_on(pool.nodes)
    per_variance = 1 / _about_the_mean(prior)
    weights = per_variance * torch.from_numpy(pool.stands_for)
    is_open, chosen = torch.from_numpy(pool.is_candidate), []
    squares = torch.empty_like(posterior)
    for _ in range(min(count, offered)):
        variances = posterior.diagonal().clamp_min(0)
        at_others = weights @ torch.square(posterior, out=squares).fill_diagonal_(0)
        gains = (at_others + per_variance * variances.square()) / (variances + noise)
        best = int(gains.where(is_open, -1).argmax())
        column = posterior[best] / (variances[best] + noise).sqrt()
        posterior.addr_(column, column, alpha=-1)
        is_open[best] = False
        chosen.append(best)
    return pool.nodes[chosen]


def _about_the_mean(covariance: Tensor) -> Tensor:
    """The variance of each node's difference from the mean of all."""
    variances = covariance.diagonal() - 2 * covariance.mean(0) + covariance.mean()
    if not variances.mean() > 0:
        raise ValueError("The prior does not tell the nodes apart. Choose another model.")
    return variances.clamp_min(_LEAST_VARIANCE * variances.mean())


def _shortlist(examples: Examples, candidates: np.ndarray) -> np.ndarray:
    """The candidates with the most neighbours, which a sample would miss, and the first few."""
    if len(candidates) <= _HUBS + _SAMPLE:
        return candidates
    if examples.links is None:
        return candidates[: _HUBS + _SAMPLE]
    weights = examples.links.weights
    neighbours = np.bincount(weights.indices, minlength=weights.shape[0]) + np.diff(weights.indptr)
    hubs = candidates[np.argsort(-neighbours[candidates], kind="stable")[:_HUBS]]
    return np.union1d(hubs, candidates[:_SAMPLE])
