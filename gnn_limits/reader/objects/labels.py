"""The labels ``y`` and the index that come with an object, as columns for the readers."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

from gnn_limits.data.splits import PARTS
from gnn_limits.likelihoods import Classes, likelihood_of
from gnn_limits.reader.formats.frames import from_frame
from gnn_limits.runtime import progress
from gnn_limits.runtime.text import key
from gnn_limits.schema.schema import Schema

ID = "(index)"  # the column that the index becomes
MANY_CLASSES = 10  # of whole numbers, which may as well be meant as amounts


@dataclass(frozen=True)
class Given:
    """What was read of an object.

    Attributes:
        index: Its own index, if it has one. That covers any rows that gave no example.
        width: Its number of columns, if it was read as the rows of a table.
    """

    data: Data
    index: pd.Index | None = None
    width: int = 0


@dataclass(frozen=True)
class Labelled:
    """A frame whose rows count from 0, with its ids in the column ``ID``.

    Attributes:
        index: The index that it came with.
        targets: Its columns to predict, if any.
        task: What they are, if the user or their type says so.
    """

    frame: pd.DataFrame
    index: pd.Index
    targets: list[str]
    task: str | None

    @classmethod
    def of(cls, frame: pd.DataFrame, y: Any, task: str | None, like: Schema | None = None) -> Self:
        """``y`` names one or several of its columns, or has a label for each row in turn.

        Labels for a model that is ``like`` this get the names of its targets.
        """
        index, frame = frame.index, frame.reset_index(drop=True).rename(columns=str)
        if isinstance(y, torch.Tensor) and y.ndim == 1:
            task = task or likelihood_of(y).task
        if y is None or names_columns(y, frame):
            targets = [] if y is None else [str(y)] if isinstance(y, str | int) else list(y)
        else:
            labels = _label_frame(y, len(frame), like)
            frame = frame.drop(columns=[n for n in labels if _repeats(labels[n], frame)])
            taken = set(map(key, frame))
            labels = labels.rename(columns=lambda name: name + " (y)" * (key(name) in taken))
            frame, targets = pd.concat([frame, labels], axis=1), list(labels)
        frame = frame.assign(**{ID: _ids(index)})
        own = [name for name in targets if name in frame]  # a reader tells of any other
        if len(targets) > 1:  # so that they are 0 and 1, and no texts
            frame = frame.astype({n: "Int64" for n in own if _kind(frame[n]) == "b"})
        elif own and not like:
            _refuse_unclear_numbers(frame[own[0]], task)
        return cls(frame, index, targets, task)

    @property
    def options(self) -> dict[str, Any]:
        """A reader's arguments for the labels. Only a gap is no label, whatever a text says."""
        return {"target": self.targets or None, "task": self.task, "missing": ""}

    def finished(self, data: Data) -> Given:
        """``data``, in which all labels train unless the frame has a split, and types are kept."""
        names = replace(data.names, integer_ids=self.frame[ID].dtype.kind in "iu")
        data.names = self.described(names) if self.targets else names
        if self.targets and not names.split:
            train_on_every_label(data)
        elif self.targets:
            count = int(data.train_mask.sum())
            progress.say(f"By the split in {names.split}, only {count:,} labels train.")
        return Given(data, self.index)

    def described(self, names: Schema) -> Schema:
        """The schema with any classes as they were given. It says so if they may be amounts."""
        if not names.classes:
            return names
        if names.may_be_ordered and len(names.classes) > MANY_CLASSES:
            progress.say(
                f"The {len(names.classes)} whole numbers of {names.target} are taken as classes. "
                "For amounts, pass task='regression'."
            )
        labels = self.frame[names.target if names.target in self.frame else self.targets[0]]
        values = [v for v in labels.dropna().unique().tolist() if isinstance(v, str | int | float)]
        texts = from_frame("y", pd.DataFrame({"y": values}), keeps_rows=True).text(0).to_pylist()
        return replace(names, as_given=dict(zip(texts, values, strict=True)))


