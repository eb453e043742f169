"""What a request for kernels returns."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from gnn_limits.engine.samples import Samples


class Kernels(NamedTuple):
    """The NNGP and the NTK. One that ``kind`` left out is ``None``."""

    nngp: Tensor | None
    ntk: Tensor | None


class SampledKernels(Kernels):
    """Estimated kernels. Their errors are computed when they are first asked for."""

    _terms: Sequence[tuple[float, Samples]]
    _ids: tuple[np.ndarray, np.ndarray | None]

    def __new__(
        cls,
        kernels: Kernels,
        terms: Sequence[tuple[float, Samples]],
        rows: np.ndarray,
        cols: np.ndarray | None,
    ) -> Self:
        self = tuple.__new__(cls, kernels)
        self._terms, self._ids = terms, (rows, cols)
        return self

    def __getnewargs__(self) -> Any:
        return Kernels(*self), self._terms, *self._ids

    @cached_property
    def nngp_stderr(self) -> Tensor | None:
        """The standard error of each entry of ``nngp``."""
        return self._stderr("nngp")

    @cached_property
    def ntk_stderr(self) -> Tensor | None:
        """The standard error of each entry of ``ntk``."""
        return self._stderr("ntk")

    @cached_property
    def spread(self) -> float:
        """How far the NTK of one network, at the model's own widths, lies from the mean of all.

        It is relative to that mean, in the Frobenius norm, on a few of the rows. For a sum, it is
        the largest among the sampled summands.
        """
        return max(samples.spread(self._ids[0]) for _, samples in self._terms)

    def _stderr(self, kind: str) -> Tensor | None:
        if (like := getattr(self, kind)) is None:
            return None
        # Summands may share a seed, so their errors need not be independent.
        errors = [weight * each.stderr(kind, *self._ids, like) for weight, each in self._terms]
        return sum(errors[1:], errors[0])
