"""An exact GP. Predictions stream, so that no block of all nodes × all labels is held."""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp.solvers.base import Inducing, Joint, Reading
from gnn_limits.gp.solvers.factored import Factored, Solution
from gnn_limits.gp.tuning import selection
from gnn_limits.gp.tuning.marginal_likelihood import maximise_likelihood, usual_operations
from gnn_limits.gp.tuning.outliers import Precision
from gnn_limits.gp.tuning.selection import Gram, Hyperparameters
from gnn_limits.graph.field import positions
from gnn_limits.primitives.covariance import cholesky, cholesky_solve, inverse_root
from gnn_limits.primitives.row_tiles import even_slices
from gnn_limits.runtime import memory, progress

EXACT_UP_TO = 8000  # training examples, under inducing="auto"
_TILE_BYTES = 2**29  # larger tiles of predicted × training nodes share more of their fields
_WORTH_REUSING = 0.5  # share of the labels. With fewer, the others' rows cost more than a triangle.
_SOLVED_ENTRIES = 2**22  # of a tile, that are copied to float64 and solved at once
# Variances that take minutes are solved in float32, if the ridge drowns its rounding.
_SINGLE_ABOVE, _SINGLE_RIDGE = 1e13, 1e-3  # operations, and times the mean variance


class _Training(NamedTuple):
    """The factor and the jitter of the training nodes' normalised ``K``, and their gains."""

    factor: Tensor
    jitter: float
    gains: Tensor


