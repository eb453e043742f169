"""How large the tiles of a block are. This changes its speed and memory, never its value."""

import math
from typing import NamedTuple

from gnn_limits.runtime.cluster import TASKS_PER_WORKER

CACHED_ENTRIES = 2**21  # a tile that stays in a CPU's last cache
WALKING_ENTRIES = 2**23  # a tile whose time goes into walks over the graph, and not into passes
STREAM_ABOVE = 2**24  # entries from which cached tiles are faster than a block that fits
TILE_COPIES = 4  # a streamed tile, its two kernels combined, their product, and the sums so far
_MOST_SUMS = 2**25  # entries of the sums that a task holds; more gain no speed
_MOST_PER_TASK = 2**29  # entries that a task visits, so that a progress bar moves
_LEAST_CACHED_ROWS = 32  # the compiled sparse product takes rows in panels
_MOST_CACHED_COLUMNS = 2**14  # wider, a tile's column features no longer stay in cache
_BANDS = 8  # of a symmetric block, of which 9/16 is then visited


class StreamShape(NamedTuple):
    """The most rows and columns of a tile of the input block, and the rows of one task."""

    height: int
    width: int
    task_rows: int


def stream_shape(
    block: tuple[int, int],
    sums_width: int,
    entries: int,
    cached: bool,
    workers: int,
    symmetric: bool,
) -> StreamShape:
    """The tiles in which ``StreamInput`` visits a block.

    Args:
        block: Its shape.
        sums_width: The entries that a task holds for each of its rows.
        entries: The most that a tile may have.
        cached: Whether tiles should stay in cache. That pays if they share no work. Otherwise the
            largest are best, since they overlap least.
        workers: How many share the tasks, or 0.
        symmetric: Whether tiles above the diagonal are left out, so that narrow ones save work.
    """
    rows, columns = block
    tile = min(entries, CACHED_ENTRIES) if cached else entries
    # Square tiles have the fewest nodes for their entries. Wide ones need fewer sparse products.
    width = max(math.isqrt(tile), tile // rows)
    if cached:
        width = max(width, min(tile // _LEAST_CACHED_ROWS, _MOST_CACHED_COLUMNS))
    if cached and symmetric:
        width = min(width, max(math.isqrt(tile), -(-columns // _BANDS)))
    rows_in_memory = min(entries, _MOST_SUMS) // sums_width
    height = max(min(tile // min(width, columns), rows_in_memory), 1)
    task_rows = min(
        rows_in_memory,
        max(_MOST_PER_TASK // columns, height),
        rows // (TASKS_PER_WORKER * workers or 1),
    )
    return StreamShape(min(height, max(task_rows, 1)), width, task_rows)


def square_shape(block: tuple[int, int], entries: int, workers: int) -> tuple[int, int]:
    """The height and width of a tile of at most ``entries``, as square as the block allows."""
    width = min(block[1], math.isqrt(entries))
    return min(entries // width, block[0] // (workers or 1)), width


def strip_shape(block: tuple[int, int], entries: int) -> tuple[int, int]:
    """The shape of a tile that spans the block's longer side, as far as ``entries`` allow.

    Walks start from a tile's shorter side, so with such tiles each is walked once.
    """
    length = min(max(block), max(entries // _LEAST_CACHED_ROWS, 1))
    shape = length, entries // length
    return shape if block[0] >= block[1] else (shape[1], shape[0])


def output_tile_entries(entries: int, most: int, workers: int) -> int:
    """For a block of ``entries`` that is cut at least in two: a tile's, at ``most`` so many."""
    return max(min(entries // max(2, TASKS_PER_WORKER * workers), most), 1)
