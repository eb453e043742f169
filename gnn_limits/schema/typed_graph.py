"""Several types of node as one ``Data``, in the layout that ``schema/linkage.py`` describes."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.graph.edge_lists import copied_edges
from gnn_limits.graph.features import Features, feature_tensor
from gnn_limits.runtime.text import listing
from gnn_limits.schema.columns import Block
from gnn_limits.schema.linkage import Linkage, NodeType, Reference
from gnn_limits.schema.schema import Schema

if TYPE_CHECKING:
    from torch_geometric.data import Data, HeteroData

_OF_THE_LABELS = "y", "train_mask", "val_mask", "test_mask", "split_group", "split_time"


class Pairs(NamedTuple):
    """A reference's sources and targets, each numbered within its type, and any weights."""

    ends: np.ndarray
    weights: Tensor | None = None


def joined(linkage: Linkage, blocks: Sequence[Block], pairs: Sequence[Pairs]) -> Data:
    """The graph with each type's block of features, and each reference's edges both ways."""
    from torch_geometric.data import Data

    edges, types, weights = reference_edges(linkage, pairs)
    data = Data(block_features(blocks), edges, edge_type=types)
    if any(own.weights is not None for own in pairs):
        data.edge_weight = weights
    return data


def reference_edges(linkage: Linkage, pairs: Sequence[Pairs]) -> tuple[Tensor, Tensor, Tensor]:
    """``edge_index``, ``edge_type`` and ``edge_weight`` for the first so many references."""
    edges, types, weights = [torch.empty(2, 0).long()], [torch.empty(0).long()], [torch.empty(0)]
    for k, (reference, own) in enumerate(zip(linkage.references, pairs, strict=False)):
        starts = linkage.starts[[[reference.source], [reference.target]]]
        edges += [(ends := torch.from_numpy(own.ends + starts)).flip(0), ends]
        types.append(torch.tensor([2 * k, 2 * k + 1]).repeat_interleave(ends.shape[1]))
        weights += [torch.ones(ends.shape[1]) if own.weights is None else own.weights] * 2
    return torch.cat(edges, 1), torch.cat(types), torch.cat(weights)


def block_features(blocks: Sequence[Block]) -> Tensor:
    """``x``, from the features of each type."""
    return feature_tensor(sp.block_diag(list(map(sp.csr_array, blocks)), format="csr"))


def typed_graph(data: Any, like: Any = None) -> Data:
    """A ``HeteroData`` as the one graph that GPs, kernels and finite networks work on.

    The type that has ``y`` comes first, and keeps ``y`` and the masks. Each type has its own
    columns of ``x``, or one of ones. Each relation gives an ``edge_type`` for either direction, and
    one that only reverses another is left out. Anything but a ``HeteroData`` is returned as it is.

    Args:
        data: The graph.
        like: A fitted ``NodeGP``, whose order of types and relations is then kept.

    Example:
        >>> from torch_geometric.data import HeteroData
        >>> members = {"x": data.x, "y": data.y}
        >>> hetero = HeteroData(club={"num_nodes": 4}, member=members)
        >>> hetero["member", "in", "club"].edge_index = torch.stack([torch.arange(34), data.y])
        >>> graph = gl.typed_graph(hetero)
        >>> graph.num_nodes, len(graph.y)
        (38, 34)
    """
    from torch_geometric.data import HeteroData

    if not isinstance(data, HeteroData):
        return data
    known = getattr(getattr(like, "names", like), "linkage", None)
    names = _ordered_types(data, known)
    blocks = [_features(name, data[name]) for name in names]
    types = (
        NodeType(n, np.arange(b.shape[0]), b.shape[1]) for n, b in zip(names, blocks, strict=True)
    )
    relations = _relations(data, {n: b.shape[0] for n, b in zip(names, blocks, strict=True)}, known)
    references = (Reference(_named(r), names.index(r[0]), names.index(r[2])) for r in relations)
    linkage = Linkage(tuple(types), tuple(references))
    if known and [kind.width for kind in known.types] != [kind.width for kind in linkage.types]:
        widths = listing([f"{kind.name} {kind.width:,}" for kind in known.types])
        raise ValueError(f"The model's types have other numbers of features: {widths}. Give those.")
    graph, labelled = joined(linkage, blocks, list(relations.values())), data[names[0]]
    graph.update({name: labelled[name] for name in _OF_THE_LABELS if name in labelled})
    graph.names = Schema(linkage.types[0].ids, edge_types=linkage.edge_types, linkage=linkage)
    return graph


