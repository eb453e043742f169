"""A checked graph, in the form in which a user's model is called with it."""

import torch
from torch_geometric.data import Data

from gnn_limits.graph.graph import Graph
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.graph.listing import Form
from gnn_limits.models.probes import Probe


def as_data(graph: Graph | GraphSet, probe: Probe) -> Data:
    """The graph on the CPU and in float32, with the kinds of tensor that ``probe`` has."""
    nodes = graph.union if isinstance(graph, GraphSet) else graph
    starts = torch.tensor(graph.starts if isinstance(graph, GraphSet) else [0, len(graph)])
    x, topology = nodes.features.dense().cpu(), nodes.topology
    data = Data(x.long() if probe.has_codes else x.float(), ptr=starts, num_graphs=len(starts) - 1)
    data.batch = torch.repeat_interleave(starts.diff())
    (pairs, weights), listing = topology.listed(), topology.listing

    if listing.form == Form.ADJ_T:
        matrix = torch.sparse_coo_tensor(pairs.flip(0), weights.float(), (len(x), len(x)))
        data.adj_t = matrix.to_sparse_csr()
        return data
    if listing.form & ~(Form.EDGE_INDEX | Form.EDGE_INDEX_AND_WEIGHTS):
        raise ValueError(
            "A sampled kernel needs all edges as edge_index, or all as a sparse tensor of torch's "
            "in adj_t. Keep only the form that your model is called with."
        )
    if listing.has_edge_weight is None:
        raise ValueError("Only some of the edges come with edge_weight. Give it to all or none.")
    data.edge_index = pairs.clone()
    data.edge_weight = weights.float() if listing.has_edge_weight else None
    data.edge_type = topology.typed.types.clone() if topology.typed else None
    if listing.featured:
        data.edge_attr = listing.featured.features.clone()
    elif probe.edge_attr is not None and not pairs.numel():
        data.edge_attr = probe.data().edge_attr[:0]
    elif probe.edge_attr is not None:
        data.edge_attr = data.edge_weight
    return data
