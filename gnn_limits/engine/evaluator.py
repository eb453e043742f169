"""Running the layers' limit rules on the blocks that a request needs."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from gnn_limits.engine.field import Field, positions
from gnn_limits.engine.first_layers import FirstLayers
from gnn_limits.engine.tiling import Budget
from gnn_limits.graph.graph import Graph
from gnn_limits.layers.base import Layer, Side, State
from gnn_limits.primitives.dispatch import empty
from gnn_limits.primitives.strips import stripwise


class Variances:
    """The NNGP's diagonal at the input of each layer that reads it, as far as it is known.

    A symmetric block holds the variances of its own nodes. Any other block looks them up here.
    """

    def __init__(self) -> None:
        self._parts: dict[int, list[tuple[np.ndarray, Tensor]]] = defaultdict(list)

    def record(self, layer: int, nodes: np.ndarray, values: Tensor) -> None:
        self._parts[layer].append((nodes, values))

    def lookup(self, layer: int, nodes: np.ndarray) -> Tensor:
        parts = self._parts[layer]
        known, values = parts[0]
        if len(parts) > 1 or (np.diff(known) <= 0).any():
            known, first = np.unique(np.concatenate([part[0] for part in parts]), return_index=True)
            values = torch.cat([part[1] for part in parts])[first]
            parts[:] = [(known, values)]
        return values[np.searchsorted(known, nodes)]

    def faded(self) -> bool:
        """Whether some variance came so near to 0 that its square is no longer a float."""
        values = [part[1].detach() for parts in self._parts.values() for part in parts]
        return any(((v > 0) & (v < torch.finfo(v.dtype).tiny ** 0.5)).any() for v in values)


class Evaluator:
    """The kernels of one architecture on one graph. Nodes passed to it are distinct."""

    def __init__(
        self, layers: Sequence[Layer], graph: Graph, with_ntk: bool, budget: Budget
    ) -> None:
        leading = list(itertools.takewhile(lambda layer: layer.linear, layers))
        self.first = FirstLayers(leading, graph, with_ntk)
        self.layers = layers[len(leading) :]
        self.graph, self.budget = graph, budget
        self.variances = Variances()

    def field(self, nodes: np.ndarray, depth: int | None = None) -> Field:
        return Field(self.layers[:depth], self.graph.topology, nodes)

    def diagonal(self, nodes: np.ndarray, depth: int | None = None) -> State:
        """The diagonal after ``depth`` layers. It records all the variances that it meets."""
        layers = self.layers[:depth]
        mixed = max((i + 1 for i, layer in enumerate(layers) if layer.operator), default=0)
        if mixed:
            chunks = self.budget.diagonal_chunks(self.field(nodes, mixed))
            diagonals = (self._run(c, c).map(lambda k: k.diagonal().clone()) for c in chunks)
            state = State.join(torch.cat, diagonals)
        else:
            state = self.first.diagonal(nodes)
        for i, layer in enumerate(layers[mixed:], mixed):
            side = Side(variance=state.nngp if layer.reads_variances else None)
            self.variances.record(i, nodes, state.nngp)
            state = layer.limit(state, side, side)
        return state

    def block(self, rows: Field, cols: Field) -> State:
        """The block ``rows × cols``, which is symmetric if they are the same object."""
        tiles = self.budget.tiles(rows, cols)
        readers = [i for i, layer in enumerate(self.layers) if layer.reads_variances]
        compute: Callable[[Field, Field], State] = self._run
        if any(layer.needs_square for layer in self.layers):
            compute = self._via_square
        elif readers and (rows is not cols or len(tiles) > 1):
            last, both = readers[-1], rows.union(cols)
            deep = any(layer.operator for layer in self.layers[:last])
            if deep and both.size**2 < 2 * rows.size * cols.size and self.budget.fits(both, both):
                return self._via_square(rows, cols)  # its variances alone would cost as much
            nodes = both.nodes[last]
            self.variances.record(last, nodes, self.diagonal(nodes, last).nngp)
        if len(tiles) == 1:
            return compute(rows, cols)

        out = None
        for tile in tiles:
            part = compute(tile.rows, tile.cols)
            out = out or part.map(lambda k: empty((len(rows.outputs), len(cols.outputs)), k))
            down = slice(tile.top, tile.top + len(tile.rows.outputs))
            across = slice(tile.left, tile.left + len(tile.cols.outputs))
            for whole, kernel in zip(out.present, part.present, strict=True):
                whole[down, across] = kernel
                if rows is cols and tile.rows is not tile.cols:
                    whole[across, down] = kernel.T
            del part, kernel
        assert out is not None
        return out

    def _via_square(self, rows: Field, cols: Field) -> State:
        if rows is cols:
            return self._run(rows, rows)
        both = rows.union(cols)
        across = positions(cols.outputs, both.outputs)
        return self._run(both, both).map(lambda kernel: kernel[: len(rows.outputs), across])

    def _run(self, rows: Field, cols: Field) -> State:
        """Carry one block through the layers of its fields."""
        state = self.first.block(rows.nodes[0], cols.nodes[0])
        for start, stop in _stages(rows.layers):
            row_var = col_var = None
            if self.layers[start].reads_variances:
                state, row_var, col_var = self._variances(state, start, rows, cols)
            row_side = Side(rows.adjacencies[start], row_var)
            col_side = Side(cols.adjacencies[start], col_var)
            if self.layers[start].operator:
                state = self.layers[start].limit(state, row_side, col_side)
            else:
                state = _fused(self.layers[start:stop], state, row_side, col_side)
        return state

    def _variances(
        self, state: State, layer: int, rows: Field, cols: Field
    ) -> tuple[State, Tensor, Tensor]:
        row_nodes, col_nodes = rows.nodes[layer], cols.nodes[layer]
        if rows is cols:
            variance = state.nngp.diagonal().clone()
            self.variances.record(layer, row_nodes, variance)
            return state, variance, variance
        row_var, col_var = (self.variances.lookup(layer, n) for n in (row_nodes, col_nodes))
        # A node's correlation with itself must be 1 exactly, whichever way each was rounded.
        _, i, j = np.intersect1d(row_nodes, col_nodes, assume_unique=True, return_indices=True)
        nngp = state.nngp.clone() if state.nngp.requires_grad else state.nngp
        nngp.detach()[i, j] = row_var.detach()[i]
        return State(nngp, state.ntk), row_var, col_var


def _stages(layers: Sequence[Layer]) -> list[tuple[int, int]]:
    """Ranges of layers that take one pass over a block: an aggregation, or entrywise layers."""
    starts = [
        i
        for i, layer in enumerate(layers)
        if i == 0 or layer.operator or layer.reads_variances or layers[i - 1].operator
    ]
    return list(itertools.pairwise([*starts, len(layers)]))


def _fused(layers: Sequence[Layer], state: State, rows: Side, cols: Side) -> State:
    """Entrywise layers in one pass. Only the first of them may read variances."""
    count = len(state.present)

    def rule(*strips: Tensor) -> Sequence[Tensor]:
        strip = layers[0].limit(State(*strips[:count]), Side(None, *strips[count:]), cols)
        for layer in layers[1:]:
            strip = layer.limit(strip, Side(), Side())
        return strip.present

    variance = [] if rows.variance is None else [rows.variance]
    return State(*stripwise(rule, *state.present, *variance, overwrite=True))
