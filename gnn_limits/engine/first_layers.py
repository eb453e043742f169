"""The leading linear layers, whose kernels stay in factored form.

Up to the first activation both kernels are ``Σ α F Fᵀ + Σ β u uᵀ``, where each ``F`` are aggregated
features and each ``u`` is an aggregated vector of ones that came from a bias. Any block follows
from these factors directly, with no block of the layers before.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gnn_limits.engine.linear_map import BIAS, NNGP, LinearMap, Term
from gnn_limits.graph.features import Features
from gnn_limits.graph.graph import Graph
from gnn_limits.layers.base import Layer, State
from gnn_limits.primitives.dispatch import empty
from gnn_limits.primitives.row_tiles import map_rows
from gnn_limits.primitives.sparse import Sparse


class FirstLayers:
    """Blocks and diagonals of the state after ``layers``, all of which are linear.

    Args:
        factors: Of the NNGP and the NTK before the layers, in place of the graph's features.
    """

    def __init__(
        self, layers: Sequence[Layer], graph: Graph, with_ntk: bool, factors: State | None = None
    ) -> None:
        like = graph.features.like
        start = LinearMap(({Term(NNGP): 1 / graph.features.width}, {})[: 1 + with_ntk])
        sources = {NNGP: graph.features}
        if factors is not None:
            start = LinearMap.identity(1 + with_ntk)
            sources = {i: Features(factor, like) for i, factor in enumerate(factors.present)}
        self.map, self.factors = start.then(layers), {}
        for term in self.map.terms:
            ones = Features(like.new_ones(1, 1).expand(len(graph), 1), like)
            hops = tuple(graph.topology.operator(layers[i].operator) for i in term.hops)
            self.factors[term] = replace(sources.get(term.source, ones), hops=hops)
        self._columns: tuple[np.ndarray | None, dict[Term, Features]] = None, {}

    def diagonal(self, nodes: np.ndarray) -> State:
        return self._combined({t: f.squared_norms(nodes) for t, f in self.factors.items()})

    def squares(self, nodes: np.ndarray) -> State:
        """For each row of ``nodes`` its symmetric block. This multiplies the features out."""
        distinct, inverse = np.unique(nodes, return_inverse=True)
        index = torch.from_numpy(inverse.reshape(nodes.shape))
        rows = {term: f.select(distinct).dense()[index] for term, f in self.factors.items()}
        return self._combined({term: part @ part.mT for term, part in rows.items()})

    def pooled(self, rows: dict[Term, Tensor], cols: dict[Term, Tensor]) -> State:
        """The block between two sets of ``sums``."""
        return self._combined({term: rows[term] @ cols[term].T for term in self.factors})

    def sums(self, nodes: np.ndarray, pool: Sparse) -> dict[Term, Tensor]:
        return {term: f.select(nodes).aggregated(pool).dense() for term, f in self.factors.items()}

    def _combined(self, parts: dict[Term, Tensor]) -> State:
        zero = torch.zeros_like(next(iter(parts.values())))
        return State(*(sum((parts[t] * w for t, w in k.items()), zero) for k in self.map.kernels))

    def block(self, rows: np.ndarray, cols: np.ndarray) -> tuple[State, LinearMap]:
        """A state, and the map without hops that is yet to be applied to it."""
        if self._columns[0] is not cols:  # the strips of one block share their columns
            self._columns = cols, {term: f.select(cols) for term, f in self.factors.items()}
        right = self._columns[1]
        left = right if rows is cols else {t: f.select(rows) for t, f in self.factors.items()}
        main = [term for term in self.factors if term.source != BIAS]
        grams = [left[term].gram(right[term]) for term in main]
        biases = [term for term in self.factors if term.source == BIAS]

        if len(main) == 1 and not any(term.hops for term in biases):
            flat = (
                {Term(BIAS if t in biases else NNGP): w for t, w in k.items()}
                for k in self.map.kernels
            )
            unset = [empty(grams[0].shape, grams[0]) for _ in self.map.kernels[1:]]
            return State(grams[0], *unset), LinearMap(tuple(flat))

        col_ones = [right[term].dense()[:, 0] for term in biases]

        def combined(*strips: Tensor) -> Sequence[Tensor]:
            outer = (
                ones * other for ones, other in zip(strips[len(main) :], col_ones, strict=True)
            )
            parts = dict(zip(main + biases, [*strips[: len(main)], *outer], strict=True))
            return self._combined(parts).present

        row_ones = [left[term].dense() for term in biases]
        state = State(*map_rows(combined, *grams, *row_ones, overwrite=True))
        return state, LinearMap.identity(len(state.present))
