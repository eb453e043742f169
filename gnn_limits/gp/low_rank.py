"""A GP on Nyström's features. Its cost is linear in the number of labels."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gnn_limits import progress
from gnn_limits.engine import nystrom
from gnn_limits.engine.plan import runs
from gnn_limits.gp.fitted import Fitted, Hyperparameters
from gnn_limits.gp.fitting import NOISE_RATIOS, ZERO_KERNEL
from gnn_limits.gp.posterior import cholesky
from gnn_limits.gp.ridge import RIDGES, best_ridge
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.task import Task


@dataclass
class LowRank(Fitted):
    """The kernel is ``Φ Φᵀ``, so the posterior is that of a linear model on the rows of ``Φ``.

    Until ``tune`` has run, only the layers of ``found`` count.
    """

    inducing: np.ndarray
    layerwise: bool

    def _features(self, graph: Graph) -> Tensor:
        options = self.inducing, self.kind, self.layerwise, self.max_memory
        return nystrom.features(self.found.layers, graph, *options)

    @cached_property
    def _own(self) -> Tensor:
        return self._features(self.graph)

    @cached_property
    def errors(self) -> dict[str, float | None]:
        return nystrom.sampled_errors(
            self.found.layers, self.graph, self.kind, self._own, self.max_memory
        )

    def _rows(
        self, graph: Graph, nodes: np.ndarray, unit: bool, what: str = ""
    ) -> Iterator[tuple[slice, Tensor]]:
        """The features of ``nodes`` in slabs. ``what`` names work that is quadratic in the rank."""
        features = self._own if graph is self.graph else self._features(graph)
        slabs = runs(len(nodes), nystrom.SLAB) or [slice(0)]
        operations = bool(what) * len(nodes) * len(self.inducing) ** 2 * features.element_size() / 2
        with progress.job(what, operations, features.nbytes) as track:
            for slab in track(slabs, len(slabs)):
                rows = features[nodes[slab]]
                yield slab, torch.nn.functional.normalize(rows, eps=1e-30) if unit else rows

    def _moments(self, unit: bool) -> tuple[Tensor, Tensor]:
        """``Φᵀ Φ`` and ``Φᵀ y`` on the training nodes."""
        rank, targets = len(self.inducing), self.targets.standard
        gram, moment = targets.new_zeros(rank, rank), targets.new_zeros(rank, targets.shape[1])
        for slab, rows in self._rows(self.graph, self.train, unit, "the normal equations"):
            centre = rows.mean(0)  # the common part would swamp the rest in float32
            rest, mean = rows - centre, centre.double().cpu()
            gram += (rest.T @ rest).double().cpu() + len(rows) * torch.outer(mean, mean)
            moment += rows.double().cpu().T @ targets[slab]
        return gram, moment

    def tune(self, task: Task, unit: bool | None, validated: bool) -> None:
        """Choose the normalisation, the scale and the noise from one spectrum for each kernel."""
        targets, best = self.targets, None
        count, outputs = targets.standard.shape
        for is_unit in (False, True) if unit is None else (unit,):
            gram, moment = moments = self._moments(is_unit)
            if not (size := float(gram.trace()) / count) > 0:
                raise ValueError(ZERO_KERNEL)
            spectrum, basis = torch.linalg.eigh(gram)
            ridges, along = size * (RIDGES if validated else NOISE_RATIOS), basis.T @ moment
            shifted = spectrum.clamp_min(0) + ridges[:, None]
            left = targets.standard.square().sum() - (along.square().sum(1) / shifted).sum(1)
            scales = left.clamp_min(1e-9 * count) / (ridges * count * outputs)
            volumes = shifted.log().sum(1) + (count - len(gram)) * ridges.log()
            likelihoods = -(count * scales.log() + volumes)
            index, merit = int(likelihoods.argmax()), (float(likelihoods.max()), 0.0)
            if validated:
                weights = (basis @ (along[:, None] / shifted.T[:, :, None]).flatten(1)).to(
                    self._own
                )
                means = torch.cat(
                    [r @ weights for _, r in self._rows(self.graph, task.val, is_unit)]
                )
                means = means.double().cpu().unflatten(1, (len(ridges), -1)).transpose(0, 1)
                index, score, error = best_ridge(means * targets.spread + targets.centre, task)
                merit = score, -error
            if best is None or merit > best:
                scale, best, self._chosen = float(scales[index]), merit, moments
                noise = scale * float(ridges[index])
                self.found = Hyperparameters(self.found.layers, is_unit, scale, noise)

    @cached_property
    def _chosen(self) -> tuple[Tensor, Tensor]:
        return self._moments(self.found.unit_diagonal)

    @cached_property
    def _solved(self) -> tuple[Tensor, Tensor, float]:
        """The factor of ``Φᵀ Φ + ridge``, the posterior mean of the weights, and the jitter."""
        gram, moment = self._chosen
        ridge = self.found.noise / self.found.scale
        factor, jitter = cholesky(gram + ridge * torch.eye(len(gram), dtype=gram.dtype))
        return factor, torch.cholesky_solve(moment, factor), jitter * self.found.scale

    @property
    def jitter(self) -> float:
        return self._solved[2]

    def log_likelihood(self) -> float:
        (factor, weights, _), targets = self._solved, self.targets.standard
        (count, outputs), rank = targets.shape, len(factor)
        fit = (targets.square().sum() - (weights * self._chosen[1]).sum()) / self.noise
        volume = 2 * factor.diagonal().log().sum() + rank * math.log(self.found.scale / self.noise)
        return float(-(fit + outputs * (volume + count * math.log(math.tau * self.noise))) / 2)

    def _whitened(self, rows: Tensor) -> Tensor:
        upper = self._solved[0].mT.to(rows)
        return torch.linalg.solve_triangular(upper, rows, upper=True, left=False)

    def mean(self, graph: Graph, nodes: np.ndarray) -> Tensor:
        slabs = self._rows(graph, nodes, self.found.unit_diagonal)
        return torch.cat([rows.double().cpu() @ self._solved[1] for _, rows in slabs])

    def latent(self, graph: Graph, nodes: np.ndarray) -> tuple[Tensor, Tensor]:
        means, variances = [], []
        for _, rows in self._rows(graph, nodes, self.found.unit_diagonal, "the variances"):
            means.append(rows.double().cpu() @ self._solved[1])
            variances.append(self.noise * self._whitened(rows).square().sum(1).double().cpu())
        return torch.cat(means), torch.cat(variances)

    def leave_one_out(self, which: np.ndarray | slice) -> tuple[Tensor, Tensor]:
        mean, variance = self.latent(self.graph, self.train[which])
        kept, targets = (1 - variance / self.noise).clamp_min(1e-12), self.targets.standard[which]
        return targets - (targets - mean) / kept[:, None], variance / kept

    def joint(self, nodes: np.ndarray, prior: bool) -> tuple[Tensor, Tensor]:
        slabs = self._rows(self.graph, nodes, self.found.unit_diagonal)
        rows = torch.cat([rows for _, rows in slabs]).double().cpu()
        if prior:
            return rows.new_zeros(len(nodes), 1), self.found.scale * rows @ rows.T
        half = self._whitened(rows)
        return rows @ self._solved[1], self.noise * half @ half.T
