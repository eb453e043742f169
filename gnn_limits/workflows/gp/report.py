"""The files that ``gnn-limits gp`` writes about a fitted GP."""

from typing import Any

import numpy as np

from gnn_limits.runtime.files import ResultFolder, write_json
from gnn_limits.schema.schema import Names
from gnn_limits.workflows.gp import columns, figures
from gnn_limits.workflows.gp.columns import Columns, write_columns
from gnn_limits.workflows.gp.decisions import Decisions
from gnn_limits.workflows.gp.notes import with_rows_left_out
from gnn_limits.workflows.gp.page import write_gp_page
from gnn_limits.workflows.gp.runs import Outcome

MODEL, UPDATED_MODEL, SUGGESTIONS = "model.npz", "model-updated.npz", "suggestions.csv"
RESULTS = (
    *("report.html", "predictions.csv", "suspects.csv", SUGGESTIONS),
    *("metrics.json", "calibration.png", MODEL, UPDATED_MODEL),
)


def write_report(
    results: ResultFolder,
    outcome: Outcome,
    decisions: Decisions,
    baselines: dict[str, Any],
    command: str,
) -> list[str]:
    """Write all files or none, and return their names. A model that was loaded stays as it is."""
    evaluation, unit = outcome.evaluation, outcome.gp.names.unit
    loaded = [outcome.loaded_from] if outcome.loaded_from else []
    model = UPDATED_MODEL if results.holds(MODEL, loaded) else MODEL
    with results.replacing(keep=loaded) as folder:
        if model == MODEL or outcome.is_updated:
            outcome.gp.save(folder / model)
        write_columns(folder / "predictions.csv", _every_node(outcome, decisions))
        write_columns(folder / "suspects.csv", decisions.suspects)
        if decisions.suggestions:
            write_columns(folder / SUGGESTIONS, decisions.suggestions)
        write_json(folder / "metrics.json", _metrics(outcome, decisions, baselines))
        if part := evaluation.most_telling:
            shown = evaluation.predictions[part], evaluation.y[evaluation.parts[part]]
            figure = figures.calibration(*shown, f"{outcome.title}, {part} {unit}s", unit)
            figure.savefig(folder / "calibration.png")
        write_gp_page(folder / "report.html", outcome, decisions, baselines, command)
        return [name for name in RESULTS if (folder / name).exists()]


def _every_node(outcome: Outcome, decisions: Decisions) -> Columns:
    table = {"id": Names.of(outcome.given).nodes}
    table |= columns.predicted(outcome.as_stored or outcome.prediction, outcome.gp.class_names)
    table |= {"split": outcome.evaluation.split} | columns.given(outcome.given)
    table |= decisions.coverage.columns if decisions.coverage else {}
    if outcome.notes:
        table = with_rows_left_out(table | {"note": np.array(outcome.notes, object)}, outcome.given)
    return table


def _metrics(outcome: Outcome, decisions: Decisions, baselines: dict[str, Any]) -> dict[str, Any]:
    metrics: dict[str, Any] = {"dataset": outcome.title, "fitted": outcome.gp.fitted_values}
    metrics |= outcome.evaluation.scores | {"baselines": baselines, "summary": outcome.gp.summary}
    if decisions.coverage and decisions.coverage.measured:
        metrics["conformal"] = decisions.coverage.measured
    return metrics
