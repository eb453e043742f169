"""Self-contained HTML pages, from the files in ``templates``. All that is filled in stays text."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROWS = 15  # of a list, whose rest is in its file


class Table(NamedTuple):
    """A table to print or to show, whose first ``words`` columns are text and the rest numbers."""

    title: str
    header: list[str]
    rows: list[list[str]]
    words: int = 1


def first_rows(columns: Mapping[str, Any], words: int) -> Table:
    """The top of a file's columns, of which the first so many are text."""
    rows = zip(*(column[:_ROWS].tolist() for column in columns.values()), strict=True)
    count = len(next(iter(columns.values())))
    title = f"The first {_ROWS} of {count:,}" if count > _ROWS else ""
    return Table(title, list(columns), [list(map(cell, row)) for row in rows], words)


def cell(value: object, digits: int = 3) -> str:
    """A value as a table shows it: a real number has so many digits."""
    if not isinstance(value, float):
        return str(value)
    return (
        f"{value:,.0f}"
        if 10**digits - 0.5 <= abs(value) < 1e12
        else f"{value:#.{digits}g}".rstrip(".")
    )


def write_page(path: Path, template: str, command: str, content: dict[str, Any]) -> None:
    """Fill in a template. Its foot names the version and ``command``."""
    import jinja2

    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
    )
    pages.filters |= {"embedded": _embedded, "cell": cell}
    page = pages.get_template(template).render(
        content, command=command, version=version("gnn-limits")
    )
    path.write_text(page, encoding="utf-8")


def _embedded(figure: Figure) -> str:
    """The URL that holds the figure as a PNG."""
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=130)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
