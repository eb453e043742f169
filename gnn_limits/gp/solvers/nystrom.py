"""A GP on Nyström's features. Its cost is linear in the number of labels."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.splits import sample
from gnn_limits.engine import nystrom
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp.solvers.base import Inducing, Joint, Reading
from gnn_limits.gp.solvers.factored import Factored, Solution
from gnn_limits.gp.tuning import selection
from gnn_limits.gp.tuning.marginal_likelihood import maximise_likelihood
from gnn_limits.gp.tuning.outliers import Precision
from gnn_limits.gp.tuning.selection import Candidate, Hyperparameters
from gnn_limits.graph.graph import node_ids
from gnn_limits.layers.sums import summands
from gnn_limits.primitives.covariance import cholesky, cholesky_solve
from gnn_limits.primitives.row_tiles import even_slices
from gnn_limits.runtime import progress

_WEIGHT_SAMPLE = 1000  # training examples from which the weights of a sum are learnt


@dataclass(eq=False)
class Nystrom(Factored):
    """The kernel is ``Φ Φᵀ``, so the posterior is that of a linear model on the rows of ``Φ``.

    Attributes:
        inducing: The ids of the inducing nodes.
        layerwise: Whether the hidden layers are approximated too.
    """

    title, most_hidden = "Nyström", 32

    inducing: np.ndarray
    layerwise: bool = False
    _grams: dict[bool, Tensor] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.inducing = node_ids(self.inducing, len(self.kernel.graph))  # a file's may be edited

    @staticmethod
    def suits(inducing: Inducing, labels: int, kernel: LimitKernel) -> bool:
        return inducing != "exact"

    @classmethod
    def start(cls, kernel: LimitKernel, dataset: Dataset, inducing: Inducing) -> Self:
        """The solver whose inducing examples are a seeded sample of the training ones."""
        train = dataset.roles.train
        if inducing == "auto":
            inducing = nystrom.default_inducing(kernel)
            progress.say(
                f"With so many labels, the kernel is approximated from {inducing:,} training "
                f"{kernel.unit}s. See --inducing and --exact, or inducing= in Python."
            )
        chosen = sample(np.unique(train), int(inducing))
        return cls(kernel, Hyperparameters(kernel.layers), train, dataset.targets, chosen)

    @property
    def rank(self) -> int:
        return len(self.inducing)

    def partners(self, labels: int) -> int:
        return self.rank

    def tune(
        self, dataset: Dataset, criterion: str, unit: bool | None, learn: Collection[str]
    ) -> None:
        """Fit the scale, the noise and the weights of a sum. No variance is learnt."""
        values = self.values
        if criterion == selection.LIKELIHOOD and len(summands(values.layers)) > 1:
            values = maximise_likelihood(self.kernel, dataset.sampled(_WEIGHT_SAMPLE, 0), unit, ())
        self._fit_noise(dataset, values, criterion, unit)

    def rescale(self, dataset: Dataset, values: Hyperparameters) -> None:
        self._fit_noise(dataset, values, selection.LIKELIHOOD, None)

    def condition(self, dataset: Dataset, values: Hyperparameters) -> None:
        self._fit_noise(dataset, values, selection.LIKELIHOOD, values.unit_diagonal)

    def _fit_noise(
        self, dataset: Dataset, values: Hyperparameters, criterion: str, unit: bool | None
    ) -> None:
        """Take on ``values`` with a scale and a noise of its own, which takes up what it misses."""
        self.layerwise = nystrom.is_layerwise(replace(self.kernel, layers=values.layers))
        self._set(values)
        candidates = (self._candidate(u, dataset.roles.val) for u in selection.alternatives(unit))
        self.values = selection.choose(candidates, dataset, criterion).applied_to(values)

    def moved(self, kernel: LimitKernel, places: np.ndarray) -> Self:
        return replace(
            self, kernel=kernel, train=places[self.train], inducing=places[self.inducing]
        )

    @cached_property
    def _factors(self) -> nystrom.Factors:
        return nystrom.factors(self.kernel, self.inducing, self.layerwise)

    @cached_property
    def _errors(self) -> dict[str, float | None]:
        return nystrom.sampled_errors(self.kernel, self._factors.rows)

    def fitted_values(self) -> dict[str, Any]:
        return {"inducing": self.rank} | self._errors

    def _rows(
        self, kernel: LimitKernel, ids: np.ndarray, unit: bool, what: str = ""
    ) -> Iterator[tuple[slice, Tensor]]:
        """``Φ`` on batches of ``nodes``. ``what`` names work that is quadratic in the rank."""
        if kernel is self.kernel:
            features = self._factors.rows
        elif self.layerwise:
            features = nystrom.factors(kernel, self.inducing, layerwise=True).rows
        else:
            features = nystrom.rows_of(kernel, ids, self.inducing, self._factors.upper)
            ids = np.arange(len(ids))
        batches = even_slices(len(ids), nystrom.BATCH_ROWS) or [slice(0)]
        operations = bool(what) * len(ids) * len(self.inducing) ** 2 * features.element_size() / 2
        with progress.job(what, operations, features.nbytes) as track:
            for batch in track(batches, len(batches)):
                rows = features[ids[batch]]
                yield batch, torch.nn.functional.normalize(rows, eps=1e-30) if unit else rows

    def _normal_equations(self, unit: bool) -> tuple[Tensor, Tensor]:
        """``Φᵀ Φ`` and ``Φᵀ y`` on the training nodes."""
        if unit not in self._grams:
            gram = self.targets.new_zeros(self.rank, self.rank)
            for _, rows in self._rows(self.kernel, self.train, unit, "the normal equations"):
                centre = rows.mean(0)  # the common part would swamp the rest in float32
                rest, mean = rows - centre, centre.double().cpu()
                gram += (rest.T @ rest).double().cpu() + len(rows) * torch.outer(mean, mean)
            self._grams[unit] = gram
        return self._grams[unit], self._moment(self.targets, unit)

    def _moment(self, y: Tensor, unit: bool) -> Tensor:
        """``Φᵀ y``."""
        batches = self._rows(self.kernel, self.train, unit)
        return sum((rows.double().cpu().T @ y[batch] for batch, rows in batches), torch.zeros(()))

    def _candidate(self, unit: bool, held_out: np.ndarray) -> Candidate:
        """The raw or the unit-diagonal kernel, as a candidate for ``selection.choose``."""

        def outputs(weights: Tensor, some: slice) -> Tensor:
            batches = self._rows(self.kernel, held_out[some], unit)
            return torch.cat([rows @ weights.to(rows) for _, rows in batches]).double().cpu()

        return Candidate(None, unit, *self._normal_equations(unit), outputs)

    @cached_property
    def solution(self) -> Solution:
        gram, moment = self._normal_equations(self.values.unit_diagonal)
        factor, jitter = cholesky(gram, ridge := self.values.ridge)
        weights = cholesky_solve(moment, factor)
        residual = self.targets.square().sum() - (weights * moment).sum()
        return Solution(factor, weights, residual / (ridge + jitter), jitter)

    def mean(self, kernel: LimitKernel, ids: np.ndarray) -> Tensor:
        return self._times(kernel, ids, self.solution.weights)

    def regressed(self, ids: np.ndarray, targets: Tensor) -> Tensor:
        moment = self._moment(targets, self.values.unit_diagonal)
        return self._times(self.kernel, ids, cholesky_solve(moment, self.solution.factor))

    def _times(self, kernel: LimitKernel, ids: np.ndarray, weights: Tensor) -> Tensor:
        batches = self._rows(kernel, ids, self.values.unit_diagonal)
        return torch.cat([rows.double().cpu() @ weights for _, rows in batches])

    def latent(self, kernel: LimitKernel, ids: np.ndarray) -> tuple[Tensor, Tensor]:
        means, variances = [], []
        for _, rows in self._rows(kernel, ids, self.values.unit_diagonal, "the variances"):
            means.append(rows.double().cpu() @ self.solution.weights)
            variances.append(
                self.noise * self.solution.whitened(rows).square().sum(1).double().cpu()
            )
        return torch.cat(means), torch.cat(variances)

    def leave_one_out(self, which: np.ndarray | slice) -> tuple[Tensor, Tensor]:
        mean, variance = self.latent(self.kernel, self.train[which])
        kept, targets = (1 - variance / self.noise).clamp_min(1e-12), self.targets[which]
        return targets - (targets - mean) / kept[:, None], variance / kept

    def _whole(self, ids: np.ndarray) -> Tensor:
        """``Φ`` on these examples."""
        batches = self._rows(self.kernel, ids, self.values.unit_diagonal)
        return torch.cat([rows for _, rows in batches]).double().cpu()

    @property
    def precision(self) -> Precision:
        """It is ``(I - Φ (Φᵀ Φ + ridge · I)⁻¹ Φᵀ) / ridge``, by Woodbury's identity."""
        ridge = self.noise / self.values.scale

        def times(y: Tensor) -> Tensor:
            return (y - self.regressed(self.train, y)) / ridge

        def blocks(places: Tensor) -> Tensor:
            found = []
            for some in places.split(max(nystrom.BATCH_ROWS // places.shape[1], 1)):
                distinct, inverse = some.unique(return_inverse=True)
                halves = self.solution.whitened(self._whole(self.train[distinct.numpy()]))[inverse]
                found.append((torch.eye(places.shape[1]) - halves @ halves.mT) / ridge)
            return torch.cat(found)

        def diagonal() -> Tensor:
            return (1 - self.latent(self.kernel, self.train)[1] / self.noise).clamp_min(
                1e-12
            ) / ridge

        return Precision(diagonal, times, blocks)

    def reading(self, ids: np.ndarray, places: Tensor, part: LimitKernel | None = None) -> Reading:
        own = self._whole(ids) if part is None else self._rows_of_part(ids, part)
        directions = cholesky_solve(own.T, self.solution.factor).T
        weights = torch.empty(places.shape, dtype=own.dtype)
        for i, direction in enumerate(directions):
            for batch, rows in self._rows(
                self.kernel, self.train[places[i].numpy()], self.values.unit_diagonal
            ):
                weights[i, batch] = rows.double().cpu() @ direction
        return Reading(own @ self.solution.weights, self.noise * (own * directions).sum(1), weights)

    def _rows_of_part(self, ids: np.ndarray, part: LimitKernel) -> Tensor:
        """The share of one part of the kernel's sum in ``Φ``."""
        if self.layerwise:
            own = nystrom.layerwise_columns(part, self.inducing)[ids]
        else:
            own = part.block(ids, self.inducing)
        rows, upper = self._factors
        shares = torch.linalg.solve_triangular(upper, own, upper=True, left=False)
        if self.values.unit_diagonal:
            shares /= rows[ids].norm(dim=1, keepdim=True).clamp_min(1e-30)
        return shares.double().cpu()

    def joint(self, ids: np.ndarray) -> Joint:
        rows = self._whole(ids)
        half, prior = self.solution.whitened(rows), self.values.scale * rows @ rows.T
        posterior = self.noise * half @ half.T
        return Joint(rows @ self.solution.weights, [(slice(None), posterior)], prior)
