"""The figures of a sweep."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

_TITLES = {
    "loss": "training loss",
    "weight_drift": "weight drift  ‖θ − θ₀‖ / ‖θ₀‖",
    "ntk_drift": "NTK drift  ‖Θ − Θ₀‖ / ‖Θ₀‖",
    "ntk_error": "initial NTK from its limit  ‖Θ₀ − Θ∞‖ / ‖Θ∞‖",
}


def training_figure(curves: pd.DataFrame, runs: pd.DataFrame, verdicts: dict[str, str]) -> Figure:
    """A row per model: loss and both drifts against the step, as means over the finished seeds."""
    figure = Figure(figsize=(12, 0.3 + 2.9 * len(verdicts)), layout="constrained")
    curves = curves.merge(runs[["model", "width", "seed", "status"]])
    panels = figure.subfigures(len(verdicts), 1, squeeze=False)[:, 0]
    for panel, (model, verdict) in zip(panels, verdicts.items(), strict=True):
        panel.suptitle(
            f"{model}: {verdict}", x=0.01, ha="left", fontweight="bold", parse_math=False
        )
        _training_row(panel.subplots(1, 3), curves[curves["model"] == model])
    return figure


def _training_row(axes: np.ndarray, curves: pd.DataFrame) -> None:
    colors = colormaps["viridis"](np.linspace(0.9, 0.15, curves["width"].nunique()))
    quantities = ["loss", "weight_drift", "ntk_drift"]
    for color, (width, seeds) in zip(colors, curves.groupby("width"), strict=True):
        finished = seeds[seeds["status"] == "finished"]
        shown, label = (finished, f"{width}") if len(finished) else (seeds, f"{width}, diverged")
        means = shown.groupby("step")[[*quantities, "predicted_loss"]].mean()
        for ax, quantity in zip(axes, quantities, strict=True):
            measured = means[quantity][means[quantity] > 0]
            dots = {"marker": "o", "clip_on": False, "in_layout": False}  # too few for a line
            ax.plot(measured, color=color, label=label, **(dots if len(measured) < 3 else {}))
    for ax, quantity in zip(axes, quantities, strict=True):
        ax.set(xlabel="step", yscale="log", xlim=(0, curves["step"].max()))
        ax.set_title(_TITLES[quantity], fontsize="medium")
        ax.grid(alpha=0.25)
        if (curves[quantity] == 0).any() and not (curves[quantity] > 0).any():
            ax.text(0.5, 0.5, "exactly 0", ha="center", transform=ax.transAxes)
    low, high = axes[0].get_ylim()
    high = min(high, 1e4 * curves["loss"][curves["step"] == 0].max())
    if means["predicted_loss"].notna().any():  # started from the widest networks' own outputs
        axes[0].plot(
            means["predicted_loss"].clip(upper=10 * high),
            "--",
            color="crimson",
            label="∞, predicted",
        )
    axes[0].set_ylim(max(low, curves["loss"].min() / 2), high)
    axes[2].legend(
        *axes[0].get_legend_handles_labels(), title="width", loc="upper left", bbox_to_anchor=(1, 1)
    )


def width_figure(runs: pd.DataFrame) -> Figure:
    """Each run's drifts and final loss against its width, with geometric means.

    The drifts have a line of slope -1/2 beside them, and the loss that of the infinite network.
    """
    figure = Figure(figsize=(16, 4), layout="constrained")
    axes, entries = figure.subplots(1, 4), {}
    for ax, quantity in zip(axes, ("weight_drift", "ntk_drift", "ntk_error", "loss"), strict=True):
        ax.set_title(_TITLES[quantity], fontsize="medium")
        usable = runs[runs[quantity].astype(float) > 0].astype({quantity: float})
        if usable.empty:
            words = "exactly 0" if (runs[quantity] == 0).any() else "not measured"
            ax.text(0.5, 0.5, words, ha="center", transform=ax.transAxes)
            ax.set_axis_off()
            continue
        for index, model in enumerate(runs["model"].unique()):
            group, color = usable[usable["model"] == model], f"C{index}"
            ax.plot(group["width"], group[quantity], ".", color=color, alpha=0.4)
            means = np.exp(np.log(group[quantity]).groupby(group["width"]).mean())
            (entries[model],) = ax.plot(means, color=color)
            infinite = group["predicted_loss"].mean()  # it may lie far below float32's rounding
            if quantity == "loss" and infinite > usable["loss"].min() / 1000:
                ax.axhline(infinite, linestyle="--", color=color)
                entries["infinite width"] = Line2D([], [], linestyle="--", color="gray")
        if quantity != "loss":
            ends = usable["width"].agg(["min", "max"]).to_numpy()
            guide = 1.5 * (usable[quantity] * usable["width"] ** 0.5).max() / ends**0.5
            (entries["slope −1/2"],) = ax.plot(ends, guide, ":", color="gray")
        ax.set(xlabel="width", yscale="log")
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:g}")
        ax.grid(alpha=0.25)
    guides_last = sorted(entries, key=lambda name: name not in set(runs["model"]))
    legend = figure.legend(
        [entries[name] for name in guides_last], guides_last, loc="outside right upper"
    )
    for name in legend.get_texts():
        name.set_parse_math(False)
    return figure
