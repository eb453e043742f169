"""The Numba loops of the sparse products. They take C-contiguous NumPy arrays.

Sparse products work on panels of ``WIDTH`` dense columns. A panel stays in cache while the sparse
matrix runs over it, and each of its rows is a few SIMD registers. Each panel is copied
before it is written, so the output may be the input.
"""

import numpy as np

from gnn_limits.primitives import simd
from gnn_limits.primitives.compiler import Array, jit, share_bounds, threaded
from gnn_limits.primitives.simd import SQUARE, WIDTH

_PIECE = 1024  # columns that are transposed at once: long enough runs for hardware prefetchers
_BAND = 256  # rows that are mirrored at once
_AHEAD = 24  # a panel's rows lie a page or more apart, which hardware prefetchers do not follow


@threaded
def mix_rows(
    worker: int,
    workers: int,
    indptr: Array,
    indices: Array,
    data: Array,
    dense: Array,
    out: Array,
    panels: Array,
) -> None:
    """``out = sparse @ dense``. ``panels`` is scratch space, ``(workers, inputs, WIDTH)``."""
    inputs, columns = dense.shape
    panel, row = panels[worker], np.empty((1, WIDTH), dense.dtype)
    # Panels side by side share cache lines, so each thread takes a run of them.
    for index in range(*share_bounds(worker, workers, -(-columns // WIDTH))):
        start = index * WIDTH
        if start + WIDTH <= columns:
            for s in range(inputs):
                simd.prefetch(dense, s + _AHEAD, start)
                simd.copy(dense, s, start, panel, s, 0)
            for i in range(len(out)):
                simd.prefetch(out, i + _AHEAD, start)
                simd.combine(indices, data, indptr[i], indptr[i + 1], panel, out, i, start)
            continue
        for s in range(inputs):
            for k in range(WIDTH):
                panel[s, k] = dense[s, start + k] if start + k < columns else 0
        for i in range(len(out)):
            simd.combine(indices, data, indptr[i], indptr[i + 1], panel, row, 0, 0)
            for k in range(columns - start):
                out[i, start + k] = row[0, k]


@threaded
def mix_panel(
    worker: int, workers: int, indptr: Array, indices: Array, data: Array, panel: Array, out: Array
) -> None:
    """``out = sparse @ panel``. The threads share one panel where it lies, so it is not ``out``."""
    fetched, last = 0, len(indices)
    for top in range(worker * _BAND, len(out), workers * _BAND):
        for i in range(top, min(top + _BAND, len(out))):
            start, stop = indptr[i], indptr[i + 1]
            if stop - start < _AHEAD:  # a longer row keeps the memory busy by itself
                for place in range(max(fetched, start), min(stop + _AHEAD // 2, last)):
                    simd.prefetch(panel, indices[place], 0)
                fetched = stop + _AHEAD // 2
            simd.combine(indices, data, start, stop, panel, out, i, 0)


@threaded
def mix_moments(
    worker: int,
    workers: int,
    indptr: Array,
    indices: Array,
    data: Array,
    first: Array,
    second: Array | None,
    out: Array,
) -> None:
    """``out`` is ``sparse`` times ``first``, ``first²``, ``second`` and ``first ⊙ second``.

    Without ``second`` it has the first two. The entrywise products are never stored.
    """
    for i in range(worker, out.shape[1], workers):
        for k in range(len(out)):
            out[k, i].fill(0)
        for place in range(indptr[i], indptr[i + 1]):
            weight, row = data[place], first[indices[place]]
            _add_moments(weight, row, row, out[0, i], out[1, i])
            if second is not None:
                _add_moments(weight, second[indices[place]], row, out[2, i], out[3, i])


@jit(inline="always")
def _add_moments(weight: float, row: Array, factor: Array, sums: Array, products: Array) -> None:
    for j in range(len(row)):
        term = weight * row[j]
        sums[j] += term
        products[j] += term * factor[j]


@jit(inline="always")
def _turn(
    source: Array,
    top: int,
    left: int,
    target: Array,
    down: int,
    across: int,
    height: int,
    width: int,
) -> None:
    """Copy a rectangle of ``source`` into ``target``, transposed."""
    rows, columns = height - height % SQUARE, width - width % SQUARE
    for i in range(0, rows, SQUARE):
        for j in range(0, columns, SQUARE):
            simd.transpose(source, top + i, left + j, target, down + j, across + i)
    if rows < height or columns < width:
        for i in range(height):
            for j in range(columns if i < rows else 0, width):
                target[down + j, across + i] = source[top + i, left + j]


@threaded
def mix_columns(
    worker: int,
    workers: int,
    indptr: Array,
    indices: Array,
    data: Array,
    dense: Array,
    out: Array,
    panels: Array,
    columns: int,
    lower: bool,
) -> None:
    """``out[:, :columns] = dense @ sparse.T``. Panels are transposed in pieces that stay in cache.

    With ``lower``, entries above the diagonal may be left out. ``sparse`` may start with more rows
    than ``columns``. Their results are appended to the panel, as inputs to later rows.
    """
    rows, inputs = dense.shape
    hidden = len(indptr) - 1 - columns
    panel, piece = panels[worker], np.empty((_PIECE, WIDTH), dense.dtype)
    for start in range(worker * WIDTH, rows, workers * WIDTH):
        height = min(WIDTH, rows - start)
        outputs = start + height if lower else columns
        if height < WIDTH:
            panel[:] = 0  # stray values could be subnormal, and slow
        for left in range(0, inputs, _PIECE):
            _turn(dense, start, left, panel, left, 0, height, min(_PIECE, inputs - left))
        for j in range(hidden):
            simd.combine(indices, data, indptr[j], indptr[j + 1], panel, panel, inputs + j, 0)
        for left in range(0, outputs, _PIECE):
            width = min(_PIECE, outputs - left)
            for j in range(width):
                row = hidden + left + j
                simd.combine(indices, data, indptr[row], indptr[row + 1], panel, piece, j, 0)
            _turn(piece, 0, 0, out, start, left, width, height)


@jit()
def narrow(flat: Array, width: int, columns: int, lower: bool) -> None:
    """Move the first ``columns`` of each row of this ``width`` together, or those of a triangle."""
    for i in range(1, len(flat) // width):
        source, target = flat[i * width :], flat[i * columns :]
        for j in range(i + 1 if lower else columns):
            target[j] = source[j]


@threaded
def mirror(worker: int, workers: int, matrix: Array) -> None:
    """Copy the lower triangle to the upper one."""
    for top in range(worker * _BAND, len(matrix), workers * _BAND):
        height = min(_BAND, len(matrix) - top)
        for left in range(0, top, _BAND):
            _turn(matrix, top, left, matrix, left, top, height, _BAND)
        for first in range(top, top + height, SQUARE):  # the band's part of the diagonal
            last = min(first + SQUARE, top + height)
            _turn(matrix, first, top, matrix, top, first, last - first, first - top)
            for i in range(first, last):
                for j in range(first, i):
                    matrix[j, i] = matrix[i, j]
