"""Activation functions whose Gaussian expectations have a closed form."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gnn_limits.primitives import entrywise
from gnn_limits.primitives.compiler import threads
from gnn_limits.primitives.dispatch import can_compile, needs_grad

Duals = tuple[Tensor, Tensor]


class Nonlinearity(ABC):
    """An elementwise function σ together with its two duals."""

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor:
        """σ itself, for the finite network."""

    @abstractmethod
    def formula(self, cov: Tensor, p: Tensor, q: Tensor) -> Duals:
        """``E[σ(u) σ(v)]`` and ``E[σ'(u) σ'(v)]`` for centred Gaussians ``u`` and ``v``.

        Their covariance is ``cov`` and their variances ``p`` and ``q`` broadcast against it.
        """

    @abstractmethod
    def mean(self, variance: Tensor) -> Tensor:
        """``E[σ(u)]`` for a centred Gaussian ``u`` of each of these variances."""

    def duals(self, cov: Tensor, row_var: Tensor, col_var: Tensor) -> Duals:
        """The duals on a block of shape ``(rows, cols)``, or on a diagonal of shape ``(rows,)``."""
        return self.formula(cov, row_var[:, None] if cov.ndim == 2 else row_var, col_var)


def root(x: Tensor) -> Tensor:
    """A square root whose gradient at 0 is 0, and which takes a rounded -0.0…1 for 0."""
    flat = x <= 0
    return torch.where(flat, 0, torch.where(flat, 1, x).sqrt())


def snap_distance(dtype: torch.dtype) -> float:
    """Correlations this near to ±1 are ±1: arccos would turn rounding errors ε into √ε."""
    return 4 * torch.finfo(dtype).eps


def correlation(cov: Tensor, scale: Tensor, snap: float) -> tuple[Tensor, Tensor]:
    """The cosine ``cov / scale`` and its angle, with finite gradients at ±1 and at scale 0."""
    cosine = cov / torch.where(scale > 0, scale, 1)
    aligned = cosine.abs() >= 1 - snap
    angle = torch.where(aligned, 0, cosine).acos()
    return cosine, torch.where(aligned, (cosine < 0).to(cov.dtype) * math.pi, angle)


@dataclass(frozen=True)
class Identity(Nonlinearity):
    def __call__(self, x: Tensor) -> Tensor:
        return x

    def formula(self, cov: Tensor, p: Tensor, q: Tensor) -> Duals:
        return cov, torch.ones_like(cov)

    def mean(self, variance: Tensor) -> Tensor:
        return torch.zeros_like(variance)


@dataclass(frozen=True)
class Rectifier(Nonlinearity):
    """The leaky ReLU ``a x + (1 - a) max(x, 0)``.

    With θ the angle between ``u`` and ``v``, both are positive with probability
    ``P = (π - θ) / 2π``. The duals are ``a k + (1 - a)² (√(pq) sin θ / 2π + P k)`` and
    ``a + (1 - a)² P``.
    """

    slope: float = 0.0

    def __call__(self, x: Tensor) -> Tensor:
        return torch.nn.functional.leaky_relu(x, self.slope) if self.slope else x.relu()

    def formula(self, cov: Tensor, p: Tensor, q: Tensor) -> Duals:
        scale = root(p) * root(q)
        _, angle = correlation(cov, scale, snap_distance(cov.dtype))
        both = 0.5 - angle / math.tau
        bent = (1 - self.slope) ** 2
        value = self.slope * cov + bent * (scale * angle.sin() / math.tau + both * cov)
        return value, self.slope + bent * both

    def mean(self, variance: Tensor) -> Tensor:
        return (1 - self.slope) * root(variance / math.tau)

    def duals(self, cov: Tensor, row_var: Tensor, col_var: Tensor) -> Duals:
        if cov.ndim == 2 and needs_grad(cov, row_var, col_var):
            return _RectifierDuals.apply(self, cov, row_var, col_var)
        if cov.ndim != 2 or not can_compile(cov):
            return super().duals(cov, row_var, col_var)
        block = cov.detach().contiguous().numpy()
        row_std, col_std = (var.detach().clamp_min(0).sqrt().numpy() for var in (row_var, col_var))
        value, derivative = cov.new_empty(cov.shape), cov.new_empty(cov.shape)
        constants = (
            float(self.slope),
            snap_distance(cov.dtype),
            entrywise.arccos_series(block.dtype),
        )
        entrywise.rectifier_duals(
            threads(), block, row_std, col_std, *constants, value.numpy(), derivative.numpy()
        )
        return value, derivative


class _RectifierDuals(torch.autograd.Function):
    """The duals of a block with a backward pass by hand, which needs no second arccos."""

    @staticmethod
    def forward(ctx: Any, rectifier: Rectifier, cov: Tensor, p: Tensor, q: Tensor) -> Duals:
        value, derivative = rectifier.duals(cov, p, q)
        ctx.save_for_backward(cov, p, q, value, derivative)
        ctx.slope = rectifier.slope
        ctx.set_materialize_grads(False)
        return value, derivative

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, of_value: Tensor | None, of_derivative: Tensor | None) -> Any:
        cov, p, q, value, derivative = ctx.saved_tensors
        bent = (1 - ctx.slope) ** 2
        height = torch.addcmul(value, derivative, cov, value=-1)  # (1 - a)² √(pq) sin θ / 2π
        of_value = cov.new_zeros(()) if of_value is None else of_value
        of_cov, of_scale = of_value * derivative, of_value * height
        if of_derivative is not None and bent:
            # At correlation ±1 the angle stays put: a node with itself, or with its twin.
            free = ((derivative - ctx.slope) / bent - 0.25).abs() < 0.25 - snap_distance(cov.dtype)
            turn = (
                torch.where(free & (height > 0), of_derivative / height, 0) * (bent / math.tau) ** 2
            )
            of_cov, of_scale = of_cov + turn, of_scale - turn * cov
        of_p, of_q = (
            torch.where(v > 0, of_scale.sum(1 - i) / (2 * v), 0) for i, v in enumerate((p, q))
        )
        return None, of_cov, of_p, of_q


@dataclass(frozen=True)
class Erf(Nonlinearity):
    """With ``s² = (p + ½)(q + ½)``: ``(2/π) arcsin(k/s)`` and ``(2/π) / √(s² - k²)``."""

    def __call__(self, x: Tensor) -> Tensor:
        return x.erf()

    def formula(self, cov: Tensor, p: Tensor, q: Tensor) -> Duals:
        a, b = (p + 0.5).rsqrt(), (q + 0.5).rsqrt()
        inverse = a * b
        sine = cov * inverse
        # 1 - sine² is at least a² b² (p + q + ½) / 2, which rounding loses at large variances.
        floor = torch.addcmul(a * a / 2, 1 - a * a / 2, b * b / 2)
        secant = torch.where((square := 1 - sine * sine) < floor, floor, square).rsqrt()
        return (sine * secant).atan() * (2 / math.pi), secant * inverse * (2 / math.pi)

    def mean(self, variance: Tensor) -> Tensor:
        return torch.zeros_like(variance)


@dataclass(frozen=True)
class Gelu(Nonlinearity):
    """``x Φ(x)``. The second dual is the derivative of the first in the covariance."""

    def __call__(self, x: Tensor) -> Tensor:
        return torch.nn.functional.gelu(x)

    def formula(self, cov: Tensor, p: Tensor, q: Tensor) -> Duals:
        spread = p * q - cov * cov
        determinant = 1 + p + q + spread + (-spread).relu().detach()
        width = determinant.sqrt()
        both = 0.25 + (cov / width).atan() / math.tau
        rest = (cov * cov / width + p * q * width) / ((1 + p) * (1 + q))
        bend = cov / width * (1 / determinant + 1 / (1 + p) + 1 / (1 + q))
        return both * cov + rest / math.tau, both + bend / math.tau

    def mean(self, variance: Tensor) -> Tensor:
        return variance / (math.tau * (1 + variance)).sqrt()


@dataclass(frozen=True)
class Sine(Nonlinearity):
    """``exp(-(p + q)/2)`` times ``sinh k`` and ``cosh k``, arranged so that nothing overflows."""

    def __call__(self, x: Tensor) -> Tensor:
        return x.sin()

    def formula(self, cov: Tensor, p: Tensor, q: Tensor) -> Duals:
        sign = torch.where(cov < 0, -1, 1)
        size = sign * cov
        peak, fall = (size - (p + q) / 2).exp() / 2, (-2 * size).expm1()
        return -sign * peak * fall, peak * (2 + fall)

    def mean(self, variance: Tensor) -> Tensor:
        return torch.zeros_like(variance)
