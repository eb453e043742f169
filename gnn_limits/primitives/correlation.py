"""Scaling a kernel to a unit diagonal."""

import torch
from torch import Tensor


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
