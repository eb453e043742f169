"""What the kernels of a comparison look like on a sample of the labelled nodes or graphs."""

import contextlib
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import Tensor

from gnn_limits import analysis
from gnn_limits.data.splits import shuffled
from gnn_limits.workflows.compare.comparison import Comparison
from gnn_limits.workflows.models import KERNELS

_NODES, _LEAST_NODES, _GRAPHS = 400, 40, 100
_FIELD, _PROFILE_FIELD = 20_000, 6000  # nodes that the sample may reach
_DEPTHS = range(1, 7)


@dataclass
class Diagnostics:
    """``kernels`` are on the same sample, which is sorted by its labels ``y`` and their strata."""

    y: Tensor
    strata: np.ndarray
    kernels: dict[str, Tensor] = field(default_factory=dict)
    profiles: dict[str, pd.DataFrame] = field(default_factory=dict)

    @classmethod
    def of(cls, comparison: Comparison) -> Self:
        dataset, train = comparison.dataset, comparison.dataset.roles.train
        models = {m: a for m, a in comparison.architectures.items() if m in KERNELS}
        are_linked = dataset.examples.links is not None  # then depth widens a sample's reach
        ids = train[shuffled(dataset.y[train], 0)][: _NODES if are_linked else _GRAPHS]
        kernels = {model: comparison.kernel(a, [model]) for model, a in models.items()}
        if are_linked:
            while len(ids) > _LEAST_NODES and any(k.reach(ids) > _FIELD for k in kernels.values()):
                ids = ids[: len(ids) // 2]
            models = {m: a for m, a in models.items() if kernels[m].reach(ids) <= 2 * _FIELD}
        ids = ids[dataset.y[ids].reshape(len(ids), -1)[:, 0].argsort(stable=True).numpy()]
        diagnostics = cls(y := dataset.y[ids], dataset.likelihood.strata(y))
        for architecture in dict.fromkeys(models.values()):
            names = [name for name, other in models.items() if other == architecture]
            (both,) = comparison.kernel(architecture, names).compute(ids, ids)
            diagnostics.kernels |= {name: getattr(both, KERNELS[name].kind).cpu() for name in names}
            if are_linked:
                diagnostics._profile(names[-1], architecture, comparison, ids)
        return diagnostics

    def _profile(self, name: str, recipe: Any, comparison: Comparison, ids: np.ndarray) -> None:
        """Add the profile of the depths that are cheap. A visit to each edge pair never is."""
        if len(ids) < 2 or getattr(recipe, "attention_activation", "identity") != "identity":
            return
        depths = [
            d
            for d in _DEPTHS
            if comparison.kernel(replace(recipe, depth=d), [name]).reach(ids) <= _PROFILE_FIELD
        ]
        if len(depths) > 1:
            with contextlib.suppress(OverflowError):  # GAT* squares its kernel at each layer
                request = recipe, comparison.data, ids, depths
                self.profiles[name] = analysis.depth_profile(
                    *request, kind=KERNELS[name].kind, y=self.y
                )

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
