"""Running the layers' limit rules on one block that is held whole."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from gnn_limits.engine.field import Field, positions
from gnn_limits.engine.first_layers import FirstLayers
from gnn_limits.engine.linear_map import LinearMap, arrays
from gnn_limits.engine.variances import Variances
from gnn_limits.graph.graph import Graph
from gnn_limits.layers.base import Layer, Side, State
from gnn_limits.primitives import compiled, entrywise
from gnn_limits.primitives.duals import snap_distance
from gnn_limits.primitives.row_tiles import map_rows


class Evaluator:
    """The kernels of a chain of layers on one graph. Nodes passed to it are distinct.

    Attributes:
        first: The leading linear layers.
        layers: The rest, to which depths and the indices of variances refer.
    """

    def __init__(
        self, layers: Sequence[Layer], graph: Graph, with_ntk: bool, factors: State | None = None
    ) -> None:
        self.leading = tuple(itertools.takewhile(lambda layer: layer.linear, layers))
        self.first = FirstLayers(self.leading, graph, with_ntk, factors)
        self.layers = tuple(layers[len(self.leading) :])
        self.graph, self.with_ntk, self.factors = graph, with_ntk, factors
        self.variances = Variances(len(graph))

    def field(self, nodes: np.ndarray, depth: int | None = None) -> Field:
        return Field(self.layers[:depth], self.graph.topology, nodes)

    def run(self, rows: Field, cols: Field) -> State:
        """The block after the layers of its fields. It is symmetric if they are one object."""
        return next(self.states(rows, cols, [len(rows.layers)]))

    def states(self, rows: Field, cols: Field, depths: Sequence[int]) -> Iterator[State]:
        """The block after each of these rising depths. Each is overwritten on the way to the next.

        Unless the block is symmetric, the variances of its fields must be known.
        """
        if rows is not cols and any(layer.needs_square for layer in rows.layers):
            both = rows.union(cols)
            across = positions(cols.outputs, both.outputs)
            for state in self.states(both, both, depths):
                yield state.map(lambda kernel, j=across: kernel[: len(rows.outputs), j])  # type: ignore[misc]
            return
        state, pending = self.first.block(rows.nodes[0], cols.nodes[0])
        for start, stop in itertools.pairwise([0, *depths]):
            state = self.advance(state, rows, cols, range(start, stop), pending)
            pending = LinearMap.identity(len(state.present))
            height, width = len(rows.outputs), len(cols.outputs)
            yield State(*(kernel[:height, :width] for kernel in state.present))

    def advance(
        self, state: State, rows: Field, cols: Field, span: range, pending: LinearMap | None = None
    ) -> State:
        """Carry a block through the layers in ``span``.

        Dense layers take no pass over it of their own: they wait in ``pending`` for the next layer.
        """
        none = LinearMap.identity(len(state.present))
        pending = pending or none
        for i in span:
            layer = self.layers[i]
            if layer.linear and not layer.operator:
                pending = pending.then([layer])
                continue
            if layer.rectifier and pending.is_tuned(state):
                self._rectify(state, pending, i, rows, cols)
            else:
                state = self._step(pending.apply(state), i, rows, cols)
            pending = none
        return pending.apply(state)

    def _step(self, state: State, i: int, rows: Field, cols: Field) -> State:
        layer, row_var, col_var = self.layers[i], None, None
        if layer.reads_variances:
            row_var, col_var = self._variances(state.nngp.diagonal().clone(), i, rows, cols)
            if rows is not cols:
                down, across = rows.shared(cols, i)
                nngp = state.nngp.clone() if state.nngp.requires_grad else state.nngp
                nngp.detach()[down, across] = row_var.detach()[down]
                state = State(nngp, state.ntk)
        col_side = Side(cols.adjacencies[i], col_var)
        if layer.operator:
            row_side = Side(rows.adjacencies[i], row_var)
            return layer.limit(state, row_side, row_side if rows is cols else col_side)
        count = len(state.present)

        def rule(*strips: Tensor) -> Sequence[Tensor]:
            side = Side(None, *strips[count:])
            return layer.limit(State(*strips[:count]), side, col_side).present

        variance = [] if row_var is None else [row_var]
        return State(*map_rows(rule, *state.present, *variance, overwrite=True))

    def _rectify(self, state: State, pending: LinearMap, i: int, rows: Field, cols: Field) -> None:
        """The pending map and a rectifier in one compiled pass, in place."""
        coefficients, (nngp, ntk) = pending.coefficients, arrays(state)
        own = state.nngp.diagonal() * coefficients[0] + coefficients[1]
        stds = [v.clamp_min(0).sqrt().numpy() for v in self._variances(own, i, rows, cols)]
        same, (down, across) = np.full(len(nngp), -1), rows.shared(cols, i)
        same[down] = across
        snap, series = snap_distance(state.nngp.dtype), entrywise.arccos_series(nngp.dtype)
        compiled.threads()
        entrywise.rectify(
            nngp, ntk, coefficients, *stds, same, self.layers[i].rectifier, snap, series
        )

    def _variances(self, own: Tensor, i: int, rows: Field, cols: Field) -> tuple[Tensor, Tensor]:
        """A node's correlation with itself must then be set to 1, however each was rounded."""
        if rows is cols:
            self.variances.record(i, rows.nodes[i], own)
            return own, own
        return self.variances.lookup(i, rows.nodes[i]), self.variances.lookup(i, cols.nodes[i])
