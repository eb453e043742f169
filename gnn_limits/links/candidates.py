"""The few pairs of a node that are worth a model's time: near ones, alike ones, and hubs."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch

from gnn_limits.links.kinds import UNKNOWN
from gnn_limits.links.pair_features import PairFeatures
from gnn_limits.links.walks import BATCH, Reach
from gnn_limits.primitives.row_tiles import even_slices

_SHORT_STEPS, _MOST_STEPS = 3, 8
_COMPARED = 50_000  # nodes of the highest degree, among which alike ones are looked for


class Found(NamedTuple):
    """Pairs that could be edges, and a rough closeness of each by which nodes can be compared."""

    pairs: np.ndarray
    closeness: np.ndarray

    @classmethod
    def joined(cls, each: list["Found"]) -> "Found":
        return cls(*map(np.hstack, zip(*each, strict=True)))

    def distinct(self, keys: np.ndarray) -> "Found":
        """Each pair once, by its key and at its greatest closeness, the closest first."""
        order = np.argsort(-self.closeness, kind="stable")
        kept = order[np.sort(np.unique(keys[order], return_index=True)[1])]
        return Found(self.pairs[:, kept], self.closeness[kept])


@dataclass(frozen=True, eq=False)
class Candidates:
    """Finds for a node its ``count`` best partners by each of several scores.

    The scores are the walks of one, two and three steps, the longer walks together, the cosine of
    the features, and the degree. By the last, a node gets ``count`` if it has so many to gain.
    """

    features: PairFeatures
    count: int

    @property
    def steps(self) -> int:
        return min(self.features.recipe.steps - 1, _MOST_STEPS)

    def batches(self, nodes: np.ndarray) -> list[np.ndarray]:
        """Those of some distinct nodes whose kind is known, in batches of one kind."""
        kinds = self.features.known.kinds.of_nodes[nodes]
        groups = (nodes[kinds == kind] for kind in np.unique(kinds[kinds != UNKNOWN]))
        return [own[batch] for own in groups for batch in even_slices(len(own), BATCH)]

    def of(self, starts: np.ndarray) -> Found:
        """The pairs of one of ``batches``, which begin with its nodes."""
        known, likeness = self.features.known, self.features.likeness
        may_join = known.kinds.joined[known.kinds.of_nodes[starts[0]]][known.kinds.of_nodes]
        roots, found = np.sqrt(known.walks.degrees), []
        for reach in self._walks(starts):  # times both roots, that is the flow of walks
            pairs, scores = self._best(starts, reach, roots * may_join)
            found.append(Found(pairs, scores * roots[pairs[0]]))

        hubs = self._by_degree[may_join[self._by_degree]]
        first = hubs[: self.count + np.diff(self._taken.indptr)[starts].max()]
        ranks = np.arange(len(first), 0, -1, dtype=np.float32)
        others = [self._on(first, ranks[:, None].repeat(len(starts), 1))]
        if likeness:
            cosines = likeness.embedding[hubs[:_COMPARED]] @ likeness.embedding[starts].T
            others.append(self._on(hubs[:_COMPARED], 2 + cosines))
        for reach in others:
            pairs, scores = self._best(starts, reach, may_join)
            found.append(Found(pairs, np.zeros_like(scores)))
        every = Found.joined(found)
        return every.distinct(every.pairs[0] * len(known) + every.pairs[1])

    def _walks(self, starts: np.ndarray) -> Iterator[Reach]:
        """The reach of each short walk, and then the mean of the longer ones."""
        reaches = self.features.known.walks.reaches(starts, self.steps)
        yield from itertools.islice(reaches, _SHORT_STEPS)
        mean = None
        for reach in reaches:
            earlier = 0 if mean is None else mean.values[mean.rows[reach.nodes]]
            own = reach.values[: len(reach.nodes)] / (self.steps - _SHORT_STEPS)
            mean = self._on(reach.nodes, earlier + own)
        if mean is not None:
            yield mean

    def _best(
        self, starts: np.ndarray, reach: Reach, gains: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each start's missing pairs of the highest scores above 0, and those scores.

        A score is a value of ``reach``, times the gain of its node.
        """
        nodes, (lanes, taken) = reach.nodes, self._taken[starts].tocoo().coords
        values, factors = reach.values[: len(nodes)].T, gains[nodes].astype(np.float32)
        scores = torch.empty(len(starts), len(nodes) + 1)
        torch.mul(torch.from_numpy(values), torch.from_numpy(factors), out=scores[:, :-1])
        scores[lanes, reach.rows[taken]] = 0
        top = scores[:, :-1].topk(min(self.count, len(nodes)), sorted=False)
        own, _ = cells = np.nonzero(top.values.numpy() > 0)
        return np.stack([starts[own], nodes[top.indices.numpy()[cells]]]), top.values.numpy()[cells]

    def _on(self, nodes: np.ndarray, values: np.ndarray) -> Reach:
        return Reach.of(nodes, np.pad(values, ((0, 1), (0, 0))), len(self.features.known))

    @cached_property
    def _by_degree(self) -> np.ndarray:
        return np.argsort(-self.features.known.walks.degrees, kind="stable")

    @cached_property
    def _taken(self) -> sp.csr_array:
        """For each node, itself and the nodes to which it has the edge already."""
        known = self.features.known
        shape, ones = (len(known), len(known)), np.ones(known.edge_count, bool)
        edges = sp.csr_array((ones, tuple(known.edges)), shape)
        edges = edges if known.is_directed else edges + edges.T
        return (edges + sp.eye_array(len(known), dtype=bool)).tocsr()


def ranks_within(groups: np.ndarray) -> np.ndarray:
    """Each item's place in its run of equal ``groups``, from 0."""
    places = np.arange(len(groups))
    return places - np.maximum.accumulate(np.where(np.diff(groups, prepend=-1) != 0, places, 0))


def best_of_each(groups: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """The places of each group's best so many scores, by group and then from the best down."""
    order = np.lexsort((-scores, groups))
    return order[ranks_within(groups[order]) < count]
