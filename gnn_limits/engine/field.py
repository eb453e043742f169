"""Receptive fields: the nodes on which each layer is needed for a set of outputs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from gnn_limits.graph.adjacency import Topology, restrict
from gnn_limits.layers.base import Layer
from gnn_limits.primitives.sparse import Sparse, widened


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
        self._shared: tuple[Field | None, np.ndarray, np.ndarray] = None, outputs, outputs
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
    def _ranked(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.nodes[0])
        return order, self.nodes[0][order]

    def shared(self, other: Field, layer: int) -> tuple[np.ndarray, np.ndarray]:
        """Where the nodes that both fields have stand among each one's inputs to ``layer``."""
        if other is self:
            return (np.arange(len(self.nodes[layer])),) * 2
        if self._shared[0] is not other:
            order, ranked = other._ranked
            found = np.searchsorted(ranked, self.nodes[0]).clip(max=len(ranked) - 1)
            ours = np.flatnonzero(ranked[found] == self.nodes[0])
            self._shared = other, ours, order[found[ours]]
        _, ours, theirs = self._shared
        inside = (ours < len(self.nodes[layer])) & (theirs < len(other.nodes[layer]))
        return ours[inside], theirs[inside]

    @property
    def last_hop(self) -> int | None:
        """The index of the last layer that reads neighbours."""
        return max((i for i, layer in enumerate(self.layers) if layer.operator), default=None)

    def hops_below(self, layer: int | None) -> int:
        return sum(adjacency is not None for adjacency in self.adjacencies[:layer])

    def linear_span(self, layer: int | None) -> range:
        """The linear layers around that one."""
        assert layer is not None
        bends = [i for i, each in enumerate(self.layers) if not each.linear]
        start = max((i + 1 for i in bends if i < layer), default=0)
        return range(start, min((i for i in bends if i > layer), default=len(self.layers)))

    def product(self, hops: tuple[int, ...], span: range) -> sp.csr_array:
        """From the inputs to the outputs of the layers in ``span``, along those in ``hops``."""
        matrix = None
        for adjacency, i in reversed([(self.adjacencies[i], i) for i in hops]):
            assert adjacency is not None
            rows = len(self.nodes[span.stop])
            matrix = (
                adjacency.csr[:rows]
                if matrix is None
                else widened(matrix, len(self.nodes[i + 1])) @ adjacency.csr
            )
        if matrix is None:
            matrix = sp.eye_array(len(self.nodes[span.stop]), format="csr")
        return widened(matrix, len(self.nodes[span.start]))


def reach(layers: Sequence[Layer], topology: Topology, nodes: np.ndarray) -> int:
    """The side of the largest block that the kernel on ``nodes`` needs."""
    factored = next((i for i, layer in enumerate(layers) if not layer.linear), len(layers))
    return Field(layers[factored:], topology, nodes).size


def positions(nodes: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Where each of ``nodes`` first stands in ``among``, which holds them all."""
    order = np.argsort(among, kind="stable")
    return order[np.searchsorted(among, nodes, sorter=order)]
