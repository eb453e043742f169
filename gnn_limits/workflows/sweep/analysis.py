"""From a sweep's runs to tables and slopes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from gnn_limits.workflows.sweep.folder import Run

QUANTITIES = ("weight_drift", "ntk_drift", "ntk_error", "loss")
_OF_THE_NTK = "ntk_min_eigenvalue", "ntk_max_eigenvalue", "ntk_alignment"
MEASURES = (*QUANTITIES, "predicted_loss", *_OF_THE_NTK)
SCORES = ("val_score", "test_score", "predicted_val_score", "predicted_test_score")
LEAST_WIDTHS = 3
EDGE = 2.0  # of stability: the lr · λ_max above which a step overshoots
_RISE = 1e-3  # of the loss, which is more than rounding


def curves_table(runs: Sequence[Run]) -> pd.DataFrame:
    """A row per run and step."""
    rows = [vars(run) | row for run in runs for row in run.curve]
    return pd.DataFrame(rows).reindex(columns=["model", "width", "seed", "step", *MEASURES])


def runs_table(runs: Sequence[Run], can_diverge: bool = True) -> pd.DataFrame:
    """A row per run, with ``ntk_error`` before training and the other quantities after it.

    ``loss_gap`` is the largest relative distance of the loss from the predicted one, while that is
    above a millionth of its start and so within float32's reach. ``loss_distance`` is the largest
    distance between the two as a share of that start.

    If training ``can_diverge``, as descent on a squared error can, ``sharpest`` is the largest
    ``lr · λ_max`` that was measured, and ``edge_step`` the first step at which that is above 2.
    ``loss_rises`` counts the steps at which the loss went up.
    """
    rows = []
    for run in runs:
        row = {key: value for key, value in vars(run).items() if key not in ("curve", "diverged")}
        row |= {"status": "diverged" if run.diverged else "finished"}
        if not run.diverged:
            curve = pd.DataFrame(run.curve).reindex(columns=MEASURES)
            row |= {name: curve[name].iloc[-1] for name in (*QUANTITIES, "predicted_loss")}
            row |= {name: run.curve[-1].get(name) for name in SCORES}
            resolved = curve[curve["predicted_loss"] > 1e-6 * curve["loss"].iloc[0]]
            row["loss_gap"] = (resolved["loss"] / resolved["predicted_loss"] - 1).abs().max()
            distances = (curve["loss"] - curve["predicted_loss"]).abs()
            row["loss_distance"] = distances.max() / curve["loss"].iloc[0]
        rows.append(
            row
            | (_stability(run) if can_diverge else {})
            | {"ntk_error": run.curve[0].get("ntk_error")}
        )
    first = ["model", "width", "seed", "lr", "lr_times_lambda_max", "status"]
    measured = [*QUANTITIES, "loss_gap", "loss_distance", "predicted_loss", *SCORES]
    measured += ["sharpest", "edge_step", "loss_rises"]
    table = pd.DataFrame(rows).reindex(columns=first + measured)
    return table.astype(dict.fromkeys(measured, float))


def _stability(run: Run) -> dict[str, float]:
    curve = pd.DataFrame(run.curve).reindex(columns=["step", *MEASURES]).set_index("step")
    sharpness, losses = run.lr * curve["ntk_max_eigenvalue"], curve["loss"].dropna()
    rises = (losses.pct_change() > _RISE) & (losses > 1e-6 * losses.max())
    return {
        "sharpest": sharpness.max(),
        "edge_step": sharpness.index[sharpness > EDGE].min(),
        "loss_rises": rises.sum(),
    }


def slopes_table(runs: pd.DataFrame) -> pd.DataFrame:
    """Least-squares slopes of log quantity on log width over all runs, with 95% t intervals."""
    rows = []
    for model, group in runs.groupby("model", sort=False):
        for quantity in QUANTITIES:
            usable = group[group[quantity] > 0]
            if usable["width"].nunique() >= LEAST_WIDTHS:
                fit = stats.linregress(*np.log(usable[["width", quantity]].to_numpy(float)).T)
                error = fit.stderr if usable[quantity].nunique() > 1 else 0.0  # SciPy gives NaN
                margin = stats.t.ppf(0.975, len(usable) - 2) * error
                rows.append((model, quantity, fit.slope, fit.slope - margin, fit.slope + margin))
    return pd.DataFrame(rows, columns=["model", "quantity", "slope", "low", "high"])
