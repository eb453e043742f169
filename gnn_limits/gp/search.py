"""``auto``: choosing an architecture, its kernel and the scaling of its features."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gnn_limits import progress
from gnn_limits.architecture import Architecture
from gnn_limits.engine.limit import KINDS, LimitKernel
from gnn_limits.gp import selection
from gnn_limits.gp.targets import Targets
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.splits import sample
from gnn_limits.graph.task import Task
from gnn_limits.recipes import APPNP, FCN, GCN, GIN, GATStar, GraphSAGE, SkipGNN, from_options

# recipe, options, depths
_FOR_NODES: list[tuple[type[Any], dict[str, Any], tuple[int, ...]]] = [
    (FCN, {}, (2,)),
    (GCN, {}, (1, 2, 3, 4, 5, 6)),
    (SkipGNN, {}, (2, 3, 4, 5, 6)),
    (GraphSAGE, {}, (2, 3, 4)),
    (GIN, {"adjacency": "sym", "mlp_depth": 1}, (2, 3, 4, 5)),
    (GATStar, {}, (2,)),
    (APPNP, {}, (2,)),
]
_FOR_GRAPHS = [(GIN, {"adjacency": a, "mlp_depth": 1}, (2, 3, 4, 6)) for a in ("self_loops", "row")]
_MOST_NODES = 1500  # of the training nodes, and of the validation nodes, that the choice rests on
_MOST_OPERATIONS = 2e13  # for one candidate: a few minutes


class Model(NamedTuple):
    """What the search settles."""

    architecture: Architecture
    kind: str
    unit_features: bool
    unit_diagonal: bool

    def __str__(self) -> str:
        features, diagonal = (
            "unit features, " * self.unit_features,
            ("raw", "unit")[self.unit_diagonal],
        )
        return (
            f"the {self.kind.upper()} of {_brief(self.architecture)}, {features}{diagonal} diagonal"
        )


def _brief(architecture: Any) -> str:
    """A recipe with its depth and the arguments that differ from their defaults."""
    if not is_dataclass(architecture):
        return repr(architecture)
    values = ((f.name, getattr(architecture, f.name), f.default) for f in fields(architecture))
    shown = (f"{name}={v!r}" for name, v, default in values if name == "depth" or v != default)
    return f"{type(architecture).__name__}({', '.join(shown)})"


def architectures(
    classes: int, options: dict[str, Any], graphs: bool = False
) -> list[Architecture]:
    """Those that ``auto`` tries, for nodes or for whole graphs. What ``options`` set is fixed."""
    bias = {"bias_var": 0.0 if classes else 0.1}
    every = (
        from_options(recipe, bias | own | {"depth": depth} | options)
        for recipe, own, depths in (_FOR_GRAPHS if graphs else _FOR_NODES)
        for depth in depths
    )
    return list(dict.fromkeys(every))


@dataclass(frozen=True)
class Search:
    """The models to choose among. Each ``None`` stands for all values that the search knows."""

    architectures: Sequence[Architecture] | None
    kind: str | None
    unit_features: bool | None
    unit_diagonal: bool | None
    max_memory: float | str | None

    def best(self, graph: Graph, task: Task, criterion: str) -> Model:
        """The best model under one of ``selection``'s criteria, on a sample of the nodes."""
        held_out = 0 if criterion == selection.LIKELIHOOD else _MOST_NODES
        task = replace(task, train=sample(task.train, _MOST_NODES), val=sample(task.val, held_out))
        targets = Targets(task.y[task.train], task.classes)
        best = selection.choose(self._candidates(graph.single(), task), targets, task, criterion)
        return Model._make((*best.candidate.label, best.candidate.unit_diagonal))

    def _candidates(self, graph: Graph, task: Task) -> Iterator[selection.Candidate]:
        ids = np.concatenate([task.train, task.val])
        affordable = self._affordable(
            self.architectures or architectures(task.classes, {}), graph, ids
        )
        families = [list(family) for _, family in itertools.groupby(affordable, type)]
        graphs = {
            unit: graph.unit_features() if unit else graph
            for unit in selection.normalisations(self.unit_features)
        }
        work = list(itertools.product(families, graphs))
        for family, unit_features in progress.track(work, len(work), "auto"):
            kernel = LimitKernel(
                family[0].layers, graphs[unit_features], self.kind, self.max_memory
            )
            results = kernel.compute(ids, ids, [architecture.layers for architecture in family])
            for architecture, kernels in zip(family, results, strict=True):
                for kind in [self.kind] if self.kind else KINDS:
                    square, label = getattr(kernels, kind), (architecture, kind, unit_features)
                    entries = square[:, : len(task.train)], square.diagonal()
                    yield from selection.kernel_candidates(*entries, self.unit_diagonal, label)

    def _affordable(
        self, offered: Sequence[Architecture], graph: Graph, ids: np.ndarray
    ) -> list[Architecture]:
        costs = {
            a: LimitKernel(a.layers, graph, "ntk", self.max_memory).cost(ids, ids) for a in offered
        }
        if slow := [_brief(a) for a in offered if costs[a] >= _MOST_OPERATIONS]:
            progress.say(f"auto leaves out {', '.join(slow)}: the graph is too large.")
        if len(slow) == len(offered):
            raise ValueError("auto has no kernel to try. Name a model, or offer a shallower one.")
        return [a for a in offered if costs[a] < _MOST_OPERATIONS]
