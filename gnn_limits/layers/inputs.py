"""Layers that begin a branch with features of its own, which they derive from the graph.

They have no weights, so the finite network and its limit read the very same matrix. The default
prior is built from them.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import nn

from gnn_limits.engine.pair_kernel import PAIR_TABLE
from gnn_limits.graph.features import Features
from gnn_limits.graph.field import ReceptiveField
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.operators import AdjacencyPolynomial
from gnn_limits.graph.pyg import CODES, TYPES
from gnn_limits.graph.typed_edges import adjacency_and_type
from gnn_limits.layers.base import Build, Hidden, Layer
from gnn_limits.layers.signal import Signal
from gnn_limits.layers.stack import FieldModule
from gnn_limits.primitives.sparse import Sparse


@dataclass(frozen=True)
class Input(Layer):
    """Puts a matrix with a row for each node in the place of the node features."""

    def __post_init__(self) -> None:
        for field in fields(self):  # a stored description has lists, which cannot be hashed
            object.__setattr__(self, field.name, _as_tuples(getattr(self, field.name)))

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of its columns."""

    @property
    def columns_of_x(self) -> Sequence[int]:
        """The columns of ``x`` that it reads itself, and not by way of another input."""
        return ()

    @abstractmethod
    def features(self, graph: Graph) -> Features:
        """The matrix on ``graph``. ``Graph.derived`` keeps it."""

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        return _Read(self), self.width

    def lower(self, signal: Signal) -> Signal:
        return Signal.input(signal.program, self.width, source=self)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


class _Read(FieldModule):
    """The finite form of an ``Input``."""

    def __init__(self, source: Input) -> None:
        super().__init__()
        self.source, self.hops = source, 0

    def run(self, hidden: Hidden, field: ReceptiveField, hops: int) -> Hidden:
        rows = field.features(field.graph.derived(self.source), (), hops)
        return replace(rows, lazy=getattr(hidden, "lazy", True))

    def extra_repr(self) -> str:
        return type(self.source).__name__


@dataclass(frozen=True)
class Columns(Input):
    """The columns of ``x`` that have these ``indices``, as a dense table."""

    indices: Sequence[int]

    @property
    def width(self) -> int:
        return len(self.indices)

    @property
    def columns_of_x(self) -> Sequence[int]:
        return self.indices

    def features(self, graph: Graph) -> Features:
        x, chosen = graph.features.x, list(self.indices)
        if isinstance(x, torch.Tensor) and chosen == list(range(x.shape[1])):
            return graph.features
        table = Sparse(x.csr[:, chosen]) if isinstance(x, Sparse) else x[:, chosen]
        return Features(Features(table, graph.features.like).dense(), graph.features.like)


@dataclass(frozen=True)
class PairColumns(Columns):
    """``Columns`` of the features of pairs. A network that reads them needs no decoder."""

    @property
    def reads(self) -> frozenset[str]:
        return PAIR_TABLE


@dataclass(frozen=True)
class Words(Input):
    """``count`` columns of ``x`` from ``start`` on, as a sparse matrix. Those in ``without`` are 0.

    With ``unit``, each row is then scaled to a mean square of 1.
    """

    count: int
    without: Sequence[int] = ()
    unit: bool = False
    start: int = 0

    @property
    def width(self) -> int:
        return self.count

    @property
    def columns_of_x(self) -> Sequence[int]:
        return np.setdiff1d(self.start + np.arange(self.count), self.without).tolist()

    def features(self, graph: Graph) -> Features:
        words, kept = graph.features, np.array(self.columns_of_x, int)
        if not (isinstance(words.x, Sparse) and len(kept) == self.count == words.width):
            entries = np.ones(len(kept)), (kept, kept - self.start)
            picking = sp.csr_array(entries, (words.width, self.count))
            words = Features(Sparse(words.stored_sparse() @ picking), words.like)
        return words.unit_rows() if self.unit else words


@dataclass(frozen=True)
class OneHot(Input):
    """A column for each of so many ``nodes``, scaled so that ``K = I``.

    The limit holds on a graph of any size, and a finite network on one of this size.
    """

    nodes: int

    @property
    def width(self) -> int:
        return self.nodes

    def features(self, graph: Graph) -> Features:
        return Features(Sparse(self.nodes**0.5 * sp.eye_array(len(graph))), graph.features.like)


@dataclass(frozen=True)
class Categories(Input):
    """One ``column`` of ``x`` as one of ``count`` codes, one-hot. ``K`` is 1 between equal ones."""

    column: int
    count: int

    @property
    def width(self) -> int:
        return self.count

    @property
    def reads(self) -> frozenset[str]:
        return CODES

    @property
    def columns_of_x(self) -> Sequence[int]:
        return [self.column]

    def features(self, graph: Graph) -> Features:
        codes = np.full(1, -1)
        if self.column < graph.features.width:
            codes = Columns([self.column]).features(graph).dense()[:, 0].long().numpy(force=True)
        if not 0 <= codes.min() <= codes.max() < self.count:
            raise ValueError(
                f"The model embeds column {self.column} of x. Give that column, with codes from 0 "
                f"to {self.count - 1}."
            )
        one_hot = np.full(len(codes), self.count**0.5), codes, np.arange(len(codes) + 1)
        return Features(
            Sparse(sp.csr_array(one_hot, (len(codes), self.count))), graph.features.like
        )


