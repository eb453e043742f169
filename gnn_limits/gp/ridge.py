"""Kernel ridge regression, with the ridge chosen on the validation nodes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gnn_limits.graph.task import Task

RIDGES = torch.logspace(-3, 1, 101, dtype=torch.float64)  # times the mean training variance
_SHARPNESS = [0.25 * 1.25**step for step in range(14)]


@dataclass(frozen=True)
class RidgeFit:
    """The predictor ``kernel @ weights + offset`` that did best on the validation nodes."""

    ridge: float
    weights: Tensor
    offset: Tensor
    val_score: float
    val_error: float

    @property
    def merit(self) -> tuple[float, float]:
        """Accuracy on few nodes often ties, and then the squared error decides."""
        return self.val_score, -self.val_error

    def predict(self, kernel: Tensor) -> Tensor:
        return kernel.double() @ self.weights + self.offset


def select_ridge(
    train: Tensor, val: Tensor, task: Task, centre: bool, by_loss: bool = False
) -> RidgeFit:
    """Try every ridge and every output with one eigendecomposition.

    Args:
        train: The kernel on training × training nodes.
        val: The kernel on validation × training nodes.
        task: The targets. Those of the test nodes are not read.
        centre: Regress on the targets' deviation from their training mean.
        by_loss: Choose on the loss alone, which for classes is a log loss at its best temperature.
            Among many candidates, that is steadier than an accuracy.
    """
    scale = float(train.diagonal().mean())
    if not scale > 0:
        raise ValueError(
            "The kernel is 0 on every training node. Check that they have features and edges, "
            "or use a bias variance above 0."
        )
    targets = task.targets(task.train)
    offset = targets.mean(0) * centre
    spectrum, basis = torch.linalg.eigh(train.double())
    shrunk = 1 / (spectrum.clamp_min(0)[:, None] + scale * RIDGES)
    weights = basis @ (shrunk[:, :, None] * (basis.T @ (targets - offset))[:, None]).flatten(1)
    outputs = (val.double() @ weights).unflatten(1, (len(RIDGES), -1)).transpose(0, 1) + offset
    best, score, error = best_ridge(outputs, task, by_loss)
    chosen = weights.unflatten(1, (len(RIDGES), -1))[:, best].clone()
    ridge = scale * float(RIDGES[best])
    return RidgeFit(ridge, chosen, offset, score, error)


def best_ridge(outputs: Tensor, task: Task, by_loss: bool = False) -> tuple[int, float, float]:
    """Of several outputs for the validation nodes: the best one, its score and its error."""
    scores = task.score(outputs, task.val)
    errors = (outputs - task.targets(task.val)).square().mean((1, 2))
    if by_loss and task.classes:
        errors = _log_losses(outputs.float(), task.y[task.val])
    best = int(errors.where(by_loss | (scores == scores.max()), torch.inf).argmin())
    return best, float(scores[best]), float(errors[best])


def _log_losses(outputs: Tensor, y: Tensor) -> Tensor:
    centred = outputs - outputs.mean(2, keepdim=True)
    logits = centred / centred.norm(dim=2, keepdim=True).clamp_min(1e-30).sqrt()
    logits = logits / logits.std((1, 2), keepdim=True).clamp_min(1e-30)
    right, logits = logits[:, torch.arange(len(y)), y], logits.mT.contiguous()
    losses = [((logits * s).logsumexp(1) - right * s).mean(1) for s in _SHARPNESS]
    return torch.stack(losses).amin(0)


def inverse_root(variance: Tensor) -> Tensor:
    return variance.where(variance > 0, torch.inf).rsqrt()


def unit_diagonal(kernel: Tensor, row_var: Tensor, col_var: Tensor) -> Tensor:
    """Correlations from covariances. A node of variance 0 stays uncorrelated with all."""
    return kernel * inverse_root(row_var)[:, None] * inverse_root(col_var)
