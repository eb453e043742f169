"""Time and memory, for the benchmarks beside this file."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")


def timed(function: Callable[..., Result], *args: Any, **kwargs: Any) -> tuple[float, Result]:
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start, result


def peak_gigabytes(whose: int = resource.RUSAGE_SELF) -> float:
    peak = resource.getrusage(whose).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def _with_peak(function: Callable[..., Result], *args: Any) -> tuple[Result, float]:
    return function(*args), peak_gigabytes()


def isolated(function: Callable[..., Result], *args: Any) -> tuple[Result, float]:
    """The result from a process of its own, and that process's peak resident gigabytes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, *args).result()
