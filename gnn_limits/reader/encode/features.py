"""From the columns of a node table to a feature matrix."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from gnn_limits.graph.features import checked_features, feature_tensor
from gnn_limits.reader.dates import UnclearDates, holds_dates, read_days
from gnn_limits.reader.encode.feature_files import FeatureFile
from gnn_limits.reader.encode.terms import are_listed_ids, bags, is_free_text, list_separator
from gnn_limits.reader.encode.vectors import read_vectors
from gnn_limits.reader.infer.ids import IDENTIFIER
from gnn_limits.reader.numbers import Numbers
from gnn_limits.reader.table import Table, texts
from gnn_limits.runtime.text import listing
from gnn_limits.schema.columns import (
    Block,
    Categorical,
    Column,
    Dates,
    NodeIds,
    Numeric,
    Terms,
    Vector,
    side_by_side,
)
from gnn_limits.schema.schema import Schema

FEW_LEVELS = 20
_DISTINCT = "left out, as mostly distinct text"
_FEATURE_FILE = "--features"  # the name of its features, whatever the file is called
_REMEDY = "Correct it or leave it empty, or name the column in --categorical or --ignore."


@dataclass
class Encoding:
    """Blocks of features, the ``columns`` that made them, and what became of each table column.

    Attributes:
        categories: The kind of column that text becomes. Where that is open, as in a set of graphs,
            nothing becomes words.
    """

    categories: type[Categorical] = Categorical
    columns: list[Column] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    fates: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, column: Column, values: Any) -> None:
        """Add a column's features: words at the end, and any others before the words."""
        last_words = takewhile(lambda own: own.is_text, reversed(self.columns))
        words = 0 if column.is_text else len(list(last_words))
        self.columns.insert(len(self.columns) - words, column)
        if column.width:
            self.blocks.insert(len(self.blocks) - words, column.encode(values).astype(np.float32))

    def finish(self, file: FeatureFile | None, ids: pa.Array, known: Schema | None) -> None:
        """Add the features of a file, or else each node's own column if there are no others."""
        last = next((c for c in reversed(known.columns) if not c.is_text), None) if known else None
        if known and bool(last and last.name == _FEATURE_FILE) != (file is not None):
            state = "without" if file else "with"
            raise ValueError(f"The model was fitted {state} --features. Do the same here.")
        if file:
            self.add(last or Vector(_FEATURE_FILE, file.block.shape[1], file.indexed), file.block)
            self.fates[f"{last.width if last else file.block.shape[1]:,} from"].append(file.origin)
        elif not self.blocks:
            nodes = ids.to_numpy(zero_copy_only=False)
            self.add(last or NodeIds("node ids", tuple(nodes)), nodes)
            self.fates["none given"].append("one 0-1 column for each node")

    def take_matrix(self) -> Tensor:
        """All features side by side. It lets go of the blocks."""
        blocks, self.blocks = self.blocks, []
        return checked_features(feature_tensor(side_by_side(blocks)))

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    @property
    def standardized(self) -> bool:
        numeric = (c for c in self.columns if isinstance(c, Numeric) and c.width)
        return any((c.unit, c.centre, c.spread) != (1, 0, 1) for c in numeric)

    def summary(self) -> list[str]:
        return [f"  {fate}: {listing(names)}" for fate, names in self.fates.items() if names]


def encode_columns(
    numbers: Numbers,
    columns: Iterable[int],
    categorical: Collection[int],
    raw: bool,
    categories: type[Categorical] = Categorical,
) -> Encoding:
    """The features of these columns: numbers, dates, flags, categories, items and words."""
    encoding, table = Encoding(categories), numbers.table
    for column in columns:
        name = table.label(column)
        is_forced = column in categorical or name in table.categories
        if name in table.drawing and not is_forced:
            fate = "left out, as they only describe the drawing"
        elif not is_forced and (vectors := read_vectors(numbers, column)) is not None:
            encoding.add(Vector(name, vectors.shape[1]), vectors)
            fate = "vectors, as given"
        elif (
            not is_forced
            and pa.types.is_large_string(table.columns[column].type)
            and are_listed_ids(table.text(column))
        ):
            fate = _terms(encoding, name, table.text(column), ";")  # which also cuts at |
        elif not is_forced and (parsed := numbers.parse(column)).mostly_numbers:
            values = numbers.strict(column, _REMEDY, parsed)
            has_id_name = table.has_header and IDENTIFIER.search(table.names[column])
            is_id = has_id_name and _all_distinct(values)
            fate = "left out, as ids" if is_id else _numeric(encoding, name, values, raw)
        elif not is_forced and holds_dates(table.text(column)):
            fate = _dates(encoding, table, column)
        elif not is_forced and (separator := list_separator(table.text(column))):
            fate = _terms(encoding, name, table.text(column), separator)
        else:
            fate = _categorical(encoding, name, table.text(column), is_forced)
            if fate == "categorical" and column not in categorical:
                table.refuse_errors(column, _REMEDY)
        encoding.fates[fate].append(name)
    return encoding


