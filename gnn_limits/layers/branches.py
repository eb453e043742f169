"""Layers with two branches. These have weights of their own, so their kernels add up."""

from dataclasses import dataclass

from torch import Tensor, nn

from gnn_limits.checks import check_choice, check_number
from gnn_limits.graph.adjacency import ADJACENCIES
from gnn_limits.layers.base import Build, Hidden, Layer, Side, State
from gnn_limits.layers.linear import Dense, Linear
from gnn_limits.primitives.sparse import Sparse, corner, sandwich


@dataclass(frozen=True)
class Sage(Dense):
    """A dense map of ``[H, A H]``, so ``Dense``'s rule holds for ``(K + A K Aᵀ) / 2``."""

    adjacency: str = "mean"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("adjacency", self.adjacency, ADJACENCIES)

    @property
    def operator(self) -> str:
        return self.adjacency

    @property
    def workspace(self) -> int:
        return 2

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        return _TwoMaps(self, in_channels, width, build), width

    def limit(self, state: State, rows: Side, cols: Side) -> State:
        ends = rows.matrix, cols.matrix
        both = state.map(lambda kernel: (corner(kernel, *ends) + sandwich(kernel, *ends)) * 0.5)
        return super().limit(both, rows, cols)


class _TwoMaps(nn.Module):
    def __init__(self, layer: Sage, in_channels: int, width: int, build: Build) -> None:
        super().__init__()
        self.own = Linear(in_channels, width, build, layer.weight_var / 2, layer.bias_var)
        self.neighbours = Linear(in_channels, width, build, layer.weight_var / 2, None)

    def forward(self, hidden: Hidden, adjacency: Sparse) -> Tensor:
        return self.own(hidden)[: adjacency.shape[0]] + adjacency @ self.neighbours(hidden)


@dataclass(frozen=True)
class Readout(Layer):
    """Adds a dense map of ``H`` to the network's output, and passes ``H`` on as it is.

    The kernels of the network up to here, followed by that ``Dense``, add to the final ones.
    """

    weight_var: float = 1.0
    bias_var: float = 0.0

    def __post_init__(self) -> None:
        check_number("weight_var", self.weight_var)
        check_number("bias_var", self.bias_var)

    @property
    def keeps_gaussian(self) -> bool:
        return True

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        return SideOutput(in_channels, width, build, self.weight_var, self.bias_var), in_channels

    def limit(self, state: State, rows: Side, cols: Side) -> State:
        raise AssertionError("engine.chains turns each readout into a chain of its own")


class SideOutput(Linear):
    """A map whose result goes to the output, and not to the next layer."""
