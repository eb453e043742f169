"""Choosing a recipe, its depth, its kernel and the normalisation, without any test label."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from gnn_limits import progress
from gnn_limits.architecture import Architecture
from gnn_limits.engine.request import KINDS, compute_many, estimated_operations
from gnn_limits.experiments.models import build
from gnn_limits.gp.fitted import Targets
from gnn_limits.gp.fitting import NOISE_RATIOS, profile
from gnn_limits.gp.ridge import select_ridge, unit_diagonal
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.splits import sample
from gnn_limits.graph.task import Task
from gnn_limits.recipes import APPNP, FCN, GCN, GIN, GATStar, GraphSAGE, SkipGNN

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


class Choice(NamedTuple):
    architecture: Architecture
    kind: str
    unit_features: bool
    unit_diagonal: bool

    def __str__(self) -> str:
        recipe: Any = self.architecture
        shown = (
            f.name
            for f in fields(recipe)
            if f.name == "depth" or getattr(recipe, f.name) != f.default
        )
        arguments = ", ".join(f"{name}={getattr(recipe, name)!r}" for name in shown)
        units = "unit features, " * self.unit_features + (
            "unit diagonal" if self.unit_diagonal else "raw diagonal"
        )
        return f"the {self.kind.upper()} of {type(recipe).__name__}({arguments}), {units}"


def candidates(task: Task, options: dict[str, Any], graphs: bool = False) -> Iterator[list[Any]]:
    """For each recipe, its architectures. What ``options`` set is not searched."""
    bias = {"bias_var": 0.0 if task.classes else 0.1}
    for recipe, own, depths in _FOR_GRAPHS if graphs else _FOR_NODES:
        yield list(
            dict.fromkeys(build(recipe, bias | own | {"depth": d} | options) for d in depths)
        )


def choose(
    graph: Graph, task: Task, options: dict[str, Any], validated: bool, max_memory: str | None
) -> Choice:
    """The candidate of the least validation loss, or of the greatest marginal likelihood."""
    train, val = sample(task.train, _MOST_NODES), sample(task.val, _MOST_NODES * validated)
    task, ids = replace(task, train=train, val=val).without_test(), np.concatenate([train, val])
    graph, targets = graph.single(), Targets(task.y[train], task.classes).standard
    versions, families = {False: graph, True: graph.unit_features()}, []
    for family in candidates(task, options):
        costs = (estimated_operations(a.layers, graph, ids, ids, "ntk", max_memory) for a in family)
        cheap = [a for a, cost in zip(family, costs, strict=True) if cost < _MOST_OPERATIONS]
        if len(cheap) < len(family):
            name, depth = type(family[0]).__name__, family[len(cheap)].depth
            progress.say(f"auto leaves out {name} from depth {depth} on: the graph is too large.")
        families += [(cheap, unit) for unit in versions if cheap]

    losses: dict[Choice, float] = {}
    for family, unit_features in progress.track(families, len(families), "auto"):
        stacks = [architecture.layers for architecture in family]
        found = compute_many(stacks, versions[unit_features], ids, ids, None, max_memory)
        for architecture, kernels in zip(family, found, strict=True):
            for kind in KINDS:
                raw = getattr(kernels, kind).double().cpu()
                for unit in (False, True) if raw.diagonal()[: len(train)].max() > 0 else ():
                    kernel = unit_diagonal(raw, raw.diag(), raw.diag()) if unit else raw
                    own, cross = kernel[:, : len(train)].split([len(train), len(val)])
                    losses[Choice(architecture, kind, unit_features, unit)] = (
                        select_ridge(own, cross, task, centre=True, by_loss=True).val_error
                        if validated
                        else -profile(own / torch.mean(own.diag()), targets, NOISE_RATIOS)[0]
                    )
    if not losses:
        raise ValueError("auto found no kernel to try. Check the features, or name a model.")
    return min(losses, key=losses.__getitem__)
