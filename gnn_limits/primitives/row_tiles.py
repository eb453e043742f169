"""Entry-by-entry work on large blocks, done in tiles of rows that stay in cache."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from gnn_limits.primitives.dispatch import can_compile, empty, needs_grad

TILE_ENTRIES = 2**18  # with a formula's temporaries, about a CPU's cache
GPU_FACTOR = 64  # a GPU needs this many times larger tiles to be kept busy


def even_slices(count: int, longest: int) -> list[slice]:
    """The fewest slices of ``range(count)`` that are at most ``longest`` long, and about equal."""
    cuts = np.linspace(0, count, -(-count // max(longest, 1)) + 1).astype(int).tolist()
    return list(itertools.starmap(slice, itertools.pairwise(cuts)))


def from_both_ends(count: int) -> list[int]:
    """``0, count - 1, 1, …``. Over the strips of a triangle, a bar then moves evenly."""
    return [count - 1 - i // 2 if i % 2 else i // 2 for i in range(count)]


def map_rows(
    function: Callable[..., Sequence[Tensor]], *tensors: Tensor, overwrite: bool = False
) -> list[Tensor]:
    """``function(*tensors)`` for a function that treats every row on its own.

    A formula of many steps then reads and writes main memory once, and its temporaries are the
    size of a tile. Under autograd they are recomputed in the backward pass instead of kept.

    Args:
        function: Maps some rows of ``tensors`` to the same rows of the results.
        tensors: A block, then further blocks or vectors with the same number of rows. Vectors
            alone are taken whole.
        overwrite: Whether result ``i`` may take the memory of ``tensors[i]``.
    """
    if tensors[0].ndim == 1:
        return list(function(*tensors))
    rows, columns = shape = tensors[0].shape
    entries = TILE_ENTRIES if tensors[0].is_cpu else GPU_FACTOR * TILE_ENTRIES
    height = max(entries // max(columns, 1), 2)
    if rows <= height:
        return list(function(*tensors))
    tiles = list(zip(*(tensor.split(height) for tensor in tensors), strict=True))
    first = function(*tiles[0])
    if needs_grad(*first):
        rest = [checkpoint(function, *tile, use_reentrant=False) for tile in tiles[1:]]
        return [torch.cat(parts) for parts in zip(first, *rest, strict=True)]

    spare = tensors if overwrite and can_compile(*tensors) else ()
    results = [
        spare[i] if i < len(spare) and spare[i].shape == shape else empty(shape, part)
        for i, part in enumerate(first)
    ]
    for index, tile in enumerate(tiles):
        for result, part in zip(results, function(*tile) if index else first, strict=True):
            result[index * height : (index + 1) * height] = part
    return results
