"""Split conformal prediction: the errors on held-out labels say how large a set must be.

See Angelopoulos and Bates 2023, "Conformal prediction: a gentle introduction".
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gnn_limits.gp.scores import with_classes_of
from gnn_limits.runtime.checks import check_level

if TYPE_CHECKING:
    from gnn_limits.gp.prediction import Prediction


class CannotCover(ValueError):
    """There are too few held-out labels to promise the level that was asked for."""


@dataclass(frozen=True, eq=False)
class Conformity:
    """How far each held-out label lay from its prediction.

    Attributes:
        scores: Shape ``(labels,)`` or ``(labels, targets)``. Larger is further.
    """

    scores: Tensor

    @classmethod
    def of(cls, held_out: Prediction, y: Tensor) -> Conformity:
        """The doubts about the labels ``y``. A top class scores 0, since every set holds it."""
        doubts = held_out.doubts(y)
        if held_out.probabilities is None:
            return cls(doubts)
        return cls(
            doubts * (held_out.probabilities.argmax(1) != torch.as_tensor(y).cpu().flatten())
        )

    def threshold(self, level: float) -> Tensor:
        """The score that one more such label stays within, with at least this probability."""
        check_level("level", level)
        share, count = Fraction(str(float(level))), len(self.scores)  # 0.9 is 9/10, and no more
        rank = math.ceil(share * (count + 1))
        if rank > count:
            raise CannotCover(
                f"A coverage of {100 * level:g}% needs at least {math.ceil(share / (1 - share)):,} "
                f"held-out labels, and there are {count:,}. Label more nodes, or ask for less."
            )
        return torch.kthvalue(self.scores, rank, dim=0).values


def coverage_and_size(sets: Tensor | tuple[Tensor, Tensor], y: Tensor) -> tuple[float, float]:
    """The share of ``y`` inside ``sets``, and their mean number of classes or their mean width."""
    if isinstance(sets, Tensor):
        inside, sizes = with_classes_of(y, sets).gather(1, y[:, None]), sets.sum(1)
    else:
        (low, high), y = sets, y.reshape(sets[0].shape)
        inside, sizes = (low <= y) & (y <= high), high - low
    return float(inside.double().mean()), float(sizes.double().mean())
