"""What the directions, weights, times and types of a graph's edges tell of a pair."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy
import scipy.sparse as sp
import torch

from gnn_limits.graph.edge_lists import edge_matrix
from gnn_limits.links.known import KnownGraph
from gnn_limits.primitives.row_products import row_products

_MOST_TYPES, _LEAST_SHARE = 6, 0.01
_MEMORIES = {"latest": 0.02, "recent": 0.2}  # shares of the edges, over which one fades


class Relation(NamedTuple):
    """One way to weigh the edges: "direction", "weight", "type", or by one of ``_MEMORIES``."""

    what: str
    edge_type: int | None
    is_directed: bool

    @property
    def name(self) -> str:
        return self.what if self.edge_type is None else f"{self.what} {self.edge_type}"

    def matrix(self, known: KnownGraph) -> sp.csr_array:
        """A row for each source, with values of about 1 whatever the unit of weights or times."""
        edges, count = known.listed.of_type(self.edge_type), len(known)
        if self.what in _MEMORIES and edges.times is not None:
            later = 1 - scipy.stats.rankdata(edges.times, "max") / len(edges)
            fading = np.exp(-later / _MEMORIES[self.what])
            return sp.csr_array((fading, tuple(edges.pairs)), (count, count))
        weights = None
        if self.what == "weight" and edges.weights is not None:
            weights = torch.from_numpy(np.log2(1 + edges.weights / np.median(edges.weights)))
        return edge_matrix(torch.from_numpy(edges.pairs[::-1].copy()), weights, count)


def relations_of(known: KnownGraph) -> list[Relation]:
    """The relations that tell more than which nodes are joined."""
    listed, is_directed = known.listed, known.is_directed
    found = [Relation("direction", None, True)] * is_directed
    if listed.weights is not None and np.ptp(listed.weights):
        found.append(Relation("weight", None, is_directed))
    if listed.times is not None:
        found += [Relation(what, None, is_directed) for what in _MEMORIES]
    types = list(itertools.islice(_types(known), _MOST_TYPES))
    return found + types * (len(types) > 1)


def _types(known: KnownGraph) -> Iterator[Relation]:
    """The predicted type and then the commonest, without those that reverse an earlier one."""
    if known.listed.types is None:
        return
    types, counts = np.unique_counts(known.listed.types)
    counts[types == known.edge_type] = len(known.listed)
    reverses: list[sp.csr_array] = []
    for k in np.argsort(-counts, kind="stable"):
        if counts[k] < _LEAST_SHARE * len(known.listed):
            return
        matrix = Relation("type", int(types[k]), False).matrix(known)
        if all((matrix != reverse).nnz for reverse in reverses):
            reverses.append(matrix.T.tocsr())
            yield Relation("type", int(types[k]), bool((matrix != reverses[-1]).nnz))


class Ways:
    """A relation's edges out of each node and into it, beside all edges of the graph."""

    def __init__(self, relation: Relation, known: KnownGraph) -> None:
        self.relation, matrix = relation, relation.matrix(known)
        self.own = {"": matrix.maximum(matrix.T)}
        if relation.is_directed:
            self.own = {" out": matrix, " in": matrix.T.tocsr()}
        self.every = self.own | (
            {} if relation.what == "direction" else {" any": known.walks.adjacency}
        )
        rarity = sp.diags_array(1 / known.walks.degrees.clip(min=1))
        self.damped = {way: (own @ rarity).sorted_indices() for way, own in self.every.items()}
        self.totals = {way: np.log1p(own.sum(1)) for way, own in self.own.items()}

    def columns(self, pairs: np.ndarray) -> dict[str, np.ndarray]:
        """Each end's total, any edge between the two, and their resource allocation in each way."""
        found = {}
        for way, matrix in self.own.items():
            found[f"{way}, first"], found[f"{way}, second"] = self.totals[way][pairs]
            found[f"{way}, between"] = np.log1p(matrix[pairs[0], pairs[1]])
        for first, second in itertools.product(self.every, repeat=2):
            if first in self.own or second in self.own:
                shared = row_products(self.damped[first], self.every[second], pairs)
                found[f"{first} and{second}"] = np.log1p(10 * shared)
        return {self.relation.name + name: column for name, column in found.items()}
