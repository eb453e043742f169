"""Choosing one of several architectures, its kernel and the scaling of its features."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gnn_limits.engine.limit import KINDS, LimitKernel
from gnn_limits.gp import selection
from gnn_limits.gp.targets import Labels
from gnn_limits.models.architecture import Architecture
from gnn_limits.models.recipes import (
    APPNP,
    FCN,
    GCN,
    GIN,
    GATStar,
    GraphSAGE,
    SkipGNN,
    from_options,
)
from gnn_limits.runtime import progress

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
_MOST_OPERATIONS = 5e13  # for one candidate: a few minutes


class Model(NamedTuple):
    """What the search settles."""

    architecture: Architecture
    kind: str
    unit_features: bool
    unit_diagonal: bool

    def __str__(self) -> str:
        features = "unit features, " if self.unit_features else ""
        diagonal = "unit diagonal" if self.unit_diagonal else "raw diagonal"
        return f"the {self.kind.upper()} of {_brief(self.architecture)}, {features}{diagonal}"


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
    """Those that ``auto`` tries for whole graphs, or for nodes if ``options`` fix anything."""
    bias = {"bias_var": 0.0 if classes else 0.1}
    every = (
        from_options(recipe, bias | own | {"depth": depth} | options)
        for recipe, own, depths in (_FOR_GRAPHS if graphs else _FOR_NODES)
        for depth in depths
    )
    return list(dict.fromkeys(every))


def best_model(
    offered: Sequence[Architecture],
    kind: str | None,
    unit_features: bool | None,
    unit_diagonal: bool | None,
    problem: LimitKernel,
    labels: Labels,
    criterion: str,
) -> Model:
    """The best model under one of ``selection``'s criteria, on a sample of the nodes.

    Each part of the model that is ``None`` is chosen among all values that the search knows.
    ``problem`` gives the unscaled graph, the memory and the pooling.
    """
    labels = labels.sampled(_MOST_NODES, 0 if criterion == selection.LIKELIHOOD else _MOST_NODES)
    graph, ids = problem.graph.as_float32(), np.concatenate([labels.task.train, labels.task.val])
    offered = _affordable(offered, replace(problem, graph=graph, kind="ntk"), ids)
    families = [list(family) for _, family in itertools.groupby(offered, type)]
    graphs = {
        u: graph.unit_features() if u else graph for u in selection.alternatives(unit_features)
    }

    def candidates(family: list[Architecture], unit: bool) -> Iterator[selection.Candidate]:
        """The depths of a recipe share their steps."""
        kernel = replace(problem, layers=family[0].layers, graph=graphs[unit], kind=kind)
        results = kernel.compute(ids, ids, [architecture.layers for architecture in family])
        for architecture, kernels in zip(family, results, strict=True):
            for name in [kind] if kind else KINDS:
                square, label = getattr(kernels, name), (architecture, name, unit)
                entries = square[:, : len(labels.y)], square.diagonal()
                yield from selection.kernel_candidates(*entries, unit_diagonal, label)

    work = progress.track(itertools.product(families, graphs), len(families) * len(graphs), "auto")
    best = selection.choose((c for job in work for c in candidates(*job)), labels, criterion)
    return Model._make((*best.candidate.label, best.candidate.unit_diagonal))


def _affordable(
    offered: Sequence[Architecture], problem: LimitKernel, ids: np.ndarray
) -> list[Architecture]:
    """Those whose kernels on these nodes take minutes at most. It names the others."""
    costs = [replace(problem, layers=a.layers).cost(ids, ids) for a in offered]
    cheap = [a for a, cost in zip(offered, costs, strict=True) if cost < _MOST_OPERATIONS]
    if slow := ", ".join(_brief(a) for a in offered if a not in cheap):
        progress.say(f"auto leaves out {slow}: the graph is too large.")
    if not cheap:
        raise ValueError("auto has no kernel to try. Name a model, or offer a shallower one.")
    return cheap
