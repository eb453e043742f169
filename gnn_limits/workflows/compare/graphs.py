"""Scoring models on a set of labelled graphs, under nested cross-validation."""

import copy
import itertools
import time
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from gnn_limits.data.splits import shuffled
from gnn_limits.gp.settings import Prior
from gnn_limits.models.architecture import Architecture
from gnn_limits.models.recipes import GIN
from gnn_limits.primitives.covariance import unit_diagonal
from gnn_limits.runtime import memory, progress
from gnn_limits.workflows.compare.comparison import Comparison
from gnn_limits.workflows.compare.nested import Fold, cross_validated
from gnn_limits.workflows.compare.protocol import Protocol, Result, in_words
from gnn_limits.workflows.models import AUTO, GRAPH_EPOCHS, KERNELS, NETWORKS, KernelModel

# The GINs among which ``auto`` chooses in each fold.
_AUTO_OPTIONS = [
    {"adjacency": adjacency, "mlp_depth": 1, "depth": depth}
    for adjacency in ("self_loops", "row")
    for depth in (2, 3, 4, 6)
]


class GraphComparison(Comparison):
    """Models under nested cross-validation. ``val`` is the inner score, ``std`` over the folds."""

    default_models, cross_validates = ("gin", "gin-gp", "gin-ntk"), True

    def __init__(self, name: str, data: Data, models: list[str], protocol: Protocol) -> None:
        if protocol.uses_gp or protocol.preset == "paper":
            raise ValueError(
                "Whole graphs are scored by nested cross-validation. Leave out --method, "
                "--uncertainty, --inducing and --preset."
            )
        super().__init__(name, data, models, protocol)
        if (count := len(self.dataset)) < 2 * protocol.folds:
            raise ValueError(
                f"{count} graphs are too few for {protocol.folds} folds. Lower --folds."
            )
        memory.require(120 * count**2, f"Regression on {count:,} graphs", "Use fewer of them.")
        seeds = range(protocol.seed, protocol.seed + protocol.repeats)
        self.partitions = [
            np.array_split(shuffled(self.dataset.y, s), protocol.folds) for s in seeds
        ]

    @property
    def setting(self) -> str:
        method = f"{len(self.partitions)} × nested {self.protocol.folds}-fold cross-validation"
        return f"{in_words(self.metric)} on {len(self.dataset):,} graphs, under {method}"

    def cell(self, models: list[str]) -> list[Result]:
        start = time.perf_counter()
        if models[0] in NETWORKS:
            return [self._result(models[0], self._network(models[0]), start)]
        if models == [AUTO]:
            options = (own | self.protocol.options for own in _AUTO_OPTIONS)
            every = (KernelModel(GIN, "ntk").architecture(self.task, each) for each in options)
            offered = list(dict.fromkeys(every))
        else:
            offered = [self.architectures[models[0]]]
        kernel, ids = self.kernel(offered[0], models), np.arange(len(self.dataset))
        both = dict(
            zip(offered, kernel.compute(ids, ids, [a.layers for a in offered]), strict=True)
        )
        shared, results = time.perf_counter() - start, []
        for model in models:
            start, kind = time.perf_counter() - shared, kernel.kind or KERNELS[model].kind
            folds = self._nested({a: getattr(k, kind).cpu() for a, k in both.items()}, kind)
            results.append(self._result(model, folds, start))
        return results

    def _nested(self, kernels: dict[Architecture, torch.Tensor], kind: str) -> list[Fold]:
        """For each outer fold, the outcome of the kernel that did best within the other folds."""
        choices = list(itertools.product(kernels, (False, True)))
        count, outcomes = len(self.dataset), []
        operations = 5e4 * len(choices) * sum(map(len, self.partitions)) * count**2
        with progress.job("the cross-validation", operations, 48 * count**2) as track:
            for architecture, is_unit in track(choices, len(choices)):
                raw, name = kernels[architecture], Prior(architecture, kind).in_words(is_unit)
                kernel = unit_diagonal(raw) if is_unit else raw
                repeats = (cross_validated(kernel, self.dataset, p, name) for p in self.partitions)
                outcomes.append([fold for repeat in repeats for fold in repeat])
        return [max(fold, key=lambda o: o.inner) for fold in zip(*outcomes, strict=True)]

    def training(self, model: str) -> tuple[dict[str, Any], int, int]:
        protocol = self.protocol
        options = NETWORKS[model].graph_training() | {"pooling": protocol.pooling}
        return options | protocol.training, protocol.epochs or GRAPH_EPOCHS, 1

    def _network(self, model: str) -> list[Fold]:
        """One training per fold, with the next fold for validation. Nothing is chosen on that."""
        from gnn_limits.workflows.compare.networks import trained_outputs  # this loads Lightning

        score, outcomes = self.dataset.score, []
        training = *self.training(model), self.protocol.device
        for test, val in (pair for p in self.partitions for pair in itertools.pairwise([*p, p[0]])):
            data = copy.copy(self.data)
            data.train_mask = torch.from_numpy(
                ~np.isin(np.arange(len(self.dataset)), [*test, *val])
            )
            outputs = trained_outputs(self.architectures[model], data, *training)[0][0]
            val_score, test_score = (float(score(outputs[ids], ids)) for ids in (val, test))
            outcomes.append(Fold(val_score, test_score, model))
        return outcomes

    def _result(self, model: str, folds: list[Fold], start: float) -> Result:
        val, test = np.array([(fold.inner, fold.test) for fold in folds]).T
        ((choice, times),) = Counter(fold.candidate for fold in folds).most_common(1)
        extra = {"choice": f"{choice}, in {times} of {len(folds)} folds"} if model == AUTO else {}
        scores = float(val.mean()), float(test.mean()), float(test.std(ddof=1))
        return Result(self.name, model, self.metric, *scores, time.perf_counter() - start, extra)
