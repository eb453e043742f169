"""The kinds of target. Each is a ``Likelihood``, which knows all that differs between them."""

import torch
from torch import Tensor

from gnn_limits.likelihoods.base import Likelihood
from gnn_limits.likelihoods.classes import Classes
from gnn_limits.likelihoods.edge import Edge
from gnn_limits.likelihoods.flag import Flag
from gnn_limits.likelihoods.ordered import Ordered
from gnn_limits.likelihoods.reals import Reals
from gnn_limits.likelihoods.several import Several
from gnn_limits.likelihoods.warped import LogReals, RootReals
from gnn_limits.runtime.checks import check_choice

# By the name that a model file stores. Of those that suit a tensor or a task, the last is taken.
LIKELIHOODS: dict[str, type[Likelihood]] = {
    kind.__name__: kind
    for kind in (Edge, Flag, LogReals, RootReals, Reals, Ordered, Classes, Several)
}


def likelihood_of(y: Tensor) -> type[Likelihood]:
    """The kind of target that a tensor of labels stands for."""
    return next(kind for kind in reversed(LIKELIHOODS.values()) if kind.accepts(y))


def alternatives_to(
    likelihood: Likelihood, y: Tensor, may_warp: bool, may_be_ordered: bool
) -> list[Likelihood]:
    """The other scales on which the default prior tries the labels ``y``."""
    if type(likelihood) is Classes and may_be_ordered:
        return [Ordered(likelihood.shape)]
    warps = (RootReals, LogReals) if type(likelihood) is Reals and may_warp else ()
    return [each for warp in warps if (each := warp.suited_to(y)).can_model(y)]


def likelihood_for(task: str) -> type[Likelihood]:
    """The kind of a single target of a task such as "classification"."""
    check_choice("task", task, sorted({kind.task for kind in LIKELIHOODS.values()}))
    kinds = (kind for kind in reversed(LIKELIHOODS.values()) if kind.task == task)
    return next(kind for kind in kinds if kind.accepts(torch.ones(1, dtype=kind.dtype)))
