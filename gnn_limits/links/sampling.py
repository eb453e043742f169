"""The sample that a model of links learns from: hidden edges, and pairs that are no edges.

Each pair is drawn in one of ``ROUNDS``. A linear pilot, which is fitted to the first round, decides
from how many rounds a non-edge is kept: the more it looks like an edge, the more. This is the local
case-control sampling of Fithian and Hastie 2014, and it spends the labels where the list begins.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from gnn_limits.graph.pair_set import PairSet
from gnn_limits.links import hiding
from gnn_limits.links.hiding import Fold
from gnn_limits.links.known import KnownGraph
from gnn_limits.links.non_edges import ROUNDS, NonEdges, Rates
from gnn_limits.links.pair_features import PairFeatures
from gnn_limits.links.pilot import Pilot, Ranges
from gnn_limits.runtime import progress

_HIDDEN, _FEWEST_HIDDEN = 7000, 10  # edges
_LEAST_KEPT = 0.3  # rounds, for a pair that is nothing like an edge
_EMPTIED, _FEWEST_ALIKE = 20, 5  # nodes that should lose all edges, and edges that teach anything


class Drawn(NamedTuple):
    """Some pairs, with the ``draws`` and the ``pilot`` of their ``Moments``."""

    pairs: PairSet
    draws: np.ndarray
    pilot: np.ndarray

    def at(self, index: np.ndarray) -> "Drawn":
        return Drawn(self.pairs[index], self.draws[index], self.pilot[index])


class _Offered(NamedTuple):
    """Some pairs before the pilot has seen them.

    Attributes:
        graph: The whole graph, or what a fold leaves of it.
        rows: Each pair's features there.
        once: How often one round draws it, for each hidden edge.
    """

    graph: KnownGraph
    pairs: np.ndarray
    rows: np.ndarray
    once: np.ndarray

    def isolated_ends(self, rates: Rates) -> np.ndarray:
        """How many ends of each pair have no edge, or 0 if these rates are blind to that."""
        return self.graph.isolated_ends(self.pairs) * (not rates.anywhere)


class Design(NamedTuple):
    """How a sample was drawn.

    Attributes:
        hidden: The number of hidden edges that it stands for.
        by_isolated_ends: How many of its hidden edges have 0, 1 and 2 ends without edges.
        isolated: The number of nodes that its folds left without edges.
        ranges: Those of its features.
    """

    rates: Rates
    hidden: float
    by_isolated_ends: list[int]
    isolated: int
    pilot: Pilot
    ranges: Ranges

    @classmethod
    def rebuilt(cls, description: list[Any]) -> Self:
        """The design after a round through JSON."""
        rates, hidden, counts, isolated, (weights, bias, means, seen), ranges = description
        pilot = Pilot(weights, bias, means, Ranges(*seen))
        return cls(Rates(*rates), float(hidden), counts, int(isolated), pilot, Ranges(*ranges))

    def rounds_kept(self, rows: np.ndarray) -> np.ndarray:
        """From how many rounds it keeps the non-edges that have these features."""
        return _LEAST_KEPT + np.exp(
            self.pilot.log_odds(rows).clip(max=np.log(ROUNDS - _LEAST_KEPT))
        )


@dataclass(frozen=True, eq=False)
class Sampling:
    """Describes the pairs of one graph as those of its sample were.

    Attributes:
        features: Those of pairs in the whole graph.
        missing: The share of all true edges that the graph is taken to lack.
    """

    features: PairFeatures
    missing: float
    design: Design

    @property
    def known(self) -> KnownGraph:
        return self.features.known

    @property
    def has_encoder(self) -> bool:
        """Whether a kernel reads the edges itself, for which all pairs are drawn equally often."""
        return bool(self.design.rates.anywhere)

    @classmethod
    def with_sample(
        cls, features: PairFeatures, missing: float, has_encoder: bool, random: np.random.Generator
    ) -> tuple[Self, Drawn, np.ndarray]:
        """The sampling that suits a graph, the pairs that it draws, and a 1 for each edge."""
        known, folds = features.known, _folds(features, missing, random)
        hidden = sum(fold.size for fold in folds)
        sources = NonEdges(folds[0].visible, folds[0].is_present)
        ends = np.hstack([f.visible.isolated_ends(known.edges[:, f.places]) for f in folds])
        counts = np.bincount(ends, minlength=3)
        if has_encoder:
            rates = sources.blind_rates(folds[0].known, random)
        else:
            rates = sources.rates(folds[0].known, (1 + counts) / hidden, random)
        offered, each = zip(*_offered(features, folds, rates, random), strict=True)

        rows, rounds = np.vstack([own.rows for own in offered]), np.hstack(each)
        pilot = Pilot.fit(rows[rounds < 1], rounds[rounds < 1] < 0)
        pilot = pilot.silenced() if has_encoder else pilot
        isolated = sum(fold.isolated for fold in folds)
        design = Design(rates, hidden, counts.tolist(), isolated, pilot, pilot.ranges)
        kept = np.flatnonzero(rounds + random.random(len(rounds)) < design.rounds_kept(rows))
        kept = _without_repeats(offered, rates, rounds < 0, random.permutation(kept))

        sampling = cls(features, missing, design._replace(ranges=Ranges.of(rows[kept])))
        sets, draws, guesses = zip(*map(sampling._drawn, offered), strict=True)
        drawn = Drawn(reduce(PairSet.beside, sets), np.hstack(draws), np.hstack(guesses))
        return sampling, drawn.at(kept), (rounds[kept] < 0).astype(int)

    def described(self, pairs: np.ndarray, fold: Fold | None = None) -> Drawn:
        """At least one pair as examples, in the whole graph or in what a fold leaves of it.

        A node without edges is taken to lack no more of them than those of the sample did. If
        hardly any hidden edge had as many such ends as a pair, that is described as an average one.
        """
        design, own = self.design, _described(self.features, self.design.rates, pairs, fold)
        ends, nodes = own.isolated_ends(design.rates), (own.graph.walks.degrees == 0).sum()
        is_unfamiliar = (ends > 0) & (np.array(design.by_isolated_ends)[ends] < _FEWEST_ALIKE)
        own.rows[is_unfamiliar] = design.pilot.means
        expected = max(design.isolated, 1) * own.graph.missing_edges(self.missing) / design.hidden
        return self._drawn(own._replace(once=own.once * min(nodes / expected, 1) ** ends))

    def _drawn(self, offered: _Offered) -> Drawn:
        (graph, pairs, rows, once), design = offered, self.design
        kept, missing = once * design.rounds_kept(rows), graph.missing_edges(self.missing)
        # The share of a pair's draws that ``_without_repeats`` leaves
        distinct = special.exprel(
            -design.hidden * kept * (offered.isolated_ends(design.rates) == 0)
        )
        nodes = graph.with_edges if self.has_encoder else graph.bare
        examples = PairSet.of(nodes, pairs, graph.is_directed, design.ranges.clipped(rows))
        guesses = design.pilot.log_odds(rows) + np.log(missing * once)
        return Drawn(examples, missing * kept * distinct, guesses)


def _folds(features: PairFeatures, missing: float, random: np.random.Generator) -> list[Fold]:
    """The folds. Nodes without edges that have features are taken to lack a usual number."""
    known = features.known
    if known.listed.times is None:
        places = random.permutation(known.edge_count)[:_HIDDEN]
        isolated = (known.walks.degrees == 0).sum()
        in_proportion = isolated / known.missing_edges(missing) if features.likeness else 0
        emptied = max(in_proportion, _EMPTIED / len(places)) if isolated else 0
        return list(hiding.at_random(known, places, random, emptied))
    folds = list(hiding.by_time(known, missing, _HIDDEN, random))
    if sum(len(fold.places) for fold in folds) < _FEWEST_HIDDEN:
        raise ValueError(
            "Too few of the latest edges join nodes that have earlier ones, so the times teach "
            "nothing. Give edges from more times, or leave the times out."
        )
    return folds


def _described(
    features: PairFeatures, rates: Rates, pairs: np.ndarray, fold: Fold | None
) -> _Offered:
    features = replace(features, known=fold.visible) if fold else features
    graph, found = features.known, features.of(pairs)
    sources = NonEdges(graph, fold.is_present if fold else np.ones(len(graph), bool))
    return _Offered(graph, pairs, found.rows, sources.draws(rates, pairs, found.walks))


def _offered(
    features: PairFeatures, folds: list[Fold], rates: Rates, random: np.random.Generator
) -> Iterator[tuple[_Offered, np.ndarray]]:
    """Each fold's hidden edges and non-edges, with the round that drew each, or -1 for an edge."""
    known = features.known
    starts = sum(min(2 * len(fold.places), len(known)) for fold in folds)
    cost = known.walks.cost(starts, features.recipe.steps)
    usual = sum(fold.isolated for fold in folds) / sum(fold.size for fold in folds)
    with progress.job("drawing pairs", cost, 2**29) as track:
        for fold in track(folds, len(folds)):
            edges = (hidden := known.edges[:, fold.places])[:, known.kinds.allow(hidden)]
            sources = NonEdges(fold.visible, fold.is_present)
            own = rates.with_isolated_times(fold.isolated / (usual * fold.size or 1))
            others, rounds = sources.drawn(own, fold.size, fold.known, random)
            if (pairs := np.hstack([edges, others])).size:
                rounds = np.append(np.full(edges.shape[1], -1), rounds)
                yield _described(features, own, pairs, fold), rounds


def _without_repeats(
    offered: tuple[_Offered, ...], rates: Rates, is_edge: np.ndarray, kept: np.ndarray
) -> np.ndarray:
    """Of the places ``kept`` among all pairs, the first that each pair has with each label.

    A model would learn by heart a pair that several folds drew. A pair with an isolated end has
    that in one fold only, and is no such repeat.
    """
    keys = 2 * np.hstack([own.graph.keys(own.pairs) for own in offered]) + is_edge
    isolated_ends = np.hstack([own.isolated_ends(rates) for own in offered])
    keys = np.where(isolated_ends, -1 - np.arange(len(keys)), keys)
    return kept[np.unique(keys[kept], return_index=True)[1]]
