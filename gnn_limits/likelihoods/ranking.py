"""How well scores rank the members of a class above the other examples.

Both measures take many columns at once, since a bootstrap asks for them thousands of times.
"""

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor


def auc(scores: Tensor, is_member: Tensor) -> Tensor:
    """The chance that a member scores above another example, where a tie counts half.

    ``scores`` has the shape ``(..., examples, classes)``, and the result ``(..., classes)``.
    """
    members = is_member.sum(0)
    if not len(members) or not (members * (len(is_member) - members)).all():
        raise ValueError(f"The {len(is_member)} scored labels do not differ. Label more.")
    ranks = torch.from_numpy(rankdata(scores.numpy(force=True), axis=-2)).double()
    wins = (ranks * is_member).sum(-2) - members * (members + 1) / 2
    return wins / (members * (len(is_member) - members))


def average_precision(scores: Tensor, is_member: Tensor) -> Tensor:
    """For each column, the mean share of members among the examples that score as high as one."""
    falling, members = -scores.numpy(force=True), is_member.numpy()
    examples_above = rankdata(falling, "max", axis=0)
    members_above = rankdata(np.where(members, falling, np.inf), "max", axis=0)
    return torch.from_numpy(np.mean(members_above / examples_above, 0, np.float64, where=members))
