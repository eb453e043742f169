"""The figures of a sweep."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.typing import LineStyleType
from scipy import stats

from gnn_limits.workflows.sweep.analysis import EDGE

_TITLES = {
    "loss": "training loss",
    "weight_drift": "weight drift  ‖θ − θ₀‖ / ‖θ₀‖",
    "ntk_drift": "NTK drift  ‖Θ − Θ₀‖ / ‖Θ₀‖",
    "ntk_error": "initial NTK from its limit  ‖Θ₀ − Θ∞‖ / ‖Θ∞‖",
    "sharpness": "lr · λ_max of the sharpest seed",
    "ntk_alignment": "the NTK's alignment with the target",
}
_BY_STEP = {"loss": "log", "weight_drift": "log", "ntk_drift": "log"}  # with their scales
_BY_STEP |= {"sharpness": "linear", "ntk_alignment": "linear"}


def training_figure(curves: pd.DataFrame, runs: pd.DataFrame, verdicts: dict[str, str]) -> Figure:
    """A row per model: each measure against the step, as means over the finished seeds."""
    figure = Figure(figsize=(17, 0.3 + 2.9 * len(verdicts)), layout="constrained")
    curves = curves.merge(runs[["model", "width", "seed", "status", "lr", "sharpest", "edge_step"]])
    curves["sharpness"] = curves["lr"] * curves["ntk_max_eigenvalue"]
    panels = figure.subfigures(len(verdicts), 1, squeeze=False)[:, 0]
    for panel, (model, verdict) in zip(panels, verdicts.items(), strict=True):
        panel.suptitle(
            f"{model}: {verdict}", x=0.01, ha="left", fontweight="bold", parse_math=False
        )
        _training_row(panel.subplots(1, len(_BY_STEP)), curves[curves["model"] == model])
    return figure


def _training_row(axes: np.ndarray, curves: pd.DataFrame) -> None:
    colors = colormaps["viridis"](np.linspace(0.9, 0.15, curves["width"].nunique()))
    quantities = list(_BY_STEP)
    for color, (width, seeds) in zip(colors, curves.groupby("width"), strict=True):
        finished = seeds[seeds["status"] == "finished"]
        shown, label = (finished, f"{width}") if len(finished) else (seeds, f"{width}, diverged")
        means = shown.groupby("step")[[*quantities, "predicted_loss"]].mean()
        means["sharpness"] = shown.groupby("step")["sharpness"].max()
        for ax, quantity in zip(axes, quantities, strict=True):
            measured = means[quantity][means[quantity] > 0]
            dots = {"marker": "o", "clip_on": False, "in_layout": False}  # too few for a line
            ax.plot(measured, color=color, label=label, **(dots if len(measured) < 3 else {}))
    for ax, quantity in zip(axes, quantities, strict=True):
        ax.set(xlabel="step", yscale=_BY_STEP[quantity], xlim=(0, curves["step"].max()))
        ax.set_title(_TITLES[quantity], fontsize="medium")
        ax.grid(alpha=0.25)
        if (curves[quantity] == 0).any() and not (curves[quantity] > 0).any():
            ax.text(0.5, 0.5, "exactly 0", ha="center", transform=ax.transAxes)
    if curves["sharpest"].notna().any():
        _mark_the_edge(axes[quantities.index("sharpness")], curves)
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
    axes[-1].legend(
        *axes[0].get_legend_handles_labels(), title="width", loc="upper left", bbox_to_anchor=(1, 1)
    )


def _mark_the_edge(ax: Axes, curves: pd.DataFrame) -> None:
    ax.axhline(EDGE, color="gray", linestyle=":")
    passed = curves[curves["edge_step"] > 0]
    words = "edge of stability"
    if len(passed := passed[passed["width"] == passed["width"].max()]):
        words += (
            f"\nwidth {passed['width'].max():,} passes it by step {passed['edge_step'].min():,.0f}"
        )
    ax.set_ylim(0, np.clip(1.1 * curves["sharpness"].max(), 1.4 * EDGE, 10 * EDGE))
    ax.text(0.98, 0.97, words, ha="right", va="top", color="dimgray", transform=ax.transAxes)


def width_figure(runs: pd.DataFrame, metric: str) -> Figure:
    """Each run's drifts, final loss and test score against its width, with their means.

    The drifts have a line of slope -1/2 beside them, and the others that of the infinite network.
    """
    figure = Figure(figsize=(12, 7), layout="constrained")
    axes = figure.subplot_mosaic(
        [["weight_drift", "ntk_drift", "ntk_error"], ["loss", "test_score", "legend"]]
    )
    legend = axes.pop("legend")
    titles = _TITLES | {"test_score": f"test {'R²' if metric == 'r2' else metric}"}
    colors = {model: f"C{index}" for index, model in enumerate(runs["model"].unique())}
    for quantity, ax in axes.items():
        ax.set_title(titles[quantity], fontsize="medium")
        _width_panel(ax, runs, quantity, colors)

    handles = [Line2D([], [], color=color) for color in colors.values()]
    guides: dict[str, LineStyleType] = {"slope −1/2": ":"}
    if any(line.get_linestyle() == "--" for ax in axes.values() for line in ax.lines):
        guides["infinite width"] = "--"
    handles += [Line2D([], [], color="gray", linestyle=style) for style in guides.values()]
    legend.set_axis_off()
    for name in legend.legend(handles, [*colors, *guides], loc="center left").get_texts():
        name.set_parse_math(False)
    return figure


def _width_panel(ax: Axes, runs: pd.DataFrame, quantity: str, colors: dict[str, str]) -> None:
    is_score = quantity == "test_score"
    usable = runs[runs[quantity].notna() if is_score else runs[quantity] > 0]
    if usable.empty:
        words = "exactly 0" if (runs[quantity] == 0).any() else "not measured"
        ax.text(0.5, 0.5, words, ha="center", transform=ax.transAxes)
        ax.set_axis_off()
        return
    for model, group in usable.groupby("model", sort=False):
        color, by_width = colors[str(model)], group.groupby("width")[quantity]
        ax.plot(group["width"], group[quantity], ".", color=color, alpha=0.4)
        ax.plot(by_width.mean() if is_score else by_width.agg(stats.gmean), color=color)
        if f"predicted_{quantity}" in group:
            infinite = group[group["width"] == group["width"].max()][f"predicted_{quantity}"].mean()
            # A predicted loss may lie far below float32's rounding.
            if infinite > (-np.inf if is_score else usable[quantity].min() / 1000):
                ax.axhline(infinite, linestyle="--", color=color)
    if f"predicted_{quantity}" not in usable:
        ends = usable["width"].agg(["min", "max"]).to_numpy()
        narrowest = usable[usable["width"] == ends[0]]
        ax.plot(ends, 1.5 * narrowest[quantity].max() * (ends / ends[0]) ** -0.5, ":", color="gray")
    ax.set(xlabel="width", yscale="linear" if is_score else "log")
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.grid(alpha=0.25)
