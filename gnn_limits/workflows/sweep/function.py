"""``gnn_limits.sweep``"""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch_geometric.data import Data

from gnn_limits.models.architecture import Architecture
from gnn_limits.runtime.results import ResultFolder
from gnn_limits.workflows.sweep.config import SweepConfig
from gnn_limits.workflows.sweep.factories import Factory
from gnn_limits.workflows.sweep.result import FILES, SweepResult
from gnn_limits.workflows.sweep.runner import Sweep

Model = Architecture | Factory


def sweep(
    models: Model | Sequence[Model] | Mapping[str, Model],
    data: Data | str,
    widths: Iterable[int] = (64, 256, 1024),
    *,
    attention_widths: Iterable[int] | None = (32, 64, 128),
    learning_rates: float | str | Iterable[float | str] = "auto",
    parameterization: str | Iterable[str] = "ntk",
    loss: str = "half_sse",
    optimizer: str = "SGD",
    seeds: int | Iterable[int] = 3,
    steps: int = 200,
    every_n_steps: int = 20,
    out: str | os.PathLike[str] | None = None,
    device: str = "cpu",
) -> SweepResult:
    """Train networks of many widths, and say whether they are in the NTK regime.

    Args:
        models: Architectures, or functions that build a new model of your own from ``width`` or
            from ``(features, width, outputs)``. Give one, a list, or a dict by name. Your model's
            ``forward`` takes ``(x, edge_index)``, ``x`` or a ``Data``, and returns logits.
        data: A graph with ``y`` and ``train_mask``, or the name of a data set. Its validation and
            test nodes are scored.
        widths: The widths of the hidden layers. A verdict needs three or more.
        attention_widths: The widths of architectures with attention, which have as many heads.
        learning_rates: Numbers, or ``"auto"`` for half the largest stable one under SGD.
        parameterization: ``"ntk"``, ``"standard"`` or ``"mup"``, or several to set side by side.
            It applies to architectures.
        loss: ``"half_sse"`` for half the summed squared error, or the mean ``"cross_entropy"``.
        optimizer: A class in ``torch.optim``, or an import path.
        seeds: How many networks to train at each width, or their seeds.
        steps: Of each full-batch training.
        every_n_steps: Between measurements of the drifts.
        out: A folder for the runs, tables and figures. The runs that it has are not trained again.
        device: Where the networks train.

    Returns:
        The pandas tables ``runs``, ``curves``, ``slopes`` and ``verdicts``, with the methods
        ``training_figure()`` and ``width_figure()``. It prints as the verdicts.

    Example:
        >>> from torch_geometric.nn import GraphSAGE
        >>> result = gl.sweep(lambda w: GraphSAGE(34, w, 2, 4), data, [16, 64], seeds=1, steps=5)
        >>> result.runs["width"].tolist()
        [16, 64]
    """
    named = dict(models) if isinstance(models, Mapping) else _named(models)
    architectures = {name: m for name, m in named.items() if isinstance(m, Architecture)}
    config = SweepConfig(
        models=[],
        architectures=architectures,
        factories={name: m for name, m in named.items() if not isinstance(m, Architecture)},
        options={},
        adjacencies=None,
        widths=_listed(widths),
        attention_widths=None if attention_widths is None else _listed(attention_widths),
        learning_rates=_listed(learning_rates),
        parameterization=_listed(parameterization),
        loss=loss,
        optimizer=optimizer,
        seeds=_listed(seeds) if isinstance(seeds, Iterable) else seeds,
        steps=steps,
        every_n_steps=every_n_steps,
    )
    with tempfile.TemporaryDirectory() if out is None else contextlib.nullcontext(out) as place:
        folder = ResultFolder(Path(place).expanduser(), FILES)
        result = SweepResult.of(Sweep(config, {"dataset": data}, folder, device))
    if out is not None:
        with folder.replacing() as staging:
            result.write(staging)
    return result


def _named(models: Model | Sequence[Model]) -> dict[str, Model]:
    """The models by the names of their classes or functions, numbered where two share one."""
    listed: list[Any] = list(models) if isinstance(models, list | tuple) else [models]
    names = [getattr(model, "__name__", type(model).__name__) for model in listed]
    names = ["model" if name in ("<lambda>", "partial") else name for name in names]
    return {
        name if names.count(name) == 1 else f"{name} {place}": model
        for place, (name, model) in enumerate(zip(names, listed, strict=True), 1)
    }


def _listed(values: Any) -> list[Any]:
    """One value or several, as a list of Python's own numbers and text."""
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return [np.asarray(value).item() for value in (values if several else [values])]
