"""A checked graph, in the form in which a user's model is called with it."""

import itertools

import numpy as np
import torch
from torch_geometric.data import Data

from gnn_limits.graph.graph import Graph
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.graph.listing import Form
from gnn_limits.models.probes import Probe


def calls_for(graph: Graph | GraphSet, probe: Probe) -> list[Data]:
    """The graph or, if another was put beside it, each of the two."""
    nodes = graph.union if isinstance(graph, GraphSet) else graph
    starts = graph.starts if isinstance(graph, GraphSet) else None
    second = nodes.topology.listing.second_graph
    end = len(nodes) if starts is None else int(starts[-1])
    cuts = [0, end] if second is None else [0, second, end]
    return [
        _as_data(nodes, np.array(ends) if starts is None else _between(starts, *ends), probe)
        for ends in itertools.pairwise(cuts)
    ]


def _between(starts: np.ndarray, first: int, last: int) -> np.ndarray:
    return starts[(first <= starts) & (starts <= last)]


def _as_data(graph: Graph, starts: np.ndarray, probe: Probe) -> Data:
    """The graphs between ``starts``, on the CPU, with the kinds of tensor that ``probe`` has."""
    first, last, topology = int(starts[0]), int(starts[-1]), graph.topology
    x, ptr = graph.features.dense()[first:last].cpu(), torch.tensor(starts - first)
    data = Data(x.long() if probe.has_codes else x.float(), ptr=ptr, num_graphs=len(ptr) - 1)
    data.batch = torch.repeat_interleave(ptr.diff())
    (pairs, weights), listing = topology.listed(), topology.listing
    own = (first <= pairs[0]) & (pairs[0] < last)
    pairs, weights = pairs[:, own] - first, weights[own].float()

    if listing.form == Form.ADJ_T:
        data.adj_t = torch.sparse_coo_tensor(pairs.flip(0), weights, [len(x)] * 2).to_sparse_csr()
        return data
    if listing.form & ~(Form.EDGE_INDEX | Form.EDGE_INDEX_AND_WEIGHTS):
        raise ValueError(
            "A sampled kernel needs all edges as edge_index, or all as a sparse tensor of torch's "
            "in adj_t. Keep only the form that your model is called with."
        )
    if listing.has_edge_weight is None:
        raise ValueError("Only some of the edges come with edge_weight. Give it to all or none.")
    data.edge_index = pairs
    data.edge_weight = weights if listing.has_edge_weight else None
    data.edge_type = topology.typed.types[own] if topology.typed else None
    if listing.featured:
        data.edge_attr = listing.featured.features[own]
    elif probe.edge_attr is not None and not pairs.numel():
        data.edge_attr = probe.data().edge_attr[:0]
    elif probe.edge_attr is not None:
        data.edge_attr = data.edge_weight
    return data
