"""What a width sweep consists of."""

import itertools
from dataclasses import dataclass
from typing import Any

from gnn_limits.layers import Attention, SoftmaxAttention
from gnn_limits.layers.base import PARAMETERIZATIONS
from gnn_limits.layers.sequence import walk
from gnn_limits.models.architecture import Architecture
from gnn_limits.models.recipes import from_options
from gnn_limits.runtime.checks import check_choice, check_count, check_number
from gnn_limits.training.optimizers import is_descent
from gnn_limits.workflows.models import NETWORKS
from gnn_limits.workflows.sweep.factories import Factory

LOSSES = "half_sse", "cross_entropy"


@dataclass(frozen=True)
class Series:
    """One model at one learning rate, to be trained at each of ``widths``.

    Attributes:
        parameterization: An architecture's parameterisation, or ``None`` for a factory.
    """

    name: str
    model: Architecture | Factory
    parameterization: str | None
    lr: float | str
    widths: tuple[int, ...]


@dataclass(frozen=True)
class SweepConfig:
    """The options of ``gnn_limits.sweep``, with its models sorted by kind.

    Attributes:
        models: Names of recipes, which are built with ``options`` and each of ``adjacencies``.
    """

    models: list[str]
    architectures: dict[str, Architecture]
    factories: dict[str, Factory]
    options: dict[str, Any]
    adjacencies: list[str] | None
    widths: list[int]
    attention_widths: list[int] | None
    learning_rates: list[float | str]
    parameterization: str | list[str]
    loss: str
    optimizer: str
    seeds: int | list[int]
    steps: int
    every_n_steps: int

    def __post_init__(self) -> None:
        check_count("steps", self.steps)
        check_count("every_n_steps", self.every_n_steps)
        check_choice("loss", self.loss, LOSSES)
        check_count("seeds", len(self.seeds) if isinstance(self.seeds, list) else self.seeds)
        for seed in self.each_seed:
            check_count("Each seed", seed, minimum=0)
        for model in self.models:
            check_choice("network", model, NETWORKS)
        for width in self.widths + (self.attention_widths or []):
            check_count("Each width", width)
        self._check_training()
        if not (self.widths and self.series()):
            raise ValueError("Nothing to sweep. Give models, widths and learning_rates.")

    def _check_training(self) -> None:
        check_count("The number of parameterisations", len(self.parameterizations))
        for parameterization in self.parameterizations:
            check_choice("parameterization", parameterization, PARAMETERIZATIONS)
        if self.parameterizations != ["ntk"] and not (self.models or self.architectures):
            raise ValueError(
                "A model of your own keeps its own parameterisation. Leave out parameterization, "
                "or sweep gnn_limits.from_pyg(model)."
            )
        follows_gradient = is_descent(self.optimizer)
        for lr in self.learning_rates:
            if lr != "auto":
                check_number("A learning rate other than 'auto'", lr, positive=True)
            elif not follows_gradient:
                raise ValueError(
                    "The learning rate 'auto' is for SGD. Give numbers in learning_rates."
                )

    @property
    def parameterizations(self) -> list[str]:
        given = self.parameterization
        return [given] if isinstance(given, str) else list(dict.fromkeys(given))

    @property
    def each_seed(self) -> list[int]:
        return sorted(set(self.seeds)) if isinstance(self.seeds, list) else list(range(self.seeds))

    def series(self) -> list[Series]:
        """All series. A name has the adjacency, parameterisation and rate where those differ."""
        rates, found = list(dict.fromkeys(self.learning_rates)), []
        for name, model in self._named_models().items():
            ways = self.parameterizations if isinstance(model, Architecture) else [None]
            for way, lr in itertools.product(ways, rates):
                words = [name] + [f"{way}"] * (len(ways) > 1) + [f"lr={lr}"] * (len(rates) > 1)
                found.append(Series(" ".join(words), model, way, lr, self._widths(model)))
        return found

    def _named_models(self) -> dict[str, Architecture | Factory]:
        named: dict[str, Architecture | Factory] = {}
        for model in self.models:
            choices = [{"adjacency": name} for name in self.adjacencies or []] or [{}]
            variants = {from_options(NETWORKS[model].recipe, self.options | c): c for c in choices}
            for architecture, choice in variants.items():
                name = f"{model} {choice['adjacency']}" if len(variants) > 1 else model
                named[name] = architecture
        for own in (self.architectures, self.factories):
            if clash := named.keys() & own.keys():
                raise ValueError(f"{clash.pop()!r} names two models. Rename your own.")
            named |= own
        return named

    def _widths(self, model: Architecture | Factory) -> tuple[int, ...]:
        parts = walk(model.layers) if isinstance(model, Architecture) else ()
        has_heads = any(isinstance(part, Attention | SoftmaxAttention) for _, part in parts)
        return tuple(sorted(set((has_heads and self.attention_widths) or self.widths)))
