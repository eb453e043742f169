"""Compiling loops with Numba, keeping them on disk, and running them on several threads."""

import functools
import hashlib
import threading
import types
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch

from gnn_limits.runtime.forks import is_forked

Array = np.ndarray
Loop = Callable[..., Any]

# Numba's `workqueue` layer, the default on macOS, aborts when two threads enter it.
_pool_lock = threading.Lock()


def jit(**options: Any) -> Callable[[Loop], Loop]:
    """``numba.njit``, with a cache that notices a change in any file of this folder."""
    # Only fused multiply-adds: full fast-math would let infinities and NaNs go unnoticed.
    options = {"fastmath": {"contract"}, "error_model": "numpy", "nogil": True} | options

    def decorate(function: Loop) -> Loop:
        # Numba names its cache after the function, and watches only the function's own file.
        function.__qualname__ = f"{function.__name__}_{_sources_digest()}"
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:
            _warn_of_no_cache()
            return numba.njit(**options)(function)

    return decorate


@functools.cache
def _sources_digest() -> str:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:8]


@functools.cache
def _warn_of_no_cache() -> None:
    warnings.warn(
        "Neither the package's folder nor the home folder is writable, so every run compiles its "
        "loops again. To save that time, set NUMBA_CACHE_DIR to a writable folder.",
        stacklevel=1,
    )


def threads() -> int:
    """How many threads a loop runs on: as many as torch has, or one in a forked process."""
    return 1 if is_forked() else min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)


def threaded(function: Loop) -> Loop:
    """Compile ``function(worker, workers, *arguments)``, which does one worker's share of a job.

    The result takes ``(workers, *arguments)`` and does all shares at once. A single share does not
    touch Numba's thread pool.
    """
    share = jit()(function)
    # A copy with ``_share`` as a global. Numba cannot cache a closure over a compiled function.
    names = globals() | {"_share": share}
    copy = types.FunctionType(_all_shares.__code__, names, f"{function.__name__}_on_threads")
    all_shares = jit(parallel=True)(copy)

    @functools.wraps(function)
    def run(workers: int, *arguments: Any) -> None:
        if workers == 1:
            share(0, 1, *arguments)
            return
        with _pool_lock:
            wanted = torch.get_num_threads()
            numba.set_num_threads(workers)
            if torch.get_num_threads() != wanted:  # starting the pool resets a shared OpenMP
                torch.set_num_threads(wanted)
            all_shares(workers, arguments)

    return run


_share: Loop


def _all_shares(workers: int, arguments: tuple[Any, ...]) -> None:
    boxed = [arguments]  # a bare tuple is taken apart, which fails on the tuples inside it
    for worker in numba.prange(workers):
        _share(numba.int64(worker), workers, *boxed[0])  # noqa: F821


@jit(inline="always")
def share_bounds(worker: int, workers: int, count: int) -> tuple[int, int]:
    """The start and the end of this worker's share of ``range(count)``."""
    return worker * count // workers, (worker + 1) * count // workers
