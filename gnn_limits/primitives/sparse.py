"""Products of a constant sparse matrix with dense tensors."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import pad

from gnn_limits.primitives import compiled
from gnn_limits.primitives.compiler import threads
from gnn_limits.primitives.dispatch import (
    can_compile,
    empty,
    needs_grad,
    outside_transforms,
    refuse_mps,
)
from gnn_limits.primitives.row_tiles import even_slices

_IN_PLACE_SHARE = 0.75  # of its input's length, from which a product may keep that memory
_NARROWEST_PANEL = 16  # columns that are worth padding to a panel
_WALKED_ENTRIES = 2**23  # of a batch of walks
_CACHED_ROWS = 4096  # up to which a panel that is copied out of a wide batch stays in cache


class Sparse:
    """A CSR matrix that multiplies tensors of any float type, on any device, under autograd."""

    def __init__(self, matrix: sp.sparray) -> None:
        self.csr = csr = sp.csr_array(matrix)
        if max(csr.nnz, *csr.shape) < 2**31:  # as the compiled loops take them, and smaller
            csr.indices, csr.indptr = sp.safely_cast_index_arrays(csr)
        self.shape: tuple[int, int] = self.csr.shape
        self._tensors: dict[Any, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"csr": self.csr, "shape": self.shape, "_tensors": {}}

    @property
    def is_learnt(self) -> bool:
        """Whether autograd is recording what happens to the matrix's own values."""
        return False

    def rearranged(self, move: Callable[[sp.csr_array], sp.sparray]) -> Sparse:
        """What ``move`` makes of this matrix. It may pick and move entries, but not change them."""
        return Sparse(move(self.csr))

    @cached_property
    def T(self) -> Sparse:
        return self.rearranged(lambda matrix: matrix.T)

    def tensor(self, like: Tensor) -> Tensor:
        """This matrix with the dtype and device of ``like``: CSR, unless it is mostly filled."""
        key = like.dtype, like.device
        if key not in self._tensors:
            if not self.is_filled:  # a filled matrix goes as a dense one, which MPS can multiply
                refuse_mps(like.device)
            with torch.inference_mode(False):
                filled = torch.from_numpy(self.csr.toarray()) if self.is_filled else None
                matrix = csr_tensor(self.csr) if filled is None else filled
                self._tensors[key] = matrix.to(like.device, like.dtype)
        return self._tensors[key]

    @property
    def is_filled(self) -> bool:
        return 4 * self.csr.nnz > self.shape[0] * self.shape[1]

    def _arrays(self, dtype: np.dtype) -> tuple[np.ndarray, ...]:
        if dtype not in self._tensors:
            parts = self.csr.indptr, self.csr.indices, self.csr.data
            types: Any = np.int64, np.int32, dtype
            self._tensors[dtype] = tuple(
                np.asarray(*pair) for pair in zip(parts, types, strict=True)
            )
        return self._tensors[dtype]

    def times(self, matrix: sp.csr_array) -> sp.csr_array:
        """The product with another sparse matrix, in the dtype of that one."""
        return self.csr.astype(matrix.dtype, copy=False) @ matrix

    def entries(self, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Row, column and value of each stored entry, in the order of the rows."""
        if (key := ("entries", like.dtype, like.device)) in self._tensors:
            return self._tensors[key]
        coo = self.csr.tocoo()
        with torch.inference_mode(False), outside_transforms():
            row, col = (torch.as_tensor(ids).to(like.device, torch.long) for ids in coo.coords)
            entries = row, col, torch.as_tensor(coo.data).to(like.device, like.dtype)
        # On the host they are quick to make again, and large to keep.
        return entries if like.is_cpu else self._tensors.setdefault(key, entries)

    def __matmul__(self, dense: Tensor) -> Tensor:
        return _Product.apply(self, dense, 0)

    def transposed_times(self, dense: Tensor) -> Tensor:
        """``self.T @ dense``."""
        return self.T @ dense

    def mix(
        self, dense: Tensor, axis: int, overwrite: bool = False, symmetric: bool = False
    ) -> Tensor:
        """``self @ dense`` for axis 0, ``dense @ self.T`` for axis 1.

        With ``overwrite``, the caller has no further use for ``dense``. With ``symmetric``, it
        knows that the result is.
        """
        if needs_grad(dense):
            return _Product.apply(self, dense, axis)
        is_panel = axis == 0 and _NARROWEST_PANEL <= dense.shape[1] <= compiled.WIDTH
        if is_panel and can_compile(dense) and not self.is_filled:
            return self._mix_panel(dense.detach())
        # The other loops copy all of dense into panels, at least one for each thread.
        wasteful = dense.shape[1 - axis] < 2 * compiled.WIDTH or 2 * self.csr.nnz < self.shape[1]
        if not can_compile(dense) or wasteful or self.is_filled:
            matrix = self.tensor(dense)
            if axis == 1 and self.is_filled:
                return dense @ matrix.T
            return matrix @ dense if axis == 0 else (matrix @ dense.T.contiguous()).T
        return self.compiled_mix(dense, axis, self.shape[0], overwrite, symmetric)

    def _mix_panel(self, dense: Tensor) -> Tensor:
        """``self @ dense``, for no more columns than a panel has."""
        lacking = compiled.WIDTH - dense.shape[1]
        panel = (pad(dense, (0, lacking)) if lacking else dense).contiguous().numpy()
        out = empty((self.shape[0], compiled.WIDTH), dense)
        compiled.mix_panel(threads(), *self._arrays(panel.dtype), panel, out.numpy())
        return out[:, : dense.shape[1]] if lacking else out  # autograd lets no view be changed

    def compiled_mix(
        self, dense: Tensor, axis: int, outputs: int, overwrite: bool, symmetric: bool
    ) -> Tensor:
        """``mix`` by the compiled loops, for the last ``outputs`` rows of this matrix.

        It must have a column for each input, and then one for each of its earlier rows.
        """
        assert self.shape[1] == dense.shape[axis] + self.shape[0] - outputs
        dense = dense.detach().contiguous()
        shape = (outputs, dense.shape[1]) if axis == 0 else (len(dense), outputs)
        is_in_place = (
            overwrite and _IN_PLACE_SHARE * dense.shape[axis] <= outputs <= dense.shape[axis]
        )
        source, workers = dense.numpy(), threads()
        out = source[: shape[0]] if is_in_place else empty(shape, dense).numpy()
        panels = empty((workers, self.shape[1], compiled.WIDTH), dense)
        arrays = *self._arrays(source.dtype), source, out, panels.numpy()
        if axis == 0:
            compiled.mix_rows(workers, *arrays)
            return torch.from_numpy(out)
        compiled.mix_columns(workers, *arrays, outputs, symmetric)
        if out.shape != shape:
            compiled.narrow(out.ravel(), out.shape[1], outputs, symmetric)
            out = out.ravel()[: math.prod(shape)].reshape(shape)
        if symmetric:
            compiled.mirror(workers, out)
        return torch.from_numpy(out)

    def mix_moments(self, first: Tensor, second: Tensor | None = None) -> Tensor:
        """Its products with ``first``, ``first²``, and any ``second`` and ``first ⊙ second``.

        It has a compiled form only.
        """
        out = empty((2 if second is None else 4, self.shape[0], first.shape[1]), first)
        dense = first.numpy(), None if second is None else second.numpy()
        compiled.mix_moments(threads(), *self._arrays(dense[0].dtype), *dense, out.numpy())
        return out


class _Product(torch.autograd.Function):
    """``Sparse.mix`` for autograd and ``torch.func``, which cannot see through a CSR tensor."""

    @staticmethod
    def forward(sparse: Sparse, dense: Tensor, axis: int) -> Tensor:
        return sparse.mix(dense.detach(), axis).contiguous()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Sparse, Tensor, int], output: Tensor) -> None:
        ctx.sparse, _, ctx.axis = inputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None]:
        return None, _Product.apply(ctx.sparse.T, grad, ctx.axis), None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return _Product.apply(ctx.sparse, tangents[1], ctx.axis)

    @staticmethod
    def vmap(
        info: Any, in_dims: tuple[Any, ...], sparse: Sparse, dense: Tensor, axis: int
    ) -> tuple[Tensor, int]:
        dense = dense.movedim(in_dims[1], 2).movedim(axis, 0)
        out = _Product.apply(sparse, dense.flatten(1), 0).unflatten(1, dense.shape[1:])
        return out.movedim(0, axis), 2


def walk_batches(count: int, rows: int, like: Tensor) -> list[slice]:
    """Batches of ``count`` dense columns, of up to so many ``rows``, for many products in turn.

    On a large graph a batch is one panel, which no product has to copy.
    """
    most = max(_WALKED_ENTRIES // rows, 1)
    if rows <= _CACHED_ROWS or most < compiled.WIDTH or not can_compile(like):
        return even_slices(count, most)
    starts = range(0, count, compiled.WIDTH)
    return [slice(start, min(start + compiled.WIDTH, count)) for start in starts]


def sandwich(matrix: Tensor, left: Sparse, right: Sparse, overwrite: bool = False) -> Tensor:
    """``left @ matrix @ right.T``, in the order that leaves the smaller intermediate.

    If ``left`` and ``right`` are one object, ``matrix`` must be symmetric.
    """
    if left.shape[0] * right.shape[1] <= left.shape[1] * right.shape[0]:
        return right.mix(left.mix(matrix, 0, overwrite), 1, True, symmetric=left is right)
    return left.mix(right.mix(matrix, 1, overwrite), 0, overwrite=True)


def symmetric_product(dense: Tensor, matrices: Sequence[Sparse]) -> Tensor:
    """``dense @ M₁ᵀ @ M₂ᵀ ⋯``, which is known to be symmetric. It may overwrite ``dense``."""
    if not can_compile(dense) or any(type(m) is not Sparse or m.is_filled for m in matrices):
        for matrix in matrices:
            dense = matrix.mix(dense, 1, overwrite=True)
        return dense.contiguous()
    # As blocks of one matrix, each reads the results of the one before while they are in cache.
    starts = np.cumsum([0, *(matrix.shape[1] for matrix in matrices)]).tolist()
    blocks = [
        sp.csr_array((m.csr.data, m.csr.indices + start, m.csr.indptr), (m.shape[0], starts[-1]))
        for m, start in zip(matrices, starts, strict=False)
    ]
    return Sparse(sp.vstack(blocks)).compiled_mix(dense, 1, len(dense), True, symmetric=True)


def corner(matrix: Tensor, left: Sparse, right: Sparse) -> Tensor:
    """The part of ``matrix`` on the nodes that ``sandwich`` would give it for."""
    return matrix[: left.shape[0], : right.shape[0]]


def widened(matrix: sp.csr_array, columns: int) -> sp.csr_array:
    """``matrix`` with empty columns appended."""
    return sp.csr_array((matrix.data, matrix.indices, matrix.indptr), (matrix.shape[0], columns))


def csr_tensor(matrix: sp.csr_array) -> Tensor:
    """A SciPy CSR matrix as a torch one."""
    matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
    starts, columns, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        warnings.filterwarnings("ignore", "Sparse invariant checks")  # torch 2.11 ignores the False
        return torch.sparse_csr_tensor(
            starts, columns, values, matrix.shape, check_invariants=False
        )
