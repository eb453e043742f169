"""Whole models of a user's, whose code has to run again once the graph is known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from torch import nn

from gnn_limits.engine.samples import Sampler
from gnn_limits.layers.base import Build, Layer
from gnn_limits.layers.signal import Signal


@dataclass(frozen=True)
class OwnCode(Layer):
    """It is the only layer of its sequence, and a file can name it but not hold it.

    Attributes:
        name: The model's class.
        fingerprint: Tells it from another model, or from this one with other options.
    """

    name: str
    fingerprint: str = field(repr=False)
    used: frozenset[str] = field(repr=False)

    @property
    def has_weights(self) -> bool:
        return True

    @property
    def reads(self) -> frozenset[str]:
        return self.used

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        raise ValueError(
            f"The finite network of this architecture is {self.name} itself. Train that model, or "
            "hand sweep a function from the width to a new one."
        )

    def lower(self, signal: Signal) -> Signal:
        """To a sum around it, it is a layer with new weights. No kernel comes from these steps."""
        return signal.dense(1.0, 0.0)


@dataclass(frozen=True)
class Sampled(OwnCode):
    """A model whose kernels are estimated. ``because`` names a step that has no exact rule."""

    because: str = field(compare=False)
    sampler: Sampler = field(repr=False, compare=False)


@dataclass(frozen=True)
class Lazy(OwnCode):
    """A model with sizes of -1. ``traced`` gives its layers for a number of input features."""

    traced: Callable[[int], Sequence[Layer]] = field(repr=False, compare=False)
