"""What a sweep found: its tables, verdicts and figures."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from gnn_limits.runtime.files import write_table
from gnn_limits.runtime.progress import track
from gnn_limits.training.optimizers import is_descent
from gnn_limits.workflows.sweep import analysis, plots
from gnn_limits.workflows.sweep.runner import Sweep
from gnn_limits.workflows.sweep.verdicts import verdict

_TABLES = "runs", "curves", "slopes", "verdicts"


@dataclass(frozen=True, repr=False, eq=False)
class SweepResult:
    """What a sweep found, as pandas tables. It prints as its verdicts.

    Attributes:
        runs: A row for each run, with its final drifts, loss and scores.
        curves: A row for each run and step.
        slopes: For each model and quantity, its slope against the width on logarithmic axes.
        verdicts: For each model, the verdict and its reason.
        metric: What the scores are: ``"accuracy"`` or ``"r2"``.
    """

    runs: pd.DataFrame
    curves: pd.DataFrame
    slopes: pd.DataFrame
    verdicts: pd.DataFrame
    metric: str

    @classmethod
    def of(cls, sweep: Sweep) -> SweepResult:
        """Train what is still missing, and judge each series."""
        finished, config = list(track(sweep, len(sweep.keys), "runs")), sweep.config
        can_diverge = is_descent(config.optimizer) and config.loss == "half_sse"
        runs = analysis.runs_table(finished, can_diverge)
        slopes = analysis.slopes_table(runs)
        verdicts = [
            verdict(series.name, runs, slopes, config.optimizer, config.loss)
            for series in sweep.series
        ]
        curves = analysis.curves_table(finished)
        return cls(
            runs, curves, slopes, pd.DataFrame(verdicts), sweep.trials.dataset.likelihood.metric
        )

    def training_figure(self) -> Figure:
        """For each model, its loss, drifts, sharpness and alignment against the step."""
        words = dict(zip(self.verdicts["model"], self.verdicts["verdict"], strict=True))
        return plots.training_figure(self.curves, self.runs, words)

    def width_figure(self) -> Figure:
        """The drifts, the final loss and the test score against the width."""
        return plots.width_figure(self.runs, self.metric)

    def write(self, folder: Path) -> None:
        """Put the tables and figures into a folder."""
        for name in _TABLES:
            write_table(folder / f"{name}.csv", getattr(self, name))
        self.training_figure().savefig(folder / "training.png")
        self.width_figure().savefig(folder / "widths.png")

    def __repr__(self) -> str:
        rows = self.verdicts.itertuples()
        return "\n".join(f"{row.model}: {row.verdict}. {row.reason}" for row in rows)


FILES = (*(f"{name}.csv" for name in _TABLES), "training.png", "widths.png")
