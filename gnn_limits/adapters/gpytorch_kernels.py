"""An architecture's limit as a GPyTorch kernel over the ids of nodes or of graphs."""

import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from gpytorch import settings
from gpytorch.constraints import Positive
from gpytorch.kernels import Kernel
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.adapters.entries import Entries
from gnn_limits.engine.limit import KINDS, LimitKernel
from gnn_limits.graph.features import Features
from gnn_limits.graph.graph import Graph, node_ids
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.graph.joining import Graphs, listed
from gnn_limits.layers.sequence import VARIANCES
from gnn_limits.models.architecture import Architecture
from gnn_limits.models.calling import refuse_a_bare_model
from gnn_limits.primitives.row_tiles import even_slices
from gnn_limits.runtime.checks import check_choice
from gnn_limits.schema.matching import aligned

_EntriesAt = Callable[[np.ndarray, np.ndarray | None], Tensor]  # a block, or else a diagonal
_PAIRS_AT_ONCE = 256  # of a diagonal between different ids, which is cut from square blocks
_SOLVERS = "gpytorch.models.exact_prediction_strategies", "gpytorch.mlls"
_NOT_THE_USERS = {800}  # values of max_cholesky_size: its default, and those that were set here
_LENGTHSCALE_OPTIONS = "ard_num_dims", "lengthscale_prior", "lengthscale_constraint"
_FIXED = "{0} is 0 in this architecture and stays fixed. Give the architecture a {0} above 0."


def _get(name: str, kernel: "_IdKernel") -> Tensor:
    if (raw := getattr(kernel, f"raw_{name}", None)) is None:
        like = next(kernel.parameters(), torch.empty(0, dtype=torch.float64))
        return like.new_zeros(*kernel.batch_shape, 1)
    return getattr(kernel, f"raw_{name}_constraint").transform(raw)


def _set(name: str, kernel: "_IdKernel", value: Tensor | float) -> None:
    if (raw := getattr(kernel, f"raw_{name}", None)) is None:
        raise ValueError(_FIXED.format(name))
    constraint = getattr(kernel, f"raw_{name}_constraint")
    inverse = constraint.inverse_transform(torch.as_tensor(value, dtype=raw.dtype).to(raw))
    if not inverse.isfinite().all():
        raise ValueError(f"{name}={value} is outside {constraint}. Choose a value inside.")
    kernel.initialize(**{f"raw_{name}": inverse.expand_as(raw)})


def _keep_solves_exact(rows: int) -> None:
    """Raise ``max_cholesky_size`` for a matrix that GPyTorch will solve, unless a user set it.

    Above that size it silently turns to conjugate gradients, whose variances can be far off. It
    lets no kernel choose a solver, and tells none what a matrix is for, so that is read from who
    asks for it.
    """
    if (most := settings.max_cholesky_size.value()) not in _NOT_THE_USERS or rows <= most:
        return
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    if any(caller.startswith(_SOLVERS) for caller in callers):
        _NOT_THE_USERS.add(rows)
        settings.max_cholesky_size(rows).__enter__()


class _Source:
    """Where a kernel's graphs come from. GPyTorch's copies of a kernel share it.

    Attributes:
        start: The graphs as they were first read, without gradients.
        read: Reads them as they are now. It is ``None`` unless they need gradients.
    """

    def __init__(self, read: Callable[[], Any]) -> None:
        with torch.enable_grad():
            first = read()
            self.read = read if first.is_learnt else None
        with torch.no_grad():
            self.start = read() if self.read else first

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Source":
        return self


