"""Standard errors of scores, and of the differences between two models' scores."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from gnn_limits.likelihoods.base import Scores

_DRAWS, _DRAW_SIZE = 100, 1000


def with_standard_errors(
    score: Callable[[Any, Tensor], Scores], predicted: Any, y: Tensor
) -> Scores:
    """``score(predicted, y)``, and then the standard error of each score as ``<name>_se``.

    The errors are a seeded bootstrap's, which takes the examples as independent. Its draws have at
    most 1,000 of them, and their spread is scaled by the root of the sizes' ratio. If ``score``
    gives a difference between two predictions of the same examples, its error is a paired one.
    """
    scores, size = score(predicted, y), min(len(y), _DRAW_SIZE)
    draws = []
    for ids in np.random.default_rng(0).integers(len(y), size=(_DRAWS, size)):
        with contextlib.suppress(ValueError):  # a draw whose targets are all equal has no score
            draws.append(score(predicted[ids], y[ids]))
    spreads = {name: np.std([d[name] for d in draws if name in d] or [0.0]) for name in scores}
    return scores | {f"{name}_se": float(s * (size / len(y)) ** 0.5) for name, s in spreads.items()}
