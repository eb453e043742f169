"""The split of the labelled nodes: from one column, from a mask for each part, or drawn."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from gnn_limits.data.splits import PARTS, Masks, drawn_masks, masks_by_group, masks_by_time
from gnn_limits.reader.infer.targets import Labels
from gnn_limits.reader.numbers import MISSING, PERHAPS_MISSING
from gnn_limits.reader.table import Table, look_up
from gnn_limits.runtime.checks import check_count
from gnn_limits.runtime.text import key

SCAFFOLD = "scaffold"  # the column that molecules get if it is asked for
_FEWEST_TO_SPLIT = 10  # with fewer labels, all of them train
_NO_PART, _UNKNOWN = len(PARTS), len(PARTS) + 1
_PARTS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1}
_PARTS |= {"test": 2, "testing": 2}
_CELLS = _PARTS | dict.fromkeys(MISSING + PERHAPS_MISSING, _NO_PART)
_FLAGS = dict.fromkeys(("true", "t", "yes", "1", "1.0"), 1)
_FLAGS |= dict.fromkeys(("false", "f", "no", "0", "0.0", ""), 0)


@dataclass(frozen=True)
class Split:
    """What a table says of its split.

    Attributes:
        column: The one that says train, val or test.
        masks: For each column that flags the nodes of one part, that part's index.
        grouped_by: A column whose equal cells have to be in one part of a drawn split.
    """

    table: Table
    column: int | None
    masks: dict[int, int]
    grouped_by: int | None = None

    @classmethod
    def of(cls, table: Table, name: str | None, taken: Collection[int | None]) -> Self:
        """The column ``name``, or else one called "split", and any masks that are not ``taken``."""
        column = table.search("split") if name is None else table.find(name, "--split")
        if name is None and column is not None:
            is_split = column not in taken and (_coded(table, column, _CELLS) < _NO_PART).any()
            column = column if is_split else None
        elif column is not None and _holds_groups(table, column):
            return cls(table, None, _mask_columns(table, taken), column)
        return cls(table, column, _mask_columns(table, taken))

    @property
    def columns(self) -> list[int]:
        """The columns of the split, which are no features."""
        return [*self.masks, *(c for c in (self.column, self.grouped_by) if c is not None)]

    @property
    def origin(self) -> str:
        """The names of the columns that are read, or "" if the split is drawn."""
        read = self.masks if self.column is None else [self.column]
        return ", ".join(map(self.table.label, read)) if self.grouped_by is None else ""

    @property
    def groups(self) -> np.ndarray | None:
        """A code for each row's group, if there are any. An empty cell is a group of its own."""
        if self.grouped_by is None:
            return None
        cells = self.table.text(self.grouped_by)
        codes = look_up(cells, pc.unique(cells).sort())
        return np.where(
            look_up(cells, pa.array([""], cells.type)), codes, -1 - np.arange(len(codes))
        )

    def by_time(
        self, times: np.ndarray, first_test: float | None, labels: Labels, train_size: int | None
    ) -> Masks:
        """The three masks in the order of time, unless the table states them."""
        rows = np.flatnonzero(labels.known)
        if self.origin:
            parts = torch.from_numpy(self._parts()[rows])
            masks = {f"{part}_mask": parts == i for i, part in enumerate(PARTS)}
        else:
            masks = masks_by_time(times[rows], first_test)
        if train_size is not None:
            check_count("train_size", train_size)
            train = np.flatnonzero(masks["train_mask"])
            masks["train_mask"][
                train[np.argsort(times[rows[train]], kind="stable")[:-train_size]]
            ] = False
        none = torch.zeros(len(times), dtype=torch.bool)
        return {
            name: none.index_put((torch.from_numpy(rows),), mask) for name, mask in masks.items()
        }

    def of_labels(self, ids: pa.Array, labels: Labels, train_size: int | None, seed: int) -> Masks:
        """The three masks, of labelled rows only. A draw goes by the sorted ids, not the rows."""
        labelled = np.flatnonzero(labels.known)
        nodes = torch.from_numpy(labelled[pc.sort_indices(ids.take(labelled)).to_numpy()])
        given = {}
        if self.origin:
            parts = torch.from_numpy(self._parts())[nodes]
            given = {f"{part}_mask": parts == i for i, part in enumerate(PARTS)}
        elif (groups := self.groups) is not None and len(nodes):
            given = masks_by_group(groups[nodes.numpy()], seed)
        elif train_size is None and len(nodes) < _FEWEST_TO_SPLIT:
            train_size = len(nodes) or None
        masks = drawn_masks(labels.y[nodes], given, train_size, seed)
        none = torch.zeros(len(ids), dtype=torch.bool)
        return {name: none.index_put((nodes,), mask) for name, mask in masks.items()}

    def _parts(self) -> np.ndarray:
        table = self.table
        if self.column is not None:
            parts = _coded(table, self.column, _CELLS)
            problem = "is no part of a split. Write train, val, test or nothing. "
            problem += "Or name a column of more than three groups."
            table.refuse_any(parts == _UNKNOWN, self.column, problem)
            return parts
        parts = np.full(len(table), _NO_PART)
        for column, part in self.masks.items():
            flags = _coded(table, column, _FLAGS)
            problem = "is no value of a mask. Write true or false."
            table.refuse_any(flags == _UNKNOWN, column, problem)
            problem = "marks a row that another mask marks too. Put it in one part."
            table.refuse_any((flags == 1) & (parts != _NO_PART), column, problem)
            parts[flags == 1] = part
        return parts


def _holds_groups(table: Table, column: int) -> bool:
    """Whether it names no part, and has values that repeat, but more than a split has parts."""
    is_grouped = len(PARTS) < table.count_distinct(column) < len(table)
    is_grouped |= table.names[column] == SCAFFOLD
    return is_grouped and not (_coded(table, column, _CELLS) < _NO_PART).any()


def _mask_columns(table: Table, taken: Collection[int | None]) -> dict[int, int]:
    """Columns like ``train_mask``, and flags like ``is_train`` if several parts have one."""
    named, plain = {}, {}
    for column, name in enumerate(map(key, table.names)):
        part = _PARTS.get(name.removesuffix("mask").removeprefix("is"))
        if part is None or column in taken:
            continue
        if name.endswith("mask"):
            named[column] = part
        elif (_coded(table, column, _FLAGS) != _UNKNOWN).all():
            plain[column] = part
    return named or (plain if len(plain) > 1 and 0 in plain.values() else {})


def _coded(table: Table, column: int, codes: dict[str, int]) -> np.ndarray:
    lower = pc.utf8_lower(table.text(column))
    return np.array([*codes.values(), _UNKNOWN])[look_up(lower, pa.array(codes, lower.type))]
