"""The options that the readers share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, Self

from gnn_limits.reader.formats.delimited import SEPARATORS
from gnn_limits.runtime.checks import check_choice, check_count

if TYPE_CHECKING:
    from gnn_limits.schema.schema import Schema

EdgeHeader = bool | Literal["comment"] | None
_SIGNS = {"tab": "\t", "space": " "} | {sign: sign for sign in SEPARATORS}


@dataclass
class Options:
    """The checked arguments of one reading, as ``read_graph`` describes them.

    Attributes:
        unit: The kind of example that is read.
        like: The schema of the graph or the model that was passed. It supplies the edges' options.
        edge_time, node_type, bipartite: As ``read_links`` takes them.
        sides: The names that the two ends' ids begin with, if an earlier reading gave them some.
        usual_ends: The columns that an earlier reading took, which hold if a list has both.
        notes: What the reader had to decide, for the summary.
    """

    unit: str
    target: str | Sequence[str] | None = None
    id: str | None = None
    ignore: str | Sequence[str] = ()
    categorical: str | Sequence[str] = ()
    raw_features: bool = False
    task: str | None = None
    missing: str | None = None
    split: str | None = None
    weight: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    directed: bool = False
    train_size: int | None = None
    seed: int = 0
    ends: str | Sequence[str] | None = None
    node_header: bool | None = None
    edge_header: EdgeHeader = None
    separator: str | None = None
    like: Schema | None = None
    edge_type: str | None = None
    time: str | None = None
    edge_time: str | None = None
    node_type: str | None = None
    bipartite: bool = False
    sides: Sequence[str] = ()
    usual_ends: Sequence[str] = ()
    notes: list[str] = field(default_factory=list, init=False)

    @classmethod
    def among(cls, arguments: dict[str, Any], **others: Any) -> Self:
        """The options among a function's ``arguments``, and ``others``, which must be options."""
        own = {each.name: arguments[each.name] for each in fields(cls) if each.name in arguments}
        return cls(**own, **others)

    def __post_init__(self) -> None:
        check_count("seed", self.seed, minimum=0)
        if self.task is not None:
            from gnn_limits.likelihoods import likelihood_for

            likelihood_for(self.task)
        check_choice("decimal mark", self.decimal or ".", (".", ","))
        check_choice("separator", self.separator or ",", tuple(_SIGNS))
        self.separator = _SIGNS.get(self.separator or "")
        flags = None, True, False
        if self.node_header not in flags or self.edge_header not in (*flags, "comment"):
            raise ValueError("node_header takes True or False, and edge_header also 'comment'.")
        if self.like is not None:
            self.like = like = self._schema_of(self.like)
            self.weight, self.directed = self.weight or like.weight, self.directed or like.directed
            self.edge_type = self.edge_type or like.edge_type
            if (self.time and not like.time) or (self.edge_time and not like.edge_time):
                raise ValueError("The model was fitted without --time. Leave it out, or fit again.")
            self.time = self.time or like.time or None
            self.edge_time = self.edge_time or like.edge_time
            self.usual_ends = like.ends
            self.node_type, self.sides = self.node_type or like.node_type, like.sides
        self.bipartite = self.bipartite or bool(self.sides)

    def _schema_of(self, like: Any) -> Schema:
        from torch_geometric.data import Data

        from gnn_limits.schema.schema import Schema

        schema = Schema.of(like) if isinstance(like, Data) else getattr(like, "names", like)
        if not isinstance(schema, Schema) or not schema.is_from_tables:
            raise ValueError(
                "like= has no columns to go by. Pass what a reader returned, or a "
                "GP that was fitted to that."
            )
        if schema.unit != self.unit:
            raise ValueError(
                f"The model predicts {schema.unit}s, and this would read {self.unit}s. Give it "
                "data of the kind that it was fitted to."
            )
        return schema

    @property
    def target_name(self) -> str | None:
        """The first column to predict: of those that were named, or else of the model's."""
        if not self.target and self.like:
            return self.like.targets[0][0] if self.like.targets else self.like.target or None
        return (
            self.target
            if isinstance(self.target, str | int | None)
            else next(iter(self.target), None)
        )
