"""Entry-by-entry work on large blocks, done in strips that stay in cache."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from gnn_limits.primitives.dispatch import empty, tracked, tuned

STRIP_ENTRIES = 2**18


def stripwise(
    function: Callable[..., Sequence[Tensor]], *tensors: Tensor, overwrite: bool = False
) -> list[Tensor]:
    """``function(*tensors)`` for a function that treats every row on its own.

    A formula of many steps then reads and writes main memory once, and its temporaries are the
    size of a strip. Under autograd they are recomputed in the backward pass instead of kept.

    Args:
        function: Maps strips of ``tensors`` to strips of the results.
        tensors: A block, then further blocks or vectors with the same number of rows.
        overwrite: Whether result ``i`` may take the memory of ``tensors[i]``.
    """
    rows, columns = tensors[0].shape
    entries = STRIP_ENTRIES if tensors[0].is_cpu else 64 * STRIP_ENTRIES
    height = max(entries // max(columns, 1), 2)
    if rows <= height:
        return list(function(*tensors))
    strips = list(zip(*(tensor.split(height) for tensor in tensors), strict=True))
    first = function(*strips[0])
    if tracked(*first):
        rest = [checkpoint(function, *strip, use_reentrant=False) for strip in strips[1:]]
        return [torch.cat(parts) for parts in zip(first, *rest, strict=True)]

    spare = tensors if overwrite and tuned(*tensors) else ()
    shape = rows, columns
    results = [
        spare[i] if i < len(spare) and spare[i].shape == shape else empty(shape, part)
        for i, part in enumerate(first)
    ]
    for index, strip in enumerate(strips):
        for result, part in zip(results, function(*strip) if index else first, strict=True):
            result[index * height : (index + 1) * height] = part
    return results
