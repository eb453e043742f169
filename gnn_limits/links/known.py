"""The edges that are known, and the same graph with some of them hidden."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch

from gnn_limits.graph.adjacency import Topology
from gnn_limits.graph.arrays import Arrays
from gnn_limits.graph.graph import Graph, fingerprint
from gnn_limits.links.kinds import Kinds
from gnn_limits.links.walks import Walks

_MIRRORS_ABOVE = 0.95  # share of a type's edges that lie on, or against, the predicted ones


@dataclass(frozen=True, eq=False)
class EdgeList:
    """Edges as given, with any repeats and reverses. ``pairs`` has shape ``(2, edges)``."""

    pairs: np.ndarray
    weights: np.ndarray | None = None
    types: np.ndarray | None = None
    times: np.ndarray | None = None

    def __getitem__(self, mask: np.ndarray) -> EdgeList:
        return EdgeList(**{name: own[..., mask] for name, own in self.arrays().items()})

    def __len__(self) -> int:
        return self.pairs.shape[1]

    def of_type(self, edge_type: int | None) -> EdgeList:
        """The edges of one type or, given ``None``, all."""
        return self if edge_type is None else self[np.asarray(self.types) == edge_type]

    def arrays(self) -> Arrays:
        return {f.name: own for f in fields(self) if (own := getattr(self, f.name)) is not None}


@dataclass(frozen=True, eq=False)
class KnownGraph:
    """A graph whose missing edges are wanted.

    Attributes:
        bare: Its nodes with their features, and without edges.
        listed: All its edges, without self-loops.
        is_directed: Whether an edge from ``a`` to ``b`` is another than one from ``b`` to ``a``.
        edge_type: The type of the edges to predict. With ``None``, all types count alike.
    """

    bare: Graph
    listed: EdgeList
    kinds: Kinds
    is_directed: bool
    edge_type: int | None = None

    def __len__(self) -> int:
        """The number of nodes."""
        return len(self.bare)

    def keys(self, pairs: np.ndarray) -> np.ndarray:
        """A number that identifies each pair."""
        first, second = pairs if self.is_directed else (pairs.min(0), pairs.max(0))
        return first * len(self) + second

    @cached_property
    def _edge_keys(self) -> np.ndarray:
        keys = np.sort(self.keys(self.listed.of_type(self.edge_type).pairs))
        return keys[np.diff(keys, prepend=-1) > 0]

    @property
    def edge_count(self) -> int:
        return len(self._edge_keys)

    @cached_property
    def edges(self) -> np.ndarray:
        """The edges of the type to predict, each once and in order, of shape ``(2, edges)``."""
        return np.stack(np.divmod(self._edge_keys, len(self)))

    @cached_property
    def missing_pairs(self) -> int:
        """The number of pairs that could be edges and are not."""
        sizes, joined = self.kinds.sizes(np.ones(len(self), bool)), self.kinds.joined
        ordered = sizes @ joined @ sizes - sizes @ joined.diagonal()
        return int(ordered // (2 - self.is_directed) - self.kinds.allow(self.edges).sum())

    def missing_edges(self, share: float) -> float:
        """How many edges it lacks, if those are that share of all true ones."""
        return min(self.edge_count * share / (1 - share), max(self.missing_pairs, 1))

    def places(self, pairs: np.ndarray) -> np.ndarray:
        """Where each pair is among ``edges``, or -1."""
        keys, known = self.keys(pairs), np.append(self._edge_keys, -1)
        nearest = np.searchsorted(self._edge_keys, keys)
        return np.where(known[nearest] == keys, nearest, -1)

    def could_gain(self, pairs: np.ndarray) -> np.ndarray:
        """A mask of the pairs that could be edges and are not."""
        return self.kinds.allow(pairs) & (self.places(pairs) < 0)

    def isolated_ends(self, pairs: np.ndarray) -> np.ndarray:
        """How many ends of each pair have no edge."""
        return (self.walks.degrees[pairs] == 0).sum(0)

    @cached_property
    def first_times(self) -> np.ndarray:
        """The earliest time of each of ``edges``."""
        own, times = self.listed.of_type(self.edge_type), np.full(self.edge_count, np.inf)
        assert own.times is not None
        np.minimum.at(times, self.places(own.pairs), own.times)
        return times

    def before(self, time: float) -> KnownGraph:
        """The graph of all edges that are earlier."""
        assert self.listed.times is not None
        return replace(self, listed=self.listed[self.listed.times < time])

    def without(self, hidden: np.ndarray) -> KnownGraph:
        """The graph without the ``edges`` at these places, and without all that repeats them."""
        is_hidden = np.zeros(self.edge_count + 1, bool)
        is_hidden[hidden] = True
        return replace(self, listed=self.listed[~is_hidden[self._repeated].any(0)])

    @cached_property
    def _repeated(self) -> np.ndarray:
        """For each listed edge, the places of the ``edges`` that it would give away, or -1.

        It gives away the edge between its nodes, along or against it, if nearly all of its type do.
        So a relation's reverse is hidden with it, while a reply to a message stays to be seen.
        """
        pairs, found = self.listed.pairs, []
        types = np.zeros(len(self.listed), int) if self.listed.types is None else self.listed.types
        types = np.unique(types, return_inverse=True)[1] if types.any() else types
        for places in map(self.places, [pairs, pairs[::-1]] if self.is_directed else [pairs]):
            mirrors = np.bincount(types, places >= 0) > _MIRRORS_ABOVE * np.bincount(types)
            found.append(np.where(mirrors[types], places, -1))
        return np.stack(found)

    @cached_property
    def walks(self) -> Walks:
        """The walks along all edges, whatever their type, direction and weight."""
        ends = tuple(self.listed.pairs.astype(sp.get_index_dtype(maxval=len(self))))
        matrix = sp.csr_array((np.ones(len(self.listed), bool), ends), (len(self), len(self)))
        return Walks((matrix + matrix.T).astype(float))

    @cached_property
    def with_edges(self) -> Graph:
        """The graph as an encoder reads it."""
        own = {name: torch.from_numpy(array) for name, array in self.listed.arrays().items()}
        topology = Topology.read(own["pairs"], own.get("weights"), len(self), own.get("types"))
        return Graph(self.bare.features, topology)

    def fingerprint(self) -> str:
        """A hash of the features, the kinds and the edges, in whatever order those are listed."""
        rows = np.vstack(list(self.listed.arrays().values())).astype(float)
        exact = np.vstack(np.divmod(rows[:, np.lexsort(rows)], 2**16))  # also in float32
        return self.bare.fingerprint() + fingerprint(exact, self.kinds.of_nodes[None])
