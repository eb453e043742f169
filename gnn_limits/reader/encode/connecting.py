"""Putting the edges that were read into a graph, and telling what became of them."""

import numpy as np
import torch
from torch_geometric.data import Data

from gnn_limits.graph.edge_lists import simple_edges, simple_typed_edges
from gnn_limits.reader.encode.edges import Edges
from gnn_limits.runtime.text import listing


def add_edges(data: Data, edges: Edges, directed: bool) -> list[str]:
    """Set ``edge_index`` and any weights, types and times. Returns the summary's lines."""
    both_ways = not directed or bool(np.size(edges.undirected) and np.all(edges.undirected))
    if not both_ways and np.any(edges.undirected):
        edges = edges.with_reverses(edges.undirected)
    if edges.types:
        data.edge_index, data.edge_weight, data.edge_type = simple_typed_edges(
            edges.pairs, edges.weights, edges.types.codes, data.num_nodes, both_ways
        )
    else:
        data.edge_index, data.edge_weight = simple_edges(
            edges.pairs, edges.weights, data.num_nodes, both_ways
        )
    lines = _summary(data, edges, both_ways)
    if edges.times:
        _list_every_time(data, edges.with_reverses(both_ways))
        lines.append("  each with its time, and a repeated edge with all of them")
    return lines


def _list_every_time(data: Data, edges: Edges) -> None:
    """Put the edges with their repeats in the place of the simple ones."""
    assert edges.times
    kept = (edges.pairs[0] != edges.pairs[1]) & (
        True if edges.weights is None else edges.weights > 0
    )
    columns = {
        "edge_index": edges.pairs,
        "edge_weight": edges.weights,
        "edge_time": edges.times.values,
    }
    columns["edge_type"] = edges.types.codes if edges.types else None
    data.update(
        {k: torch.from_numpy(own[..., kept]) for k, own in columns.items() if own is not None}
    )


def _summary(data: Data, edges: Edges, both_ways: bool) -> list[str]:
    loops = edges.pairs[0] == edges.pairs[1]
    weightless = 0 if edges.weights is None else int((~loops & (edges.weights == 0)).sum())
    count = data.num_edges // (1 + both_ways)
    degrees = data.edge_index.flatten().bincount(minlength=data.num_nodes)
    asides = {
        "repeated edges, each counted once": len(loops) - int(loops.sum()) - weightless - count,
        "self-loops, dropped": int(loops.sum()),
        "edges of weight 0, dropped": weightless,
        "isolated nodes": int((degrees == 0).sum()),
    }
    shown = [f"{what}: {n:,}" for what, n in asides.items() if n or "dropped" not in what]
    kind = "undirected" if both_ways else "directed"
    lines = [f"Edges: {count:,}, {kind}, from {edges.origin}", f"  {'; '.join(shown)}"]
    if edges.types:
        sizes = np.bincount(data.edge_type, minlength=len(edges.types.words)) // (1 + both_ways)
        each = [f"{edges.types.words[k]} ({sizes[k]:,})" for k in np.argsort(-sizes, stable=True)]
        lines.append(f"  types: {listing(each)}")
    return lines
