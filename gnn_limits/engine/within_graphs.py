"""The pairs of nodes that lie in one graph, for many graphs at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_limits.engine.pairs import PerNode
from gnn_limits.graph.features import Features
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.graph.operators import Operators, count_hops


class _Layout(NamedTuple):
    """Where the rows of a matrix stand among the graphs.

    Attributes:
        members: Each graph's rows. A graph with fewer than the most repeats its last.
        owners, places: Each row's graph, and its place in that graph's ``members``.
    """

    members: Tensor
    owners: Tensor
    places: Tensor

    @classmethod
    def of(cls, owners: np.ndarray, device: torch.device) -> "_Layout":
        order, sizes = np.argsort(owners, stable=True), np.bincount(owners)
        starts = sizes.cumsum() - sizes
        members = order[starts[:, None] + np.minimum(np.arange(sizes.max()), sizes[:, None] - 1)]
        places = np.argsort(order) - starts[owners]
        return cls(*(torch.from_numpy(each).to(device) for each in (members, owners, places)))

    def pairs(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The values of the first and of the second row of all pairs."""
        second = values[self.members][self.owners]
        return values[:, None].expand_as(second).flatten(), second.flatten()


class WithinGraphs:
    """Each node of the graphs ``ids`` with each node of its own graph. Its methods are ``Block``'s.

    A kernel is a flattened matrix, with a row for each node and a column for each place in a graph.
    Once it is pooled, it has an entry for each graph.
    """

    is_symmetric = True

    def __init__(self, graphs: GraphSet, ids: np.ndarray, pooling: str) -> None:
        self.field, device = graphs.field(ids, pooling), graphs.union.features.like.device
        nodes = self.field.nodes(int(graphs.has_readouts))
        owners = np.arange(len(ids)), graphs.places_of(nodes, ids)
        self._layouts = {len(each): _Layout.of(each, device) for each in owners}  # by their rows

    def corner(self, kernel: Tensor, known: int, hops: int) -> Tensor:
        rows, wanted = (len(self.field.nodes(each)) for each in (known, hops))
        return kernel if rows == wanted else kernel.view(rows, -1)[:wanted, 0]

    def aggregated(
        self, kernel: Tensor, known: int, operators: Operators, hops: int, keep: bool
    ) -> Tensor:
        kernel = self.corner(kernel, known, hops + count_hops(*operators))
        for matrix in self.field.matrices(operators, hops):
            outputs, inputs = (self._layouts[size] for size in matrix.shape)
            half = matrix.mix(kernel.reshape(matrix.shape[1], -1), 0)
            turned = half[outputs.members].mT[inputs.owners, inputs.places]
            kernel = matrix.mix(turned, 0).flatten()
        return kernel

    def inner_products(self, factor: Features, operators: Operators, hops: int) -> Tensor:
        rows = self.field.features(factor, operators, hops).dense()
        members, owners, places = self._layouts[len(rows)]
        return ((padded := rows[members]) @ padded.mT)[owners, places].flatten()

    def ends(self, values: PerNode, hops: int) -> tuple[Tensor, Tensor]:
        return self._layouts[len(own := values(self.field, hops))].pairs(own)

    def own_variances(
        self, nngp_at: Callable[..., Tensor], hops: int
    ) -> tuple[np.ndarray, Tensor, tuple[Tensor, Tensor]]:
        layout = self._layouts[len(nodes := self.field.nodes(hops))]
        variance = nngp_at(lambda k: k.view(len(nodes), -1).gather(1, layout.places[:, None])[:, 0])
        return nodes, variance, layout.pairs(variance)
