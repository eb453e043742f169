"""The Numba loops behind the tuned CPU path. They take C-contiguous NumPy arrays.

Sparse products work on panels of ``WIDTH`` dense columns. A panel stays in cache while the sparse
matrix runs over it, and each of its rows is a few SIMD registers. Each panel is copied
before it is written, so the output may be the input.
"""

import functools
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import prange, types, uint64
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

Array = np.ndarray
WIDTH = 32
_PIECE = 64
_AHEAD = 16  # a panel's rows lie a page or more apart, which hardware prefetchers do not follow

# Only fused multiply-adds: full fast-math would let infinities and NaNs go unnoticed.
_jit = functools.partial(numba.njit, cache=True, fastmath={"contract"}, error_model="numpy")


def threads() -> int:
    """Give Numba as many threads as torch has, and return that number."""
    wanted = torch.get_num_threads()
    count = min(wanted, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(count)
    if torch.get_num_threads() != wanted:  # starting Numba's pool resets a shared OpenMP runtime
        torch.set_num_threads(wanted)
    return count


@intrinsic
def _prefetch(_: Any, array: Any, i: Any, j: Any) -> Any:
    """Ask for ``array[i, j]`` ahead of its use. An address outside the array does no harm."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind, int32 = signature.args[0], ir.IntType(32)
        view = context.make_array(kind)(context, builder, args[0])
        item = cgutils.get_item_pointer(context, builder, kind, view, args[1:])
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(item, cgutils.voidptr_t), *map(int32, (0, 3, 1))])

    return types.void(array, types.intp, types.intp), emit


@intrinsic
def _combine(_: Any, indices: Any, data: Any, start: Any, stop: Any, panel: Any, out: Any) -> Any:
    """``out[:] = Σ data[p] * panel[indices[p]]`` over ``start <= p < stop``.

    Written as a loop over one LLVM vector, the sum stays in registers. Numba's own vectoriser
    would store it after every term.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        ids, weights, rows, result = (
            context.make_array(signature.args[k])(context, builder, args[k]).data
            for k in (0, 1, 4, 5)
        )
        vector = ir.VectorType(context.get_data_type(data.dtype), WIDTH)
        zero, lanes = vector(None), ir.VectorType(ir.IntType(32), WIDTH)(None)
        rows, result = (builder.bitcast(p, vector.as_pointer()) for p in (rows, result))
        total = cgutils.alloca_once_value(builder, zero)
        with cgutils.for_range(builder, args[3], start=args[2]) as loop:
            node, weight = (builder.load(builder.gep(p, [loop.index])) for p in (ids, weights))
            weight = builder.insert_element(zero, weight, ir.IntType(32)(0))
            row = builder.load(builder.gep(rows, [node]), align=4)
            term = builder.fmul(
                builder.shuffle_vector(weight, zero, lanes), row, flags=["contract"]
            )
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        builder.store(builder.load(total), result, align=4)

    return types.void(indices, data, types.intp, types.intp, panel, out), emit


@_jit(parallel=True)
def mix_rows(
    indptr: Array, indices: Array, data: Array, dense: Array, out: Array, panels: Array
) -> None:
    """``out = sparse @ dense``. ``panels`` is scratch space, ``(threads, inputs, WIDTH)``."""
    inputs, columns = dense.shape
    line = 64 // dense.itemsize
    for worker in prange(len(panels)):
        panel, row = panels[worker], np.empty(WIDTH, dense.dtype)
        for start in range(worker * WIDTH, columns, len(panels) * WIDTH):
            first, width = uint64(start), uint64(min(WIDTH, columns - start))
            for s in range(inputs):
                for ahead in range(start, start + WIDTH + 1, line):
                    _prefetch(dense, s + _AHEAD, ahead)
                for k in range(width):
                    panel[s, k] = dense[s, first + k]
            for i in range(len(out)):
                for ahead in range(start, start + WIDTH + 1, line):
                    _prefetch(out, i + _AHEAD, ahead)
                _combine(indices, data, indptr[i], indptr[i + 1], panel, row)
                for k in range(width):
                    out[i, first + k] = row[k]


@_jit(parallel=True)
def mix_columns(
    indptr: Array, indices: Array, data: Array, dense: Array, out: Array, panels: Array
) -> None:
    """``out = dense @ sparse.T``. Panels are transposed through pieces that fit the L1 cache."""
    rows, inputs = dense.shape
    outputs = out.shape[1]
    for worker in prange(len(panels)):
        panel, piece = panels[worker], np.empty((_PIECE, WIDTH), dense.dtype)
        for start in range(worker * WIDTH, rows, len(panels) * WIDTH):
            first, height = uint64(start), uint64(min(WIDTH, rows - start))
            for left in range(0, inputs, _PIECE):
                for k in range(height):
                    for s in range(uint64(left), uint64(min(left + _PIECE, inputs))):
                        panel[s, k] = dense[first + k, s]
            for left in range(0, outputs, _PIECE):
                width = min(_PIECE, outputs - left)
                for j in range(left, left + width):
                    _combine(indices, data, indptr[j], indptr[j + 1], panel, piece[j - left])
                for k in range(height):
                    for n in range(uint64(width)):
                        out[first + k, uint64(left) + n] = piece[n, k]


@functools.cache
def arccos_series(dtype: np.dtype) -> tuple[np.floating, ...]:
    """``arccos(x) / (2π √(1 - x))`` on [0, 1] in powers of ``1 - x``, highest first.

    A call to libm's arccos would stop the loop from being vectorised. These degrees bring the
    polynomial down to the rounding error of ``dtype``.
    """
    degree = 9 if dtype == np.float32 else 19
    fit = Chebyshev.interpolate(
        lambda gap: np.arcsin(np.sqrt(gap / 2)) / (np.pi * np.sqrt(gap)), degree, domain=[0, 1]
    )
    return tuple(fit.convert(kind=Polynomial).coef[::-1].astype(dtype))


@_jit(inline="always")
def _arc(k: Any, scale: Any, least: Any, series: tuple[float, ...], real: Any) -> tuple[Any, Any]:
    """The two duals of the ReLU. ``duals.Rectifier`` has the formulas."""
    zero, one = real(0), real(1)
    gap = one - abs(k) / scale
    gap = gap if gap > least else zero  # also for the NaN of a zero variance
    square = gap * gap
    even, odd = zero, zero  # two chains of dependent steps, each half as long as one would be
    for coefficient in series:
        odd, even = even, odd * square + coefficient
    angle = np.sqrt(gap) * (odd * gap + even)
    both = real(0.5) - angle if k > zero else angle
    sine = np.sqrt(gap * (one + one - gap))
    return real(0.5 / np.pi) * scale * sine + both * k, both


@_jit(parallel=True)
def rectifier_duals(
    cov: Array,
    row_std: Array,
    col_std: Array,
    slope: float,
    snap: float,
    series: tuple[float, ...],
    value: Array,
    derivative: Array,
) -> None:
    """Both duals of the leaky ReLU in one pass."""
    real = cov.dtype.type
    linear, bent, least = real(slope), real((1 - slope) ** 2), real(snap)
    for i in prange(cov.shape[0]):
        std = row_std[i]
        for j in range(cov.shape[1]):
            k = cov[i, j]
            arc, both = _arc(k, std * col_std[j], least, series, real)
            value[i, j], derivative[i, j] = linear * k + bent * arc, linear + bent * both


@_jit(parallel=True)
def affine(nngp: Array, ntk: Array | None, coefficients: tuple[float, ...]) -> None:
    """``K = a K + b`` and ``Θ = c K + d Θ + e`` in place. If ``d`` is 0, ``Θ`` may be unset."""
    real = nngp.dtype.type
    a, b, c = real(coefficients[0]), real(coefficients[1]), real(coefficients[2])
    d, e = real(coefficients[3]), real(coefficients[4])
    for i in prange(nngp.shape[0]):
        if ntk is not None:
            for j in range(nngp.shape[1]):
                ntk[i, j] = c * nngp[i, j] + e + (d * ntk[i, j] if d else d)
        if a != 1 or b != 0:
            for j in range(nngp.shape[1]):
                nngp[i, j] = a * nngp[i, j] + b


@_jit(parallel=True)
def rectify(
    nngp: Array,
    ntk: Array | None,
    coefficients: tuple[float, ...],
    row_std: Array,
    col_std: Array,
    same: Array,
    shape: tuple[float, float],
    snap: float,
    series: tuple[float, ...],
) -> None:
    """``affine``, and then the rule of a rectifier, in one pass.

    Its duals are ``shape[0]`` times the identity's and ``shape[1]`` times the ReLU's. Column
    ``same[i]``, unless that is -1, is the node of row ``i``.
    """
    real = nngp.dtype.type
    a, b, c = real(coefficients[0]), real(coefficients[1]), real(coefficients[2])
    d, e = real(coefficients[3]), real(coefficients[4])
    linear, bent, least = real(shape[0]), real(shape[1]), real(snap)
    for i in prange(nngp.shape[0]):
        std, own, tangent = row_std[i], same[i], real(0)
        if ntk is not None and own >= 0:
            tangent = c * nngp[i, own] + e + (d * ntk[i, own] if d else d)
        for j in range(nngp.shape[1]):
            raw = nngp[i, j]
            k = a * raw + b
            arc, both = _arc(k, std * col_std[j], least, series, real)
            nngp[i, j] = linear * k + bent * arc
            if ntk is not None:
                ntk[i, j] = (c * raw + e + (d * ntk[i, j] if d else d)) * (linear + bent * both)
        if own >= 0:
            slope = linear + bent / 2 if std > 0 else linear
            nngp[i, own] = slope * std * std
            if ntk is not None:
                ntk[i, own] = slope * tangent
