"""Giving a graph the features, edge types and class numbers of another, by their names."""

from __future__ import annotations

import copy
import math
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from gnn_limits.graph.features import Features, feature_tensor
from gnn_limits.runtime.text import key, listing
from gnn_limits.schema.columns import Block, Categorical, Column, NodeIds, side_by_side
from gnn_limits.schema.schema import Schema
from gnn_limits.schema.typed_graph import block_features, typed_graph

if TYPE_CHECKING:
    from torch_geometric.data import Data

_READ_ALIKE = "Read it with the argument like=, which takes the first graph or the model."


def with_features_of(known: Schema, data: Data) -> Data:
    """``data``, with ``x`` encoded by ``known.columns``, and its edge types numbered as there.

    Where either does not know their names, they go by their position.
    """
    data = typed_graph(data, known)
    ours, theirs = known.linkage, Schema.of(data).linkage
    if (ours or theirs) and not (ours and theirs and ours.is_like(theirs)):
        raise ValueError(
            "These tables or types of node are not linked as the model's were. Give the same ones, "
            "and read tables with read_tables(..., like=), which takes the model."
        )
    return _with_edge_types_of(known, _with_columns_of(known, data))


def _with_edge_types_of(known: Schema, data: Data) -> Data:
    """``data``, with its types of edge numbered as in ``known``. Further types follow those."""
    names = Schema.of(data)
    types = list(dict.fromkeys([*known.edge_types, *names.edge_types]))
    if not (known.edge_types and names.edge_types and "edge_type" in data):
        return data
    if list(known.edge_types) == list(names.edge_types):
        return data
    if unseen := types[len(known.edge_types) :]:
        warnings.warn(
            f"The model was fitted without edges of the type {listing(unseen)}. They count only "
            "where it takes all types alike.",
            stacklevel=1,
        )
    matched, numbers = copy.copy(data), list(map(types.index, names.edge_types))
    matched.edge_type = data.edge_type.new_tensor(numbers)[data.edge_type]
    matched.names = replace(names, edge_types=types)
    return matched


def _with_columns_of(known: Schema, data: Data) -> Data:
    names = Schema.of(data)
    if not known.columns or known.columns == names.columns:
        return data
    matched = copy.copy(data)
    if names.columns:
        if names.magnitude and not math.isclose(magnitude(data.x), names.magnitude, rel_tol=1e-5):
            raise ValueError(
                "This graph's columns were encoded on their own, and its x has been changed since, "
                f"so they cannot be converted. {_READ_ALIKE}"
            )
        matrix = Features.read(data.x, torch.empty(0)).as_matrix()
        if known.linkage and names.linkage:
            matched.x = _encoded_by_type(known, names, matrix).to(data.x.device)
            ids = [kind.ids for kind in names.linkage.types]
            names = replace(names, linkage=known.linkage.with_ids(ids, names.linkage.lost))
        else:
            ids_of_rows = names.of_examples(matrix.shape[0], "node").nodes
            block = _encoded(known.columns, names.columns, matrix, ids_of_rows)
            matched.x = feature_tensor(block).to(data.x.device)
    matched.names = replace(
        names, features=known.features, columns=known.columns, magnitude=magnitude(matched.x)
    )
    return matched


def magnitude(x: Tensor) -> float:
    """The sum of ``|x|``."""
    values = x if x.layout == torch.strided else x.to_sparse_coo().coalesce().values()
    return sum(float(part.abs().sum(dtype=torch.float64)) for part in values.detach().split(2**14))


def with_labels_of(known: Schema, data: Data) -> Data:
    """``data``, with its classes numbered as in ``known``. Further classes follow those."""
    names = Schema.of(data)
    if known.target and names.target and key(known.target) != key(names.target):
        raise ValueError(
            f"The model predicts {known.target!r}, but these labels are from {names.target!r}. "
            "Name the same target, rename the column, or fit again."
        )
    classes = list(dict.fromkeys([*known.classes, *names.classes]))
    if not names.classes or classes == names.classes:
        return data
    matched, numbers = copy.copy(data), [*map(classes.index, names.classes), -1]
    matched.y, matched.names = data.y.new_tensor(numbers)[data.y], replace(names, classes=classes)
    return matched


def matched_to(known: Schema, data: Data) -> Data:
    """``data``, with both the features and the class numbers of ``known``."""
    return with_labels_of(known, with_features_of(known, data))


