"""All that ``gnn-limits gp`` reports, and the files that it writes."""

from typing import Any

import numpy as np
from torch_geometric.data import Data

from gnn_limits.likelihoods.base import Columns
from gnn_limits.runtime.files import write_columns, write_json
from gnn_limits.runtime.progress import status
from gnn_limits.runtime.results import ResultFolder
from gnn_limits.workflows.gp import decisions, figures
from gnn_limits.workflows.gp.notes import notes_and_remarks, on_the_fit, with_rows_left_out
from gnn_limits.workflows.gp.outlook import outlook
from gnn_limits.workflows.gp.page import page_content
from gnn_limits.workflows.gp.runs import Outcome
from gnn_limits.workflows.model_folder import MODEL, UPDATED_MODEL, with_model
from gnn_limits.workflows.pages import write_page

SUGGESTIONS = "suggestions.csv"
RESULTS = (
    *("report.html", "predictions.csv", "suspects.csv", SUGGESTIONS),
    *("metrics.json", "calibration.png", MODEL, UPDATED_MODEL),
)


class Report:
    """An outcome, with its baselines and the decisions that follow from it.

    Args:
        title: The name of the data.
        data: As it was read, for the reader's summary and the rows that it left out.
        level: The coverage of the conformal sets, if there are to be any.
        count: The number of suggestions. By default a few, if any example lacks a label.
    """

    def __init__(
        self, title: str, data: Data, outcome: Outcome, level: float | None, count: int | None
    ) -> None:
        self.title, self.outcome = title, outcome
        self._read, self._left_out = data.get("summary"), data.get("left_out")
        self.giveaways = data.get("giveaways", [])
        self.notes, remarks = notes_and_remarks(outcome, self._left_out)
        self.remarks = [*outcome.remarks, *on_the_fit(outcome), *remarks]
        with status("Scoring the baselines"):
            self.baselines = outcome.evaluation.baselines(outcome.model)
        self.suggestions = decisions.suggestions(outcome, count)
        self.coverage = None if level is None else decisions.coverage(outcome, level)
        self.suspects, self.outlook = decisions.suspects(outcome), outlook(outcome)

    def write(self, results: ResultFolder, command: str) -> list[str]:
        """Write all files or none into a folder from ``result_folder``, and return their names."""
        evaluation, unit = self.outcome.evaluation, self.outcome.given.schema.unit
        with with_model(results, self.outcome.model, self.outcome.is_updated) as folder:
            write_columns(folder / "predictions.csv", self._predictions())
            write_columns(folder / "suspects.csv", self.suspects)
            if self.suggestions:
                write_columns(folder / SUGGESTIONS, self.suggestions)
            write_json(folder / "metrics.json", self._metrics())
            if part := evaluation.most_telling:
                title = f"{self.title}, {part} {unit}s"
                figure = figures.calibration(*evaluation.of_part(part), title, unit)
                figure.savefig(folder / "calibration.png")
            content = page_content(self.outcome, self.baselines, self.suspects, self.suggestions)
            told = {"title": self.title, "read": self._read, "remarks": self.remarks}
            told["giveaways"] = self.giveaways
            write_page(
                folder / "report.html",
                "gp.html",
                command,
                content | told | {"coverage": self.coverage, "outlook": self.outlook},
            )
            return [name for name in RESULTS if (folder / name).exists()]

    def _predictions(self) -> Columns:
        given, prediction = self.outcome.given, self.outcome.prediction
        table = {"id": given.schema.nodes} | prediction.columns(given.schema.classes)
        table["split"] = self.outcome.evaluation.split
        table |= given.likelihood.label_columns(given.y, given.schema.classes)
        table |= self.coverage.columns if self.coverage else {}
        table |= {"note": np.array(self.notes, object)} if self.notes else {}
        return with_rows_left_out(table, self._left_out) if self._left_out else table

    def _metrics(self) -> dict[str, Any]:
        model = self.outcome.model
        metrics: dict[str, Any] = {"dataset": self.title, "fitted": model.fitted_values}
        metrics |= self.outcome.evaluation.scores
        if by_target := self.outcome.evaluation.scores_by_target:
            metrics["targets"] = by_target
        metrics |= {"baselines": self.baselines, "summary": model.summary}
        if self.coverage and self.coverage.measured:
            metrics["conformal"] = self.coverage.measured
        if self.outlook:
            metrics["gain_from_twice_the_labels"] = self.outlook.gain
        return metrics