@dataclass(frozen=True)
class LogDegree(Input):
    """``log(1 + d)``, for the number ``d`` of nodes that send to each one."""

    @property
    def width(self) -> int:
        return 1

    def features(self, graph: Graph) -> Features:
        degrees = torch.from_numpy(np.diff(graph.topology.weights.indptr)).to(graph.features.like)
        return Features(degrees.log1p()[:, None], graph.features.like)


@dataclass(frozen=True)
class Propagated(Input):
    """``P X`` for the matrix ``X`` of ``source``, and ``P = c₀ I + c₁ A + c₂ A² + …``.

    Unlike a ``Polynomial`` layer, it is multiplied out once for the whole graph, as a dense table.
    No later request then needs a receptive field.
    """

    source: Input
    coefficients: Sequence[float]
    adjacency: str = "sym"

    @property
    def width(self) -> int:
        return self.source.width

    def features(self, graph: Graph) -> Features:
        polynomial = AdjacencyPolynomial.powers(self.adjacency, self.coefficients)
        matrix = ReceptiveField(graph, np.arange(len(graph))).matrix(polynomial, 0)
        return Features(matrix @ self.source.features(graph).dense(), graph.features.like)


@dataclass(frozen=True)
class Neighbours(Input):
    """``A X`` for the matrix ``X`` of ``source``. Unlike ``Propagated``, it stays sparse."""

    source: Input
    adjacency: str = "mean"

    @property
    def width(self) -> int:
        return self.source.width

    @property
    def reads(self) -> frozenset[str]:
        return frozenset() if adjacency_and_type(self.adjacency)[1] is None else TYPES

    def features(self, graph: Graph) -> Features:
        matrix, rows = graph.topology.operator(self.adjacency), self.source.features(graph)
        x = Sparse(matrix.csr @ rows.x.csr) if isinstance(rows.x, Sparse) else matrix @ rows.x
        return Features(x, rows.like)


@dataclass(frozen=True)
class Along(Input):
    """What ``source`` makes of one relation in the graph.

    Attributes:
        edge_type: Only edges of this type count. With ``None``, all do.
        outgoing: Whether a node hears those that it sends to, and not those that send to it.
    """

    source: Input
    edge_type: int | None
    outgoing: bool

    @property
    def width(self) -> int:
        return self.source.width

    @property
    def reads(self) -> frozenset[str]:
        return frozenset() if self.edge_type is None else TYPES

    def features(self, graph: Graph) -> Features:
        edges = graph.topology.of_type(self.edge_type)
        edges = edges.reversed() if self.outgoing else edges
        return self.source.features(Graph(graph.features, edges))


@dataclass(frozen=True)
class Bounded(Input):
    """The columns of ``source``, each cut off at its entry in ``lows`` and in ``highs``."""

    source: Input
    lows: Sequence[float]
    highs: Sequence[float]

    @property
    def width(self) -> int:
        return self.source.width

    def features(self, graph: Graph) -> Features:
        table = self.source.features(graph).dense()
        bounded = table.clamp(table.new_tensor(self.lows), table.new_tensor(self.highs))
        return Features(bounded, graph.features.like)


@dataclass(frozen=True)
class Warped(Input):
    """``source``, with each of its ``columns`` sent through a piecewise linear map.

    A column's map takes its rising ``knots`` to its ``values``, and is constant beyond them.
    """

    source: Input
    columns: Sequence[int]
    knots: Sequence[Sequence[float]]
    values: Sequence[Sequence[float]]

    @property
    def width(self) -> int:
        return self.source.width

    def features(self, graph: Graph) -> Features:
        given = self.source.features(graph).dense()
        table = given.clone()
        for column, *points in zip(self.columns, self.knots, self.values, strict=True):
            knots, values = map(table.new_tensor, points)
            own = given[:, column].clamp(knots[0], knots[-1])
            right = torch.searchsorted(knots, own.detach()).clamp(1, len(knots) - 1)
            share = (own - knots[right - 1]) / (knots[right] - knots[right - 1]).clamp_min(1e-30)
            table[:, column] = values[right - 1].lerp(values[right], share)
        return Features(table, graph.features.like)


@dataclass(frozen=True)
class Standardised(Input):
    """The columns of all ``sources`` side by side, each less its centre and times its gain."""

    sources: Sequence[Input]
    centres: Sequence[float]
    gains: Sequence[float]

    @classmethod
    def on(cls, graph: Graph, *sources: Input, among: slice = slice(None)) -> "Standardised":
        """The input whose columns have mean 0 and variance 1 among some nodes, or else are 0."""
        tables = (source.features(graph).dense()[among] for source in sources)
        moments = [torch.std_mean(table, 0, correction=0) for table in tables]
        spreads, centres = map(torch.cat, zip(*moments, strict=True))
        varies = spreads > 100 * torch.finfo(spreads.dtype).eps * centres.abs()
        gains = spreads.reciprocal().where(varies, 0)
        return cls(sources, tuple(centres.tolist()), tuple(gains.tolist()))

    @property
    def width(self) -> int:
        return len(self.gains)

    def features(self, graph: Graph) -> Features:
        tables = [source.features(graph).dense() for source in self.sources]
        is_a_copy = len(tables) == 1 and isinstance(self.sources[0], Bounded | Warped)
        table = tables.pop() if is_a_copy else torch.cat(tables, 1)
        del tables
        table.sub_(table.new_tensor(self.centres)).mul_(table.new_tensor(self.gains))
        return Features(table, graph.features.like)


INPUTS = (
    Columns,
    PairColumns,
    Words,
    OneHot,
    Categories,
    LogDegree,
    Propagated,
    Neighbours,
    Along,
    Bounded,
    Warped,
    Standardised,
)
