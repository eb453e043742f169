"""What matters to a model: the held-out score that it loses without each thing that it draws on.

Each source is left out in turn, and the GP is solved again on a sample of its labels.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gnn_limits.data import sources
from gnn_limits.data.examples import Examples
from gnn_limits.data.holding_out import Scheme
from gnn_limits.data.sources import Groups, Source
from gnn_limits.gp.fitted_model import FittedModel
from gnn_limits.gp.tuning.default_prior import learn_prior, variance_between_examples
from gnn_limits.gp.tuning.held_out import HeldOutLoss
from gnn_limits.gp.tuning.selection import SCORE
from gnn_limits.graph.field import positions
from gnn_limits.layers.inputs import Input
from gnn_limits.layers.sequence import walk
from gnn_limits.likelihoods.base import Scores
from gnn_limits.likelihoods.bootstrap import with_standard_errors
from gnn_limits.models.architecture import Architecture, Part, Sum
from gnn_limits.primitives.covariance import unit_diagonal
from gnn_limits.priors.offer import learnt_parts
from gnn_limits.runtime import progress

_MOST_LABELS, _FEWEST_LABELS = 1000, 500  # to solve on. Beside the most, as many again are scored.
_OPERATIONS = 1e12  # that all kernels together may take, unless that leaves the fewest labels
_RIDGE_FACTOR, _RIDGE_STEPS = 4.0, 8


class Unscorable(ValueError):
    """The held-out labels are too few, or too alike, to have a score."""


def importances(
    model: FittedModel, groups: Groups | None = None, with_graph: bool = True
) -> pd.DataFrame:
    """The ``importance``, its standard ``error`` and the ``kind`` of each source, largest first.

    ``groups`` chooses among the columns, and then leaves out the relations. The name of the
    frame's columns says which score is lost, and its ``attrs`` on how many ``labels``.
    """
    examples, schema = model.dataset.examples, model.schema
    found = sources.columns(examples, schema, groups)
    if groups is None:
        found += sources.relations(examples, schema)
        found += sources.whole_graph(examples, schema) * with_graph
    trial = _Trial.of(model, len(found) + 1)
    likelihood, y = trial.loss.dataset.likelihood, trial.loss.labels
    if not likelihood.can_score(y) or (y == y[0]).all():
        raise Unscorable(
            f"Importances need held-out labels that differ. Label more {schema.noun}s."
        )
    with progress.status("Leaving out each column and relation in turn"):
        means = torch.stack([trial.with_all(), *map(trial.without, found)], 1)

    def losses(means: Tensor, y: Tensor) -> Scores:
        with_all, *others = likelihood.skill(means.transpose(0, 1), y).tolist()
        return {str(k): with_all - own for k, own in enumerate(others)}

    lost = with_standard_errors(losses, means, y)
    table = pd.DataFrame(
        [(lost[str(k)], lost[f"{k}_se"], source.kind) for k, source in enumerate(found)],
        pd.Index([source.name for source in found], name="without"),
        pd.Index(["importance", "error", "kind"], name=f"loss of {likelihood.skill_name}"),
    )
    table.attrs = {"labels": len(y), "score": float(likelihood.skill(means[:, 0], y))}
    return table.sort_values("importance", ascending=False, kind="stable")


@dataclass(frozen=True, eq=False)
class _Trial:
    """A sample of a model's labels, to be predicted under one kernel after another."""

    model: FittedModel
    loss: HeldOutLoss
    _blocks: dict[tuple[int, ...], Tensor] = field(default_factory=dict)  # of some of the parts

    @classmethod
    def of(cls, model: FittedModel, kernels: int) -> "_Trial":
        """The trial on as many labels as so many kernels can afford."""
        dataset = model.dataset
        sample = dataset.tuning_sample(_MOST_LABELS, _MOST_LABELS)
        train, val = sample.roles.train, sample.roles.val
        cost = kernels * model.solver.kernel.cost(np.append(train, val), train)
        if cost > _OPERATIONS:
            entries = len(train) * (len(train) + len(val)) * _OPERATIONS / cost
            count = min(max(int(entries**0.5), _FEWEST_LABELS), _MOST_LABELS)
            sample = dataset.tuning_sample(count, max(count - len(train), 0))
        return cls(model, HeldOutLoss(sample, model.scheme, model.settings.dtype))

    @property
    def _examples(self) -> Examples:
        scheme = self.model.scheme
        return scheme.cut.examples if scheme.are_many_cut_off else self.model.dataset.examples

    def with_all(self) -> Tensor:
        solver, loss = self.model.solver, self.loss
        if self.model.scheme.are_many_cut_off or not np.isin(loss.rows, solver.train).all():
            return self._means(self._block(self._examples))
        return self._means(solver.gram(positions(loss.rows, solver.train))[:, : len(loss.train)])

    def without(self, source: Source) -> Tensor:
        """The means without a source. Without any edges, the default prior is learnt anew."""
        model = self.model
        if source.kind != "graph":
            return self._means(self._block_without(source))
        if (apart := self._examples.without_edges(self.loss.train)) is None:
            return self._constant
        if not model.settings.learns_prior:
            return self._means(self._block(apart))
        # It is learnt from the model's own labels, or it would suit this sample better than that.
        kernel = model.settings.kernel(model.settings.prior, apart.graph)
        scheme = Scheme(replace(model.dataset, examples=apart))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The noise ended")  # its score shows that
            learnt = learn_prior(kernel, scheme, SCORE, rank=None, may_warp=False)
        return self._means(self._block(apart, learnt.architecture), learnt.ridge)

    def _block_without(self, source: Source) -> Tensor:
        """``_block`` without a source. Parts that read none of its columns are computed once."""
        examples = source.left_out_of(self._examples, self.model.schema)
        parts = learnt_parts(self.model.prior.architecture)
        if source.kind != "column" or not parts or self.model.solver.values.weights:
            return self._block(examples)
        same = tuple(k for k, part in enumerate(parts) if not _reads(part, source.features))
        if same and same not in self._blocks:
            self._blocks[same] = self._block(self._examples, Sum([parts[k] for k in same]))
        others = [part for k, part in enumerate(parts) if k not in same]
        changed = self._block(examples, Sum(others)) if others else 0
        return changed + self._blocks.get(same, 0)  # type: ignore[return-value]

    def _block(self, examples: Examples, architecture: Architecture | None = None) -> Tensor:
        """The sample's kernel on these examples: the fitted one, or that of an architecture."""
        model, loss = self.model, self.loss
        kernel = model.settings.kernel(model.prior, examples.graph)
        kernel = replace(kernel, layers=(architecture or model.solver.kernel).layers)
        block = kernel.block(loss.rows, loss.train).double().cpu()
        if not model.solver.values.unit_diagonal:
            return block
        variances = kernel.diag(loss.rows).double().cpu()
        return unit_diagonal(block, variances, variances[: len(loss.train)])

    @property
    def _constant(self) -> Tensor:
        return self.loss.dataset.likelihood.centre.expand(len(self.loss.labels), -1)

    def _means(self, block: Tensor, ridge: float | None = None) -> Tensor:
        """The held-out means, at the fitted or the given ridge, or at a better, larger one."""
        loss, ridge = self.loss, ridge or self.model.solver.values.ridge
        if not variance_between_examples(block):
            return self._constant

        def at(ridge: float) -> tuple[float, Tensor]:
            means = loss.means(block, ridge)
            return float(loss.dataset.likelihood.loss(means, loss.labels)), means

        nats, means = at(ridge)
        for _ in range(_RIDGE_STEPS):  # what a source explained is noise without it
            if not (moved := at(ridge := _RIDGE_FACTOR * ridge))[0] < nats:
                break
            nats, means = moved
        return means


def _reads(part: Part, features: Sequence[int]) -> bool:
    """Whether a part of the default prior, which begins with its inputs, reads any of these."""
    inputs = (own for _, own in walk(part.layers) if isinstance(own, Input))
    return any(np.isin(own.columns_of_x, features).any() for own in inputs)
