"""A GP whose hyperparameters are settled: from nodes to moments, and back to the targets' units."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from gnn_limits.engine.request import compute_kernels
from gnn_limits.gp.posterior import Posterior
from gnn_limits.gp.prediction import Calibration, Prediction
from gnn_limits.gp.ridge import unit_diagonal
from gnn_limits.graph.graph import Graph, Nodes, node_ids
from gnn_limits.layers.base import Layer

if TYPE_CHECKING:
    from torch_geometric.data import Data

_CROSS_ENTRIES = 2**25  # of the block of predicted × training nodes that is held at once


@dataclass(frozen=True)
class Hyperparameters:
    """The covariance of standardised targets is ``scale * kernel + noise * I``."""

    layers: tuple[Layer, ...]
    unit_diagonal: bool
    scale: float
    noise: float


class Targets:
    """Training labels ``y``, and the same centred and scaled as ``standard``."""

    def __init__(self, y: Tensor, classes: int) -> None:
        self.y, self.classes = y, classes
        table = torch.nn.functional.one_hot(y, classes) if classes else y.reshape(len(y), -1)
        self.centre = table.double().mean(0)
        power = (table - self.centre).square().mean(0)
        power = power.mean().expand_as(power) if classes else power  # classes stay comparable
        self.spread = power.where(power > 0, 1).sqrt()
        self.standard = (table - self.centre) / self.spread

    def shaped(self, values: Tensor) -> Tensor:
        """Without the axis of the outputs, if ``y`` is a vector of real numbers."""
        return values[..., 0] if self.y.ndim == 1 and not self.classes else values

    def restored(self, standard: Tensor) -> Tensor:
        return self.shaped(standard * self.spread + self.centre)


@dataclass
class Fitted:
    graph: Graph
    kind: str
    found: Hyperparameters
    train: np.ndarray
    targets: Targets
    max_memory: float | str | None
    calibration: Calibration | None = None

    def _kernel(self, graph: Graph, rows: np.ndarray, cols: np.ndarray | None) -> Tensor:
        kernels = compute_kernels(self.found.layers, graph, rows, cols, self.kind, self.max_memory)
        return getattr(kernels, self.kind)

    def _scaled(self, kernel: Tensor, row_var: Tensor, col_var: Tensor) -> Tensor:
        unit = self.found.unit_diagonal
        return self.found.scale * (unit_diagonal(kernel, row_var, col_var) if unit else kernel)

    @cached_property
    def _training(self) -> tuple[Posterior, Tensor]:
        prior, variance = self.prior(self.train)
        return Posterior(prior, self.found.noise, self.targets.standard), variance

    @property
    def posterior(self) -> Posterior:
        return self._training[0]

    def prior(self, nodes: np.ndarray) -> tuple[Tensor, Tensor]:
        """The prior covariance of ``nodes``, and their variances under the raw kernel."""
        kernel = self._kernel(self.graph, nodes, nodes)
        return self._scaled(kernel, kernel.diag(), kernel.diag()), kernel.diag()

    def cross(self, graph: Graph, nodes: np.ndarray, variance: Tensor) -> Tensor:
        return self._scaled(self._kernel(graph, nodes, self.train), variance, self._training[1])

    def locate(self, nodes: Nodes, data: Data | None) -> tuple[Graph, np.ndarray]:
        """A graph that holds both the training nodes and ``nodes``, and the ids of the latter."""
        if data is None:
            return self.graph, node_ids(nodes, len(self.graph))
        other = Graph.read(data, device="cpu")
        return self.graph.beside(other), len(self.graph) + node_ids(nodes, len(other))

    def latent(self, graph: Graph, nodes: np.ndarray) -> tuple[Tensor, Tensor]:
        """Standardised posterior means ``(nodes, outputs)`` and variances ``(nodes,)``."""
        raw = self._kernel(graph, nodes, None)
        prior = self.found.scale * ((raw > 0).double() if self.found.unit_diagonal else raw)
        step = max(_CROSS_ENTRIES // len(self.train), 1)
        runs = [slice(start, start + step) for start in range(0, len(nodes) or 1, step)]
        parts = [
            self.posterior.condition(self.cross(graph, nodes[r], raw[r]), prior[r]) for r in runs
        ]
        means, variances = zip(*parts, strict=True)
        return torch.cat(means), torch.cat(variances)

    def prediction(self, mean: Tensor, variance: Tensor) -> Prediction:
        targets = self.targets
        noisy, latent = (
            targets.shaped((variance + noise)[:, None] * targets.spread.square())
            for noise in (self.posterior.noise, 0)
        )
        mean = targets.restored(mean)
        probabilities = self.calibration.logits(mean).softmax(1) if self.calibration else None
        return Prediction(mean, noisy, latent, probabilities)
