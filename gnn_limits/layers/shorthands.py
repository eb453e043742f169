"""Common branches as single layers. Each is short for a ``Parallel``."""

from dataclasses import dataclass, replace

from torch import nn

from gnn_limits.graph.adjacency import ADJACENCIES
from gnn_limits.layers.activation import Activation, ActivationLike
from gnn_limits.layers.base import Build, Layer
from gnn_limits.layers.branches import Branches, Parallel
from gnn_limits.layers.linear import Aggregate, Dense
from gnn_limits.layers.signal import Signal
from gnn_limits.layers.stack import Stack
from gnn_limits.runtime.checks import check_choice


@dataclass(frozen=True)
class SkipConcat(Layer):
    """``[σ(H), H]``, twice as wide as ``H``: ``Parallel([[Activation()], []], "concat")``.

    Args:
        activation: σ, as a name, an ``Activation`` or an elementwise function.

    Example:
        >>> gl.Architecture([Dense(), SkipConcat("erf"), Dense()]).kernels(data).ntk.shape
        torch.Size([34, 34])
    """

    activation: ActivationLike = "relu"

    activates = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "activation", Activation.of(self.activation))

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        inside = replace(build, batch_norm=False, dropout=0.0)  # they go around the whole layer
        branches = Parallel([[Activation.of(self.activation)], []], "concat")
        return branches.module(in_channels, width, inside)

    def lower(self, signal: Signal) -> Signal:
        return Signal.concat([Activation.of(self.activation).lower(signal), signal])


@dataclass(frozen=True)
class Sage(Dense):
    """A dense map of ``[H, A H]``: ``Parallel([[], [Aggregate()]], "concat")``, then ``Dense``.

    This is the layer of GraphSAGE (Hamilton et al. 2017).

    Args:
        weight_var: Variance of the weights.
        bias_var: Variance of the biases.
        adjacency: The name of ``A``.

    Example:
        >>> gl.Architecture([Sage(), Activation(), Sage(adjacency="sym")]).kernels(data).ntk.shape
        torch.Size([34, 34])
    """

    adjacency: str = "mean"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("adjacency", self.adjacency, ADJACENCIES)

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        half = Dense(self.weight_var / 2, self.bias_var)
        own = Stack([half], in_channels, width, build)
        heard = [half, Aggregate(self.adjacency)]
        neighbours = Stack(heard, in_channels, width, replace(build, bias=False))
        return Branches([own, neighbours], "sum"), width

    def lower(self, signal: Signal) -> Signal:
        return super().lower(Signal.concat([signal, Aggregate(self.adjacency).lower(signal)]))


@dataclass(frozen=True)
class Readout(Dense):
    """Adds a dense map of ``H`` to the output of its architecture or branch, and passes ``H`` on.

    So ``[Readout(), *rest]`` is ``Parallel([[Dense()], rest])``, but a deep network stays flat.
    Its arguments are ``Dense``'s.

    Example:
        >>> gl.Architecture([Readout(), Aggregate(), Dense()]).kernels(data).ntk.shape
        torch.Size([34, 34])
    """

    is_side_output = True

    @property
    def has_weights(self) -> bool:
        return False  # none lie between its input and what it passes on
