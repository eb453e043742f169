"""Bringing the files of earlier releases to today's formats. No other module knows an old one.

Each kind of file has a chain of steps. A step changes a file's contents in memory from one released
format to the next, and nothing is written back.
"""

import json
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml

from gnn_limits.runtime.checks import check_format

Stored = dict[str, Any]
Steps = dict[int, Callable[[], None]]  # by the format that each one reads

CHECKPOINT_FORMAT, SWEEP_FORMAT = 3, 2


def _run(what: str, found: Any, newest: int, steps: Steps) -> None:
    """Run the steps from the format ``found`` onwards."""
    check_format(what, found, newest)
    if found not in (*steps, newest):
        raise ValueError(f"This {what} has format {found}, which no release wrote. Fit it again.")
    for number, step in steps.items():
        if number >= found:
            step()


def _name_edge_types(description: Any) -> None:
    """Give each ``Aggregate`` inside a description its ``edge_type``, which may be left out."""
    if isinstance(description, dict):
        if description.get("class_path") == "gnn_limits.layers.Aggregate":
            description["init_args"].setdefault("edge_type", None)
        description = list(description.values())
    for item in description if isinstance(description, list) else ():
        _name_edge_types(item)


def upgrade_checkpoint(
    checkpoint: Stored, weight_names: Sequence[str] = (), path: Path | None = None
) -> None:
    """Bring a checkpoint to today's format.

    Args:
        weight_names: The keys of the ``state_dict`` of the module that it is loaded into.
        path: Where it was read from, if its data options are wanted.
    """
    steps = {
        1: lambda: _checkpoint_1_to_2(checkpoint, path),
        2: lambda: _checkpoint_2_to_3(checkpoint, weight_names),
    }
    _run("checkpoint", checkpoint.get("gnn_limits", {}).get("format"), CHECKPOINT_FORMAT, steps)
    checkpoint["gnn_limits"]["format"] = CHECKPOINT_FORMAT


def _checkpoint_1_to_2(checkpoint: Stored, path: Path | None) -> None:
    """Format 1 has at most the classes or the target's units, and its data in the run's config."""
    warnings.warn(
        "This checkpoint is from an earlier release, and knows neither its columns nor its "
        "training nodes. The result is right only for the data that it was trained on.",
        stacklevel=1,
    )
    own = checkpoint["gnn_limits"]
    own |= {"trainings": [], "data": {}}
    if targets := checkpoint.pop("GraphDataModule", None):
        roles: Stored = dict.fromkeys(("train", "val", "test", "labelled"), "")
        roles["names"] = {"nodes": 0, "columns": [], "classes": targets["classes"]}
        units = targets.get("centre", 0.0), targets.get("spread", 1.0)
        own["trainings"] = [json.dumps({"roles": roles, "units": units, "rows": "", "labels": ""})]
    if path and (config := path.absolute().parent.with_name("config.yaml")).is_file():
        try:
            own["data"] = dict(yaml.safe_load(config.read_bytes())["data"])
        except (yaml.YAMLError, LookupError, TypeError, ValueError) as error:
            raise ValueError(f"{config} is damaged. Correct it, or remove it.") from error


def _checkpoint_2_to_3(checkpoint: Stored, weight_names: Sequence[str]) -> None:
    """The weights of ``Sage`` had other names, in the same order."""
    _name_edge_types(checkpoint["hyper_parameters"])
    if len(weight_names) == len(weights := checkpoint["state_dict"]):
        checkpoint["state_dict"] = dict(zip(weight_names, weights.values(), strict=True))
        short = ([name.removeprefix("network.") for name in old] for old in (weights, weight_names))
        renamed = dict(zip(*short, strict=True))
        if drift := checkpoint.get("callbacks", {}).get("WeightDrift"):
            drift["start"] = {renamed[name]: start for name, start in drift["start"].items()}


def upgrade_sweep(manifest: Stored, config: Stored) -> None:
    """Bring the contents of ``sweep.json`` to today's format, to be compared with ``config``."""
    steps = {1: lambda: _sweep_1_to_2(manifest["config"], config)}
    _run("sweep folder", manifest.get("format"), SWEEP_FORMAT, steps)


def _sweep_1_to_2(stored: Stored, config: Stored) -> None:
    """Format 1 may lack the loss, the factories and the hash of the held-out nodes."""
    _name_edge_types(stored)
    stored |= {"loss": "half_sse", "factories": [], "held_out": config.get("held_out")} | stored
