"""Kernels between whole graphs: node blocks between groups of graphs, pooled as they come."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_limits import cluster, progress
from gnn_limits.checks import check_choice
from gnn_limits.engine.blocks import Blocks
from gnn_limits.engine.budget import Budget
from gnn_limits.engine.chains import Family, families
from gnn_limits.engine.evaluator import Evaluator
from gnn_limits.engine.field import Field
from gnn_limits.engine.linear_map import LinearMap
from gnn_limits.engine.request import Kernels, Size, check_range, checked_size, distinct
from gnn_limits.graph.graph_set import POOLINGS, GraphSet
from gnn_limits.layers.base import Layer
from gnn_limits.primitives.sparse import Sparse, sandwich

TILE_BYTES = 28 * 2**20  # of a block between two groups: about a CPU's last cache


class _Group(NamedTuple):
    """A run of the requested graphs, their nodes, and the matrix that pools those."""

    place: slice
    field: Field
    pool: Sparse
    mass: Tensor


@dataclass
class _Tiles:
    """The tiles of one family. Without ``cols``, only those on the diagonal."""

    family: Family
    budget: Budget
    rows: np.ndarray
    cols: np.ndarray | None
    pooling: str
    with_ntk: bool

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def prepare(self, graphs: GraphSet) -> None:
        self.evaluator = Evaluator(self.family.trunk, graphs.union, self.with_ntk)
        self.symmetric = self.cols is None or np.array_equal(self.rows, self.cols)
        self.down = self._groups(graphs, self.rows)
        self.across = self.down if self.symmetric else self._groups(graphs, self.cols)
        self._known: set[int] = set()
        self._sums: dict[int, Any] = {}

    def _groups(self, graphs: GraphSet, ids: Any) -> list[_Group]:
        like = graphs.union.features.like
        tile = min(TILE_BYTES * (1 if like.is_cpu else 64), self.budget.limit // 16)
        most = math.isqrt(tile // self.budget.entry) // (1 + 2 * (self.cols is None))
        cuts, size = [0], 0
        for i, count in enumerate(np.diff(graphs.starts)[ids].tolist()):
            if size and size + count > most:
                cuts.append(i)
                size = 0
            size += count
        groups = []
        for place in itertools.starmap(slice, itertools.pairwise([*cuts, len(ids)])):
            nodes, pool = graphs.pool(ids[place], self.pooling)
            mass = torch.from_numpy(pool.sum(axis=1)).to(like)
            groups.append(_Group(place, self.evaluator.field(nodes), Sparse(pool), mass))
        return groups

    def partners(self, index: int) -> list[_Group]:
        if self.cols is None:
            return [self.down[index]]
        return self.across[: index + 1] if self.symmetric else self.across

    def tile(self, rows: _Group, cols: _Group) -> dict[int, Tensor]:
        """Both kernels, stacked, for each architecture that has chains in the family."""
        parts: list[tuple[int, list[Tensor]]] = []
        ones = torch.outer(rows.mass, cols.mass)
        if not self.evaluator.layers:  # the factors can be pooled, and no node block is needed
            for group in (rows, cols):
                if id(group) not in self._sums:
                    self._sums[id(group)] = self.evaluator.first.sums(
                        group.field.outputs, group.pool
                    )
            state = self.evaluator.first.pooled(self._sums[id(rows)], self._sums[id(cols)])
            for owner, chain, length in self.family.members:
                last = LinearMap.identity(len(state.present)).then(chain[length:])
                parts.append((owner, last.of(*state.present, ones=ones)))
        elif self.budget.fits(rows.field, cols.field):
            for group in (rows, cols):
                if rows is not cols and id(group) not in self._known:
                    Blocks(self.evaluator, self.budget).learn_variances(group.field, group.field)
                    self._known.add(id(group))
            for state, leaving in self.family.states(self.evaluator, rows.field, cols.field):
                pooled = [sandwich(kernel, rows.pool, cols.pool) for kernel in state.present]
                parts += [(owner, last.of(*pooled, ones=ones)) for owner, last in leaving]
        else:  # a graph so large that its nodes are streamed
            weights = torch.from_numpy(cols.pool.csr.T.toarray()).to(cols.mass)
            for owner, chain, _ in self.family.members:
                evaluator = Evaluator(chain, self.evaluator.graph, self.with_ntk)
                down, across = (evaluator.field(group.field.outputs) for group in (rows, cols))
                kernels = Blocks(evaluator, self.budget).block(down, across, weights=weights)
                parts.append((owner, [rows.pool @ kernel for kernel in kernels]))
        sums: dict[int, Any] = {}
        for owner, kernels in parts:
            sums[owner] = sums.get(owner, 0) + torch.stack(kernels)
        return sums


def _strip(graphs: GraphSet, tiles: _Tiles, index: int) -> tuple[dict[int, Tensor], bool]:
    if not hasattr(tiles, "evaluator"):
        tiles.prepare(graphs)
    parts = [tiles.tile(tiles.down[index], other) for other in tiles.partners(index)]
    strip = {owner: torch.cat([part[owner] for part in parts], dim=2) for owner in parts[0]}
    return strip, tiles.evaluator.variances.faded


def pooled_kernels(
    architectures: Sequence[Sequence[Layer]],
    graphs: GraphSet,
    rows: np.ndarray,
    cols: np.ndarray | None,
    pooling: str,
    kind: str | None = None,
    max_memory: Size = None,
) -> list[Kernels]:
    """For each architecture, the block ``rows × cols`` of graph ids, or the diagonal."""
    check_choice("pooling", pooling, POOLINGS)
    like, with_ntk, faded = graphs.union.features.like, kind != "nngp", False
    checked_size(architectures, kind, [len(ids) for ids in (rows, cols) if ids is not None], like)
    rows, row_order = distinct(rows)
    cols, col_order = (None, None) if cols is None else distinct(cols)
    shape = [len(ids) for ids in (rows, cols) if ids is not None]
    first = int(kind == "ntk")
    totals = [like.new_zeros(1 if kind else 2, *shape) for _ in architectures]
    if 0 in shape:
        return [Kernels.of(list(total), kind) for total in totals]

    for family in families(architectures):
        longest = max((member.chain for member in family.members), key=len)
        budget = Budget.of(longest, graphs.union, with_ntk, max_memory)
        tiles = _Tiles(family, budget, rows, cols, pooling, with_ntk)
        tiles.prepare(graphs)
        count, (ours, theirs) = len(tiles.down), (g[0].field for g in (tiles.down, tiles.across))
        entries = sum(
            group.field.size * sum(other.field.size for other in tiles.partners(i))
            for i, group in enumerate(tiles.down)
        )
        if budget.learning and entries * budget.entry > budget.limit:
            remedy = "Ask for fewer graphs at a time."
            raise budget.refuse("Gradients of this block need", entries * budget.entry, remedy)
        entries *= bool(tiles.evaluator.layers)
        operations = entries / (ours.size * theirs.size) * budget.operations(ours, theirs)
        size = budget.needed(ours, theirs) + sum(total.nbytes for total in totals)
        what = f"the kernel on {' × '.join(f'{n:,}' for n in shape)} graphs"
        # Long and short strips take turns, so that the bar moves evenly.
        order = [i // 2 if i % 2 else count - 1 - i // 2 for i in range(count)]
        with progress.job(what, operations, size) as track:
            strips: Iterable[Any] = (_strip(graphs, tiles, index) for index in order)
            strips = strips if budget.learning else cluster.spread(_strip, graphs, tiles, order)
            for (strip, weak), index in zip(track(strips, count), order, strict=True):
                place, faded = tiles.down[index].place, faded or weak
                for owner, part in strip.items():
                    part, total = part[first:], totals[owner]
                    if cols is None:
                        total[:, place] += part.diagonal(dim1=1, dim2=2)
                    else:
                        total[:, place, : part.shape[2]] += part
                    if cols is not None and tiles.symmetric:
                        total[:, : place.start, place] += part[:, :, : place.start].mT

    results = []
    for total in totals:
        kernels = [k[row_order] if cols is None else k[row_order][:, col_order] for k in total]
        check_range(kernels, faded, symmetric=False)
        results.append(Kernels.of(kernels, kind))
    return results
