"""The one estimate of a ``gp`` run, from its solver and the size of its data."""

from gnn_limits.data.dataset import Dataset
from gnn_limits.gp.solvers import Solver
from gnn_limits.runtime import progress

# Operations, as ``progress.job`` takes them, of the calibration, the second stage and the report.
_FIXED, _PER_EXAMPLE, _PER_LABEL = 5e11, 1.5e7, 3e8
_REPORTED, _REPORTED_LABELS = 2, 1000  # further fits, for the baselines and the importances
_PAIR_BYTES, _EXAMPLE_BYTES, _FIXED_BYTES = 40, 4000, 1e9


def foresee(dataset: Dataset, takes_every_label: bool, solver: Solver, tuning: float) -> None:
    """Tell the run how long it takes to fit with ``solver``, predict everything and report.

    Args:
        takes_every_label: Whether the held-out labels are scored first, and then taken in.
        tuning: The operations of a tuning that is still to come.
    """

    def rest() -> tuple[float, float]:
        labels, operations = len(solver.train), tuning
        if takes_every_label:
            every = len(dataset.roles.in_split)
            operations, labels = operations + solver.cost(labels, every - labels), every
        operations += solver.cost(labels, max(len(dataset) - labels, 0))
        operations += _REPORTED * solver.cost(min(labels, _REPORTED_LABELS), 0)
        operations += _FIXED + _PER_EXAMPLE * len(dataset) + _PER_LABEL * labels
        size = _PAIR_BYTES * labels * solver.partners(labels) + _EXAMPLE_BYTES * len(dataset)
        return operations, _FIXED_BYTES + size

    progress.expect(rest)
