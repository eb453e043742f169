"""A GP on rows of numbers, under a Laplace kernel whose metric it learns."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from gnn_limits.primitives.covariance import cholesky, cholesky_solve, inverse_root
from gnn_limits.primitives.row_tiles import even_slices

_METRIC_ROWS, _RIDGE_ROWS = 2000, 1000
_FIRST_RIDGE, _RIDGES = 0.3, torch.logspace(-1.5, 1, 11, dtype=torch.float64)
_BANDWIDTH = 2.0  # times the median distance
_SHRINKAGE = 0.5  # of the metric's entries off the diagonal, which few labels get wrong
_CONSTANT_BELOW = 1e-12  # a column's variance
_NEAREST = 1e-3  # bandwidths. The kernel has no gradient between equal rows.
_ENTRIES = 2**23  # of the kernel that are held at once for predictions


@dataclass(frozen=True, eq=False)
class MetricRegression:
    """Its kernel is ``exp(-‖(a - b) transform‖)``.

    Attributes:
        points: The labelled rows, times ``transform``.
        factor: The Cholesky factor of their kernel, with the ridge.
        pulls: That matrix's inverse times the targets.
    """

    transform: Tensor
    points: Tensor
    ridge: float
    factor: Tensor
    pulls: Tensor

    @classmethod
    def fit(cls, rows: Tensor, targets: Tensor, ridge: float | None = None) -> Self:
        """Learn the metric, and any missing ridge, from the first rows. Then take in all."""
        variances = rows.var(0)
        standard = inverse_root(variances.where(variances > _CONSTANT_BELOW, 0)).diag()
        standard = _in_bandwidths(standard, rows)
        transform = standard @ _metric_root(rows[:_METRIC_ROWS] @ standard, targets[:_METRIC_ROWS])
        points = rows @ (transform := _in_bandwidths(transform, rows))
        ridge = ridge or _best_ridge(points[:_RIDGE_ROWS], targets[:_RIDGE_ROWS])
        factor, _ = cholesky(_kernel(points, points).fill_diagonal_(1), ridge)
        return cls(transform, points, ridge, factor, cholesky_solve(targets, factor))

    def mean(self, rows: Tensor) -> Tensor:
        """The prediction for each row."""
        batches = even_slices(len(rows), _ENTRIES // len(self.points)) or [slice(0)]
        points = rows @ self.transform
        return torch.cat([_kernel(points[some], self.points) @ self.pulls for some in batches])

    def weights(self, rows: Tensor) -> Tensor:
        """The weight of each label in each row's prediction, of shape ``(labels, rows)``."""
        return cholesky_solve(_kernel(self.points, rows @ self.transform), self.factor)


def _kernel(left: Tensor, right: Tensor) -> Tensor:
    return torch.cdist(left, right).neg_().exp_()


def _in_bandwidths(transform: Tensor, rows: Tensor) -> Tensor:
    """The transform at the scale at which the bandwidth is 1."""
    distances = torch.pdist(rows[:_RIDGE_ROWS] @ transform)
    apart = distances[distances > 0]
    return transform / (_BANDWIDTH * apart.median()) if len(apart) else transform


def _metric_root(points: Tensor, targets: Tensor) -> Tensor:
    """The root of the mean outer product of a first fit's gradients (Radhakrishnan et al. 2024)."""
    distances = torch.cdist(points, points).fill_diagonal_(0)
    gram = distances.neg().exp_()
    pulls = cholesky_solve(targets, cholesky(gram, _FIRST_RIDGE)[0])
    slopes = gram.div_(distances.clamp_min_(_NEAREST)).fill_diagonal_(0)
    metric = points.new_zeros(points.shape[1], points.shape[1])
    for pull in pulls.split(1, 1):
        gradients = slopes @ (pull * points) - (slopes @ pull) * points
        metric += gradients.T @ gradients
    spectrum, basis = torch.linalg.eigh(metric.lerp(metric.diag().diag(), _SHRINKAGE))
    return basis * spectrum.clamp_min(0).sqrt()


def _best_ridge(points: Tensor, targets: Tensor) -> float:
    """The one with the least squared error when each label is left out in turn."""
    spectrum, basis = torch.linalg.eigh(_kernel(points, points).fill_diagonal_(1))
    along, squares = basis.T @ targets, basis.square()

    def error(ridge: float) -> float:
        gains = 1 / (spectrum[:, None] + ridge)
        return float((basis @ (gains * along) / (squares @ gains)).square().sum())

    return min(_RIDGES.tolist(), key=error)
