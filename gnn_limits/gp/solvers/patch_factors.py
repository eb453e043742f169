"""The algebra of a GP that is close to the exact one, in time and memory linear in the labels.

Its kernel is exact between two nodes of one patch, and Nyström's between any others. That is the
partially independent conditional of Snelson and Ghahramani 2007. With ``Φ`` for Nyström's features,
the labels have the covariance ``Φ Φᵀ + R``, where ``R`` has a block for each patch. By Woodbury's
identity its inverse is ``R⁻¹ - V Vᵀ``, with ``V = R⁻¹ Φ L⁻ᵀ`` and ``L Lᵀ = I + Φᵀ R⁻¹ Φ``.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_limits.engine import nystrom
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp.solvers.base import Reading
from gnn_limits.gp.tuning.outliers import Precision
from gnn_limits.primitives.covariance import cholesky, inverse_root
from gnn_limits.primitives.row_tiles import even_slices
from gnn_limits.runtime import progress

_BATCH = 2048  # examples whose rows of the kernel are held at once
_ENTRIES = 2**23  # of the rows of V that are gathered at once
_OPERATIONS = 6  # as ``progress.job`` takes them, for a label and a pair of its row's entries
_NO_PATCH = -1


class _Patch(NamedTuple):
    """Its labels' places in ``train``, and its blocks of ``Φ``, of ``R⁻¹`` and of ``V``."""

    places: np.ndarray
    features: Tensor
    inverse: Tensor
    low_rank: Tensor


class _Batch(NamedTuple):
    """Some examples of one patch. Their labels' weights are ``shared Vᵀ``, plus ``own`` there.

    Attributes:
        rows: Their places among those that were asked for.
        features: Their rows of ``Φ``.
        rest: What ``Φ Φᵀ`` misses of their covariance with the patch's labels.
    """

    rows: np.ndarray
    patch: _Patch
    features: Tensor
    rest: Tensor
    shared: Tensor

    @property
    def own(self) -> Tensor:
        return self.rest @ self.patch.inverse


