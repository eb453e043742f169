"""Many graphs as the components of one."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.checks import check_choice
from gnn_limits.graph.edge_lists import checked_edges, edge_matrix
from gnn_limits.graph.features import Features, checked_features, feature_tensor
from gnn_limits.graph.field import ReceptiveField
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.matching import beside
from gnn_limits.graph.pyg import read_typed_edges, warn_of_category_codes
from gnn_limits.graph.typed_edges import checked_types
from gnn_limits.primitives.sparse import Sparse

if TYPE_CHECKING:
    from torch_geometric.data import Data

POOLINGS = ("sum", "mean")
_DENSE_UP_TO = 64  # so few features are faster as a dense matrix, however many are 0
Graphs = Iterable[Any]


def listed(graphs: Graphs, what: str) -> list[Data]:
    """A list from a list, a PyG data set, a ``Batch`` or a single ``Data``."""
    from torch_geometric.data import Batch, Data
    from torch_geometric.data.data import BaseData

    if isinstance(graphs, Batch):
        return graphs.to_data_list()
    found = (
        list(graphs)
        if isinstance(graphs, Iterable) and not isinstance(graphs, BaseData)
        else [graphs]
    )
    if not found:
        raise ValueError(f"{what} is empty. Pass at least one graph.")
    for graph in found:
        if not isinstance(graph, Data):
            remedy = "to_homogeneous()" if hasattr(graph, "to_homogeneous") else "PyG Data objects"
            raise TypeError(f"{what} holds a {type(graph).__name__}. Pass {remedy}.")
    return found


class Group(NamedTuple):
    """Consecutive graphs of a list: their place in it, and their nodes with the pooling."""

    place: slice
    field: ReceptiveField


@dataclass(frozen=True, eq=False)
class GraphSet:
    """Graph ``i`` has the nodes from ``starts[i]`` up to ``starts[i + 1]`` of ``union``.

    Any further nodes of ``union`` are the graphs' readouts.
    """

    union: Graph
    starts: np.ndarray

    @classmethod
    def read(
        cls,
        graphs: list[Data],
        featureless: str = "degree",
        dtype: torch.dtype = torch.float64,
        device: torch.device | str | None = None,
        typed: bool = False,
    ) -> GraphSet:
        """The checked graphs. ``typed`` is as for ``Graph.read``."""
        from torch_geometric.data import Data

        check_choice("featureless", featureless, ("degree", "constant"))
        members = []
        for i, graph in enumerate(graphs):
            try:
                members.append(_Member.read(beside(graphs[0], graph), graphs[0], typed))
            except ValueError as error:
                raise ValueError(f"Graph {i}: {error}") from None
        starts = np.cumsum([0, *(member.nodes for member in members)])
        edge_index = torch.cat([m.pairs + s for m, s in zip(members, starts, strict=False)], dim=1)
        if (xs := [member.x for member in members])[0] is None:
            x = degree_features(edge_index, starts[-1], featureless == "constant", dtype)
        else:
            sparse = any(x.layout != torch.strided for x in xs)
            x = torch.cat([(x.to_sparse_coo() if sparse else x).to(dtype) for x in xs])
        weights = torch.cat([member.weights for member in members])
        union = Data(x=x, edge_index=edge_index, edge_weight=weights, edge_type=_types(members))
        read = Graph.read(union, dtype, device, typed)
        if read.features.width <= _DENSE_UP_TO:
            read = Graph(Features(read.features.dense(), read.features.like), read.topology)
        return cls(read, starts)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def is_learnt(self) -> bool:
        return self.union.is_learnt

    @property
    def has_readouts(self) -> bool:
        return len(self.union) > self.starts[-1]

    def with_readouts(self) -> GraphSet:
        """The set for a network that pools by itself."""
        if self.has_readouts:
            return self
        batch = np.repeat(np.arange(len(self)), np.diff(self.starts))
        return GraphSet(self.union.with_readouts(batch), self.starts)

    def to(self, device: torch.device) -> GraphSet:
        union = self.union.to(device)
        return self if union is self.union else GraphSet(union, self.starts)

    def groups(self, ids: np.ndarray, pooling: str, most_nodes: int) -> list[Group]:
        """These graphs in groups that have at most so many nodes, or else a single graph."""
        cuts, nodes = [0], 0
        for i, count in enumerate(np.diff(self.starts)[ids].tolist()):
            if nodes and nodes + count > most_nodes:
                cuts.append(i)
                nodes = 0
            nodes += count
        places = itertools.starmap(slice, itertools.pairwise([*cuts, len(ids)]))
        return [Group(place, self._field(ids[place], pooling)) for place in places]

    def _field(self, ids: np.ndarray, pooling: str) -> ReceptiveField:
        """The nodes of these graphs or their readouts, with the matrix that pools them."""
        if self.has_readouts:
            return ReceptiveField(self.union, self.starts[-1] + ids, Sparse(sp.eye_array(len(ids))))
        sizes = np.diff(self.starts)[ids]
        ends = np.concatenate([[0], sizes.cumsum()])
        nodes = np.arange(ends[-1]) + np.repeat(self.starts[ids] - ends[:-1], sizes)
        weights = np.repeat(1 / sizes if pooling == "mean" else np.ones(len(ids)), sizes)
        pool = sp.csr_array((weights, np.arange(len(nodes)), ends))
        return ReceptiveField(self.union, nodes, Sparse(pool))


class _Member(NamedTuple):
    """One checked graph of a set. ``x`` and ``types`` are ``None`` if it has none."""

    nodes: int
    x: Any
    pairs: Tensor
    weights: Tensor
    types: Tensor | None

    @classmethod
    def read(cls, graph: Data, first: Data, typed: bool) -> _Member:
        if not (count := graph.num_nodes or 0):
            raise ValueError("it has no nodes. Remove it, or set its num_nodes.")
        x = graph.x if graph.x is not None and graph.x.shape[1:] != (0,) else None
        if x is not None and len(checked_features(x)) != count:
            raise ValueError(f"it has {count} nodes, but x has {len(x)} rows. Give every node one.")
        if graph.num_node_features != first.num_node_features:
            raise ValueError(
                f"it has {graph.num_node_features} features, but the first graph has "
                f"{first.num_node_features}. Give all graphs the same features, in the same order."
            )
        warn_of_category_codes(x)
        edge_index, edge_weight, edge_type = read_typed_edges(graph, typed)
        edge_index = torch.empty(2, 0) if edge_index is None else edge_index
        pairs, _ = checked_edges(edge_index, edge_weight, count)
        weights = torch.ones(pairs.shape[1]) if edge_weight is None else edge_weight.cpu()
        types = None if edge_type is None else checked_types(edge_type, pairs.shape[1])
        return cls(count, x, torch.from_numpy(pairs), weights.double(), types)


def _types(members: list[_Member]) -> Tensor | None:
    """Those of all the edges. A graph without edges need not say that they have none."""
    if not (types := [member.types for member in members if member.types is not None]):
        return None
    for i, member in enumerate(members):
        if member.types is None and len(member.weights):
            raise ValueError(
                f"Graph {i} has no edge_type, and others have. Give it to all or none."
            )
    return torch.cat(types)


def degree_features(
    edge_index: Tensor, nodes: int, constant: bool = False, dtype: torch.dtype = torch.float32
) -> Tensor:
    """One-hot in-degrees, scaled so that no kernel depends on the largest degree in the set."""
    degrees = np.diff(edge_matrix(edge_index, None, nodes).indptr) * (not constant)
    one_hot = sp.csr_array((np.ones(nodes), degrees, np.arange(nodes + 1)))
    return feature_tensor(one_hot).to(dtype) * one_hot.shape[1] ** 0.5
