"""What twice the labels would buy."""

from typing import NamedTuple

import numpy as np

from gnn_limits.analysis.learning import FEWEST_LABELS, Spectrum
from gnn_limits.data.splits import sample
from gnn_limits.gp.solvers.base import Timeless
from gnn_limits.workflows.gp.runs import Outcome

_MOST_LABELS = 1000  # whose spectrum is taken
_NOTICEABLE, _WORTH = 0.01, 0.1  # shares of the error


class Outlook(NamedTuple):
    """The share by which ``labels`` more random ones are expected to lower the squared error."""

    labels: int
    gain: float

    @property
    def verdict(self) -> str:
        return "Hardly" if self.gain < _NOTICEABLE else "A little" if self.gain < _WORTH else "Yes"

    @property
    def words(self) -> str:
        more = f"Twice the labels, {self.labels:,} more at random,"
        if self.gain < _NOTICEABLE:
            return f"{more} would hardly lower the squared error."
        return f"{more} would lower the squared error by up to about {self.gain:.0%}."


def outlook(outcome: Outcome) -> Outlook | None:
    """The fitted kernel's learning curve, carried on. It needs enough labels that differ.

    There is none for labels with gaps or times, which further ones would not be like.
    """
    if not Timeless.serves(outcome.model.dataset):
        return None
    solver, copies = outcome.model.solver, outcome.model.scheme.copies
    codes = solver.train if copies is None else copies[solver.train]
    distinct = np.unique(codes, return_index=True)[1]
    places = sample(distinct, _MOST_LABELS)
    if len(places) < 2 * FEWEST_LABELS or not outcome.is_own_graph:
        return None
    gram = solver.gram(places)
    try:
        modes = Spectrum(gram, solver.targets[places])
    except ValueError:
        return None
    return Outlook(
        len(solver.train), 1 - modes.error(2 * len(distinct)) / modes.error(len(distinct))
    )
