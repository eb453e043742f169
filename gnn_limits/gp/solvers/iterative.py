"""The exact posterior mean for many labels, from products with a kernel that is never held."""

import itertools
import math
import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.splits import sample
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp.solvers.base import Inducing
from gnn_limits.gp.solvers.conjugate_gradients import conjugate_gradients
from gnn_limits.gp.solvers.patchwork import Patchwork
from gnn_limits.runtime import progress

MOST_OPERATIONS = 7e12  # of a step under inducing="auto", which takes about 20 s on two cores
TOLERANCE, MOST_STEPS, _USUAL_STEPS = 0.01, 100, 10
_SINGLE_ABOVE = 1e-4  # times the mean variance. Such a ridge drowns the rounding of float32.
_SINGLE_RANGE = 1e-12, 1e12  # of the mean variance
_VECTORS = 10  # that conjugate gradients hold at once
_CHECKED = 256  # nodes, on which the patchwork is compared with the exact means


@dataclass(eq=False)
class Iterative(Patchwork):
    """Conjugate gradients give the means, with the patchwork as their preconditioner.

    Variances, and predictions that leave out labels, remain the patchwork's.

    Attributes:
        weights: ``(K + ridge · I)⁻¹ y``, or any guess at it.
        residual: What ``conjugate_gradients`` left, or NaN while ``weights`` is a guess.
    """

    title, refines_means = "Iterative", True

    weights: np.ndarray = field(default_factory=lambda: np.zeros(0))
    residual: float = math.nan

    def __post_init__(self) -> None:
        super().__post_init__()
        if not len(self.weights):
            self.weights, self.residual = np.zeros(self.targets.shape), math.nan
        if self.weights.shape != self.targets.shape or not np.isfinite(self.weights).all():
            raise ValueError("its solution is not that of its labels")

    @staticmethod
    def suits(inducing: Inducing, labels: int, kernel: LimitKernel) -> bool:
        if inducing == "iterative" and (kernel.unit != "node" or kernel.layers.is_sampled):
            raise ValueError(
                "The iterative solver takes nodes, under a kernel that is not sampled. Leave out "
                "--iterative, or inducing='iterative'."
            )
        if inducing == "iterative":
            return True
        is_patched = Patchwork.suits(inducing, labels, kernel)
        return is_patched and kernel.square_cost(labels) <= MOST_OPERATIONS

    @staticmethod
    def _announce() -> None:
        progress.say(
            "The means are solved iteratively. Variances, and predictions that leave out a label, "
            "are approximated. See --exact, or inducing= in Python."
        )

    def moved(self, kernel: LimitKernel, places: np.ndarray) -> Self:
        return replace(super().moved(kernel, places), residual=math.nan)

    @cached_property
    def _gains(self) -> Tensor:
        return self._factors.gains(self.kernel, self.train)[:, None]

    @cached_property
    def _is_single(self) -> bool:
        """Whether products may be in float32, which halves their time."""
        variance, (least, most) = float(self.kernel.diag(self.inducing).mean()), _SINGLE_RANGE
        size = 1.0 if self.values.unit_diagonal else variance
        return self.values.ridge > _SINGLE_ABOVE * size and least < variance < most

    @cached_property
    def _own_for_products(self) -> LimitKernel:
        return self._for_products(self.kernel)

    def _for_products(self, kernel: LimitKernel) -> LimitKernel:
        return replace(kernel, graph=kernel.node_graph.as_float32()) if self._is_single else kernel

    def _solved(self) -> Tensor:
        """``weights``, which are first brought within the tolerance if they are a guess."""
        if not math.isnan(self.residual):
            return torch.from_numpy(self.weights)
        kernel, gains, ridge = self._own_for_products, self._gains, self.values.ridge

        def times(x: Tensor) -> Tensor:
            return gains * kernel.square_times(self.train, gains * x).double().cpu() + ridge * x

        guess = torch.from_numpy(self.weights)
        steps = conjugate_gradients(times, self.precision.times, self.targets, guess)
        cost = self._solving_cost(len(self.train)), _VECTORS * self.targets.nbytes
        with progress.job(f"solving for {len(self.train):,} labels", *cost) as track:
            for step in track(itertools.islice(steps, MOST_STEPS), _USUAL_STEPS):
                weights, residual = step
                if residual <= TOLERANCE:
                    break
        if not residual <= TOLERANCE:
            warnings.warn(
                f"After {MOST_STEPS} steps the solver's residual is {residual:.2g}, above its "
                f"tolerance of {TOLERANCE}. Use --exact or --inducing, or inducing= in Python.",
                stacklevel=1,
            )
        self.weights, self.residual = weights.numpy(), residual
        return weights

    def _solving_cost(self, labels: int) -> float:
        return _USUAL_STEPS * self._own_for_products.square_cost(labels)

    def cost(self, labels: int, predicted: int) -> float:
        return super().cost(labels, predicted) + self._solving_cost(labels)

    def mean(self, kernel: LimitKernel, ids: np.ndarray) -> Tensor:
        if not len(ids):
            return self.targets[:0]
        fast = self._own_for_products if kernel is self.kernel else self._for_products(kernel)
        product = fast.matmul(ids, self.train, self._gains * self._solved()).double().cpu()
        return self._factors.gains(kernel, ids)[:, None] * product

    def latent(self, kernel: LimitKernel, ids: np.ndarray) -> tuple[Tensor, Tensor]:
        return self.mean(kernel, ids), super().latent(kernel, ids)[1]

    def fitted_values(self) -> dict[str, Any]:
        self._solved()
        return {"residual": float(self.residual), "tolerance": TOLERANCE} | self._patchwork_error

    @cached_property
    def _patchwork_error(self) -> dict[str, float]:
        """The root mean square distance of its means from the exact ones, in deviations."""
        others = np.setdiff1d(np.arange(len(self.kernel.graph)), self.train)
        if not len(ids := sample(others, _CHECKED)):
            return {}
        near, variance = super().latent(self.kernel, ids)
        squares = (near - self.mean(self.kernel, ids)).square().mean(1) / (variance + self.noise)
        return {"patchwork_error": float(squares.mean().sqrt())}
