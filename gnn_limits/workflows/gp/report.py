"""All that ``gnn-limits gp`` reports, and the files that it writes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch_geometric.data import Data

from gnn_limits.gp import frames
from gnn_limits.runtime.files import write_json, write_table
from gnn_limits.runtime.progress import status
from gnn_limits.runtime.results import ResultFolder
from gnn_limits.schema.schema import Schema
from gnn_limits.workflows.gp import decisions, figures
from gnn_limits.workflows.gp.notes import notes_and_remarks, on_the_fit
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


def write_suggestions(folder: Path, schema: Schema, ids: np.ndarray) -> None:
    write_table(folder / SUGGESTIONS, frames.ranked(schema.index(ids)).reset_index())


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
        evaluation, unit = self.outcome.evaluation, self.outcome.given.schema.noun
        with with_model(results, self.outcome.model, self.outcome.is_updated) as folder:
            write_table(folder / "predictions.csv", self._predictions().reset_index())
            write_table(folder / "suspects.csv", self.suspects.drop(columns="row").reset_index())
            if len(self.suggestions):
                write_suggestions(folder, self.outcome.model.schema, self.suggestions)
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

    def _predictions(self) -> pd.DataFrame:
        given, left_out = self.outcome.given, self._left_out
        with_the_split = replace(given, roles=self.outcome.evaluation.dataset.roles)
        index = given.schema.index(every := np.arange(len(given)))
        prediction = frames.named(self.outcome.prediction, with_the_split, every, index)
        prediction = prediction.noted(self.notes)
        if left_out and left_out.rows:
            prediction = prediction.with_gaps(left_out.rows, left_out.ids, left_out.reasons)
        return prediction.to_frame(self.coverage and self.coverage.level)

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
