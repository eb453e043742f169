"""The pictures of the analyses."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure

_GROWTHS = TwoSlopeNorm(1, 0.4, 1.6)


def depth_profiles(
    profiles: Mapping[str, pd.DataFrame], colours: Mapping[str, Any] | None = None
) -> Figure:
    """A panel for each quantity, with a line for each named profile."""
    quantities = next(iter(profiles.values())).columns
    figure = Figure(figsize=(1 + 3 * len(quantities), 3.2), layout="constrained")
    for axes, quantity in zip(figure.subplots(1, len(quantities)), quantities, strict=True):
        for name, profile in profiles.items():
            axes.plot(profile[quantity], "o-", label=name, color=(colours or {}).get(name))
        axes.set(xlabel="depth", title=quantity.replace("_", " "))
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.grid(alpha=0.25)
        if quantity == "condition_number":
            is_finite = np.isfinite(pd.concat(profiles.values())[quantity])
            axes.set_yscale("log" if is_finite.any() else "linear")
            if not is_finite.all():
                axes.set_xlabel("depth (no point where it is singular)")
    if any(profiles):
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def phases(growth: pd.DataFrame, critical: pd.Series) -> Figure:
    """Blue where signals die, and red where they explode."""
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    axes, growth = figure.subplots(), growth.sort_index().sort_index(axis=1)
    shown = growth.clip(_GROWTHS.vmin, _GROWTHS.vmax)
    mesh = axes.pcolormesh(growth.columns, growth.index, shown, cmap="RdBu_r", norm=_GROWTHS)
    figure.colorbar(mesh, label="growth per layer: dies below 1, explodes above", extend="both")
    if len(line := critical.dropna().sort_index()):
        axes.plot(line, line.index, "o-", color="black", clip_on=False, label="critical")
        axes.legend(loc="upper left")
    axes.set(xlabel="weight variance", ylabel="bias variance")
    axes.set_ylim(bottom=max(axes.get_ylim()[0], 0))
    return figure


def learning(curve: pd.DataFrame) -> Figure:
    """Dashed beyond the labels at hand."""
    figure = Figure(figsize=(5.6, 4), layout="constrained")
    axes, curve = figure.subplots(), curve.sort_index()
    known = curve["error"][~curve["is_extrapolated"]]
    if len(known) < len(curve):
        beyond = curve["error"].iloc[max(len(known) - 1, 0) :]
        axes.plot(beyond, "o--", color="C0", markerfacecolor="white", label="extrapolated")
    if len(known):
        axes.plot(known, "o-", color="C0", label="from the spectrum")
    axes.set(xlabel="labels", ylabel="expected squared error", xscale="log", ylim=(0, None))
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.grid(alpha=0.25)
    axes.legend()
    return figure
