"""Global pooling, as it looks among torch's functions.

PyG scatters the rows into zeros by their graph, and for the mean divides by the graphs' sizes.
"""

from typing import Any

import torch
from torch import Tensor

from gnn_limits.layers.pooling import GlobalPool
from gnn_limits.models.refusals import Unsupported
from gnn_limits.models.tracing.trace import Trace, Value

_OVER_NODES = 0, -2


class Pools:
    """The rules for functions that may pool. It remembers sums, which may yet become means."""

    def __init__(self, trace: Trace, batch: Tensor) -> None:
        self._trace, self._batch = trace, batch
        self._sums: dict[Value, tuple[Value, Tensor]] = {}  # what was summed, and the sizes

    def reduced(self, pooling: str, input: Value, dim: Any = None, keepdim: bool = False) -> Value:
        """``sum`` or ``mean`` in a model that is given one graph at a time."""
        if dim not in _OVER_NODES:
            raise Unsupported("It reduces over more than the nodes.")
        return self._trace.apply(input, GlobalPool(pooling))

    def scattered(self, input: Any, dim: int, index: Tensor, src: Value) -> Value:
        """Trace ``scatter_add`` as a pooling."""
        into_zeros = isinstance(input, Tensor) and not (input.requires_grad or input.any())
        owners = index.reshape(len(index), -1)
        by_graph = len(owners) == len(self._batch) and any(
            (owners == graphs[:, None]).all() for graphs in (self._batch, 0 * self._batch)
        )
        is_whole = owners.shape[1] == sum(part.width for part in src)
        if not (into_zeros and by_graph and is_whole and dim in _OVER_NODES):
            raise Unsupported("It sums over other groups than the graphs in batch.")
        total = self._trace.apply(src, GlobalPool("sum"))
        self._sums[total] = src, torch.bincount(owners[:, 0])
        return total

    def mean(self, total: Any, divisor: Any) -> Value | None:
        """The mean, if this is a division of a pooled sum by the graphs' sizes."""
        if not (isinstance(total, tuple) and total in self._sums and isinstance(divisor, Tensor)):
            return None
        summed, sizes = self._sums[total]
        has_rows = divisor.ndim == 2 and len(divisor) == len(sizes) and not divisor.requires_grad
        if has_rows and (divisor == sizes[:, None]).all():
            return self._trace.apply(summed, GlobalPool("mean"))
        return None
