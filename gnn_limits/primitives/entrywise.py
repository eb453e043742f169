"""The Numba loops that work entry by entry. They take C-contiguous NumPy arrays."""

import functools
from typing import Any

import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

from gnn_limits.primitives.compiler import Array, jit, share_bounds, threaded


@intrinsic
def _polynomial(_: Any, x: Any, series: Any) -> Any:
    """Estrin's scheme as straight code. A loop over a long tuple would not be vectorised."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        power, terms, fused = args[0], cgutils.unpack_tuple(builder, args[1])[::-1], ["contract"]
        while len(terms) > 1:
            highs = (builder.fmul(high, power, flags=fused) for high in terms[1::2])
            pairs = [
                builder.fadd(*pair, flags=fused) for pair in zip(terms[::2], highs, strict=False)
            ]
            terms, power = pairs + terms[2 * len(pairs) :], builder.fmul(power, power)
        return terms[0]

    return x(x, series), emit


@functools.cache
def arccos_series(dtype: np.dtype) -> tuple[np.floating, ...]:
    """``arccos(x) / (2π √(1 - x))`` on [0, 1] in powers of ``1 - x``, highest first.

    A call to libm's arccos would stop the loop from being vectorised. These degrees bring the
    polynomial down to the rounding error of ``dtype``.
    """
    degree = 8 if dtype == np.float32 else 19
    fit = Chebyshev.interpolate(
        lambda gap: np.arcsin(np.sqrt(gap / 2)) / (np.pi * np.sqrt(gap)), degree, domain=[0, 1]
    )
    return tuple(fit.convert(kind=Polynomial).coef[::-1].astype(dtype))


@jit(inline="always")
def _arc(k: Any, scale: Any, least: Any, series: tuple[float, ...], real: Any) -> tuple[Any, Any]:
    """The two duals of the ReLU. ``duals.Rectifier`` has the formulas."""
    zero, one = real(0), real(1)
    gap = one - abs(k) / scale
    gap = gap if gap > least else zero  # also for the NaN of a zero variance
    angle = np.sqrt(gap) * _polynomial(gap, series)
    both = real(0.5) - angle if k > zero else angle
    sine = np.sqrt(gap * (one + one - gap))
    return real(0.5 / np.pi) * scale * sine + both * k, both


@threaded
def rectifier_duals(
    worker: int,
    workers: int,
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
    for i in range(*share_bounds(worker, workers, len(cov))):
        std = row_std[i]
        for j in range(cov.shape[1]):
            k = cov[i, j]
            arc, both = _arc(k, std * col_std[j], least, series, real)
            value[i, j], derivative[i, j] = linear * k + bent * arc, linear + bent * both


@threaded
def affine(
    worker: int, workers: int, nngp: Array, ntk: Array | None, coefficients: tuple[float, ...]
) -> None:
    """``K = a K + b`` and ``Θ = c K + d Θ + e`` in place. If ``d`` is 0, ``Θ`` may be unset."""
    real = nngp.dtype.type
    a, b, c = real(coefficients[0]), real(coefficients[1]), real(coefficients[2])
    d, e = real(coefficients[3]), real(coefficients[4])
    for i in range(*share_bounds(worker, workers, len(nngp))):
        if ntk is not None:
            for j in range(nngp.shape[1]):
                ntk[i, j] = c * nngp[i, j] + e + (d * ntk[i, j] if d else d)
        if a != 1 or b != 0:
            for j in range(nngp.shape[1]):
                nngp[i, j] = a * nngp[i, j] + b


@threaded
def rectify(
    worker: int,
    workers: int,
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
    for i in range(*share_bounds(worker, workers, len(nngp))):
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
