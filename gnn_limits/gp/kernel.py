"""An architecture's limit as a GPyTorch kernel over the ids of nodes or of graphs."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gpytorch.constraints import Positive
from gpytorch.kernels import Kernel
from torch import Tensor

from gnn_limits.architecture import Architecture
from gnn_limits.checks import check_choice
from gnn_limits.engine.limit import KINDS, LimitKernel
from gnn_limits.gp.entries import Entries
from gnn_limits.gp.hyperparameters import summands
from gnn_limits.graph.graph import Graph, node_ids
from gnn_limits.graph.graph_set import Graphs, GraphSet, listed
from gnn_limits.layers.sequence import VARIANCES, LayerSequence, Path
from gnn_limits.primitives.row_tiles import even_slices

if TYPE_CHECKING:
    from torch_geometric.data import Data

_PARAMETERS = (*VARIANCES, "weights")
_PAIRS_AT_ONCE = 256  # of a diagonal between different ids, which is cut from square blocks


def _get(name: str, kernel: _IdKernel) -> Tensor:
    """A parameter's values. A variance that is no parameter is 0, and a lone summand's weight 1."""
    if (raw := getattr(kernel, f"raw_{name}", None)) is None:
        like = next(kernel.parameters(), torch.empty(0, dtype=torch.float64))
        return like.new_full((*kernel.batch_shape, 1), float(name == "weights"))
    return getattr(kernel, f"raw_{name}_constraint").transform(raw)


def _set(name: str, kernel: _IdKernel, value: Tensor | float) -> None:
    if (raw := getattr(kernel, f"raw_{name}", None)) is None:
        raise _fixed(name)
    constraint, value = (
        getattr(kernel, f"raw_{name}_constraint"),
        torch.as_tensor(value, dtype=raw.dtype),
    )
    inverse = constraint.inverse_transform(value.to(raw))
    if not inverse.isfinite().all():
        raise ValueError(f"{name}={value.tolist()} is outside {constraint}. Choose a value inside.")
    kernel.initialize(**{f"raw_{name}": inverse.expand_as(raw)})


def _fixed(name: str) -> ValueError:
    if name == "weights":
        return ValueError("Only a sum of architectures has weights. Use GPyTorch's ScaleKernel.")
    return ValueError(
        f"{name} is 0 in this architecture and stays fixed. Give the architecture a {name} above 0."
    )


class _IdKernel(Kernel):
    """``Σ weights[k] · K_k`` over an architecture's summands, with constrained parameters.

    Attributes:
        entries: Each ``K_k``, as a function of its own variances.
    """

    weight_var = property(partial(_get, "weight_var"), partial(_set, "weight_var"))
    bias_var = property(partial(_get, "bias_var"), partial(_set, "bias_var"))
    attention_var = property(partial(_get, "attention_var"), partial(_set, "attention_var"))
    weights = property(partial(_get, "weights"), partial(_set, "weights"))

    def __init__(self, layers: LayerSequence, limit: LimitKernel, **kwargs: Any) -> None:
        priors, constraints = (
            {name: kwargs.pop(f"{name}_{what}", None) for name in _PARAMETERS}
            for what in ("prior", "constraint")
        )
        if unknown := set(kwargs) - {"batch_shape", "active_dims"}:  # GPyTorch would ignore it
            raise TypeError(f"{type(self).__name__} has no argument {unknown.pop()!r}.")
        super().__init__(**kwargs)
        check_choice("kind", limit.kind, KINDS)
        layers.check_limit()
        self._parts = summands(layers)
        self.entries = [
            Entries(replace(limit, layers=p), p.variances()) for p in self._parts.values()
        ]
        for name in _PARAMETERS:
            if starts := self._starts(name):
                raw = torch.nn.Parameter(torch.zeros(*self.batch_shape, len(starts)))
                self.register_parameter(f"raw_{name}", raw)
                self.register_constraint(f"raw_{name}", constraints[name] or Positive())
            elif priors[name] is not None or constraints[name] is not None:
                raise _fixed(name)
            if (prior := priors[name]) is not None:
                self.register_prior(
                    f"{name}_prior", prior, partial(_get, name), partial(_set, name)
                )
        self.reset_parameters()

    def _starts(self, name: str) -> list[float]:
        if name == "weights":
            return [1.0] * len(self.entries) if len(self.entries) > 1 else []
        return [p.start for entries in self.entries for p in entries.parameters if p.name == name]

    def reset_parameters(self) -> None:
        """Set the variances to the architecture's, and the weights to 1."""
        for name in filter(self._starts, _PARAMETERS):
            _set(name, self, torch.tensor(self._starts(name), dtype=torch.float64))

    def _values(self) -> list[Tensor]:
        """For each summand, the values of its parameters along the last axis."""
        columns = {name: iter(getattr(self, name).split(1, dim=-1)) for name in VARIANCES}
        none = self.weights[..., :0]
        return [
            torch.cat([none, *(next(columns[p.name]) for p in entries.parameters)], dim=-1)
            for entries in self.entries
        ]

    def variances(self) -> dict[Path, float]:
        """The learnable variances by their paths in the architecture, for a kernel of no batch."""
        return {
            prefix + path: value
            for prefix, entries, values in zip(
                self._parts, self.entries, self._values(), strict=True
            )
            for path, value in entries.by_path(values.tolist()).items()
        }

    def forward(
        self, x1: Tensor, x2: Tensor, diag: bool = False, last_dim_is_batch: bool = False, **_: Any
    ) -> Tensor:
        if last_dim_is_batch or x1.shape[-1] != 1 or x2.shape[-1] != 1:
            raise ValueError(
                f"This kernel takes one column of ids, not inputs of shape {tuple(x1.shape)}. "
                "Select that column with active_dims."
            )
        first, *others = parts = self.summands(x1[..., 0], x2[..., 0], diag)
        weights = (self.weights[..., None] if diag else self.weights[..., None, None]).unbind(
            len(self.batch_shape)
        )
        return sum(map(torch.mul, weights, parts), first.new_zeros(())) if others else first

    def summands(self, rows: Tensor, cols: Tensor, diag: bool = False) -> list[Tensor]:
        """Each ``K_k`` between ids of shapes ``(*batch, rows)`` and ``(*batch, cols)``."""
        parts = []
        for entries, values in zip(self.entries, self._values(), strict=True):
            batch = torch.broadcast_shapes(values.shape[:-1], rows.shape[:-1], cols.shape[:-1])
            flat = [
                t.expand(*batch, -1).reshape(batch.numel(), t.shape[-1])
                for t in (values, rows, cols)
            ]
            entries.keep_only(flat[0])
            blocks = [
                _block(entries, v, self._ids(r), self._ids(c), diag)
                for v, r, c in zip(*flat, strict=True)
            ]
            parts.append(torch.stack(blocks).reshape(*batch, *blocks[0].shape))
        return parts

    def _ids(self, x: Tensor) -> np.ndarray:
        if x.is_floating_point():
            exact = 2 / torch.finfo(x.dtype).eps
            if len(bad := x[(x != x.round()) | (x.abs() >= exact)]):
                raise ValueError(
                    f"{bad[0].item()} is no node id: {x.dtype} ids must be whole and below "
                    f"{exact:.0f}. Pass int64 ids, and do not learn inducing locations."
                )
        return node_ids(x.long(), len(self.entries[0].kernel.graph))


