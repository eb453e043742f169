"""The pilot: a logistic regression of hidden edges against the non-edges of one round."""

from typing import NamedTuple, Self

import numpy as np

from gnn_limits.priors.pair_parts import LEAST_SPREAD

_FEWEST_NON_EDGES = 5


class Ranges(NamedTuple):
    """The least and the greatest value of each feature in a sample. No model is asked beyond."""

    lows: list[float]
    highs: list[float]

    @classmethod
    def of(cls, rows: np.ndarray) -> Self:
        return cls(rows.min(0).tolist(), rows.max(0).tolist())

    def clipped(self, rows: np.ndarray) -> np.ndarray:
        return rows.clip(*np.array(self, rows.dtype))


class Pilot(NamedTuple):
    """A weight for each feature about its mean, within the ``ranges`` that it has seen."""

    weights: list[float]
    bias: float
    means: list[float]
    ranges: Ranges

    @classmethod
    def fit(cls, rows: np.ndarray, is_edge: np.ndarray) -> Self:
        from sklearn.linear_model import LogisticRegression

        if (~is_edge).sum() < _FEWEST_NON_EDGES:
            raise ValueError(
                "Nearly every pair that this graph could have is an edge, so too few are missing. "
                "If it is not bipartite, but looks so as a star does, give all nodes one node_type."
            )
        means, spreads = rows.mean(0, float), rows.std(0, float).clip(min=LEAST_SPREAD)
        fitted = LogisticRegression(C=0.3, solver="newton-cholesky")
        fitted.fit((rows - means) / spreads, is_edge)
        weights, bias = fitted.coef_[0] / spreads, float(fitted.intercept_[0])
        return cls(weights.tolist(), bias, means.tolist(), Ranges.of(rows))

    def silenced(self) -> Self:
        """The pilot that has even odds for every pair."""
        return self._replace(weights=[0.0] * len(self.weights), bias=0.0)

    def log_odds(self, rows: np.ndarray) -> np.ndarray:
        return (self.ranges.clipped(rows) - self.means) @ self.weights + self.bias
