"""Solving ``M x = y`` for a positive definite ``M`` that is known only by its products.

The library routines cannot stop on the error in units of the noise, and test for convergence only
after ten steps. Here each step may take a minute.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

Product = Callable[[Tensor], Tensor]


def conjugate_gradients(
    times: Product, preconditioned: Product, y: Tensor, start: Tensor
) -> Iterator[tuple[Tensor, float]]:
    """Ever better solutions for each column of ``y``, one for each product with ``M``.

    Each comes with its residual as a share of ``y``, both in the preconditioner's norm.
    """
    x, residual = start, y - times(start) if start.any() else y
    size = float((y * preconditioned(y)).sum())
    direction, power = torch.zeros_like(y), y.new_zeros(y.shape[1])
    while True:
        slope, earlier = preconditioned(residual), power
        power = (residual * slope).sum(0)
        yield x, (max(float(power.sum()), 0) / size) ** 0.5 if size else 0.0
        direction = slope + _ratio(power, earlier) * direction
        pushed = times(direction)
        step = _ratio(power, (direction * pushed).sum(0))
        x, residual = x + step * direction, residual - step * pushed


def _ratio(above: Tensor, below: Tensor) -> Tensor:
    return (above / below).where(below > 0, 0)
