"""Elementwise activations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gnn_limits.layers.base import Build, Hidden, Layer, as_tensor
from gnn_limits.layers.signal import NoLimit, Signal
from gnn_limits.primitives.duals import Erf, Gelu, Identity, Nonlinearity, Rectifier, Sine
from gnn_limits.primitives.kernel_pair import KernelPair
from gnn_limits.primitives.quadrature import Quadrature
from gnn_limits.runtime.checks import check_choice, check_number

ACTIVATIONS: dict[str, Nonlinearity | Callable[[Tensor], Tensor]] = {
    "identity": Identity(),
    "relu": Rectifier(),
    "leaky_relu": Rectifier(0.2),
    "erf": Erf(),
    "gelu": Gelu(),
    "sin": Sine(),
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "elu": nn.functional.elu,
    "silu": nn.functional.silu,
}


@dataclass(frozen=True)
class TorchFunction:
    """One of torch's elementwise functions with fixed further arguments, which a file can name."""

    name: str
    arguments: Sequence[Any] = ()
    options: Sequence[Sequence[Any]] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "arguments", tuple(self.arguments))
        object.__setattr__(self, "options", tuple(map(tuple, self.options)))
        packet: Any = getattr(torch.ops.aten, self.name, None)
        overloads = (getattr(packet, name) for name in getattr(packet, "overloads", list)())
        is_tagged = any(torch.Tag.pointwise in overload.tags for overload in overloads)
        if not (is_tagged or self.name in ("softsign", "tanhshrink", "log_sigmoid")):
            raise ValueError(f"{self.name!r} is no elementwise function of torch's.")

    def __call__(self, x: Tensor) -> Tensor:
        name = self.name.replace("log_sigmoid", "logsigmoid")
        function = getattr(nn.functional, name, None) or getattr(torch, name)
        return function(x, *self.arguments, **dict(self.options))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Activation(Layer):
    """``σ(H)``, so that ``K' = E[σ(u) σ(v)]`` and ``Θ' = Θ ⊙ E[σ'(u) σ'(v)]``.

    ``(u, v)`` is a centred Gaussian pair with the covariance that ``K`` gives two nodes. The closed
    form for the ReLU is that of Cho and Saul 2009, and for erf that of Williams 1997.

    Args:
        function: A name, or any elementwise torch function, which is integrated numerically.
        slope: The negative slope of ``"leaky_relu"``, 0.2 unless set.
        tolerance: The relative error allowed to numerical integration.

    Example:
        >>> gl.Architecture([Dense(), Activation(torch.atan), Dense()]).kernels(data).ntk.shape
        torch.Size([34, 34])
    """

    function: str | Callable[[Tensor], Tensor] = "relu"
    slope: float | None = None
    tolerance: float = 1e-8

    activates = True

    def __post_init__(self) -> None:
        if callable(self.function):
            _check_elementwise(self.function)
        else:
            check_choice("activation", self.function, ACTIVATIONS)
        if self.slope is not None and not (
            self.function == "leaky_relu" and math.isfinite(self.slope)
        ):
            raise ValueError("slope must be a finite number, and belongs to 'leaky_relu' alone.")
        check_number("tolerance", self.tolerance, positive=True)

    @staticmethod
    def of(activation: ActivationLike) -> Activation:
        return activation if isinstance(activation, Activation) else Activation(activation)

    @property
    def nonlinearity(self) -> Nonlinearity:
        if self.slope is not None:
            return Rectifier(self.slope)
        function = ACTIVATIONS[self.function] if isinstance(self.function, str) else self.function
        if isinstance(function, Nonlinearity):
            return function
        return Quadrature(function, self.tolerance)

    @property
    def is_identity(self) -> bool:
        return self.function == "identity"

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        return Apply(self.nonlinearity), in_channels

    def lower(self, signal: Signal) -> Signal:
        if self.is_identity:
            return signal
        if not signal.is_gaussian:
            raise NoLimit(
                "An activation has a rule only on a Gaussian input. Put a Dense or an Attention "
                "layer before it."
            )
        return signal.pointwise(_Duals(self.nonlinearity), mean=self.nonlinearity.mean)


ActivationLike = str | Activation | Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class _Duals:
    """The limit rule of an activation."""

    function: Nonlinearity

    @property
    def rectifier(self) -> tuple[float, float] | None:
        if not isinstance(self.function, Rectifier):
            return None
        return float(self.function.slope), float(1 - self.function.slope) ** 2

    def __call__(self, kernels: KernelPair, row_var: Tensor, col_var: Tensor) -> KernelPair:
        value, derivative = self.function.duals(kernels.nngp, row_var, col_var)
        return KernelPair(value, None if kernels.ntk is None else kernels.ntk * derivative)


class Apply(nn.Module):
    """The finite form of an activation."""

    def __init__(self, function: Nonlinearity) -> None:
        super().__init__()
        self.function = function

    def forward(self, hidden: Hidden) -> Tensor:
        return self.function(as_tensor(hidden))

    def extra_repr(self) -> str:
        return str(self.function)


def _check_elementwise(function: Callable[[Tensor], Any]) -> None:
    probe = torch.linspace(-2.0, 3.0, 6, dtype=torch.float64)
    try:
        with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
            whole = function(probe.clone().requires_grad_().view(2, 3) * 1).detach().flatten()
            apart = torch.cat([function(x.clone()) for x in probe.split(1)])
        fits = torch.allclose(whole, apart) and not (
            isinstance(function, nn.Module) and list(function.parameters())
        )
    except (AttributeError, IndexError, RuntimeError, TypeError):
        fits = False
    if not fits:
        raise ValueError(
            f"{function!r} cannot serve as an activation. Give a fixed, finite torch function "
            "that maps each entry of a tensor on its own, such as torch.tanh."
        )
