"""What a user calls the rows and the classes of a prediction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Naming:
    """The user's words for a prediction's rows and classes, and what is known of each row.

    Attributes:
        index: Each row's id.
        noun: What a row is, such as "molecule".
        classes: Each class as the user wrote it. Without any, the classes are their numbers.
        targets: For each of several targets, its name and any two texts that stand for 0 and 1.
        split: Each row's part of the split, or ``None`` for one that is in none.
        given: Each row's label, or the likelihood's gap.
        notes: A remark on each row, or ``None``.
    """

    index: pd.Index
    noun: str = "row"
    classes: Sequence[Any] = ()
    targets: Sequence[Sequence[str]] = ()
    split: np.ndarray | None = None
    given: Tensor | None = None
    notes: np.ndarray | None = None

    def __getitem__(self, index: Any) -> Self:
        """The naming of some rows or, as in ``[:, 0]``, of some of several targets."""
        rows, *targets = index if isinstance(index, tuple) else (index,)
        rows = torch.arange(len(self.index))[rows].reshape(-1).numpy()
        own = {name: getattr(self, name) for name in ("index", "split", "given", "notes")}
        some = {name: each[rows] for name, each in own.items() if each is not None}
        if targets and "given" in some:
            some["given"] = some["given"][:, *targets] if some["given"].ndim > 1 else None
        return replace(self, **some, targets=() if targets else self.targets)

    def with_gaps(self, rows: Sequence[int], ids: Sequence[Any], notes: Sequence[str]) -> Self:
        """The naming with further ``rows``, which have only an id and a note."""
        places = np.array(rows, int) - np.arange(len(rows))

        def spaced(values: Any, gaps: Any) -> np.ndarray:
            return np.insert(np.asarray(values, object), places, np.array(gaps, object))

        own_notes = np.full(len(self.index), None) if self.notes is None else self.notes
        return replace(
            self,
            index=pd.Index(spaced(self.index, ids), name=self.index.name),
            split=None if self.split is None else spaced(self.split, None),
            given=None if self.given is None else self.given[_sources(places, len(self.index))],
            notes=spaced(own_notes, notes),
        )

    def numbered(self, y: Any) -> Tensor:
        """Labels in the user's words as a tensor, with -1 or NaN for a gap.

        A tensor holds the numbers of classes that are text. A class that the model does not know
        gets the next number. A frame's columns are matched to several targets by their names.
        """
        are_text = bool(self.classes) and isinstance(self.classes[0], str)
        if isinstance(y, Tensor) and (are_text or not self.classes):
            return y
        names = [name for name, *_ in self.targets]
        if isinstance(y, pd.DataFrame) and names and set(names) <= set(map(str, y)):
            y = y.rename(columns=str)[names]
        given = y.numpy(force=True) if isinstance(y, Tensor) else y
        table = pd.DataFrame(given if isinstance(y, list) else np.asarray(given)).infer_objects()
        if self.classes:
            may_be_numbers = are_text and not isinstance(y, pd.Series | pd.DataFrame)
            return torch.tensor(self._class_numbers(table[0].convert_dtypes(), may_be_numbers))
        for column, (_, *texts) in zip(table, self.targets, strict=False):
            if texts and table[column].dtype.kind not in "iufb":
                table[column] = table[column].map({text: k for k, text in enumerate(texts)})
        has_numbers = all(kind.kind in "iuf" for kind in table.dtypes)
        values = table.to_numpy() if has_numbers else table.to_numpy(float, na_value=np.nan)
        return torch.tensor(values).squeeze(1)

    def _class_numbers(self, labels: pd.Series, may_be_numbers: bool) -> np.ndarray:
        """The number of each label's class. Integers that name no class ``may_be_numbers``."""
        spelt = str.casefold if labels.dtype.kind == "b" else str.strip
        are_text = isinstance(self.classes[0], str)
        places = {spelt(c) if are_text else c: number for number, c in enumerate(self.classes)}
        written = (spelt(str(own)) if are_text else own for own in labels.tolist())
        numbers = np.array([places.get(own, len(self.classes)) for own in written], np.int64)
        numbers[labels.isna().to_numpy()] = -1
        if not (may_be_numbers and labels.dtype.kind in "iu"):
            return numbers
        as_they_are = labels.to_numpy(np.int64, na_value=-1)
        if (numbers == len(self.classes)).any():
            return as_they_are
        if as_they_are.max() < len(self.classes) and (as_they_are != numbers).any():
            raise ValueError(
                "These labels may be the classes themselves or their numbers, which differ. Pass "
                "the classes as text or in pandas, or their numbers as a tensor."
            )
        return numbers


def _sources(places: np.ndarray, count: int) -> np.ndarray:
    """For each row, its place before the gaps were put in. A gap takes any, as it is not shown."""
    return np.insert(np.arange(count), places, 0)
