"""The one choice of a kernel, its normalisation, its noise and its scale, by a named criterion.

The covariance of the standardised targets is ``scale · (K + ridge · I)``. One eigendecomposition of
each candidate ``K`` gives the predictions and the likelihood at every ridge.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.layers.sequence import LayerSequence
from gnn_limits.primitives.covariance import unit_diagonal
from gnn_limits.runtime import memory, progress

LIKELIHOOD = "marginal_likelihood"
SCORE = "validation"  # accuracy or R². Accuracy on few nodes often ties: the squared error decides.
LOSS = "validation_loss"  # log loss or squared error, which is steadier among many kernels

# These are relative to the kernel's mean variance on the training nodes.
VALIDATED_RIDGES = torch.logspace(-3, 1, 101, dtype=torch.float64)
LIKELY_RIDGES = torch.logspace(-6, 3, 91, dtype=torch.float64)
LEAST_SCALE = 1e-6
_PAIR_BYTES = 80  # per pair of training nodes: ten float64 matrices
# The operations of a float32 matrix product that take as long, over the cube of the nodes.
EIGH_OPERATIONS, CHOLESKY_OPERATIONS, INVERSE_OPERATIONS = 25, 1.5, 3


class Gram(NamedTuple):
    """The entries of a kernel between the examples ``ids``."""

    ids: np.ndarray
    entries: Tensor


@dataclass(frozen=True)
class Hyperparameters:
    """The covariance of the standardised targets is ``scale · K + noise · I``.

    Attributes:
        layers: The architecture's, with the variances that were learnt.
        weights: For a sum, the ``w`` of ``K = Σ w_k K_k``. Without any, each is 1.
        unit_diagonal: Whether ``K`` is then scaled to variance 1 at every example.
        reach: In the order of time, how far each output's label may surprise, or 0 for any amount.
    """

    layers: LayerSequence
    weights: Sequence[float] = ()
    unit_diagonal: bool = False
    scale: float = 1.0
    noise: float = 1.0
    reach: Sequence[float] = ()

    @property
    def ridge(self) -> float:
        return self.noise / self.scale


class Candidate(NamedTuple):
    """Ridge regression with one kernel, whose weights are ``(gram + ridge · I)⁻¹ moment``.

    Attributes:
        label: Whatever tells the caller which kernel it is.
        unit_diagonal: Whether the kernel is scaled to variance 1.
        gram: ``K`` on the training nodes or, for a kernel ``Φ Φᵀ``, ``Φᵀ Φ``.
        moment: ``Φᵀ y`` for such a kernel. ``None`` stands for the targets ``y`` themselves.
        outputs: From weights to the outputs on a slice of the held-out nodes, validation first.
    """

    label: Any
    unit_diagonal: bool
    gram: Tensor
    moment: Tensor | None
    outputs: Callable[[Tensor, slice], Tensor]


class Choice(NamedTuple):
    """A candidate at its best ridge, where it has these ``weights``. More ``merit`` is better."""

    candidate: Candidate
    scale: float
    noise: float
    weights: Tensor
    merit: tuple[float, ...]

    def applied_to(self, values: Hyperparameters) -> Hyperparameters:
        """``values`` with this normalisation, scale and noise."""
        unit = self.candidate.unit_diagonal
        return Hyperparameters(values.layers, values.weights, unit, self.scale, self.noise)


def alternatives(switch: bool | None) -> tuple[bool, ...]:
    """The values to try for a switch such as ``unit_diagonal``: the given one, or else both."""
    return (False, True) if switch is None else (switch,)


def require_exact(labels: int) -> None:
    """Refuse an exact fit to so many labels if it cannot fit into memory."""
    remedy = "Use fewer of them (--train-size), or approximate the kernel (--inducing)."
    memory.require(_PAIR_BYTES * labels**2, f"An exact GP on {labels:,} labels", remedy)


def exact_job(labels: int, operations: float) -> AbstractContextManager[progress.Tracker]:
    """Announce an exact fit to so many labels, or refuse it if it cannot fit."""
    require_exact(labels)
    return progress.job(f"an exact GP on {labels:,} labels", operations, _PAIR_BYTES * labels**2)


def kernel_candidates(
    block: Tensor, variances: Tensor | None, unit: bool | None, label: Any = None
) -> Iterator[Candidate]:
    """The raw and the unit-diagonal kernel, or the one that ``unit`` names.

    Args:
        block: The kernel of the training nodes and then the held-out ones, with the former.
        variances: The diagonal of the kernel on the rows of ``block``, unless it stays raw.
    """
    block, count = block.double().cpu(), block.shape[1]
    for is_unit in alternatives(unit):
        kernel = block
        if is_unit and variances is not None:
            kernel = unit_diagonal(block, variances.to(block), variances[:count].to(block))
        gram, cross = kernel[:count], kernel[count:]
        yield Candidate(label, is_unit, gram, None, lambda w, rows, k=cross: k[rows] @ w)  # type: ignore[misc]


def choose(candidates: Iterable[Candidate], dataset: Dataset, criterion: str) -> Choice:
    """The best candidate and ridge under ``criterion``, with the most likely scale for them.

    ``LIKELIHOOD`` reads no validation label.
    """
    choices = (_best_ridge(c, dataset, criterion) for c in candidates if c.gram.trace() > 0)
    if (best := max(choices, key=lambda choice: choice.merit, default=None)) is None:
        raise ValueError(
            "The kernel is 0 on every training node. Check that they have features and edges, "
            "or use a bias variance above 0."
        )
    return best


def _best_ridge(candidate: Candidate, dataset: Dataset, criterion: str) -> Choice:
    y, (count, outputs) = dataset.targets, dataset.targets.shape
    mean_variance = float(candidate.gram.trace()) / count
    ridges = mean_variance * (LIKELY_RIDGES if criterion == LIKELIHOOD else VALIDATED_RIDGES)
    spectrum, basis = torch.linalg.eigh(candidate.gram)
    shifted = spectrum.clamp_min(0) + ridges[:, None]
    along = basis.T @ (y if candidate.moment is None else candidate.moment)

    # yᵀ (K + ridge)⁻¹ y and log det (K + ridge), for features by the Woodbury identity.
    misfit = (along.square().sum(1) / shifted).sum(1)
    misfit = misfit if candidate.moment is None else (y.square().sum() - misfit) / ridges
    log_det = shifted.log().sum(1) + (count - len(spectrum)) * ridges.log()
    scales = (misfit / (count * outputs)).clamp_min(LEAST_SCALE / mean_variance)

    if criterion == LIKELIHOOD:
        merits = [-(count * scales.log() + log_det)]
    else:
        weights = basis @ (along[:, None] / shifted.T[:, :, None]).flatten(1)
        means = candidate.outputs(weights, slice(len(dataset.roles.val)))
        by_ridge = means.unflatten(1, (len(ridges), -1)).transpose(0, 1)
        merits = _validation_merits(dataset.likelihood.restored(by_ridge), dataset, criterion)
    ranked = list(zip(*(merit.tolist() for merit in merits), strict=True))
    best = ranked.index(max(ranked))
    scale, weights = float(scales[best]), basis @ (along / shifted[best, :, None])
    return Choice(candidate, scale, scale * float(ridges[best]), weights, ranked[best])


def _validation_merits(means: Tensor, dataset: Dataset, criterion: str) -> list[Tensor]:
    """What ranks ``means`` of shape ``(ridges, examples, outputs)``, and what breaks its ties."""
    likelihood, y = dataset.likelihood, dataset.y[dataset.roles.val]
    if criterion == LOSS:
        return [-likelihood.loss(means, y)]
    return [likelihood.score(means, y), -(means - likelihood.table(y)).square().mean((1, 2))]
