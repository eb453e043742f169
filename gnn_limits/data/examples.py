"""The kinds of example: what has a label, and what a row of the kernel stands for."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.data.closeness import Walk, resemblance, substructures
from gnn_limits.graph.adjacency import Topology
from gnn_limits.graph.arrays import Arrays, graph_arrays, graph_from_arrays
from gnn_limits.graph.colours import colours_by_hops, rounded_colours, segment_sums
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.graph.pyg import labels_graphs
from gnn_limits.likelihoods.base import Moments
from gnn_limits.primitives.row_tiles import even_slices
from gnn_limits.priors.node_parts import NodeOffer, table_and_words
from gnn_limits.priors.offer import Offer
from gnn_limits.priors.set_parts import SetOffer
from gnn_limits.runtime.text import listing
from gnn_limits.schema.columns import text_width
from gnn_limits.schema.schema import Schema

_ROUNDING = 1e-5  # of a float32 feature that was scaled one way, and then another
_HASHED_HOPS = 8
_ENTRIES = 2**22  # of the resemblances that are held at once


@dataclass(frozen=True, eq=False)
class Examples(ABC):
    """All examples of a data set, without their labels.

    Attributes:
        unit: The noun for one of them, which is ``Schema.unit``.
        whole: The noun for all of them.
        graph: What a ``LimitKernel`` between them is computed on.
    """

    unit: ClassVar[str]
    whole: ClassVar[str]

    graph: Any

    @staticmethod
    @abstractmethod
    def accepts(data: Data) -> bool:
        """Whether the labels of ``data`` belong to examples of this kind."""

    @classmethod
    @abstractmethod
    def read(cls, data: Data, dtype: torch.dtype, device: Any, used: Collection[str]) -> Self:
        """The checked examples of ``data``. The arguments are those of ``Graph.read``."""

    @property
    @abstractmethod
    def nodes(self) -> Graph:
        """All nodes, with their features and edges."""

    @property
    @abstractmethod
    def links(self) -> Topology | None:
        """The edges between examples, or ``None`` if each one stands alone."""

    def __len__(self) -> int:
        return len(self.graph)

    @abstractmethod
    def offer(self, labels: int, rank: int | None, variances: bool, schema: Schema) -> Offer:
        """The parts that the default prior may add up.

        Args:
            labels: The number of training labels.
            rank: The rank of the solver's approximation, if it makes one.
            variances: Whether every example's variance will be computed.
        """

    def with_nodes(self, nodes: Graph) -> Self:
        """The same examples on other features or edges."""
        return replace(self, graph=nodes)

    @abstractmethod
    def without_edges(self, train: np.ndarray) -> Self | None:
        """The examples as their features alone show them, unless ``train`` then all look alike."""

    @property
    @abstractmethod
    def hashes(self) -> np.ndarray:
        """A uint64 for each example, by which it is known again under another id."""

    def hashes_of(self, ids: np.ndarray) -> np.ndarray:
        """``hashes[ids]``."""
        return self.hashes[ids]

    @abstractmethod
    def closeness(self, ids: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """How close each of ``ids`` lies to each of ``labels``, as in ``data/closeness.py``."""

    @abstractmethod
    def support(
        self, ids: np.ndarray, labels: np.ndarray, counts: np.ndarray, other: Self | None = None
    ) -> np.ndarray:
        """``closeness(ids, labels) @ counts``, where ``ids`` may be those of ``other`` examples."""

    def with_draws(self, moments: Moments, ids: np.ndarray) -> Moments:
        """The moments at ``ids``, with ``draws`` if the examples are a sample that favours some."""
        return moments

    def in_time(self, times: np.ndarray) -> Self:
        """The examples without the links by which one would hear another that is not earlier."""
        return self

    def node_places(self, places: np.ndarray, later: Self) -> np.ndarray:
        """Where each node of ``links`` is in ``later``, or -1, given that for each example."""
        return places

    def described_by(self, schema: Schema) -> Schema:
        """The schema of their ``Data``, as one of these examples."""
        return schema.of_examples(len(self), self.unit)

    def followed_by(self, other: Self, keys: np.ndarray) -> Self | None:
        """These examples, whose ids are ``keys``, and then the others, if they can share nodes."""
        return None

    def halves(self) -> np.ndarray | None:
        """A mask of half of the examples, if they have ``links`` few enough to ``cut``."""
        return None

    def cut(self, sides: np.ndarray) -> Self:
        """The examples without the links between the two sides of a mask."""
        return self

    def changed(self, ids: np.ndarray, later: Self, later_ids: np.ndarray) -> np.ndarray:
        """A mask of those ``ids`` that differ from the ``later`` example that took their place."""
        return self.hashes[ids] != later.hashes[later_ids]

    def unseen(
        self, train: np.ndarray, later: Self, ids: np.ndarray, schema: Schema
    ) -> list[list[str]]:
        """For each of the ``later`` examples ``ids``, names of what no example in ``train`` has.

        The list is empty for a kind of example that has nothing to tell.
        """
        return []

    def arrays(self) -> Arrays:
        """The examples, for a model's file."""
        return graph_arrays(self.nodes)

    @classmethod
    def from_arrays(cls, arrays: Arrays, like: Tensor, schema: Schema) -> Self:
        """The inverse of ``arrays``, in the dtype and on the device of ``like``."""
        return cls(graph_from_arrays(arrays, like))


