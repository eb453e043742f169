"""Cutting a request into tiles whose receptive fields fit a memory budget."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gnn_limits.engine.field import Field
from gnn_limits.memory import format_size

_CALL_COST = 100_000  # the fixed cost of computing a block, in entries
_MOST_TILES = 200_000


class Tile(NamedTuple):
    rows: Field
    cols: Field
    top: int
    left: int


@dataclass(frozen=True)
class Budget:
    """The working memory that one block may take.

    Attributes:
        limit: In bytes.
        entry: Bytes per entry of a block, all its kernels together.
        node: Bytes per node of a field, for its features.
        in_place: Whether blocks are overwritten where their shape allows.
    """

    limit: int
    entry: int
    node: int
    in_place: bool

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

    def tiles(self, rows: Field, cols: Field) -> list[Tile]:
        """Tiles that cover the block. Of a symmetric one, they cover the upper triangle."""
        tiles = list(itertools.islice(self._bisect(Tile(rows, cols, 0, 0)), _MOST_TILES + 1))
        if len(tiles) > _MOST_TILES:
            raise MemoryError(
                f"Within {format_size(self.limit)} this block falls into more than "
                f"{_MOST_TILES:,} tiles. Raise max_memory, or ask for fewer nodes."
            )
        return tiles

    def _bisect(self, tile: Tile) -> Iterator[Tile]:
        rows, cols, top, left = tile
        if self.fits(rows, cols):
            yield tile
            return
        if len(rows.outputs) == len(cols.outputs) == 1:
            raise MemoryError(
                f"The kernel between nodes {rows.outputs[0]} and {cols.outputs[0]}, whose "
                f"receptive fields hold {rows.size:,} and {cols.size:,} nodes, needs "
                f"{format_size(self.needed(rows, cols))}, but the budget is "
                f"{format_size(self.limit)}. Raise max_memory, or use float32 or fewer layers."
            )
        if rows is cols:
            a, b = rows.halves
            step = top + len(a.outputs)
            parts = [Tile(a, a, top, top), Tile(a, b, top, step), Tile(b, b, step, step)]
        elif len(cols.outputs) == 1 or (rows.size >= cols.size and len(rows.outputs) > 1):
            a, b = rows.halves
            parts = [Tile(a, cols, top, left), Tile(b, cols, top + len(a.outputs), left)]
        else:
            a, b = cols.halves
            parts = [Tile(rows, a, top, left), Tile(rows, b, top, left + len(a.outputs))]
        for part in parts:
            yield from self._bisect(part)

    def diagonal_chunks(self, whole: Field) -> Iterator[Field]:
        """Runs of outputs whose square blocks give the diagonal at the least cost.

        Short runs win on a sparse graph. On a dense one each would reach most nodes, and a single
        block is cheaper.
        """
        nodes = whole.outputs
        best, least = 1, whole.size**2 if self.fits(whole, whole) else math.inf
        count = 4
        while count <= len(nodes) and count * _CALL_COST < least:
            length = len(nodes) // count
            samples = [whole.of(nodes[i * length :][:length]) for i in (0, count // 2, count - 1)]
            cost = count * (np.mean([sample.size**2 for sample in samples]) + _CALL_COST)
            if cost < least:
                best, least = count, cost
            count *= 4
        for chunk in map(whole.of, np.array_split(nodes, best)) if best > 1 else [whole]:
            yield from self._fitting(chunk)

    def _fitting(self, field: Field) -> Iterator[Field]:
        if len(field.outputs) == 1 or self.fits(field, field):
            yield self.tiles(field, field)[0].rows
        else:
            for half in field.halves:
                yield from self._fitting(half)
