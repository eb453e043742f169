"""What a layer has to say about itself, and what it is handed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from gnn_limits.graph.features import Features
from gnn_limits.graph.operators import Operator
from gnn_limits.layers.signal import NoLimit, Signal
from gnn_limits.runtime.checks import check_choice, check_count

Hidden = Tensor | Features
PARAMETERIZATIONS = "ntk", "standard", "mup"


@dataclass(frozen=True)
class Build:
    """The options of ``Architecture.network``, and where in the network a layer stands.

    Attributes:
        width: The channels of a hidden layer.
        follows_weights: Whether a layer with weights comes earlier.
        precedes_weights: Whether one comes later.
    """

    width: int
    parameterization: str = "ntk"
    heads: int = 8
    concat: bool = False
    dropout: float = 0.0
    bias: bool = True
    batch_norm: bool = False
    input_dropout: float = 0.0
    output_heads: int | None = None
    follows_weights: bool = False
    precedes_weights: bool = False

    def __post_init__(self) -> None:
        check_choice("parameterization", self.parameterization, PARAMETERIZATIONS)
        check_count("width", self.width)
        check_count("heads", self.heads)
        if self.output_heads is not None:
            check_count("output_heads", self.output_heads)
        for name in ("dropout", "input_dropout"):
            if not 0 <= (rate := getattr(self, name)) < 1:
                raise ValueError(f"{name} must be at least 0 and below 1, not {rate!r}.")
        if self.concat and self.parameterization != "standard":
            raise ValueError(
                "concat=True needs parameterization='standard': the limit sums its heads."
            )

    @property
    def heads_here(self) -> int:
        """The heads of an attention layer that stands here."""
        return self.heads if self.precedes_weights else self.output_heads or self.heads

    @property
    def richness(self) -> float:
        """``√width`` under muP, and else 1.

        muP is the NTK parameterisation with its outputs divided by this, and its learning rate
        multiplied by the square. The second is built in: each parameter starts smaller by this
        factor, and is multiplied by it. So both start with the same NTK, and take the same rate.
        """
        return self.width**0.5 if self.parameterization == "mup" else 1.0


class Layer(ABC):
    """A frozen, width-free description of one part of a network.

    To write a layer of your own, subclass ``Composite``.

    Attributes:
        activates: Batch normalisation goes before it, and dropout after it.
        is_side_output: Its result is added to the output of its sequence, and its input goes on.
    """

    activates: ClassVar[bool] = False
    is_side_output: ClassVar[bool] = False

    @property
    def has_weights(self) -> bool:
        """Whether it maps its input to a new width."""
        return False

    @property
    def operator(self) -> Operator | None:
        """The adjacency that its module is called with, if it reads other nodes."""
        return None

    @property
    def reads(self) -> frozenset[str]:
        """What it reads of a graph that most layers do not, as ``Graph.read`` takes it."""
        return frozenset()

    @property
    def added_branches(self) -> Sequence[Sequence[Layer]]:
        """The branches whose results it adds up, if that is all that it does."""
        return ()

    @abstractmethod
    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        """The finite form, and its number of output channels: ``width`` if it has weights.

        The module is called with the hidden features, followed by the adjacency if it has one.
        """

    def lower(self, signal: Signal) -> Signal:
        """The layer's output in the limit, as operations on its input ``signal``."""
        raise NoLimit("It has a finite form only.")


def as_tensor(hidden: Hidden) -> Tensor:
    """The hidden features multiplied out."""
    return hidden.dense() if isinstance(hidden, Features) else hidden
