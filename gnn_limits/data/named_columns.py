"""Which features of ``x`` belong to which of the user's columns. A one-hot column is one."""

import itertools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gnn_limits.graph.features import Features
from gnn_limits.schema.columns import Block, Categorical, Column, NodeIds, Numeric, dense
from gnn_limits.schema.schema import Schema

_NO_NAMES = "", "is", "has", "was", "in", "no", "not", "flag"  # as the stem of some flags


class _Column(NamedTuple):
    """A column's features in ``x``, and whether it may be one of the flags of a one-hot column."""

    name: str
    span: range
    may_be_flag: bool


def named_columns(features: Features, schema: Schema) -> dict[str, range]:
    """The features of each column, by its name. Another table's has that table's name too.

    Neighbouring flags that exclude each other are one column if they share a name up to an
    underscore, as those of ``pandas.get_dummies`` do, or if every row has one of them.
    """
    x = features.as_matrix()
    x = x if isinstance(x, np.ndarray) else x.tocsc()
    columns, found, start = list(_columns(x, schema)), dict[str, range](), 0
    taken = {column.name for column in columns}
    while start < len(columns):
        run = _one_hot_from(start, columns, x, schema)
        first, last, start = run[0], run[-1], start + len(run)
        name = first.name if len(run) == 1 else _shared_name(run)
        if len(run) > 1 and (not name or name in taken or name in found):
            name = f"{first.name} to {last.name}"
        found[name] = range(first.span.start, last.span.stop)
    return found


def rows_with(feature: int, schema: Schema) -> slice:
    """The nodes that have this feature, which in linked tables are those of one type."""
    spans = schema.linkage.spans if schema.linkage else []
    return next((span.rows for span in spans if feature < span.text.stop), slice(None))


def _columns(x: Block, schema: Schema) -> Iterator[_Column]:
    """Each column of the tables, or else of ``x``."""
    tables = [("", schema.columns, range(x.shape[1]))]
    if linkage := schema.linkage:
        features = (range(span.plain.start, span.text.stop) for span in linkage.spans)
        prefixes = (f"{kind.name}." * (k > 0) for k, kind in enumerate(linkage.types))
        tables = list(zip(prefixes, linkage.own_columns(schema.columns), features, strict=True))
    for prefix, own, span in tables:
        start = span.start
        for column in own:
            if column.width and not isinstance(column, NodeIds):
                name = prefix + column.name.removeprefix("--")
                yield _Column(name, range(start, start + column.width), _may_be_flag(column))
            start += column.width
        # A type of node without features has one that is always 1.
        if not schema.is_from_tables and (len(span) > 1 or np.ptp(_values(x, span.start, schema))):
            yield from (_Column(f"{prefix}x{k - span.start}", range(k, k + 1), True) for k in span)


def _may_be_flag(column: Column) -> bool:
    """Whether it is one number, or true and false, so that its last feature may mark a value."""
    levels = tuple(map(str.lower, column.levels)) if isinstance(column, Categorical) else ()
    return levels == ("false", "true") or (isinstance(column, Numeric) and column.width == 1)


def _values(x: Block, feature: int, schema: Schema) -> np.ndarray:
    return dense(x[:, feature : feature + 1])[rows_with(feature, schema), 0]


def _one_hot_from(start: int, columns: list[_Column], x: Block, schema: Schema) -> list[_Column]:
    """The flags of the one-hot column that begins at ``start``, or else that column alone."""
    first, flags = columns[start], []
    taken = np.zeros(x.shape[0], bool)[rows_with(first.span.start, schema)]
    for column in itertools.islice(columns, start, None):
        if not column.may_be_flag or _stem(column.name) != _stem(first.name):
            break
        if rows_with(column.span.start, schema) != rows_with(first.span.start, schema):
            break
        values = _values(x, column.span[-1], schema)
        is_set = values == values.max()
        if (values[~is_set] != values.min()).any() or (taken & is_set).any():
            break
        taken |= is_set
        flags.append(column)
    return flags if len(flags) > 1 and (taken.all() or _shared_name(flags)) else [first]


def _shared_name(flags: list[_Column]) -> str:
    """What the names begin with, up to an underscore, or "" if that names no column."""
    shared = os.path.commonprefix([flag.name for flag in flags])  # noqa: RUF071
    return "" if _stem(shared).lower() in _NO_NAMES else re.sub("[_=][^_=]*$", "", shared)


def _stem(name: str) -> str:
    """What a name has before its first underscore or equals sign, or "" if it has neither."""
    return found[0] if len(found := re.split("[_=]", name)) > 1 else ""
