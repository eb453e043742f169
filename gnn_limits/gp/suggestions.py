"""Which nodes to label next: greedily, the one whose label removes the most variance in all."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_limits.gp.fitted import Fitted
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.graph.roles import Roles
from gnn_limits.graph.splits import sample
from gnn_limits.runtime import progress
from gnn_limits.runtime.checks import check_count

FEW_LABELS = 30  # with fewer, fitted values can be off by orders of magnitude, and are not used
_MOST_AT_ONCE = 1000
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
    def of_fit(cls, state: Fitted, nodes: np.ndarray) -> "Belief":
        """That of a fitted GP."""
        joint = state.joint(nodes)
        return cls(joint.prior, joint.posterior, state.noise)

    @classmethod
    def of_prior(
        cls, prior: Callable[[np.ndarray], Tensor], labelled: np.ndarray, nodes: np.ndarray
    ) -> "Belief":
        """That given labels at ``labelled``, whose noise is taken to be as large as the signal."""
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
    def of(cls, graph: Graph | GraphSet, candidates: np.ndarray) -> "Pool":
        """A small graph whole. Of a larger one, a sample of its nodes and of the candidates."""
        watched = everyone = np.arange(len(graph))
        if len(graph) > _WHOLE_UP_TO:
            order = np.random.default_rng(_SEED).permutation(everyone)  # for both samples
            watched = order[:_SAMPLE]
            candidates = _shortlist(graph, order[np.isin(order, candidates)])
        nodes = np.union1d(watched, candidates)
        stands_for = np.isin(nodes, watched) * len(graph) / len(watched)
        return cls(nodes, stands_for, np.isin(nodes, candidates))


def check_batch(what: str, count: int) -> None:
    """Refuse a number of suggestions that is none, or too large."""
    check_count(what, count)
    if count > _MOST_AT_ONCE:
        raise ValueError(
            f"At most {_MOST_AT_ONCE:,} nodes are suggested at once, not {count:,}. Label those, "
            "and ask again."
        )


def unlabelled(roles: Roles) -> np.ndarray:
    """The nodes without a label or, on a benchmark where all have one, those that play no part."""
    if not roles.labelled.all():
        return np.flatnonzero(~roles.labelled)
    in_split = roles.train | roles.val | roles.test
    unit = roles.names.unit
    taken, name = (roles.train, f"training {unit}s") if in_split.all() else (in_split, "split")
    if not taken.all():
        progress.say(f"Every {unit} has a label, so the candidates are those outside the {name}.")
    return np.flatnonzero(~taken)


def most_informative(
    graph: Graph | GraphSet,
    belief_on: Callable[[np.ndarray], Belief],
    candidates: np.ndarray,
    count: int,
) -> np.ndarray:
    """Up to ``count`` of the distinct ``candidates``, each the best given those before.

    Under the posterior ``P``, a label at ``j`` lowers the variance at ``i`` by
    ``P_ij² / (P_jj + noise)`` whatever it turns out to be, and changes ``P`` by rank one. Each
    node's gain counts as a share of its prior variance, so that a few outliers do not decide.
    """
    pool = Pool.of(graph, candidates)
    if (offered := int(pool.is_candidate.sum())) < len(candidates):
        which = "a sample"
        if isinstance(graph, Graph):
            which = "the best connected, and a sample of the others"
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


def _shortlist(graph: Graph | GraphSet, candidates: np.ndarray) -> np.ndarray:
    """The candidates with the most neighbours, which a sample would miss, and the first few."""
    if len(candidates) <= _HUBS + _SAMPLE:
        return candidates
    if isinstance(graph, GraphSet):  # it has no hubs
        return candidates[: _HUBS + _SAMPLE]
    weights = graph.topology.weights
    neighbours = np.bincount(weights.indices, minlength=len(graph)) + np.diff(weights.indptr)
    hubs = candidates[np.argsort(-neighbours[candidates], kind="stable")[:_HUBS]]
    return np.union1d(hubs, candidates[:_SAMPLE])