def _block(
    entries: Entries, values: Tensor, rows: np.ndarray, cols: np.ndarray, diag: bool
) -> Tensor:
    if not diag or np.array_equal(rows, cols):
        return entries(values, rows, None if diag else cols)
    batches = even_slices(len(rows), _PAIRS_AT_ONCE)
    return torch.cat([entries(values, rows[some], cols[some]).diagonal() for some in batches])


class NodeKernel(_IdKernel):
    """The NNGP or NTK of an architecture on one graph. Its inputs are int64 node ids.

    ``weight_var``, ``bias_var`` and ``attention_var`` start at the architecture's values and are
    learnable, except that a 0 stays fixed. Each has shape ``(*batch_shape, 1)``, or an entry per
    distinct value if the layers differ. In a sum ``a + b``, each summand has entries of its own,
    and a learnable factor on its kernel in ``weights``.

    The kernel is computed in float64 and returned in the dtype of the parameters. The graph is no
    part of ``state_dict``.

    Args:
        architecture: An architecture that has a limit.
        data: The whole graph, test nodes included.
        kind: ``"nngp"`` or ``"ntk"``.
        max_memory: As for ``Architecture.kernels``.
        kwargs: For each parameter a prior, such as ``weight_var_prior``, and a constraint, such as
            ``weight_var_constraint``. Also ``batch_shape`` and ``active_dims``.

    Example:
        >>> kernel = gl.NodeKernel(gl.GCN(bias_var=0.1) + gl.FCN(), data)
        >>> kernel(torch.tensor([0, 1, 2]), torch.tensor([0, 33])).to_dense().shape
        torch.Size([3, 2])
        >>> kernel.weight_var.shape, kernel.bias_var.shape, kernel.weights.shape
        (torch.Size([2]), torch.Size([1]), torch.Size([2]))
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
        limit = LimitKernel(architecture.layers, Graph.read(data), kind, max_memory)
        super().__init__(architecture.layers, limit, **kwargs)


class GraphKernel(_IdKernel):
    """``NodeKernel`` for whole graphs: its inputs are int64 indices into ``graphs``.

    ``graphs``, ``pooling`` and ``featureless`` are as for ``Architecture.graph_kernels``.

    Example:
        >>> graphs = [data.subgraph(torch.arange(size)) for size in (5, 10, 20)]
        >>> gl.GraphKernel(gl.GIN(), graphs)(torch.tensor([0, 2])).to_dense().shape
        torch.Size([2, 2])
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
        together = GraphSet.read(listed(graphs, "graphs"), featureless)
        limit = LimitKernel(architecture.layers, together, kind, max_memory, pooling)
        super().__init__(architecture.layers, limit, **kwargs)