class Nodes(Examples):
    """The nodes of one graph."""

    unit, whole = "node", "graph"
    graph: Graph

    @staticmethod
    def accepts(data: Data) -> bool:
        return True

    @classmethod
    def read(cls, data: Data, dtype: torch.dtype, device: Any, used: Collection[str]) -> Self:
        return cls(Graph.read(data, dtype, device, used))

    @property
    def nodes(self) -> Graph:
        return self.graph

    @property
    def links(self) -> Topology:
        return self.graph.topology

    def offer(self, labels: int, rank: int | None, variances: bool, schema: Schema) -> Offer:
        # A mean needs the training nodes' walks only, and a variance needs its own node's.
        walks = rank or (len(self.graph) if variances else labels)
        text = text_width(schema.columns)
        return NodeOffer(self.graph, walks, schema.edge_types, bool(rank), text, bool(schema.time))

    def without_edges(self, train: np.ndarray) -> Self | None:
        columns, has_words = table_and_words(self.graph)
        rows = self.graph.features.stored_sparse()[train]
        rows = rows if has_words else rows[:, columns]  # a column for each node only names it
        return type(self)(self.graph.without_edges()) if (rows[1:] != rows[:-1]).nnz else None

    @cached_property
    def hashes(self) -> np.ndarray:
        return rounded_colours(self.graph.features.as_matrix())

    def hashes_of(self, ids: np.ndarray) -> np.ndarray:
        return rounded_colours(self.graph.features.as_matrix()[ids])

    @cached_property
    def _walk(self) -> Walk:
        return Walk(self.graph.topology)

    def halves(self) -> np.ndarray | None:
        return None if self._walk.is_large else self._walk.patches()

    def in_time(self, times: np.ndarray) -> Self:
        senders, receivers = times[self.graph.topology.listed()[0].numpy()]
        return type(self)(Graph(self.graph.features, self.graph.topology.only(senders < receivers)))

    def cut(self, sides: np.ndarray) -> Self:
        return type(self)(Graph(self.graph.features, self.graph.topology.within(sides)))

    def closeness(self, ids: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self._walk.closeness(ids, labels)

    def support(
        self, ids: np.ndarray, labels: np.ndarray, counts: np.ndarray, other: Self | None = None
    ) -> np.ndarray:
        if other is not None:
            return np.zeros((len(ids), counts.shape[1]))
        return self._walk.support(ids, labels, counts)

    def changed(self, ids: np.ndarray, later: Self, later_ids: np.ndarray) -> np.ndarray:
        """A mask of the nodes whose features differ. Unlike a hash, it sees the fourth digit."""
        before = self.graph.features.as_matrix()[ids]
        distances = abs(before - later.graph.features.as_matrix()[later_ids]).sum(1)
        sizes = abs(before).sum(1)
        return distances > _ROUNDING * (sizes + sizes.sum() / max(len(sizes), 1))


class Graphs(Examples):
    """The graphs of a set, such as molecules."""

    unit, whole = "graph", "set"
    graph: GraphSet

    accepts = staticmethod(labels_graphs)

    @classmethod
    def read(cls, data: Data, dtype: torch.dtype, device: Any, used: Collection[str]) -> Self:
        return cls(GraphSet.of(data, dtype, device, used))

    @property
    def nodes(self) -> Graph:
        return self.graph.union

    @property
    def links(self) -> None:
        return None

    def offer(self, labels: int, rank: int | None, variances: bool, schema: Schema) -> Offer:
        return SetOffer(self.graph, rank or labels, schema.edge_types, bool(schema.smiles))

    def without_edges(self, train: np.ndarray) -> Self:
        return self.with_nodes(self.nodes.without_edges())

    def with_nodes(self, nodes: Graph) -> Self:
        return replace(self, graph=replace(self.graph, union=nodes))

    @cached_property
    def hashes(self) -> np.ndarray:
        edges, typed = self.nodes.topology.weights, self.nodes.topology.typed
        edges = edges + typed.codes(len(self.nodes)) if typed else edges
        colours = colours_by_hops(self.nodes.features.as_matrix(), edges, _HASHED_HOPS)[-1]
        return segment_sums(colours, self.graph.starts)

    @cached_property
    def fingerprints(self) -> sp.csr_array:
        return substructures(self.graph)

    def closeness(self, ids: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return resemblance(self.fingerprints[ids], self.fingerprints[labels])

    def support(
        self, ids: np.ndarray, labels: np.ndarray, counts: np.ndarray, other: Self | None = None
    ) -> np.ndarray:
        theirs, known = (self if other is None else other).fingerprints, self.fingerprints[labels]
        batches = even_slices(len(ids), max(_ENTRIES // len(labels), 1)) or [slice(0)]
        return np.concatenate([resemblance(theirs[ids[rows]], known) @ counts for rows in batches])

    def unseen(
        self, train: np.ndarray, later: Self, ids: np.ndarray, schema: Schema
    ) -> list[list[str]]:
        """The features and the types of edge of each graph that no training graph has."""
        seen, width = self.contents()[train].indices, self.nodes.features.width
        features, types = dict(enumerate(schema.features)), dict(enumerate(schema.edge_types))

        def name(column: int) -> str:
            if column < width:
                return features.get(column, f"feature {column}")
            return f"edge type {types.get(column - width, column - width)}"

        contents = later.contents()[ids]
        contents.data[np.isin(contents.indices, seen)] = False
        contents.eliminate_zeros()
        return [list(map(name, row)) for row in contents.tolil().rows]

    def contents(self) -> sp.csr_array:
        """A row for each graph, which is true at its features and then at its types of edge."""
        owners, typed = self.graph.owners, self.nodes.topology.typed
        nodes, columns = self.nodes.features.stored_sparse().nonzero()
        if typed:
            nodes = np.append(nodes, typed.pairs[0].numpy())
            columns = np.append(columns, self.nodes.features.width + typed.types.numpy())
        shape = len(self.graph), columns.max(initial=0) + 1
        return sp.csr_array((np.ones(len(nodes), bool), (owners[nodes], columns)), shape)

    def arrays(self) -> Arrays:
        return super().arrays() | {"starts": self.graph.starts}

    @classmethod
    def from_arrays(cls, arrays: Arrays, like: Tensor, schema: Schema) -> Self:
        return cls(GraphSet(graph_from_arrays(arrays, like), arrays["starts"]))


def unseen_notes(found: list[list[str]], noun: str) -> list[str]:
    """For each example, words on what ``Examples.unseen`` found, or nothing."""
    return [f"no training {noun} has {listing(each)}" if each else "" for each in found]


def unseen_in_words(found: list[list[str]], noun: str) -> str:
    """Two sentences on what ``Examples.unseen`` found, or nothing."""
    if not (count := sum(map(bool, found))):
        return ""
    what = listing(list(dict.fromkeys(name for each in found for name in each)))
    return (
        f"No training {noun} has {what}. That is in {count:,} of the predicted {noun}s, which may "
        "be further off than their uncertainty says."
    )