def train_on_every_label(data: Data) -> None:
    """Replace the split of ``data`` by one in which every label trains."""
    for part in PARTS:
        del data[f"{part}_mask"]
    data.train_mask, data.split_is_ours = likelihood_of(data.y).has_label(data.y), False


def names_columns(y: Any, frame: pd.DataFrame) -> bool:
    """Whether ``y`` is the name of a column, or a list of such names, and so holds no labels."""
    are_names = isinstance(y, list | tuple) and all(isinstance(own, str) for own in y)
    is_short = are_names and 0 < len(y) < min(len(frame), frame.shape[1] + 1)
    return isinstance(y, str | int) or (is_short and y[0] in frame)


def _label_frame(y: Any, count: int, like: Schema | None) -> pd.DataFrame:
    """The labels, with a named column for each target."""
    if isinstance(y, torch.Tensor):
        values = pd.DataFrame(y.numpy(force=True))
        y = (values if y.is_floating_point() else values.astype("Int64").where(values >= 0)).values
    axes = y.ndim if hasattr(y, "ndim") else np.asarray(y).ndim
    if axes not in (1, 2):
        raise ValueError("y has to be a column's name, or hold a label or a row of them for each.")
    is_named = isinstance(y, pd.DataFrame) or getattr(y, "name", None) is not None
    is_plain = isinstance(y, list | tuple | pd.Series | pd.DataFrame | pd.Categorical)
    labels = pd.DataFrame(y if is_plain else np.asarray(y)).reset_index(drop=True).infer_objects()
    if len(labels) != count:
        raise ValueError(f"y has {len(labels):,} labels for {count:,} examples. Give one for each.")
    fitted = like.target_columns if like else []
    if len(fitted) == labels.shape[1] and not (is_named and set(fitted) == set(labels)):
        return labels.set_axis(fitted, axis=1)
    if is_named:
        return labels.rename(columns=str)
    return labels.rename(columns=lambda k: "target" if labels.shape[1] == 1 else f"target {k}")


def _repeats(labels: pd.Series, frame: pd.DataFrame) -> bool:
    """Whether the frame has these labels under their name, where both have a value."""
    if list(frame.columns).count(labels.name) != 1:
        return False
    both = pd.concat([labels, frame[labels.name]], axis=1).dropna()
    return bool(len(both)) and both.iloc[:, 0].tolist() == both.iloc[:, 1].tolist()


def _ids(index: pd.Index) -> np.ndarray:
    """The index as integers or as text or, if that tells not all rows apart, their numbers."""
    if index.dtype.kind in "iu" and index.is_unique and not index.hasnans:
        return index.to_numpy(np.int64)
    texts = [str(own).strip() for own in index]
    are_distinct = len(set(texts) - {""}) == len(texts)
    return np.array(texts, object) if are_distinct else np.arange(len(texts))


def _kind(labels: pd.Series) -> str:
    """NumPy's letter for the type of the labels themselves, whatever holds them or their gaps."""
    return pd.Series(labels.dropna().unique().tolist()).dtype.kind


def _refuse_unclear_numbers(labels: pd.Series, task: str | None) -> None:
    """Refuse measurements as classes, and without a task a -1 that may stand for no label."""
    levels = sorted(labels.dropna().unique()) if _kind(labels) in "if" else []
    are_whole = all(level % 1 == 0 for level in levels)
    if task == Classes.task and not are_whole and 2 * len(levels) > labels.count():
        raise ValueError(f"{labels.name} is continuous, and has no classes. Pass another task.")
    if not task and levels[:2] == [-1, 0] and are_whole and len(levels) <= 2 * MANY_CLASSES:
        raise ValueError(
            f"{labels.name} has -1, which may be a value or a missing label. Write NaN for a "
            "missing one, or else give the GP a task: 'classification' or 'regression'."
        )
