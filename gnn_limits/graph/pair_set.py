"""Pairs of nodes, each with a row of numbers that describe it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn_limits.graph.adjacency import Topology
from gnn_limits.graph.features import Features
from gnn_limits.graph.graph import Graph, fingerprint


@dataclass(frozen=True, eq=False)
class PairSet:
    """The examples of link prediction, as a kernel reads them.

    Attributes:
        nodes: The graph that an encoder runs on. Pairs for which different edges were hidden lie
            in different copies of one graph, and this is the disjoint union of those.
        ends: Each pair's two nodes in that graph, of shape ``(2, pairs)``.
        table: A graph without edges that has a node for each pair, with the pair's own features.
        is_directed: Whether ``(a, b)`` is another pair than ``(b, a)``.
    """

    nodes: Graph
    ends: np.ndarray
    table: Graph
    is_directed: bool

    @classmethod
    def of(
        cls, nodes: Graph, ends: np.ndarray, is_directed: bool, rows: np.ndarray | None = None
    ) -> PairSet:
        """The pairs with these ``rows`` of features, or with none."""
        like, count = nodes.features.like, ends.shape[1]
        x: Tensor = torch.empty(count, 0) if rows is None else torch.from_numpy(rows)
        table = Graph(Features(x.to(like), like), Topology.read(None, None, count))
        return cls(nodes, ends, table, is_directed)

    def __len__(self) -> int:
        return self.ends.shape[1]

    def __getitem__(self, index: np.ndarray) -> PairSet:
        rows = self.table.features.dense().numpy(force=True)[index]
        return self.of(self.nodes, self.ends[:, index], self.is_directed, rows)

    @property
    def is_learnt(self) -> bool:
        return self.nodes.is_learnt

    def to(self, device: torch.device) -> PairSet:
        return replace(self, nodes=self.nodes.to(device), table=self.table.to(device))

    def fingerprint(self) -> str:
        """A hash of the graph, the pairs and their features."""
        return self.nodes.fingerprint() + fingerprint(self.ends, self.table.features.as_matrix())

    def beside(self, other: PairSet) -> PairSet:
        """These pairs followed by the others."""
        is_shared = other.nodes is self.nodes
        nodes = self.nodes if is_shared else self.nodes.beside(other.nodes)
        ends = np.hstack([self.ends, other.ends + (0 if is_shared else len(self.nodes))])
        return PairSet(nodes, ends, self.table.beside(other.table), self.is_directed)


def two_rows(pairs: Any) -> np.ndarray:
    """A user's pairs as an array of their sources and their targets."""
    ends = pairs.numpy(force=True) if isinstance(pairs, Tensor) else np.asarray(pairs)
    if ends.ndim != 2 or len(ends) != 2:
        raise ValueError(
            f"The pairs have shape {ends.shape}, not (2, pairs). Put the sources in the first row "
            "and the targets in the second."
        )
    return ends
