"""An exact GP for several targets, each on the examples that have it, from one factor.

With ``A = (K + ridge · I)⁻¹`` on all training examples, a target that lacks the labels ``G`` has
``A - Hᵀ H`` in its place, where ``A_GG = C Cᵀ`` and ``H = C⁻¹ A_G``.
"""

import math
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.folds import Folds, without_labels
from gnn_limits.data.gaps import patterns
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp.solvers.base import Inducing
from gnn_limits.gp.solvers.cholesky import Cholesky
from gnn_limits.gp.solvers.factored import Solution
from gnn_limits.gp.tuning.outliers import Precision
from gnn_limits.primitives.covariance import cholesky
from gnn_limits.runtime import memory

_REMEDY = "Fit each target on its own, or use fewer labels (--train-size)."
_PAIR_BYTES = 48  # per pair of training examples: six float64 matrices


class _Lack(NamedTuple):
    """A mask of the outputs that lack the same labels, the places of those, ``C`` and ``H``."""

    outputs: Tensor
    places: Tensor
    factor: Tensor
    half: Tensor


class Gapped(Cholesky):
    """``targets`` has NaN for a gap, and variances have a column for each output.

    ``precision`` and ``reading`` take no account of the gaps.
    """

    @staticmethod
    def serves(dataset: Dataset) -> bool:
        return dataset.times is None and dataset.has_gaps

    @staticmethod
    def suits(inducing: Inducing, labels: int, kernel: LimitKernel) -> bool:
        if inducing not in ("auto", "exact"):
            raise ValueError(
                "Targets with gaps are solved exactly. Leave out --inducing and --iterative, or "
                "inducing= in Python. Or fit each target on its own."
            )
        return True

    @staticmethod
    def require(labels: int) -> None:
        memory.require(_PAIR_BYTES * labels**2, f"A GP on {labels:,} labels with gaps", _REMEDY)

    def tune(
        self, dataset: Dataset, criterion: str, unit: bool | None, learn: Collection[str]
    ) -> None:
        """Fit the values to the target that has the most labels."""
        exact = Cholesky.start(self.kernel, fullest := dataset.without_gaps(), "exact")
        exact.tune(fullest, criterion, unit, learn)
        self.condition(dataset, exact.values)

    @cached_property
    def _lacks(self) -> list[_Lack]:
        found, lacks = patterns(self.targets), []
        gaps = sum(int((~pattern.is_known).sum()) for pattern in found)
        size = 2 * torch.float64.itemsize * gaps * len(self.train)
        memory.require(size, f"A GP on targets with {gaps:,} gaps", _REMEDY)
        for outputs, is_known in found:
            rows = self._inverse[places := (~is_known).nonzero()[:, 0]]
            factor = cholesky(rows[:, places], 0.0)[0] if len(places) else rows[:, places]
            half = torch.linalg.solve_triangular(factor, rows, upper=False)
            lacks.append(_Lack(outputs, places, factor, half))
        return lacks

    def _pulls(self, targets: Tensor) -> Tensor:
        """Each output's own ``A``, times its column of ``targets``."""
        pulls = self._inverse @ (targets := targets.nan_to_num(0))
        for lack in self._lacks:
            pulls[:, lack.outputs] -= lack.half.T @ (lack.half @ targets[:, lack.outputs])
        return pulls

    @cached_property
    def solution(self) -> Solution:
        (factor, jitter, _), weights = self._training, self._pulls(self.targets)
        return Solution(factor, weights, (self.targets * weights).nansum(), jitter)

    def log_likelihood(self) -> float:
        log_det = sum(
            2 * lack.outputs.sum() * lack.factor.diag().log().sum() for lack in self._lacks
        )
        gaps = int(self.targets.isnan().sum()) * math.log(math.tau * self.values.scale)
        return super().log_likelihood() - (float(log_det) - gaps) / 2

    def _posteriors(self, with_all: Tensor, cross: Tensor) -> list[tuple[Tensor | slice, Tensor]]:
        roots = ((lack.outputs, cross @ lack.half.T) for lack in self._lacks)
        return [(own, with_all.addmm(root, root.T, alpha=self.values.scale)) for own, root in roots]

    def _explained(self, cross: Tensor, solution: Solution) -> Tensor:
        explained = super()._explained(cross, solution).repeat(1, self.targets.shape[1])
        for lack in self._lacks:
            explained[:, lack.outputs] -= (cross @ lack.half.T).square().sum(1, keepdim=True)
        return explained

    def leave_one_out(self, which: np.ndarray | slice) -> tuple[Tensor, Tensor]:
        """In a gap there is nothing to leave out, and the prediction is from all other labels."""
        targets, variance = self.targets.nan_to_num(0), torch.empty_like(self.targets)
        mean = torch.empty_like(targets)
        for outputs, places, factor, half in self._lacks:
            own = 1 / (self._inverse.diagonal() - half.square().sum(0))
            means = targets[:, outputs] - self.solution.weights[:, outputs] * own[:, None]
            root = torch.linalg.solve_triangular(
                factor, torch.eye(len(places)).double(), upper=False
            )
            own[places], means[places] = (
                root.square().sum(0),
                -root.T @ (half @ targets[:, outputs]),
            )
            mean[:, outputs], variance[:, outputs] = means, own[:, None]
        return mean[which], (self.values.scale * variance[which] - self.noise).clamp_min(0)

    def held_out(self, folds: Folds) -> tuple[Tensor, Tensor]:
        places, count = folds.places(self.train), len(self.train)
        weights = self.targets.new_zeros(len(places), count)
        weights.scatter_(1, places[:, :1].clamp_min(0), 1.0)  # a label reads itself
        with_all = torch.full_like(weights[:, 0], -self.noise)
        if (rows := torch.from_numpy(~np.isin(folds.ids, self.train))).any():
            every = torch.arange(count).expand(int(rows.sum()), -1)
            _, with_all[rows], weights[rows] = self.reading(folds.ids[rows.numpy()], every)

        mean, variance = weights.new_empty(2, len(places), self.targets.shape[1])
        for outputs, gaps, factor, half in self._lacks:
            shifts = torch.linalg.solve_triangular(factor, weights[:, gaps].T, upper=False).T
            own, inverse = weights - shifts @ half, self._inverse.addmm(half.T, half, alpha=-1)
            inverse[gaps, gaps] = 1  # so that hiding a gap changes nothing
            lost, gained = without_labels(
                Precision.of(inverse).blocks,
                places,
                own.gather(1, places.clamp_min(0)),
                self.solution.weights[:, outputs],
            )
            mean[:, outputs] = own @ self.targets[:, outputs].nan_to_num(0) - lost
            more = self.values.scale * (shifts.square().sum(1) + gained)
            variance[:, outputs] = (with_all + more)[:, None]
        return mean, variance.clamp_min(0)
