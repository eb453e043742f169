"""A GP whose kernel is exact within patches of the graph. Its cost is linear in the labels."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.splits import sample
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp.solvers.base import Inducing, Joint, Reading, Timeless
from gnn_limits.gp.solvers.cholesky import Cholesky
from gnn_limits.gp.solvers.patch_factors import PatchFactors
from gnn_limits.gp.tuning.outliers import Precision
from gnn_limits.gp.tuning.selection import Hyperparameters
from gnn_limits.graph.graph import node_ids
from gnn_limits.graph.partition import patches_by_edges, patches_by_position
from gnn_limits.runtime import memory, progress

INDUCING, PATCH = 1024, 1500  # nodes, and labels in a patch
_MOST_AGGREGATED = 40_000  # nodes, for a kernel whose blocks are aggregates of larger ones
_TUNED = 1500  # training labels, and as many validation ones
_LANDMARKS = 64  # labels, by whose kernels the nodes of a graph without edges are placed
_SAMPLE = 128  # nodes on which the kernel's error is measured


@dataclass(eq=False)
class Patchwork(Timeless):
    """The posterior under the kernel of ``PatchFactors``.

    Attributes:
        inducing: The ids of Nyström's inducing nodes.
        patches: Each node's patch. If it is empty, they are found when they are first needed.
    """

    title = "Patchwork"

    inducing: np.ndarray
    patches: np.ndarray

    def __post_init__(self) -> None:
        super().__post_init__()
        self.inducing = node_ids(self.inducing, len(self.kernel.graph))  # a file's may be edited
        if len(self.patches) not in (0, len(self.kernel.graph)):
            raise ValueError("its patches are not those of its graph")

    @staticmethod
    def suits(inducing: Inducing, labels: int, kernel: LimitKernel) -> bool:
        if inducing != "auto" or kernel.unit != "node" or kernel.layers.is_sampled:
            return False
        rounds = kernel.computation().evaluator.schedule().rounds
        return rounds == 0 or (rounds == 1 and len(kernel.graph) <= _MOST_AGGREGATED)

    @staticmethod
    def require(labels: int) -> None:
        size = torch.float64.itemsize * labels * (2 * INDUCING + PATCH)
        remedy = "Use fewer of them (--train-size), or a few inducing nodes (--inducing)."
        memory.require(size, f"A GP on {labels:,} labels", remedy)

    @classmethod
    def start(cls, kernel: LimitKernel, dataset: Dataset, inducing: Inducing) -> Self:
        train = dataset.roles.train
        chosen = sample(np.unique(train), INDUCING)
        return cls(
            kernel, Hyperparameters(kernel.layers), train, dataset.targets, chosen, train[:0]
        )

    @staticmethod
    def _announce() -> None:
        progress.say(
            "With so many labels, the kernel is exact within patches of the graph, and "
            "approximated between them. See --iterative, or inducing= in Python."
        )

    def tune(
        self, dataset: Dataset, criterion: str, unit: bool | None, learn: Collection[str]
    ) -> None:
        """Fit the values exactly, to a sample of the labels."""
        some = dataset.sampled(_TUNED, _TUNED)
        exact = Cholesky.start(self.kernel, some, "exact")
        exact.tune(some, criterion, unit, learn)
        self.rescale(dataset, exact.values)

    def condition(self, dataset: Dataset, values: Hyperparameters) -> None:
        self._set(values)

    def partners(self, labels: int) -> int:
        return min(labels, INDUCING + PATCH)

    def moved(self, kernel: LimitKernel, places: np.ndarray) -> Self:
        """The patches stay as they are, unless there are new nodes."""
        is_kept, patches = places >= 0, self.patches[:0]
        if len(self.patches) and is_kept.sum() == len(kernel.graph):
            patches = self.patches[is_kept][np.argsort(places[is_kept])]
        train, inducing = places[self.train], places[self.inducing]
        return replace(self, kernel=kernel, train=train, inducing=inducing, patches=patches)

    @cached_property
    def _factors(self) -> PatchFactors:
        if not len(self.patches):
            self._announce()
            self.patches = self._found_patches()
        is_unit = self.values.unit_diagonal
        return PatchFactors(
            self.kernel, is_unit, self.values.ridge, self.train, self.inducing, self.patches
        )

    def _found_patches(self) -> np.ndarray:
        if (topology := self.kernel.node_graph.topology).weights.nnz:
            return patches_by_edges(topology, self.train, PATCH)
        points = self.kernel.block(np.arange(len(topology)), sample(self.inducing, _LANDMARKS))
        return patches_by_position(points, self.train, PATCH)

    def fitted_values(self) -> dict[str, Any]:
        error = self._factors.kernel_error(sample(np.arange(len(self.kernel.graph)), _SAMPLE))
        return {"patches": len(np.unique(self.patches)), "kernel_error": error}

    def log_likelihood(self) -> float:
        (count, outputs), scale = self.targets.shape, self.values.scale
        log_determinant = self._factors.log_determinant + count * math.log(math.tau * scale)
        misfit = float((self.targets * self.precision.times(self.targets)).sum())
        return -(misfit / scale + outputs * log_determinant) / 2

    def mean(self, kernel: LimitKernel, ids: np.ndarray) -> Tensor:
        return self._factors.regressed(kernel, ids, self.targets)

    def regressed(self, ids: np.ndarray, targets: Tensor) -> Tensor:
        return self._factors.regressed(self.kernel, ids, targets)

    def latent(self, kernel: LimitKernel, ids: np.ndarray) -> tuple[Tensor, Tensor]:
        no_places = torch.empty(len(ids), 0, dtype=torch.int64)
        mean, variance, _ = self._factors.reading(kernel, ids, self.targets, no_places)
        return mean, self.values.scale * variance

    @property
    def precision(self) -> Precision:
        return self._factors.precision

    def reading(self, ids: np.ndarray, places: Tensor, part: LimitKernel | None = None) -> Reading:
        found = self._factors.reading(self.kernel, ids, self.targets, places, part)
        return found._replace(variance=self.values.scale * found.variance)

    def joint(self, ids: np.ndarray) -> Joint:
        posterior, prior = (self.values.scale * each for each in self._factors.covariances(ids))
        return Joint(self.mean(self.kernel, ids), [(slice(None), posterior)], prior)
