"""Kernels between pairs of nodes. ``docs/formulas.md`` derives those of a product decoder."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.engine.kernels import Kernels
from gnn_limits.engine.limit import KINDS, LimitKernel
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.pair_set import PairSet
from gnn_limits.primitives.row_tiles import even_slices
from gnn_limits.primitives.sparse import Sparse

PAIR_TABLE = frozenset({"pair table"})  # what a network reads that is no encoder of nodes
_TILE = 1024  # pairs
_DECODING = 400  # operations of a matrix product that take as long as one decoded entry


@dataclass(frozen=True)
class PairKernel(LimitKernel):
    """The ``LimitKernel`` between the pairs of a ``PairSet``.

    A summand of ``layers`` that reads ``PAIR_TABLE`` is a network on each pair's own features. Any
    other is an encoder of nodes, under a product decoder of its own.
    """

    graph: Any

    def __post_init__(self) -> None:
        self._summands(self.layers)  # which checks them

    @property
    def node_graph(self) -> Graph:
        return self.graph.nodes

    @property
    def unit(self) -> str:
        return "pair"

    def _summands(self, layers: Any) -> list[tuple[float, "LimitKernel | _Decoded"]]:
        found: list[tuple[float, LimitKernel | _Decoded]] = []
        for weight, term in layers.scaled_terms():
            if term.reads >= PAIR_TABLE:
                kernel = LimitKernel(term, self.graph.table, self.kind, self.max_memory)
                found.append((weight, kernel))
            else:
                kind = self.kind if self.kind == "nngp" else None  # the NTK needs both
                encoder = LimitKernel(term, self.graph.nodes, kind, self.max_memory)
                found.append((weight, _Decoded.checked(encoder, self.graph)))
        return found

    def compute(
        self, rows: np.ndarray, cols: np.ndarray | None, architectures: Sequence[Any] = ()
    ) -> list[Kernels]:
        self._require([len(ids) for ids in (rows, cols) if ids is not None], count=3)
        results = []
        for layers in architectures or [self.layers]:
            totals: dict[str, Any] = dict.fromkeys([self.kind] if self.kind else KINDS, 0)
            for weight, summand in self._summands(layers):
                own = summand.compute(rows, cols)[0]._asdict()
                totals = {kind: total + weight * own[kind] for kind, total in totals.items()}
            results.append(self._named(list(totals.values())))
        return results

    def matmul(self, rows: np.ndarray, cols: np.ndarray, weights: Tensor) -> Tensor:
        products = [w * own.matmul(rows, cols, weights) for w, own in self._summands(self.layers)]
        return sum(products[1:], products[0])

    def cost(self, rows: np.ndarray, cols: np.ndarray) -> float:
        return sum(own.cost(rows, cols) for _, own in self._summands(self.layers))


class _Entries(NamedTuple):
    """Entries of the encoder's NNGP, and of its NTK if that is needed."""

    nngp: Any
    ntk: Any

    def at(self, *index: Any) -> "_Entries":
        return _Entries(self.nngp[index], None if self.ntk is None else self.ntk[index])


