"""Which fixed filter a convolution applies, as found by running it."""

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.graph.adjacency import Topology
from gnn_limits.graph.pyg_operators import PYG_OPERATORS, PygOperator
from gnn_limits.layers import Aggregate, Layer, Polynomial, Scale
from gnn_limits.models.probes import Probe
from gnn_limits.models.refusals import Unsupported
from gnn_limits.models.tracing.trace import Trace, Value

_SIZES = 1e-3, 1.0, 1e3  # of the signals, on all of which a filter has to act alike
_ROUNDING, _DIGITS = 1e-5, 5
_INNER_HOOKS = "._forward(_pre)?_hooks$"  # those that PyG adds


class Filters:
    """The known adjacencies on a small graph, on which no two of them agree."""

    def __init__(self, data: Data) -> None:
        topology = Topology.read(data.edge_index, data.edge_weight, data.num_nodes)
        self._nodes = data.num_nodes
        self._matrices = {name: topology.operator(name) for name in PYG_OPERATORS}

    def like(self, propagate: Callable[[Tensor], Tensor], example: Tensor) -> list[Layer]:
        """The layers for ``a I + b A``, if ``propagate`` is that on signals like ``example``."""
        signals = [torch.randn(example.shape, dtype=example.dtype) for _ in _SIZES]
        results = [propagate(size * s) / size for size, s in zip(_SIZES, signals, strict=True)]
        is_on_nodes = example.ndim == 2 and len(example) == self._nodes
        if is_on_nodes and results[0].shape == example.shape and not results[0].requires_grad:
            signal, result = torch.cat(signals, 1).double(), torch.cat(results, 1).double()
            for name, matrix in self._matrices.items():
                terms = torch.stack([signal.flatten(), (matrix @ signal).flatten()], 1)
                gains = torch.linalg.pinv(terms) @ result.flatten()
                if (terms @ gains).dist(result.flatten()) < _ROUNDING * result.norm():
                    return _layers(name, *(round(gain, _DIGITS) for gain in gains.tolist()))
        raise Unsupported("Its messages are no fixed multiples of their senders' channels.")


@functools.lru_cache(maxsize=16)
def filters_on(probe: Probe, dtype: torch.dtype) -> Filters:
    return Filters(probe.data(dtype))


def _layers(adjacency: str, own: float, of_others: float) -> list[Layer]:
    if own:
        return [Polynomial([own, of_others], adjacency)]
    return [Aggregate(adjacency), *[Scale(of_others)] * (of_others != 1)]


def relational(trace: Trace, conv: Any, x: Value) -> Value:
    """The rule of ``RGCNConv``."""
    allowed: dict[str, list[Any]] = {"num_bases": [None], "num_blocks": [None]}
    allowed |= {"aggr": ["add", "sum", "mean"], "flow": ["source_to_target"]}
    for name, values in allowed.items():
        if getattr(conv, name) not in values:
            raise Unsupported(f"It has {name}={getattr(conv, name)!r}.")
    if any(hooks for name, hooks in vars(conv).items() if re.search(_INNER_HOOKS, name)):
        raise Unsupported("It has a hook on its messages.")
    adjacency = PygOperator("mean" if conv.aggr == "mean" else "raw", is_weighted=False).name
    spread = [trace.apply(x, Aggregate(adjacency, k)) for k in range(conv.num_relations)]
    out = trace.relational(spread, conv.weight, conv.bias)
    return out if conv.root is None else trace.add(out, trace.relational([x], conv.root, None))
