"""A PyG ``Data`` as a node table and an adjacency."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

from gnn_limits.data.splits import PARTS
from gnn_limits.graph.edge_lists import edge_matrix
from gnn_limits.graph.graph import node_ids
from gnn_limits.graph.pyg import read_edges
from gnn_limits.reader.formats.frames import from_frame
from gnn_limits.reader.table import Table


def pyg_nodes(data: Data) -> Table:
    """The ids, and ``y`` and the masks as the columns ``y`` and ``split``."""
    frame = pd.DataFrame({"node": np.arange(data.num_nodes)})
    if data.y is not None:
        if data.y.numel() != data.num_nodes:
            raise ValueError("read_graph takes one target per node. Use this Data as it is.")
        y = data.y.detach().cpu().flatten().double()
        frame["y"] = (y if data.y.is_floating_point() else y.where(y >= 0, torch.nan)).numpy()
    for part in PARTS:
        if (nodes := data.get(f"{part}_mask")) is not None:
            frame.loc[node_ids(nodes, data.num_nodes), "split"] = part
    return from_frame("the Data", frame)


def pyg_adjacency(data: Data) -> sp.sparray:
    return edge_matrix(*read_edges(data), data.num_nodes).T
