"""An exact GP. Predictions stream, so that no block of all nodes × all labels is held."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp.solvers.base import Inducing, Joint, Solution, Solver
from gnn_limits.gp.tuning import selection
from gnn_limits.gp.tuning.marginal_likelihood import maximise_likelihood
from gnn_limits.gp.tuning.selection import Hyperparameters
from gnn_limits.primitives.covariance import cholesky, inverse_root
from gnn_limits.primitives.row_tiles import even_slices
from gnn_limits.runtime import memory, progress

EXACT_UP_TO = 8000  # training examples, under inducing="auto"
_TILE_BYTES = 2**29  # larger tiles of predicted × training nodes share more of their fields
_SOLVED_ENTRIES = 2**22  # of a tile, that are copied to float64 and solved at once


class Cholesky(Solver):
    """The exact posterior: equations 2.23, 2.24 and 5.12 of Rasmussen and Williams 2006."""

    title = "Exact"

    @staticmethod
    def suits(inducing: Inducing, labels: int) -> bool:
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
        choosing = len(selection.alternatives(unit)) * selection.EIGH_OPERATIONS * len(train) ** 3
        with selection.exact_job(len(train), kernel.cost(rows, train) + choosing):
            entries = kernel.block(rows, train), kernel.diag(rows)
            best = selection.choose(selection.kernel_candidates(*entries, unit), dataset, criterion)
        self._set(best.applied_to(self.values))

    def rescale(self, dataset: Dataset, values: Hyperparameters) -> None:
        """Choose the scale at which left-out labels are as far off as their variances say."""
        self.condition(dataset, values)
        mean, variance = self.leave_one_out(slice(None))
        squares = (self.targets - mean).square() / (variance + self.noise)[:, None]
        scale = max(float(squares.mean()), selection.LEAST_SCALE)
        self.values = replace(values, scale=scale * values.scale, noise=scale * values.noise)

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
    def _training(self) -> tuple[Solution, Tensor]:
        """The regression on the normalised ``K`` of the training nodes, and their gains."""
        gains = self._gains((gram := self.kernel.block(self.train, self.train)).diag())
        gram, y = gains[:, None] * gram.cpu() * gains, self.targets
        factor, jitter = cholesky(gram, self.values.noise / self.values.scale)
        weights = torch.cholesky_solve(y, factor)
        return Solution(factor, weights, (y * weights).sum(), jitter), gains

    @property
    def solution(self) -> Solution:
        return self._training[0]

    @cached_property
    def _precisions(self) -> Tensor:
        """The diagonal of ``(K + ridge · I)⁻¹``."""
        return torch.cholesky_inverse(self.solution.factor).diagonal().clone()

    def leave_one_out(self, which: np.ndarray | slice) -> tuple[Tensor, Tensor]:
        variance = 1 / self._precisions
        mean = self.targets - self.solution.weights * variance[:, None]
        return mean[which], (self.values.scale * variance[which] - self.noise).clamp_min(0)

    def mean(self, kernel: LimitKernel, ids: np.ndarray) -> Tensor:
        solution, train_gains = self._training
        mean = (
            kernel.matmul(ids, self.train, solution.weights * train_gains[:, None]).double().cpu()
        )
        return self._gains(kernel.diag(ids))[:, None] * mean if self.values.unit_diagonal else mean

    def latent(self, kernel: LimitKernel, ids: np.ndarray) -> tuple[Tensor, Tensor]:
        (solution, train_gains), count = self._training, len(self.train)
        gains = self._gains(diagonal := kernel.diag(ids))
        size = min(_TILE_BYTES, memory.parse_size(kernel.max_memory or _TILE_BYTES))
        tiles = even_slices(len(ids), size // (count * kernel.like.element_size()))
        operations = 3.0 * len(ids) * count**2  # of a triangular solve in float64
        if tiles:
            operations += len(tiles) * kernel.cost(ids[tiles[0]], self.train)

        means = gains.new_empty(len(ids), solution.weights.shape[1])
        variances = gains.square() * diagonal.cpu()
        what = f"predicting {len(ids):,} {kernel.unit}s"
        with progress.job(what, operations, 3 * size) as track:
            for tile in track(tiles, len(tiles)):
                block = kernel.block(ids[tile], self.train)
                for rows in even_slices(len(block), _SOLVED_ENTRIES // count):
                    cross = gains[tile][rows, None] * block[rows].cpu() * train_gains
                    means[tile][rows] = cross @ solution.weights
                    variances[tile][rows] -= solution.whitened(cross).square().sum(1)
                del block
        return means, self.values.scale * variances.clamp_min(0)

    def _cross(self, kernel: LimitKernel, ids: np.ndarray, gains: Tensor) -> Tensor:
        """The normalised block of ``nodes``, which have these gains, by the training nodes."""
        return gains[:, None] * kernel.block(ids, self.train).cpu() * self._training[1]

    def label_weights(self, example: int) -> Tensor:
        ids = np.array([example])
        cross = self._cross(self.kernel, ids, self._gains(self.kernel.diag(ids)))
        return torch.cholesky_solve(cross.T, self.solution.factor)[:, 0]

    def part_means(self, example: int) -> Tensor:
        gain = self._gains(self.kernel.diag(ids := np.array([example])))
        crosses = [self._cross(part, ids, gain) for part in self._part_kernels()]
        return torch.cat(crosses) @ self.solution.weights

    def joint(self, ids: np.ndarray) -> Joint:
        (solution, train_gains), count = self._training, len(ids)
        # In one block, the graph is walked from these nodes only.
        block = self.kernel.block(ids, np.concatenate([ids, self.train])).cpu()
        gains = self._gains(block[:, :count].diagonal())
        square = gains[:, None] * block[:, :count] * gains
        half = solution.whitened(cross := gains[:, None] * block[:, count:] * train_gains)
        scale = self.values.scale
        return Joint(cross @ solution.weights, scale * (square - half @ half.T), scale * square)
