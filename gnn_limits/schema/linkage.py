"""The types of node in a graph of linked tables, and the references between them.

The nodes are numbered type by type, the labelled type first. Each type has its own columns of
``x``, in the same order. Reference ``r`` gives the edges of type ``2 r``, along which a node hears
what it refers to, and those of type ``2 r + 1``, which lead the other way.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from gnn_limits.graph.features import Span
from gnn_limits.schema.columns import described_ids, places_by_id, rebuilt_ids


class NodeType(NamedTuple):
    """A table, the shared values of a column, or a type of a ``HeteroData``.

    Attributes:
        ids: Each node's key as text, or else its number. The labelled type's keys are in the
            ``Schema``. In a ``Dataset``, the rows of a table without a key have hashes as text.
        width: Its number of features, of which the last ``text`` are words. A type without any
            has one that is always 1.
        columns: How many of ``Schema.columns`` made those.
        key: The table's column of ids, "" if it has none, or ``None`` if it is no table.
    """

    name: str
    ids: np.ndarray
    width: int
    text: int = 0
    columns: int = 0
    key: str | None = None


class Reference(NamedTuple):
    """Edges from the nodes of the type numbered ``source`` to those of ``target``.

    ``columns`` are those of the source's table that hold values of the target's column ``key``.
    """

    name: str
    source: int
    target: int
    columns: tuple[str, ...] = ()
    key: str = ""


class Lost(NamedTuple):
    """The rows of a reference's source whose key is in no row of its target, and those keys."""

    rows: np.ndarray
    ids: np.ndarray


@dataclass(frozen=True, eq=False)
class Linkage:
    """The types and the references of one graph.

    Attributes:
        clock: The column of ``x`` that has the labelled rows' times, if any does.
        lost: For each reference of tables, the keys that they lack and a model may know. It is not
            stored.
    """

    types: tuple[NodeType, ...]
    references: tuple[Reference, ...]
    clock: int | None = None
    lost: tuple[Lost, ...] = ()

    @cached_property
    def starts(self) -> np.ndarray:
        """The number of each type's first node, and then that of all nodes."""
        return np.cumsum([0, *(len(kind.ids) for kind in self.types)])

    @cached_property
    def spans(self) -> list[Span]:
        """Where each type's features stand in ``x``."""
        ends, starts = np.cumsum([kind.width for kind in self.types]).tolist(), self.starts.tolist()
        return [
            Span(
                slice(*starts[k : k + 2]),
                range(end - kind.width, end - kind.text),
                range(end - kind.text, end),
            )
            for k, (kind, end) in enumerate(zip(self.types, ends, strict=True))
        ]

    @property
    def edge_types(self) -> list[str]:
        return [each for own in self.references for each in (own.name, f"{own.name}, reversed")]

    def own_columns(self, columns: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        """``Schema.columns``, for each type."""
        ends = np.cumsum([kind.columns for kind in self.types])
        return [columns[end - k.columns : end] for k, end in zip(self.types, ends, strict=True)]

    def is_like(self, other: "Linkage") -> bool:
        """Whether both have the same references between as many types."""
        ours, theirs = ([own[:3] for own in each.references] for each in (self, other))
        return ours == theirs and len(self.types) == len(other.types)

    def with_ids(self, ids: list[np.ndarray], lost: tuple[Lost, ...] = ()) -> Self:
        """The same types with other nodes."""
        pairs = zip(self.types, ids, strict=True)
        return replace(self, types=tuple(kind._replace(ids=own) for kind, own in pairs), lost=lost)

    def places_in(self, later: "Linkage", rows: np.ndarray) -> np.ndarray:
        """Where each node is among the later ones, or -1, given that for the labelled ``rows``."""
        places = [rows]
        for ours, theirs, start in list(zip(self.types, later.types, later.starts, strict=False))[
            1:
        ]:
            found = places_by_id(ours.ids, theirs.ids)
            places.append(np.where(found < 0, -1, start + found))
        return np.concatenate(places)

    def described(self) -> dict[str, Any]:
        """The linkage as plain data, for a file."""
        types = [kind._replace(ids=described_ids(kind.ids)) for kind in self.types]
        return {"types": types, "references": self.references, "clock": self.clock}

    @classmethod
    def rebuilt(cls, description: dict[str, Any]) -> Self:
        """The inverse of ``described``, after a round through JSON."""
        types = (
            NodeType(name, rebuilt_ids(ids), *rest) for name, ids, *rest in description["types"]
        )
        references = (
            Reference(name, source, target, tuple(columns), key)
            for name, source, target, columns, key in description["references"]
        )
        return cls(tuple(types), tuple(references), description["clock"])
