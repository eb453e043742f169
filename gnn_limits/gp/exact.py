"""An exact GP. Predictions stream, so that no block of all nodes × all labels is held."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from torch import Tensor

from gnn_limits import memory, progress
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp.correlation import inverse_root, unit_diagonal
from gnn_limits.gp.fitted import Fitted
from gnn_limits.gp.posterior import Posterior
from gnn_limits.primitives.row_tiles import even_slices

_TILE_BYTES = 2**29  # larger tiles of predicted × training nodes share more of their fields
_SOLVED_ENTRIES = 2**22  # of a tile, that are copied to float64 and solved at once


class Exact(Fitted):
    def _scaled(self, block: Tensor, row_var: Tensor, col_var: Tensor) -> Tensor:
        """The prior covariance, from a block of ``K`` and the diagonal of ``K`` on its sides."""
        block, unit = block.double().cpu(), self.values.unit_diagonal
        return self.values.scale * (unit_diagonal(block, row_var, col_var) if unit else block)

    def _prior(self, nodes: np.ndarray) -> tuple[Tensor, Tensor]:
        """The prior covariance of ``nodes``, and the diagonal of ``K`` on them."""
        block = self.kernel.block(nodes, nodes).double().cpu()
        return self._scaled(block, block.diag(), block.diag()), block.diag()

    @cached_property
    def _training(self) -> tuple[Posterior, Tensor]:
        prior, diagonal = self._prior(self.train)
        return Posterior(prior, self.values.noise, self.targets.standard), diagonal

    @property
    def jitter(self) -> float:
        return self._training[0].jitter

    def log_likelihood(self) -> float:
        return self._training[0].log_likelihood()

    def leave_one_out(self, which: np.ndarray | slice) -> tuple[Tensor, Tensor]:
        mean, variance = self._training[0].leave_one_out()
        return mean[which], variance[which]

    def mean(self, kernel: LimitKernel, nodes: np.ndarray) -> Tensor:
        posterior, train_diagonal = self._training
        weights = self.values.scale * posterior.weights
        if not self.values.unit_diagonal:
            return kernel.matmul(nodes, self.train, weights).double().cpu()
        mean = kernel.matmul(nodes, self.train, weights * inverse_root(train_diagonal)[:, None])
        return mean.double().cpu() * inverse_root(kernel.diag(nodes).double().cpu())[:, None]

    def latent(self, kernel: LimitKernel, nodes: np.ndarray) -> tuple[Tensor, Tensor]:
        (posterior, train_diagonal), count = self._training, len(self.train)
        diagonal = kernel.diag(nodes).double().cpu()
        prior = self.values.scale * (
            (diagonal > 0).double() if self.values.unit_diagonal else diagonal
        )
        size = min(_TILE_BYTES, memory.parse_size(kernel.max_memory or _TILE_BYTES))
        tiles, operations = (
            even_slices(len(nodes), size // (count * kernel.like.element_size())),
            0.0,
        )
        if len(tiles) > 1:  # a single tile announces itself
            solves = 2 * len(nodes) * count**2
            operations = len(tiles) * kernel.cost(nodes[tiles[0]], self.train) + solves

        means, variances = prior.new_empty(len(nodes), posterior.weights.shape[1]), prior.clone()
        with progress.job(f"predicting {len(nodes):,} nodes", operations, 3 * size) as track:
            for tile in track(tiles, len(tiles)):
                block = kernel.block(nodes[tile], self.train)
                for rows in even_slices(len(block), _SOLVED_ENTRIES // count):
                    cross = self._scaled(block[rows], diagonal[tile][rows], train_diagonal)
                    moments = posterior.condition(cross, prior[tile][rows])
                    means[tile][rows], variances[tile][rows] = moments
                del block
        return means, variances

    def joint(self, nodes: np.ndarray, prior: bool) -> tuple[Tensor, Tensor]:
        (covariance, diagonal), (posterior, train_diagonal) = self._prior(nodes), self._training
        if prior:
            return diagonal.new_zeros(len(nodes), 1), covariance
        cross = self._scaled(self.kernel.block(nodes, self.train), diagonal, train_diagonal)
        return posterior.condition(cross, covariance)
