"""What a layer has to say about itself, and what it is handed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from gnn_limits.checks import check_choice, check_count
from gnn_limits.graph.adjacency import Operator
from gnn_limits.graph.features import Features
from gnn_limits.primitives.sparse import Sparse

Hidden = Tensor | Features


@dataclass(frozen=True)
class State:
    """The NNGP and, if it was asked for, the NTK of a layer's output, on a block or a diagonal."""

    nngp: Tensor
    ntk: Tensor | None = None

    @property
    def present(self) -> tuple[Tensor, ...]:
        return (self.nngp,) if self.ntk is None else (self.nngp, self.ntk)

    def map(self, function: Callable[[Tensor], Tensor]) -> State:
        return State(*map(function, self.present))

    @staticmethod
    def join(function: Callable[[list[Tensor]], Tensor], states: Iterable[State]) -> State:
        """Apply ``function`` to the list of all NNGPs, and to the list of all NTKs."""
        kernels = zip(*(state.present for state in states), strict=True)
        return State(*(function(list(parts)) for parts in kernels))


class Side(NamedTuple):
    """The rows or the columns of a block, as one layer sees them.

    Attributes:
        adjacency: Shape ``(outputs, inputs)``, if the layer has one. The outputs are the first of
            the inputs.
        variance: The NNGP's diagonal on the inputs, if the layer reads variances.
    """

    adjacency: Sparse | None = None
    variance: Tensor | None = None

    @property
    def matrix(self) -> Sparse:
        """The adjacency, for a layer that has one."""
        assert self.adjacency is not None
        return self.adjacency


@dataclass(frozen=True)
class Build:
    """The options of ``Architecture.network`` beyond its sizes."""

    parameterization: str = "ntk"
    heads: int = 8
    concat: bool = False
    dropout: float = 0.0
    bias: bool = True
    batch_norm: bool = False
    input_dropout: float = 0.0

    def __post_init__(self) -> None:
        check_choice("parameterization", self.parameterization, ("ntk", "standard"))
        check_count("heads", self.heads)
        for name in ("dropout", "input_dropout"):
            if not 0 <= (rate := getattr(self, name)) < 1:
                raise ValueError(f"{name} must be at least 0 and below 1, not {rate!r}.")
        if self.concat and self.parameterization == "ntk":
            raise ValueError(
                "concat=True needs parameterization='standard': the limit sums its heads."
            )


class Layer(ABC):
    """A frozen, width-free description of one step of a network.

    Attributes:
        has_weights: It maps its input to a new width, and its output is Gaussian in the limit.
        keeps_gaussian: Without weights, a Gaussian input gives a Gaussian output.
        linear: Its rule only scales, adds and aggregates, so it can run on factored features.
        activates: Batch normalisation goes before it, and dropout after it.
    """

    has_weights: ClassVar[bool] = False
    linear: ClassVar[bool] = False
    activates: ClassVar[bool] = False

    @property
    def keeps_gaussian(self) -> bool:
        return self.linear

    @property
    def operator(self) -> Operator | None:
        """The adjacency along which it reads other nodes, if it does."""
        return None

    @property
    def rectifier(self) -> tuple[float, float] | None:
        """``(a, b)``, if its rule is ``a`` times the identity's plus ``b`` times the ReLU's."""
        return None

    @property
    def reads_variances(self) -> bool:
        """Whether its rule needs ``Side.variance``."""
        return False

    @property
    def needs_square(self) -> bool:
        """Whether its rule needs covariances among the rows, and so a block with rows = columns."""
        return False

    @property
    def workspace(self) -> int:
        """How many more copies of its input state its rule holds at once."""
        return 0

    def check_limit(self, gaussian: bool) -> None:  # noqa: B027
        """Raise a ValueError if it has no limit, given whether its input is Gaussian."""

    @abstractmethod
    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        """The finite form and its number of output channels.

        The module is called with the hidden features, followed by the adjacency if it has one.
        """

    @abstractmethod
    def limit(self, state: State, rows: Side, cols: Side) -> State:
        """The limit rule. Only a layer with an adjacency may overwrite ``state``.

        Unless it is linear, such a layer is a sum over pairs of edges.
        """


def as_tensor(hidden: Hidden) -> Tensor:
    return hidden.dense() if isinstance(hidden, Features) else hidden