class _IdKernel(Kernel):
    """A ``LimitKernel`` whose variances are constrained parameters."""

    weight_var = property(partial(_get, "weight_var"), partial(_set, "weight_var"))
    bias_var = property(partial(_get, "bias_var"), partial(_set, "bias_var"))
    attention_var = property(partial(_get, "attention_var"), partial(_set, "attention_var"))

    def __init__(self, limit: LimitKernel, source: _Source, **kwargs: Any) -> None:
        priors = {name: kwargs.pop(f"{name}_prior", None) for name in VARIANCES}
        constraints = {name: kwargs.pop(f"{name}_constraint", None) for name in VARIANCES}
        known = {
            "batch_shape",
            "active_dims",
            *(_LENGTHSCALE_OPTIONS if self.has_lengthscale else ()),
        }
        if unknown := set(kwargs) - known:  # GPyTorch would ignore it
            raise TypeError(f"{type(self).__name__} has no argument {unknown.pop()!r}.")
        super().__init__(**kwargs)
        check_choice("kind", limit.kind, KINDS)
        limit.layers.check_limit()
        self.entries, self._source = Entries(limit), source
        for name, prior in priors.items():
            if starts := [shared.value for shared in self.entries.shared if shared.name == name]:
                raw = torch.nn.Parameter(torch.zeros(*self.batch_shape, len(starts)))
                self.register_parameter(f"raw_{name}", raw)
                self.register_constraint(f"raw_{name}", constraints[name] or Positive())
                _set(name, self, torch.tensor(starts, dtype=torch.float64))
            elif prior is not None or constraints[name] is not None:
                raise ValueError(_FIXED.format(name))
            if prior is not None:
                self.register_prior(
                    f"{name}_prior", prior, partial(_get, name), partial(_set, name)
                )

    def shared_values(self) -> Tensor:
        """The value of each shared variance, along the last axis."""
        learnt = [getattr(self, name) for name in VARIANCES if hasattr(self, f"raw_{name}")]
        return torch.cat(learnt or [self.weight_var[..., :0]], dim=-1)

    def forward(
        self, x1: Tensor, x2: Tensor, diag: bool = False, last_dim_is_batch: bool = False, **_: Any
    ) -> Tensor:
        if last_dim_is_batch or x1.shape[-1] != 1 or x2.shape[-1] != 1:
            raise ValueError(
                f"This kernel takes one column of ids, not inputs of shape {tuple(x1.shape)}. "
                "Select that column with active_dims."
            )
        if not diag and x1.shape == x2.shape:
            _keep_solves_exact(x1.shape[-2])
        inputs = self.shared_values(), self._lengthscales(), x1[..., 0], x2[..., 0]
        batch = torch.broadcast_shapes(*(t.shape[:-1] for t in inputs))
        values, scales, rows, cols = (
            t.expand(*batch, -1).reshape(batch.numel(), t.shape[-1]) for t in inputs
        )
        self.entries.keep_only(values)
        blocks = [
            _block(self._entries_at(v, s), self._ids(r), self._ids(c), diag)
            for v, s, r, c in zip(values, scales, rows, cols, strict=True)
        ]
        return torch.stack(blocks).reshape(*batch, *blocks[0].shape)

    def _lengthscales(self) -> Tensor:
        """The lengthscale of each feature along the last axis, which is empty without any."""
        return self.lengthscale[..., 0, :] if self.has_lengthscale else torch.empty(0)

    def _entries_at(self, values: Tensor, lengthscales: Tensor) -> _EntriesAt:
        """The function that gives entries. For a graph that can change, it caches nothing."""
        if not (self._source.read or self.has_lengthscale):
            return partial(self.entries, values)
        kernel = self.entries.at(values.double().unbind())
        graph = (self._source.read() if self._source.read else kernel.graph).to(values.device)
        if self.has_lengthscale:
            assert isinstance(graph, Graph)
            x = graph.features.dense() / lengthscales
            graph = Graph(Features(x, graph.features.like), graph.topology)
        kernel = replace(kernel, graph=graph)
        return lambda rows, cols: kernel.block(rows, cols).to(values)

    def _ids(self, x: Tensor) -> np.ndarray:
        if x.is_floating_point():
            exact = 2 / torch.finfo(x.dtype).eps
            if len(bad := x[(x != x.round()) | (x.abs() >= exact)]):
                raise ValueError(
                    f"{bad[0].item()} is no node id: {x.dtype} ids must be whole and below "
                    f"{exact:.0f}. Pass float64 ids, and do not learn inducing locations."
                )
        return node_ids(x.long(), len(self.entries.kernel.graph))


