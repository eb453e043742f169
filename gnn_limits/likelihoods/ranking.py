"""How well scores rank the members of a class above the other examples.

Both measures take many columns at once, since a bootstrap asks for them thousands of times.
"""

import numpy as np
import torch
from torch import Tensor


def auc(scores: Tensor, is_member: Tensor) -> Tensor:
    """The chance that a member scores above another example, where a tie counts half.

    ``scores`` has the shape ``(..., examples, classes)``, and the result ``(..., classes)``.
    """
    members = is_member.sum(0)
    if not len(members) or not (members * (len(is_member) - members)).all():
        raise ValueError(f"The {len(is_member)} scored labels do not differ. Label more.")
    every, (own, is_real) = _sorted(scores.mT), _of_members(scores, is_member)
    twice_below = torch.searchsorted(every, own) + torch.searchsorted(every, own, right=True)
    twice_wins = (twice_below * is_real).sum(-1) - members**2  # less the pairs of two members
    return _unless_nan(twice_wins.double() / (2 * members * (len(is_member) - members)), scores)


def average_precision(scores: Tensor, is_member: Tensor) -> Tensor:
    """For each column, the mean share of members among the examples that score as high as one."""
    own, is_real = _of_members(scores, is_member)
    examples_above, members_above = (
        rivals.shape[1] - torch.searchsorted(_sorted(rivals), own)
        for rivals in (scores.mT, own.where(is_real, -torch.inf))
    )
    precisions = (members_above.double() / examples_above).where(is_real, 0)
    return _unless_nan(precisions.sum(1) / is_real.sum(1), scores)


def _unless_nan(measures: Tensor, scores: Tensor) -> Tensor:
    """NaN for a column that has one among its scores, which sorting would take for the highest."""
    return measures.where(~scores.amax(-2).isnan().cpu(), torch.nan)


def _sorted(rows: Tensor) -> Tensor:
    """Each row in rising order. NumPy sorts several times faster than torch."""
    return torch.from_numpy(np.sort(np.ascontiguousarray(rows.numpy(force=True))))


def _of_members(scores: Tensor, is_member: Tensor) -> tuple[Tensor, Tensor]:
    """The members' scores in a padded row for each class, and a mask of what is no padding."""
    flags = is_member.numpy().T
    rows = np.argsort(~flags, stable=True)[:, : flags.sum(1).max()]
    classes = np.arange(len(flags))[:, None]
    own = np.ascontiguousarray(scores.numpy(force=True)[..., rows, classes])
    return torch.from_numpy(own), torch.from_numpy(flags[classes, rows])
