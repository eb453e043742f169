"""Common branches as single layers. Each has the limit of a ``Parallel``, and a flat module."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gnn_limits.graph.adjacency import ADJACENCIES
from gnn_limits.layers.activation import Activation, ActivationLike, Apply
from gnn_limits.layers.base import Build, Hidden, Layer, as_tensor
from gnn_limits.layers.linear import Aggregate, Dense, Linear
from gnn_limits.layers.signal import Signal
from gnn_limits.primitives.sparse import Sparse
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
        return _ApplyBeside(Activation.of(self.activation).nonlinearity), 2 * in_channels

    def lower(self, signal: Signal) -> Signal:
        return Signal.concat([Activation.of(self.activation).lower(signal), signal])


class _ApplyBeside(Apply):
    def forward(self, hidden: Hidden) -> Tensor:
        return torch.cat([super().forward(hidden), as_tensor(hidden)], dim=-1)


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

    @property
    def operator(self) -> str:
        return self.adjacency

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        return _TwoMaps(self, in_channels, width, build), width

    def lower(self, signal: Signal) -> Signal:
        return super().lower(Signal.concat([signal, Aggregate(self.adjacency).lower(signal)]))


class _TwoMaps(nn.Module):
    def __init__(self, layer: Sage, in_channels: int, width: int, build: Build) -> None:
        super().__init__()
        self.own = Linear(in_channels, width, build, layer.weight_var / 2, layer.bias_var)
        self.neighbours = Linear(in_channels, width, build, layer.weight_var / 2, None)

    def forward(self, hidden: Hidden, adjacency: Sparse) -> Tensor:
        return self.own(hidden)[: adjacency.shape[0]] + adjacency @ self.neighbours(hidden)


@dataclass(frozen=True)
class Readout(Dense):
    """Adds a dense map of ``H`` to the output of its architecture or branch, and passes ``H`` on.

    So ``[Readout(), *rest]`` is ``Parallel([[Dense()], rest])``. Its arguments are ``Dense``'s.

    Example:
        >>> gl.Architecture([Readout(), Aggregate(), Dense()]).kernels(data).ntk.shape
        torch.Size([34, 34])
    """

    is_side_output = True

    @property
    def has_weights(self) -> bool:
        return False  # none lie between its input and what it passes on
