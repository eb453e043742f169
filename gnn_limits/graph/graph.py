"""A user's graph, checked once and ready for any number of kernel requests."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.graph.adjacency import Topology
from gnn_limits.graph.features import Features
from gnn_limits.graph.pyg import edge_features, form_of, read_typed_edges, warn_of_category_codes
from gnn_limits.primitives.dispatch import needs_grad, refuse_mps
from gnn_limits.primitives.sparse import Sparse

if TYPE_CHECKING:
    from torch_geometric.data import Data

Nodes = Tensor | np.ndarray | Sequence[int] | slice | int | None


class Source(Protocol):
    """Makes further features from a graph. Equal sources make equal ones."""

    def features(self, graph: Graph) -> Features:
        """A row for each node."""


@dataclass(frozen=True, eq=False)
class Graph:
    features: Features
    topology: Topology
    _derived: dict[Source, Features] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def read(
        cls,
        data: Data,
        dtype: torch.dtype = torch.float64,
        device: torch.device | str | None = None,
        used: Collection[str] = (),
    ) -> Graph:
        """The checked features and edges, which later changes to ``data`` do not reach.

        The edges' types and features are kept if they are ``used``, and else get a warning.
        """
        edge_index, edge_weight, edge_type = read_typed_edges(data, used)
        if dtype not in (torch.float32, torch.float64):
            raise ValueError(f"dtype must be torch.float32 or torch.float64, not {dtype!r}.")
        warn_of_category_codes(data.x, used)
        device = checked_device(device or getattr(data.x, "device", "cpu"))
        features = Features.read(data.x, torch.empty(0, dtype=dtype, device=device))
        if isinstance(features.x, Tensor) and features.x is data.x:
            features = Features(features.x.clone(), features.like)
        nodes = features.x.shape[0]
        if data.num_nodes != nodes:
            raise ValueError(
                f"The graph has {data.num_nodes} nodes, but x has {nodes} rows. Give every node a "
                "row of features."
            )
        edge_attr = edge_features(data) if "edge_attr" in used else None
        topology = Topology.read(
            edge_index, edge_weight, nodes, edge_type, form_of(data), edge_attr
        )
        return cls(features, topology)

    def __len__(self) -> int:
        return self.features.x.shape[0]

    @property
    def is_learnt(self) -> bool:
        """Whether autograd is recording what happens to its features or edge weights."""
        return needs_grad(self.features.x, self.topology.learnt)

    def derived(self, source: Source | None) -> Features:
        """The features that ``source`` derives, cached. Without a source, the graph's own."""
        if source is not None and source not in self._derived:
            self._derived[source] = source.features(self)
        return self.features if source is None else self._derived[source]

    def forget_derived(self) -> None:
        """Free what ``derived`` has cached."""
        self._derived.clear()

    def to(self, device: torch.device) -> Graph:
        moved = self.features.like.device != device
        return Graph(self.features.to(device), self.topology) if moved else self

    def as_float32(self) -> Graph:
        """The same graph in float32."""
        x, like = self.features.x, self.features.like.float()
        return Graph(Features(x if isinstance(x, Sparse) else x.float(), like), self.topology)

    def unit_features(self) -> Graph:
        """The same graph, with each node's features scaled to a mean square of 1."""
        return Graph(self.features.unit_rows(), self.topology)

    def both_ways(self) -> Graph:
        """The same graph, for layers that follow edges in both directions."""
        topology = self.topology.both_ways()
        return self if topology is self.topology else Graph(self.features, topology)

    def without_edges(self) -> Graph:
        return Graph(self.features, Topology.read(None, None, len(self)))

    def fingerprint(self) -> str:
        """A hash of features and edges that does not depend on how they are stored or ordered."""
        listed = self.topology.typed, self.topology.listing.featured
        codes = (edges.codes(len(self)) for edges in listed if edges)
        return fingerprint(self.features.as_matrix(), self.topology.weights, *codes)

    def check_same_features(self, other: Graph) -> None:
        """Refuse a graph whose features cannot stand for these."""
        if (ours := self.features.width) != (theirs := other.features.width):
            raise ValueError(
                f"One graph has {ours} features and the other {theirs}. "
                "Give both the same features, in the same order."
            )

    def beside(self, other: Graph) -> Graph:
        """The disjoint union, in which the nodes of ``other`` follow those of this graph."""
        self.check_same_features(other)
        ours, theirs = self.features, other.features
        x: Tensor | Sparse
        is_slight = len(other) < len(self) and not needs_grad(theirs.x)
        if isinstance(ours.x, Sparse) and (isinstance(theirs.x, Sparse) or is_slight):
            x = Sparse(sp.vstack([ours.x.csr, theirs.stored_sparse()]))
        else:
            x = torch.cat([ours.dense(), theirs.dense().to(ours.like)])
        return Graph(Features(x, ours.like), self.topology.beside(other.topology))

    def with_readouts(self, batch: np.ndarray) -> Graph:
        """The graph with a readout node for each graph in ``batch``, to which all its nodes send.

        A readout node has features of 0 and sends to none, so the other nodes do not notice it.
        """
        members = sp.csr_array((np.ones(len(self)), (batch, np.arange(len(self)))))
        x, shape = self.features.x, (members.shape[0], self.features.width)
        if isinstance(x, Sparse):
            starts = np.pad(x.csr.indptr, (0, shape[0]), "edge")  # the entries are not copied
            x = Sparse(
                sp.csr_array((x.csr.data, x.csr.indices, starts), (len(starts) - 1, shape[1]))
            )
        else:
            x = torch.cat([x, x.new_zeros(shape)])
        return Graph(Features(x, self.features.like), self.topology.with_readouts(members))


