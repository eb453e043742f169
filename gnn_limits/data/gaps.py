"""Targets that only some of the labelled examples have."""

from typing import NamedTuple

from torch import Tensor

_NOISE_OF_A_GAP = 1e12


class Pattern(NamedTuple):
    """A mask of the outputs that have the same gaps, and a mask of the examples that have them."""

    outputs: Tensor
    is_known: Tensor


def patterns(table: Tensor) -> list[Pattern]:
    """The patterns of a table ``(examples, outputs)`` with NaN for a gap. Without any, just one."""
    if (is_known := ~table.isnan()).all():
        return [Pattern(is_known.all(0), is_known.all(1))]
    distinct, which = is_known.T.unique(dim=0, return_inverse=True)
    return [Pattern(which == k, own) for k, own in enumerate(distinct)]


def noises(ridge: float | Tensor, is_known: Tensor) -> Tensor:
    """The noise of each label: ``ridge``, and in a gap so much that it has no say."""
    return ridge + _NOISE_OF_A_GAP * (~is_known).double()
