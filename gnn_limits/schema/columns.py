"""How each column of a user's table becomes features, and the way back.

A model stores these, so that a later table is encoded as the one that it was fitted on.
"""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import scipy.sparse as sp

from gnn_limits.runtime import memory
from gnn_limits.runtime.text import listing, spelling

Block: TypeAlias = np.ndarray | sp.sparray  # features, with a row for each node
_SWAMPED = 100  # times the quartiles' distance, for a deviation that a few huge values decide
_OTHER = "(other)"
_MOST_FLAGS, _MOST_TERMS = 64, 30_000


class Texts(NamedTuple):
    """A column of text, in which node ``i`` has ``words[codes[i]]``."""

    words: Sequence[str]
    codes: np.ndarray


class Bags(NamedTuple):
    """A column of lists or of free text, in which node ``i`` has the ``words`` of ``has[i]``."""

    words: Sequence[str]
    has: sp.csr_array


@dataclass(frozen=True)
class Column(ABC):
    name: str

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of features that the column becomes."""

    @property
    def feature_names(self) -> list[str]:
        return []

    @property
    def has_gaps(self) -> bool:
        """Whether some of its cells were empty."""
        return False

    @property
    def is_text(self) -> bool:
        """Whether its features are words. Those stand last in ``x``, and get parts of their own."""
        return False

    @abstractmethod
    def encode(self, values: Any) -> Block:
        """The features of these values, of shape ``(nodes, width)``."""

    @abstractmethod
    def decode(self, block: Block) -> Any:
        """The values that ``encode`` made ``block`` of."""

    def means_the_same(self, other: "Column") -> bool:
        """Whether both give a value the same features, perhaps in another order."""
        return self == other


@dataclass(frozen=True)
class Numeric(Column):
    """A number ``v`` becomes ``(v / unit - centre) / spread``. A NaN counts as ``fill``.

    Attributes:
        marks_gaps: Whether a second feature is 1 at each gap.
        unit: The largest magnitude, without which the squares of a variance might overflow.
        spread: 0 for a constant, which gets no feature.
    """

    fill: float
    marks_gaps: bool = False
    unit: float = 1.0
    centre: float = 0.0
    spread: float = 1.0

    @classmethod
    def of(cls, name: str, values: np.ndarray, standardise: bool) -> Self:
        """The column that encodes ``values``, of which at least one is known."""
        known = values[~np.isnan(values)]
        unit, has_gaps = float(abs(known).max() or 1), len(known) < len(values)
        centre, spread = float((known / unit).mean()), float((known / unit).std())
        if not standardise:
            return cls(name, centre * unit, has_gaps)
        if not has_gaps and known.min() == known.max():
            return cls(name, float(known[0]), spread=0.0)
        low, median, high = np.quantile(known / unit, [0.25, 0.5, 0.75])
        if 0 < _SWAMPED * (high - low) < spread:  # in float32, the mean would round the rest away
            centre = float(median)
        return cls(name, centre * unit, has_gaps, unit, centre, spread or 1.0)

    @property
    def width(self) -> int:
        return bool(self.spread) + self.marks_gaps

    @property
    def feature_names(self) -> list[str]:
        return [self.name, f"{self.name} is missing"][: self.width]

    @property
    def has_gaps(self) -> bool:
        return self.marks_gaps

    def encode(self, values: np.ndarray) -> np.ndarray:
        gaps = np.isnan(values)
        if gaps.any() and not self.marks_gaps:
            warnings.warn(
                f"{self.name} has {gaps.sum():,} gaps, and had none when it was first read. They "
                f"get the mean of that time, {self.fill:g}.",
                stacklevel=1,
            )
        scaled = (np.where(gaps, self.fill, values) / self.unit - self.centre) / self.spread
        return np.stack([scaled, gaps][: self.width], axis=1)

    def decode(self, block: Block) -> np.ndarray:
        if not self.spread:
            return np.full(block.shape[0], self.fill)
        table = dense(block).astype(float)
        values = (table[:, 0] * self.spread + self.centre) * self.unit
        return np.where(table[:, 1] != 0, np.nan, values) if self.marks_gaps else values

    def means_the_same(self, other: Column) -> bool:
        if not isinstance(other, Numeric) or self.width != other.width:
            return False
        ours, theirs = (np.array([c.centre, c.spread]) * c.unit for c in (self, other))
        is_filled_alike = not self.marks_gaps or math.isclose(self.fill, other.fill)
        return is_filled_alike and abs(ours - theirs).max() <= 1e-9 * ours[1]


@dataclass(frozen=True)
class Dates(Numeric):
    """Dates, as days since 1970. ``day_first`` is the order in dates such as 03/04/2020, if any."""

    day_first: bool | None = None


@dataclass(frozen=True)
class Categorical(Column):
    """A 0-1 feature for each of ``levels``. A single level is a constant, and gets none.

    Attributes:
        exact: Whether different spellings of a word are different levels.
    """

    levels: tuple[str, ...]
    exact: bool = False

    @classmethod
    def of(cls, name: str, texts: Texts, exact: bool) -> Self:
        """The column that encodes ``texts``. A level is called by the first of its spellings."""
        keys = np.array(texts.words if exact else list(map(spelling, texts.words)), object)
        _, first = np.unique(keys, return_index=True)
        return cls(name, tuple(texts.words[i] for i in first), exact)

    @property
    def width(self) -> int:
        return len(self.levels) if len(self.levels) > 1 else 0

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels[: self.width]]

    @property
    def has_gaps(self) -> bool:
        return any(level.lower() in ("", "nan", "n/a", "na", "?") for level in self.levels)

    def encode(self, values: Texts) -> sp.csr_array:
        places, unknown = self._places(values)
        if unknown:
            new = listing([word or "gaps" for word in unknown])
            warnings.warn(
                f"{self.name} has {new}, and was first read with only {listing(self.levels)}. "
                f"Rows that are in none of its categories: {(places < 0).sum():,}.",
                stacklevel=1,
            )
        return _one_hot(places, self.width)

    def _places(self, values: Texts) -> tuple[np.ndarray, list[str]]:
        """Each value's place among the levels or -1, and the words that have none."""
        written = str if self.exact else spelling
        levels = {written(level): i for i, level in enumerate(self.levels)}
        places = np.array([levels.get(written(word), -1) for word in values.words])[values.codes]
        return places, [values.words[code] for code in np.unique(values.codes[places < 0])]

    def decode(self, block: Block) -> Texts:
        if not self.width:
            return Texts(self.levels, np.zeros(block.shape[0], int))
        codes = (block != 0) @ np.arange(1, self.width + 1)  # 0 for a node that is in none
        return Texts(["", *self.levels], codes)


