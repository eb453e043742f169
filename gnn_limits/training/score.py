"""A network's score over all the batches of an epoch."""

import warnings

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from gnn_limits.likelihoods import Likelihood


class Score(Metric):
    """The likelihood's ``score``, in float64, just as a GP's.

    torchmetrics' own R² takes a small variance for none, and loses one beside a large mean.
    """

    full_state_update = False
    outputs: list[Tensor]
    labels: list[Tensor]

    def __init__(self, likelihood: Likelihood) -> None:
        super().__init__()
        self.likelihood = likelihood
        self.add_state("outputs", [], dist_reduce_fx="cat")
        self.add_state("labels", [], dist_reduce_fx="cat")

    def update(self, outputs: Tensor, y: Tensor) -> None:
        self.outputs.append(outputs.detach())
        self.labels.append(y)

    def compute(self) -> Tensor:
        outputs, y = dim_zero_cat(self.outputs).cpu().double(), dim_zero_cat(self.labels).cpu()
        if self.likelihood.can_score(y):
            return self.likelihood.score(outputs, y)
        warnings.warn(
            f"The {len(y)} scored targets do not differ, so the score is NaN.", stacklevel=1
        )
        return torch.tensor(torch.nan)
