"""From a PyG ``Data`` or ``HeteroData`` to the graph whose missing edges are wanted."""

import copy
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from gnn_limits.graph.edge_lists import copied_edges
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.pyg import TYPES, read_typed_edges
from gnn_limits.graph.typed_edges import checked_types
from gnn_limits.links.kinds import MOST_KINDS, UNKNOWN, Kinds, sides_of
from gnn_limits.links.known import EdgeList, KnownGraph
from gnn_limits.runtime import progress
from gnn_limits.runtime.checks import check_choice
from gnn_limits.runtime.text import listing
from gnn_limits.schema.schema import Schema
from gnn_limits.schema.typed_graph import typed_graph

FEWEST_EDGES = 20


def as_one_graph(data: Any, like: Schema | None = None) -> Data:
    """``data`` with features, which are the nodes' ids if it has none, and without any labels."""
    if isinstance(data, HeteroData):
        data = copy.copy(data)
        for store in data.node_stores:
            store.pop("y", None)
        if any("edge_time" in store or "time" in store for store in data.edge_stores):
            warnings.warn(
                "A HeteroData's times are not used. Pass one Data with edge_time.", stacklevel=1
            )
        return typed_graph(data, like)
    Schema.of(data)  # which refuses what is no Data
    if data.x is None:
        with warnings.catch_warnings(action="ignore"):  # PyG counts the nodes by the edges
            data, ids = copy.copy(data), torch.arange(data.num_nodes or 0)
        parts = torch.stack([ids, ids]), torch.ones(len(ids)), [len(ids)] * 2
        data.x = torch.sparse_coo_tensor(*parts, check_invariants=False)
    return data


def known_graph(
    data: Data, edge_type: Any, dtype: torch.dtype, device: Any, used: Collection[str] = ()
) -> KnownGraph:
    """The checked result of ``as_one_graph``. ``edge_type`` is as ``LinkGP`` takes it."""
    if "edge_attr" in used:
        raise ValueError("An encoder cannot read edge_attr here. Give it edge_type or edge_weight.")
    schema, listed = Schema.of(data), _listed(data)
    number = _type_number(edge_type, schema, listed)
    pairs = listed.of_type(number).pairs
    _require_edges(len(np.unique(pairs.min(0) * data.num_nodes + pairs.max(0))))
    bare = Graph.read(Data(x=data.x, num_nodes=data.num_nodes), dtype, device, used)
    kinds = Kinds.of(_kinds_of_nodes(data, schema, listed), pairs)
    if unplaced := (kinds.of_nodes == UNKNOWN).sum():
        progress.say(
            f"Nodes whose side or type is unknown, and that get no proposals: {unplaced:,}. To "
            "mend that, give each node its type, in node_type or with --node-type."
        )
    keys, reverses = (np.unique(a * len(bare) + b) for a, b in (pairs, pairs[::-1]))
    is_directed = not (kinds.tell_the_direction or np.array_equal(keys, reverses))
    return KnownGraph(bare, listed, kinds, is_directed, number)


def _require_edges(count: int) -> None:
    if not count:
        raise ValueError(
            "The graph has no edges, and links are predicted from those that are known. Give some."
        )
    if count < FEWEST_EDGES:
        raise ValueError(
            f"The graph has {count} edges, which are too few to hide some and learn from those. "
            f"Give at least {FEWEST_EDGES}."
        )


def _listed(data: Data) -> EdgeList:
    """The edges, without self-loops and without those of weight 0."""
    edge_index, edge_weight, edge_type = read_typed_edges(data, TYPES | {"node_type"})
    pairs, weights = (
        own.detach().numpy() for own in copied_edges(edge_index, edge_weight, data.num_nodes)
    )
    if (weights < 0).any():
        raise ValueError(
            f"Edge {weights.argmin()} has the negative weight {weights.min():g}. Give strengths of "
            "at least 0, and tell signs apart by edge_type."
        )
    types = None if edge_type is None else checked_types(edge_type, len(weights)).numpy()
    times = _times(data, len(weights))
    listed = EdgeList(pairs, None if edge_weight is None else weights, types, times)
    return listed[(pairs[0] != pairs[1]) & (weights > 0)]


def _times(data: Data, edges: int) -> np.ndarray | None:
    if (times := data.get("edge_time")) is None:
        if "time" in data:
            warnings.warn("data.time is not used. Give the edges' as edge_time.", stacklevel=1)
        return None
    if not (isinstance(times, Tensor) and times.shape == (edges,) and times.isfinite().all()):
        raise ValueError(
            f"data.edge_time has to be a tensor with a finite number for each of the {edges:,} "
            "columns of edge_index."
        )
    return times.double().numpy(force=True)


def _type_number(edge_type: Any, schema: Schema, listed: EdgeList) -> int | None:
    """The number of the type to predict. Of linked types of node, one relation has to be named."""
    if schema.linkage:
        return _relation_number(edge_type, schema)
    if edge_type is None:
        return None
    if listed.types is None:
        raise ValueError("The graph's edges have no types. Give them some, or name none.")
    if isinstance(edge_type, str):
        check_choice("type of edge", edge_type, schema.edge_types)
        return list(schema.edge_types).index(edge_type)
    if not isinstance(edge_type, int | np.integer) or edge_type not in listed.types:
        found = listing(list(map(str, np.unique(listed.types))))
        raise ValueError(f"No edge has the type {edge_type!r}. Choose from: {found}.")
    return int(edge_type)


def _relation_number(relation: Any, schema: Schema) -> int:
    assert schema.linkage
    names = [own.name for own in schema.linkage.references]
    if not names:
        _require_edges(0)
    if relation is None and len(names) > 1:
        raise ValueError(
            f"The graph has the relations {listing(names)}. Name the one to predict with "
            "edge_type=, or pass data.to_homogeneous() to predict edges of any."
        )
    name = " ".join(relation) if isinstance(relation, tuple | list) else relation or names[0]
    check_choice("relation", name, names)
    return 2 * names.index(name) + 1


def _kinds_of_nodes(data: Data, schema: Schema, listed: EdgeList) -> np.ndarray:
    if schema.linkage:
        return np.repeat(np.arange(len(schema.linkage.types)), np.diff(schema.linkage.starts))
    if (given := data.get("node_type")) is None:
        return sides_of(listed.pairs, data.num_nodes)
    if (
        not isinstance(given, Tensor)
        or given.shape != (data.num_nodes,)
        or given.is_floating_point()
    ):
        raise ValueError(
            f"data.node_type has to be a tensor with an integer for each of the "
            f"{data.num_nodes:,} nodes."
        )
    kinds, numbers = np.unique_inverse(given.numpy(force=True))
    numbers = np.where(kinds[numbers] < 0, UNKNOWN, numbers - (kinds < 0).sum())
    if len(kinds) > MOST_KINDS:
        raise ValueError(
            f"The nodes are of {len(kinds):,} types, and the limit is {MOST_KINDS:,}. Give those "
            "as a feature."
        )
    return numbers