@dataclass(frozen=True)
class _Decoded:
    """An encoder's kernels under a product decoder, with the methods of a ``LimitKernel``.

    For embeddings ``z``, the decoder is a dense layer on ``z_a ⊙ z_b``. For directed pairs, it adds
    one on ``u_a ⊙ v_b``, where ``u`` and ``v`` are further channels of the encoder.
    """

    encoder: LimitKernel
    pairs: PairSet

    @classmethod
    def checked(cls, encoder: LimitKernel, pairs: PairSet) -> "_Decoded":
        if not encoder.layers.check_limit().is_gaussian:
            raise ValueError(
                "A product decoder needs embeddings that are Gaussian in the limit, and this "
                "architecture ends in an activation. End it with layers.Dense()."
            )
        return cls(encoder, pairs)

    def compute(self, rows: np.ndarray, cols: np.ndarray | None) -> list[Kernels]:
        if cols is None:
            ends, own = self.pairs.ends[:, rows], self._between_ends(rows)
            aa, bb = (_Entries(*self.encoder.compute(nodes, None)[0]) for nodes in ends)
            return [self._decoded((own, own), (aa, bb), (own, own))]
        tiles = list(zip(*self._tiles(rows, cols), strict=True))
        return [Kernels(*(None if own[0] is None else torch.cat(own) for own in tiles))]

    def matmul(self, rows: np.ndarray, cols: np.ndarray, weights: Tensor) -> Tensor:
        """A column of weights is a sparse matrix ``W`` on the nodes, and the sums are ``K W K``."""
        nodes, (c, d) = np.unique_inverse(self.pairs.ends[:, cols])
        matrices = []
        for column in weights.T.double().numpy(force=True):
            forwards = sp.csr_array((column, (c, d)), (len(nodes), len(nodes)))
            matrices.append(Sparse(((1 + self.pairs.is_directed) * forwards + forwards.T).T))
        within = self._between_ends(cols).nngp @ weights.to(self.encoder.like)
        products = self._between_ends(rows).nngp[:, None] * within
        for tile in self._with_few_nodes(rows, slice(0, len(rows))):
            own, (a, b) = np.unique_inverse(self.pairs.ends[:, rows[tile]])
            firsts, a = np.unique_inverse(a)
            nngp, ntk = _Entries(*self.encoder.compute(own, nodes)[0])
            terms = [(nngp, nngp)] if ntk is None else [(nngp, nngp + ntk), (ntk, nngp)]
            for (k, matrix), (left, right) in itertools.product(enumerate(matrices), terms):
                products[tile, k] += (matrix.mix(left[firsts], 1) @ right.T)[a, b]
        return products

    def cost(self, rows: np.ndarray, cols: np.ndarray) -> float:
        if not (len(rows) and len(cols)):
            return 0.0
        tile, ends = rows[:_TILE], self.pairs.ends
        each = self.encoder.cost(ends[:, tile].ravel(), ends[:, cols].ravel()) / len(tile)
        return len(rows) * (each + _DECODING * len(cols))

    def _with_few_nodes(self, rows: np.ndarray, tile: slice) -> Iterator[slice]:
        """Halves of a tile of the rows, until each has few enough distinct nodes."""
        ends = self.pairs.ends[:, rows[tile]]
        if len(np.unique(ends[0])) <= _TILE // 2 and len(np.unique(ends)) <= 4 * _TILE:
            yield tile
            return
        middle = (tile.start + tile.stop) // 2
        yield from self._with_few_nodes(rows, slice(tile.start, middle))
        yield from self._with_few_nodes(rows, slice(middle, tile.stop))

    def _tiles(self, rows: np.ndarray, cols: np.ndarray) -> Iterator[Kernels]:
        """The block, some rows at a time."""
        own_of_rows, own_of_cols = self._between_ends(rows), self._between_ends(cols)
        for tile in even_slices(len(rows), _TILE) or [slice(0)]:
            entries, (a, b), (c, d) = self._node_block(
                self.pairs.ends[:, rows[tile]], self.pairs.ends[:, cols]
            )
            with_c, with_d = entries.at(slice(None), c), entries.at(slice(None), d)
            within = own_of_rows.at(tile, None), own_of_cols
            yield self._decoded(within, (with_c.at(a), with_d.at(b)), (with_d.at(a), with_c.at(b)))

    def _between_ends(self, ids: np.ndarray) -> _Entries:
        """The entry between the two nodes of each pair."""
        found = []
        for tile in self._with_few_nodes(ids, slice(0, len(ids))):
            entries, a, b = self._node_block(*self.pairs.ends[:, ids[tile]])
            found.append(entries.at(a, b))
        nngps, ntks = zip(*found, strict=True)
        return _Entries(torch.cat(nngps), None if ntks[0] is None else torch.cat(ntks))

    def _node_block(self, rows: np.ndarray, cols: np.ndarray) -> tuple[_Entries, Tensor, Tensor]:
        """The block of the distinct nodes, and the row or column of each one that was given."""
        (rows, row_places), (cols, col_places) = map(np.unique_inverse, (rows, cols))
        entries = _Entries(*self.encoder.compute(rows, cols)[0])
        return entries, torch.from_numpy(row_places), torch.from_numpy(col_places)

    def _decoded(self, *factors: tuple[_Entries, _Entries]) -> Kernels:
        """``K_ab K_cd + K_ac K_bd + K_ad K_bc`` from those factors, and the product rule's NTK."""
        counts = 1, 1 + self.pairs.is_directed, 1
        nngp: Any = 0
        for count, (left, right) in zip(counts, factors, strict=True):
            nngp = nngp + count * left.nngp * right.nngp
        if self.encoder.kind == "nngp":
            return Kernels(nngp, None)
        ntk = nngp.clone()  # the decoder's own weights
        for count, (left, right) in zip(counts[1:], factors[1:], strict=True):
            ntk.addcmul_(left.ntk, right.nngp, value=count)
            ntk.addcmul_(left.nngp, right.ntk, value=count)
        return Kernels(nngp, ntk)
