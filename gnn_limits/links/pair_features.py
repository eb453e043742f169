"""The features of a pair of nodes in a graph that lacks the edge between them."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from gnn_limits.graph.features import Span
from gnn_limits.links.known import KnownGraph
from gnn_limits.links.likeness import Likeness
from gnn_limits.links.relations import Relation, Ways, relations_of
from gnn_limits.primitives.row_products import row_products
from gnn_limits.priors.node_parts import Sources
from gnn_limits.priors.pair_parts import DETAILS, LIKENESS, STRUCTURE

_SHORT, _LAZY = range(2, 8), (8, 16, 32, 56)  # steps of a walk, which a lazy one takes at even odds
_NO_WALK = 1e-6  # an entry of Sᵏ that counts as none
_DAMPING, _CENTRALITY_STEPS = 0.85, 8
_MOST_KINDS = 8  # that each get a column

Columns = dict[str, np.ndarray]


class Recipe(NamedTuple):
    """Which features the pairs of a graph get.

    Attributes:
        steps: The length of the longest walks.
        kinds: The number of kinds of node that get a column.
    """

    steps: int
    relations: tuple[Relation, ...]
    kinds: int

    @classmethod
    def of(cls, known: KnownGraph) -> Self:
        affordable, kinds = known.walks.affordable_steps, len(known.kinds.leads)
        steps = affordable if affordable <= max(_SHORT) else 2 ** int(np.log2(affordable))
        return cls(steps, tuple(relations_of(known)), kinds * (2 < kinds <= _MOST_KINDS))

    @classmethod
    def rebuilt(cls, description: list[Any]) -> Self:
        """The recipe after a round through JSON."""
        steps, relations, kinds = description
        return cls(int(steps), tuple(Relation(*each) for each in relations), int(kinds))


class Described(NamedTuple):
    """Some pairs' features by group and name, and ``Walks.between`` for them."""

    groups: dict[str, Columns]
    walks: np.ndarray

    @property
    def rows(self) -> np.ndarray:
        """The features in float32, with a row for each pair."""
        columns = [column for group in self.groups.values() for column in group.values()]
        return np.stack(columns, 1, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class PairFeatures:
    """Describes pairs of the nodes of ``known``, and keeps what all of them need."""

    known: KnownGraph
    recipe: Recipe
    sources: Sources
    likeness: Likeness | None

    @classmethod
    def on(cls, known: KnownGraph, text: int = 0, recipe: Recipe | None = None) -> Self:
        """The features in a graph, of whose nodes' columns the last so many are a text's words."""
        sources = Sources.of(known.bare, Span.whole(known.bare.features.width, text))
        return cls(known, recipe or Recipe.of(known), sources, Likeness.of(known.bare, sources))

    @cached_property
    def groups(self) -> dict[str, range]:
        """The columns of each group."""
        groups = self.of(self.known.edges[:, :1]).groups
        ends = itertools.accumulate(map(len, groups.values()), initial=0)
        return dict(zip(groups, itertools.starmap(range, itertools.pairwise(ends)), strict=True))

    def is_like(self, other: "PairFeatures") -> bool:
        """Whether the pairs of both graphs have columns that mean the same."""
        widths = (own.known.bare.features.width for own in (self, other))
        is_alike = (self.recipe, self.groups) == (other.recipe, other.groups)
        return is_alike and (self.likeness is None or len(set(widths)) == 1)

    def of(self, pairs: np.ndarray) -> Described:
        """The features of at least one pair. Without a direction, the order of ends is ignored."""
        pairs, walks = self._ordered(pairs), self.known.walks.between(pairs, self.recipe.steps)
        groups = {STRUCTURE: _walk_columns(walks) | self._local_columns(pairs, walks)}
        groups[DETAILS] = {k: own for ways in self._ways for k, own in ways.columns(pairs).items()}
        for end, kinds in zip(("first", "second"), self.known.kinds.of_nodes[pairs], strict=True):
            groups[DETAILS] |= {f"{end} of kind {k}": kinds == k for k in range(self.recipe.kinds)}
        if self.likeness:
            groups[LIKENESS] = self.likeness.columns(self._smoothed, pairs)
        return Described(groups, walks)

    def heuristics(self, pairs: np.ndarray) -> Columns:
        """The classic scores of link prediction, by name. PageRank goes as far as the walks do."""
        walks = self.known.walks
        first, second = walks.degrees[pairs].clip(min=1)
        powers = walks.between(pairs, self.recipe.steps).astype(float)
        both_ways = np.sqrt(first / second) + np.sqrt(second / first)
        rare = walks.adjacency.multiply(1 / walks.degrees.clip(min=1)).tocsr()
        return {
            "common_neighbours": row_products(walks.adjacency, walks.adjacency, pairs),
            "resource_allocation": row_products(rare, walks.adjacency, pairs),
            "pagerank": powers @ _DAMPING ** np.arange(self.recipe.steps) * both_ways,
        }

    def _ordered(self, pairs: np.ndarray) -> np.ndarray:
        """Pairs without a direction, in the order of their ends' kinds, degrees and so on."""
        if self.known.is_directed:
            return pairs
        is_reversed = np.zeros(pairs.shape[1], bool)
        criteria = self.known.kinds.of_nodes, *self._node_columns.values()
        for first, second in [pairs, *(values[pairs] for values in reversed(criteria))]:
            is_reversed = np.where(first == second, is_reversed, first > second)
        return np.where(is_reversed, pairs[::-1], pairs)

    def _local_columns(self, pairs: np.ndarray, walks: np.ndarray) -> Columns:
        adjacency, degrees = self.known.walks.adjacency, self.known.walks.degrees[pairs]
        shared = row_products(adjacency, adjacency, pairs)
        found = {
            "common neighbours": np.log1p(shared),
            "resource allocation": np.log1p(walks[:, 1] * np.sqrt(degrees.prod(0))),
            "Jaccard": shared / (degrees.sum(0) - shared).clip(min=1),
            "overlap": shared / degrees.min(0).clip(min=1),
        }
        for end, nodes in zip(("first", "second"), pairs, strict=True):
            found |= {f"{name}, {end}": own[nodes] for name, own in self._node_columns.items()}
        return found

    @cached_property
    def _node_columns(self) -> Columns:
        adjacency, degrees = self.known.walks.adjacency, self.known.walks.degrees
        edges = np.stack(adjacency.tocoo().coords)
        edges = edges[:, edges[0] < edges[1]]
        closed = np.tile(row_products(adjacency, adjacency, edges), 2)
        triangles = np.bincount(edges.ravel(), closed, len(degrees))
        clustering = triangles / (degrees * (degrees - 1.0)).clip(min=1)
        centrality = np.sign(degrees).astype(np.float32)
        for _ in range(_CENTRALITY_STEPS):
            centrality = (centrality + self.known.walks.step.csr @ centrality) / 2

        def mean_around(values: np.ndarray) -> np.ndarray:
            return (adjacency @ values / degrees.clip(min=1)).round(9)  # lest rounding break a tie

        return {
            "degree": np.log1p(degrees),
            "neighbours' degree": mean_around(np.log1p(degrees)),
            "clustering": clustering,
            "neighbours' clustering": mean_around(clustering),
            "paths of two edges": np.log1p(adjacency @ degrees),
            "centrality": np.log(centrality + 0.1),
            "isolation": degrees == 0,
        }

    @cached_property
    def _ways(self) -> list[Ways]:
        return [Ways(relation, self.known) for relation in self.recipe.relations]

    @cached_property
    def _smoothed(self) -> dict[int, np.ndarray]:
        assert self.likeness
        return self.likeness.smoothed(self.known.walks.step.csr)


def _walk_columns(walks: np.ndarray) -> Columns:
    """The logarithms of ``Sᵏ`` for short walks, and of ``((I + S) / 2)ᵏ`` for long ones."""
    steps = walks.shape[1]
    found = {f"walks of {k}": walks[:, k - 1] for k in _SHORT if k <= steps}
    for k in (k for k in _LAZY if k < 2 * steps):
        found[f"lazy walks of {k}"] = walks @ scipy.stats.binom.pmf(np.arange(1, steps + 1), k, 0.5)
    return {name: np.log(column + _NO_WALK) for name, column in found.items()}
