"""The steps to which every architecture is lowered. Each defines an NNGP ``K`` and an NTK ``Θ``.

``Mix``, ``Pointwise`` and ``EdgePairs`` are computed on blocks of node pairs. ``Factor`` and
``Vector`` stand for low-rank kernels, of which no block is formed: only a ``Mix`` reads them. A
step names its inputs by their indices in a ``Program``.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Tensor

from gnn_limits.graph.graph import Source
from gnn_limits.graph.operators import Operators
from gnn_limits.primitives.kernel_pair import KernelPair, Scalar
from gnn_limits.primitives.sparse import Sparse


class Side(NamedTuple):
    """The rows or the columns of a block, as an ``EdgeRule`` sees them.

    Attributes:
        adjacency: Shape ``(outputs, inputs)``. The outputs are the first of the inputs.
        variance: The diagonal of ``K`` on the inputs, if the rule reads variances.
        square: ``K`` on inputs × inputs, if the rule needs it.
    """

    adjacency: Sparse
    variance: Tensor | None = None
    square: Tensor | None = None


class PointwiseRule(Protocol):
    """Maps each entry of ``K`` and ``Θ`` on its own, given the variances of its two nodes."""

    @property
    def rectifier(self) -> tuple[float, float] | None:
        """``(a, b)`` if it is ``a`` times the identity's rule plus ``b`` times the ReLU's."""

    def __call__(self, kernels: KernelPair, row_var: Tensor, col_var: Tensor) -> KernelPair:
        """The new kernels, on a block ``(rows, cols)`` or on a list of pairs ``(rows,)``."""


class EdgeRule(Protocol):
    """A sum over pairs of edges, one into the row's node and one into the column's."""

    @property
    def reads_variances(self) -> bool:
        """Whether it needs ``Side.variance``."""

    @property
    def needs_square(self) -> bool:
        """Whether it needs ``Side.square``."""

    @property
    def workspace(self) -> int:
        """How many more copies of its input it holds at once."""

    def works_in_place(self, nodes: int, edges: int) -> bool:
        """Whether half a copy will do, for compiled code on a symmetric block of this size."""

    def __call__(self, kernels: KernelPair, rows: Side, cols: Side) -> KernelPair:
        """The kernels on the sides' outputs. It may overwrite those on their inputs."""


class Term(NamedTuple):
    """A summand of a ``Mix``. With ``P`` the product of ``operators``, it adds

        scale · P K Pᵀ                        to the NNGP, and
        scale · P Θ Pᵀ + tangent · P K Pᵀ     to the NTK,

    where ``K`` and ``Θ`` are those of step ``input``. ``tangent`` is what the gradients of the
    linear layers' own weights contribute.
    """

    input: int
    operators: Operators = ()
    scale: Scalar = 1.0
    tangent: Scalar = 0.0

    def then(self, outer: "Term") -> "Term":
        """The one term that stands for ``outer`` applied to this one."""
        tangent = outer.tangent * self.scale + outer.scale * self.tangent
        return Term(self.input, self.operators + outer.operators, outer.scale * self.scale, tangent)


@dataclass(frozen=True)
class Mix:
    """Linear mixing: the sum of ``terms``. Dense layers, aggregations and branches all are this."""

    terms: tuple[Term, ...]


@dataclass(frozen=True)
class Pointwise:
    """``rule`` on each entry of step ``input``, which is a ``Mix``."""

    input: int
    rule: PointwiseRule


@dataclass(frozen=True)
class EdgePairs:
    """``rule`` along the edges of ``adjacency``, on step ``input``, which is a ``Mix``."""

    input: int
    rule: EdgeRule
    adjacency: str


@dataclass(frozen=True)
class Factor:
    """``K = F Fᵀ``, where ``F`` is the node features or what ``source`` derives from the graph.

    Under an approximation, the evaluator holds ``F``.
    """

    source: Source | None = None


class Mean(NamedTuple):
    """``gain · P m``, where ``m = E[σ(u)]`` is ``function`` of the variances of step ``input``."""

    input: int
    function: Callable[[Tensor], Tensor]
    operators: Operators = ()
    gain: float = 1.0


@dataclass(frozen=True)
class Vector:
    """``K = v vᵀ`` and ``Θ = 0``, where ``v`` is the sum of ``means``, or all ones without any.

    The ones carry a bias. The means carry what two added branches have in common if both end in
    activations, whose outputs are not centred.
    """

    means: tuple[Mean, ...] = ()


Step = Mix | Pointwise | EdgePairs | Factor | Vector
