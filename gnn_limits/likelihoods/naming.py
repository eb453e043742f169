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
        texts: For each of several targets, any two texts that stand for 0 and 1.
        split: Each row's part of the split, or ``None`` for one that is in none.
        given: Each row's label, or the likelihood's gap.
        notes: A remark on each row, or ``None``.
    """

    index: pd.Index
    noun: str = "row"
    classes: Sequence[Any] = ()
    texts: Sequence[Sequence[str]] = ()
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
        return replace(self, **some, texts=() if targets else self.texts)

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

        Where the classes are text, integers outside pandas are taken for their numbers. A class
        that the model does not know gets the next number.
        """
        are_text = bool(self.classes) and isinstance(self.classes[0], str)
        if isinstance(y, Tensor) and (are_text or not self.classes):
            return y
        is_pandas = isinstance(y, pd.Series | pd.DataFrame)
        given = y.numpy(force=True) if isinstance(y, Tensor) else y
        table = pd.DataFrame(given if isinstance(y, list) else np.asarray(given)).infer_objects()
        has_numbers = all(kind.kind in "iuf" for kind in table.dtypes)
        if self.classes and (is_pandas or not (has_numbers and are_text)):
            return self._class_numbers(table[0].convert_dtypes(), are_text)
        for column, texts in zip(table, self.texts, strict=False):
            if texts and table[column].dtype.kind not in "iufb":
                table[column] = table[column].map({text: k for k, text in enumerate(texts)})
        values = table.to_numpy() if has_numbers else table.to_numpy(float, na_value=np.nan)
        return torch.tensor(values).squeeze(1)

    def _class_numbers(self, labels: pd.Series, are_text: bool) -> Tensor:
        written = labels.astype(str) if are_text else labels
        places = {own: number for number, own in enumerate(self.classes)}
        if are_text and labels.dtype.kind == "b":  # as a table spells them, in any letter case
            places = {own.capitalize(): number for own, number in places.items()}
        numbers = np.array([places.get(own, len(places)) for own in written.tolist()], np.int64)
        numbers[labels.isna().to_numpy()] = -1
        return torch.from_numpy(numbers)


def _sources(places: np.ndarray, count: int) -> np.ndarray:
    """For each row, its place before the gaps were put in. A gap takes any, as it is not shown."""
    return np.insert(np.arange(count), places, 0)
