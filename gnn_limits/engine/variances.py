"""The variances that activations read."""

import numpy as np
import torch
from torch import Tensor


def check_finite(values: Tensor) -> None:
    if not torch.stack(torch.aminmax(values.detach())).isfinite().all():
        wider = "dtype=torch.float64, " if values.dtype == torch.float32 else ""
        raise OverflowError(
            f"The kernel exceeds the range of {values.dtype}. Use {wider}a normalised adjacency "
            "such as 'sym', smaller variances or features, or fewer layers."
        )


class Variances:
    """The NNGP's diagonal at the input of each layer that reads it, as far as it is known.

    A symmetric block holds the variances of its own nodes. Any other block looks them up here.
    """

    def __init__(self, nodes: int) -> None:
        self._nodes, self._values = nodes, dict[int, Tensor]()
        self.faded = False  # whether one came so near to 0 that its square is no longer a float

    def record(self, layer: int, nodes: np.ndarray, values: Tensor) -> None:
        check_finite(values)
        if layer not in self._values:
            self._values[layer] = values.new_empty(self._nodes)  # only touched pages cost anything
        self._values[layer][torch.from_numpy(nodes)] = values
        small = (values > 0) & (values < torch.finfo(values.dtype).tiny ** 0.5)
        self.faded = self.faded or bool(small.any())

    def lookup(self, layer: int, nodes: np.ndarray) -> Tensor:
        return self._values[layer][torch.from_numpy(nodes)]
