"""Linear maps between nodes, described without a graph: adjacencies and polynomials in them."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gnn_limits.primitives.polynomial import Walk


@dataclass(frozen=True)
class AdjacencyPolynomial:
    """``Σ c A₁ A₂ ⋯``, where each walk names the adjacencies of a product that has weight ``c``."""

    coefficients: tuple[tuple[Walk, float], ...]

    @classmethod
    def powers(cls, adjacency: str, coefficients: Sequence[float]) -> AdjacencyPolynomial:
        """``c₀ I + c₁ A + c₂ A² + …`` for the adjacency of that name."""
        hop = () if adjacency == "identity" else (adjacency,)
        return cls._collected((hop * k, c) for k, c in enumerate(coefficients))

    @classmethod
    def constant(cls, gain: float) -> AdjacencyPolynomial:
        """``gain · I``."""
        return cls((((), gain),))

    @classmethod
    def adjacency(cls, name: str) -> AdjacencyPolynomial:
        """The adjacency of that name itself."""
        return cls(((() if name == "identity" else (name,), 1.0),))

    @classmethod
    def _collected(cls, terms: Iterable[tuple[Walk, float]]) -> AdjacencyPolynomial:
        totals: dict[Walk, float] = defaultdict(float)
        for walk, coefficient in terms:
            totals[walk] += coefficient
        return cls(tuple(sorted(totals.items())))

    def __add__(self, other: AdjacencyPolynomial) -> AdjacencyPolynomial:
        return self._collected(self.coefficients + other.coefficients)

    def __matmul__(self, other: AdjacencyPolynomial) -> AdjacencyPolynomial:
        pairs = itertools.product(self.coefficients, other.coefficients)
        return self._collected((outer + inner, a * b) for (outer, a), (inner, b) in pairs)

    def factored(self) -> tuple[float, Operators]:
        """A gain and operators whose product is this. A single walk becomes plain adjacencies."""
        if len(self.coefficients) > 1:
            return 1.0, (self,)
        ((walk, gain),) = self.coefficients
        return gain, walk[::-1]


POOL = "pool"
"""The operator that takes a receptive field's nodes to its pooled outputs."""

Operator = str | AdjacencyPolynomial
"""The name of an adjacency, ``POOL``, or a polynomial."""

Operators = tuple[Operator, ...]
"""A product of operators, in the order in which they are applied. ``()`` is the identity."""


def count_hops(*operators: Operator) -> int:
    """How many edges away the product of these operators reads."""
    return sum(
        operator != POOL
        if isinstance(operator, str)
        else max(len(walk) for walk, _ in operator.coefficients)
        for operator in operators
    )
