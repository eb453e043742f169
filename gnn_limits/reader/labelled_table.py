"""The table with a row for each example, which is a node or a whole graph."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch_geometric.data import Data

from gnn_limits.data.roles import Roles
from gnn_limits.reader.encode.edges import Edges
from gnn_limits.reader.infer.split import Split
from gnn_limits.reader.infer.targets import Labels, read_labels, refuse_unlike_values, target_column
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
        self.ignored = ignored
        self.target = target_column(table, options)
        self.split = Split.of(table, options.split, {self.target, *ignored, *categorical})
        self.numbers = Numbers(table, options.decimal, (id_column, *ignored), options.notes)
        taken = {self.target, *self.split.columns, *ignored}
        self.free = [column for column in range(len(table.names)) if column not in taken]

    def labelled(
        self, data: Data, lines: list[str], columns: Sequence[Column], edges: Edges, **named: Any
    ) -> Data:
        """``data`` with the labels, the masks, the schema and the summary.

        Args:
            lines: The summary's lines that come before the labels.
            columns, edges: What ``data.x`` and ``data.edge_index`` were made from.
            named: Further fields of the schema.
        """
        options, origin, labels = self.options, self.split.origin, self._labels()
        drawn = ""
        if labels:
            masks = self.split.of_labels(self.ids, labels, options.train_size, options.seed)
            data.update({"y": labels.y} | masks)
            data.split_is_ours = not origin and options.train_size is None
            if (groups := self.split.groups) is not None:
                data.split_group = torch.from_numpy(groups)
            elif data.split_is_ours:
                drawn = Roles.read(masks, labels.known).fingerprint()
            lines = [*lines, *self._label_lines(labels, [int(m.sum()) for m in masks.values()])]
        data.names = Schema(
            nodes=self.ids.to_numpy(zero_copy_only=False),
            classes=labels.classes if labels else [],
            features=[name for column in columns for name in column.feature_names],
            columns=tuple(columns),
            target=labels.name if labels else "",
            split=origin,
            drawn_split=drawn,
            may_be_ordered=bool(labels and labels.may_be_ordered),
            magnitude=magnitude(data.x),
            edge_types=edges.types.words if edges.types else (),
            **{key: getattr(options, key) for key in ("unit", "weight", "directed", "edge_type")},
            **named,
        )
        data.summary = "\n".join(lines + list(dict.fromkeys(options.notes)))
        return matched_to(options.like, data) if options.like else data

    def _labels(self) -> Labels | None:
        options = self.options
        like = options.like if options.like and options.like.target else None
        if self.target is None:
            return Labels.none(len(self.table), like) if like else None
        labels = read_labels(self.numbers, self.target, options.task, options.missing, like)
        refuse_unlike_values(self.table, self.target, labels, self.ignored)
        return labels

    def _label_lines(self, labels: Labels, sizes: list[int]) -> list[str]:
        task = "regression"
        if labels.classes:
            task = f"classification into {len(labels.classes)} classes: {listing(labels.classes)}"
        lines = [f"Labels: {labels.known.sum():,} in {labels.name}, for {task}"]
        if self.options.like:  # the model has a split of its own
            return lines
        origin = f"from {self.split.origin}" if self.split.origin else "drawn"
        if self.split.grouped_by is not None:
            origin += f" by {self.table.label(self.split.grouped_by)}"
        parts = "{:,} training, {:,} validation and {:,} test".format(*sizes)
        return [*lines, f"  {parts} {self.options.unit}s, {origin}"]
