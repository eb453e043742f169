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
from gnn_limits.schema.typed_graph import Pairs, reference_edges


@dataclass(frozen=True, eq=False)
class Linked(Nodes):
    """The nodes of the first type in ``linkage``. The others only describe and connect them."""

    linkage: Linkage

    @staticmethod
    def accepts(data: Data) -> bool:
        return Schema.of(data).linkage is not None

    @classmethod
    def read(cls, data: Data, dtype: torch.dtype, device: Any, used: Collection[str]) -> Self:
        graph, schema = Graph.read(data, dtype, device, TYPES.union(used)), Schema.of(data)
        linkage = cls._checked(graph, schema).linkage
        return cls(
            graph, linkage.with_ids(_ids_by_contents(graph, linkage, schema.nodes), linkage.lost)
        )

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

    def described_by(self, schema: Schema) -> Schema:
        return replace(super().described_by(schema), linkage=self.linkage)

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
        alone = replace(self._with_edges(none), linkage=replace(self.linkage, references=()))
        return alone if (rows[1:] != rows[:-1]).nnz else None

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

    def followed_by(self, other: Self, keys: np.ndarray) -> Self:
        """Nodes of other types that have the same id are one, with ``other``'s features."""
        kinds, ids, theirs = self.linkage.types, [], []
        for number, (own, later) in enumerate(zip(kinds, other.linkage.types, strict=True)):
            has_ids = number > 0 and own.ids.dtype == later.ids.dtype == object
            found = places_of(later.ids, own.ids) if has_ids else np.full(len(later.ids), -1)
            both = np.append(own.ids, later.ids[found < 0])
            found[found < 0] = np.arange(len(own.ids), len(both))
            ids.append(both if has_ids else np.arange(len(both)))
            theirs.append(found)
        linkage = self.linkage.with_ids(ids)
        ours = [np.arange(len(kind.ids)) for kind in kinds]
        # Where each node of the disjoint union goes, and which of them each node is last.
        places = np.concatenate(
            [own + linkage.starts[k] for side in (ours, theirs) for k, own in enumerate(side)]
        )
        union, sources = self.graph.beside(other.graph), np.empty(linkage.starts[-1], int)
        sources[places] = np.arange(len(places))
        x, typed = union.features.x, union.topology.typed
        assert typed
        x = Sparse(sp.csr_array(x.csr[sources])) if isinstance(x, Sparse) else x[sources]

        further = []  # the references of other's rows to nodes that only these examples have
        for (_, source, target, _, key), lost in zip(
            linkage.references, other.linkage.lost, strict=False
        ):
            found = places_of(lost.ids, kinds[target].ids if target else keys)
            is_known = (found >= 0) & (key == kinds[target].key)
            further.append(Pairs(np.stack([theirs[source][lost.rows], found])[:, is_known]))
        edges, types, weights = reference_edges(linkage, further)
        edges = torch.cat([torch.from_numpy(places)[typed.pairs], edges], 1)
        weights, types = torch.cat([typed.weights, weights]), torch.cat([typed.types, types])
        topology = Topology.read(edges, weights, len(sources), types, union.topology.listing.form)
        return type(self)(Graph(Features(x, union.features.like), topology), linkage)


def _ids_by_contents(graph: Graph, linkage: Linkage, keys: np.ndarray) -> list[np.ndarray]:
    """Each type's ids. A row without a key is known by its features and by what it refers to.

    ``keys`` are the labelled type's. Equal rows are numbered in their order.
    """
    ids, typed = [kind.ids for kind in linkage.types], graph.topology.typed
    assert typed
    hashes = np.concatenate([pd.util.hash_array(own) for own in (keys, *ids[1:])])
    (senders, receivers), types = typed.pairs.numpy(), typed.types.numpy().astype(np.uint64)
    referred, is_forward = np.zeros(len(graph), np.uint64), types % 2 == 0
    np.add.at(
        referred, receivers[is_forward], pd.util.hash_array(hashes[senders] + types)[is_forward]
    )
    for number, (kind, span) in enumerate(zip(linkage.types, linkage.spans, strict=True)):
        if kind.key == "":
            own = pd.Series(
                rounded_colours(graph.features.as_matrix()[span.rows]) + referred[span.rows]
            )
            counted = own.to_numpy() + own.groupby(own).cumcount().to_numpy(np.uint64)
            ids[number] = counted.astype(str).astype(object)
    return ids
