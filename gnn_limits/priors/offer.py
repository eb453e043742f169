"""What the default prior has to choose from, and what a learnt one draws on."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from gnn_limits.models.architecture import Architecture, Part, Sum


@dataclass
class Offer(ABC):
    """Iterating gives the parts that suit ``graph``, at no particular scale.

    Attributes:
        share_work: Whether the parts have steps in common, and are best computed in one pass.
        partners: With how many examples each one will be compared, which decides a part's cost.
        type_names: The names of the types of edge, if they have any.
        too_large: The names of the parts that were passed over for their cost.
    """

    share_work: ClassVar[bool] = False

    graph: Any
    partners: int
    type_names: Sequence[str] = ()
    too_large: list[str] = field(default_factory=list, init=False)

    @abstractmethod
    def __iter__(self) -> Iterator[Part]: ...

    @property
    def remarks(self) -> list[str]:
        """What the user should know of it, beside ``too_large``."""
        return []

    def _allows(self, name: str, is_affordable: bool) -> bool:
        if not is_affordable:
            self.too_large.append(name)
        return is_affordable


def learnt_parts(architecture: Architecture | None) -> list[Part]:
    """The parts of a default prior, and none for any other architecture."""
    given = architecture.summands if isinstance(architecture, Sum) else []
    parts = [summand for summand in given if isinstance(summand, Part)]
    return parts if len(parts) == len(given) else []


def shares_by_source(parts: list[Part]) -> dict[str, float]:
    """The total share of each thing that the parts draw on, the largest first."""
    totals = defaultdict[str, float](float)
    for part in parts:
        totals[part.reads] += part.share
    return dict(sorted(totals.items(), key=lambda total: -total[1]))


def percent(share: float) -> str:
    return f"{share:.0%}" if share > 0.005 else "under 1%"
