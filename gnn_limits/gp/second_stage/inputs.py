"""What the second stage sees of a node: the first one's predictions there and at its neighbours.

A labelled node has to look like an unlabelled one. So the labels are cut into folds, and its
inputs come from the first stage without its own fold.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.gp.solvers import Solver
from gnn_limits.gp.solvers.base import Timeless
from gnn_limits.graph.neighbourhoods import Neighbourhoods
from gnn_limits.primitives.covariance import cholesky, cholesky_solve
from gnn_limits.priors.node_parts import narrow_table

FOLDS = 10
_MOST_LABELS = 6000  # that the second GP is fitted to

Hidden = frozenset[int]  # the numbers of some folds


class StageInputs:
    """The inputs of any node, from the labels of all but some hidden folds.

    Attributes:
        unlabelled: The ids of the nodes outside ``solver.train``.
        folds: The fold of each of ``solver.train``. Its id alone decides that, so it stays as the
            table is reordered or grows.
    """

    def __init__(self, solver: Solver, dataset: Dataset) -> None:
        assert isinstance(solver, Timeless)
        self.solver, self.dataset, graph = solver, dataset, dataset.examples.nodes
        self._around, everyone = Neighbourhoods(graph.topology), np.arange(len(graph))
        self.unlabelled = np.setdiff1d(everyone, solver.train)
        ids = dataset.schema.nodes[solver.train]
        self._lots = pd.util.hash_array(np.array(list(map(str, ids)), object))
        self.folds = (self._lots % FOLDS).astype(int)
        self._beliefs: dict[Hidden, Tensor] = {}

        own = torch.cat([narrow_table(graph), self._around.counts.log1p()], 1)
        self._columns = torch.cat([own, self._around.summaries(own, everyone)], 1)

    def places(self, hidden: Iterable[int]) -> np.ndarray:
        """Where the labels of these folds stand in ``solver.train``."""
        return np.flatnonzero(np.isin(self.folds, list(hidden)))

    def prepare(self, wanted: Iterable[Hidden]) -> None:
        """Do the first stage's work for all of these at once, in one pass over its kernel."""
        sets = {each for h in wanted for each in (h, *(h | {fold} for fold in range(FOLDS)))}
        if not (missing := sorted(sets - set(self._beliefs), key=sorted)):
            return
        solver, outputs = self.solver, self.solver.targets.shape[1]
        pulls = solver.precision.times(solver.targets)
        filled = torch.cat([self._filled_in(hidden, pulls) for hidden in missing], 1)
        beliefs = filled.new_empty(len(self._columns), filled.shape[1])
        beliefs[solver.train] = filled
        if len(self.unlabelled):
            beliefs[self.unlabelled] = solver.regressed(self.unlabelled, filled)
        self._beliefs |= zip(missing, beliefs.split(outputs, 1), strict=True)
        if solver.refines_means and Hidden() in missing:
            self._beliefs[Hidden()][self.unlabelled] = solver.mean(solver.kernel, self.unlabelled)

    def _filled_in(self, hidden: Hidden, pulls: Tensor) -> Tensor:
        """The targets, with each hidden one replaced by its prediction from the visible ones.

        A regression on all of these gives the same means as one on the visible ones alone.
        """
        if not hidden:
            return self.solver.targets
        places = torch.from_numpy(self.places(hidden))
        factor, _ = cholesky(self.solver.precision.blocks(places[None])[0], 0.0)
        errors = cholesky_solve(pulls[places], factor)
        return self.solver.targets.index_add(0, places, errors, alpha=-1)

    def beliefs(self, hidden: Hidden) -> Tensor:
        """For every node, its label if that is visible, and else the first stage's mean."""
        if hidden not in self._beliefs:
            self.prepare([hidden])
        return self._beliefs[hidden]

    def of(self, ids: np.ndarray, hidden: Hidden) -> Tensor:
        """A row for each of ``ids``, none of which may have a visible label."""
        beliefs, around = self.beliefs(hidden), self._around
        is_visible = torch.zeros(len(beliefs), dtype=torch.bool)
        is_visible[np.delete(self.solver.train, self.places(hidden))] = True
        inputs = [
            beliefs[ids],
            around.summaries(beliefs, ids),
            around.mean(around.mean(beliefs, slice(None)), ids),
            around.mean(beliefs, ids, among=is_visible),
            around.count(is_visible, ids).log1p(),
            self._columns[ids],
        ]
        return torch.cat(inputs, 1)

    def of_labels(self, hidden: Hidden) -> tuple[np.ndarray, Tensor]:
        """The places of the visible labels, or of a sample, and the inputs of their nodes.

        They come in a random order, in which a further label disturbs no others.
        """
        self.prepare([hidden])
        _, order = np.unique(self._lots, return_index=True)
        chosen = order[~np.isin(self.folds[order], list(hidden))][:_MOST_LABELS]
        by_fold = {fold: np.flatnonzero(self.folds[chosen] == fold) for fold in range(FOLDS)}
        nodes = self.solver.train[chosen]
        rows = torch.cat([self.of(nodes[own], hidden | {fold}) for fold, own in by_fold.items()])
        return chosen, rows[np.concatenate(list(by_fold.values())).argsort()]
