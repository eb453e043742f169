"""The graphs of a set as they were read, before anything is encoded."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gnn_limits.reader.encode.edges import Edges
from gnn_limits.reader.table import Table

_MOST_WARNINGS = 10  # about rows that give no graph


class Members(NamedTuple):
    """The nodes and the edges of all graphs, with the table that has a row for each graph.

    Attributes:
        graphs: The table of graphs, whose column ``id_column`` holds their ids.
        features: The columns of ``nodes`` that describe them, of which some are ``categorical``.
        owners: The row in ``graphs`` of each node.
        problems: For each row of ``graphs`` that gives no graph, why.
        origin: Words for the summary.
        smiles: The name of the molecules' column, if they are molecules.
    """

    graphs: Table
    id_column: int
    nodes: Table
    features: Sequence[int]
    categorical: Sequence[int]
    owners: np.ndarray
    edges: Edges
    problems: dict[int, str]
    origin: str
    smiles: str | None = None

    def without_problems(self) -> tuple["Members", "LeftOut"]:
        """The rows that give a graph, and the others, of which it warns."""
        table, rows = self.graphs, list(self.problems)
        reasons = [f"{table.place(row)}: {why}" for row, why in self.problems.items()]
        if len(rows) == len(table):
            first = f", {reasons[0]}" if reasons else " has no rows"
            raise ValueError(f"No row gives a graph. {table.source}{first}. Check the table.")
        for reason in reasons[:_MOST_WARNINGS]:
            warnings.warn(
                f"{table.source}, {reason}. That row is left out.",
                stacklevel=3,
            )
        if (more := len(rows) - _MOST_WARNINGS) > 0:
            warnings.warn(f"{more:,} more rows give no graph, and are left out.", stacklevel=3)
        kept = ~np.isin(np.arange(len(table)), rows)
        ids = table.text(self.id_column).filter(~kept).to_pylist()
        remaining = self._replace(graphs=table.rows(kept), owners=kept.cumsum()[self.owners] - 1)
        return remaining, LeftOut(rows, ids, reasons)


@dataclass(frozen=True, repr=False)
class LeftOut:
    """The rows of a table that gave no graph: their places from 0, their ids, and the reasons."""

    rows: list[int]
    ids: list[str]
    reasons: list[str]

    def __repr__(self) -> str:
        return f"LeftOut(rows={len(self.rows)})"
