"""How well a kernel predicts labels that it has not seen, as a loss that can be minimised."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.likelihoods.minimize import minimize
from gnn_limits.primitives.covariance import cholesky

# The ridge is relative to the kernel's variance between nodes. Below its range, rounding decides.
_FIRST_RIDGE, _MOST_RIDGE = 0.1, 100.0
_LEAST_RIDGE = {torch.float32: 1e-3, torch.float64: 1e-5}
_FIRST_SHARPNESS, _SHARPNESS_RANGE = 4.0, (0.1, 150.0)  # an inverse temperature, for classes
_LOG_SHARE_RANGE = -12.0, 12.0
_PULL = 0.1  # nats for each squared unit by which a logarithm leaves its start
_FEW = 30  # labels, at which that pull is twice as strong
_RIDGE_STEPS = {4.0: 0.0, 0.25: 2.0}  # factors on the ridge, and the nats that each has to gain
_NEGLIGIBLE_NATS = 0.02  # a step that gains less is the last


class Optimum(NamedTuple):
    """Where the loss is least: ``shares`` that add up to 1, a ridge and an inverse temperature."""

    shares: Tensor
    ridge: float
    sharpness: float


class HeldOutLoss:
    """The likelihood's loss on each training example given all the others, and on validation.

    Attributes:
        rows: The ids of the training examples, and then of the validation ones.
        train: The former.
    """

    def __init__(self, dataset: Dataset, dtype: torch.dtype) -> None:
        self.dataset, self.train = dataset, dataset.roles.train
        self.rows = np.concatenate([self.train, dataset.validation])
        self._y, self._least_ridge = dataset.y[self.rows], _LEAST_RIDGE[dtype]

    def __call__(self, block: Tensor, ridge: Any, sharpness: Any) -> Tensor:
        """The loss in nats, for the kernel ``block`` between ``rows`` and ``train``."""
        return self.dataset.likelihood.loss(self._means(block, ridge), self._y, sharpness)

    def _means(self, block: Tensor, ridge: Any) -> Tensor:
        """The prediction for each of ``rows`` from the training examples other than itself."""
        targets, count = self.dataset.targets, len(self.train)
        gram = block[:count] + ridge * torch.eye(count, dtype=block.dtype)
        weights, precisions = _Solve.apply(gram, targets)
        left_out = targets - weights / precisions[:, None]
        return self.dataset.likelihood.restored(torch.cat([left_out, block[count:] @ weights]))

    def minimise(self, block: Callable[[Tensor], Tensor], count: int, steps: int) -> Optimum:
        """The best ``count`` shares for the kernel ``block(shares)``, with a ridge.

        A weak pull towards equal shares keeps a few labels from deciding too much.
        """
        start = np.log([*[1.0] * count, _FIRST_RIDGE, _FIRST_SHARPNESS])
        ridges = math.log(self._least_ridge), math.log(_MOST_RIDGE)
        bounds = [*[_LOG_SHARE_RANGE] * count, ridges, np.log(_SHARPNESS_RANGE)]
        strength = _PULL * (1 + _FEW / len(self.rows))

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            with torch.enable_grad():
                logs = torch.tensor(point, requires_grad=True)
                pull = strength * (logs - torch.from_numpy(start))[:-1].square().sum()
                loss = self(block(logs[:count].softmax(0)), *logs[count:].exp()) + pull
                (gradient,) = torch.autograd.grad(loss / len(self.rows), logs)
            return loss.item() / len(self.rows), gradient.numpy()

        options = {"maxfun": steps, "ftol": _NEGLIGIBLE_NATS / len(self.rows)}
        point = minimize(objective, start, jac=True, bounds=bounds, options=options).x
        shares = torch.from_numpy(point[:count]).softmax(0)
        return Optimum(shares, *np.exp(point[count:]).tolist())

    def settled_ridge(self, block: Tensor, ridge: float) -> float:
        """``ridge``, moved in coarse steps for as long as the calibrated loss falls.

        ``minimise`` stops short where the labels are exact or pure noise, and its loss cannot tell
        a rare class's rate. A smaller ridge has to gain more, since it promises more.
        """
        nats = self._calibrated(block, ridge)
        for factor, least_gain in _RIDGE_STEPS.items():
            while True:
                moved = min(max(factor * ridge, self._least_ridge), _MOST_RIDGE)
                if not (moved_nats := self._calibrated(block, moved)) < nats - least_gain:
                    break
                ridge, nats = moved, moved_nats
        return ridge

    def _calibrated(self, block: Tensor, ridge: float) -> float:
        return self.dataset.likelihood.calibrated_loss(self._means(block, ridge), self._y)

    def bound(self, ridge: float) -> str | None:
        """Whether ``ridge`` is at, or beyond, the "lower" or the "upper" end of its range."""
        if ridge < 1.001 * self._least_ridge:
            return "lower"
        return "upper" if 1.001 * ridge > _MOST_RIDGE else None


class _Solve(torch.autograd.Function):
    """``G⁻¹ y`` and the diagonal of ``G⁻¹``. Its gradient takes a single product of matrices."""

    @staticmethod
    def forward(ctx: Any, gram: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        inverse = torch.cholesky_inverse(cholesky(gram, 0.0)[0])
        ctx.save_for_backward(inverse, weights := inverse @ y)
        return weights, inverse.diagonal().clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (inverse, weights), (of_weights, of_diagonal) = ctx.saved_tensors, gradients
        through_weights = (inverse @ of_weights) @ weights.T
        return through_weights.addmm_(inverse * of_diagonal, inverse, beta=-1, alpha=-1), None
