"""An exact GP. Predictions stream, so that no block of all nodes × all labels is held."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp.fitted import Fitted, Joint, Solution, cholesky
from gnn_limits.primitives.correlation import inverse_root
from gnn_limits.primitives.row_tiles import even_slices
from gnn_limits.runtime import memory, progress

_TILE_BYTES = 2**29  # larger tiles of predicted × training nodes share more of their fields
_SOLVED_ENTRIES = 2**22  # of a tile, that are copied to float64 and solved at once


class Exact(Fitted):
    """Its formulas are those of Rasmussen and Williams 2006: 2.23, 2.24 and 5.12."""

    def _gains(self, diagonal: Tensor) -> Tensor:
        """The factor by which the normalisation multiplies each node's row and column."""
        diagonal = diagonal.double().cpu()
        return inverse_root(diagonal) if self.values.unit_diagonal else torch.ones_like(diagonal)

    @cached_property
    def _training(self) -> tuple[Solution, Tensor]:
        """The regression on the normalised ``K`` of the training nodes, and their gains."""
        gains = self._gains((gram := self.kernel.block(self.train, self.train)).diag())
        gram, y = gains[:, None] * gram.cpu() * gains, self.targets.standard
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
        mean = self.targets.standard - self.solution.weights * variance[:, None]
        return mean[which], (self.values.scale * variance[which] - self.noise).clamp_min(0)

    def mean(self, kernel: LimitKernel, nodes: np.ndarray) -> Tensor:
        solution, train_gains = self._training
        mean = (
            kernel.matmul(nodes, self.train, solution.weights * train_gains[:, None]).double().cpu()
        )
        return (
            self._gains(kernel.diag(nodes))[:, None] * mean if self.values.unit_diagonal else mean
        )

    def latent(self, kernel: LimitKernel, nodes: np.ndarray) -> tuple[Tensor, Tensor]:
        (solution, train_gains), count = self._training, len(self.train)
        gains = self._gains(diagonal := kernel.diag(nodes))
        size = min(_TILE_BYTES, memory.parse_size(kernel.max_memory or _TILE_BYTES))
        tiles = even_slices(len(nodes), size // (count * kernel.like.element_size()))
        operations = 3.0 * len(nodes) * count**2  # of a triangular solve in float64
        if tiles:
            operations += len(tiles) * kernel.cost(nodes[tiles[0]], self.train)

        means = gains.new_empty(len(nodes), solution.weights.shape[1])
        variances = gains.square() * diagonal.cpu()
        what = f"predicting {len(nodes):,} {kernel.unit}s"
        with progress.job(what, operations, 3 * size) as track:
            for tile in track(tiles, len(tiles)):
                block = kernel.block(nodes[tile], self.train)
                for rows in even_slices(len(block), _SOLVED_ENTRIES // count):
                    cross = gains[tile][rows, None] * block[rows].cpu() * train_gains
                    means[tile][rows] = cross @ solution.weights
                    variances[tile][rows] -= solution.whitened(cross).square().sum(1)
                del block
        return means, self.values.scale * variances.clamp_min(0)

    def _cross(self, kernel: LimitKernel, nodes: np.ndarray, gains: Tensor) -> Tensor:
        """The normalised block of ``nodes``, which have these gains, by the training nodes."""
        return gains[:, None] * kernel.block(nodes, self.train).cpu() * self._training[1]

    def label_weights(self, node: int) -> Tensor:
        nodes = np.array([node])
        cross = self._cross(self.kernel, nodes, self._gains(self.kernel.diag(nodes)))
        return torch.cholesky_solve(cross.T, self.solution.factor)[:, 0]

    def part_means(self, node: int) -> Tensor:
        gain = self._gains(self.kernel.diag(nodes := np.array([node])))
        crosses = [self._cross(part, nodes, gain) for part in self._part_kernels()]
        return torch.cat(crosses) @ self.solution.weights

    def joint(self, nodes: np.ndarray) -> Joint:
        (solution, train_gains), count = self._training, len(nodes)
        # In one block, the graph is walked from these nodes only.
        block = self.kernel.block(nodes, np.concatenate([nodes, self.train])).cpu()
        gains = self._gains(block[:, :count].diagonal())
        square = gains[:, None] * block[:, :count] * gains
        half = solution.whitened(cross := gains[:, None] * block[:, count:] * train_gains)
        scale = self.values.scale
        return Joint(cross @ solution.weights, scale * (square - half @ half.T), scale * square)