def encode_like(numbers: Numbers, columns: Iterable[int], known: Sequence[Column]) -> Encoding:
    """The features that ``known`` makes of the columns of those names."""
    encoding, table, unused = Encoding(), numbers.table, dict.fromkeys(columns)
    for own in known:
        if own.name == _FEATURE_FILE or isinstance(own, NodeIds):  # ``finish`` adds those
            continue
        values: Any = None
        if own.width:
            column = table.find(own.name, "the model's features")
            if column not in unused:
                raise ValueError(
                    f"The model needs {own.name!r} as a feature. Do not ignore it, or name it as "
                    "the ids, the target or the split."
                )
            del unused[column]
            values = _values_for(own, numbers, column)
            encoding.fates["encoded as for the model"].append(own.name)
        encoding.add(own, values)
    encoding.fates["left out, as the model does not use them"] = list(map(table.label, unused))
    return encoding


def _values_for(own: Column, numbers: Numbers, column: int) -> Any:
    table = numbers.table
    if isinstance(own, Dates):
        return read_days(
            table, column, "The model needs one there. Correct it.", own.day_first
        ).values
    if isinstance(own, Terms):
        return bags(table.text(column), own.separator)
    if isinstance(own, Numeric):
        return numbers.strict(column, "The model needs numbers there. Correct it.")
    if isinstance(own, Categorical):
        return texts(table.text(column))
    if (vectors := read_vectors(numbers, column)) is None:
        table.refuse(0, column, f"is no vector. The model needs one of {own.width:,} numbers.")
    return vectors


def _all_distinct(values: np.ndarray) -> bool:
    return bool((values == values.round()).all()) and len(np.unique(values)) == len(values)


def _numeric(encoding: Encoding, name: str, values: np.ndarray, raw: bool) -> str:
    known = values[~np.isnan(values)]
    if not len(known):
        return "left out, as empty"
    is_binary = ((known == 0) | (known == 1)).all()
    encoding.add(column := Numeric.of(name, values, standardise=not (is_binary or raw)), values)
    if not column.width:
        return "left out, as constant"
    if column.marks_gaps:
        encoding.fates["with gaps, which get the mean and a 0-1 column"].append(name)
    return "0 or 1" if is_binary else "numeric" if raw else "numeric, standardised"


def _dates(encoding: Encoding, table: Table, column: int) -> str:
    try:
        days, day_first = read_days(table, column, _REMEDY)
    except UnclearDates as error:
        raise ValueError(f"{error} Or name the column in --ignore.") from None
    own = replace(Dates.of(table.label(column), days, standardise=True), day_first=day_first)
    encoding.add(own, days)
    return "dates, standardised" if own.width else "left out, as constant"


def _terms(encoding: Encoding, name: str, cells: pa.Array, separator: str) -> str:
    found = bags(cells, separator)
    if not (found.has.sum(0) > 1).any():
        return _DISTINCT
    if (
        column := Terms.of(name, found, separator)
    ).is_text and encoding.categories is not Categorical:
        return _DISTINCT
    encoding.add(column, found)
    return "lists, item by item" if separator else "free text, word by word"


def is_mostly_distinct(cells: pa.Array) -> bool:
    """Whether a column of text has too many different cells to hold categories."""
    distinct = pc.count_distinct(cells).as_py()
    present = len(cells) - pc.sum(pc.equal(cells, "")).as_py()
    return distinct > max(present / 2, FEW_LEVELS) or distinct == len(cells) > 1


def _categorical(encoding: Encoding, name: str, cells: pa.Array, is_forced: bool) -> str:
    if not is_forced and is_mostly_distinct(cells):
        return _terms(encoding, name, cells, "") if is_free_text(cells) else _DISTINCT
    words = texts(cells)
    encoding.add(column := encoding.categories.of(name, words, exact=is_forced), words)
    if len(column.levels) < len(words.words):
        encoding.fates["with spellings of one category merged (see --categorical)"].append(name)
    return "categorical" if column.width else "left out, as constant"
