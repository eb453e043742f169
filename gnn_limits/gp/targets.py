"""Labels as a GP sees them: a table of standardised real numbers."""

import torch
from torch import Tensor


class Targets:
    """The training labels ``y``, of which integers are ``classes`` and are taken one-hot.

    Attributes:
        standard: Shape ``(nodes, outputs)``: each column less its ``centre``, over its ``spread``.
            Without ``standardize``, these are 0 and 1.
    """

    def __init__(self, y: Tensor, classes: int, standardize: bool = True) -> None:
        self.y, self.classes = y, classes
        table = torch.nn.functional.one_hot(y, classes) if classes else y.reshape(len(y), -1)
        self.centre = table.double().mean(0) * standardize
        power = (table - self.centre).square().mean(0) * standardize
        power = power.mean().expand_as(power) if classes else power  # classes stay comparable
        self.spread = power.where(power > 0, 1).sqrt()
        self.standard = (table - self.centre) / self.spread

    def restored(self, standard: Tensor) -> Tensor:
        """Outputs of shape ``(..., outputs)`` in the units of the labels."""
        return standard * self.spread + self.centre

    def shaped(self, values: Tensor) -> Tensor:
        """``values`` without the axis of the outputs, if ``y`` is a vector of real numbers."""
        return values[..., 0] if self.y.ndim == 1 and not self.classes else values
