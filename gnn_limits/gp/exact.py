"""An exact GP. Predictions stream, so that no block of all nodes × all labels is held."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from gnn_limits import memory, progress
from gnn_limits.engine.plan import runs
from gnn_limits.engine.request import compute_kernels, estimated_operations
from gnn_limits.gp.fitted import Fitted
from gnn_limits.gp.posterior import Posterior
from gnn_limits.gp.ridge import inverse_root, unit_diagonal
from gnn_limits.graph.graph import Graph

_TILE_BYTES = 2**29  # larger tiles of predicted × training nodes share more of their fields
_SLAB_ENTRIES = 2**22


@dataclass
class Exact(Fitted):
    def _kernel(
        self, graph: Graph, rows: np.ndarray, cols: np.ndarray | None, weights: Tensor | None = None
    ) -> Tensor:
        options = self.kind, self.max_memory, weights
        return getattr(compute_kernels(self.found.layers, graph, rows, cols, *options), self.kind)

    def _scaled(self, kernel: Tensor, row_var: Tensor, col_var: Tensor) -> Tensor:
        kernel, unit = kernel.double().cpu(), self.found.unit_diagonal
        return self.found.scale * (unit_diagonal(kernel, row_var, col_var) if unit else kernel)

    def _prior(self, nodes: np.ndarray) -> tuple[Tensor, Tensor]:
        """The prior covariance of ``nodes``, and their variances under the raw kernel."""
        kernel = self._kernel(self.graph, nodes, nodes).double().cpu()
        return self._scaled(kernel, kernel.diag(), kernel.diag()), kernel.diag()

    @cached_property
    def _training(self) -> tuple[Posterior, Tensor]:
        prior, variance = self._prior(self.train)
        return Posterior(prior, self.found.noise, self.targets.standard), variance

    @property
    def jitter(self) -> float:
        return self._training[0].jitter

    def log_likelihood(self) -> float:
        return self._training[0].log_likelihood()

    def leave_one_out(self, which: np.ndarray | slice) -> tuple[Tensor, Tensor]:
        mean, variance = self._training[0].leave_one_out()
        return mean[which], variance[which]

    def mean(self, graph: Graph, nodes: np.ndarray) -> Tensor:
        (posterior, variance), unit = self._training, self.found.unit_diagonal
        weights = self.found.scale * posterior.weights
        weights = weights * inverse_root(variance)[:, None] if unit else weights
        mean = self._kernel(graph, nodes, self.train, weights).double().cpu()
        if not unit:
            return mean
        return mean * inverse_root(self._kernel(graph, nodes, None).double().cpu())[:, None]

    def latent(self, graph: Graph, nodes: np.ndarray) -> tuple[Tensor, Tensor]:
        (posterior, variance), count = self._training, len(self.train)
        raw = self._kernel(graph, nodes, None).double().cpu()
        prior = self.found.scale * ((raw > 0).double() if self.found.unit_diagonal else raw)
        size = min(_TILE_BYTES, memory.parse_size(self.max_memory or _TILE_BYTES))
        tiles = runs(len(nodes), size // (count * graph.features.like.element_size()))
        operations = 0.0
        if len(tiles) > 1:
            request = self.found.layers, graph, nodes[tiles[0]], self.train, self.kind
            operations = len(tiles) * estimated_operations(*request, self.max_memory)
            operations += 2 * len(nodes) * count**2

        means, variances = raw.new_empty(len(nodes), posterior.weights.shape[1]), raw.clone()
        with progress.job(f"predicting {len(nodes):,} nodes", operations, 3 * size) as track:
            for tile in track(tiles, len(tiles)):
                kernel = self._kernel(graph, nodes[tile], self.train)
                for slab in runs(len(kernel), _SLAB_ENTRIES // count):
                    cross = self._scaled(kernel[slab], raw[tile][slab], variance)
                    moments = posterior.condition(cross, prior[tile][slab])
                    means[tile][slab], variances[tile][slab] = moments
                del kernel
        return means, variances

    def joint(self, nodes: np.ndarray, prior: bool) -> tuple[Tensor, Tensor]:
        (covariance, raw), (posterior, variance) = self._prior(nodes), self._training
        if prior:
            return raw.new_zeros(len(nodes), 1), covariance
        cross = self._scaled(self._kernel(self.graph, nodes, self.train), raw, variance)
        return posterior.condition(cross, covariance)
