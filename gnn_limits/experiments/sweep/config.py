"""What a width sweep consists of."""

from dataclasses import dataclass, field
from typing import Any

from gnn_limits.architecture import Architecture
from gnn_limits.checks import check_choice, check_count, check_number
from gnn_limits.experiments.models import NETWORKS
from gnn_limits.layers import Attention, SoftmaxAttention
from gnn_limits.layers.sequence import walk
from gnn_limits.recipes import from_options


@dataclass(frozen=True)
class Series:
    """One architecture at one learning rate, to be trained at each of ``widths``."""

    name: str
    architecture: Architecture
    lr: float | str
    widths: tuple[int, ...]


@dataclass(frozen=True)
class SweepConfig:
    """The options of ``gnn-limits sweep``, which ``cli/sweep.py`` describes."""

    models: list[str]
    widths: list[int]
    attention_widths: list[int] | None = None
    adjacencies: list[str] | None = None
    learning_rates: list[float | str] = field(default_factory=lambda: ["auto"])
    architectures: dict[str, Architecture] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    parameterization: str = "ntk"
    optimizer: str = "SGD"
    seeds: int = 3
    steps: int = 200
    every_n_steps: int = 20

    def __post_init__(self) -> None:
        for name in ("seeds", "steps", "every_n_steps"):
            check_count(name, getattr(self, name))
        for model in self.models:
            check_choice("network", model, NETWORKS)
        for width in self.widths + (self.attention_widths or []):
            check_count("Each width", width)
        for lr in self.learning_rates:
            if lr != "auto":
                check_number("A learning rate other than 'auto'", lr, positive=True)
            elif not self.follows_theory:
                raise ValueError(
                    "The learning rate 'auto' is for SGD under the NTK parameterisation. "
                    "Give numbers in learning_rates."
                )
        if not (self.widths and self.series()):
            raise ValueError("Nothing to sweep. Give models, widths and learning_rates.")

    @property
    def follows_theory(self) -> bool:
        """Whether the limit's gradient descent is what these networks should approach."""
        return self.parameterization == "ntk" and self.optimizer == "SGD"

    def series(self) -> list[Series]:
        """A name says the adjacency and the learning rate where they differ between series."""
        named = {}
        for model in self.models:
            choices = [{"adjacency": name} for name in self.adjacencies or []] or [{}]
            variants = {from_options(NETWORKS[model].recipe, self.options | c): c for c in choices}
            for architecture, choice in variants.items():
                named[f"{model} {choice['adjacency']}" if len(variants) > 1 else model] = (
                    architecture
                )
        if clash := set(named) & set(self.architectures):
            raise ValueError(
                f"{clash.pop()!r} names a model and an architecture. Rename the latter."
            )
        rates = list(dict.fromkeys(self.learning_rates))
        return [
            Series(f"{name} lr={lr}" if len(rates) > 1 else name, a, lr, self._widths(a))
            for name, a in (named | self.architectures).items()
            for lr in rates
        ]

    def _widths(self, architecture: Architecture) -> tuple[int, ...]:
        heads = any(
            isinstance(part, Attention | SoftmaxAttention) for _, part in walk(architecture.layers)
        )
        return tuple(sorted(set((heads and self.attention_widths) or self.widths)))
