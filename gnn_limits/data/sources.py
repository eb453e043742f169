"""What a model can draw on, one by one: columns, relations and the edges as a whole."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch

from gnn_limits.data.examples import Examples
from gnn_limits.data.named_columns import named_columns, rows_with
from gnn_limits.graph.features import Features
from gnn_limits.graph.graph import Graph
from gnn_limits.primitives.sparse import Sparse
from gnn_limits.runtime import progress
from gnn_limits.runtime.text import listing
from gnn_limits.schema.schema import Schema

Groups = Sequence[str] | Mapping[str, Sequence[str]]
_MOST_COLUMNS, _MOST_RELATIONS = 100, 30  # that are left out one by one, unless they are named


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
    found = named_columns(examples.nodes.features, schema)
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


def _levelled(features: Features, chosen: np.ndarray, schema: Schema) -> Features:
    """The features in which each chosen one has its median at all nodes. A sparse one stays so."""
    x = features.as_matrix()
    if isinstance(x, np.ndarray):
        x = x.copy()
        for feature in chosen.tolist():
            column = x[rows_with(feature, schema), feature]
            column[:] = np.median(column)
        return Features(torch.from_numpy(x).to(features.like), features.like)
    levelled = x @ sp.diags_array(~np.isin(np.arange(x.shape[1]), chosen), dtype=float)
    counts = np.bincount(x.indices, minlength=x.shape[1])
    for feature in chosen.tolist():
        rows = range(x.shape[0])[rows_with(feature, schema)]
        if 2 * counts[feature] >= len(rows):  # or else its median is 0
            median = np.median(x[rows.start : rows.stop, [feature]].toarray())
            cells = np.full(len(rows), median), (np.array(rows), np.full(len(rows), feature))
            levelled += sp.csr_array(cells, x.shape)
    return Features(Sparse(sp.csr_array(levelled)), features.like)
