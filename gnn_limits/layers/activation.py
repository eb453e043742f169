"""Elementwise activations, alone and concatenated with their input."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gnn_limits.checks import check_choice, check_number
from gnn_limits.layers.base import Build, Hidden, Layer, Side, State, as_tensor
from gnn_limits.primitives.duals import Erf, Gelu, Identity, Nonlinearity, Rectifier, Sine
from gnn_limits.primitives.quadrature import Quadrature

ACTIVATIONS: dict[str, Nonlinearity | Callable[[Tensor], Tensor]] = {
    "identity": Identity(),
    "relu": Rectifier(),
    "leaky_relu": Rectifier(0.2),
    "erf": Erf(),
    "gelu": Gelu(),
    "sin": Sine(),
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}


@dataclass(frozen=True)
class Activation(Layer):
    """``σ(H)``, so that ``K' = E[σ(u) σ(v)]`` and ``Θ' = Θ ⊙ E[σ'(u) σ'(v)]``.

    Args:
        function: A name, or any elementwise torch function, which is integrated numerically.
        slope: The negative slope of ``"leaky_relu"``, 0.2 unless set.
        tolerance: The relative error allowed to numerical integration.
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
    def rectifier(self) -> tuple[float, float] | None:
        function = self.nonlinearity
        if not isinstance(function, Rectifier):
            return None
        return float(function.slope), float(1 - function.slope) ** 2

    @property
    def keeps_gaussian(self) -> bool:
        return self.function == "identity"

    @property
    def reads_variances(self) -> bool:
        return not self.keeps_gaussian

    def check_limit(self, gaussian: bool) -> None:
        if self.reads_variances and not gaussian:
            raise ValueError(
                "An activation has a known limit only on a Gaussian input. "
                "Put a Dense or an Attention layer before it."
            )

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        return Apply(self.nonlinearity, keep_input=False), in_channels

    def limit(self, state: State, rows: Side, cols: Side) -> State:
        if rows.variance is None or cols.variance is None:  # the identity
            return state
        value, derivative = self.nonlinearity.duals(state.nngp, rows.variance, cols.variance)
        return State(value, None if state.ntk is None else state.ntk * derivative)


ActivationLike = str | Activation | Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class SkipConcat(Layer):
    """``[σ(H), H]``, twice as wide as ``H``. Each kernel is the mean of the two branches'."""

    activation: ActivationLike = "relu"

    activates = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "activation", Activation.of(self.activation))

    @property
    def _branch(self) -> Activation:
        return Activation.of(self.activation)

    @property
    def rectifier(self) -> tuple[float, float] | None:
        branch = self._branch.rectifier
        return branch and ((branch[0] + 1) / 2, branch[1] / 2)

    @property
    def reads_variances(self) -> bool:
        return self._branch.reads_variances

    def check_limit(self, gaussian: bool) -> None:
        self._branch.check_limit(gaussian)

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        return Apply(self._branch.nonlinearity, keep_input=True), 2 * in_channels

    def limit(self, state: State, rows: Side, cols: Side) -> State:
        branches = self._branch.limit(state, rows, cols), state
        return State.join(lambda pair: pair[0].lerp(pair[1], 0.5), branches)


class Apply(nn.Module):
    def __init__(self, function: Nonlinearity, keep_input: bool) -> None:
        super().__init__()
        self.function, self.keep_input = function, keep_input

    def forward(self, hidden: Hidden) -> Tensor:
        hidden = as_tensor(hidden)
        out = self.function(hidden)
        return torch.cat([out, hidden], dim=-1) if self.keep_input else out

    def extra_repr(self) -> str:
        return f"{self.function}, keep_input={self.keep_input}"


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