class Cholesky(Factored):
    """The exact posterior: equations 2.23, 2.24 and 5.12 of Rasmussen and Williams 2006."""

    title = "Exact"
    _known: Gram | None = None

    @staticmethod
    def suits(inducing: Inducing, labels: int, kernel: LimitKernel) -> bool:
        return inducing == "exact" or (inducing == "auto" and labels <= EXACT_UP_TO)

    require = staticmethod(selection.require_exact)

    def tune(
        self, dataset: Dataset, criterion: str, unit: bool | None, learn: Collection[str]
    ) -> None:
        kernel, train = self.kernel, self.train
        if criterion == selection.LIKELIHOOD:
            self._set(maximise_likelihood(kernel, dataset, unit, learn))
            return
        rows = np.concatenate([train, dataset.roles.val])
        with selection.exact_job(len(train), self.tuning_cost(dataset, criterion, unit, learn)):
            entries = kernel.block(rows, train), kernel.diag(rows)
            best = selection.choose(selection.kernel_candidates(*entries, unit), dataset, criterion)
        self._set(best.applied_to(self.values))

    def tuning_cost(
        self, dataset: Dataset, criterion: str, unit: bool | None, learn: Collection[str]
    ) -> float:
        kernel, train = self.kernel, self.train
        if criterion == selection.LIKELIHOOD:
            return usual_operations(kernel, train, learn)
        choosing = len(selection.alternatives(unit)) * selection.EIGH_OPERATIONS * len(train) ** 3
        return kernel.cost(np.concatenate([train, dataset.roles.val]), train) + choosing

    def condition(self, dataset: Dataset, values: Hyperparameters) -> None:
        self._set(values)
        solving = selection.CHOLESKY_OPERATIONS * len(self.train) ** 3
        with selection.exact_job(
            len(self.train), self.kernel.cost(self.train, self.train) + solving
        ):
            self.log_likelihood()  # solves it

    def _gains(self, diagonal: Tensor) -> Tensor:
        """The factor by which the normalisation multiplies each node's row and column."""
        diagonal = diagonal.double().cpu()
        return inverse_root(diagonal) if self.values.unit_diagonal else torch.ones_like(diagonal)

    @cached_property
    def _training(self) -> _Training:
        gram, self._known = self._entries(self._known), None
        gains = self._gains(gram.diag())
        return _Training(*cholesky(gains[:, None] * gram * gains, self.values.ridge), gains)

    def reuse(self, known: Gram) -> None:
        """Keep entries of float64 only. Those of float32 differ visibly from computed ones."""
        self._known = known if self.kernel.like.dtype == torch.float64 else None

    def _entries(self, known: Gram | None) -> Tensor:
        """``K`` on the training examples. Only the rows that are not known yet are computed."""
        train = self.train
        if known is None or (is_known := np.isin(train, known.ids)).mean() < _WORTH_REUSING:
            return self.kernel.block(train, train).cpu()
        places = positions(np.where(is_known, train, known.ids[0]), known.ids)
        entries, new = known.entries[places][:, places], np.flatnonzero(~is_known)
        rows = self.kernel.block(train[new], train).cpu()
        entries[new], entries[:, new] = rows, rows.T
        return entries

    def gram(self, places: np.ndarray) -> Tensor:
        """``K`` between ``train[places]``, from the factor. The graph is not walked again."""
        factor, jitter, _ = self._training
        is_same = torch.from_numpy(places[:, None] == places).to(factor)
        return (rows := factor[places]) @ rows.T - (self.values.ridge + jitter) * is_same

    @cached_property
    def solution(self) -> Solution:
        factor, jitter, _ = self._training
        weights = cholesky_solve(self.targets, factor)
        return Solution(factor, weights, (self.targets * weights).sum(), jitter)

    @cached_property
    def _inverse(self) -> Tensor:
        return torch.cholesky_inverse(self._training.factor)

    @property
    def precision(self) -> Precision:
        return Precision.of(self._inverse)

    def _explained(self, cross: Tensor, solution: Solution) -> Tensor:
        """The variance that the labels remove, as a column, from each row of the kernel."""
        whitened = solution.whitened(cross.to(solution.factor))
        return whitened.square_().sum(1, keepdim=True, dtype=cross.dtype)

    def _posteriors(self, with_all: Tensor, cross: Tensor) -> list[tuple[Tensor | slice, Tensor]]:
        """``Joint.posteriors``, from the covariance without gaps and those rows of the kernel."""
        return [(slice(None), with_all)]

    def mean(self, kernel: LimitKernel, ids: np.ndarray) -> Tensor:
        return self._times(kernel, ids, self.solution.weights)

    def regressed(self, ids: np.ndarray, targets: Tensor) -> Tensor:
        return self._times(self.kernel, ids, self.precision.times(targets))

    def _times(self, kernel: LimitKernel, ids: np.ndarray, weights: Tensor) -> Tensor:
        """The normalised ``K`` between ``ids`` and the training examples, times ``weights``."""
        mean = (
            kernel.matmul(ids, self.train, weights * self._training.gains[:, None]).double().cpu()
        )
        return self._gains(kernel.diag(ids))[:, None] * mean if self.values.unit_diagonal else mean

    def latent(self, kernel: LimitKernel, ids: np.ndarray) -> tuple[Tensor, Tensor]:
        solution, train_gains, count = self.solution, self._training.gains, len(self.train)
        gains = self._gains(diagonal := kernel.diag(ids))
        size = min(_TILE_BYTES, memory.parse_size(kernel.max_memory or _TILE_BYTES))
        tiles = even_slices(len(ids), size // (count * kernel.like.element_size()))
        operations = 3.0 * len(ids) * count**2  # of a triangular solve in float64
        is_noisy = self.values.ridge > _SINGLE_RIDGE * float(
            (gains.square() * diagonal.cpu()).mean()
        )
        if operations > _SINGLE_ABOVE and is_noisy:
            solution, operations = solution._replace(factor=solution.factor.float()), operations / 2
        if tiles:
            operations += len(tiles) * kernel.cost(ids[tiles[0]], self.train)

        means = gains.new_empty(len(ids), solution.weights.shape[1])
        explained = [self._explained(gains.new_empty(0, count), solution)]
        what = f"predicting {len(ids):,} {kernel.unit}s"
        with progress.job(what, operations, 3 * size) as track:
            for tile in track(tiles, len(tiles)):
                block = kernel.block(ids[tile], self.train)
                for rows in even_slices(len(block), _SOLVED_ENTRIES // count):
                    cross = gains[tile][rows, None] * block[rows].cpu() * train_gains
                    means[tile][rows] = cross @ solution.weights
                    explained.append(self._explained(cross, solution))
                del block
        variances = (gains.square() * diagonal.cpu())[:, None] - torch.cat(explained)
        return means, self.values.scale * variances.squeeze(1).clamp_min(0)

    def reading(self, ids: np.ndarray, places: Tensor, part: LimitKernel | None = None) -> Reading:
        gains = self._gains(diagonal := self.kernel.diag(ids))
        block = (part or self.kernel).block(ids, self.train).cpu()
        cross = gains[:, None] * block * self._training.gains
        weights = cholesky_solve(cross.T, self.solution.factor).T
        variance = gains.square() * diagonal.cpu() - (weights * cross).sum(1)
        mean = cross @ self.solution.weights
        return Reading(mean, self.values.scale * variance.clamp_min(0), weights.gather(1, places))

    def joint(self, ids: np.ndarray) -> Joint:
        solution, train_gains, count = self.solution, self._training.gains, len(ids)
        # In one block, the graph is walked from these nodes only.
        block = self.kernel.block(ids, np.concatenate([ids, self.train])).cpu()
        gains = self._gains(block[:, :count].diagonal())
        square = gains[:, None] * block[:, :count] * gains
        half = solution.whitened(cross := gains[:, None] * block[:, count:] * train_gains)
        scale = self.values.scale
        posteriors = self._posteriors(scale * (square - half @ half.T), cross)
        return Joint(cross @ solution.weights, posteriors, scale * square)
