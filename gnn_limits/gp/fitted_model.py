"""A fitted GP: all that predictions, decisions and its file need."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.data.dataset import Dataset
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp.settings import Prior, Settings
from gnn_limits.gp.solvers import Solver
from gnn_limits.graph.field import positions
from gnn_limits.layers.sequence import VARIANCES
from gnn_limits.layers.sums import summands
from gnn_limits.likelihoods.base import Moments
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.models.architecture import summand_names
from gnn_limits.priors.offer import learnt_parts, percent, shares_by_source
from gnn_limits.runtime import memory
from gnn_limits.schema.matching import check_another_graph
from gnn_limits.schema.schema import Schema


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A GP after its fit, which never changes. Its methods take an array of examples' rows.

    Attributes:
        settings: The settings that it was fitted under.
        prior: The kernel that they name, or that was learnt or chosen.
        dataset: What it was fitted on, with the calibrated likelihood and without test labels.
        solver: The regression on the training examples.
    """

    settings: Settings
    prior: Prior
    dataset: Dataset
    solver: Solver

    @property
    def schema(self) -> Schema:
        return self.dataset.schema

    @property
    def training_labels(self) -> Tensor:
        """The labels of the examples ``solver.train``, in the target's own units."""
        return self.dataset.y[self.solver.train]

    def read(self, data: Data, labels: bool = True) -> Dataset:
        """``data`` as its own graph was read: in that precision, on that device, with any types."""
        typed = self.dataset.examples.nodes.topology.typed is not None
        machine = self.settings.dtype, self.settings.device
        return Dataset.of(data, *machine, typed=typed, unit=self.schema.unit, labels=labels)

    def predict(
        self, ids: np.ndarray, variance: bool = True, other: Dataset | None = None
    ) -> Prediction:
        """The prediction for its own examples, or for those of an unconnected ``other`` graph."""
        kernel, likelihood = self.solver.kernel, self.dataset.likelihood
        if other is not None:
            check_another_graph(self.schema, other.schema)
            both = self.dataset.examples.graph.beside(other.examples.graph)
            kernel = replace(kernel, graph=self.settings.kernel(self.prior, both).graph)
            ids = len(self.dataset) + ids
        moments = self._moments(kernel, ids, variance or likelihood.mean_needs_variance)
        return Prediction.of(likelihood, moments)

    def unseen(self, ids: np.ndarray, other: Dataset | None = None) -> list[list[str]]:
        """``Examples.unseen``, for the examples that ``predict`` would predict."""
        later = self.dataset if other is None else other
        return self.dataset.examples.unseen(self.solver.train, later.examples, ids, later.schema)

    def leave_one_out(self, which: np.ndarray | slice = slice(None)) -> Prediction:
        """The prediction for each of ``solver.train[which]`` from all the other labels."""
        moments = self._unstandardised(*self.solver.leave_one_out(which))
        return Prediction.of(self.dataset.likelihood, moments)

    def out_of_sample(self, ids: np.ndarray) -> Prediction:
        """The prediction for each of ``ids`` without its own label, with variances if needed."""
        likelihood = self.dataset.likelihood
        return Prediction.of(likelihood, self.held_out_moments(ids, likelihood.needs_variance))

    def held_out_moments(self, ids: np.ndarray, variance: bool) -> Moments:
        """The regression's moments at ``ids``, where a training example's leave out its label."""
        is_trained = np.isin(ids, self.solver.train)
        moments = self._moments(self.solver.kernel, ids[~is_trained], variance)
        if is_trained.any():
            left_out = self.solver.leave_one_out(positions(ids[is_trained], self.solver.train))
            moments = moments.followed_by(self._unstandardised(*left_out))
        return moments[np.argsort(is_trained, kind="stable").argsort()]

    def _moments(self, kernel: LimitKernel, ids: np.ndarray, variance: bool) -> Moments:
        if variance:
            return self._unstandardised(*self.solver.latent(kernel, ids))
        return self._unstandardised(self.solver.mean(kernel, ids))

    def _unstandardised(self, mean: Tensor, variance: Tensor | None = None) -> Moments:
        """The solver's moments in the units of the likelihood's table, and with the noise."""
        likelihood = self.dataset.likelihood
        outputs = [likelihood.restored(mean)]
        if variance is not None:
            both = variance + self.solver.noise, variance
            outputs += [each[:, None] * likelihood.spread.square() for each in both]
        return Moments(*map(likelihood.shaped, outputs))

    def sample(self, ids: np.ndarray, count: int, prior: bool, seed: int | None) -> Tensor:
        """Joint draws of the noise-free function, of shape ``(count, ids, *likelihood.shape)``."""
        size = 6 * torch.float64.itemsize * len(ids) ** 2  # two covariances, and eigenvectors
        memory.require(size, f"A joint draw on {len(ids):,} {self.schema.unit}s", "Pass fewer.")
        joint, likelihood = self.solver.joint(ids), self.dataset.likelihood
        mean, covariance = (0, joint.prior) if prior else (joint.mean, joint.posterior)
        spectrum, basis = torch.linalg.eigh(covariance)  # unlike Cholesky, it needs no jitter
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        shape = count, len(ids), likelihood.outputs
        white = torch.randn(shape, generator=generator, dtype=torch.float64)
        draws = mean + (basis * spectrum.clamp_min(0).sqrt()) @ white
        return likelihood.back(likelihood.shaped(likelihood.restored(draws)))

    def moved(self, later: Dataset, places: np.ndarray) -> Self:
        """The model on the examples of ``later``, where its example ``i`` is ``places[i]``."""
        solver = self.solver.moved(self.settings.kernel(self.prior, later.examples.graph), places)
        likelihood = self.dataset.likelihood
        y = likelihood.placed(self.training_labels, solver.train, len(later))
        dataset = replace(later, likelihood=likelihood, y=y).with_roles(train=solver.train)
        return replace(self, dataset=dataset, solver=solver)

    @property
    def summary(self) -> str:
        """The prior in words: for a learnt sum, the shares of what it draws on."""
        if (parts := learnt_parts(self.prior.architecture)) and not self.solver.values.weights:
            shares = shares_by_source(parts).items()
            return ", ".join(f"{reads} {percent(share)}" for reads, share in shares)
        return self.prior.in_words(self.solver.values.unit_diagonal)

    @property
    def fitted_values(self) -> dict[str, Any]:
        """The values of the prior, the solver and the likelihood, by name and in target units."""
        solver, likelihood = self.solver, self.dataset.likelihood
        squares, values = likelihood.spread.square(), self._prior_values()
        sizes = {
            "scale": solver.values.scale,
            "noise": solver.values.noise,
            "jitter": solver.jitter,
        }
        values |= {name: _one_or_all((size * squares).tolist()) for name, size in sizes.items()}
        values["unit_diagonal"] = solver.values.unit_diagonal
        jacobian = len(solver.train) * float(squares.log().sum()) / 2  # of the standardisation
        values["log_marginal_likelihood"] = solver.log_likelihood() - jacobian
        return values | solver.fitted_values() | likelihood.fitted_values()

    def _prior_values(self) -> dict[str, Any]:
        """The variances and, for a sum, the weights."""
        report, parts = defaultdict[str, Any](dict), summands(self.solver.values.layers).values()
        names = summand_names(self.prior.architecture, len(parts))
        for variance, (name, part) in itertools.product(VARIANCES, zip(names, parts, strict=True)):
            if values := [v for path, v in part.variances().items() if path[-1] == variance]:
                report[variance][name] = _one_or_all(values)
        shares = [part.share for part in learnt_parts(self.prior.architecture)]
        if len(parts) == 1 and not shares:
            return {variance: by_name[names[0]] for variance, by_name in report.items()}
        weights = self.solver.values.weights or shares or [1.0] * len(parts)
        return {**report, "weights": dict(zip(names, weights, strict=True))}


def _one_or_all(values: list[float]) -> float | list[float]:
    return values[0] if len(set(values)) == 1 else values
