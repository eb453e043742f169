"""From a sweep's runs to tables, slopes and verdicts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from gnn_limits.experiments.sweep.folder import Run

QUANTITIES = ("weight_drift", "ntk_drift", "ntk_error", "loss")
MEASURES = (*QUANTITIES, "predicted_loss", "ntk_min_eigenvalue", "ntk_max_eigenvalue")
FALLING = -0.25  # halfway between the theory's slope of -1/2 or steeper, and no fall at all
LEAST_WIDTHS = 3


class Verdict(NamedTuple):
    model: str
    verdict: str
    reason: str


def curves_table(runs: Sequence[Run]) -> pd.DataFrame:
    """A row per run and step."""
    rows = [vars(run) | row for run in runs for row in run.curve]
    return pd.DataFrame(rows).reindex(columns=["model", "width", "seed", "step", *MEASURES])


def runs_table(runs: Sequence[Run]) -> pd.DataFrame:
    """A row per run, with ``ntk_error`` before training and the other quantities after it.

    ``loss_gap`` is the largest relative distance of the loss from the predicted one, while that is
    above a millionth of its start and so within float32's reach.
    """
    rows = []
    for run in runs:
        row = {key: value for key, value in vars(run).items() if key not in ("curve", "diverged")}
        row |= {"status": "diverged" if run.diverged else "finished"}
        if not run.diverged:
            curve = pd.DataFrame(run.curve).reindex(columns=MEASURES)
            row |= {name: curve[name].iloc[-1] for name in QUANTITIES}
            resolved = curve[curve["predicted_loss"] > 1e-6 * curve["loss"].iloc[0]]
            row["loss_gap"] = (resolved["loss"] / resolved["predicted_loss"] - 1).abs().max()
        rows.append(row | {"ntk_error": run.curve[0].get("ntk_error")})
    first = ["model", "width", "seed", "lr", "lr_times_lambda_max", "status"]
    return pd.DataFrame(rows).reindex(columns=[*first, *QUANTITIES, "loss_gap"])


def slopes_table(runs: pd.DataFrame) -> pd.DataFrame:
    """Least-squares slopes of log quantity on log width over all runs, with 95% t intervals."""
    rows = []
    for model, group in runs.groupby("model", sort=False):
        for quantity in QUANTITIES:
            usable = group[group[quantity].astype(float) > 0]
            if usable["width"].nunique() >= LEAST_WIDTHS:
                fit = stats.linregress(*np.log(usable[["width", quantity]].to_numpy(float)).T)
                margin = stats.t.ppf(0.975, len(usable) - 2) * fit.stderr
                rows.append((model, quantity, fit.slope, fit.slope - margin, fit.slope + margin))
    return pd.DataFrame(rows, columns=["model", "quantity", "slope", "low", "high"])


def verdict(
    model: str, runs: pd.DataFrame, slopes: pd.DataFrame, gradient_descent: bool
) -> Verdict:
    """Whether the drifts of the weights and of the NTK both vanish as the width grows."""
    runs, slopes = runs[runs["model"] == model], slopes[slopes["model"] == model]
    widest = runs[runs["width"] == runs["width"].max()]
    diverged = int((runs["status"] == "diverged").sum())
    lost = f" {diverged} of {len(runs)} runs diverged." if diverged else ""

    def say(conclusion: str, reason: str) -> Verdict:
        return Verdict(model, conclusion, reason + lost)

    if gradient_descent and (sharpness := widest["lr_times_lambda_max"].mean()) > 2:
        limit = 2 * widest["lr"].mean() / sharpness
        return say(
            "step above the stability limit",
            f"lr · λ_max is {sharpness:.3g}, above 2, so descent under a fixed NTK diverges. "
            f"Use a learning rate below {limit:.3g}.",
        )
    if (widest["status"] == "diverged").any():
        return say("not in the NTK regime", "Training diverged at the largest width.")
    drifts = slopes[slopes["quantity"].isin(["weight_drift", "ntk_drift"])]
    if len(drifts) < 2:
        return say("too few widths to tell", f"Slopes need drift at {LEAST_WIDTHS} widths or more.")
    measured = " and ".join(
        f"{row.quantity} goes as width^{row.slope:.2f} [{row.low:.2f}, {row.high:.2f}]"
        for row in drifts.itertuples()
    )
    if (drifts["high"] < FALLING).all():
        return say("in the NTK regime", f"{measured}: both fall faster than width^{FALLING}.")
    if (drifts["low"] > FALLING).any():
        return say(
            "not in the NTK regime", f"{measured}: not both fall as fast as width^{FALLING}."
        )
    return say("too few widths to tell", f"{measured}: add widths or seeds to clear {FALLING}.")
