"""What consecutive linear layers do to the kernels, found by running their rules on symbols.

Each kernel after such layers is a weighted sum of terms ``P M Pᵀ``. ``M`` is the NNGP or the NTK
before them, or all ones for a bias, and ``P`` is the product of some of their adjacencies.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from gnn_limits.layers.base import Layer, Side, State
from gnn_limits.primitives import compiled, entrywise
from gnn_limits.primitives.dispatch import can_compile, needs_grad
from gnn_limits.primitives.row_tiles import map_rows
from gnn_limits.primitives.sparse import corner, sandwich

NNGP, NTK, BIAS = range(3)


class Term(NamedTuple):
    """``source`` is ``NNGP``, ``NTK`` or ``BIAS``, and ``hops`` are the indices of layers."""

    source: int
    hops: tuple[int, ...] = ()


Weights = dict[Term, float]


@dataclass(frozen=True)
class _Sum:
    """A weighted sum of terms, with the arithmetic that linear layers' rules use."""

    weights: Weights

    def __mul__(self, scale: float) -> _Sum:
        return _Sum({term: weight * scale for term, weight in self.weights.items()})

    def __add__(self, other: _Sum | float) -> _Sum:
        added = other.weights if isinstance(other, _Sum) else {Term(BIAS): other}
        return _Sum(self.weights | {t: self.weights.get(t, 0) + w for t, w in added.items()})


@sandwich.register(_Sum)
def _(matrix: _Sum, left: int, right: int, overwrite: bool = False) -> _Sum:
    return _Sum({t._replace(hops=(*t.hops, left)): w for t, w in matrix.weights.items()})


@corner.register(_Sum)
def _(matrix: _Sum, left: int, right: int) -> _Sum:
    return matrix


@dataclass(frozen=True)
class LinearMap:
    """``kernels`` holds the weights of the terms of the NNGP and, if there is one, of the NTK."""

    kernels: tuple[Weights, ...]

    @classmethod
    def identity(cls, count: int) -> LinearMap:
        return cls(tuple({Term(source): 1.0} for source in range(count)))

    def then(self, layers: Sequence[Layer], first: int = 0) -> LinearMap:
        """This map followed by ``layers``, whose indices count from ``first``."""
        state = State(*cast(list[Tensor], list(map(_Sum, self.kernels))))
        for index, layer in enumerate(layers, first):
            side = Side(cast(Any, index))
            state = layer.limit(state, side, side)
        return LinearMap(tuple(cast(_Sum, kernel).weights for kernel in state.present))

    @property
    def terms(self) -> list[Term]:
        return list(dict.fromkeys(term for kernel in self.kernels for term in kernel))

    @property
    def coefficients(self) -> tuple[float, ...]:
        """Of a map without hops: ``K' = a K + b`` and ``Θ' = c K + d Θ + e``, as ``a`` to ``e``."""
        nngp, ntk = (*self.kernels, {})[:2]
        places = (nngp, NNGP), (nngp, BIAS), (ntk, NNGP), (ntk, NTK), (ntk, BIAS)
        return tuple(float(kernel.get(Term(source), 0)) for kernel, source in places)

    def is_tuned(self, state: State) -> bool:
        weights = (weight for kernel in self.kernels for weight in kernel.values())
        contiguous = all(k.ndim == 2 and k.is_contiguous() for k in state.present)
        return contiguous and can_compile(*state.present) and not needs_grad(*weights)

    def of(self, *kernels: Tensor, ones: Tensor | float = 1) -> list[Tensor]:
        """A map without hops, entry by entry. ``ones`` is what pooling has made of a bias."""
        parts: dict[int, Any] = {NNGP: kernels[0], NTK: kernels[-1], BIAS: ones}
        scaled = ([parts[t.source] * weight for t, weight in k.items()] for k in self.kernels)
        return [
            sum(terms[1:], terms[0]) if terms else torch.zeros_like(kernels[0]) for terms in scaled
        ]

    def apply(self, state: State) -> State:
        """The same on a block that may be overwritten. An NTK that no term reads may be unset."""
        if self.is_identity:
            return state
        if not self.is_tuned(state):
            return State(*map_rows(self.of, *state.present))
        compiled.threads()
        entrywise.affine(*arrays(state), self.coefficients)
        return state

    @property
    def is_identity(self) -> bool:
        return all(
            list(kernel) == [Term(source)] and not torch.is_tensor(weight) and weight == 1
            for source, kernel in enumerate(self.kernels)
            for weight in [kernel.get(Term(source))]
        )


def arrays(state: State) -> tuple[Any, Any]:
    """The kernels as NumPy arrays that share their memory."""
    return state.nngp.detach().numpy(), None if state.ntk is None else state.ntk.detach().numpy()
