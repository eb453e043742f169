"""The table with a row for each example, which is a node or a whole graph."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from gnn_limits.data.roles import Roles
from gnn_limits.data.splits import PARTS, Masks
from gnn_limits.reader.infer.captions import read_captions
from gnn_limits.reader.infer.several_targets import read_several
from gnn_limits.reader.infer.split import Split
from gnn_limits.reader.infer.targets import (
    Labels,
    read_labels,
    refuse_unlike_values,
    target_columns,
)
from gnn_limits.reader.infer.times import Times
from gnn_limits.reader.numbers import Numbers
from gnn_limits.reader.options import Options
from gnn_limits.reader.table import Table
from gnn_limits.runtime.text import listing
from gnn_limits.schema.columns import Column
from gnn_limits.schema.matching import magnitude, matched_to
from gnn_limits.schema.schema import Schema


class LabelledTable:
    """A table's columns of ids, of the target and of the split, and those left for features.

    ``ignored`` and ``categorical`` are the columns that those options name.
    """

    def __init__(
        self,
        table: Table,
        id_column: int,
        options: Options,
        ignored: Collection[int],
        categorical: Collection[int],
    ) -> None:
        self.table, self.options, self.ids = table, options, table.text(id_column)
        self.id_column, self.ignored = id_column, ignored
        self.targets = target_columns(table, options)
        self.numbers = Numbers(table, options.decimal, (id_column, *ignored), options.notes)
        self.times, self._first_test, split = None, None, options.split
        if options.time:
            self.times = Times.read(self.numbers, table.find(options.time, "--time"), options)
            if self.times.column in self.targets:
                raise ValueError("--time names the target. Name another column.")
            if split is not None and table.search(split) is None:
                self._first_test, split = self.times.parsed(str(split)), None
        self.split = Split.of(table, split, {*self.targets, *ignored, *categorical})
        if self.times and self.split.grouped_by is not None:
            raise ValueError("A split is by --time or by groups. Leave out one of them.")
        taken = {*self.targets, *self.split.columns, *ignored}
        self.free = [column for column in range(len(table.names)) if column not in taken]

    def labelled(
        self,
        data: Data,
        lines: list[str],
        columns: Sequence[Column],
        edge_types: Sequence[str],
        **named: Any,
    ) -> Data:
        """``data`` with the labels, the masks, the schema and the summary.

        Args:
            lines: The summary's lines that come before the labels.
            columns: What ``data.x`` was made from.
            edge_types: The names of any types of edge.
            named: Further fields of the schema.
        """
        options, origin, labels = self.options, self.split.origin, self.labels
        drawn = ""
        if self.times:
            data.split_time = torch.from_numpy(self.times.values)
            named |= {
                "time": self.table.label(self.times.column),
                "day_first": self.times.day_first,
            }
        if labels:
            masks = self.masks(labels)
            data.update({"y": labels.y} | masks)
            data.split_is_ours = not origin and options.train_size is None
            if (groups := self.split.groups) is not None:
                data.split_group = torch.from_numpy(groups)
            elif data.split_is_ours and not self.times:
                drawn = Roles.read(masks, labels.known).fingerprint()
        data.names = Schema(
            nodes=self.ids.to_numpy(zero_copy_only=False),
            classes=labels.classes if labels else [],
            features=[name for column in columns for name in column.feature_names],
            columns=tuple(columns),
            target=labels.name if labels else "",
            targets=labels.targets if labels else (),
            split=origin,
            drawn_split=drawn,
            may_be_ordered=bool(labels and labels.may_be_ordered),
            magnitude=magnitude(data.x),
            edge_types=edge_types,
            id_column=self.table.label(self.id_column),
            captions=read_captions(self.table, self.id_column, self.free, named.get("smiles")),
            **{key: getattr(options, key) for key in ("unit", "weight", "directed", "edge_type")},
            **named,
        )
        if labels:
            sizes = [int(mask.sum()) for mask in masks.values()]
            lines = [*lines, *self._label_lines(labels, sizes, data.names.noun)]
        data.summary = "\n".join(lines + list(dict.fromkeys(options.notes)))
        return matched_to(options.like, data) if options.like else data

    def masks(self, labels: Labels) -> Masks:
        """The split of these labels."""
        options = self.options
        if not self.times:
            return self.split.of_labels(self.ids, labels, options.train_size, options.seed)
        times, is_later = self.times.values, options.like and not self.split.origin
        if is_later and len(np.unique(times[labels.known])) < len(PARTS):  # too few to split
            return {f"{p}_mask": torch.from_numpy(labels.known & (p == "train")) for p in PARTS}
        first_test = None if is_later else self._first_test
        return self.split.by_time(times, first_test, labels, options.train_size)

    @cached_property
    def labels(self) -> Labels | None:
        options = self.options
        like = options.like if options.like and options.like.target else None
        if len(self.targets) > 1 or (like and like.targets):
            labels = read_several(self.numbers, self.targets, options)
        elif self.targets:
            labels = read_labels(self.numbers, self.targets[0], options.task, options.missing, like)
        else:
            return Labels.none(len(self.table), like) if like else None
        for column in () if labels.classes else self.targets:
            refuse_unlike_values(self.table, column, labels.known, self.ignored)
        return labels

    def _label_lines(self, labels: Labels, sizes: list[int], noun: str) -> list[str]:
        task = "regression"
        if labels.classes:
            task = f"classification into {len(labels.classes)} classes: {listing(labels.classes)}"
        lines = [f"Labels: {labels.known.sum():,} in {labels.name}, for {task}"]
        if labels.targets:
            counts = zip(labels.targets, labels.y.isfinite().sum(0).tolist(), strict=True)
            each = listing([f"{own[0]} ({count:,})" for own, count in counts], 20)
            lines = [f"Labels: {labels.known.sum():,} in {len(labels.targets)} targets: {each}"]
        if self.options.like:  # the model has a split of its own
            return lines
        origin = f"from {self.split.origin}" if self.split.origin else "drawn"
        if self.split.grouped_by is not None:
            origin += f" by {self.table.label(self.split.grouped_by)}"
        if self.times:
            origin = (
                f"{origin}, each predicted from earlier ones" if self.split.origin else "in order"
            )
            origin += f" by {self.table.label(self.times.column)}"
        parts = "{:,} training, {:,} validation and {:,} test".format(*sizes)
        return [*lines, f"  {parts} {noun}s, {origin}"]
