"""Vector instructions for Numba's loops, written in LLVM's own terms.

Each takes C-contiguous matrices, and a row and a column to start at. None checks its bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

WIDTH = 32  # entries of a panel's row, which are a few SIMD registers
SQUARE = 8
_INT = ir.IntType(32)
_AT = types.intp, types.intp


def _address(context: Any, builder: Any, kind: Any, array: Any, *at: Any, lanes: int = 1) -> Any:
    view = context.make_array(kind)(context, builder, array)
    item = cgutils.get_item_pointer(context, builder, kind, view, at)
    return builder.bitcast(
        item, ir.VectorType(context.get_data_type(kind.dtype), lanes).as_pointer()
    )


@intrinsic
def prefetch(_: Any, array: Any, i: Any, j: Any) -> Any:
    """Ask for ``WIDTH`` entries ahead of their use. An address outside the array does no harm."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first = builder.bitcast(_address(context, builder, array, *args), cgutils.voidptr_t)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        for offset in range(0, WIDTH * array.dtype.bitwidth // 8 + 1, 64):
            builder.call(function, [builder.gep(first, [_INT(offset)]), *map(_INT, (0, 3, 1))])

    return types.void(array, *_AT), emit


@intrinsic
def copy(_: Any, source: Any, i: Any, j: Any, target: Any, k: Any, m: Any) -> Any:
    """``target[k, m : m + WIDTH] = source[i, j : j + WIDTH]``"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        row = builder.load(_address(context, builder, source, *args[:3], lanes=WIDTH), align=4)
        builder.store(row, _address(context, builder, target, *args[3:], lanes=WIDTH), align=4)

    return types.void(source, *_AT, target, *_AT), emit


@intrinsic
def transpose(_: Any, source: Any, i: Any, j: Any, target: Any, k: Any, m: Any) -> Any:
    """The square of side ``SQUARE`` at ``source[i, j]`` goes to ``target[k, m]``, transposed."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def rows(kind: Any, array: Any, top: Any, left: Any) -> list[Any]:
            tops = (builder.add(top, top.type(row)) for row in range(SQUARE))
            return [_address(context, builder, kind, array, t, left, lanes=SQUARE) for t in tops]

        square = [builder.load(row, align=4) for row in rows(source, *args[:3])]
        for bit in (1, 2, 4):  # swap the off-diagonal halves of ever larger squares
            upper = [SQUARE + lane - bit if lane & bit else lane for lane in range(SQUARE)]
            masks = [ir.VectorType(_INT, SQUARE)([n + shift for n in upper]) for shift in (0, bit)]
            square = [
                builder.shuffle_vector(
                    square[row & ~bit], square[row | bit], masks[bool(row & bit)]
                )
                for row in range(SQUARE)
            ]
        for values, row in zip(square, rows(target, *args[3:]), strict=True):
            builder.store(values, row, align=4)

    return types.void(source, *_AT, target, *_AT), emit


@intrinsic
def combine(
    _: Any, indices: Any, data: Any, start: Any, stop: Any, panel: Any, out: Any, i: Any, j: Any
) -> Any:
    """``out[i, j : j + WIDTH] = Σ data[p] * panel[indices[p]]`` over ``start <= p < stop``.

    Written as a loop over one LLVM vector, the sum stays in registers. Numba's own vectoriser
    would store it after every term. Two sums take turns, so that neither waits for its last term.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        ids, weights, rows = (
            context.make_array(signature.args[k])(context, builder, args[k]).data for k in (0, 1, 4)
        )
        vector = ir.VectorType(context.get_data_type(data.dtype), WIDTH)
        zero, lanes = vector(None), ir.VectorType(_INT, WIDTH)(None)
        rows = builder.bitcast(rows, vector.as_pointer())
        even, odd = (cgutils.alloca_once_value(builder, zero) for _ in range(2))

        def add_term(total: Any, place: Any) -> None:
            node, weight = (builder.load(builder.gep(p, [place])) for p in (ids, weights))
            weight = builder.shuffle_vector(
                builder.insert_element(zero, weight, _INT(0)), zero, lanes
            )
            row = builder.load(builder.gep(rows, [node]), align=4)
            term = builder.fmul(weight, row, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)

        one, two = args[2].type(1), args[2].type(2)
        last = builder.sub(args[3], one)
        with cgutils.for_range_slice(builder, args[2], last, two) as (place, _):
            add_term(even, place)
            add_term(odd, builder.add(place, one))
        with builder.if_then(builder.trunc(builder.sub(args[3], args[2]), cgutils.bool_t)):
            add_term(even, last)
        result = _address(context, builder, out, *args[5:], lanes=WIDTH)
        builder.store(builder.fadd(builder.load(even), builder.load(odd)), result, align=4)

    return types.void(indices, data, *_AT, panel, out, *_AT), emit
