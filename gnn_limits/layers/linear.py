"""The linear layers: a dense map of each node, and aggregation over neighbours."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gnn_limits.checks import check_choice, check_number
from gnn_limits.graph.adjacency import ADJACENCIES, Operator
from gnn_limits.graph.features import Features
from gnn_limits.layers.base import Build, Hidden, Layer, Side, State
from gnn_limits.primitives.sparse import Sparse, sandwich


@dataclass(frozen=True)
class Dense(Layer):
    """``√(w / fan_in) H W + √b β``, so that ``K' = w K + b`` and ``Θ' = K' + w Θ``."""

    weight_var: float = 1.0
    bias_var: float = 0.0

    has_weights = True
    linear = True

    def __post_init__(self) -> None:
        check_number("weight_var", self.weight_var)
        check_number("bias_var", self.bias_var)

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        return Linear(in_channels, width, build, self.weight_var, self.bias_var), width

    def limit(self, state: State, rows: Side, cols: Side) -> State:
        nngp = affine(state.nngp, self.weight_var, self.bias_var)
        return State(nngp, None if state.ntk is None else nngp + affine(state.ntk, self.weight_var))


@dataclass(frozen=True)
class Aggregate(Layer):
    """``A H``, so that ``K' = A K Aᵀ`` and ``Θ' = A Θ Aᵀ``."""

    adjacency: str = "sym"

    linear = True

    def __post_init__(self) -> None:
        check_choice("adjacency", self.adjacency, ADJACENCIES)

    @property
    def operator(self) -> str:
        return self.adjacency

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        return Propagate(), in_channels

    def limit(self, state: State, rows: Side, cols: Side) -> State:
        return state.map(lambda kernel: sandwich(kernel, rows.matrix, cols.matrix, overwrite=True))


@dataclass(frozen=True)
class Polynomial(Layer):
    """``P H`` for ``P = c₀ I + c₁ A + c₂ A² + …``, so that ``K' = P K Pᵀ`` and ``Θ' = P Θ Pᵀ``."""

    coefficients: Sequence[float] = (0.5, 0.5)
    adjacency: str = "sym"

    linear = True

    def __post_init__(self) -> None:
        check_choice("adjacency", self.adjacency, ADJACENCIES)
        object.__setattr__(self, "coefficients", tuple(map(float, self.coefficients)))
        if len(self.coefficients) < 2 or not all(map(math.isfinite, self.coefficients)):
            raise ValueError(
                f"coefficients must be two or more finite numbers, not {self.coefficients}. "
                "Start with that of the identity."
            )

    @property
    def operator(self) -> Operator:
        return self.adjacency, tuple(self.coefficients)

    module, limit = Aggregate.module, Aggregate.limit


def affine(kernel: Tensor, scale: float, shift: float = 0.0) -> Tensor:
    """``scale * kernel + shift``, without a pass over the kernel for a constant 1 or 0."""
    if isinstance(scale, Tensor) or scale != 1:
        kernel = kernel * scale
    return kernel + shift if isinstance(shift, Tensor) or shift != 0 else kernel


class Linear(nn.Module):
    """An affine map in either parameterisation.

    Under ``"ntk"`` the parameters are standard normal and the variances multiply the output. Under
    ``"standard"`` the variances are unused, with Glorot weights and a zero bias as in PyG.
    A ``bias_var`` of ``None`` means no bias under either.
    """

    def __init__(
        self, fan_in: int, fan_out: int, build: Build, weight_var: float, bias_var: float | None
    ) -> None:
        super().__init__()
        self.standard = build.parameterization == "standard"
        self.weight_scale = 1.0 if self.standard else math.sqrt(weight_var / fan_in)
        self.bias_scale = 1.0 if self.standard else math.sqrt(bias_var or 0)
        self.weight = nn.Parameter(torch.empty(fan_out, fan_in))
        biased = build.bias and bias_var is not None and self.bias_scale > 0
        self.bias = nn.Parameter(torch.empty(fan_out)) if biased else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        (nn.init.xavier_uniform_ if self.standard else nn.init.normal_)(self.weight)
        if self.bias is not None:
            (nn.init.zeros_ if self.standard else nn.init.normal_)(self.bias)

    def forward(self, hidden: Hidden) -> Tensor:
        if isinstance(hidden, Features):
            out = hidden @ self.weight.T
        else:
            out = nn.functional.linear(hidden, self.weight)
        out = affine(out, self.weight_scale)
        return out if self.bias is None else out + self.bias_scale * self.bias

    def extra_repr(self) -> str:
        fan_out, fan_in = self.weight.shape
        return f"{fan_in}, {fan_out}, bias={self.bias is not None}"


class Propagate(nn.Module):
    """``A H``. On the input features the product waits for the next dense layer."""

    def forward(self, hidden: Hidden, adjacency: Sparse) -> Hidden:
        return hidden.aggregated(adjacency) if isinstance(hidden, Features) else adjacency @ hidden