@dataclass(frozen=True)
class OpenCategorical(Categorical):
    """A categorical column with a last feature for unseen levels, such as new atoms."""

    @property
    def width(self) -> int:
        return len(self.levels) + 1

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}={level}" for level in (*self.levels, _OTHER)]

    def encode(self, values: Texts) -> sp.csr_array:
        places, unknown = self._places(values)
        if unknown:
            levels = listing([f"{self.name}={word}" for word in unknown])
            warnings.warn(
                f"The model was fitted without {levels}. That counts as {self.name}={_OTHER}.",
                stacklevel=1,
            )
        return _one_hot(places % self.width, self.width)

    def decode(self, block: Block) -> Texts:
        return Texts([*self.levels, _OTHER], (block != 0) @ np.arange(self.width))


@dataclass(frozen=True)
class Terms(Column):
    """A feature for each of ``levels``, which are the items of lists or the words of free text.

    Attributes:
        separator: The sign between a list's items, or "" for free text.
        weights: Each level's inverse document frequency. A cell's features are then its levels'
            weights, scaled to length 1. Without any, they are flags.
    """

    levels: tuple[str, ...]
    separator: str
    weights: tuple[float, ...] = ()

    @classmethod
    def of(cls, name: str, bags: Bags, separator: str) -> Self:
        """The column of the commonest in ``bags``: flags for a few items, or else words."""
        from sklearn.feature_extraction.text import TfidfTransformer

        kept = np.sort(np.argsort(-bags.has.sum(0), kind="stable")[:_MOST_TERMS])
        are_flags = separator and len(kept) <= _MOST_FLAGS
        weights = [] if are_flags else TfidfTransformer().fit(bags.has[:, kept]).idf_.tolist()
        return cls(name, tuple(bags.words[k] for k in kept), separator, tuple(weights))

    @property
    def width(self) -> int:
        return len(self.levels)

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name} has {level}" for level in self.levels]

    @property
    def is_text(self) -> bool:
        return bool(self.weights)

    def encode(self, values: Bags) -> sp.csr_array:
        places = places_of(np.array(values.words, object), np.array(self.levels, object))
        flags = values.has @ _one_hot(places, self.width)
        if self.is_text:
            weighted = flags @ sp.diags_array(np.array(self.weights))
            return sp.diags_array(np.maximum(weighted.power(2).sum(1), 1e-30) ** -0.5) @ weighted
        if unknown := [values.words[k] for k in np.flatnonzero(places < 0).tolist()]:
            warnings.warn(
                f"{self.name} has items that it lacked when it was first read, and they are not "
                f"used: {listing(unknown)}.",
                stacklevel=1,
            )
        return flags

    def decode(self, block: Block) -> Bags:
        return Bags(self.levels, sp.csr_array(block != 0, dtype=float))


