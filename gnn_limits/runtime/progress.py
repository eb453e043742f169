"""An estimate before long work, and a bar during it. Both go to standard error.

Inside a ``run``, all work shares one estimate and one bar. ``GNN_LIMITS_PROGRESS=0`` silences them.
"""

import functools
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from gnn_limits.runtime.memory import format_size
from gnn_limits.runtime.run_bar import RunBar

Item = TypeVar("Item")
Tracker = Callable[[Iterable[Any], int], Iterable[Any]]

LONG_SECONDS = 10.0
_TRIVIAL_OPERATIONS = 1e10
_LONGEST_SECONDS = 30 * 86400
_console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
_inside = ContextVar("inside", default=False)
_run: ContextVar[RunBar | None] = ContextVar("run", default=None)


def say(text: str) -> None:
    _console.print(text)


def _is_silenced() -> bool:
    return os.environ.get("GNN_LIMITS_PROGRESS") == "0"


def untracked(items: Iterable[Item], total: int) -> Iterable[Item]:
    """The ``Tracker`` that shows nothing."""
    return items


@contextmanager
def run() -> Iterator[None]:
    """From the first ``status`` on, show one bar for all work, and let no job announce itself."""
    token = _run.set(bar := RunBar(_console))
    try:
        yield
    finally:
        _run.reset(token)
        bar.stop()


def _begun_run() -> RunBar | None:
    return bar if (bar := _run.get()) is not None and bar.step else None


def expect(rest: Callable[[], tuple[float, float]]) -> None:
    """Give a run its one estimate. ``rest`` returns the operations and bytes still to come."""
    if (bar := _begun_run()) is not None:
        operations, size = rest()
        if (seconds := bar.make_room(_seconds(operations))) >= LONG_SECONDS:
            _announce("The whole run", seconds, size)


def status(text: str) -> AbstractContextManager[object]:
    """A spinner on a terminal, and one line in a log. In a run, it names the step."""
    if _is_silenced():
        return nullcontext()
    if (bar := _run.get()) is not None:
        return bar.named(text)
    if _console.is_terminal:
        return _console.status(text)
    say(text)
    return nullcontext()


def track(items: Iterable[Item], total: int, label: str) -> Iterator[Item]:
    """A live bar on a terminal, and a line per tenth in a log.

    ``total`` may be a guess. It grows while items keep coming, and ends as their number.
    """
    if _is_silenced():
        yield from items
        return
    if (run_bar := _begun_run()) is not None:
        yield from run_bar.track(items, total)
        return
    live = _console.is_terminal
    _, bar, _, remaining = Progress.get_default_columns()
    columns = label.replace("{", "(").replace("}", ")").replace("[", "("), bar, MofNCompleteColumn()
    times = TimeElapsedColumn(), remaining
    with Progress(*columns, *times, console=_console, transient=True, disable=not live) as progress:
        task = progress.add_task(label, total=total)
        done = 0
        for done, item in enumerate(items, 1):
            total = total if done <= total else done + 1
            yield item
            progress.update(task, completed=done, total=total)
            if not live and 10 * done // total > 10 * (done - 1) // total:
                say(f"{label}: {done}/{total}")
        if not live and done < total:
            say(f"{label}: {done}/{done}")


@contextmanager
def job(what: str, operations: float, size: float, remedy: str = "") -> Iterator[Tracker]:
    """Announce work if it is long, and yield a function that shows the progress of its main loop.

    Work inside an announced job stays quiet.

    Args:
        what: A few words.
        operations: The float32 operations that a matrix product would do in the same time.
        size: Bytes of working memory.
        remedy: If given, work of more than a month is refused with these words.
    """
    seconds = _seconds(operations)
    if remedy and seconds > _LONGEST_SECONDS:
        raise MemoryError(f"Within its memory, {what} would take {_duration(seconds)}. {remedy}")
    if seconds < LONG_SECONDS or _inside.get() or _is_silenced():
        yield untracked
        return
    label = what[0].upper() + what[1:]
    if (bar := _begun_run()) is None:
        _announce(label, seconds, size)
    elif bar.has_estimate:
        bar.make_room(seconds)
    token = _inside.set(True)
    try:
        yield lambda items, total: track(items, total, label)
    finally:
        _inside.reset(token)


def _announce(label: str, seconds: float, size: float) -> None:
    say(f"{label}: about {_duration(seconds)} and {format_size(size)}")


def _seconds(operations: float) -> float:
    return operations / product_rate() if operations > _TRIVIAL_OPERATIONS else 0.0


@functools.cache
def product_rate() -> float:
    """Operations per second of a float32 matrix product on this machine's CPU."""
    import torch

    matrix, best = torch.ones(768, 768), float("inf")
    for _ in range(4):
        start = time.perf_counter()
        matrix @ matrix
        best = min(best, time.perf_counter() - start)
    return 2 * len(matrix) ** 3 / best


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"