def fingerprint(*matrices: np.ndarray | sp.sparray) -> str:
    """A hash of the matrices' values in float32, whether they are stored dense or sparse."""
    digest = hashlib.sha256()
    for matrix in matrices:
        digest.update(repr(tuple(map(int, matrix.shape))).encode())
        for start in range(0, matrix.shape[0], 2**16):
            rows = sp.csr_array(matrix[start : start + 2**16], dtype=np.float32, copy=True)
            rows.eliminate_zeros()
            rows.sort_indices()
            for part, dtype in ((rows.indptr, "<i8"), (rows.indices, "<i8"), (rows.data, "<f4")):
                digest.update(part.astype(dtype).tobytes())
    return digest.hexdigest()


def checked_device(name: torch.device | str) -> torch.device:
    """The device called ``name``, if this machine has it."""
    try:
        refuse_mps(torch.device(name))
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:  # a CPU build asserts that it has no CUDA
        raise ValueError(f"torch cannot use the device {str(name)!r} here. Use 'cpu'.") from error


def node_ids(nodes: Nodes, count: int) -> np.ndarray:
    """Int64 ids from ids, a boolean mask or a slice. ``None`` means every node."""
    if nodes is None or isinstance(nodes, slice):
        return np.ascontiguousarray(np.arange(count)[nodes or slice(None)])
    ids = np.atleast_1d(nodes.detach().cpu().numpy() if isinstance(nodes, Tensor) else nodes)
    if ids.ndim != 1:
        raise ValueError(f"Nodes have shape {ids.shape}. Give a flat list of ids, or one mask.")
    may_be_mask = ids.dtype.kind in "iu" and len(ids) == count and ids.max(initial=0) <= 1
    if ids.dtype == bool or (may_be_mask and ids.dtype == np.uint8):  # as torch reads them
        if len(ids) != count:
            raise ValueError(
                f"A mask has {len(ids)} entries, but the graph has {count} nodes. "
                "Give it one entry per node."
            )
        return np.flatnonzero(ids)
    if may_be_mask and count > 2 and ids.any():
        warnings.warn(
            f"These {count} values are read as the node ids 0 and 1. If they are a mask, pass it "
            "as bool.",
            stacklevel=1,
        )
    if ids.dtype.kind not in "iu" and len(ids):
        raise ValueError(
            f"Node ids must be integers, not {ids.dtype} values such as {ids[0]}. "
            "Pass an int64 tensor or a boolean mask."
        )
    if len(outside := ids[(ids < 0) | (ids >= count)]):
        raise IndexError(
            f"Node {outside[0]} was requested, but the graph has nodes 0 to {count - 1}. "
            "Pass the whole graph, test nodes included, and select from it by id."
        )
    return ids.astype(np.int64)
