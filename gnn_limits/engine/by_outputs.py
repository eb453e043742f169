"""A block in tiles of its outputs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from torch import Tensor

from gnn_limits.engine.field import Field
from gnn_limits.engine.plan import (
    STRIP_ENTRIES,
    Order,
    Pieces,
    Plan,
    Planner,
    runs,
)
from gnn_limits.graph.adjacency import localised
from gnn_limits.layers.base import Side, State
from gnn_limits.primitives.dispatch import empty
from gnn_limits.primitives.sparse import Sparse
from gnn_limits.progress import Tracker


class _Run(NamedTuple):
    """Some outputs, the part of their ``edges`` that is taken, and the nodes that this reads."""

    outputs: slice
    edges: sp.csr_array | None
    inputs: np.ndarray
    adjacency: Sparse | None = None


class ByOutputs(Pieces):
    """Tiles of the outputs. Under attention, an output whose edges were cut is in several."""

    def __init__(self, order: Order, planner: Planner) -> None:
        super().__init__(order, planner)
        rows, cols, self.last = order.rows, order.cols, order.rows.last_hop
        if self.last is None:  # a tile goes straight to its place
            self.held, entries = 0, rows.size * cols.size // max(2, 4 * order.workers)
            entries = max(min(entries, STRIP_ENTRIES, order.share(1)[1]), 1)
        else:
            layer = rows.layers[self.last]
            self.held, entries = order.share((3 + layer.workspace) * (1 + 3 * layer.needs_square))
        across = min(len(cols.nodes[self.last or 0]), math.isqrt(entries))
        down = min(entries // across, len(rows.nodes[self.last or 0]) // (order.workers or 1))
        if self.last is not None and rows.layers[self.last].needs_square:
            down = across = math.isqrt(entries)
        self.tiles = list(self._cut(rows, down)), list(self._cut(cols, across))
        self.count = math.prod(map(len, self.tiles))
        self.operations = self.size = 0
        if self.count:
            sample = self._below(*(side[len(side) // 2].inputs for side in self.tiles))
            self.operations = self.count * sample.operations * (1 if self.last is None else 3)
            self.size = sample.size + self.held

    def _cut(self, field: Field, most: int) -> Iterator[_Run]:
        if self.last is None:
            yield from (_Run(run, None, field.outputs[run]) for run in runs(field.size, most))
            return
        edges = field.topology.operator(field.layers[self.last].operator).csr[field.outputs]
        spans = [(0, edges.nnz)] if edges.nnz else []
        while spans:
            start, stop = spans.pop()
            first, last = np.searchsorted(edges.indptr, [start, stop - 1], "right") - 1
            starts = edges.indptr[first : last + 2].clip(start, stop) - start
            entries = edges.data[start:stop], edges.indices[start:stop], starts
            part, outputs = (
                sp.csr_array(entries, (len(starts) - 1, edges.shape[1])),
                slice(first, last + 1),
            )
            adjacency, inputs = localised(part, field.outputs[outputs])
            if len(inputs) <= most or stop - start == 1:
                yield _Run(outputs, part, inputs, adjacency)
            else:
                spans += [((start + stop) // 2, stop), (start, (start + stop) // 2)]

    def _below(self, rows: np.ndarray, cols: np.ndarray) -> Plan:
        down = self.order.evaluator.field(rows, len(self.order.rows.layers[: self.last]))
        return self.planner(
            self.order.below(down, down if rows is cols else down.of(cols), self.held)
        )

    def _tile(self, index: int) -> tuple[_Run, _Run]:
        down, across = divmod(index, len(self.tiles[1]))
        return self.tiles[0][down], self.tiles[1][across]

    def piece(self, index: int) -> list[Tensor]:
        order, (rows, cols) = self.order, self._tile(index)
        if self.last is None:
            return self._selected(self._below(rows.inputs, cols.inputs).run())
        layer, variances = order.rows.layers[self.last], order.evaluator.variances
        if layer.needs_square:
            outputs = order.rows.outputs[rows.outputs], order.cols.outputs[cols.outputs]
            adjacency, inputs = localised(
                sp.vstack([rows.edges, cols.edges]), np.concatenate(outputs)
            )
            distinct, i = np.unique(inputs, return_inverse=True)
            state = State(*self._below(distinct, distinct).run()).map(lambda k: k[i][:, i])
            side, cut = Side(adjacency, state.nngp.diagonal().clone()), len(outputs[0])
            return [kernel[:cut, cut:] for kernel in layer.limit(state, side, side).present]
        state = State(*self._below(rows.inputs, cols.inputs).run())
        sides = (
            Side(
                run.adjacency,
                variances.lookup(self.last, run.inputs) if layer.reads_variances else None,
            )
            for run in (rows, cols)
        )
        return list(layer.limit(state, *sides).present)

    def run(self, track: Tracker | None = None) -> list[Tensor]:
        order = self.order
        shape, like = (
            (len(order.rows.outputs), len(order.cols.outputs)),
            order.evaluator.graph.features.like,
        )
        count = 1 if self.last is None and order.last_only else 1 + order.evaluator.with_ntk
        out = [empty(shape, like).zero_() for _ in range(count)]
        for index, parts in enumerate(self._pieces(track)):
            rows, cols = self._tile(index)
            for kernel, part in zip(out, parts, strict=True):
                kernel[rows.outputs, cols.outputs] += part
        if self.last is None:
            return out
        return self._selected(order.finished(out, range(self.last + 1, len(order.rows.layers))))
