"""Many graphs as the components of one."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch

from gnn_limits.graph.features import Features
from gnn_limits.graph.field import ReceptiveField, positions
from gnn_limits.graph.graph import Graph, fingerprint
from gnn_limits.graph.joining import degree_features, joined
from gnn_limits.primitives.sparse import Sparse
from gnn_limits.runtime.checks import check_choice

if TYPE_CHECKING:
    from torch_geometric.data import Batch, Data

POOLINGS = ("sum", "mean")
_DENSE_UP_TO = 64  # so few features are faster as a dense matrix, however many are 0
_MOST_DENSE_ENTRIES = 2**24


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
        used: Collection[str] = (),
    ) -> GraphSet:
        """The checked graphs. ``used`` is as for ``Graph.read``."""
        check_choice("featureless", featureless, ("degree", "constant"))
        if (union := joined(graphs, dtype, used)).x is None:
            is_constant = featureless == "constant"
            union.x = degree_features(union.edge_index, union.num_nodes, is_constant, dtype)
        return cls.of(union, dtype, device, used)

    @classmethod
    def of(
        cls,
        batch: Batch,
        dtype: torch.dtype,
        device: torch.device | str | None,
        used: Collection[str],
    ) -> GraphSet:
        """The graphs of a ``Batch`` that has features."""
        read = Graph.read(batch, dtype, device, used)
        if read.features.width <= min(_DENSE_UP_TO, _MOST_DENSE_ENTRIES // len(read)):
            read = Graph(Features(read.features.dense(), read.features.like), read.topology)
        return cls(read, batch.ptr.cpu().numpy().copy())

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def is_learnt(self) -> bool:
        return self.union.is_learnt

    @property
    def has_readouts(self) -> bool:
        return len(self.union) > int(self.starts[-1])

    @property
    def owners(self) -> np.ndarray:
        """The graph of each node."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def with_readouts(self) -> GraphSet:
        """The set for a network that pools by itself."""
        if self.has_readouts:
            return self
        return GraphSet(self.union.with_readouts(self.owners), self.starts)

    def to(self, device: torch.device) -> GraphSet:
        union = self.union.to(device)
        return self if union is self.union else GraphSet(union, self.starts)

    def both_ways(self) -> GraphSet:
        union = self.union.both_ways()
        return self if union is self.union else GraphSet(union, self.starts)

    def as_float32(self) -> GraphSet:
        return GraphSet(self.union.as_float32(), self.starts)

    def unit_features(self) -> GraphSet:
        return GraphSet(self.union.unit_features(), self.starts)

    def fingerprint(self) -> str:
        """A hash of the features, the edges, and where each graph starts."""
        return self.union.fingerprint() + fingerprint(np.diff(self.starts)[None])

    def beside(self, other: GraphSet) -> GraphSet:
        """These graphs followed by the others. Neither set may have readouts."""
        starts = np.append(self.starts, self.starts[-1] + other.starts[1:])
        return GraphSet(self.union.beside(other.union), starts)

    def nodes_of(self, ids: np.ndarray) -> np.ndarray:
        """The nodes of these graphs, and their readouts if they have any."""
        return self.field(ids, "sum").nodes(int(self.has_readouts))

    def places_of(self, nodes: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """For each of these nodes or readouts, the place of its graph in ``ids``."""
        end, owners = self.starts[-1], np.searchsorted(self.starts, nodes, "right") - 1
        return positions(np.where(nodes < end, owners, nodes - end), ids)

    def groups(self, ids: np.ndarray, pooling: str, most_nodes: int) -> list[Group]:
        """These graphs in groups that have at most so many nodes, or else a single graph."""
        cuts, nodes = [0], 0
        for i, size in enumerate(np.diff(self.starts)[ids].tolist()):
            if nodes and nodes + size > most_nodes:
                cuts.append(i)
                nodes = 0
            nodes += size
        places = itertools.starmap(slice, itertools.pairwise([*cuts, len(ids)]))
        return [Group(place, self.field(ids[place], pooling)) for place in places]

    def field(self, ids: np.ndarray, pooling: str) -> ReceptiveField:
        """The nodes of these graphs or their readouts, with the matrix that pools them."""
        if self.has_readouts:
            return ReceptiveField(self.union, self.starts[-1] + ids, Sparse(sp.eye_array(len(ids))))
        sizes = np.diff(self.starts)[ids]
        ends = np.concatenate([[0], sizes.cumsum()])
        nodes = np.arange(ends[-1]) + np.repeat(self.starts[ids] - ends[:-1], sizes)
        weights = np.repeat(1 / sizes if pooling == "mean" else np.ones(len(ids)), sizes)
        pool = sp.csr_array((weights, np.arange(len(nodes)), ends))
        return ReceptiveField(self.union, nodes, Sparse(pool))
