"""The duals of any elementwise function, by quadrature with an error check.

Mehler's formula gives ``E[f(u) f(v)] = Σ a_k(u) a_k(v) ρ^k``, so most entries cost only a short
series whose Hermite coefficients come from one integral per node. Parseval's identity bounds the
rest of the series. Entries that the bound does not clear, those with ρ near ±1, are integrated
in polar coordinates. Every integral is cut where its argument is 0, the usual place of a kink or a
steep rise, and its nodes are doubled until the value settles.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from scipy.special import roots_legendre
from torch import Tensor

from gnn_limits.primitives.dispatch import needs_grad
from gnn_limits.primitives.duals import Duals, Nonlinearity, correlation, root, snap_distance

Function = Callable[[Tensor], Tensor]

_TERMS = 96, 384
_REACH = 12.0  # standard deviations; Hermite functions fall like exp(-z²/4)
_BATCH_POINTS = 2**20


class _Expansion(NamedTuple):
    std: Tensor  # (nodes,)
    power: Tensor  # E[f²], (nodes,)
    coefficients: Tensor  # (terms, nodes)
    tails: Tensor  # share of the power that lies beyond each term, (terms, nodes)


@dataclass(frozen=True)
class Quadrature(Nonlinearity):
    """Any differentiable torch function. Errors are relative to ``√(E[f(u)²] E[f(v)²])``."""

    function: Function
    tolerance: float = 1e-8

    def __call__(self, x: Tensor) -> Tensor:
        return self.function(x.clone())  # the function may work in place

    def formula(self, cov: Tensor, p: Tensor, q: Tensor) -> Duals:
        tolerance = max(self.tolerance, torch.finfo(cov.dtype).eps)
        value, derivative = (self._dual(order, cov, p, q, tolerance) for order in (0, 1))
        return value.to(cov.dtype), derivative.to(cov.dtype)

    def mean(self, variance: Tensor) -> Tensor:
        tolerance = max(self.tolerance, torch.finfo(variance.dtype).eps)
        return self.expand(0, variance, tolerance, _TERMS[0]).coefficients[0].to(variance.dtype)

    def _evaluate(self, order: int, x: Tensor) -> Tensor:
        if order == 0:
            return self(x)
        learning = needs_grad(x)
        with torch.inference_mode(False), torch.enable_grad(), _own_graph():
            x = x if learning else x.detach().clone().requires_grad_()
            return torch.autograd.grad(self(x).sum(), x, create_graph=learning)[0]

    def _dual(self, order: int, cov: Tensor, p: Tensor, q: Tensor, tolerance: float) -> Tensor:
        if cov.ndim == 1:
            return self.expand(order, p, tolerance, _TERMS[0]).power
        expand = Quadrature.expand if needs_grad(cov, q) else _expand_once
        for most in _TERMS:
            rows = self.expand(order, p.flatten(), tolerance, most)
            cols = expand(self, order, q, tolerance, most)
            scale = rows.std[:, None] * cols.std
            cosine, angle = correlation(cov.double(), scale, snap_distance(cov.dtype))
            worst = (rows.tails.amax(1) * cols.tails.amax(1)).sqrt()
            terms = min(int((worst > tolerance).sum()) + 1, most)
            bound = torch.outer(rows.tails[terms - 1], cols.tails[terms - 1]).sqrt()
            i, j = (bound * cosine.detach().abs() ** terms > tolerance).nonzero().T
            if len(i) <= max(cov.shape):  # few enough double integrals to spare a longer series
                break

        total = torch.zeros_like(cosine)
        for a, b in zip(
            rows.coefficients[:terms].flip(0), cols.coefficients[:terms].flip(0), strict=True
        ):
            total = torch.addr(total * cosine, a, b)
        if not len(i):
            return total
        size = (rows.power[i] * cols.power[j]).detach().sqrt()
        pairs = torch.stack([rows.std[i], cols.std[j], angle[i, j]], dim=1)
        exact = self._settle(functools.partial(self._polar, order), pairs, size, tolerance, 24)
        return total.index_put((i, j), exact[:, 0])

    def expand(self, order: int, variance: Tensor, tolerance: float, terms: int) -> _Expansion:
        std = root(variance.double())
        integrate = functools.partial(self._hermite, order, terms)
        moments = self._settle(integrate, std[:, None], None, tolerance, 48 + terms // 2)
        power, coefficients = moments[:, 0].square(), moments[:, 1:].T.contiguous()
        tails = (power - coefficients.square().cumsum(0)) / power.clamp_min(1e-300)
        # Rounding hides a smaller tail, whose square root may still count.
        return _Expansion(std, power, coefficients, tails.detach().clamp_min(1e-14))

    def _hermite(self, order: int, terms: int, std: Tensor, count: int) -> Tensor:
        """For each standard deviation, ``√E[f²]`` and then the Hermite coefficients."""
        z, weight, basis = (part.to(std.device) for part in _hermite_rule(terms, count))
        moments = []
        for batch in std.split(_BATCH_POINTS // len(z)):
            f = self._evaluate(order, batch * z)
            moments.append(torch.cat([root(f.square() @ weight)[:, None], f @ basis], dim=1))
        return torch.cat(moments)

    def _polar(self, order: int, pairs: Tensor, count: int) -> Tensor:
        """``E[f(u) f(v)]`` with ``u = s r sin φ`` and ``v = t r sin(φ - θ)``, per row (s, t, θ)."""
        x, w = (part.to(pairs.device) for part in _legendre(count))
        radius = 9 * x.square()  # crowds the nodes towards 0, where a wide input changes fastest
        radial = 18 * x * w * radius * (-radius.square() / 2).exp() / math.tau
        f = functools.partial(self._evaluate, order)

        def integrate(batch: Tensor) -> Tensor:
            s, t, theta = batch.T[..., None]
            phi = torch.cat([theta * x, theta + (math.pi - theta) * x], dim=1)
            arc = torch.cat([theta * w, (math.pi - theta) * w], dim=1)
            u = (s * phi.sin())[..., None] * radius
            v = (t * (phi - theta).sin())[..., None] * radius
            return (((f(u) * f(v) + f(-u) * f(-v)) @ radial) * arc).sum(1, keepdim=True)

        def with_slopes(batch: Tensor) -> Tensor:
            """The integrals, linear in ``batch`` around here, so that autograd keeps no grid."""
            with _own_graph():
                value = integrate(here := batch.detach().requires_grad_())
                (slopes,) = torch.autograd.grad(value.sum(), here)
            return value.detach() + (slopes * (batch - batch.detach())).sum(1, keepdim=True)

        batches = pairs.split(max(_BATCH_POINTS // (4 * count**2), 1))
        return torch.cat(list(map(with_slopes if needs_grad(pairs) else integrate, batches)))

    def _settle(
        self,
        integrate: Callable[[Tensor, int], Tensor],
        cases: Tensor,
        size: Tensor | None,
        tolerance: float,
        count: int,
    ) -> Tensor:
        """Double the nodes of each case until its integrals move by less than the tolerance."""
        result = integrate(cases, count)
        size = result[:, 0].detach() if size is None else size
        unsettled = torch.arange(len(cases), device=cases.device)
        for doubling in range(1, 6):
            finer = integrate(cases[unsettled], count << doubling)
            error = (finer - result[unsettled]).detach().abs().amax(1)
            error = error / size[unsettled].clamp_min(1e-300)
            result = result.index_put((unsettled,), finer)
            unsettled = unsettled[~(error <= tolerance)]
            if not len(unsettled):
                return result
        name = getattr(self.function, "__name__", self.function)
        raise ValueError(
            f"Quadrature of the activation {name} is off by {float(error.max()):.1g} at variances "
            f"up to {float(cases[unsettled, 0].detach().max()) ** 2:.3g}, above the tolerance "
            f"{tolerance:.1g}. Scale the features down, choose a function that is finite and "
            "smooth away from 0, or pass layers.Activation(function, tolerance=...)."
        )


def _own_graph() -> torch.autograd.graph.saved_tensors_hooks:
    """Keeps an inner backward pass apart from any checkpoint around it."""
    return torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved)


# The tiles of a block share their column variances, and a tensor hashes by identity.
_expand_once = functools.lru_cache(maxsize=4)(Quadrature.expand)


@functools.cache
@torch.inference_mode(False)
def _legendre(count: int) -> tuple[Tensor, Tensor]:
    """Gauss–Legendre nodes and weights on [0, 1]."""
    x, w = roots_legendre(count)
    return torch.from_numpy((x + 1) / 2), torch.from_numpy(w / 2)


@functools.cache
@torch.inference_mode(False)
def _hermite_rule(terms: int, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Nodes and Gaussian weights on both half-lines, and the weighted orthonormal polynomials."""
    x, w = _legendre(count)
    z = _REACH * torch.cat([-x, x])
    weight = _REACH * torch.cat([w, w]) * (-z.square() / 2).exp() / math.sqrt(math.tau)
    basis = [torch.ones_like(z), z]
    for k in range(1, terms - 1):
        basis.append((z * basis[k] - math.sqrt(k) * basis[k - 1]) / math.sqrt(k + 1))
    return z, weight, torch.stack(basis, dim=1) * weight[:, None]
