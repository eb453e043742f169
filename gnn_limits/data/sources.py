"""What a model can draw on, one by one: columns, relations and the edges as a whole."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch

from gnn_limits.data.examples import Examples
from gnn_limits.graph.features import Features
from gnn_limits.graph.graph import Graph
from gnn_limits.primitives.sparse import Sparse
from gnn_limits.runtime import progress
from gnn_limits.runtime.text import listing
from gnn_limits.schema.columns import Block, Categorical, Column, NodeIds, Numeric, dense
from gnn_limits.schema.schema import Schema

Groups = Sequence[str] | Mapping[str, Sequence[str]]
_MOST_COLUMNS, _MOST_RELATIONS = 100, 30  # that are left out one by one, unless they are named
_NO_NAMES = "", "is", "has", "was", "in", "no", "not", "flag"  # as the stem of some flags


@dataclass(frozen=True, eq=False)
class Source:
    """Something that a model can do without.

    Attributes:
        kind: "column", "relation" or "graph".
        features: Its columns of ``x``.
        edge_types: Its types of edge.
    """

    name: str
    kind: str
    features: Sequence[int] = ()
    edge_types: Sequence[int] = ()

    def left_out_of(self, examples: Examples, schema: Schema) -> Examples:
        """The examples without its edges, and with its features the same at all nodes."""
        features, topology = examples.nodes.features, examples.nodes.topology
        if self.features:
            features = _levelled(features, np.array(self.features), schema)
        if self.edge_types and topology.typed:
            topology = topology.only(~np.isin(topology.typed.types.numpy(), self.edge_types))
        return examples.with_nodes(Graph(features, topology))


def whole_graph(examples: Examples, schema: Schema) -> list[Source]:
    """The source that stands for all edges, if there are any."""
    edges = examples.nodes.topology.weights.nnz
    return [Source(f"all {schema.edge_noun}s", "graph")] if edges else []


def relations(examples: Examples, schema: Schema) -> list[Source]:
    """Each reference between tables, or each common type of edge if there are several."""
    if schema.linkage:
        found = enumerate(schema.linkage.references)
        return [Source(own.name, "relation", edge_types=(2 * k, 2 * k + 1)) for k, own in found]
    typed, names = examples.nodes.topology.typed, dict(enumerate(schema.edge_types))
    types = typed.common_types(_MOST_RELATIONS, least_share=0) if typed else []
    each = [(f"{names.get(k, f'type {k}')} {schema.edge_noun}s", (k,)) for k in types]
    return [Source(name, "relation", edge_types=own) for name, own in each] * (len(types) > 1)


def columns(examples: Examples, schema: Schema, groups: Groups | None = None) -> list[Source]:
    """The columns that ``groups`` names, or else each one, or all together if they are many."""
    found = dict(_with_one_hots_joined(examples, schema))
    if groups is None and len(found) > _MOST_COLUMNS:
        progress.say(f"The {len(found):,} columns count as one. In Python, name some in columns=.")
        groups = {f"all {len(found):,} columns": list(found)}
    listed = found if groups is None else [groups] if isinstance(groups, str) else groups
    named = groups if isinstance(groups, Mapping) else {name: [name] for name in listed}
    if unknown := [name for own in named.values() for name in own if name not in found]:
        raise ValueError(f"The model has no column {unknown[0]!r}. It has {listing(list(found))}.")
    return [
        Source(name, "column", [k for column in own for k in found[column]])
        for name, own in named.items()
    ]


class _Column(NamedTuple):
    """A column's features in ``x``, and whether it may be one of the flags of a one-hot column."""

    name: str
    span: range
    may_be_flag: bool


def _columns(examples: Examples, schema: Schema) -> Iterator[_Column]:
    """Each column of the tables, or else of ``x``. Another table's has that table's name too."""
    linkage = schema.linkage
    if not linkage:
        tables = [("", schema.columns, range(examples.nodes.features.width))]
    else:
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
        if not schema.is_from_tables and (
            len(span) > 1 or not linkage or _varies(examples, schema, span)
        ):
            yield from (_Column(f"{prefix}x{k - span.start}", range(k, k + 1), True) for k in span)


