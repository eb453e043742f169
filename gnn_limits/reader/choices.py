"""What the options of ``read_graph`` and ``read_graphs`` choose in a table."""

from collections.abc import Sequence
from typing import Any

from torch_geometric.data import Data

from gnn_limits.data.splits import Masks
from gnn_limits.reader.numbers import Numbers
from gnn_limits.reader.table import Table
from gnn_limits.reader.targets import Labels, read_labels
from gnn_limits.runtime.text import listing
from gnn_limits.schema.schema import Schema


def known_names(like: Any, unit: str) -> Schema | None:
    """Those of the graph, the set or the model ``like``, whose labels must be of that ``unit``."""
    if like is None:
        return None
    names = Schema.of(like) if isinstance(like, Data) else getattr(like, "names", like)
    reader = "read_graphs" if unit == "graph" else "read_graph"
    if not isinstance(names, Schema) or not names.columns:
        raise ValueError(
            f"like= has no columns to go by. Pass what {reader} returned, or a GP that was fitted "
            "to that."
        )
    if names.unit != unit:
        raise ValueError(
            f"The model predicts {names.unit}s, and this would read {unit}s. Give it data of the "
            "kind that it was fitted to."
        )
    return names


def find_target(table: Table, target: str | None, known: Schema | None) -> int | None:
    """A table for a fitted model need not have that model's target."""
    if known and known.target and target in (None, known.target):
        return table.search(known.target)
    return None if target is None else table.find(target, "--target")


def labels_in(
    numbers: Numbers,
    column: int | None,
    task: str | None,
    missing: str | None,
    known: Schema | None,
) -> Labels | None:
    like = known if known and known.target else None
    if column is None:
        return Labels.none(len(numbers.table), like) if like else None
    return read_labels(numbers, column, task, missing, like)


def listed_names(table: Table, names: str | Sequence[str]) -> Sequence[str]:
    """Text is split at its commas, unless all of it is the name of a column."""
    if not isinstance(names, str):
        return names
    return [names] if names in table.names else list(filter(None, names.split(",")))


def named_columns(table: Table, names: str | Sequence[str], option: str) -> list[int]:
    return [table.find(name, option) for name in listed_names(table, names)]


def label_lines(labels: Labels, masks: Masks, split: str | None, unit: str) -> list[str]:
    """``split`` is where the masks came from, or ``None`` to leave them to the model to tell."""
    task = "regression"
    if labels.classes:
        task = f"classification into {len(labels.classes)} classes: {listing(labels.classes)}"
    lines = [f"Labels: {labels.known.sum():,} in {labels.name}, for {task}"]
    if split is not None:
        train, val, test = (int(mask.sum()) for mask in masks.values())
        origin = f"from {split}" if split else "drawn"
        sizes = f"{train:,} training, {val:,} validation and {test:,} test {unit}s"
        lines.append(f"  {sizes}, {origin}")
    return lines
