"""The sample that a model of links learns from: hidden edges, and pairs that are no edges.

Each pair is drawn in one of ``ROUNDS``. A linear pilot, which is fitted to the first round, decides
from how many rounds a non-edge is kept: the more it looks like an edge, the more. This is the local
case-control sampling of Fithian and Hastie 2014, and it spends the labels where the list begins.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, Self

import numpy as np
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from gnn_limits.graph.pair_set import PairSet
from gnn_limits.links import hiding
from gnn_limits.links.hiding import Fold
from gnn_limits.links.known import KnownGraph
from gnn_limits.links.non_edges import ROUNDS, NonEdges, Rates
from gnn_limits.links.pair_features import PairFeatures
from gnn_limits.runtime import progress

_HIDDEN = 7000  # edges
_LEAST_KEPT = 0.3  # rounds, for a pair that is nothing like an edge
_FEWEST_EDGES, _FEWEST_NON_EDGES = 10, 5  # in the sample


class Drawn(NamedTuple):
    """Some pairs, with the ``draws`` and the ``pilot`` of their ``Moments``."""

    pairs: PairSet
    draws: np.ndarray
    pilot: np.ndarray

    def at(self, index: np.ndarray) -> "Drawn":
        return Drawn(self.pairs[index], self.draws[index], self.pilot[index])


class _Offered(NamedTuple):
    """A fold's pairs before the pilot has chosen among them.

    Attributes:
        graph: What the fold leaves of the whole graph.
        rows: Each pair's features there.
        once: How often one round draws it, for each hidden edge.
        rounds: The round that drew it, or -1 for a hidden edge.
    """

    graph: KnownGraph
    pairs: np.ndarray
    rows: np.ndarray
    once: np.ndarray
    rounds: np.ndarray


@dataclass(frozen=True, eq=False)
class Sampling:
    """How the pairs of one graph are drawn and described.

    Attributes:
        features: Those of pairs in the whole graph.
        missing: The share of all true edges that the graph is taken to lack.
        has_encoder: Whether a kernel reads the edges themselves, and not only ``features``.
        hidden: The number of hidden edges that the sample stands for.
        pilot: The weight of each feature in the pilot's log odds, and then the bias.
    """

    features: PairFeatures
    missing: float
    has_encoder: bool
    rates: Rates = Rates()  # noqa: RUF009
    hidden: float = 0.0
    pilot: tuple[float, ...] = ()

    @property
    def known(self) -> KnownGraph:
        return self.features.known

    def missing_edges(self, known: KnownGraph) -> float:
        """How many edges a graph is taken to lack."""
        return known.edge_count * self.missing / (1 - self.missing)

    def described(self, pairs: np.ndarray, fold: Fold | None = None) -> Drawn:
        """At least one pair as examples, in the whole graph or in what a fold leaves of it."""
        graph = fold.visible if fold else self.known
        return self._drawn(graph, pairs, *self._rows_and_draws(pairs, fold))

    def _drawn(
        self, graph: KnownGraph, pairs: np.ndarray, rows: np.ndarray, once: np.ndarray
    ) -> Drawn:
        """The examples, given how often one round draws each for a hidden edge.

        ``_chosen`` keeps a pair once, however often it is drawn, unless it has an isolated end.
        """
        kept, missing = once * self._rounds_kept(rows), self.missing_edges(graph)
        distinct = np.where(graph.are_isolated(pairs), 1, special.exprel(-self.hidden * kept))
        nodes = graph.with_edges if self.has_encoder else graph.bare
        examples = PairSet.of(nodes, pairs, graph.is_directed, rows)
        pilot = self._log_odds(rows) + np.log(missing * once)
        return Drawn(examples, missing * kept * distinct, pilot)

    def _rows_and_draws(
        self, pairs: np.ndarray, fold: Fold | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The pairs' features, and how often one round draws each for a hidden edge."""
        features = replace(self.features, known=fold.visible) if fold else self.features
        graph, found = features.known, features.of(pairs)
        sources = NonEdges(graph, fold.is_present if fold else np.ones(len(graph), bool))
        return found.rows, sources.draws(self.rates, pairs, found.walks)

    def _log_odds(self, rows: np.ndarray) -> np.ndarray:
        return rows @ np.array(self.pilot[:-1]) + self.pilot[-1]

    def _rounds_kept(self, rows: np.ndarray) -> np.ndarray:
        return _LEAST_KEPT + np.exp(self._log_odds(rows).clip(max=np.log(ROUNDS - _LEAST_KEPT)))

    def sample(self, random: np.random.Generator) -> tuple[Self, Drawn, np.ndarray]:
        """The sampling with its rates and pilot, the pairs that it draws, and a 1 for each edge."""
        known, folds = self.known, self._folds(random)
        hidden = sum(fold.size for fold in folds)
        isolated = 1 + sum(f.visible.are_isolated(known.edges[:, f.places]).sum() for f in folds)
        sources = NonEdges(folds[0].visible, folds[0].is_present)
        rates = sources.rates(folds[0].known, isolated / hidden, random)
        offered = list(replace(self, rates=rates)._offered(folds, random))
        sampling = replace(self, rates=rates, hidden=hidden, pilot=_pilot(offered))
        return sampling, *sampling._chosen(offered, random)

    def _chosen(
        self, offered: list[_Offered], random: np.random.Generator
    ) -> tuple[Drawn, np.ndarray]:
        """The hidden edges and the non-edges that the pilot keeps, and their labels.

        A model would learn by heart a pair that several folds drew, so only one of those stays. A
        pair with an isolated end has that in one fold only, and is no such repeat.
        """
        sets, draws, pilot = zip(*(self._drawn(*own[:-1]) for own in offered), strict=True)
        drawn = Drawn(reduce(PairSet.beside, sets), np.hstack(draws), np.hstack(pilot))
        rounds = np.hstack([own.rounds for own in offered])
        most = np.hstack([self._rounds_kept(own.rows) for own in offered])
        kept = random.permutation(np.flatnonzero(rounds + random.random(len(rounds)) < most))

        keys = 2 * self.known.keys(np.hstack([own.pairs for own in offered])) + (rounds < 0)
        is_isolated = np.hstack([own.graph.are_isolated(own.pairs) for own in offered])
        keys = np.where(is_isolated, -1 - np.arange(len(keys)), keys)
        kept = kept[np.unique(keys[kept], return_index=True)[1]]
        return drawn.at(kept), (rounds[kept] < 0).astype(int)

    def _offered(self, folds: list[Fold], random: np.random.Generator) -> Iterator[_Offered]:
        """For each fold that has any, its hidden edges and all rounds of non-edges."""
        known = self.known
        starts = sum(min(2 * len(fold.places), len(known)) for fold in folds)
        cost = known.walks.cost(starts, self.features.recipe.steps)
        with progress.job("drawing pairs", cost, 2**29) as track:
            for fold in track(folds, len(folds)):
                edges = (hidden := known.edges[:, fold.places])[:, known.kinds.allow(hidden)]
                sources = NonEdges(fold.visible, fold.is_present)
                others, rounds = sources.drawn(self.rates, fold.size, fold.known, random)
                if (pairs := np.hstack([edges, others])).size:
                    rounds = np.append(np.full(edges.shape[1], -1), rounds)
                    yield _Offered(fold.visible, pairs, *self._rows_and_draws(pairs, fold), rounds)

    def _folds(self, random: np.random.Generator) -> list[Fold]:
        known = self.known
        if known.listed.times is None:
            isolated = (known.walks.degrees == 0).sum() if self.features.likeness else 0
            places = random.permutation(known.edge_count)[:_HIDDEN]
            emptied = isolated / self.missing_edges(known)
            return list(hiding.at_random(known, places, random, emptied))
        folds = list(hiding.by_time(known, self.missing, _HIDDEN, random))
        if sum(len(fold.places) for fold in folds) < _FEWEST_EDGES:
            raise ValueError(
                "Too few of the latest edges join nodes that have earlier ones, so the times teach "
                "nothing. Give edges from more times, or leave the times out."
            )
        return folds


def _pilot(offered: list[_Offered]) -> tuple[float, ...]:
    """``Sampling.pilot``, from the hidden edges and the first round."""
    rows = np.vstack([own.rows[own.rounds < 1] for own in offered]).astype(float)
    is_edge = np.concatenate([own.rounds[own.rounds < 1] < 0 for own in offered])
    if (~is_edge).sum() < _FEWEST_NON_EDGES:
        raise ValueError(
            "Nearly every pair that this graph could have is an edge, so too few are missing to "
            "learn from. Keep only the edges that are certain, or add the nodes that lack edges."
        )
    scaler = StandardScaler().fit(rows)
    fitted = LogisticRegression(C=0.3, solver="newton-cholesky")
    fitted.fit(scaler.transform(rows), is_edge)
    weights = fitted.coef_[0] / scaler.scale_
    return *weights.tolist(), float(fitted.intercept_[0] - weights @ scaler.mean_)