def _block(entries: _EntriesAt, rows: np.ndarray, cols: np.ndarray, diag: bool) -> Tensor:
    if not diag or np.array_equal(rows, cols):
        return entries(rows, None if diag else cols)
    batches = even_slices(len(rows), _PAIRS_AT_ONCE)
    return torch.cat([entries(rows[batch], cols[batch]).diagonal() for batch in batches])


def learnable(limit: LimitKernel, **constraints: Any) -> Kernel:
    """A GPyTorch kernel that learns the variances of ``limit``, and takes ids as its inputs."""
    return _IdKernel(limit, _Source(lambda: limit.graph), **constraints)


class NodeKernel(_IdKernel):
    """The NNGP or NTK of an architecture on one graph. Its inputs are node ids.

    Pass them as float64. The kernel takes int64 too, but parts of GPyTorch do not.

    ``weight_var``, ``bias_var`` and ``attention_var`` start at the architecture's values and are
    learnable, except that a 0 stays fixed. Each has shape ``(*batch_shape, 1)``, or an entry per
    distinct value if the layers differ. In a sum ``a + b``, each summand has entries of its own.

    The kernel is computed in float64 and returned in the dtype of the parameters. The graph is no
    part of ``state_dict``. Features or edge weights that require a gradient get one, and ``data``
    is then read anew at each call.

    Args:
        architecture: An architecture that has a limit.
        data: The whole graph, test nodes included.
        kind: ``"nngp"`` or ``"ntk"``.
        max_memory: As for ``Architecture.kernels``.
        ard_num_dims: The number of features, for a learnable ``lengthscale`` that divides each, or
            1 for a shared one. It takes ``lengthscale_prior`` and ``lengthscale_constraint``.
        kwargs: For each variance a prior, such as ``weight_var_prior``, and a constraint, such as
            ``weight_var_constraint``. Also ``batch_shape`` and ``active_dims``.

    Example:
        >>> kernel = gl.NodeKernel(gl.GCN(bias_var=0.1) + gl.FCN(), data)
        >>> ids = torch.arange(34).double()
        >>> kernel(ids[:3], ids[[0, 33]]).to_dense().shape
        torch.Size([3, 2])
        >>> kernel.weight_var.shape, kernel.bias_var.shape
        (torch.Size([2]), torch.Size([1]))
    """

    def __init__(
        self,
        architecture: Architecture,
        data: Data,
        kind: str = "ntk",
        *,
        max_memory: float | str | None = None,
        ard_num_dims: int | None = None,
        **kwargs: Any,
    ) -> None:
        refuse_a_bare_model(architecture, "NodeKernel")
        source = _Source(partial(Graph.read, data, used=architecture.layers.reads))
        graph = source.start
        self.has_lengthscale = ard_num_dims is not None
        if self.has_lengthscale:
            if ard_num_dims not in (1, graph.features.width):
                raise ValueError(
                    f"ard_num_dims is {ard_num_dims}, but the graph has {graph.features.width} "
                    "features. Pass that number."
                )
            kwargs["ard_num_dims"] = ard_num_dims
        super().__init__(
            LimitKernel(architecture.layers, graph, kind, max_memory), source, **kwargs
        )
        self.ard_num_dims = None  # or GPyTorch would want as many columns of ids
        if self.has_lengthscale and "lengthscale_constraint" not in kwargs:
            self.lengthscale = 1.0


class GraphKernel(_IdKernel):
    """``NodeKernel`` for whole graphs: its inputs are indices into ``graphs``.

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
        refuse_a_bare_model(architecture, "GraphKernel")
        members = aligned(listed(graphs, "graphs"))
        source = _Source(
            partial(GraphSet.read, members, featureless, used=architecture.layers.reads)
        )
        limit = LimitKernel(architecture.layers, source.start, kind, max_memory, pooling)
        super().__init__(limit, source, **kwargs)
