"""Examples that are one type of node in a graph of several, such as the rows of linked tables."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.data.examples import Nodes
from gnn_limits.graph.adjacency import Topology
from gnn_limits.graph.arrays import Arrays, graph_from_arrays
from gnn_limits.graph.colours import rounded_colours, segment_sums
from gnn_limits.graph.features import Features
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.pyg import TYPES
from gnn_limits.primitives.sparse import Sparse
from gnn_limits.priors.offer import Offer
from gnn_limits.priors.path_parts import PathOffer
from gnn_limits.schema.columns import places_of
from gnn_limits.schema.linkage import Linkage
from gnn_limits.schema.schema import Schema


@dataclass(frozen=True, eq=False)
class Linked(Nodes):
    """The nodes of the first type in ``linkage``. The others only describe and connect them."""

    linkage: Linkage

    @staticmethod
    def accepts(data: Data) -> bool:
        return Schema.of(data).linkage is not None

    @classmethod
    def read(cls, data: Data, dtype: torch.dtype, device: Any, used: Collection[str]) -> Self:
        return cls._checked(Graph.read(data, dtype, device, TYPES.union(used)), Schema.of(data))

    @classmethod
    def from_arrays(cls, arrays: Arrays, like: Tensor, schema: Schema) -> Self:
        return cls._checked(graph_from_arrays(arrays, like), schema)

    @classmethod
    def _checked(cls, graph: Graph, schema: Schema) -> Self:
        if not (
            schema.linkage and graph.topology.typed and schema.linkage.starts[-1] == len(graph)
        ):
            raise ValueError("The graph's nodes or edge_type are not those of its linked tables.")
        return cls(graph, schema.linkage)

    def __len__(self) -> int:
        return int(self.linkage.starts[1])

    def offer(self, labels: int, rank: int | None, variances: bool, schema: Schema) -> Offer:
        return self.parts

    @property
    def parts(self) -> PathOffer:
        # Its walks are normalised, so even a mean needs those from its own example.
        return PathOffer(self.graph, len(self), linkage=self.linkage)

    def without_edges(self, train: np.ndarray) -> Self | None:
        rows = self.graph.features.stored_sparse()[train]
        none = np.zeros(len(self.graph.topology.listed()[1]), bool)
        return self._with_edges(none) if (rows[1:] != rows[:-1]).nnz else None

    def in_time(self, times: np.ndarray) -> Self:
        """A node hears only what it refers to, and a labelled row only if that is earlier."""
        typed = self.graph.topology.typed
        assert typed
        senders, receivers = typed.pairs.numpy()
        others = np.full(len(self.graph) - len(self), -np.inf)
        times = np.append(times, others)
        is_earlier = (senders >= len(self)) | (times[senders] < times[receivers])
        return self._with_edges(is_earlier & (typed.types.numpy() % 2 == 0))

    def _with_edges(self, kept: np.ndarray) -> Self:
        return replace(self, graph=Graph(self.graph.features, self.graph.topology.only(kept)))

    @cached_property
    def _of_references(self) -> np.ndarray:
        """For each example, a hash of the ids of its neighbours of other types."""
        ids = [
            pd.util.hash_array(kind.ids) * np.uint64(k > 0)
            for k, kind in enumerate(self.linkage.types)
        ]
        heard = self.graph.topology.weights[: len(self)]
        return segment_sums(np.concatenate(ids)[heard.indices], heard.indptr)

    @cached_property
    def hashes(self) -> np.ndarray:
        return self.hashes_of(np.arange(len(self)))

    def hashes_of(self, ids: np.ndarray) -> np.ndarray:
        return rounded_colours(self.graph.features.as_matrix()[ids]) + self._of_references[ids]

    def halves(self) -> None:
        return None

    def node_places(self, places: np.ndarray, later: Self) -> np.ndarray:
        return self.linkage.places_in(later.linkage, places)

    def followed_by(self, other: Self) -> Self:
        """Nodes of other types that have the same id are one, with ``other``'s features."""
        ids, ours, theirs, count = [], [], [], 0
        for own, later in zip(self.linkage.types, other.linkage.types, strict=True):
            has_ids = own.ids.dtype == later.ids.dtype == object
            places = places_of(later.ids, own.ids) if has_ids else np.full(len(later.ids), -1)
            is_new = places < 0
            places[is_new] = len(own.ids) + np.arange(is_new.sum())
            both = np.append(own.ids, later.ids[is_new])
            ids.append(both if has_ids else np.arange(len(both)))
            ours.append(count + np.arange(len(own.ids)))
            theirs.append(count + places)
            count += len(both)
        places = np.concatenate(ours + theirs)  # of each node of the disjoint union
        union, sources = self.graph.beside(other.graph), np.empty(count, int)
        sources[places] = np.arange(len(places))
        x, typed = union.features.x, union.topology.typed
        assert typed
        features = Features(
            Sparse(sp.csr_array(x.csr[sources])) if isinstance(x, Sparse) else x[sources],
            union.features.like,
        )
        pairs = torch.from_numpy(places)[typed.pairs]
        topology = Topology.read(
            pairs, typed.weights, count, typed.types, self.graph.topology.listing.form
        )
        return type(self)(Graph(features, topology), self.linkage.with_ids(ids))
