"""Predictions with their uncertainty."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gnn_limits.gp.scores import class_scores, real_scores


@dataclass(frozen=True)
class Prediction:
    """What a model says about some nodes.

    Attributes:
        mean: In the target's units, shaped like ``data.y[nodes]``. For classes, the regression on
            one-hot targets, of shape ``(nodes, classes)``.
        variance: Of a new observation, noise included. Shaped like ``mean``.
        latent_variance: Of the noise-free function. Both are ``None`` if they were not asked for.
        probabilities: For classes, shape ``(nodes, classes)``. Otherwise ``None``.
    """

    mean: Tensor
    variance: Tensor | None
    latent_variance: Tensor | None
    probabilities: Tensor | None = None

    def __getitem__(self, index: Any) -> "Prediction":
        """The same for some of the nodes."""
        parts: dict[str, Any] = {k: None if t is None else t[index] for k, t in vars(self).items()}
        return Prediction(**parts)

    @property
    def std(self) -> Tensor:
        if self.variance is None:
            raise ValueError("This prediction has means only. Predict with variance=True.")
        return self.variance.sqrt()

    def interval(self, level: float = 0.95) -> tuple[Tensor, Tensor]:
        """The central interval that holds a new observation with probability ``level``."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
        reach = torch.special.ndtri(self.mean.new_tensor(0.5 + level / 2)) * self.std
        return self.mean - reach, self.mean + reach

    def scores(self, y: Tensor) -> dict[str, float]:
        """``accuracy`` or ``r2``, ``nll`` per target, ``calibration_error`` and ``coverage``.

        Coverage is that of 95% intervals, or of the fewest classes that hold 95% of the
        probability. The calibration error is the mean gap between promised and observed rates:
        over ten bins of the top class's probability, or over intervals from 5% to 95%.
        """
        count = len(self.mean) if self.probabilities is not None else self.mean.numel()
        if y.numel() != count or not count:
            raise ValueError(f"Scores need the {count} targets of these nodes, not {y.numel()}.")
        if self.probabilities is not None:
            return class_scores(self.probabilities, y.detach().cpu().flatten().long())
        return real_scores(self.mean, self.std, y.detach().cpu())