class PatchFactors:
    """The regression on ``train`` with the kernel's approximation, at a scale of 1.

    Args:
        is_unit: Whether the kernel is scaled to a unit diagonal.
        inducing: The ids of Nyström's inducing nodes.
        patches: Each node's patch. A node beyond them is in none.
    """

    def __init__(
        self,
        kernel: LimitKernel,
        is_unit: bool,
        ridge: float,
        train: np.ndarray,
        inducing: np.ndarray,
        patches: np.ndarray,
    ) -> None:
        self._kernel, self._is_unit, self._train = kernel, is_unit, train
        self._inducing, self._patch_of = inducing, patches
        self._gains = torch.ones(len(patches), dtype=torch.float64)
        self._gains[train] = self.gains(kernel, train)
        self._upper = nystrom.upper_factor(self._block(kernel, inducing, inducing), kernel.like)
        self._low_rank = torch.empty(len(train), len(inducing), dtype=torch.float64)
        self._patches: dict[int, _Patch] = {}
        self._order = np.argsort(patches[train], kind="stable")  # the places, patch by patch

        self.log_determinant, inner = 0.0, torch.eye(len(inducing), dtype=torch.float64)
        numbers, sizes = np.unique(patches[train], return_counts=True)
        members = np.split(self._order, sizes.cumsum()[:-1])
        shares = self._low_rank.split(sizes.tolist())
        with self._job(members) as track:
            for number, places, low_rank in track(
                zip(numbers, members, shares, strict=True), len(sizes)
            ):
                features, block = self._rows(kernel, train[places], places)
                factor, _ = cholesky(block - features @ features.T, ridge)
                inverse = torch.cholesky_inverse(factor)
                inner += features.T @ low_rank.copy_(inverse @ features)
                self.log_determinant += 2 * float(factor.diagonal().log().sum())
                self._patches[number] = _Patch(places, features, inverse, low_rank)
        self._lower, _ = cholesky(inner, 0.0)
        self.log_determinant += 2 * float(self._lower.diagonal().log().sum())
        for patch in self._patches.values():
            patch.low_rank.copy_(self._whitened(patch.low_rank))

    def _job(self, members: list[np.ndarray]) -> AbstractContextManager[progress.Tracker]:
        first, count = self._train[members[0]], len(self._train)
        columns = np.append(self._inducing, first)
        operations = len(members) * self._kernel.cost(first, columns)
        operations += _OPERATIONS * count * len(columns) ** 2
        size = torch.float64.itemsize * count * (len(self._inducing) + len(columns))
        return progress.job(f"the patches of {count:,} labels", operations, size)

    def gains(self, kernel: LimitKernel, ids: np.ndarray) -> Tensor:
        """The factor by which the normalisation multiplies each example's row and column."""
        if not self._is_unit:
            return torch.ones(len(ids), dtype=torch.float64)
        return inverse_root(kernel.diag(ids).double().cpu())

    def _block(
        self,
        kernel: LimitKernel,
        ids: np.ndarray,
        labels: np.ndarray,
        part: LimitKernel | None = None,
    ) -> Tensor:
        block = (part or kernel).block(ids, labels).double().cpu()
        return self.gains(kernel, ids)[:, None] * block * self._gains[labels]

    def _rows(
        self,
        kernel: LimitKernel,
        ids: np.ndarray,
        places: np.ndarray,
        part: LimitKernel | None = None,
    ) -> tuple[Tensor, Tensor]:
        """``Φ`` on ``ids``, and their exact covariance with the labels at ``places``."""
        block = self._block(kernel, ids, np.append(self._inducing, self._train[places]), part)
        columns, exact = block.split([len(self._inducing), len(places)], 1)
        return torch.linalg.solve_triangular(self._upper, columns, upper=True, left=False), exact

    def _whitened(self, rows: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self._lower.mT, rows, upper=True, left=False)

    # The inverse of the labels' covariance

    @property
    def precision(self) -> Precision:
        return Precision(self._diagonal, self._times, self._blocks)

    def _diagonal(self) -> Tensor:
        diagonal = torch.empty(len(self._train), dtype=torch.float64)
        for places, _, inverse, low_rank in self._patches.values():
            diagonal[places] = inverse.diagonal() - low_rank.square().sum(1)
        return diagonal

    def _times(self, y: Tensor) -> Tensor:
        product, shared = torch.empty_like(y), self._low_rank.T @ y[self._order]
        for places, _, inverse, low_rank in self._patches.values():
            product[places] = inverse @ y[places] - low_rank @ shared
        return product

    def _blocks(self, places: Tensor) -> Tensor:
        rows = torch.from_numpy(np.argsort(self._order))[places]
        batches = rows.split(max(_ENTRIES // (rows.shape[1] * len(self._inducing)), 1))
        blocks = torch.cat([-(half := self._low_rank[some]) @ half.mT for some in batches])
        start = 0
        for patch in self._patches.values():
            within = rows - start
            is_here = (within >= 0) & (within < len(patch.places))
            which, first = is_here.nonzero().T
            pair, second = is_here[which].nonzero().T
            which, first = which[pair], first[pair]
            blocks[which, first, second] += patch.inverse[
                within[which, first], within[which, second]
            ]
            start += len(patch.places)
        return blocks

    # The posterior

    def _batches(
        self,
        kernel: LimitKernel,
        ids: np.ndarray,
        most: int = _BATCH,
        part: LimitKernel | None = None,
    ) -> Iterator[_Batch]:
        numbers = np.append(self._patch_of, _NO_PATCH).take(ids, mode="clip")
        nothing = self._low_rank[:0]
        no_labels = _Patch(self._order[:0], nothing, nothing[:, :0], nothing)
        for number in np.unique(numbers):
            patch, members = self._patches.get(number, no_labels), np.flatnonzero(numbers == number)
            for rows in (members[some] for some in even_slices(len(members), most)):
                features, exact = self._rows(kernel, ids[rows], patch.places, part)
                rest = exact - features @ patch.features.T
                shared = self._whitened(features) - rest @ patch.low_rank
                yield _Batch(rows, patch, features, rest, shared)

    def regressed(self, kernel: LimitKernel, ids: np.ndarray, targets: Tensor) -> Tensor:
        """The posterior means at ``ids``, if the labels were ``targets``."""
        means = targets.new_empty(len(ids), targets.shape[1])
        moment = self._low_rank.T @ targets[self._order]
        for batch in self._batches(kernel, ids):
            own = batch.patch.inverse @ targets[batch.patch.places]
            means[batch.rows] = batch.shared @ moment + batch.rest @ own
        return means

    def reading(
        self,
        kernel: LimitKernel,
        ids: np.ndarray,
        targets: Tensor,
        places: Tensor,
        part: LimitKernel | None = None,
    ) -> Reading:
        """As ``Solver.reading``."""
        means, weights = (
            targets.new_empty(len(ids), targets.shape[1]),
            targets.new_empty(places.shape),
        )
        variances = self.gains(kernel, ids).square() * kernel.diag(ids).cpu()
        moment, ranks = self._low_rank.T @ targets[self._order], np.argsort(self._order)
        for batch in self._batches(kernel, ids, part=part):
            rows, own = batch.rows, batch.own
            means[rows] = batch.shared @ moment + own @ targets[batch.patch.places]
            explained = batch.features.square().sum(1) + (own * batch.rest).sum(1)
            variances[rows] += batch.shared.square().sum(1) - explained
            if places.numel():
                for row, shared, local in zip(rows, batch.shared, own, strict=True):
                    spread = targets.new_zeros(len(targets))
                    spread[batch.patch.places] = local
                    wanted = places[row].numpy()
                    weights[row] = spread[wanted] + self._low_rank[ranks[wanted]] @ shared
        return Reading(means, variances.clamp_min(0), weights)

    def kernel_error(self, ids: np.ndarray) -> float:
        """The relative root mean square error of the kernel between these distinct nodes."""
        (features, _), exact = self._rows(self._kernel, ids, self._order[:0]), self._square(ids)
        is_apart = torch.from_numpy(self._patch_of[ids, None] != self._patch_of[ids])
        gap = (exact - features @ features.T) * is_apart
        return float(gap.triu(1).norm()) / (float(exact.triu(1).norm()) or math.inf)

    def _square(self, ids: np.ndarray) -> Tensor:
        gains = self.gains(self._kernel, ids)
        return gains[:, None] * self._kernel.block(ids, ids).double().cpu() * gains

    def covariances(self, ids: np.ndarray) -> tuple[Tensor, Tensor]:
        """The covariance of these examples after the labels, and the exact one before them."""
        prior = self._square(ids)
        posterior, shared = torch.zeros_like(prior), prior.new_empty(len(ids), len(self._inducing))
        for batch in self._batches(self._kernel, ids, max(len(ids), 1)):
            square, shared[batch.rows] = np.ix_(batch.rows, batch.rows), batch.shared
            explained = batch.features @ batch.features.T + batch.own @ batch.rest.T
            posterior[square] = prior[square] - explained
        return posterior + shared @ shared.T, prior
