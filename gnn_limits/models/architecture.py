"""One description of a network, read as a finite module or as its infinite-width kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from gnn_limits.engine.kernels import Kernels
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.engine.pair_kernel import PairKernel
from gnn_limits.graph.graph import Graph, Nodes, node_ids
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.graph.joining import Graphs, listed
from gnn_limits.graph.pair_set import PairSet, two_rows
from gnn_limits.layers.base import Build, Layer
from gnn_limits.layers.branches import Parallel
from gnn_limits.layers.sequence import LayerSequence
from gnn_limits.models.gaussianity import warn_unless_gaussian
from gnn_limits.models.network import Network
from gnn_limits.schema.matching import aligned, beside
from gnn_limits.schema.typed_graph import typed_graph

if TYPE_CHECKING:
    from torch_geometric.data import Data


class Architecture:
    """A frozen, width-free sequence of layers.

    ``a + b`` is the sum of two independent networks, whose kernels are the sums of theirs.

    Args:
        layers: Layers from ``gnn_limits.layers``, the input's first. At least one has weights.

    Example:
        >>> one_hop = gl.Architecture([Dense(), Activation("erf"), Aggregate("row"), Dense()])
        >>> both = (one_hop + gl.FCN()).kernels(data).ntk
        >>> torch.allclose(both, one_hop.kernels(data).ntk + gl.FCN().kernels(data).ntk)
        True
    """

    layers: LayerSequence

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._freeze(layers)

    def _freeze(self, layers: Sequence[Layer]) -> None:
        object.__setattr__(self, "layers", LayerSequence(layers))
        if not self.layers.has_weights:
            raise ValueError("An architecture needs a layer with weights. Add layers.Dense().")

    def __add__(self, other: Architecture) -> Architecture:
        if not isinstance(other, Architecture):
            return NotImplemented
        sides = (side.summands if isinstance(side, Sum) else [side] for side in (self, other))
        return Sum([summand for side in sides for summand in side])

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("An architecture is frozen. Make a new one.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Architecture) and self.layers == other.layers

    def __hash__(self) -> int:
        return hash(self.layers)

    def __repr__(self) -> str:
        return f"Architecture({list(self.layers)})"

    def kernels(
        self,
        data: Data,
        rows: Nodes = None,
        cols: Nodes = None,
        dtype: torch.dtype = torch.float64,
        *,
        kind: str | None = None,
        diag: bool = False,
        other: Data | None = None,
        max_memory: float | str | None = None,
        device: torch.device | str | None = None,
    ) -> Kernels:
        """The exact NNGP and NTK between two sets of nodes, from their receptive fields alone.

        Args:
            data: A graph with ``x`` (dense or sparse), ``edge_index`` and perhaps ``edge_weight``,
                or ``adj_t``, and ``edge_type``. It is taken as it is, directed or not. A
                ``HeteroData`` stands for its ``typed_graph``.
            rows: Node ids, which may repeat, or a boolean mask. All nodes by default.
            cols: The nodes of the columns, in the same forms. Also all nodes by default.
            dtype: ``torch.float32`` or ``torch.float64``.
            kind: ``"nngp"`` or ``"ntk"``, for that kernel only. The other is then ``None``.
            diag: Give each of ``rows`` with itself, as a vector.
            other: A second graph, in which ``cols`` lie. Its features must mean the same.
            max_memory: Working memory beside the result, in bytes or as text such as ``"2GB"``.
                By default, what the machine has free.
            device: Where to compute. By default, where ``data.x`` is.

        Returns:
            ``nngp`` and ``ntk``, each of shape ``(rows, cols)``, or ``(rows,)`` with ``diag``.
            If ``from_pyg`` samples them, they also have ``nngp_stderr``, ``ntk_stderr`` and
            ``spread``.

        Example:
            >>> gl.GCN().kernels(data, rows=[0, 1, 2], cols=[0, 33], kind="ntk").ntk.shape
            torch.Size([3, 2])
        """
        graph = Graph.read(data := typed_graph(data), dtype, device, used := self.layers.reads)
        row_ids = node_ids(rows, len(graph))
        if diag:
            same = cols is None or np.array_equal(row_ids, node_ids(cols, len(graph)))
            if other is not None or not same:
                raise ValueError("diag=True pairs each of rows with itself. Omit cols and other.")
            col_ids = None
        elif other is None:
            col_ids = node_ids(cols, len(graph))
        else:
            second = Graph.read(beside(data, other), dtype, graph.features.like.device, used)
            col_ids = len(graph) + node_ids(cols, len(second))
            graph = graph.beside(second)
        limit = LimitKernel(self.layers, graph, kind, max_memory)
        warn_unless_gaussian(self.layers, graph.features)
        return limit.with_errors(row_ids, col_ids)

    def graph_kernels(
        self,
        graphs: Graphs,
        others: Graphs | None = None,
        pooling: str = "sum",
        *,
        dtype: torch.dtype = torch.float64,
        kind: str | None = None,
        diag: bool = False,
        featureless: str = "degree",
        max_memory: float | str | None = None,
        device: torch.device | str | None = None,
    ) -> Kernels:
        """The exact NNGP and NTK between whole graphs, for a network whose outputs are pooled.

        Args:
            graphs: A list of ``Data``, a PyG data set or a ``Batch``.
            others: The graphs of the columns. By default the same ones.
            pooling: ``"sum"`` or ``"mean"`` over a graph's nodes. An architecture from
                ``from_pyg`` whose model pools keeps that model's own pooling.
            featureless: What graphs without ``x`` get: ``"degree"``, one-hot, or ``"constant"``.
            diag: Give each of ``graphs`` with itself, as a vector.
            dtype: As for ``kernels``. Likewise ``kind``, ``max_memory`` and ``device``.

        Returns:
            ``nngp`` and ``ntk``, each of shape ``(graphs, others)``.

        Example:
            >>> graphs = [data.subgraph(torch.arange(size)) for size in (5, 10, 20)]
            >>> gl.GIN().graph_kernels(graphs, pooling="mean").nngp.shape
            torch.Size([3, 3])
        """
        if diag and others is not None:
            raise ValueError("diag=True pairs each graph with itself. Omit others.")
        ours = listed(graphs, "graphs")
        theirs = [] if others is None else listed(others, "others")
        both = GraphSet.read(aligned(ours + theirs), featureless, dtype, device, self.layers.reads)
        rows, cols = np.split(np.arange(len(both)), [len(ours)])
        across = None if diag else cols if theirs else rows
        limit = LimitKernel(self.layers, both, kind, max_memory, pooling)
        warn_unless_gaussian(self.layers, both.union.features)
        return limit.with_errors(rows, across)

    def pair_kernels(
        self,
        data: Data,
        pairs: Any,
        others: Any = None,
        *,
        directed: bool = False,
        dtype: torch.dtype = torch.float64,
        kind: str | None = None,
        max_memory: float | str | None = None,
        device: torch.device | str | None = None,
    ) -> Kernels:
        """The exact NNGP and NTK between pairs of nodes, for this encoder under a product decoder.

        The decoder is a dense layer of variance 1 on ``z_a ⊙ z_b``, where the network has as many
        outputs ``z`` as it is wide. Each summand of ``a + b`` has its own decoder, and a last
        ``Scale`` comes after that.

        Args:
            data: As for ``kernels``. Likewise ``dtype``, ``kind``, ``max_memory`` and ``device``.
            pairs: Node ids of shape ``(2, pairs)``.
            others: The pairs of the columns. By default the same ones.
            directed: Add a decoder on ``u_a ⊙ v_b``, for two further groups of outputs.

        Returns:
            ``nngp`` and ``ntk``, each of shape ``(pairs, others)``.

        Example:
            >>> gl.GCN().pair_kernels(data, [[0, 1, 2], [33, 9, 5]]).ntk.shape
            torch.Size([3, 3])
        """
        graph = Graph.read(typed_graph(data), dtype, device, self.layers.reads)
        sides = [pairs, pairs if others is None else others]
        ours, theirs = (
            np.stack([node_ids(end, len(graph)) for end in two_rows(own)]) for own in sides
        )
        both = PairSet.of(graph, np.hstack([ours, theirs]), directed)
        warn_unless_gaussian(self.layers, graph.features)
        rows, cols = np.split(np.arange(len(both)), [ours.shape[1]])
        return PairKernel(self.layers, both, kind, max_memory).compute(rows, cols)[0]

    def network(
        self,
        in_channels: int,
        out_channels: int,
        width: int = 512,
        parameterization: str = "ntk",
        *,
        heads: int = 8,
        output_heads: int | None = None,
        concat: bool = False,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        batch_norm: bool = False,
        bias: bool = True,
        pooling: str | None = None,
    ) -> Network:
        """A freshly initialised finite network, called as ``net(x, edge_index, edge_weight)``.

        Layers that tell edges apart by their type also need ``edge_type=``.

        Args:
            in_channels: Features per node.
            out_channels: Outputs per node.
            width: Channels of each hidden layer, and of each attention head.
            parameterization: ``"ntk"``, whose limits ``kernels`` gives. Or ``"standard"``, which
                leaves the variances unused and starts from PyG's initialisation. Or ``"mup"``,
                which starts with the same NTK, and under SGD learns features at any width.
            heads: Heads of each attention layer.
            output_heads: Heads of an attention layer that makes the outputs, if not ``heads``.
            concat: Put hidden heads side by side instead of adding them up (``"standard"`` only).
            dropout: The rate after each hidden activation, and on attention scores.
            input_dropout: The rate on the features.
            batch_norm: Normalise over the nodes before each hidden activation, also in evaluation.
            bias: Whether layers have biases.
            pooling: ``"sum"`` or ``"mean"``, for one row of outputs per graph. The network then
                takes PyG's ``batch`` as its fourth argument.

        Returns:
            A module whose outputs have shape ``(nodes, out_channels)``.

        Example:
            >>> gl.GCN().network(34, 4, width=64)(data.x, data.edge_index).shape
            torch.Size([34, 4])
        """
        options = parameterization, heads, concat, dropout, bias, batch_norm, input_dropout
        build = Build(width, *options, output_heads)
        return Network(self.layers, in_channels, out_channels, build, pooling)


@dataclass(frozen=True)
class Sum(Architecture):
    """What ``a + b`` makes: one ``Parallel`` layer, with a branch for each of ``summands``."""

    summands: Sequence[Architecture]

    def __post_init__(self) -> None:
        object.__setattr__(self, "summands", tuple(self.summands))
        self._freeze([Parallel([summand.layers for summand in self.summands])])


@dataclass(frozen=True)
class Part(Architecture):
    """A summand of the default prior.

    Attributes:
        name: Its key in ``fitted_values["weights"]``.
        reads: What it draws on, in plain words. Several parts may draw on the same.
        steps: Its layers.
        share: Its share of the learnt sum's variance. ``steps`` is already scaled to that.
    """

    name: str
    reads: str
    steps: Sequence[Layer]
    share: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", tuple(self.steps))
        self._freeze(self.steps)


def summand_names(architecture: Architecture, count: int) -> list[str]:
    """The recipe of each of ``count`` summands, with its place where that does not tell it."""
    names = ["branch"] * count
    if isinstance(architecture, Sum) and len(architecture.summands) == count:
        names = [s.name if isinstance(s, Part) else type(s).__name__ for s in architecture.summands]
    return [name if names.count(name) == 1 else f"{name} {k}" for k, name in enumerate(names, 1)]
