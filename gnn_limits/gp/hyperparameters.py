"""What a GP learns about its prior, and the summands of an architecture that it weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gnn_limits.layers import Parallel, Scale
from gnn_limits.layers.sequence import LayerSequence, Path


@dataclass(frozen=True)
class Hyperparameters:
    """The covariance of the standardised targets is ``scale · K + noise · I``.

    Attributes:
        variances: Those of the architecture's layers, by their paths.
        weights: For a sum, the ``w`` of ``K = Σ w_k K_k``. Otherwise empty.
        unit_diagonal: Whether ``K`` is then scaled to variance 1 at every node.
    """

    variances: Mapping[Path, float]
    weights: Sequence[float]
    unit_diagonal: bool
    scale: float
    noise: float


def summands(layers: LayerSequence) -> dict[Path, LayerSequence]:
    """The parts whose kernels add up to that of ``layers``, by their paths: often just one.

    Branches that end in activations are not told apart, since their means add terms of their own.
    """
    first, *others = layers
    if others or not isinstance(first, Parallel) or first.merge != "sum":
        return {(): layers}
    parts: dict[Path, LayerSequence] = {
        (0, "branches", k): LayerSequence(branch) for k, branch in enumerate(first.branches)
    }
    return (
        parts if sum(part.check_limit().has_mean for part in parts.values()) < 2 else {(): layers}
    )


def weighted(layers: LayerSequence, weights: Sequence[float]) -> LayerSequence:
    """The network whose kernel is ``Σ w_k K_k``. Without weights, ``layers`` as they are."""
    pairs = zip(summands(layers).values(), weights, strict=False)
    # A Parallel of one branch collects that summand's readouts, so that they are scaled too.
    branches = [[Parallel([part]), Scale(weight**0.5)] for part, weight in pairs]
    return LayerSequence([Parallel(branches)]) if branches else layers
