"""Newton's method within bounds, for a log likelihood whose every value costs a kernel.

Its parameters are logarithms. Each step is the best one under a quadratic model, inside a box
around the current point that grows while the model holds and shrinks when it does not.
"""

import warnings
from collections.abc import Iterator
from typing import Protocol

import numpy as np
import scipy.linalg
import scipy.optimize

MOST_STEPS = 60
_FIRST_RADIUS = 2.0
_DAMPING = 0.01  # nats. It keeps still a parameter on which the likelihood does not depend.
_NEGLIGIBLE_NATS = 0.003  # a step that promises less is not taken
_LAST_NATS = 0.05  # a step that promises and gains less, and stays inside its box, is the last


class LogLikelihood(Protocol):
    def move_to(self, point: np.ndarray) -> None:
        """Take on these parameters."""

    def value(self) -> float:
        """The log likelihood."""

    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """The gradient, and a positive semidefinite approximation of the negative Hessian."""


def ascend(likelihood: LogLikelihood, start: np.ndarray, bounds: np.ndarray) -> Iterator[None]:
    """Move ``likelihood`` to a maximum, and yield after each step.

    ``bounds`` has a row for each parameter, with its least and its largest value.
    """
    likelihood.move_to(point := start.clip(*bounds.T))
    value, radius = likelihood.value(), _FIRST_RADIUS
    for _ in range(MOST_STEPS):
        gradient, information = likelihood.derivatives()
        gain = 0.0
        while not gain > 0:
            box = (bounds - point[:, None]).clip(-radius, radius)
            step, promise = _best_step(gradient, information, box)
            if promise < _NEGLIGIBLE_NATS:
                likelihood.move_to(point)
                yield
                return
            likelihood.move_to(point + step)
            gain, length = likelihood.value() - value, abs(step).max()
            is_last = max(gain, promise) < _LAST_NATS and length < 0.99 * radius
            radius = _next_radius(radius, length, gain / promise)
        point, value = point + step, value + gain
        yield
        if is_last:
            return
    warnings.warn(
        f"The marginal likelihood was still rising after {MOST_STEPS} steps.", stacklevel=2
    )


def _best_step(
    gradient: np.ndarray, information: np.ndarray, box: np.ndarray
) -> tuple[np.ndarray, float]:
    """The maximum of the quadratic model inside ``box``, and what it gains there."""
    damped = information + _DAMPING * np.eye(len(gradient))
    root = scipy.linalg.cholesky(damped)
    target = scipy.linalg.solve_triangular(root, gradient, trans="T")
    step = scipy.optimize.lsq_linear(root, target, tuple(box.T), method="bvls").x
    return step, float(gradient @ step - step @ damped @ step / 2)


def _next_radius(radius: float, length: float, kept: float) -> float:
    """The trust radius after a step of this ``length``, which ``kept`` a share of its promise."""
    if kept > 0.75:
        return max(radius, 2 * length)
    return radius if kept > 0.25 else length / 3
