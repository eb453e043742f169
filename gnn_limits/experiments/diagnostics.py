"""What the kernels of a comparison look like on a sample of the labelled nodes or graphs."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from torch import Tensor

from gnn_limits import analysis
from gnn_limits.engine.field import Field
from gnn_limits.engine.pooled import pooled_kernels
from gnn_limits.engine.request import compute_kernels
from gnn_limits.experiments.models import KERNELS
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.graph.splits import shuffled

if TYPE_CHECKING:
    from gnn_limits.experiments.compare import Comparison

_NODES, _GRAPHS = 400, 100
_FIELD, _PROFILE_FIELD = 20_000, 6000  # nodes that the sample may reach
_DEPTHS = range(1, 7)


@dataclass
class Diagnostics:
    """``kernels`` are on the same sample, which is sorted by its targets ``y``."""

    y: Tensor
    kernels: dict[str, Tensor] = field(default_factory=dict)
    profiles: dict[str, pd.DataFrame] = field(default_factory=dict)

    @classmethod
    def of(cls, comparison: Comparison) -> Diagnostics:
        task, graph, protocol = comparison.task, comparison.graph, comparison.protocol
        models = {m: a for m, a in comparison.architectures.items() if m in KERNELS}
        ids = task.train[shuffled(task.y[task.train], 0)]

        def reach(architecture: Any, nodes: np.ndarray) -> int:
            layers = architecture.layers
            bent = next((i for i, layer in enumerate(layers) if not layer.linear), len(layers))
            return Field(layers[bent:], graph.topology, nodes).size  # type: ignore[union-attr]

        ids = ids[: _GRAPHS if isinstance(graph, GraphSet) else _NODES]
        if not isinstance(graph, GraphSet):
            while len(ids) > 40 and any(reach(a, ids) > _FIELD for a in models.values()):
                ids = ids[: len(ids) // 2]
            models = {m: a for m, a in models.items() if reach(a, ids) <= 2 * _FIELD}
        ids = ids[task.y[ids].reshape(len(ids), -1)[:, 0].argsort(stable=True).numpy()]
        found = cls(task.y[ids])
        for architecture in dict.fromkeys(models.values()):
            names, layers = [m for m, a in models.items() if a == architecture], architecture.layers
            if isinstance(graph, GraphSet):
                (both,) = pooled_kernels([layers], graph, ids, ids, protocol.pooling)
            else:
                both = compute_kernels(layers, graph, ids, ids, None, protocol.max_memory)
                deeper = {d: replace(architecture, depth=d) for d in _DEPTHS}  # type: ignore[type-var]
                depths = [d for d, a in deeper.items() if reach(a, ids) <= _PROFILE_FIELD]
                if (
                    len(depths) > 1
                    and len(ids) > 1
                    and not any(layer.reads_variances and layer.operator for layer in layers)
                ):
                    options: dict[str, Any] = {"kind": KERNELS[names[-1]].kind, "y": found.y}
                    with contextlib.suppress(OverflowError):  # GAT* squares its kernel
                        request = architecture, comparison.data, ids, depths
                        found.profiles[names[-1]] = analysis.depth_profile(*request, **options)
            found.kernels |= {name: getattr(both, KERNELS[name].kind).cpu() for name in names}
        return found

    def table(self) -> pd.DataFrame:
        """A row per kernel: its target alignment, its condition number, and each alignment."""
        rows = {
            name: {
                "target_alignment": analysis.target_alignment(kernel, self.y),
                "condition_number": analysis.condition_number(kernel),
            }
            | {other: analysis.alignment(kernel, k) for other, k in self.kernels.items()}
            for name, kernel in self.kernels.items()
        }
        return pd.DataFrame(rows).T
