"""The tables of a comparison, and one self-contained HTML page with them and its figures."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gnn_limits.runtime.files import write_csv
from gnn_limits.runtime.results import ResultFolder
from gnn_limits.workflows.compare.diagnostics import Diagnostics
from gnn_limits.workflows.compare.protocol import Result
from gnn_limits.workflows.pages import Table, write_page

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RESULTS = "results.csv", "report.html"


@dataclass
class Section:
    """The results of all models on one data set, for the report."""

    name: str
    setting: str
    results: list[Result]
    diagnostics: Diagnostics | None
    settings: dict[str, str] = field(default_factory=dict)  # in words, by the model

    def tables(self) -> list[Table]:
        extra = [key for key in _extra_columns(self.results) if key != "choice"]
        rows = [
            [
                r.model,
                f"{r.val:.3f}",
                f"{r.test:.3f}",
                f"{r.std:.3f}" * bool(r.std),
                f"{r.seconds:.2f}",
            ]
            + [f"{r.extra[key]:.3f}" if key in r.extra else "" for key in extra]
            for r in self.results
        ]
        header = ["model", "validation", "test", "± std", "seconds", *extra]
        tables = [Table(f"{self.name}: {self.setting}", header, rows)]
        if self.diagnostics and self.diagnostics.kernels:
            rows = [
                [name, f"{target:.2f}", f"{condition:.1e}".replace("inf", "singular")]
                + [f"{value:.2f}" for value in others]
                for name, target, condition, *others in self.diagnostics.table().itertuples()
            ]
            title = (
                f"Alignment with the targets and each other, on {len(self.diagnostics.y)} examples"
            )
            tables.append(
                Table(title, ["kernel", "targets", "condition", *self.diagnostics.kernels], rows)
            )
        return tables

    def choices(self) -> list[str]:
        return [f"{r.model} chose {r.extra['choice']}" for r in self.results if "choice" in r.extra]

    def figures(self) -> dict[str, Figure]:
        """The section's figures, by their captions."""
        from gnn_limits.workflows.compare import plots

        figures = {"Score against time. Networks are grey.": plots.score_against_time(self.results)}
        if self.diagnostics and self.diagnostics.kernels:
            figures["Spectra, on the same examples."] = plots.spectra(self.diagnostics)
            figures["Correlations between examples, sorted by their labels."] = plots.heat_maps(
                self.diagnostics
            )
        if self.diagnostics and self.diagnostics.profiles:
            figures["How depth smooths each recipe's kernel."] = plots.depth_profiles(
                self.diagnostics
            )
        return figures


def _extra_columns(results: list[Result]) -> list[str]:
    return list(dict.fromkeys(key for result in results for key in result.extra))


def write_results(
    out: ResultFolder, sections: list[Section], with_report: bool, command: str = ""
) -> None:
    results = [result for section in sections for result in section.results]
    extra = _extra_columns(results)
    with out.replacing() as folder:
        rows = ([*result[:-1], *map(result.extra.get, extra)] for result in results)
        write_csv(folder / "results.csv", [*Result._fields[:-1], *extra], rows)
        if with_report:
            write_page(folder / "report.html", "compare.html", command, {"sections": sections})
