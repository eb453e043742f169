"""How much less sure a model should be of an example that lies far from its labels."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.folds import Folds, Nearest
from gnn_limits.data.holding_out import Scheme
from gnn_limits.data.splits import sample
from gnn_limits.likelihoods.base import Moments

_TRIALS, _FEWEST_LABELS = 300, 20  # labels that are predicted from afar
_LEVELS = 1 / 2, 1 / 6, 1 / 40, 0.0  # times the labels' median support
_DOUBTS = torch.linspace(0, 1, 41, dtype=torch.float64)
_LEAST_GAIN = 1.0  # nats over all trials
_POWER = 0.25  # of the support, in which doubts are interpolated


@dataclass(eq=False)
class Remoteness:
    """The doubt that suits each support, as measured on labels whose nearest ones are hidden.

    Attributes:
        dataset: The model's, with its calibrated likelihood.
        predict: Gives the model's moments under some folds.
        most_hidden: The most labels that are hidden for one prediction.
    """

    dataset: Dataset
    scheme: Scheme
    predict: Callable[[Folds], Moments]
    most_hidden: int
    _knots: list[tuple[float, float]] = field(default_factory=list, init=False)

    def widened(self, moments: Moments, support: np.ndarray) -> Moments:
        """The moments of examples that have this support. A NaN leaves them as they are."""
        likelihood, is_reached = self.dataset.likelihood, torch.from_numpy(support != 0)
        return likelihood.widened(moments, self._doubts(support), is_reached)

    def _doubts(self, support: np.ndarray) -> Tensor:
        known = np.nan_to_num(support, nan=np.inf)
        if not (len(known) and self._usual and known.min() < self._usual):
            return torch.zeros(len(support), dtype=torch.float64)
        for level in _LEVELS[len(self._knots) :]:
            if self._knots and self._knots[-1][0] <= known.min():  # no further one is needed
                break
            self._knots.append(self._knot(level))
        supports, doubts = np.array([(self._usual, 0.0), *self._knots]).T
        supports, doubts = np.minimum.accumulate(supports), np.maximum.accumulate(doubts)
        return torch.from_numpy(np.interp(-(known**_POWER), -(supports**_POWER), doubts))

    @cached_property
    def _nearest(self) -> Nearest:
        trials = sample(np.unique(self.dataset.roles.train), _TRIALS)
        return self.scheme.nearest(trials, self.most_hidden)

    @cached_property
    def _usual(self) -> float:
        """The median support of the labels, or 0 if they are too few or none has any."""
        if len(self.dataset.roles.train) < _FEWEST_LABELS:
            return 0.0
        own = self._nearest.support
        return float(np.median(own[own > 0])) if own.any() else 0.0

    def _knot(self, level: float) -> tuple[float, float]:
        """The support that hiding reaches at this level, and the doubt of least log loss there."""
        folds = self._nearest.folds(np.full(len(self._nearest.ids), level * self._usual))
        likelihood, moments = self.dataset.likelihood, self.predict(folds)
        y, is_reached = self.dataset.y[folds.ids], torch.from_numpy(folds.support != 0)
        each = np.tile(np.arange(len(y)), len(_DOUBTS))  # every trial at every doubt
        doubts = _DOUBTS.repeat_interleave(len(y))
        tried = likelihood.widened(moments[each], doubts, is_reached[each])
        nats = likelihood.log_losses(tried, y[each]).reshape(len(_DOUBTS), -1).sum(1)
        best = _DOUBTS[nats.argmin()] * (nats[0] - nats.min() > _LEAST_GAIN)
        return float(np.median(folds.support)), float(best)
