"""The linear layers: a dense map of each node, aggregation over neighbours, and scaling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real

import torch
from torch import Tensor, nn

from gnn_limits.graph.adjacency import ADJACENCIES
from gnn_limits.graph.features import Features
from gnn_limits.graph.operators import AdjacencyPolynomial
from gnn_limits.graph.pyg import TYPES
from gnn_limits.graph.typed_edges import typed_name
from gnn_limits.layers.base import Build, Hidden, Layer, as_tensor
from gnn_limits.layers.signal import Signal
from gnn_limits.primitives.sparse import Sparse
from gnn_limits.runtime.checks import check_choice, check_count, check_number


@dataclass(frozen=True)
class Dense(Layer):
    """``√(w / fan_in) H W + √b β``, so that ``K' = w K + b`` and ``Θ' = K' + w Θ``.

    The entries of ``W`` and ``β`` are standard normal. The rule is that of Jacot et al. 2018.

    Args:
        weight_var: The variance ``w``.
        bias_var: The variance ``b``.

    Example:
        >>> nngp = gl.Architecture([Dense(2.0, 0.5)]).kernels(data).nngp
        >>> torch.allclose(nngp.float(), 2.0 * data.x @ data.x.T / 34 + 0.5)
        True
    """

    weight_var: float = 1.0
    bias_var: float = 0.0

    def __post_init__(self) -> None:
        check_number("weight_var", self.weight_var)
        check_number("bias_var", self.bias_var)

    @property
    def has_weights(self) -> bool:
        return True

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        return Linear(in_channels, width, build, self.weight_var, self.bias_var), width

    def lower(self, signal: Signal) -> Signal:
        return signal.dense(self.weight_var, self.bias_var)


@dataclass(frozen=True)
class Aggregate(Layer):
    """``A H``, so that ``K' = A K Aᵀ`` and ``Θ' = A Θ Aᵀ``.

    Args:
        adjacency: The name of ``A``, whose row ``i`` weights the nodes that send to node ``i``.
        edge_type: Make ``A`` of the edges that have this ``data.edge_type`` alone, degrees too. A
            ``Parallel`` over the types is the relational GCN of Schlichtkrull et al. 2018.

    Example:
        >>> gl.Architecture([Aggregate("row"), Dense()]).kernels(data).ntk.shape
        torch.Size([34, 34])
        >>> typed = data.clone().update({"edge_type": data.edge_index.sum(0) % 2})
        >>> relations = [[Aggregate("mean", edge_type=k), Dense()] for k in range(2)]
        >>> gl.Architecture([Parallel([[Dense()], *relations])]).kernels(typed).ntk.shape
        torch.Size([34, 34])
    """

    adjacency: str = "sym"
    edge_type: int | None = None

    def __post_init__(self) -> None:
        check_choice("adjacency", self.adjacency, ADJACENCIES)
        if self.edge_type is not None:
            check_count("edge_type", self.edge_type, minimum=0)

    @property
    def operator(self) -> str:
        return typed_name(self.adjacency, self.edge_type)

    @property
    def reads(self) -> frozenset[str]:
        return frozenset() if self.edge_type is None else TYPES

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        return Propagate(), in_channels

    def lower(self, signal: Signal) -> Signal:
        return signal.aggregated(AdjacencyPolynomial.adjacency(self.operator))


@dataclass(frozen=True)
class Polynomial(Layer):
    """``P H`` for ``P = c₀ I + c₁ A + c₂ A² + …``, so that ``K' = P K Pᵀ`` and ``Θ' = P Θ Pᵀ``.

    Args:
        coefficients: ``c₀``, ``c₁`` and so on.
        adjacency: The name of ``A``.

    Example:
        >>> gl.Architecture([Dense(), Polynomial([0.5, 0.3, 0.2])]).kernels(data).ntk.shape
        torch.Size([34, 34])
    """

    coefficients: Sequence[float] = (0.5, 0.5)
    adjacency: str = "sym"

    def __post_init__(self) -> None:
        check_choice("adjacency", self.adjacency, ADJACENCIES)
        object.__setattr__(self, "coefficients", tuple(map(float, self.coefficients)))
        if len(self.coefficients) < 2 or not all(map(math.isfinite, self.coefficients)):
            raise ValueError(
                f"coefficients must be two or more finite numbers, not {self.coefficients}. "
                "Start with that of the identity."
            )

    @property
    def operator(self) -> AdjacencyPolynomial:
        return AdjacencyPolynomial.powers(self.adjacency, self.coefficients)

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        return Propagate(), in_channels

    def lower(self, signal: Signal) -> Signal:
        return signal.aggregated(self.operator)


@dataclass(frozen=True)
class Scale(Layer):
    """``g H`` for a constant ``g``, so that ``K' = g² K`` and ``Θ' = g² Θ``.

    Args:
        gain: ``g``, which may be negative.

    Example:
        >>> plain, scaled = (gl.Architecture([Dense(), Scale(g)]).kernels(data) for g in (1, -3))
        >>> torch.allclose(scaled.ntk, 9 * plain.ntk)
        True
    """

    gain: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.gain, Real) or not math.isfinite(self.gain):
            raise ValueError(f"gain must be a finite number, not {self.gain!r}.")

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        return _Multiply(float(self.gain)), in_channels

    def lower(self, signal: Signal) -> Signal:
        return signal.aggregated(AdjacencyPolynomial.constant(float(self.gain)))


class _Multiply(nn.Module):
    def __init__(self, gain: float) -> None:
        super().__init__()
        self.gain = gain

    def forward(self, hidden: Hidden) -> Tensor:
        return self.gain * as_tensor(hidden)

    def extra_repr(self) -> str:
        return str(self.gain)


def affine(kernel: Tensor, scale: float, shift: float = 0.0) -> Tensor:
    """``scale * kernel + shift``, without a pass over the kernel for a constant 1 or 0."""
    if isinstance(scale, Tensor) or scale != 1:
        kernel = kernel * scale
    return kernel + shift if isinstance(shift, Tensor) or shift != 0 else kernel


class Linear(nn.Module):
    """An affine map in any parameterisation.

    Under ``"ntk"`` the parameters are standard normal and the variances multiply the output, and
    ``"mup"`` differs by ``Build.richness``. Under ``"standard"`` the variances are unused, with
    Glorot weights and a zero bias as in PyG. A ``bias_var`` of ``None`` means no bias.
    """

    def __init__(
        self, fan_in: int, fan_out: int, build: Build, weight_var: float, bias_var: float | None
    ) -> None:
        super().__init__()
        self.standard, self.richness = build.parameterization == "standard", build.richness
        self.weight_scale = 1.0 if self.standard else self.richness * math.sqrt(weight_var / fan_in)
        self.bias_scale = 1.0 if self.standard else self.richness * math.sqrt(bias_var or 0)
        self.weight = nn.Parameter(torch.empty(fan_out, fan_in))
        biased = build.bias and bias_var is not None and self.bias_scale > 0
        self.bias = nn.Parameter(torch.empty(fan_out)) if biased else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        normal = partial(nn.init.normal_, std=1 / self.richness)
        (nn.init.xavier_uniform_ if self.standard else normal)(self.weight)
        if self.bias is not None:
            (nn.init.zeros_ if self.standard else normal)(self.bias)

    def forward(self, hidden: Hidden) -> Tensor:
        if isinstance(hidden, Features) and hidden.lazy:
            out = hidden @ self.weight.T
        else:
            out = nn.functional.linear(as_tensor(hidden), self.weight)
        out = affine(out, self.weight_scale)
        return out if self.bias is None else out + self.bias_scale * self.bias

    def extra_repr(self) -> str:
        fan_out, fan_in = self.weight.shape
        return f"{fan_in}, {fan_out}, bias={self.bias is not None}"


class Propagate(nn.Module):
    """``A H``. On the input features the product waits for the next dense layer."""

    def forward(self, hidden: Hidden, adjacency: Sparse) -> Hidden:
        return hidden.aggregated(adjacency) if isinstance(hidden, Features) else adjacency @ hidden
