"""The memory and the time that a block takes when it is held whole."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from torch import Tensor

from gnn_limits import memory
from gnn_limits.engine.field import Field
from gnn_limits.graph.graph import Graph
from gnn_limits.layers.base import Layer
from gnn_limits.primitives.dispatch import can_compile, needs_grad
from gnn_limits.primitives.sparse import Sparse

CALL_ENTRIES = 300_000  # the fixed cost of computing a block, in entries
_PASS = 40  # a layer's pass over one float32 entry, in the operations of a matrix product


@dataclass(frozen=True)
class Budget:
    """The working memory that one block may take.

    Attributes:
        limit: In bytes.
        entry: Bytes per entry of a block, all its kernels together.
        node: Bytes per node of a field, for its features.
        in_place: Whether blocks are overwritten where their shape allows.
        learning: Whether autograd keeps what every layer made, and every tile.
    """

    limit: int
    entry: int
    node: int
    in_place: bool
    learning: bool

    @classmethod
    def of(
        cls,
        layers: Sequence[Layer],
        graph: Graph,
        with_ntk: bool,
        max_memory: float | str | None,
        rank: int = 0,
    ) -> Budget:
        """``rank`` is the width of the factors that stand in for the features, if any do."""
        like = graph.features.like
        free = memory.available(like.device)
        limit = free if max_memory is None else min(memory.parse_size(max_memory), free)
        values = [graph.features.x, *(value for layer in layers for value in vars(layer).values())]
        learning = needs_grad(*cast(list[Tensor], values))
        entry = like.element_size() * (1 + with_ntk) * (2 + len(layers) if learning else 1)
        dense_width = 0 if isinstance(graph.features.x, Sparse) else graph.features.width
        node = 2 * (rank * (1 + with_ntk) or dense_width) * like.element_size()
        return cls(limit, entry, node, can_compile(like) and not learning, learning)

    def needed(self, rows: Field, cols: Field) -> int:
        """An estimate of the peak memory of the block ``rows × cols``."""
        sizes = [(len(r), len(c)) for r, c in zip(rows.nodes, cols.nodes, strict=True)]
        if rows is not cols and any(layer.needs_square for layer in rows.layers):
            sizes = [(min(r + c, rows.topology.weights.shape[0]),) * 2 for r, c in sizes]
        peak = math.prod(sizes[0]) * (1 if rows is cols else 2)
        for layer, (before, after) in zip(rows.layers, itertools.pairwise(sizes), strict=True):
            copies = 0 if self.in_place and before == after else 2 * before[0] * after[1]
            peak = max(peak, (1 + layer.workspace) * math.prod(before) + copies)
        return self.entry * peak + self.node * sum(sizes[0])

    def fits(self, rows: Field, cols: Field) -> bool:
        return self.needed(rows, cols) <= self.limit

    def refuse(self, what: str, needed: float, remedy: str) -> MemoryError:
        sizes = map(memory.format_size, (needed, self.limit))
        return MemoryError("{} {}, but the budget is {}. {}".format(what, *sizes, remedy))

    def operations(self, rows: Field, cols: Field) -> float:
        """A rough measure of the time of that block, as ``progress.job`` takes it."""
        first = (rows.size * cols.size + CALL_ENTRIES) * (self.node / 4 + 4 * _PASS)
        rest = 0.0
        for i, layer in enumerate(rows.layers):
            entries, adjacency = len(rows.nodes[i]) * len(cols.nodes[i]), rows.adjacencies[i]
            hops = 0 if adjacency is None else 2 * (1 + layer.workspace)
            rest += entries * (hops + layer.reads_variances) * _PASS * self.entry / 4
        return first + rest
