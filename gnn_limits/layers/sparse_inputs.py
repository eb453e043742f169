"""Inputs whose kernels are products, and kernels that fade with time, as sparse features.

``Crossed`` and ``Periods`` have vast numbers of empty columns, and go inside ``Packed``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from gnn_limits.graph.features import Features
from gnn_limits.graph.graph import Graph
from gnn_limits.layers.inputs import Columns, Input
from gnn_limits.primitives.sparse import Sparse

_STAGGERED, _MOST_PERIODS = 8, 2**24


@dataclass(frozen=True)
class Packed(Input):
    """``source`` without its empty columns, and with each row scaled so that ``K_ii`` is 1 or 0.

    The limit holds on any graph, and a finite network on one with ``count`` such columns.
    """

    source: Input
    count: int = 1

    @classmethod
    def on(cls, graph: Graph, source: Input) -> "Packed":
        return replace(packed := cls(source), count=packed.features(graph).width)

    @property
    def width(self) -> int:
        return self.count

    def features(self, graph: Graph) -> Features:
        rows = _matrix(self.source, graph)
        used, columns = np.unique(rows.indices, return_inverse=True)
        packed = sp.csr_array((rows.data, columns, rows.indptr), (len(graph), max(len(used), 1)))
        squares = packed.power(2).sum(1)
        gains = np.sqrt(self.count / np.where(squares > 0, squares, np.inf))
        return Features(Sparse(sp.diags_array(gains) @ packed), graph.features.like)


@dataclass(frozen=True)
class Crossed(Input):
    """Each feature of ``left`` times each of ``right``, so that their kernels are multiplied."""

    left: Input
    right: Input

    @property
    def width(self) -> int:
        return self.left.width * self.right.width

    def features(self, graph: Graph) -> Features:
        left, right = _matrix(self.left, graph), _matrix(self.right, graph)
        each = right[np.repeat(np.arange(len(graph)), np.diff(left.indptr))]  # for left's entries
        counts = np.diff(each.indptr)
        columns = np.repeat(left.indices.astype(np.int64), counts) * right.shape[1] + each.indices
        parts = np.repeat(left.data, counts) * each.data, columns, each.indptr[left.indptr]
        shape = len(graph), left.shape[1] * right.shape[1]
        return Features(Sparse(sp.csr_array(parts, shape)), graph.features.like)


@dataclass(frozen=True)
class Periods(Input):
    """In which period of this ``length`` a ``column`` of ``x`` lies, on 8 staggered calendars.

    The kernel falls in 8 steps from 1 at equal times to 0 at times that are a ``length`` apart.
    """

    column: int
    length: float

    @property
    def width(self) -> int:
        return _STAGGERED * _MOST_PERIODS

    @property
    def columns_of_x(self) -> Sequence[int]:
        return [self.column]

    def features(self, graph: Graph) -> Features:
        times = Columns([self.column]).features(graph).dense().double().numpy(force=True)
        calendars = np.arange(_STAGGERED)
        periods = np.floor(times / self.length + calendars / _STAGGERED) % _MOST_PERIODS
        columns = (calendars * _MOST_PERIODS + periods.astype(np.int64)).ravel()
        values = np.full(len(columns), _MOST_PERIODS**0.5)
        parts = values, columns, np.arange(len(graph) + 1) * _STAGGERED
        return Features(Sparse(sp.csr_array(parts, (len(graph), self.width))), graph.features.like)


def _matrix(source: Input, graph: Graph) -> sp.csr_array:
    return source.features(graph).stored_sparse()


SPARSE_INPUTS = Packed, Crossed, Periods
