"""Summaries of a table over each node's neighbours."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.graph.adjacency import Topology
from gnn_limits.primitives.row_tiles import even_slices

_ENTRIES = 2**23  # of the neighbours' values that are gathered at once


class Neighbourhoods:
    """Each node's neighbours along edges of either direction, without the node itself.

    A table is in float64 and has a row for each node. A summary over no neighbours is 0.

    Attributes:
        counts: The number of each node's neighbours, as a column.
    """

    def __init__(self, topology: Topology) -> None:
        weights = abs(topology.undirected.weights)
        self._weights = sp.csr_array(sp.triu(weights, 1) + sp.tril(weights, -1), dtype=np.float64)
        self.counts = torch.from_numpy(np.diff(self._weights.indptr)).double()[:, None]

    def count(self, mask: Tensor, ids: np.ndarray) -> Tensor:
        """How many neighbours of each of ``ids`` are in the mask, as a column."""
        return torch.from_numpy(self._weights[ids].sign() @ mask.numpy())[:, None]

    def mean(self, table: Tensor, ids: np.ndarray | slice, among: Tensor | None = None) -> Tensor:
        """The mean, by the edges' weights, over all neighbours or over those in a mask."""
        among = torch.ones(len(table), dtype=torch.bool) if among is None else among
        both = torch.cat([table, torch.ones_like(table[:, :1])], 1).where(among[:, None], 0)
        sums = torch.from_numpy(self._weights[ids] @ both.numpy())
        return (sums[:, :-1] / sums[:, -1:]).where(sums[:, -1:] > 0, 0)

    def summaries(self, table: Tensor, ids: np.ndarray) -> Tensor:
        """The mean, the least and the greatest of each column, side by side."""
        rows, extremes = self._weights[ids], table.new_empty(2, len(ids), table.shape[1])
        offsets, neighbours = (
            torch.from_numpy(each).long() for each in (rows.indptr, rows.indices)
        )
        for columns in even_slices(table.shape[1], max(_ENTRIES // max(rows.nnz, 1), 1)):
            gathered = table[neighbours, columns]
            for extreme, name in zip(extremes, ("min", "max"), strict=True):
                extreme[:, columns] = torch.segment_reduce(gathered, name, offsets=offsets)
        return torch.cat([self.mean(table, ids), *extremes.where(self.counts[ids] > 0, 0)], 1)
