"""The variances that activations read, and the checks on the range of floats."""

import numpy as np
import torch
from torch import Tensor


def check_finite(values: Tensor) -> None:
    """Raise an ``OverflowError`` with the remedy if any of these kernel entries overflowed."""
    if not torch.stack(torch.aminmax(values.detach())).isfinite().all():
        wider = "dtype=torch.float64, " if values.dtype == torch.float32 else ""
        raise OverflowError(
            f"The kernel exceeds the range of {values.dtype}. Use {wider}a normalised adjacency "
            "such as 'sym', smaller variances or features, or fewer layers."
        )


class Variances:
    """The diagonal of each step's NNGP, on the nodes where it is known so far.

    A symmetric block holds the variances of its own nodes. Any other block looks them up here.

    Attributes:
        near_underflow: Whether one came so near to 0 that its square is no longer a float.
    """

    def __init__(self, nodes: int) -> None:
        self._nodes, self._values = nodes, dict[int, Tensor]()
        self._known, self.near_underflow = dict[int, np.ndarray](), False

    def record(self, step: int, nodes: np.ndarray, values: Tensor) -> None:
        check_finite(values)
        if step not in self._values:  # only the pages that are touched cost anything
            self._values[step] = values.new_empty(self._nodes)
            self._known[step] = np.zeros(self._nodes, bool)
        self._values[step][torch.from_numpy(nodes)], self._known[step][nodes] = values, True
        small = (values > 0) & (values < torch.finfo(values.dtype).tiny ** 0.5)
        self.near_underflow |= bool(small.any())

    def missing(self, step: int, nodes: np.ndarray) -> np.ndarray:
        """The ids among ``nodes`` whose variance at ``step`` is not yet known."""
        return nodes[~self._known[step][nodes]] if step in self._known else nodes

    def lookup(self, step: int, nodes: np.ndarray) -> Tensor:
        assert not len(self.missing(step, nodes)), "the variances are collected before a block"
        return self._values[step][torch.from_numpy(nodes)]
