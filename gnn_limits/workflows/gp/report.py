"""All that ``gnn-limits gp`` reports, and the files that it writes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch_geometric.data import Data

from gnn_limits.gp import frames
from gnn_limits.likelihoods.bootstrap import with_standard_errors
from gnn_limits.runtime.files import write_json, write_table
from gnn_limits.runtime.progress import status
from gnn_limits.runtime.results import ResultFolder
from gnn_limits.schema.schema import Schema
from gnn_limits.workflows.gp import decisions, drivers, figures
from gnn_limits.workflows.gp.notes import notes_and_remarks, on_the_fit
from gnn_limits.workflows.gp.outlook import outlook
from gnn_limits.workflows.gp.page import advice, page_content
from gnn_limits.workflows.gp.runs import Outcome
from gnn_limits.workflows.model_folder import MODEL, UPDATED_MODEL, with_model
from gnn_limits.workflows.pages import write_page

SUGGESTIONS, _IMPORTANCES = "suggestions.csv", "importances.csv"
RESULTS = (
    *("report.html", "predictions.csv", "suspects.csv", SUGGESTIONS, _IMPORTANCES),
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
        with_drivers: Whether to find the importances, and to draw some molecules.
    """

    def __init__(
        self,
        title: str,
        data: Data,
        outcome: Outcome,
        level: float | None,
        count: int | None,
        with_drivers: bool = True,
    ) -> None:
        self.title, self.outcome = title, outcome
        self.read, self._left_out = data.get("summary"), data.get("left_out")
        self.giveaways = data.get("giveaways", [])
        self.notes, remarks = notes_and_remarks(outcome, self._left_out)
        self.remarks = [*outcome.remarks, *on_the_fit(outcome), *remarks]
        with status("Scoring the baselines"):
            self.baselines, self.edge_gain = _beside_baselines(outcome)
        self.sources = drivers.ranked_sources(outcome) if with_drivers else "That was not asked."
        self.molecules = drivers.drawn_molecules(outcome) if with_drivers else {}
        self.suggestions = decisions.suggestions(outcome, count)
        self.coverage = None if level is None else decisions.coverage(outcome, level)
        self.suspects, self.outlook = decisions.suspects(outcome), outlook(outcome)

    @property
    def importances(self) -> pd.DataFrame | None:
        """``sources``, unless that only says why there are none."""
        return None if isinstance(self.sources, str) else self.sources

    @property
    def panels(self) -> figures.Panels | None:
        """The pictures of the most telling labels, if there are any."""
        evaluation, model, given = self.outcome.evaluation, self.outcome.model, self.outcome.given
        if not (part := evaluation.most_telling):
            return None
        target = given.schema.target or model.schema.target
        return figures.Panels(*evaluation.of_part(part), target, given.schema.noun)

    def write(self, results: ResultFolder, command: str) -> list[str]:
        """Write all files or none into a folder from ``result_folder``, and return their names."""
        with with_model(results, self.outcome.model, self.outcome.is_updated) as folder:
            write_table(folder / "predictions.csv", self._predictions().reset_index())
            write_table(folder / "suspects.csv", self.suspects.drop(columns="row").reset_index())
            if len(self.suggestions):
                write_suggestions(folder, self.outcome.model.schema, self.suggestions)
            if self.importances is not None:
                write_table(folder / _IMPORTANCES, self.importances.reset_index())
            write_json(folder / "metrics.json", self._metrics())
            if panels := self.panels:
                title = f"{self.title}, {self.outcome.evaluation.most_telling} {panels.noun}s"
                figure = figures.side_by_side(*panels.of_uncertainty, title=title)
                figure.savefig(folder / "calibration.png")
            content = page_content(self.outcome, self.baselines, panels)
            content |= advice(self.outcome, self.suspects, self.suggestions, self.molecules)
            write_page(folder / "report.html", "gp.html", command, content | {"report": self})
            return [name for name in RESULTS if (folder / name).exists()]

    def _predictions(self) -> pd.DataFrame:
        given, left_out = self.outcome.given, self._left_out
        with_the_split = replace(given, roles=self.outcome.evaluation.dataset.roles)
        prediction = frames.all_named(self.outcome.prediction, with_the_split).noted(self.notes)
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
        if self.edge_gain:
            metrics["gain_from_edges"] = self.edge_gain.gains
        if self.coverage and self.coverage.measured:
            metrics["conformal"] = self.coverage.measured
        if self.outlook:
            metrics["gain_from_twice_the_labels"] = self.outlook.gain
        return metrics


def _beside_baselines(outcome: Outcome) -> tuple[dict[str, Any], drivers.EdgeGain | None]:
    """Each baseline's scores, with their part's name under ``nodes``, and any edges' gain."""
    evaluation, model = outcome.evaluation, outcome.model
    if not ((rivals := evaluation.rivals(model)) and (part := evaluation.most_telling)):
        return {}, None
    (prediction, y), score = evaluation.of_part(part), model.dataset.likelihood.point_scores
    scores = {name: with_standard_errors(score, outputs, y) for name, outputs in rivals.items()}
    gain = None
    if "features_alone" in rivals and model.dataset.examples.nodes.topology.weights.nnz:
        gain = drivers.EdgeGain.of(prediction, rivals["features_alone"], y)
    return {"nodes": part} | scores, gain
