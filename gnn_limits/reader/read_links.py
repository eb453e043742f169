"""From a user's edge list to the graph whose links are predicted, and to pairs of its nodes."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch_geometric.data import Data

from gnn_limits.links.kinds import sides_of
from gnn_limits.reader.inputs import EdgeInput, open_input
from gnn_limits.reader.options import Options
from gnn_limits.reader.read import read_under
from gnn_limits.reader.table import texts
from gnn_limits.schema.schema import Schema

_OF_LABELS = "target", "task", "missing", "split", "train_size"


def read_links(
    edges: Any,
    nodes: Any = None,
    *,
    time: str | None = None,
    node_type: str | None = None,
    bipartite: bool = False,
    features: Any = None,
    **options: Any,
) -> Data:
    """Your own graph for ``LinkGP``: that of ``read_graph``, with times and types of node.

    Args:
        edges: As for ``read_graph``. Likewise ``nodes``, ``features`` and the other ``options``,
            but for those of a target. ``like`` may be a ``LinkGP``.
        time: The edge list's column of dates or other times, which become ``data.edge_time``. A
            repeated edge is then kept, with each of its times.
        node_type: The node table's column of types. Without it, a graph whose sources are never
            targets has those two types.
        bipartite: The sources and the targets are two kinds of node even where their ids are equal,
            as with users and items that each count from 1. An id then begins with its column's
            name, as in ``user:7``.

    Example:
        >>> gl.read_links("docs/example/shop/orders.csv", ends="customer_id,product_id",
        ...               bipartite=True, time="date").node_type.bincount().tolist()
        [40, 60]
    """
    if given := [name for name in _OF_LABELS if name in options]:
        raise TypeError(f"Links are predicted without labels. Leave out {given[0]}.")
    if edges is None:
        raise ValueError("Links are predicted from known edges. Pass --edges, or edges= in Python.")
    if isinstance(edges, Data) and nodes is None and features is None:
        features = edges.x
    own = Options("node", edge_time=time, node_type=node_type, bipartite=bipartite, **options)
    if own.bipartite and nodes is not None:
        raise ValueError(
            "--bipartite is for two kinds that share ids, which no node table tells apart. Leave "
            "out --nodes, or give each node its own id and name its type with --node-type."
        )
    data, table, listed = read_under(own, nodes, edges, features)
    if own.node_type:
        column = table.find(own.node_type, "--node-type")
        table.refuse_empty(column, "is no type. Give one.")
        data.node_type = torch.from_numpy(texts(table.text(column)).codes)
    elif data.num_edges and (sides := sides_of(listed.pairs, data.num_nodes)).any():
        data.node_type = torch.from_numpy(sides)
    data.names = replace(
        data.names,
        edge_time=own.edge_time,
        day_first=listed.times and listed.times.day_first,
        node_type=own.node_type,
        ends=listed.ends,
        sides=listed.sides,
    )
    return data


def read_pairs(pairs: Any, names: Schema, **options: Any) -> np.ndarray:
    """The rows in ``names`` of the two nodes in each row of a list, of shape ``(2, pairs)``."""
    own = Options("node", weight="none", sides=names.sides, usual_ends=names.ends, **options)
    ids = pa.array(names.nodes.astype(str), pa.large_string())
    return EdgeInput(open_input(pairs, "pairs", own), own).between(ids, "the graph").pairs
