"""A kernel's eigenvalues, and how well it agrees with another or with a target."""

import math

import torch
from torch import Tensor

from gnn_limits.likelihoods import likelihood_of


def alignment(first: Tensor, second: Tensor) -> float:
    """The cosine between two centred kernels on the same nodes. It is 0 for a constant one.

    Args:
        first: Shape ``(nodes, nodes)``.
        second: A kernel of the same shape.

    Example:
        >>> ntk = gl.GCN().kernels(data).ntk
        >>> round(alignment(ntk, 3 * ntk + 1), 6)
        1.0
    """
    first, second = _checked(first), _checked(second)
    if first.shape != second.shape:
        raise ValueError(
            f"The kernels are on {len(first)} and {len(second)} nodes. Give both the same nodes."
        )
    a, b = (_centred(kernel / (kernel.abs().max() or 1)) for kernel in (first, second))
    flat = min(a.norm(), b.norm()) < 1e-14 * len(a)
    return 0.0 if flat else float((a * b).sum() / (a.norm() * b.norm()))


def target_alignment(kernel: Tensor, y: Tensor) -> float:
    """``alignment`` with the Gram matrix of the targets. Integers are classes, taken one-hot.

    Args:
        kernel: Shape ``(nodes, nodes)``.
        y: Shape ``(nodes,)`` or ``(nodes, targets)``.

    Example:
        >>> round(target_alignment((data.y[:, None] == data.y).double(), data.y), 6)
        1.0
    """
    likelihood, y = likelihood_of(y).read(y.cpu())
    if len(y) != len(kernel) or not likelihood.has_label(y).all():
        raise ValueError(
            f"y must hold a label for each of the kernel's {len(kernel)} nodes. Leave out those "
            "that have none."
        )
    table = _centred_columns(likelihood.table(y))
    return alignment(kernel, table @ table.T)


def spectrum(kernel: Tensor) -> Tensor:
    """The eigenvalues, largest first. One within rounding of 0 is 0.

    Args:
        kernel: Shape ``(nodes, nodes)``.

    Example:
        >>> spectrum(torch.tensor([[2.0, 1.0], [1.0, 2.0]]))
        tensor([3., 1.], dtype=torch.float64)
    """
    values = torch.linalg.eigvalsh(_checked(kernel)).flip(0)
    return values.where(values.abs() > 8 * torch.finfo(kernel.dtype).eps * values.abs().max(), 0)


def condition_number(kernel: Tensor) -> float:
    """The largest eigenvalue over the smallest, or infinity for a singular kernel.

    Args:
        kernel: Shape ``(nodes, nodes)``.

    Example:
        >>> condition_number(torch.tensor([[4.0, 0.0], [0.0, 0.5]]))
        8.0
    """
    values = spectrum(kernel)
    return float(values[0] / values[-1]) if values[-1] > 0 else math.inf


def _checked(kernel: Tensor) -> Tensor:
    if not isinstance(kernel, Tensor) or kernel.ndim != 2 or not 0 < len(kernel) == kernel.shape[1]:
        raise ValueError("Expected a square tensor. Ask for a kernel with the same rows and cols.")
    if not kernel.isfinite().all():
        raise ValueError("The kernel has entries that are not finite. Check how it was made.")
    return kernel.detach().double().cpu()


def _centred_columns(table: Tensor) -> Tensor:
    return table - table.mean(0)


def _centred(kernel: Tensor) -> Tensor:
    return _centred_columns(_centred_columns(kernel).T)
