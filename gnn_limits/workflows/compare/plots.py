"""The figures of a comparison's report."""

import itertools
import math

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from gnn_limits import analysis
from gnn_limits.analysis import figures
from gnn_limits.primitives.covariance import unit_diagonal
from gnn_limits.workflows.compare.diagnostics import Diagnostics
from gnn_limits.workflows.compare.protocol import Result, in_words
from gnn_limits.workflows.models import NETWORKS

_LOWEST_R2 = -0.1


def _colours(names: list[str]) -> dict[str, tuple[float, ...]]:
    return {name: colormaps["tab20"](i % 20) for i, name in enumerate(names)}


def score_against_time(results: list[Result]) -> Figure:
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    axes, colours = (
        figure.subplots(),
        _colours([r.model for r in results if r.model not in NETWORKS]),
    )
    markers = itertools.cycle("s^DPX*h<")
    for result in results:
        marker, colour = (
            "o" if result.model in colours else next(markers),
            colours.get(result.model, "0.25"),
        )
        label = result.model
        if result.test < _LOWEST_R2:
            label, marker = f"{label} ({result.test:.1f}, off the scale)", "v"
        score = max(result.test, _LOWEST_R2)
        axes.errorbar(
            result.seconds,
            score,
            result.std or None,
            fmt=marker,
            color=colour,
            label=label,
            markersize=8,
        )
    axes.set(xscale="log", xlabel="seconds", ylabel=f"test {in_words(results[0].metric)}")
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def spectra(diagnostics: Diagnostics) -> Figure:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    axes, colours = figure.subplots(), _colours(list(diagnostics.kernels))
    for name, kernel in diagnostics.kernels.items():
        values = analysis.spectrum(kernel)
        shares = values[values > 0] / values.sum()
        axes.loglog(range(1, len(shares) + 1), shares, label=name, color=colours[name])
    axes.set(xlabel="rank of the eigenvalue", ylabel="share of the trace")
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def heat_maps(diagnostics: Diagnostics) -> Figure:
    columns = min(len(diagnostics.kernels), 4)
    rows = math.ceil(len(diagnostics.kernels) / columns)
    figure = Figure(figsize=(2.6 * columns, 2.35 * rows), layout="constrained")
    borders = np.flatnonzero(np.diff(diagnostics.strata)) + 0.5
    for place, (name, kernel) in enumerate(diagnostics.kernels.items(), 1):
        axes = figure.add_subplot(rows, columns, place, title=name, xticks=[], yticks=[])
        unit = unit_diagonal(kernel).double()
        low, high = unit.quantile(0.02).item(), unit.quantile(0.98).item()
        figure.colorbar(axes.imshow(unit.numpy(), vmin=low, vmax=high), shrink=0.75, format="%.2f")
        for border in borders:
            axes.axhline(border, color="white", linewidth=0.4)
            axes.axvline(border, color="white", linewidth=0.4)
    return figure


def depth_profiles(diagnostics: Diagnostics) -> Figure:
    return figures.depth_profiles(diagnostics.profiles, _colours(list(diagnostics.kernels)))
