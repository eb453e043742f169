"""How well a model finds edges that were hidden from it, beside the classic heuristics."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gnn_limits.data.splits import sample
from gnn_limits.gp.link_model import LinkModel
from gnn_limits.gp.link_search import candidates_for, top_of_each
from gnn_limits.likelihoods.base import Scores
from gnn_limits.links import hiding
from gnn_limits.links.hiding import Fold
from gnn_limits.links.known import KnownGraph
from gnn_limits.links.non_edges import NonEdges, Rates
from gnn_limits.links.reading import FEWEST_EDGES

OURS, LISTED = "gp", 10  # our row of the scores, and the edges of each node that are checked
_FEWEST_HIDDEN, _MOST_SCORED, _MOST_RANKED, _MOST_LISTS = 5, 3000, 400, 1000
_TRIES = 20_000  # nodes from which random pairs are drawn


class Listed(NamedTuple):
    """The chances of some nodes' likeliest edges, and a mask of those that were hidden ones."""

    chances: np.ndarray
    were_hidden: np.ndarray


class Check(NamedTuple):
    """The scores of each method, on so many hidden edges, and how the model's lists fared."""

    hidden: int
    scores: dict[str, Scores]
    listed: Listed


def checked(model: LinkModel, has_node_table: bool, keeps_prior: bool) -> Check | None:
    """The scores of a model like this one that has not seen some edges, if there are enough."""
    known, settings = model.known, model.fitted.settings
    if not (fold := _test_fold(known, settings.missing, settings.seed, has_node_table)):
        return None
    settings = replace(settings, missing=fold.size / known.edge_count)
    if keeps_prior:
        blind, _ = LinkModel(replace(model.fitted, settings=settings)).updated(
            fold.visible, model.names
        )
    else:
        blind = LinkModel.fit(settings, fold.visible, model.names)
    return _Scoring(blind, fold, np.random.default_rng(settings.seed)).check()


def _test_fold(known: KnownGraph, share: float, seed: int, has_node_table: bool) -> Fold | None:
    """A share of the edges, the latest if they have times, unless too few would be scored.

    A node that has no other edge is absent, since its being in the graph would tell that it has a
    hidden one. That is not so if a table of all nodes was given, and there are no times.
    """
    if known.listed.times is None:
        order = np.random.default_rng([seed, 1]).permutation(known.edge_count)
        places = order[: round(share * known.edge_count)]
        visible = known.without(places)
    elif found := hiding.latest(known, share):
        places, visible = found
    else:
        return None
    is_present = (visible.walks.degrees > 0) | (has_node_table and known.listed.times is None)
    edges = known.edges[:, places]
    scored = places[is_present[edges].all(0) & known.kinds.allow(edges)]
    if len(scored) < _FEWEST_HIDDEN or visible.edge_count < FEWEST_EDGES:
        return None
    return Fold(scored, visible, known, is_present, len(places))


@dataclass(frozen=True, eq=False)
class _Scoring:
    """A model of the graph that ``fold`` leaves, on the edges that it hides."""

    model: LinkModel
    fold: Fold
    random: np.random.Generator

    def check(self) -> Check:
        edges = self.fold.known.edges[:, sample(self.fold.places, _MOST_SCORED)]
        by_auc, by_rank = self._against_random_pairs(edges), self._against_candidates(edges)
        scores = {method: by_auc[method] | by_rank[method] for method in by_auc}
        return Check(edges.shape[1], scores, self._listed())

    def _of_each_method(
        self, pairs: np.ndarray, score: Callable[[np.ndarray], Scores]
    ) -> dict[str, Scores]:
        values = {OURS: self.model.chances(pairs)} | self.model.sampling.features.heuristics(pairs)
        return {method: score(own.astype(np.float32)) for method, own in values.items()}

    def _against_random_pairs(self, edges: np.ndarray) -> dict[str, Scores]:
        """The AUC against at least as many uniform pairs that are no edges."""
        (_, visible, known, is_present, _), count = self.fold, edges.shape[1]
        others = NonEdges(visible, is_present).drawn(Rates(anywhere=1), _TRIES, known, self.random)[
            0
        ]
        others = self.random.permutation(others, axis=1)
        pairs = np.hstack([edges, others[:, : max(count, _MOST_RANKED)]])
        return self._of_each_method(pairs, lambda values: _auc(values[:count], values[count:]))

    def _against_candidates(self, edges: np.ndarray) -> dict[str, Scores]:
        """Each edge's rank among its source's pairs that look most like edges, and are none."""
        known, edges = self.fold.known, edges[:, sample(np.arange(edges.shape[1]), _MOST_RANKED)]
        if not known.is_directed:
            is_turned = self.random.random(edges.shape[1]) < 0.5
            edges = known.kinds.oriented(np.where(is_turned, edges[::-1], edges))
        candidates = candidates_for(self.model, LISTED)
        rivals = np.hstack(
            [candidates.of(b).pairs for b in candidates.batches(np.unique(edges[0]))]
        )
        rivals = rivals[:, known.could_gain(rivals) & self.fold.is_present[rivals[1]]]
        competes = edges[0, :, None] == rivals[0]

        def score(values: np.ndarray) -> Scores:
            own, theirs = values[: len(competes), None], values[len(competes) :]
            above, level = (
                (compared & competes).sum(1) for compared in (theirs > own, theirs == own)
            )
            ranks = 1 + above + self.random.integers(level + 1)  # ties fall at random
            return _with_error("mrr", 1 / ranks) | _with_error(f"hits_at_{LISTED}", ranks <= LISTED)

        return self._of_each_method(np.hstack([edges, rivals]), score)

    def _listed(self) -> Listed:
        is_present = self.fold.is_present
        pairs, chances = top_of_each(
            self.model, LISTED, sample(np.flatnonzero(is_present), _MOST_LISTS)
        )
        kept = is_present[pairs[1]]
        return Listed(chances[kept], self.fold.known.places(pairs[:, kept]) >= 0)


def _with_error(name: str, values: np.ndarray) -> Scores:
    return {name: float(values.mean()), f"{name}_se": float(values.std() / len(values) ** 0.5)}


def _auc(of_edges: np.ndarray, of_others: np.ndarray) -> Scores:
    """The AUC, with the standard error of DeLong et al. 1988."""
    wins = (of_edges[:, None] > of_others) + (of_edges[:, None] == of_others) / 2
    variance = sum(wins.mean(axis).var() / wins.shape[1 - axis] for axis in (0, 1))
    return {"auc": float(wins.mean()), "auc_se": float(variance**0.5)}
