"""From a kernel and labels to a fitted GP, exact or approximate."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np

from gnn_limits import memory, progress
from gnn_limits.engine import nystrom
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp import selection
from gnn_limits.gp.exact import Exact
from gnn_limits.gp.hyperparameters import Hyperparameters, summands, weighted
from gnn_limits.gp.likelihood import maximise_likelihood
from gnn_limits.gp.low_rank import LowRank
from gnn_limits.gp.targets import Targets
from gnn_limits.graph.splits import sample
from gnn_limits.graph.task import Task
from gnn_limits.layers.sequence import LayerSequence

_PAIR_BYTES = 80  # per pair of training nodes: ten float64 matrices
_EIGH_OPERATIONS = 30  # times the cube of the nodes, for both normalisations
_WEIGHT_SAMPLE = 1000  # training nodes from which an approximation learns its summands' weights


@dataclass(frozen=True)
class Fitting:
    """One fit's inputs.

    Attributes:
        kernel: That of ``layers``.
        criterion: One of those in ``selection``.
        unit_diagonal: The normalisation, or ``None`` to choose it.
    """

    layers: LayerSequence
    kernel: LimitKernel
    task: Task
    targets: Targets
    criterion: str
    unit_diagonal: bool | None

    def exact(self, learn: Collection[str]) -> Exact:
        """The exact GP. Marginal likelihood may change the variances named in ``learn``."""
        train, count = self.task.train, len(self.task.train)
        what, size = f"an exact GP on {count:,} training nodes", _PAIR_BYTES * count**2
        remedy = "Use fewer of them (--train-size), or approximate the kernel (--inducing)."
        memory.require(size, f"Fitting {what}", remedy)
        if self.criterion == selection.LIKELIHOOD:
            problem = self.layers, self.kernel, self.task, self.targets
            values = maximise_likelihood(*problem, self.unit_diagonal, learn)
        else:
            with progress.job(what, _EIGH_OPERATIONS * count**3, size):
                rows = np.concatenate([train, self.task.val])
                entries = self.kernel.block(rows, train), self.kernel.diag(rows)
                values = self._chosen(selection.kernel_candidates(*entries, self.unit_diagonal), [])
        return Exact(at_values(self.layers, self.kernel, values), values, train, self.targets)

    def low_rank(self, count: int) -> LowRank:
        """The GP on Nyström's features from ``count`` training nodes. It keeps the variances."""
        train, weights = self.task.train, []
        if self.criterion == selection.LIKELIHOOD and len(summands(self.layers)) > 1:
            few = replace(self.task, train=sample(train, _WEIGHT_SAMPLE))
            targets = Targets(few.y[few.train], few.classes)
            weights = list(replace(self, task=few, targets=targets).exact(()).values.weights)
        unsettled = Hyperparameters({}, weights, False, 1.0, 1.0)
        kernel = at_values(self.layers, self.kernel, unsettled)
        approximation = sample(np.unique(train), count), nystrom.is_layerwise(kernel)
        gp = LowRank(kernel, unsettled, train, self.targets, *approximation)
        units = selection.normalisations(self.unit_diagonal)
        gp.values = self._chosen((gp.candidate(unit, self.task.val) for unit in units), weights)
        return gp

    def _chosen(
        self, candidates: Iterable[selection.Candidate], weights: list[float]
    ) -> Hyperparameters:
        best = selection.choose(candidates, self.targets, self.task, self.criterion)
        unit = best.candidate.unit_diagonal
        return Hyperparameters(self.layers.variances(), weights, unit, best.scale, best.noise)


def at_values(layers: LayerSequence, kernel: LimitKernel, values: Hyperparameters) -> LimitKernel:
    """The ``kernel`` of ``layers``, at the variances and weights in ``values``."""
    return replace(kernel, layers=weighted(layers.with_values(values.variances), values.weights))
