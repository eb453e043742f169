"""An architecture as a sum of independent networks, each with a weight and variances of its own."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gnn_limits.layers.branches import Composite, Parallel
from gnn_limits.layers.linear import Scale
from gnn_limits.layers.sequence import VARIANCES, LayerSequence, Path, walk


class SharedVariance(NamedTuple):
    """The variances of one summand that have this name and this value: one learnable parameter."""

    name: str
    value: float
    paths: list[Path]


def summands(layers: LayerSequence) -> dict[Path, LayerSequence]:
    """The parts whose kernels add up to that of ``layers``, by their paths: often just one.

    Branches that end in activations are not told apart, since their means add terms of their own.
    """
    first, *others = layers
    if others or not first.added_branches:
        return {(): layers}
    parts: dict[Path, LayerSequence] = {
        (0, "branches", k): LayerSequence(branch) for k, branch in enumerate(first.added_branches)
    }
    with_means = sum(part.check_limit().has_mean for part in parts.values())
    return parts if with_means < 2 else {(): layers}


def shared_variances(layers: LayerSequence) -> list[SharedVariance]:
    """The variances above 0, in the order of ``VARIANCES``. A recipe has one of each name."""
    paths = defaultdict(list)
    for prefix, summand in summands(layers).items():
        for path, value in summand.variances().items():
            paths[str(path[-1]), value, prefix].append(prefix + path)
    shared = (
        SharedVariance(name, value, some) for (name, value, _), some in paths.items() if value
    )
    return sorted(shared, key=lambda variance: VARIANCES.index(variance.name))


def beyond_autograd(layers: LayerSequence) -> bool:
    """Whether a user's own code reads any variance, which might drop its gradient."""
    own = LayerSequence(part for _, part in walk(layers) if isinstance(part, Composite))
    return bool(own.variances())


def weighted(layers: LayerSequence, weights: Sequence[float]) -> LayerSequence:
    """The network whose kernel is ``Σ w_k K_k``. Without weights, ``layers`` as they are."""
    pairs = zip(summands(layers).values(), weights, strict=False)
    # A Parallel of one branch collects that summand's readouts, so that they are scaled too.
    branches = [[Parallel([part]), Scale(weight**0.5)] for part, weight in pairs]
    return LayerSequence([Parallel(branches)]) if branches else layers