def check_another_graph(known: Schema, names: Schema) -> None:
    """Refuse, or warn of, what keeps a model with the schema ``known`` from another graph."""
    shared = min(len(known.classes), len(names.classes))
    if list(known.classes[:shared]) != list(names.classes[:shared]):
        warnings.warn(
            f"This graph's y numbers the classes {listing(names.classes)}, and the predictions "
            f"number them {listing(known.classes)}. {_READ_ALIKE}",
            stacklevel=1,
        )
    ids = next((column for column in known.columns if isinstance(column, NodeIds)), None)
    if ids and names.has_ids and set(ids.nodes) != set(names.nodes):
        raise ValueError(
            "The model has no features but its own nodes' ids, which say nothing of another graph. "
            "Fit it with features that both graphs have."
        )


def beside(first: Data, other: Data) -> Data:
    """``other``, with its features in the order of ``first``'s, for a kernel between the two.

    A kernel belongs to no model, so neither graph's scaling may silently replace the other's.
    """
    if not all(hasattr(data, "names") for data in (first, other)):
        return other
    known, names = Schema.of(first), Schema.of(other)
    ours, theirs = ([c for c in n.columns if c.width] for n in (known, names))
    for these, those in ((ours, theirs), (theirs, ours)) if ours and theirs else ():
        others = _ByName(those)
        for column in these:
            if not ((twin := others.namesake(column)) and column.means_the_same(twin)):
                raise ValueError(
                    f"{column.name!r} does not give both graphs the same features: each was "
                    f"scaled and encoded on its own. One graph must follow the other. {_READ_ALIKE}"
                )
    return with_features_of(known, other)


def aligned(graphs: list[Data]) -> list[Data]:
    """Each graph ``beside`` the first, so that they can be joined into a set."""
    found = []
    for i, graph in enumerate(graphs):
        try:
            found.append(beside(graphs[0], graph))
        except ValueError as error:
            raise ValueError(f"Graph {i}: {error}") from None
    return found


class _ByName:
    """Columns to look up by name, in any letter case and spacing."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns: dict[str, list[Column]] = defaultdict(list)
        for column in columns:
            self._columns[key(column.name)].append(column)

    def namesake(self, column: Column) -> Column | None:
        """The column with the name of ``column``, or ``None``. An exact name goes first."""
        alike = self._columns[key(column.name)]
        alike = [other for other in alike if other.name == column.name] or alike
        if len(alike) > 1:
            raise ValueError(f"Two columns are called {column.name!r}. Rename one, and fit again.")
        return alike[0] if alike else None


def _encoded_by_type(known: Schema, names: Schema, matrix: Block) -> Tensor:
    """``_encoded`` for each type of node in linked tables."""
    assert known.linkage
    assert names.linkage
    ours, theirs = (each.linkage.own_columns(each.columns) for each in (known, names))  # type: ignore[union-attr]
    blocks = []
    for own, given, span in zip(ours, theirs, names.linkage.spans, strict=True):
        rows = matrix[span.rows, span.plain.start : span.text.stop]
        blocks.append(_encoded(own, given, rows, np.arange(rows.shape[0])))
    return block_features(blocks)


def _encoded(
    columns: Sequence[Column], theirs: Sequence[Column], matrix: Block, ids: np.ndarray
) -> Block:
    """The features that ``columns`` make of the table from which ``theirs`` made ``matrix``."""
    matrix = matrix if isinstance(matrix, np.ndarray) else matrix.tocsc()
    ends = np.cumsum([column.width for column in theirs], dtype=int)
    unused = {c: slice(end - c.width, end) for c, end in zip(theirs, ends, strict=True)}
    blocks: list[Block] = []
    given = _ByName(theirs)
    for column in columns:
        if isinstance(column, NodeIds):
            blocks.append(column.encode(ids))
        elif column.width:
            twin = _checked_twin(column, given)
            blocks.append(column.encode(twin.decode(matrix[:, unused.pop(twin)])))
    if extra := [c.name for c in unused if c.width and not isinstance(c, NodeIds)]:
        warnings.warn(f"The model does not use the columns {listing(extra)}.", stacklevel=1)
    return side_by_side(blocks or [np.ones((len(ids), 1))])


def _checked_twin(column: Column, among: _ByName) -> Column:
    if (twin := among.namesake(column)) is None:
        raise ValueError(
            f"The model needs {column.name!r}, which is not among these features. If the table "
            f"lacks it, add it or fit again. If it was left out: {_READ_ALIKE}"
        )
    loses_spellings = isinstance(column, Categorical) and column.exact > getattr(twin, "exact", 0)
    if type(twin) is not type(column) or (loses_spellings and twin.width):
        raise ValueError(
            f"The column {column.name!r} was read in another way than for the model. {_READ_ALIKE}"
        )
    return twin
