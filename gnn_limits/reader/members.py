"""The graphs of a set as they were read, before anything is encoded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gnn_limits.reader.edges import Edges
from gnn_limits.reader.table import Table


class Members(NamedTuple):
    """The nodes and the edges of all graphs, with the table that has a row for each graph.

    Attributes:
        graphs: That table, whose column ``id_column`` holds their ids.
        features: The columns of ``nodes`` that describe them, of which some are ``categorical``.
        owners: The row in ``graphs`` of each node.
        problems: For each row of ``graphs`` that gives no graph, why.
        origin: Words for the summary.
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


@dataclass(frozen=True, repr=False)
class LeftOut:
    """The rows of a table that gave no graph: their places from 0, their ids, and the reasons."""

    rows: list[int]
    ids: list[str]
    reasons: list[str]

    def __repr__(self) -> str:
        return f"LeftOut(rows={len(self.rows)})"
