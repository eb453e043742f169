"""Receptive fields: the nodes on which each layer is needed for a set of outputs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gnn_limits.graph.adjacency import Topology, restrict
from gnn_limits.layers.base import Layer
from gnn_limits.primitives.sparse import Sparse


class Field:
    """The receptive field of distinct ``outputs`` under ``layers``.

    Attributes:
        nodes: ``nodes[i]`` are the inputs of layer ``i``, and ``nodes[-1]`` the outputs. Each
            array starts with the next one.
        adjacencies: ``adjacencies[i]`` maps ``nodes[i]`` to ``nodes[i + 1]``, or is ``None``.
    """

    def __init__(self, layers: Sequence[Layer], topology: Topology, outputs: np.ndarray) -> None:
        self.layers, self.topology, self.outputs = layers, topology, outputs
        self.nodes = [outputs]
        self.adjacencies: list[Sparse | None] = []
        for layer in reversed(layers):
            adjacency, nodes = None, self.nodes[0]
            if layer.operator:
                adjacency, nodes = restrict(topology.operator(layer.operator), nodes)
            self.nodes.insert(0, nodes)
            self.adjacencies.insert(0, adjacency)

    @property
    def size(self) -> int:
        """The number of nodes at its widest."""
        return len(self.nodes[0])

    def of(self, outputs: np.ndarray) -> Field:
        """The field of other outputs under the same layers."""
        return Field(self.layers, self.topology, outputs)

    def union(self, other: Field) -> Field:
        """The field of these outputs, followed by those of ``other`` that are new."""
        new = other.outputs[~np.isin(other.outputs, self.outputs)]
        return self.of(np.concatenate([self.outputs, new])) if len(new) else self

    @cached_property
    def halves(self) -> tuple[Field, Field]:
        first, second = np.array_split(self.outputs, 2)
        return self.of(first), self.of(second)


def positions(nodes: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Where each of ``nodes`` first stands in ``among``, which holds them all."""
    order = np.argsort(among, kind="stable")
    return order[np.searchsorted(among, nodes, sorter=order)]
