"""The leading linear layers, whose kernels stay in factored form.

Up to the first activation both kernels are ``α F Fᵀ + Σ β u uᵀ``, where ``F`` are the aggregated
features and each ``u`` is an aggregated vector of ones that came from a bias. Any block follows
from these factors directly, with no block of the layers before.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from gnn_limits.graph.graph import Graph
from gnn_limits.layers.base import Layer, Side, State
from gnn_limits.primitives.sparse import Sparse, sandwich
from gnn_limits.primitives.strips import stripwise


class _Factor(NamedTuple):
    from_bias: bool
    hops: tuple[Sparse, ...] = ()


@dataclass(frozen=True)
class _Factored:
    """A weighted sum of Gram matrices, with the arithmetic that linear layers' rules use."""

    weights: dict[_Factor, float]

    def __mul__(self, scale: float) -> _Factored:
        return _Factored({factor: weight * scale for factor, weight in self.weights.items()})

    def __add__(self, other: _Factored | float) -> _Factored:
        added = other.weights if isinstance(other, _Factored) else {_Factor(True): other}
        return _Factored(self.weights | {f: self.weights.get(f, 0) + w for f, w in added.items()})


@sandwich.register(_Factored)
def _(matrix: _Factored, left: Sparse, right: Sparse, overwrite: bool = False) -> _Factored:
    return _Factored({f._replace(hops=(*f.hops, left)): w for f, w in matrix.weights.items()})


class FirstLayers:
    """Blocks and diagonals of the state after ``layers``, all of which are linear."""

    def __init__(self, layers: Sequence[Layer], graph: Graph, with_ntk: bool) -> None:
        start = [_Factored({_Factor(False): 1 / graph.features.width}), _Factored({})]
        state = State(*cast(list[Tensor], start[: 1 + with_ntk]))
        for layer in layers:
            side = Side(graph.topology.operator(layer.operator) if layer.operator else None)
            state = layer.limit(state, side, side)
        kernels = [cast(_Factored, kernel).weights for kernel in state.present]

        main, *biases = kernels[0]
        like = graph.features.like
        self.features = replace(graph.features, hops=main.hops)
        self._scales = [kernel.get(main, 0.0) for kernel in kernels]
        self._ones = like.new_ones(len(graph), len(biases))
        self._bias_scales = like.new_zeros(len(kernels), len(biases))
        for column, factor in enumerate(biases):
            for hop in factor.hops:
                self._ones[:, column, None] = hop @ self._ones[:, column, None]
            for row, kernel in enumerate(kernels):
                self._bias_scales[row, column] = kernel[factor]

    def diagonal(self, nodes: np.ndarray) -> State:
        norms, squares = self.features.squared_norms(nodes), self._ones[nodes].square()
        pairs = zip(self._scales, self._bias_scales, strict=True)
        return State(*(norms * scale + squares @ biases for scale, biases in pairs))

    def block(self, rows: np.ndarray, cols: np.ndarray) -> State:
        col_ones = self._ones[cols].T

        def scaled(gram: Tensor, row_ones: Tensor) -> list[Tensor]:
            kernels = [gram * scale for scale in self._scales]
            if not len(col_ones):
                return kernels
            pairs = zip(kernels, self._bias_scales, strict=True)
            return [torch.addmm(kernel, row_ones * biases, col_ones) for kernel, biases in pairs]

        gram = self.features.gram(rows, cols)
        return State(*stripwise(scaled, gram, self._ones[rows], overwrite=True))
