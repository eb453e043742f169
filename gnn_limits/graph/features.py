"""Node features under any number of aggregations, multiplied out only where they are needed."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.primitives.dispatch import empty, needs_grad
from gnn_limits.primitives.sparse import Sparse, csr_tensor, symmetric_product, walk_batches

_SPARSE_BELOW = 0.2  # share of non-zeros under which sparse products beat dense ones
_BATCH_ENTRIES = 2**22
_MOST_DENSE_ENTRIES = 2**25
SPARSE_HOPS = 3  # the most aggregations under which sparse features are multiplied out as such
_STAYS_SPARSE_BELOW = 0.02  # share of non-zeros under which a product of two sparse matrices wins
_SPARSE_PRODUCT_COST = 20  # of one multiplication in it, in entries of a dense matrix
_NEARLY = 1.1  # the most rows or columns of X for each row of F, if X is to be made dense


class Span(NamedTuple):
    """Some nodes' rows of ``X``, their columns that are no words of a text, and those that are."""

    rows: slice
    plain: range
    text: range

    @classmethod
    def whole(cls, width: int, text: int = 0) -> Span:
        """All rows and columns, of which the last so many are words."""
        return cls(slice(None), range(width - text), range(width - text, width))


@dataclass(frozen=True, eq=False)
class Features:
    """The matrix ``F = A_k ⋯ A_1 X``.

    Attributes:
        x: ``X``, shape ``(n, d)``.
        like: A tensor with the dtype and device of the results.
        matrices: ``A_1`` to ``A_k``.
        lazy: Whether a dense layer multiplies ``X`` by its weights first, and then aggregates.
    """

    x: Tensor | Sparse
    like: Tensor
    matrices: tuple[Sparse, ...] = ()
    lazy: bool = True

    def __post_init__(self) -> None:
        # Sparse features are multiplied out by SciPy, which passes no gradient to the matrices.
        if isinstance(self.x, Sparse) and any(matrix.is_learnt for matrix in self.matrices):
            object.__setattr__(self, "x", Features(self.x, self.like).dense())

    @classmethod
    def read(cls, x: Tensor | None, like: Tensor) -> Features:
        """Check a user's feature matrix, and store it sparse if it is mostly zeros."""
        x = checked_features(x)
        if needs_grad(x):
            return cls(x.to_dense().to(like), like)
        if x.layout != torch.strided:
            entries = x.detach().cpu().to_sparse_coo().coalesce()
            values, (row, col) = entries.values().double().numpy(), entries.indices().numpy()
            return cls(Sparse(sp.csr_array((values, (row, col)), shape=x.shape)), like)
        if x.is_cpu and not x.requires_grad and x.dtype != torch.bfloat16:
            array = x.numpy()
            if np.count_nonzero(present := array != 0) < _SPARSE_BELOW * array.size:
                flat = np.flatnonzero(present)
                starts = np.searchsorted(flat, np.arange(len(x) + 1) * x.shape[1])
                parts = array.ravel()[flat].astype(float), flat % x.shape[1], starts
                return cls(Sparse(sp.csr_array(parts, shape=x.shape)), like)
        return cls(x.to(like), like)

    @property
    def width(self) -> int:
        return self.x.shape[1]

    def to(self, device: torch.device) -> Features:
        x = self.x if isinstance(self.x, Sparse) else self.x.to(device)
        return replace(self, x=x, like=self.like.to(device))

    def as_matrix(self) -> np.ndarray | sp.csr_array:
        """``X`` for NumPy or SciPy, dense or sparse as it is stored."""
        return self.x.csr if isinstance(self.x, Sparse) else self.x.numpy(force=True)

    def stored_sparse(self) -> sp.csr_array:
        """``X`` as a SciPy matrix."""
        x = self.x
        return x.csr if isinstance(x, Sparse) else sp.csr_array(x.detach().double().cpu().numpy())

    def unit_rows(self) -> Features:
        """``X`` with each row scaled to a mean square of 1. A row of zeros stays."""
        power = self.squared_norms() / self.width
        x, scale = self.x, power.where(power > 0, torch.inf).rsqrt()[:, None]
        x = Sparse(x.csr * scale.cpu().numpy()) if isinstance(x, Sparse) else x * scale
        return Features(x, self.like)

    def aggregated(self, adjacency: Sparse) -> Features:
        return replace(self, matrices=(*self.matrices, adjacency))

    def __matmul__(self, weight: Tensor) -> Tensor:
        """``F @ weight``, aggregating after the product, when there are fewer columns."""
        out = self.x @ weight
        for matrix in self.matrices:
            out = matrix @ out
        return out

    def transposed_times(self, dense: Tensor) -> Tensor:
        """``Fᵀ @ dense``."""
        for matrix in reversed((self.x, *self.matrices)):
            dense = (
                matrix.transposed_times(dense) if isinstance(matrix, Sparse) else matrix.T @ dense
            )
        return dense

    def dense(self) -> Tensor:
        """``F`` as a tensor."""
        if isinstance(self.x, Sparse):
            return torch.from_numpy(self._sparse().toarray()).to(self.like)
        out = self.x
        for matrix in self.matrices:
            out = matrix @ out
        return out

    @cached_property
    def _multiplied(self) -> sp.csr_array:
        return self._sparse()

    def _sparse(self) -> sp.csr_array:
        assert isinstance(self.x, Sparse)
        out = self.x.csr.astype(np.float64 if self.like.dtype == torch.float64 else np.float32)
        for matrix in self.matrices:
            out = matrix.times(out)
        return out

    @property
    def _fills_in(self) -> bool:
        """Whether a sparse ``X`` is aggregated so often that the products would not stay sparse."""
        plain = sum(type(matrix) is Sparse for matrix in self.matrices)
        return isinstance(self.x, Sparse) and plain == len(self.matrices) > SPARSE_HOPS

    def _batches_from_outputs(self) -> Iterator[Tensor]:
        """``Fᵀ`` in batches of columns, multiplied out from the last aggregation back to ``X``.

        The cost then grows with the rows of ``F``, and not with the nodes that they reach.
        """
        assert isinstance(self.x, Sparse)
        for batch in walk_batches(len(self), max(self.x.shape), self.like):
            rows, earlier = self.matrices[-1].csr[batch], [self.x, *self.matrices[:-1]]
            while earlier and rows.nnz < _STAYS_SPARSE_BELOW * math.prod(rows.shape):
                rows = rows @ earlier.pop().csr
            columns = _as_columns(rows, self.like)
            for matrix in reversed(earlier):
                columns = matrix.T.mix(columns, 0, overwrite=True)
            yield columns

    def _aggregated_times(self, dense: Tensor, axis: int) -> Tensor:
        """``F @ dense`` for axis 0, and ``dense @ Fᵀ`` for axis 1. It may overwrite ``dense``."""
        assert isinstance(self.x, Sparse)
        for factor in (self.x, *self.matrices):
            dense = factor.mix(dense, axis, overwrite=True)
        return dense

    def squared_norms(self) -> Tensor:
        """The diagonal of ``F Fᵀ``."""
        if self._fills_in:
            return torch.cat([batch.square_().sum(0) for batch in self._batches_from_outputs()])
        if isinstance(self.x, Sparse):
            rows = self._sparse()
            rows.data **= 2  # ``power`` would sort the entries first
            return torch.from_numpy(rows.sum(axis=1)).to(self.like)
        return torch.cat([rows.square().sum(1) for rows in self.dense().split(self.batch_rows)])

    @property
    def batch_rows(self) -> int:
        """How many rows of ``F`` can be multiplied out at once in little memory."""
        return max(_BATCH_ENTRIES // self.width, 1024)

    def __len__(self) -> int:
        return (self.matrices[-1] if self.matrices else self.x).shape[0]

    def gram(self, other: Features) -> Tensor:
        """``F Gᵀ``. Both keep what they multiplied out, for the next block that they are in."""
        tall, short = (self, other) if len(self) >= len(other) else (other, self)
        if self is other and self._is_nearly_square:
            return self._own_gram()
        if short._fills_in:
            batches = [tall._aggregated_times(b, 0) for b in short._batches_from_outputs()]
            return torch.cat(batches, 1) if tall is self else torch.cat([b.T for b in batches])
        out = empty((len(self), len(other)), self.like)
        if (
            not isinstance(tall.x, Sparse)
            or tall.x.csr.nnz > _SPARSE_BELOW * len(tall) * self.width
        ):
            left, right = self._dense, other._dense.T
            return left @ right if needs_grad(left, right) else torch.mm(left, right, out=out)
        if self.width > 4 * (len(self) + len(other)) or tall._rarely_meets(short):
            product = self._multiplied @ other._multiplied.T
            return out.copy_(torch.from_numpy(product.toarray()))
        # Aggregated features fill in, so only the shorter side is multiplied out: A (X Gᵀ).
        step = max(out.numel(), _BATCH_ENTRIES) // max(tall.x.shape) or 1
        for start in range(0, len(short), step):
            rows, axis = short._multiplied[start : start + step], int(tall is not self)
            part = torch.from_numpy((rows if axis else rows.T).toarray(order="C")).to(self.like)
            part = tall._aggregated_times(part, axis)
            if step >= len(short):
                return part.contiguous()
            out.narrow(1 - axis, start, rows.shape[0]).copy_(part)
        return out

    def _rarely_meets(self, other: Features) -> bool:
        """Whether so few rows share a column that a sparse product beats making ``other`` dense."""
        if self.matrices or other.matrices:
            return False
        ours, theirs = self._column_counts, other._column_counts
        return bool(
            _SPARSE_PRODUCT_COST * (ours @ theirs) < len(other) * (self.width + ours.sum() / 4)
        )

    @cached_property
    def _column_counts(self) -> np.ndarray:
        return np.bincount(self.stored_sparse().indices, minlength=self.width)

    @property
    def _is_nearly_square(self) -> bool:
        """Whether ``X`` is sparse, and would take hardly more memory dense than ``F Fᵀ`` does."""
        return isinstance(self.x, Sparse) and max(self.x.shape) < _NEARLY * len(self)

    def _own_gram(self) -> Tensor:
        """``F Fᵀ = F Xᵀ A₁ᵀ ⋯`` for a sparse ``X``."""
        assert isinstance(self.x, Sparse)
        product = Features(self.x, self.like).dense()
        for matrix in self.matrices:
            product = matrix.mix(product, 0, overwrite=True)
        return symmetric_product(product, (self.x, *self.matrices))

    @cached_property
    def _dense(self) -> Tensor:
        return self.dense()


def _as_columns(rows: sp.csr_array, like: Tensor) -> Tensor:
    """The transpose of ``rows``, dense."""
    entries = rows.tocoo()
    row, col = (torch.from_numpy(ids).to(like.device, torch.long) for ids in entries.coords)
    values = torch.from_numpy(entries.data).to(like)
    return empty(rows.shape[::-1], like).zero_().index_put_((col, row), values, accumulate=True)


def feature_tensor(x: sp.sparray | np.ndarray) -> Tensor:
    """Float32 features: dense, as most PyG code expects, unless that would be very large."""
    if isinstance(x, np.ndarray):
        return torch.from_numpy(x).float()
    x = sp.csr_array(x, dtype=np.float32)
    if x.shape[0] * x.shape[1] <= _MOST_DENSE_ENTRIES:
        return torch.from_numpy(x.toarray())
    return csr_tensor(x).to_sparse_coo()


def checked_features(x: Tensor | None) -> Tensor:
    """``x`` if it is a finite matrix with a row per node."""
    if not isinstance(x, Tensor):
        raise ValueError(
            f"The node features x are {type(x).__name__}, not a tensor. For a graph without "
            "features, use torch.eye(n) or torch.ones(n, 1)."
        )
    if x.ndim != 2 or 0 in x.shape:
        raise ValueError(
            f"x has shape {tuple(x.shape)}. Give it a row per node and a column per feature, at "
            "least one of each."
        )
    values = x.detach()
    if x.layout != torch.strided:
        values = values.to_sparse_coo().coalesce().values()
    if not values.sum().isfinite() and not values.isfinite().all():
        entries = x.detach().to_sparse_coo().coalesce()
        first = int((~entries.values().isfinite()).nonzero()[0])
        node, feature = entries.indices()[:, first].tolist()
        raise ValueError(
            f"x holds {float(entries.values()[first])} at node {node}, feature {feature}. "
            "Fill in or remove the values that are not finite."
        )
    return x