def _may_be_flag(column: Column) -> bool:
    """Whether it is one number, or true and false, so that its last feature may mark a value."""
    levels = tuple(map(str.lower, column.levels)) if isinstance(column, Categorical) else ()
    return levels == ("false", "true") or (isinstance(column, Numeric) and column.width == 1)


def _varies(examples: Examples, schema: Schema, span: range) -> bool:
    """Whether a type's only feature is more than the 1 that a type without any has."""
    column = dense(examples.nodes.features.as_matrix()[:, [span.start]])
    return len(np.unique(column[_rows_with(span.start, schema)])) > 1


def _with_one_hots_joined(examples: Examples, schema: Schema) -> Iterator[tuple[str, range]]:
    """The columns, of which neighbouring flags that exclude each other are one.

    They must either share a name up to an underscore, as those of ``pandas.get_dummies`` do, or
    have a 1 in every row.
    """
    found, x, start = list(_columns(examples, schema)), examples.nodes.features.as_matrix(), 0
    x = x if isinstance(x, np.ndarray) else x.tocsc()
    while start < len(found):
        run, is_whole = _exclusive_flags(
            x, _rows_with(found[start].span.start, schema), found, start
        )
        first, last = found[start], found[start + max(run - 1, 0)]
        if run > 1 and (is_whole or _stem(first.name).lower() not in _NO_NAMES):
            shared = os.path.commonprefix([own.name for own in found[start : start + run]])  # noqa: RUF071
            name = (
                re.sub("[_=][^_=]*$", "", shared) if _stem(shared).lower() not in _NO_NAMES else ""
            )
            yield name or f"{first.name} to {last.name}", range(first.span.start, last.span.stop)
            start += run
        else:
            yield first.name, first.span
            start += 1


def _exclusive_flags(x: Block, rows: slice, found: list[_Column], start: int) -> tuple[int, bool]:
    """How many columns from ``start`` on are flags of one stem that no row has two of.

    It also tells whether each of these ``rows`` has one of them.
    """
    taken, run = np.zeros(x.shape[0], bool)[rows], 0
    for name, span, may_be_flag in itertools.islice(found, start, None):
        if not may_be_flag or _stem(name) != _stem(found[start].name):
            break
        values = dense(x[:, span.stop - 1 : span.stop])[rows, 0]
        is_set = values == values.max()
        if (values[~is_set] != values.min()).any() or (taken & is_set).any():
            break
        taken, run = taken | is_set, run + 1
    return run, bool(taken.all())


def _stem(name: str) -> str:
    """What a name has before its first underscore or equals sign, or "" if it has neither."""
    return found[0] if len(found := re.split("[_=]", name)) > 1 else ""


def _rows_with(feature: int, schema: Schema) -> slice:
    """The nodes that have this feature, which in linked tables are those of one type."""
    spans = schema.linkage.spans if schema.linkage else []
    return next((span.rows for span in spans if feature < span.text.stop), slice(None))


def _levelled(features: Features, chosen: np.ndarray, schema: Schema) -> Features:
    """The features in which each chosen one has its median at all nodes. A sparse one stays so."""
    x = features.as_matrix()
    if isinstance(x, np.ndarray):
        x = x.copy()
        for feature in chosen.tolist():
            column = x[_rows_with(feature, schema), feature]
            column[:] = np.median(column)
        return Features(torch.from_numpy(x).to(features.like), features.like)
    levelled = x @ sp.diags_array(~np.isin(np.arange(x.shape[1]), chosen), dtype=float)
    counts = np.bincount(x.indices, minlength=x.shape[1])
    for feature in chosen.tolist():
        rows = range(x.shape[0])[_rows_with(feature, schema)]
        if 2 * counts[feature] >= len(rows):  # or else its median is 0
            median = np.median(x[rows.start : rows.stop, [feature]].toarray())
            cells = np.full(len(rows), median), (np.array(rows), np.full(len(rows), feature))
            levelled += sp.csr_array(cells, x.shape)
    return Features(Sparse(sp.csr_array(levelled)), features.like)
