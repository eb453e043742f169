"""A graph as named arrays, for a file.

The edges are ``edges_*`` and the features ``x`` or ``x_*``, where ``*`` stands for the parts of a
CSR matrix. If the edges have types, ``typed_*`` has the fields of ``TypedEdges``. ``listed_*``
has those of ``Listing``, unless the edges were an ``edge_index`` without weights or repeats.
If a model reads ``edge_attr``, ``featured_*`` has those of ``FeaturedEdges``.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.graph.adjacency import Topology
from gnn_limits.graph.features import Features
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.listing import FeaturedEdges, Form, Listing
from gnn_limits.graph.typed_edges import TypedEdges
from gnn_limits.primitives.sparse import Sparse

Arrays = dict[str, np.ndarray]
_CSR = "data", "indices", "indptr", "shape"


def graph_arrays(graph: Graph) -> Arrays:
    """The arrays from which ``graph_from_arrays`` makes the same graph."""
    arrays: Arrays = {}
    for name, matrix in {"edges": graph.topology.weights, "x": graph.features.as_matrix()}.items():
        if isinstance(matrix, np.ndarray):
            arrays[name] = matrix
        else:
            arrays |= {f"{name}_{part}": np.asarray(getattr(matrix, part)) for part in _CSR}
    if typed := graph.topology.typed:
        arrays |= {f"typed_{name}": part.numpy() for name, part in vars(typed).items()}
    if (listing := graph.topology.listing).form != Form.EDGE_INDEX or len(listing.weights):
        parts = {"form": listing.form.value, "repeats": listing.repeats, "weights": listing.weights}
        arrays |= {f"listed_{name}": np.asarray(part) for name, part in parts.items()}
    if featured := listing.featured:
        arrays |= {f"featured_{name}": part.numpy() for name, part in vars(featured).items()}
    return {name: _downcast(array) for name, array in arrays.items()}


def graph_from_arrays(arrays: Arrays, like: Tensor) -> Graph:
    """The checked graph, in the dtype and on the device of ``like``."""
    x = torch.from_numpy(arrays["x"]).to(like) if "x" in arrays else Sparse(_csr(arrays, "x"))
    typed = None
    if "typed_types" in arrays:
        parts = (torch.from_numpy(arrays[f"typed_{p}"]) for p in ("pairs", "weights", "types"))
        typed = TypedEdges.read(next(parts), next(parts), next(parts), x.shape[0])
    listing = Listing()
    if "listed_form" in arrays:
        repeats, weights = (torch.from_numpy(arrays[f"listed_{p}"]) for p in ("repeats", "weights"))
        listing = Listing(Form(int(arrays["listed_form"])), repeats.long(), weights.double())
    if "featured_features" in arrays:
        names = "pairs", "weights", "features"
        pairs, weights, features = (torch.from_numpy(arrays[f"featured_{p}"]) for p in names)
        featured = FeaturedEdges.read(pairs, weights, features, x.shape[0])
        listing = replace(listing, featured=featured)
    return Graph(Features(x, like), Topology(_csr(arrays, "edges"), typed=typed, listing=listing))


def _csr(arrays: Arrays, name: str) -> sp.csr_array:
    data, indices, starts, shape = (arrays[f"{name}_{part}"] for part in _CSR)
    matrix = sp.csr_array((data.astype(float), indices, starts), tuple(shape.tolist()))
    matrix.check_format()  # SciPy trusts stored indices
    return matrix


def _downcast(array: np.ndarray) -> np.ndarray:
    """The array as float32 or int32 if that keeps every value, and otherwise unchanged."""
    with np.errstate(over="ignore"):
        smaller = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
    return smaller if np.array_equal(smaller, array) else array
