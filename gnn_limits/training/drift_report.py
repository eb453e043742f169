"""What ``gnn-limits fit`` writes of the drift callbacks' measurements."""

from pathlib import Path

import pandas as pd
from lightning.pytorch import Callback, LightningModule, Trainer
from matplotlib.figure import Figure

from gnn_limits.runtime.files import write_table
from gnn_limits.runtime.results import ResultFolder
from gnn_limits.training.callbacks import NTKDrift, WeightDrift, WidthLogger
from gnn_limits.training.files import log_folder

_TABLE, _FIGURE = "drift.csv", "drift.png"
_PANELS = {  # by the start of their columns' names
    ("loss",): "training loss",
    ("weight_drift",): "weight drift  ‖θ − θ₀‖ / ‖θ₀‖",
    ("ntk_drift", "ntk_error"): "the NTK's relative distance",
    ("ntk_max_eigenvalue",): "the NTK's largest eigenvalue",
    ("ntk_alignment",): "the NTK's alignment with the target",
}


class DriftReport(Callback):
    """Writes a table with a row for each step and a figure, if any drift was measured."""

    def __init__(self) -> None:
        self.paths: list[Path] = []

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        kinds = WeightDrift, NTKDrift, WidthLogger
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        rows = [row for each in callbacks if isinstance(each, kinds) for row in each.history]
        if not (rows and trainer.is_global_zero):
            return
        table = pd.DataFrame(rows).groupby("step").last()
        results = ResultFolder(log_folder(trainer), [_TABLE, _FIGURE])
        with results.replacing() as folder:
            write_table(folder / _TABLE, table.reset_index())
            _figure(table).savefig(folder / _FIGURE)
        self.paths = [results.path / _TABLE, results.path / _FIGURE]


def _figure(table: pd.DataFrame) -> Figure:
    panels = {title: table.loc[:, table.columns.str.startswith(s)] for s, title in _PANELS.items()}
    panels = {title: columns for title, columns in panels.items() if columns.shape[1]}
    figure = Figure(figsize=(3.6 * len(panels), 3.2), layout="constrained")
    row = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, columns) in zip(row, panels.items(), strict=True):
        for name, values in columns.items():
            label = "all layers" if name == "weight_drift" else str(name).rpartition("/")[2]
            axes.plot(values.dropna(), ".-", markersize=3, label=label)
        axes.set_xlabel("step")
        axes.set_title(title, fontsize="medium")
        axes.grid(alpha=0.25)
        if columns.shape[1] > 1 or "ntk_drift" in columns:
            axes.legend(fontsize="small")
    return figure
