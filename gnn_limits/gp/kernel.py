"""An architecture's limit as a GPyTorch kernel over the ids of nodes or of graphs."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gpytorch.constraints import Interval, Positive
from gpytorch.kernels import Kernel
from gpytorch.priors import Prior
from torch import Tensor

from gnn_limits.architecture import Architecture
from gnn_limits.checks import check_choice
from gnn_limits.gp.source import VARIANCES, KernelSource
from gnn_limits.graph.graph import Graph, node_ids
from gnn_limits.graph.graph_set import POOLINGS, Graphs, GraphSet, listed

if TYPE_CHECKING:
    from torch_geometric.data import Data


def _get(name: str, kernel: _LimitKernel) -> Tensor:
    raw = getattr(kernel, f"raw_{name}", None)
    if raw is None:
        return kernel.raw_weight_var.new_zeros(*kernel.batch_shape, 1)
    return getattr(kernel, f"raw_{name}_constraint").transform(raw)


def _set(name: str, kernel: _LimitKernel, value: Tensor | float) -> None:
    raw = getattr(kernel, f"raw_{name}", None)
    if raw is None:
        raise ValueError(_FIXED.format(name))
    constraint, value = (
        getattr(kernel, f"raw_{name}_constraint"),
        torch.as_tensor(value, dtype=raw.dtype),
    )
    inverse = constraint.inverse_transform(value.to(raw))
    if not inverse.isfinite().all():
        raise ValueError(f"{name}={value.tolist()} is outside {constraint}. Choose a value inside.")
    kernel.initialize(**{f"raw_{name}": inverse.expand_as(raw)})


_FIXED = "{0} is 0 in this architecture and stays fixed. Give the architecture a {0} above 0."


class _LimitKernel(Kernel):
    """A source of kernel entries, with its variances as constrained parameters."""

    weight_var = property(partial(_get, "weight_var"), partial(_set, "weight_var"))
    bias_var = property(partial(_get, "bias_var"), partial(_set, "bias_var"))
    attention_var = property(partial(_get, "attention_var"), partial(_set, "attention_var"))

    def __init__(
        self,
        source: KernelSource,
        *,
        weight_var_prior: Prior | None = None,
        bias_var_prior: Prior | None = None,
        attention_var_prior: Prior | None = None,
        weight_var_constraint: Interval | None = None,
        bias_var_constraint: Interval | None = None,
        attention_var_constraint: Interval | None = None,
        **kwargs: Any,
    ) -> None:
        if unknown := set(kwargs) - {"batch_shape", "active_dims"}:  # GPyTorch would ignore it
            raise TypeError(f"{type(self).__name__} has no argument {unknown.pop()!r}.")
        super().__init__(**kwargs)
        self._source = source
        if not any(name == "weight_var" for name, _ in self._source.slots):
            raise ValueError("Every weight_var is 0, so the kernel ignores the graph. Raise one.")
        priors = weight_var_prior, bias_var_prior, attention_var_prior
        constraints = weight_var_constraint, bias_var_constraint, attention_var_constraint
        for name, prior, constraint in zip(VARIANCES, priors, constraints, strict=True):
            starts = [value for slot, value in self._source.slots if slot == name]
            if not starts:
                if prior is not None or constraint is not None:
                    raise ValueError(_FIXED.format(name))
                continue
            raw = torch.nn.Parameter(torch.zeros(*self.batch_shape, len(starts)))
            self.register_parameter(f"raw_{name}", raw)
            self.register_constraint(f"raw_{name}", constraint or Positive())
            if prior is not None:
                self.register_prior(
                    f"{name}_prior", prior, partial(_get, name), partial(_set, name)
                )
            _set(name, self, torch.tensor(starts, dtype=torch.float64))

    def forward(
        self, x1: Tensor, x2: Tensor, diag: bool = False, last_dim_is_batch: bool = False, **_: Any
    ) -> Tensor:
        if last_dim_is_batch or x1.shape[-1] != 1 or x2.shape[-1] != 1:
            raise ValueError(
                f"This kernel takes one column of ids, not inputs of shape {tuple(x1.shape)}. "
                "Select that column with active_dims."
            )
        learnt = [getattr(self, name) for name in VARIANCES if hasattr(self, f"raw_{name}")]
        values = torch.cat(learnt, dim=-1)
        batch = torch.broadcast_shapes(values.shape[:-1], x1.shape[:-2], x2.shape[:-2])
        values, rows, cols = (
            t.expand(*batch, t.shape[-1]).reshape(batch.numel(), t.shape[-1])
            for t in (values, x1[..., 0], x2[..., 0])
        )
        self._source.keep_only(values)
        entries = [
            self._entries(v, self._ids(r), self._ids(c), diag)
            for v, r, c in zip(values, rows, cols, strict=True)
        ]
        return torch.stack(entries).reshape(*batch, *entries[0].shape)

    def _entries(self, values: Tensor, rows: np.ndarray, cols: np.ndarray, diag: bool) -> Tensor:
        if not diag:
            return self._source(values, rows, cols)
        if np.array_equal(rows, cols):
            return self._source(values, rows, None)
        runs = [slice(start, start + 256) for start in range(0, len(rows), 256)]
        return torch.cat([self._source(values, rows[run], cols[run]).diagonal() for run in runs])

    def _ids(self, x: Tensor) -> np.ndarray:
        if x.is_floating_point():
            exact = 2 / torch.finfo(x.dtype).eps
            if len(bad := x[(x != x.round()) | (x.abs() >= exact)]):
                raise ValueError(
                    f"{bad[0].item()} is no node id: {x.dtype} ids must be whole and below "
                    f"{exact:.0f}. Pass int64 ids, and do not learn inducing locations."
                )
        return node_ids(x.long(), len(self._source.graph))


class NodeKernel(_LimitKernel):
    """The NNGP or NTK of an architecture on one graph. Its inputs are int64 node ids.

    ``weight_var``, ``bias_var`` and ``attention_var`` start at the architecture's values and are
    learnable, except that a 0 stays fixed. Each has shape ``(*batch_shape, 1)``, or an entry per
    distinct value if the layers differ. The kernel is computed in float64 and returned in the dtype
    of the parameters. The graph is no part of ``state_dict``.

    Args:
        architecture: An architecture that has a limit.
        data: The whole graph, test nodes included.
        kind: ``"nngp"`` or ``"ntk"``.
        max_memory: As for ``Architecture.kernels``.
        kwargs: For each variance a prior, such as ``weight_var_prior``, and a constraint, such as
            ``weight_var_constraint``. Also ``batch_shape`` and ``active_dims``.
    """

    def __init__(
        self,
        architecture: Architecture,
        data: Data,
        kind: str = "ntk",
        *,
        max_memory: float | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            KernelSource(architecture.layers, Graph.read(data), kind, max_memory), **kwargs
        )


class GraphKernel(_LimitKernel):
    """``NodeKernel`` for whole graphs: its inputs are int64 indices into ``graphs``.

    ``graphs``, ``pooling`` and ``featureless`` are as for ``Architecture.graph_kernels``.
    """

    def __init__(
        self,
        architecture: Architecture,
        graphs: Graphs,
        kind: str = "ntk",
        pooling: str = "sum",
        *,
        featureless: str = "degree",
        max_memory: float | str | None = None,
        **kwargs: Any,
    ) -> None:
        check_choice("pooling", pooling, POOLINGS)
        together = GraphSet.read(listed(graphs, "graphs"), featureless)
        super().__init__(
            KernelSource(architecture.layers, together, kind, max_memory, pooling), **kwargs
        )
