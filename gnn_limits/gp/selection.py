"""The one choice of a kernel, its normalisation, its noise and its scale, by a named criterion.

The covariance of the standardised targets is ``scale · (K + ridge · I)``. One eigendecomposition of
each candidate ``K`` gives the predictions and the likelihood at every ridge.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnn_limits.gp.targets import Labels
from gnn_limits.graph.task import Task
from gnn_limits.primitives.correlation import unit_diagonal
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
_INVERSE_TEMPERATURES = [0.25 * 1.25**step for step in range(14)]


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


def alternatives(switch: bool | None) -> tuple[bool, ...]:
    """The values to try for a switch such as ``unit_diagonal``: the given one, or else both."""
    return (False, True) if switch is None else (switch,)


def exact_job(nodes: int, operations: float) -> AbstractContextManager[progress.Tracker]:
    """Announce an exact fit to so many training nodes, or refuse it if it cannot fit."""
    what, size = f"an exact GP on {nodes:,} training nodes", _PAIR_BYTES * nodes**2
    remedy = "Use fewer of them (--train-size), or approximate the kernel (--inducing)."
    memory.require(size, f"Fitting {what}", remedy)
    return progress.job(what, operations, size)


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


def choose(candidates: Iterable[Candidate], labels: Labels, criterion: str) -> Choice:
    """The best candidate and ridge under ``criterion``, with the most likely scale for them.

    ``LIKELIHOOD`` reads no validation label.
    """
    choices = (_best_ridge(c, labels, criterion) for c in candidates if c.gram.trace() > 0)
    if (best := max(choices, key=lambda choice: choice.merit, default=None)) is None:
        raise ValueError(
            "The kernel is 0 on every training node. Check that they have features and edges, "
            "or use a bias variance above 0."
        )
    return best


def _best_ridge(candidate: Candidate, labels: Labels, criterion: str) -> Choice:
    y, (count, outputs) = labels.standard, labels.standard.shape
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
        means = candidate.outputs(weights, slice(len(labels.task.val))).unflatten(
            1, (len(ridges), -1)
        )
        merits = _validation_merits(labels.restored(means.transpose(0, 1)), labels.task, criterion)
    ranked = list(zip(*(merit.tolist() for merit in merits), strict=True))
    best = ranked.index(max(ranked))
    scale, weights = float(scales[best]), basis @ (along / shifted[best, :, None])
    return Choice(candidate, scale, scale * float(ridges[best]), weights, ranked[best])


def _validation_merits(means: Tensor, task: Task, criterion: str) -> list[Tensor]:
    """What ranks ``means`` of shape ``(ridges, nodes, outputs)``, and what breaks its ties."""
    if criterion == LOSS and task.classes:
        return [-_log_losses(means.float(), task.y[task.val])]
    errors = (means - task.targets(task.val)).square().mean((1, 2))
    return [-errors] if criterion == LOSS else [task.score(means, task.val), -errors]


def _log_losses(means: Tensor, y: Tensor) -> Tensor:
    """For each ridge, the log loss at its best temperature, as a ``Calibration`` would find it."""
    centred = means - means.mean(2, keepdim=True)
    logits = centred / centred.norm(dim=2, keepdim=True).clamp_min(1e-30).sqrt()
    logits = logits / logits.std((1, 2), keepdim=True).clamp_min(1e-30)
    right, logits = logits[:, torch.arange(len(y)), y], logits.mT.contiguous()
    losses = [((logits * s).logsumexp(1) - right * s).mean(1) for s in _INVERSE_TEMPERATURES]
    return torch.stack(losses).amin(0)
