"""Covariance matrices: their correlations, and their Cholesky factors."""

import warnings

import torch
from torch import Tensor

from gnn_limits.primitives.dispatch import needs_grad


def inverse_root(variance: Tensor) -> Tensor:
    """One over each standard deviation, and 0 where that is 0."""
    return variance.where(variance > 0, torch.inf).rsqrt()


def unit_diagonal(
    kernel: Tensor, row_var: Tensor | None = None, col_var: Tensor | None = None
) -> Tensor:
    """Correlations from covariances. A node of variance 0 stays uncorrelated with all.

    The variances of each side are by default the diagonal of ``kernel``.
    """
    rows, cols = (inverse_root(kernel.diag() if v is None else v) for v in (row_var, col_var))
    return kernel * rows[:, None] * cols


def cholesky(
    matrix: Tensor, ridge: float | Tensor, most_jitter: float = 1e-4
) -> tuple[Tensor, float]:
    """The lower factor of a symmetric ``matrix + ridge · I``, and the jitter that it needed.

    ``ridge`` may have an entry for each row. A jitter gets a warning. It is at most ``most_jitter``
    times the mean of the diagonal.
    """
    size = float(
        matrix.detach().diagonal().mean() + torch.as_tensor(ridge, dtype=matrix.dtype).min()
    )
    shares = (10.0**power for power in range(-12, 1) if 10.0**power <= most_jitter)
    for jitter in (0.0, *(size * share for share in shares)):
        shifted = matrix.clone(memory_format=torch.contiguous_format)
        shifted.diagonal().add_(ridge + jitter)
        # LAPACK takes columns. In that order it needs no copy of its own.
        in_place = shifted.mT, shifted.new_zeros((), dtype=torch.int32)
        result = torch.linalg.cholesky_ex(shifted.mT, out=None if needs_grad(shifted) else in_place)
        if not result.info:
            if jitter:
                warnings.warn(f"Added a jitter of {jitter:.1e} to a singular kernel.", stacklevel=2)
            return result.L, jitter
    raise FloatingPointError("The kernel is not positive semidefinite. Check the activation.")


def cholesky_solve(right: Tensor, factor: Tensor) -> Tensor:
    """``(L Lᵀ)⁻¹ right``, for the lower ``factor``. Unlike torch's, it does not copy the factor."""
    half = torch.linalg.solve_triangular(factor, right, upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True)
