"""A user's list of graphs: checked one by one, and joined into one graph."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.graph.edge_lists import checked_edges, edge_matrix
from gnn_limits.graph.features import checked_features, feature_tensor
from gnn_limits.graph.listing import Form
from gnn_limits.graph.pyg import (
    EDGE_FEATURES,
    edge_features,
    form_of,
    read_typed_edges,
    warn_of_category_codes,
)
from gnn_limits.graph.typed_edges import checked_types

if TYPE_CHECKING:
    from torch_geometric.data import Batch, Data

Graphs = Iterable[Any]


def listed(graphs: Graphs, what: str) -> list[Data]:
    """A list from a list, a PyG data set, a ``Batch`` or a single ``Data``."""
    from torch_geometric.data import Batch, Data, HeteroData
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
            is_typed = isinstance(graph, HeteroData)
            remedy = "gnn_limits.typed_graph(graph) of each" if is_typed else "PyG Data objects"
            raise TypeError(f"{what} holds a {type(graph).__name__}. Pass {remedy}.")
    return found


def joined(graphs: list[Data], dtype: torch.dtype, used: Collection[str]) -> Batch:
    """The graphs' disjoint union, with any ``x``, the edges and ``ptr``. PyG cannot unbatch it.

    ``used`` is as for ``Graph.read``. If all edges have features of one shape, it keeps them.
    """
    from torch_geometric.data import Batch

    members, edge_attr = [], _edge_features(graphs)
    is_kept = edge_attr is not None or not any(graph.num_edges for graph in graphs)
    used = {*used, *EDGE_FEATURES} if is_kept else set(used) - EDGE_FEATURES
    for i, graph in enumerate(graphs):
        try:
            members.append(_Member.read(graph, graphs[0], used))
        except ValueError as error:
            raise ValueError(f"Graph {i}: {error}") from None
    starts = np.cumsum([0, *(member.nodes for member in members)])
    union = Batch(num_nodes=int(starts[-1]), ptr=torch.from_numpy(starts))
    union.edge_index = torch.cat([m.pairs + s for m, s in zip(members, starts, strict=False)], 1)
    union.edge_weight = torch.cat([member.weights for member in members])
    union.edge_type, union.edge_attr = _types(members), edge_attr
    forms = (form_of(g) for g, member in zip(graphs, members, strict=True) if len(member.weights))
    union.edge_form = functools.reduce(operator.or_, forms, Form(0))
    if (xs := [member.x for member in members])[0] is not None:
        sparse = any(x.layout != torch.strided for x in xs)
        union.x = torch.cat([(x.to_sparse_coo() if sparse else x).to(dtype) for x in xs])
    return union


class _Member(NamedTuple):
    """One checked graph of a set. ``x`` and ``types`` are ``None`` if it has none."""

    nodes: int
    x: Any
    pairs: Tensor
    weights: Tensor
    types: Tensor | None

    @classmethod
    def read(cls, graph: Data, first: Data, used: Collection[str]) -> _Member:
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
        warn_of_category_codes(x, used)
        edge_index, edge_weight, edge_type = read_typed_edges(graph, used)
        edge_index = torch.empty(2, 0) if edge_index is None else edge_index
        pairs, _ = checked_edges(edge_index, edge_weight, count)
        weights = torch.ones(pairs.shape[1]) if edge_weight is None else edge_weight.cpu()
        types = None if edge_type is None else checked_types(edge_type, pairs.shape[1])
        return cls(count, x, torch.from_numpy(pairs), weights.double(), types)


def _edge_features(graphs: list[Data]) -> Tensor | None:
    """The ``edge_attr`` of all edges, if they have one alike. A graph with no edges needs none."""
    rows = [edge_features(graph) for graph in graphs if graph.num_edges]
    found = [each.cpu() for each in rows if each is not None]
    is_alike = len(found) == len(rows) and len({each.shape[1:] for each in found}) == 1
    return torch.cat(found) if is_alike else None


def _types(members: list[_Member]) -> Tensor | None:
    """The types of all edges, or ``None`` without any. A graph with no edges needs no types."""
    if not (types := [member.types for member in members if member.types is not None]):
        return None
    for i, member in enumerate(members):
        if member.types is None and len(member.weights):
            raise ValueError(
                f"Graph {i} has no edge_type, and others have. Give it to all or none."
            )
    return torch.cat(types)


def in_degrees(edge_index: Tensor | None, nodes: int) -> np.ndarray:
    """How many nodes send to each."""
    return np.diff(edge_matrix(edge_index, None, nodes).indptr)


def degree_features(
    edge_index: Tensor, nodes: int, constant: bool = False, dtype: torch.dtype = torch.float32
) -> Tensor:
    """One-hot in-degrees, scaled so that no kernel depends on the largest degree in the set."""
    degrees = in_degrees(edge_index, nodes) * (not constant)
    one_hot = sp.csr_array((np.ones(nodes), degrees, np.arange(nodes + 1)))
    return feature_tensor(one_hot).to(dtype) * one_hot.shape[1] ** 0.5
