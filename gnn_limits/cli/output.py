"""Tables on standard output, and progress on standard error."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn
from rich.table import Table

Item = TypeVar("Item")


def print_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str]], words: int = 1
) -> None:
    """A table whose first ``words`` columns are text, and the rest numbers."""
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True)
    for i, name in enumerate(header):
        table.add_column(name, justify="left" if i < words else "right")
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False, width=200)  # never cut a name or a number
    console.print(title, style="bold", soft_wrap=True)
    console.print(table)


def status(text: str) -> AbstractContextManager[object]:
    """A spinner on a terminal, and one line in a log."""
    console = Console(stderr=True, highlight=False)
    if not console.is_terminal:
        console.print(text)
    return console.status(text) if console.is_terminal else nullcontext()


def with_progress(items: Iterable[Item], total: int, label: str) -> Iterator[Item]:
    """A live bar on a terminal, and a line per item in a log."""
    console = Console(stderr=True, highlight=False)
    spinner, *counters = SpinnerColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    columns = spinner, *Progress.get_default_columns()[:2], *counters
    live = console.is_terminal
    with Progress(*columns, console=console, transient=True, disable=not live) as progress:
        bar = progress.add_task(label, total=total)
        for done, item in enumerate(items, 1):
            progress.advance(bar)
            if not live:
                console.print(f"{label}: {done}/{total}", markup=False)
            yield item
