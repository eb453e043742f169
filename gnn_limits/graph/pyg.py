"""PyG's ways of holding edges, read here for every entry point."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gnn_limits.graph.listing import Form

if TYPE_CHECKING:
    from torch_geometric.data import Data

# What a model may read beside amounts in ``x`` and weighted edges. Others get a warning of each.
TYPES, EDGE_FEATURES, CODES = (frozenset([name]) for name in ("edge_type", "edge_attr", "codes"))
_AS_WEIGHTS = "To weight the edges, set data.edge_weight to one number for each."
TYPES_UNUSED = "Edges of all types count alike here. See Aggregate(edge_type=...)."
_IF_UNUSED = {
    "edge_attr": f"{_AS_WEIGHTS} To tell their kinds apart, number them in data.edge_type.",
    "weight": _AS_WEIGHTS,  # from_networkx keeps NetworkX's name
    "edge_type": TYPES_UNUSED,
    "node_type": "To tell the types apart, add them to x, one-hot.",
    "pos": "To use the positions, add them to x.",
}


def read_edges(data: Data, used: Collection[str] = ()) -> tuple[Tensor | None, Tensor | None]:
    """The graph's ``edge_index`` and ``edge_weight``, each ``None`` if it has none.

    The edges may also be in ``adj_t`` or ``adj``, and the weights in a flat, real ``edge_attr``.
    What else describes the graph gets a warning, unless the caller names it as ``used``.
    """
    check_is_data(data)
    edge_index, weight, taken = data.edge_index, data.edge_weight, set(used)
    if edge_index is None and (key := next((k for k in ("adj_t", "adj") if k in data), None)):
        if weight is not None:
            warnings.warn(f"data.edge_weight is not used. Put the weights in {key}.", stacklevel=1)
        pairs, weight = _entries(data[key], key)
        edge_index = pairs.flip(0) if key == "adj_t" else pairs
    elif weight is None and _is_weights(data.edge_attr):
        weight = data.edge_attr
        taken.add("edge_attr")
    for name, advice in _IF_UNUSED.items():
        if name in data and name not in taken:
            warnings.warn(f"data.{name} is not used. {advice}", stacklevel=1)
    if isinstance(weight, Tensor) and weight.shape[1:] == (1,):
        weight = weight[:, 0]
    return edge_index, weight


def read_typed_edges(
    data: Data, used: Collection[str] = TYPES
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """``read_edges``, followed by any ``edge_type`` if that is ``used``."""
    edge_index, weight = read_edges(data, used)
    edge_type = data.get("edge_type") if "edge_type" in used else None
    if edge_type is not None and edge_index is not None and data.edge_index is None:
        raise ValueError("data.edge_type follows the order of edge_index. Give the edges as that.")
    return edge_index, weight, edge_type


def edge_features(data: Data) -> Tensor | None:
    """The graph's ``edge_attr``, unless that is read as its weights."""
    is_weights = data.edge_weight is None and _is_weights(data.edge_attr)
    return data.edge_attr if isinstance(data.edge_attr, Tensor) and not is_weights else None


def form_of(data: Data) -> Form:
    """The form in which the graph holds its edges, or for a union the one that its graphs did."""
    if isinstance(earlier := data.get("edge_form"), Form):
        return earlier
    form = Form(0)
    if data.edge_index is not None:
        form = Form.of_list(data.edge_weight is not None or _is_weights(data.edge_attr))
    if "adj_t" not in data:
        return form or Form.of_list("adj" in data and _entries(data.adj, "adj")[1] is not None)
    if isinstance(data.adj_t, Tensor):
        return form | Form.ADJ_T
    has_weights = _entries(data.adj_t, "adj_t")[1] is not None
    return form | (Form.WEIGHTED_SPARSE_TENSOR if has_weights else Form.EDGE_INDEX)


def with_edge_index(data: Data, used: Collection[str] = ()) -> Data:
    """A shallow copy that has its edges in ``edge_index`` and ``edge_weight``, and only there."""
    edges, plain = read_edges(data, used), copy.copy(data)
    if data.edge_weight is None and _is_weights(data.edge_attr):
        del plain.edge_attr
    del plain.adj_t, plain.adj
    plain.edge_index, plain.edge_weight = edges
    return plain


def labels_graphs(data: Data) -> bool:
    """Whether this is a PyG ``Batch`` with a target for each graph."""
    return isinstance(data.y, Tensor) and len(data.y) == getattr(data, "num_graphs", None)


def warn_of_category_codes(x: Any, used: Collection[str] = ()) -> None:
    """OGB and MoleculeNet number their categories, which a kernel takes for amounts."""
    is_long = isinstance(x, Tensor) and x.dtype == torch.int64 and x.layout == torch.strided
    if is_long and "codes" not in used and (x > 1).any():
        warnings.warn(
            "data.x holds integers, which are read as amounts. If they number categories, "
            "make them one-hot. If not, pass x.float().",
            stacklevel=1,
        )


def check_is_data(data: Any) -> None:
    from torch_geometric.data import Data, HeteroData

    if isinstance(data, HeteroData):
        raise TypeError("This takes no HeteroData. Pass gnn_limits.typed_graph(data).")
    if not isinstance(data, Data):
        raise TypeError(
            f"Expected a torch_geometric.data.Data, not {type(data).__name__}. "
            "Pass Data(x=..., edge_index=...), one graph of a data set, or what "
            "gnn_limits.read_graph makes of files, NetworkX graphs and SciPy matrices."
        )


def _is_weights(edge_attr: Any) -> bool:
    """Integers might as well be types, and a column is what PyG's layers take as features."""
    return isinstance(edge_attr, Tensor) and edge_attr.ndim == 1 and edge_attr.is_floating_point()


def _entries(matrix: Any, key: str) -> tuple[Tensor, Tensor | None]:
    """The rows and columns of a matrix's entries, and their values unless all are a fixed 1."""
    if hasattr(matrix, "to_torch_sparse_coo_tensor"):  # torch_sparse's own class
        matrix = matrix.to_torch_sparse_coo_tensor()
    if not isinstance(matrix, Tensor) or matrix.ndim != 2 or len(matrix) != matrix.shape[1]:
        raise ValueError(
            f"data.{key} is no square tensor of weights. Give the edges as edge_index, with one "
            "edge_weight for each."
        )
    entries = matrix.to_sparse_coo().coalesce()
    values = entries.values()
    return entries.indices(), values if values.requires_grad or (values != 1).any() else None
