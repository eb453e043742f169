"""The threshold of split conformal prediction. See Angelopoulos and Bates 2023."""

import math
from fractions import Fraction

import torch
from torch import Tensor

from gnn_limits.runtime.checks import check_level


class CannotCover(ValueError):
    """There are too few held-out labels to promise the level that was asked for."""


def threshold(scores: Tensor | None, level: float) -> Tensor:
    """The score that one more held-out label stays within, with probability at least ``level``."""
    if scores is None:
        raise CannotCover(
            "This model holds no errors to set conformal sizes on. Fit it again, or in Python "
            "pass held_out and y."
        )
    check_level("level", level)
    share, count = Fraction(str(float(level))), len(scores)  # 0.9 is 9/10, and no more
    if (rank := math.ceil(share * (count + 1))) > count:
        raise CannotCover(
            f"A coverage of {100 * level:g}% needs at least {math.ceil(share / (1 - share)):,} "
            f"held-out labels, and there are {count:,}. Label more nodes, or ask for less."
        )
    return torch.kthvalue(scores, rank, dim=0).values


def thresholds(scores: Tensor | None, classes: Tensor | None, count: int, level: float) -> Tensor:
    """A ``threshold`` for each of ``count`` classes, from the scores of its own labels.

    A class with too few of them takes its worst score, or the threshold of all if that is larger.
    """
    found = threshold(scores, level).repeat(count)
    for k in range(count if classes is not None else 0):
        assert scores is not None
        try:
            found[k] = threshold(own := scores[classes == k], level)
        except CannotCover:
            found[k] = torch.cat([own, found[k, None]]).max()
    return found
