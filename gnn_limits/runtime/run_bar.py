"""One bar for all steps of a command: the time that has passed, against one estimate."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

Item = TypeVar("Item")

_MOST_BEFORE_THE_END = 0.95


class RunBar:
    """A live line on a terminal. A log gets a line for each step, and for each tenth within one.

    Attributes:
        step: The name of the current step, which is empty before the first.
    """

    def __init__(self, console: Console) -> None:
        self.step, self._console, self._start = "", console, time.monotonic()
        self._seconds, self._share, self._open = 0.0, 0.0, list[str]()
        self._live = Live(self, console=console, transient=True, redirect_stdout=False)

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def has_estimate(self) -> bool:
        return self._seconds > 0

    def make_room(self, seconds: float) -> float:
        """Let the run last at least so much longer, and return its whole length."""
        self._seconds = max(self._seconds, self._elapsed + seconds)
        return self._seconds

    def _advanced(self) -> float:
        """The share that is done. It waits, and does not fall back, when the run grows longer."""
        if self.has_estimate:
            share = min(self._elapsed / self._seconds, _MOST_BEFORE_THE_END)
            self._share = max(self._share, share)
        return self._share

    def __rich__(self) -> Table:
        line = Table.grid(padding=(0, 1))
        bar = ProgressBar(1, self._advanced(), width=30, pulse=not self.has_estimate)
        line.add_row(bar, str(timedelta(seconds=int(self._elapsed))), Text(self.step))
        return line

    @contextmanager
    def named(self, step: str) -> Iterator[None]:
        """Show the name of a step. It stays until the next, or until the step around it goes on."""
        self.step = step
        self._open.append(step)
        if self._console.is_terminal:
            self._live.start(refresh=True)
        else:
            self._console.print(step)
        yield
        self._open.pop()
        self.step = self._open[-1] if self._open else step

    def track(self, items: Iterable[Item], total: int) -> Iterator[Item]:
        """Pass on the items of a long loop, between which a log hears of the progress."""
        tenths = int(10 * self._advanced())
        for item in items:
            yield item
            if not self._console.is_terminal and int(10 * self._advanced()) > tenths:
                tenths = int(10 * self._share)
                self._console.print(f"{self.step}: {tenths}0% of the run")

    def stop(self) -> None:
        self._live.stop()
