"""Exact Gaussian-process algebra from one Cholesky factor, shared by all outputs."""

import math
import warnings

import torch
from torch import Tensor


def cholesky(matrix: Tensor) -> tuple[Tensor, float]:
    """The lower factor, and the jitter that the diagonal needed for it."""
    size = float(matrix.diagonal().mean())
    for jitter in (0.0, *(size * 10.0**power for power in range(-12, -3))):
        eye = torch.eye(len(matrix), dtype=matrix.dtype) if jitter else 0
        factor, failed = torch.linalg.cholesky_ex(matrix + jitter * eye)
        if not failed:
            if jitter:
                warnings.warn(f"Added a jitter of {jitter:.1e} to a singular kernel.", stacklevel=2)
            return factor, jitter
    raise FloatingPointError("The kernel is not positive semidefinite. Check the activation.")


class Posterior:
    """A zero-mean GP with covariance ``kernel`` on the training nodes, given noisy ``targets``."""

    def __init__(self, kernel: Tensor, noise: float, targets: Tensor) -> None:
        noisy = kernel.clone()
        noisy.diagonal().add_(noise)
        self.factor, self.jitter = cholesky(noisy)
        self.targets, self.noise = targets, noise + self.jitter
        self.weights = torch.cholesky_solve(targets, self.factor)

    def log_likelihood(self) -> float:
        nodes, outputs = self.targets.shape
        fit = (self.targets * self.weights).sum() + nodes * outputs * math.log(math.tau)
        return float(-fit / 2 - outputs * self.factor.diagonal().log().sum())

    def condition(self, cross: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        """The latent mean, and variances or a covariance, whichever ``prior`` is."""
        half = torch.linalg.solve_triangular(self.factor, cross.T, upper=False)
        spread = (
            (prior - half.square().sum(0)).clamp_min(0)
            if prior.ndim == 1
            else prior - half.T @ half
        )
        return cross @ self.weights, spread

    def leave_one_out(self) -> tuple[Tensor, Tensor]:
        """The latent mean and variance of each training node, given all the others."""
        variance = 1 / torch.cholesky_inverse(self.factor).diagonal()
        return self.targets - self.weights * variance[:, None], (variance - self.noise).clamp_min(0)
