"""Tables on standard output."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table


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