@dataclass(frozen=True)
class Vector(Column):
    """A column of vectors, whose ``length`` values are features as they were given.

    Attributes:
        indexed: Whether they came as the indices of the ones, so that ``length`` is only as far
            as those went.
    """

    length: int
    indexed: bool = False

    @property
    def width(self) -> int:
        return self.length

    def encode(self, values: Block) -> Block:
        if values.shape[1] == self.length:
            return values
        if not self.indexed:
            raise ValueError(
                f"{self.name} has {values.shape[1]:,} values for each node, and had "
                f"{self.length:,} when it was first read. Give it the same ones, or fit again."
            )
        resized = sp.csr_array(values, copy=True)
        if beyond := np.unique(resized.indices[resized.indices >= self.length]).tolist():
            warnings.warn(
                f"{self.name} has indices that no node had when it was first read, and they are "
                f"not used: {listing(list(map(str, beyond)))}.",
                stacklevel=1,
            )
        resized.resize(values.shape[0], self.length)
        return resized

    def decode(self, block: Block) -> Block:
        return block


@dataclass(frozen=True)
class NodeIds(Column):
    """A 0-1 feature for each of ``nodes``, in a graph that has no other features."""

    nodes: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.nodes)

    def encode(self, values: np.ndarray) -> sp.csr_array:
        """``values`` are the ids. A node that is not among ``nodes`` gets zeros."""
        return _one_hot(places_of(values, np.array(self.nodes, object)), self.width)

    def decode(self, block: Block) -> None:
        """Nothing, since the ids are known without it."""


_KINDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (Numeric, Dates, Categorical, OpenCategorical, Terms, Vector, NodeIds)
}


def described(column: Column) -> dict[str, Any]:
    """The column as plain data, for a file."""
    return {"kind": type(column).__name__} | {
        f.name: getattr(column, f.name) for f in fields(column)
    }


def rebuilt(description: dict[str, Any]) -> Column:
    """The inverse of ``described``, after a round through JSON."""
    values = {k: tuple(v) if isinstance(v, list) else v for k, v in description.items()}
    del values["kind"]
    return _KINDS[description["kind"]](**values)


def places_of(ids: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Where each id stands in ``among``, or -1."""
    if np.array_equal(ids, among):
        return np.arange(len(ids))
    places = {node: i for i, node in enumerate(among.tolist())}
    return np.array([places.get(node, -1) for node in ids.tolist()], np.int64)


def places_by_id(ids: np.ndarray, among: np.ndarray) -> np.ndarray:
    """``places_of`` for ids that are text. Where either are numbers, each stays put, if it can."""
    if ids.dtype == among.dtype == object:
        return places_of(ids, among)
    return np.where((places := np.arange(len(ids))) < len(among), places, -1)


def described_ids(ids: np.ndarray) -> Any:
    """Ids for a file. Numbers are only counted."""
    return ids.tolist() if ids.dtype == object else len(ids)


def rebuilt_ids(description: Any) -> np.ndarray:
    """The inverse of ``described_ids``."""
    return np.arange(description) if isinstance(description, int) else np.array(description, object)


def text_width(columns: Sequence[Column]) -> int:
    """How many features these columns have that are words."""
    return sum(column.width for column in columns if column.is_text)


def dense(block: Block) -> np.ndarray:
    return block if isinstance(block, np.ndarray) else block.toarray()


def side_by_side(blocks: Sequence[Block]) -> Block:
    """The blocks joined in one matrix, which is sparse if less than a quarter of it is stored."""
    entries = blocks[0].shape[0] * sum(block.shape[1] for block in blocks)
    stored = sum(block.size for block in blocks)  # of a sparse one, its non-zeros
    if entries > 4 * stored:
        return sp.hstack([sp.csr_array(block) for block in blocks], format="csr")
    memory.require(8 * entries, f"A matrix of {entries:,} features", "Leave out columns.")
    return np.hstack(list(map(dense, blocks)))


def _one_hot(places: np.ndarray, width: int) -> sp.csr_array:
    """A sparse row with a 1 at each place, or of zeros where the place is -1."""
    known = places >= 0
    parts = np.ones(known.sum(), np.float32), places[known], np.append(0, known.cumsum())
    return sp.csr_array(parts, shape=(len(places), width))
