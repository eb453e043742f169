"""Which nodes to label next: greedily, the one whose label removes the most variance in all."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_limits import progress
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.roles import Roles
from gnn_limits.graph.splits import sample

MOST_AT_ONCE = 1000
_FIRST_NOISE = 0.1  # beside a variance of 1 between nodes, until there are labels to learn it from
_WHOLE_UP_TO = 3000  # nodes, up to which nothing is sampled
_SAMPLE, _HUBS = 1000, 1000

Covariance = Callable[[np.ndarray], Tensor]  # between these nodes


class Belief(NamedTuple):
    """A GP's covariance given the labels so far, and the variance of a label's noise."""

    graph: Graph
    covariance: Covariance
    noise: float

    @classmethod
    def from_prior(cls, graph: Graph, prior: Covariance, labelled: np.ndarray) -> "Belief":
        """That after some nodes were labelled. Their labels do not enter a covariance."""
        labelled = sample(labelled, _SAMPLE)

        def posterior(nodes: np.ndarray) -> Tensor:
            joint, count = prior(np.concatenate([labelled, nodes])), len(labelled)
            noisy = joint[:count, :count] + _FIRST_NOISE * torch.eye(count)
            cross = joint[:count, count:]
            return joint[count:, count:] - cross.T @ torch.linalg.solve(noisy, cross)

        return cls(graph, posterior, _FIRST_NOISE)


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
    def of(cls, graph: Graph, candidates: np.ndarray) -> "Pool":
        """A small graph whole. Of a larger one, a sample of its nodes and of the candidates."""
        watched = everyone = np.arange(len(graph))
        if len(graph) > _WHOLE_UP_TO:
            watched, candidates = sample(everyone, _SAMPLE), _shortlist(graph, candidates)
        nodes = np.union1d(watched, candidates)
        stands_for = np.isin(nodes, watched) * len(graph) / len(watched)
        return cls(nodes, stands_for, np.isin(nodes, candidates))


def unlabelled(roles: Roles) -> np.ndarray:
    """The nodes without a label or, on a benchmark where all have one, those that play no part."""
    if not roles.labelled.all():
        return np.flatnonzero(~roles.labelled)
    in_split = roles.train | roles.val | roles.test
    taken, name = (roles.train, "training nodes") if in_split.all() else (in_split, "split")
    progress.say(f"Every node has a label, so the candidates are those outside the {name}.")
    return np.flatnonzero(~taken)


def most_informative(belief: Belief, candidates: np.ndarray, count: int) -> np.ndarray:
    """Up to ``count`` of the distinct ``candidates``, each the best given those before.

    Under the covariance ``P``, a label at ``j`` lowers the sum of all variances by
    ``Σ_i P_ij² / (P_jj + noise)`` whatever it turns out to be, and changes ``P`` by rank one.
    """
    graph, covariance, noise = belief
    pool = Pool.of(graph, candidates)
    if (offered := int(pool.is_candidate.sum())) < len(candidates):
        progress.say(
            f"Choosing among {offered:,} of the {len(candidates):,} candidates: the best "
            "connected, and a sample of the others."
        )
    joint, weights = covariance(pool.nodes), torch.from_numpy(pool.stands_for)
    is_open, chosen = torch.from_numpy(pool.is_candidate), []
    squares = torch.empty_like(joint)
    for _ in range(min(count, offered)):
        variances = joint.diagonal().clamp_min(0)
        at_others = weights @ torch.square(joint, out=squares).fill_diagonal_(0)
        removed = (at_others + variances.square()) / (variances + noise)
        best = int(removed.where(is_open, -1).argmax())
        column = joint[best] / (variances[best] + noise).sqrt()
        joint.addr_(column, column, alpha=-1)
        is_open[best] = False
        chosen.append(best)
    return pool.nodes[chosen]


def _shortlist(graph: Graph, candidates: np.ndarray) -> np.ndarray:
    """The candidates with the most neighbours, which a sample would miss, and a sample of all."""
    if len(candidates) <= _HUBS + _SAMPLE:
        return candidates
    weights = graph.topology.weights
    neighbours = np.bincount(weights.indices, minlength=len(graph)) + np.diff(weights.indptr)
    shuffled = np.random.default_rng(0).permutation(candidates)  # ties go by chance
    hubs = shuffled[np.argsort(-neighbours[shuffled], kind="stable")[:_HUBS]]
    return np.union1d(hubs, sample(candidates, _SAMPLE))
