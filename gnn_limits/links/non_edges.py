"""Drawing pairs that are no edges, from distributions whose densities are known.

Uniform pairs of nodes with edges are nearly all far apart, and teach nothing about the top of a
list. So others are the ends of short walks. The pairs with one end that has no edge, and with
two, are sources of their own, since a graph may have any number of such nodes. The source
``anywhere`` is blind to the edges.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gnn_limits.links.kinds import UNKNOWN
from gnn_limits.links.known import KnownGraph

ROUNDS = 16  # pairs that are drawn from each starting node, and so share its walks
_UNIFORM, _NEAR = 1.0, 0.4  # non-edges for each hidden edge, in one round
_TRIALS, _LEAST_ACCEPTED = 1000, 0.005  # starting nodes, and the share of draws that are non-edges


class Rates(NamedTuple):
    """For each hidden edge, a round's draws from each source. Some of them give no non-edge."""

    uniform: float = 0.0
    two_steps: float = 0.0
    three_steps: float = 0.0
    one_isolated: float = 0.0
    both_isolated: float = 0.0
    anywhere: float = 0.0

    def with_isolated_times(self, factor: float) -> "Rates":
        """The rates that draw each pair as often, if so many times as many nodes are isolated."""
        one, both = factor * self.one_isolated, factor**2 * self.both_isolated
        return self._replace(one_isolated=one, both_isolated=both)


@dataclass(frozen=True, eq=False)
class NonEdges:
    """The sources of pairs among those nodes of ``graph`` that are in the mask ``is_present``."""

    graph: KnownGraph
    is_present: np.ndarray

    def rates(self, known: KnownGraph, shares: np.ndarray, random: np.random.Generator) -> Rates:
        """The rates that make up for the draws that ``known`` rejects.

        ``shares`` are those of the hidden edges of which 0, 1 and 2 ends are isolated.
        """
        trials = Rates(uniform=1), Rates(two_steps=1), Rates(three_steps=1)
        counts = [len(self.drawn(own, _TRIALS, known, random)[1]) for own in trials]
        accepted = np.array([*counts, counts[0], counts[0]]) / (_TRIALS * ROUNDS)
        is_useful = accepted[1:3] > _LEAST_ACCEPTED
        wanted = _UNIFORM, *(_NEAR * is_useful / max(is_useful.sum(), 1)), *shares[1:]
        return Rates(*(wanted / accepted.clip(min=_LEAST_ACCEPTED)).tolist())

    def blind_rates(self, known: KnownGraph, random: np.random.Generator) -> Rates:
        """The rates that draw all pairs equally often, and about one for each hidden edge."""
        accepted = len(self.drawn(Rates(anywhere=1), _TRIALS, known, random)[1]) / (
            _TRIALS * ROUNDS
        )
        return Rates(anywhere=1 / max(accepted, _LEAST_ACCEPTED))

    def drawn(
        self, rates: Rates, edges: float, known: KnownGraph, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The pairs that ``known`` could gain, drawn for so many edges, and each one's round."""
        starts = Rates(*random.poisson(edges * np.array(rates)))
        parts = [
            self._walked(2, starts.two_steps, random),
            self._walked(3, starts.three_steps, random),
        ]
        parts += [self._uniform(*stratum, random) for stratum in self._strata(starts)]
        parts.append(self._uniform(self.is_present, self.is_present, starts.anywhere, random))
        pairs = np.hstack(parts)
        kept = np.flatnonzero(known.could_gain(pairs))
        return pairs[:, kept], kept % ROUNDS

    def draws(self, rates: Rates, pairs: np.ndarray, walks: np.ndarray) -> np.ndarray:
        """How often one round gives each pair, for each hidden edge. ``walks`` are the pairs'."""
        graph = self.graph.walks
        by_walks = walks[:, 1:3] @ [rates.two_steps, rates.three_steps]
        ordered = by_walks * np.sqrt(graph.degrees[pairs].prod(0)) / graph.adjacency.nnz
        densities = []
        for mask, partners, rate in self._strata(rates):
            unknown = (mask & (self.graph.kinds.of_nodes == UNKNOWN)).sum() * partners.sum()
            densities.append(rate / max(self._counts(mask, partners).sum(), unknown, 1))
        ordered += (np.array(densities) * [2, 1, 2])[self.graph.isolated_ends(pairs)]
        ordered += 2 * rates.anywhere / self._counts(self.is_present, self.is_present).sum()
        return ordered if self.graph.is_directed else 2 * ordered

    def _strata(self, rates: Rates) -> list[tuple[np.ndarray, np.ndarray, Any]]:
        """For the uniform pairs with 0, 1 and 2 isolated ends: a mask of each end, and the rate."""
        linked = self.graph.walks.degrees > 0
        isolated = self.is_present & ~linked
        return [
            (linked, linked, rates.uniform),
            (isolated, linked, rates.one_isolated),
            (isolated, isolated, rates.both_isolated),
        ]

    def _counts(self, mask: np.ndarray, partners: np.ndarray) -> np.ndarray:
        """``[end, i, j]``: the ordered pairs of joined kinds with that end in ``mask``."""
        kinds = self.graph.kinds
        counts = np.outer(kinds.sizes(mask), kinds.sizes(partners)).astype(float)
        return np.stack([counts, counts.T]) * kinds.joined

    def _uniform(
        self, mask: np.ndarray, partners: np.ndarray, starts: Any, random: np.random.Generator
    ) -> np.ndarray:
        """``ROUNDS`` pairs for each start, between the nodes of two masks and in either order."""
        if not (counts := self._counts(mask, partners)).any():
            return np.empty((2, 0), int)
        cells = random.choice(counts.size, starts, p=counts.ravel() / counts.sum())
        is_second, *kinds = np.unravel_index(cells, counts.shape)
        own, others = np.where(is_second, kinds[::-1], kinds)
        ends = self._one_of(partners, others.repeat(ROUNDS), random)
        pairs = np.stack([self._one_of(mask, own, random).repeat(ROUNDS), ends])
        return np.where(is_second.repeat(ROUNDS), pairs[::-1], pairs)

    def _one_of(
        self, mask: np.ndarray, kinds: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """A random node of each of these kinds, among those in a mask."""
        of_nodes, sizes = self.graph.kinds.of_nodes, self.graph.kinds.sizes(mask)
        nodes = np.flatnonzero(mask & (of_nodes != UNKNOWN))
        nodes = nodes[np.argsort(of_nodes[nodes], kind="stable")]
        return nodes[(sizes.cumsum() - sizes)[kinds] + random.integers(sizes[kinds])]

    def _walked(self, steps: int, starts: Any, random: np.random.Generator) -> np.ndarray:
        """The two ends of random walks that start at an end of a random edge."""
        walks = self.graph.walks
        first = last = random.choice(walks.adjacency.indices, starts).astype(int).repeat(ROUNDS)
        for _ in range(steps):
            last = walks.step_from(last, random)
        return np.stack([first, last])
