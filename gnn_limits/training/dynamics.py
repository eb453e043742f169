"""Gradient descent on an infinitely wide network, in closed form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.graph.graph import Nodes, node_ids
from gnn_limits.models.architecture import Architecture
from gnn_limits.runtime.checks import check_number

if TYPE_CHECKING:
    from torch_geometric.data import Data

Steps = float | Sequence[float] | Tensor


class Descent:
    """Descent under a fixed NTK: each step multiplies the residual by ``I - lr Θ``."""

    def __init__(self, ntk: Tensor, lr: float | None) -> None:
        spectrum, self.basis = torch.linalg.eigh(ntk.double().cpu())
        self.largest = float(spectrum[-1])
        if not self.largest > 0:
            raise ValueError("The NTK is 0 on the training nodes. Check their features and edges.")
        # Eigenvalues at the level of rounding belong to directions that training cannot move.
        self.spectrum = spectrum.where(spectrum > self.largest * len(ntk) * 1e-15, 0)
        self.lr = 1 / self.largest if lr is None else lr
        check_number("lr", self.lr, positive=True)

    def remaining(self, steps: Steps) -> Tensor:
        """The share of each eigendirection's residual that is left, shape ``(*steps, nodes)``."""
        t = torch.as_tensor(steps, dtype=torch.float64)
        if not ((t >= 0) & (t == t.floor())).all():
            raise ValueError(f"Steps must be whole numbers of at least 0, or inf, not {steps}.")
        return (1 - self.lr * self.spectrum) ** t[..., None]

    def loss(self, steps: Steps, residual: Tensor, noise: Tensor | None = None) -> Tensor:
        """Half the summed squared residual, whose start may have the covariance ``noise``."""
        power = (self.basis.T @ residual).square().sum(1)
        if noise is not None:
            power = power + residual.shape[1] * (self.basis * (noise @ self.basis)).sum(0)
        return self.remaining(steps).square() @ power / 2

    def coefficients(self, steps: Steps, residual: Tensor) -> Tensor:
        """``Θ⁻¹ (I - (I - lr Θ)ᵗ) residual``."""
        learnt = (1 - self.remaining(steps)) / self.spectrum.where(self.spectrum > 0, torch.inf)
        return self.basis @ (learnt[..., None] * (self.basis.T @ residual))


def descend(
    ntk: Tensor, start: Tensor, loss: Callable[[Tensor], Tensor], lr: float, steps: int
) -> tuple[list[float], Tensor]:
    """Descent under a fixed NTK, step by step, for any loss of the training nodes' outputs.

    ``ntk`` has a column per training node. Those nodes come first among its rows, and among those
    of the outputs ``start``. Returns the loss after 0 to ``steps`` steps, and the last outputs.
    """
    count = ntk.shape[1]
    summed, losses = torch.zeros_like(start[:count]), []
    for _ in range(steps):
        gradient, value = torch.func.grad_and_value(loss)(start[:count] - ntk[:count] @ summed)
        losses.append(float(value))
        summed = summed + lr * gradient
    end = start - ntk @ summed
    return [*losses, float(loss(end[:count]))], end


class TrainingDynamics:
    """Full-batch gradient descent on half the summed squared error, at infinite width.

    Classes are fitted as one-hot targets. ``GNNModule`` trains a finite network the same way with
    ``parameterization="ntk", loss="half_sse", optimizer="SGD"``. The closed form is that of the
    linearised network in Lee et al. 2019.

    Args:
        architecture: An architecture that has a limit.
        data: The graph, with ``y`` and ``train_mask``.
        lr: The step size, by default half of ``max_stable_lr``.
        initial: One network's outputs before training, shape ``(n, outputs)``, to follow that
            network. Without it, results are means over all initialisations.

    Attributes:
        lr: The step size.
        max_stable_lr: ``2 / λ_max`` of the training nodes' NTK. Above it, training diverges.

    Example:
        >>> gl.TrainingDynamics(gl.GCN(), data).predict([10, 1000], nodes=[0, 1, 33]).shape
        torch.Size([2, 3, 4])
    """

    def __init__(
        self,
        architecture: Architecture,
        data: Data,
        lr: float | None = None,
        initial: Tensor | None = None,
    ) -> None:
        used = architecture.layers.reads
        (dataset := Dataset.of(data, device="cpu", used=used, unit="node")).require("train")
        self._graph, self._train = dataset.examples.graph, dataset.roles.train
        self._nngp, self._ntk, self._both = (
            LimitKernel(architecture.layers, self._graph, kind) for kind in ("nngp", "ntk", None)
        )
        shape = len(dataset), dataset.likelihood.outputs
        if initial is not None and initial.shape != shape:
            raise ValueError(
                f"initial has shape {tuple(initial.shape)}, not {shape}. Pass the network's "
                "outputs on all nodes."
            )
        self._initial = (torch.zeros(shape) if initial is None else initial.detach().cpu()).double()
        nngp, ntk = self._both.compute(self._train, self._train)[0]
        assert ntk is not None
        self._descent, self._noise = Descent(ntk, lr), nngp if initial is None else None
        self._residual = (
            dataset.likelihood.table(dataset.y[self._train]) - self._initial[self._train]
        )
        self.lr, self.max_stable_lr = self._descent.lr, 2 / self._descent.largest

    def loss(self, steps: Steps) -> Tensor:
        """The training loss after a number of steps, or after each of several."""
        return self._finite(self._descent.loss(steps, self._residual, self._noise))

    def predict(self, steps: Steps, nodes: Nodes = None) -> Tensor:
        """Outputs of shape ``(*steps, nodes, outputs)``. ``math.inf`` is the end of training."""
        ids: np.ndarray = node_ids(nodes, len(self._graph))
        ntk = self._ntk.block(ids, self._train)
        learnt = ntk @ self._descent.coefficients(steps, self._residual)
        return self._finite(self._initial[ids] + learnt)

    def covariance(self, step: float, nodes: Nodes = None, *, diag: bool = False) -> Tensor:
        """Each output's covariance over an ensemble of networks, all trained for ``step`` steps.

        This is not the posterior of a GP with the NTK as its kernel: the ensemble starts from the
        NNGP, and training moves it along the NTK. With ``diag``, only the variances.
        """
        if self._noise is None:
            raise ValueError("One network has no covariance. Leave out initial for the ensemble.")
        ids = node_ids(nodes, len(self._graph))
        nngp, ntk = self._both.compute(ids, self._train)[0]
        prior = self._nngp.block(ids, None if diag else ids)
        assert nngp is not None and ntk is not None  # noqa: PT018
        gain = self._descent.coefficients(step, ntk.T).T  # how outputs follow the initial residual
        pull = gain @ self._noise / 2 - nngp
        if diag:
            return self._finite(prior + 2 * (gain * pull).sum(1)).clamp_min(0)
        return self._finite(prior + gain @ pull.T + pull @ gain.T)

    def _finite(self, values: Tensor) -> Tensor:
        if not values.isfinite().all():
            raise OverflowError(
                f"Training diverges at lr={self.lr:g}. Choose one below {self.max_stable_lr:g}."
            )
        return values