def _ordered_types(data: HeteroData, known: Linkage | None) -> list[str]:
    if known:
        if set(names := [kind.name for kind in known.types]) != set(data.node_types):
            raise ValueError(f"The model has the types of node {listing(names)}. Give the same.")
        return names
    labelled = [name for name in data.node_types if "y" in data[name]]
    if len(labelled) > 1:
        labelled = [name for name in labelled if "train_mask" in data[name]] or labelled
    if len(labelled) > 1 or not data.node_types:
        found = f"The types {listing(labelled)} each have" if labelled else "No type of node has"
        raise ValueError(f"{found} a y. Give y and the masks to the one that is to be predicted.")
    return list(dict.fromkeys([*labelled, *data.node_types]))


def _features(name: str, store: Any) -> Block:
    if "x" not in store and "num_nodes" not in store and "y" not in store:
        with warnings.catch_warnings(action="ignore"):  # PyG's own has no remedy
            if not store.num_nodes:
                raise ValueError(f"The type {name!r} has no x. Set data[{name!r}].num_nodes.")
    if "x" not in store:
        return np.ones((len(store.y) if "y" in store else store.num_nodes, 1))
    try:
        return Features.read(store.x.detach(), torch.empty(0, dtype=torch.float64)).as_matrix()
    except ValueError as error:
        raise ValueError(f"In the type {name!r}: {error}") from None


def _named(relation: tuple[str, str, str]) -> str:
    return " ".join(relation)


def _relations(
    data: HeteroData, counts: dict[str, int], known: Linkage | None
) -> dict[tuple[str, str, str], Pairs]:
    """The checked relations: the known ones, or else those that reverse no other.

    Of two that reverse each other, the one from the earlier type in ``counts`` is kept, unless its
    name begins with PyG's ``rev_``.
    """
    found = {relation: _pairs(relation, data[relation], counts) for relation in data.edge_types}
    if known:
        by_name = {_named(relation): relation for relation in found}
        if lacking := [own.name for own in known.references if own.name not in by_name]:
            raise ValueError(f"The model needs the relations {listing(lacking)}. Add them.")
        return {by_name[own.name]: found[by_name[own.name]] for own in known.references}
    kept: dict[tuple[str, str, str], Pairs] = {}
    for relation in sorted(
        found, key=lambda r: (r[1].startswith("rev_"), list(counts).index(r[0]))
    ):
        pairs = found[relation]
        others = (own.ends for r, own in kept.items() if (r[2], r[0]) == (relation[0], relation[2]))
        if not any(np.array_equal(_sorted(ends[::-1]), _sorted(pairs.ends)) for ends in others):
            kept[relation] = pairs
    return {relation: pairs for relation, pairs in found.items() if relation in kept}


def _sorted(ends: np.ndarray) -> np.ndarray:
    return ends[:, np.lexsort(ends)]


def _pairs(relation: tuple[str, str, str], store: Any, counts: dict[str, int]) -> Pairs:
    sizes, where = [counts.get(name, 0) for name in relation[::2]], f"The relation {relation}"
    if not all(sizes):
        raise ValueError(f"{where} names a type without nodes. Give that x or num_nodes.")
    if "edge_index" not in store:
        raise ValueError(f"{where} has no edge_index. Give its edges as that.")
    if "edge_attr" in store:
        warnings.warn(f"{where} has an edge_attr, which is not used.", stacklevel=1)
    if store.edge_index.numel() and (store.edge_index.amax(-1).cpu() >= torch.tensor(sizes)).any():
        raise ValueError(f"{where} names nodes beyond its types' {sizes[0]:,} and {sizes[1]:,}.")
    ends, weights = copied_edges(store.edge_index, store.get("edge_weight"), max(sizes))
    return Pairs(ends.numpy(), weights.detach() if "edge_weight" in store else None)
