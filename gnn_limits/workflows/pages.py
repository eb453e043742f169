"""Self-contained HTML pages, from the files in ``templates``. All that is filled in stays text."""

from __future__ import annotations

import base64
import io
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Table(NamedTuple):
    """A table to print or to show, whose first ``words`` columns are text and the rest numbers."""

    title: str
    header: list[str]
    rows: list[list[str]]
    words: int = 1


def write_page(path: Path, template: str, command: str, content: dict[str, Any]) -> None:
    """Fill in a template. Its foot names the version and ``command``."""
    import jinja2

    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
    )
    pages.filters["embedded"] = _embedded
    page = pages.get_template(template).render(
        content, command=command, version=version("gnn-limits")
    )
    path.write_text(page, encoding="utf-8")


def _embedded(figure: Figure) -> str:
    """The URL that holds the figure as a PNG."""
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=130)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
