"""A fitted GP: all that predictions, decisions and its file need."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.folds import Folds
from gnn_limits.data.gaps import patterns
from gnn_limits.data.holding_out import Scheme
from gnn_limits.data.splits import sample
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp.remoteness import Remoteness
from gnn_limits.gp.second_stage.inputs import StageInputs
from gnn_limits.gp.second_stage.stage import SecondStage
from gnn_limits.gp.settings import Prior, Settings
from gnn_limits.gp.solvers import Solver
from gnn_limits.graph.field import positions
from gnn_limits.graph.pyg import TYPES
from gnn_limits.layers.sequence import VARIANCES
from gnn_limits.layers.sums import summands
from gnn_limits.likelihoods.base import Moments
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.likelihoods.reals import rows
from gnn_limits.models.architecture import summand_names
from gnn_limits.primitives.covariance import cholesky, cholesky_solve, unit_diagonal
from gnn_limits.priors.offer import learnt_parts, percent, shares_by_source
from gnn_limits.runtime import memory
from gnn_limits.schema.matching import check_another_graph
from gnn_limits.schema.schema import Schema

_ACROSS_THE_CUT = 600  # labels


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A GP after its fit, which never changes. Its methods take an array of examples' rows.

    Attributes:
        settings: The settings that it was fitted under.
        prior: The kernel that they name, or that was learnt or chosen.
        dataset: What it was fitted on, with the calibrated likelihood and without test labels.
        solver: The regression on the training examples.
        scheme: How the labels of that data set are held out.
        allows_for_distance: Whether it is less sure far from labels, as ``Remoteness`` finds.
        stage: Any second stage. It has a share in the predictions for its own nodes, unless those
            draw on their own label or do without other labels too.
    """

    settings: Settings
    prior: Prior
    dataset: Dataset
    solver: Solver
    scheme: Scheme
    allows_for_distance: bool = False
    stage: SecondStage | None = None

    @property
    def schema(self) -> Schema:
        return self.dataset.schema

    @property
    def training_labels(self) -> Tensor:
        """The labels of the examples ``solver.train``, in the target's own units."""
        return self.dataset.y[self.solver.train]

    def read(self, data: Data, labels: bool = True) -> Dataset:
        """``data`` as its own graph was read: in that precision, on that device, with any types."""
        used = self.settings.used - TYPES
        used |= TYPES if self.dataset.examples.nodes.topology.typed else frozenset()
        machine = self.settings.dtype, self.settings.device
        dataset = Dataset.of(data, *machine, used=used, unit=self.schema.unit, labels=labels)
        if (dataset.times is None) != (self.dataset.times is None):
            state = "without" if self.dataset.times is None else "with"
            raise ValueError(f"The model was fitted {state} times. Do the same here, or fit again.")
        return dataset

    def is_scored(self, ids: np.ndarray) -> np.ndarray:
        """A mask of the validation and test examples whose labels it took in after its fit."""
        roles = self.dataset.roles
        scored = np.intersect1d(np.append(roles.val, roles.test), self.solver.train)
        return np.isin(ids, scored) & self.dataset.takes_every_label

    def predict(
        self, ids: np.ndarray, variance: bool = True, other: Dataset | None = None
    ) -> Prediction:
        """The prediction for its own examples, or for those of an ``other`` graph.

        That is unconnected, but for the nodes that linked tables share. An example that
        ``is_scored`` is predicted without its own label.
        """
        kernel, likelihood = self.solver.kernel, self.dataset.likelihood
        variance = variance or likelihood.mean_needs_variance
        if other is not None:
            check_another_graph(self.schema, other.schema)
            if grown := self.dataset.followed_by(other):
                own = np.arange(len(self.dataset))
                return self.moved(grown, own).predict(len(own) + ids, variance)
            both = self.dataset.examples.graph.beside(other.examples.graph)
            kernel = replace(kernel, graph=self.settings.kernel(self.prior, both).graph)
            solver = self.solver.at_times(self.dataset.times_with(other))
            solved = _solved(solver, kernel, len(self.dataset) + ids, variance)
            moments = other.examples.with_draws(self._unstandardised(*solved), ids)
        else:
            moments = self._own_moments(ids, variance, self.is_scored(ids), with_copies=True)
        return self._prediction(moments, partial(self._support, ids, other))

    def held_out(self, folds: Folds) -> Prediction:
        """The prediction for the examples of ``folds``, each without its hidden labels."""
        return self._prediction(self._under(folds), lambda: folds.support)

    def _under(self, folds: Folds) -> Moments:
        near = folds[~(is_cut_off := folds.is_cut_off)]
        moments = self._with_stage(*self.solver.held_out(near), near.ids, ~near.hides_others)
        if is_cut_off.any():
            moments = moments.followed_by(self._across_the_cut(folds.ids[is_cut_off]))
        return moments[np.argsort(is_cut_off, kind="stable").argsort()]

    def _across_the_cut(self, ids: np.ndarray) -> Moments:
        """The moments at the fitted values, from a sample of the labels on the cut's other side."""
        (sides, examples), solver = self.scheme.cut, self.solver
        places = {
            side: sample(np.flatnonzero(sides[solver.train] != side), _ACROSS_THE_CUT)
            for side in np.unique(sides[ids])
        }
        # One block serves both sides, so the cut graph is walked once.
        every = np.union1d(ids, solver.train[np.concatenate(list(places.values()))])
        graph = self.settings.kernel(self.prior, examples.graph).graph
        gram = replace(solver.kernel, graph=graph).block(every, every).double().cpu()
        gram = unit_diagonal(gram) if solver.values.unit_diagonal else gram
        mean = solver.targets.new_empty(len(ids), solver.targets.shape[1])
        variance = torch.empty_like(mean)
        for side, (outputs, is_known) in itertools.product(places, patterns(solver.targets)):
            is_here, labels = sides[ids] == side, places[side][is_known.numpy()[places[side]]]
            own, train = positions(ids[is_here], every), positions(solver.train[labels], every)
            factor, _ = cholesky(gram[train][:, train], solver.values.ridge)
            weights = cholesky_solve(cross := gram[train][:, own], factor)
            cells = np.ix_(is_here, outputs.numpy())
            mean[cells] = weights.T @ solver.targets[labels][:, outputs]
            variance[cells] = (gram.diagonal()[own] - (weights * cross).sum(0))[:, None]
        return self._unstandardised(mean, solver.values.scale * variance.clamp_min(0))

    def _prediction(self, moments: Moments, support: Callable[[], np.ndarray]) -> Prediction:
        likelihood = self.dataset.likelihood
        has_uncertainty = moments.variance is not None or not likelihood.needs_variance
        if self.allows_for_distance and has_uncertainty:
            moments = self._remoteness.widened(moments, support())
        return Prediction.of(likelihood, moments)

    @cached_property
    def _remoteness(self) -> Remoteness:
        return Remoteness(self.dataset, self.scheme, self._under, self.solver.most_hidden)

    def _support(self, ids: np.ndarray, other: Dataset | None = None) -> np.ndarray:
        """Each example's support from the training labels, or NaN if it is one of them."""
        train, support = np.unique(self.solver.train), np.full(len(ids), np.nan)
        is_new = ~np.isin(ids, train) | (other is not None)
        theirs, once = None if other is None else other.examples, np.ones((len(train), 1))
        support[is_new] = self.dataset.examples.support(ids[is_new], train, once, theirs)[:, 0]
        return support

    def unseen(self, ids: np.ndarray, other: Dataset | None = None) -> list[list[str]]:
        """``Examples.unseen``, for the examples that ``predict`` would predict."""
        later = self.dataset if other is None else other
        return self.dataset.examples.unseen(self.solver.train, later.examples, ids, later.schema)

    def leave_one_out(self, which: np.ndarray | slice = slice(None)) -> Prediction:
        """The prediction for each of ``solver.train[which]`` from all the other labels."""
        ids = self.solver.train[which]
        moments = self._with_stage(*self.solver.leave_one_out(which), ids, np.ones(len(ids), bool))
        return Prediction.of(self.dataset.likelihood, moments)

    def out_of_sample(self, ids: np.ndarray) -> Prediction:
        """The prediction for each of ``ids`` without its own label, with variances if needed."""
        moments = self.held_out_moments(ids, self.dataset.likelihood.needs_variance)
        return self._prediction(moments, partial(self._support, ids))

    def held_out_moments(self, ids: np.ndarray, variance: bool) -> Moments:
        """The regression's moments at ``ids``, where a training example's leave out its label."""
        return self._own_moments(ids, variance, np.isin(ids, self.solver.train))

    def _own_moments(
        self, ids: np.ndarray, variance: bool, is_left_out: np.ndarray, with_copies: bool = False
    ) -> Moments:
        """The moments at ``ids``, of which the labels in a mask do without themselves."""
        solved = _solved(self.solver, self.solver.kernel, others := ids[~is_left_out], variance)
        moments = self._with_stage(*solved, others, ~np.isin(others, self.solver.train))
        if not len(left_out := ids[is_left_out]):
            return moments
        if with_copies and self.scheme.groups is not None:
            found = self._under(self.scheme.group_folds(left_out))
        else:
            found = self.leave_one_out(positions(left_out, self.solver.train)).moments
        return moments.followed_by(found)[np.argsort(is_left_out, kind="stable").argsort()]

    def _with_stage(
        self, mean: Tensor, variance: Tensor | None, ids: np.ndarray, mask: np.ndarray
    ) -> Moments:
        """``_unstandardised``, with any second stage's share in those of ``ids`` in the mask."""
        mean, gains = self._blended(mean, ids, mask)
        return self.dataset.examples.with_draws(self._unstandardised(mean, variance, gains), ids)

    def _blended(self, mean: Tensor, ids: np.ndarray, mask: np.ndarray) -> tuple[Tensor, Tensor]:
        """Those means, and the factors on their variances."""
        if self.stage is None:
            return mean, torch.ones_like(mean)
        is_staged = torch.from_numpy(mask)[:, None]
        gains = self.stage.variance_gains(ids).where(is_staged, 1)
        return self.stage.blended(mean, ids).where(is_staged, mean), gains

    def _unstandardised(
        self, mean: Tensor, variance: Tensor | None = None, gains: Tensor | float = 1.0
    ) -> Moments:
        """The solver's moments in the units of the likelihood's table, and with the noise."""
        likelihood = self.dataset.likelihood
        outputs = [likelihood.restored(mean)]
        if variance is not None:
            both = variance + self.solver.noise, variance
            outputs += [gains * rows(each) * likelihood.variance_units for each in both]
        return Moments(*map(likelihood.shaped, outputs))

    def sample(self, ids: np.ndarray, count: int, prior: bool, seed: int | None) -> Tensor:
        """Joint draws of the noise-free function, of shape ``(count, ids, *likelihood.shape)``."""
        size = 6 * torch.float64.itemsize * len(ids) ** 2  # two covariances, and eigenvectors
        memory.require(size, f"A joint draw on {len(ids):,} {self.schema.unit}s", "Pass fewer.")
        joint, likelihood = self.solver.joint(ids), self.dataset.likelihood
        mean, gains = self._blended(joint.mean, ids, ~np.isin(ids, self.solver.train) & (not prior))
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        shape = count, len(ids), likelihood.outputs
        deviations = torch.randn(shape, generator=generator, dtype=torch.float64)
        for outputs, covariance in [(slice(None), joint.prior)] if prior else joint.posteriors:
            spectrum, basis = torch.linalg.eigh(covariance)  # unlike Cholesky, it needs no jitter
            root = basis * spectrum.clamp_min(0).sqrt()
            deviations[..., outputs] = root @ deviations[..., outputs]
        draws = (
            mean * (not prior)
            + (gains * likelihood.variance_units).sqrt() / likelihood.spread * deviations
        )
        return likelihood.back(likelihood.shaped(likelihood.restored(draws)))

    def moved(self, later: Dataset, places: np.ndarray) -> Self:
        """The model on the examples of ``later``, where its example ``i`` is ``places[i]``."""
        solver, stage, graph = self.solver, self.stage, later.examples.graph
        is_in_order = np.array_equal(places, np.arange(len(later)))
        if not (is_in_order and graph.fingerprint() == self.dataset.examples.graph.fingerprint()):
            solver = solver.moved(self.settings.kernel(self.prior, graph), places)
        solver, likelihood = solver.at_times(later.times), self.dataset.likelihood
        y = likelihood.placed(self.training_labels, solver.train, len(later))
        amended = self.dataset.amended
        if amended is not None:
            amended = likelihood.placed(amended[self.solver.train], solver.train, len(later))
        likelihood = likelihood.named(later.schema.outputs)
        dataset = replace(
            later, likelihood=likelihood, y=y, amended=amended, settled=self.dataset.settled
        )
        dataset = dataset.with_roles(train=solver.train)
        if stage and solver is not self.solver:
            stage = SecondStage.of(stage.values, StageInputs(solver, dataset))
        return replace(self, dataset=dataset, solver=solver, scheme=Scheme(dataset), stage=stage)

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
        units, values = likelihood.variance_units, self._prior_values()
        sizes = {
            "scale": solver.values.scale,
            "noise": solver.values.noise,
            "jitter": solver.jitter,
        }
        values |= {name: _one_or_all((size * units).tolist()) for name, size in sizes.items()}
        values["unit_diagonal"] = solver.values.unit_diagonal
        counts = solver.targets.isfinite().sum(0)
        jacobian = float((counts * likelihood.spread.log()).sum())  # of the standardisation
        values["log_marginal_likelihood"] = solver.log_likelihood() - jacobian
        values |= {"second_stage": _one_or_all(self.stage.values.shares)} if self.stage else {}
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


def _solved(
    solver: Solver, kernel: LimitKernel, ids: np.ndarray, variance: bool
) -> tuple[Tensor, Tensor | None]:
    return solver.latent(kernel, ids) if variance else (solver.mean(kernel, ids), None)


def _one_or_all(values: list[float]) -> float | list[float]:
    return values[0] if len(set(values)) == 1 else values
