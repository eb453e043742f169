"""How the models of a comparison are fitted, and what comes of each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd
import torch

from gnn_limits.graph.graph import checked_device
from gnn_limits.graph.graph_set import POOLINGS
from gnn_limits.runtime import memory
from gnn_limits.runtime.checks import check_choice, check_count
from gnn_limits.workflows.models import TRAINING_OPTIONS


def in_words(metric: str) -> str:
    """The name of a score as it is printed."""
    return metric.replace("r2", "R²")


class Result(NamedTuple):
    """A row of ``results.csv``. ``std`` is that of the test score over seeds, folds or splits."""

    dataset: str
    model: str
    metric: str
    val: float
    test: float
    std: float
    seconds: float
    extra: dict[str, Any]  # further columns, if they were asked for

    @classmethod
    def mean(cls, results: Sequence["Result"]) -> "Result":
        """One model's mean over several splits. A column of text keeps the first split's."""
        first, *others = results
        if not others:
            return first
        table = pd.DataFrame(results)
        extra = pd.DataFrame(list(table["extra"])).mean(numeric_only=True)
        return first._replace(
            **table[["val", "test", "seconds"]].mean().to_dict(),
            std=float(table["test"].std()),
            extra=first.extra | extra.to_dict(),
        )


@dataclass(frozen=True)
class Protocol:
    """The options of ``gnn-limits compare``, which ``cli/compare.py`` describes.

    Attributes:
        preset: ``"paper"`` regresses raw targets on the raw kernel. ``"default"`` centres the
            targets, and lets validation choose between the raw and the unit-diagonal kernel.
        options: Arguments for every recipe that has them, such as ``depth``.
        training: Arguments of ``GNNModule`` that replace those of each network's recipe.
    """

    preset: str = "default"
    options: dict[str, Any] = field(default_factory=dict)
    dtype: torch.dtype = torch.float64
    max_memory: str | None = None
    method: str = "validation"
    uncertainty: bool = False
    inducing: int | None = None
    seeds: int = 5
    epochs: int | None = None
    training: dict[str, Any] = field(default_factory=dict)
    pooling: str = "sum"
    folds: int = 10
    repeats: int = 1
    seed: int = 0
    device: str = "cpu"

    def __post_init__(self) -> None:
        check_choice("preset", self.preset, ("default", "paper"))
        check_choice("pooling", self.pooling, POOLINGS)
        if self.uses_gp and self.preset == "paper":
            raise ValueError(
                "Marginal likelihood, inducing nodes and uncertainty scores need centred targets. "
                "Leave out --preset paper."
            )
        for name in self.training:
            check_choice("training option", name, TRAINING_OPTIONS)
        for name, least in (
            ("seeds", 1),
            ("epochs", 1),
            ("inducing", 1),
            ("folds", 3),
            ("repeats", 1),
        ):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), least)
        if self.max_memory is not None:
            memory.parse_size(self.max_memory)
        checked_device(self.device)

    @property
    def uses_gp(self) -> bool:
        return self.uncertainty or self.method != "validation" or self.inducing is not None
