"""Bringing the files of earlier releases to today's formats. No other module knows an old one.

Each kind of file has a chain of steps. A step changes a file's contents in memory from one released
format to the next, and the file itself stays as it is.
"""

import hashlib
import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
import yaml
from torch_geometric.data import Data

from gnn_limits.data.dataset import Dataset
from gnn_limits.graph.arrays import Arrays
from gnn_limits.graph.colours import segment_sums
from gnn_limits.runtime.checks import check_format
from gnn_limits.runtime.files import parsing
from gnn_limits.runtime.progress import say
from gnn_limits.runtime.results import ResultFolder

Stored = dict[str, Any]
Steps = dict[int, Callable[[], None]]  # by the format that each one reads

MODEL_FORMAT, CHECKPOINT_FORMAT, SWEEP_FORMAT = 12, 3, 2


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


def upgrade_model(
    path: Path, header: Stored, arrays: Arrays, fitted_on: Callable[[], Data | None]
) -> None:
    """Bring a GP's file to today's format. ``fitted_on`` gives the graph if the file lacks it."""
    steps = {
        1: lambda: _model_1_to_2(header, arrays),
        2: lambda: _model_2_to_6(path, header, arrays, fitted_on()),
        6: lambda: _model_6_to_7(header, arrays),
        7: lambda: _model_7_to_8(header),
        8: lambda: None,  # it has no second stage, and fewer kinds of solver
        9: lambda: _model_9_to_10(header),
        10: lambda: None,  # it has no model of links
        11: lambda: None,  # its schema has no captions, and its ids and its classes are text
    }
    _run("model", header.get("format"), MODEL_FORMAT, steps)


def _model_1_to_2(header: Stored, arrays: Arrays) -> None:
    """Format 1 is always exact and in float64, and its classes are numbers."""
    header |= {"dtype": "float64", "class_names": list(map(str, range(header["classes"])))}
    arrays["inducing"] = arrays["train"][:0]


def _model_2_to_6(path: Path, header: Stored, arrays: Arrays, data: Data | None) -> None:
    """Format 2 has only its graph's fingerprint, and a mapping of variances for each layer."""
    dataset = None if data is None else Dataset.of(data, getattr(torch, header["dtype"]))
    if dataset is None or dataset.examples.graph.fingerprint() != header["graph"]:
        problem = "Pass that graph" if dataset is None else "These features or edges differ"
        raise ValueError(
            f"{path} is from an earlier release, and opens only on the graph that it was fitted "
            f"on. {problem}. Saved again from there, it will take another graph."
        )
    if dataset.schema.has_ids and not dataset.schema.split:
        say("An earlier release's model cannot tell new labels. Fit again to use any.")
    train, roles = arrays["train"], dataset.roles
    roles = replace(
        roles, train=train, val=np.setdiff1d(roles.val, train), test=np.setdiff1d(roles.test, train)
    )
    classes = list(dict.fromkeys([*header["class_names"], *dataset.schema.classes]))
    described = {"names": replace(dataset.schema, classes=classes).described()} | roles.described()
    arrays |= dataset.examples.arrays() | {
        "roles": np.frombuffer(json.dumps(described).encode(), np.uint8)
    }

    values = header["hyperparameters"]
    by_path = [((i, name), v) for i, own in enumerate(values["layers"]) for name, v in own.items()]
    values |= {"layers": by_path, "weights": []}
    header |= {"unit": "node", "logarithm": None, "tails": []}


def _model_6_to_7(header: Stored, arrays: Arrays) -> None:
    """Format 6 has the fitted prior in the place of the settings, and any logarithms as ``y``."""
    _name_edge_types(settings := header.pop("options"))
    architecture, unit_features = settings["architecture"], settings.get("unit_features", False)
    header["prior"] = {
        "architecture": architecture,
        "kind": settings["kind"],
        "unit_features": unit_features,
    }
    summands = architecture["init_args"].get("summands", [{"class_path": ""}])
    if all(each["class_path"].endswith(".Part") for each in summands):
        settings |= {"architecture": None, "pooling": None, "unit_diagonal": None}
    header["settings"] = settings | {"dtype": header["dtype"]}

    header["shape"] = [header["classes"]] if header["classes"] else arrays["y"].shape[1:]
    header["likelihood"] = "Classes" if header["classes"] else "Reals"
    if header["logarithm"]:
        header["likelihood"], (shift,) = "LogReals", header["logarithm"]
        y = np.exp(arrays["y"]) - shift
        arrays["y"] = y * (y > 1e-9 * shift)  # a label of 0 comes back exactly
    header["solver"] = "Nystrom" if len(arrays["inducing"]) else "Cholesky"
    arrays["layerwise"] = np.array(header.get("layerwise", False))


def _model_7_to_8(header: Stored) -> None:
    """Format 7 chose no scale for its target, and was as sure far from its labels as near them."""
    header["settings"]["log_target"] = header["settings"].get("log_target") or None
    header |= {"offset": header.pop("logarithm", None) or [], "allows_for_distance": False}


def _model_9_to_10(header: Stored) -> None:
    """Format 9 has one likelihood for all of several targets."""
    if header["likelihood"] not in ("Classes", "Ordered") and np.prod(header["shape"]) > 1:
        member = {
            name: header[name] for name in ("likelihood", "tails", "offset") if header.get(name)
        }
        members: list[Stored] = [member | {"shape": []}] * header["shape"][0]
        header |= {"likelihood": "Several", "members": members, "gains": []}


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
        with parsing(f"{config} is damaged", "Correct or remove it.", yaml.YAMLError, ValueError):
            own["data"] = dict(yaml.safe_load(config.read_bytes())["data"])


def _checkpoint_2_to_3(checkpoint: Stored, weight_names: Sequence[str]) -> None:
    """The weights of ``Sage`` had other names, in the same order.

    Its hashes of the examples cannot be converted without the data, so they are marked.
    """
    own = checkpoint["gnn_limits"]
    marked = (json.loads(each) | {"hash_format": 2} for each in own["trainings"])
    own["trainings"] = list(map(json.dumps, marked))
    _name_edge_types(checkpoint["hyper_parameters"])
    if len(weight_names) == len(weights := checkpoint["state_dict"]):
        checkpoint["state_dict"] = dict(zip(weight_names, weights.values(), strict=True))
        short = ([name.removeprefix("network.") for name in old] for old in (weights, weight_names))
        renamed = dict(zip(*short, strict=True))
        if drift := checkpoint.get("callbacks", {}).get("WeightDrift"):
            drift["start"] = {renamed[name]: start for name, start in drift["start"].items()}


def hashes_in_format(number: int, dataset: Dataset) -> np.ndarray:
    """The examples' hashes as a checkpoint of this format has them, to compare with its own."""
    if number > 2:
        return dataset.examples.hashes
    rows = sp.csr_array(dataset.examples.nodes.features.as_matrix(), dtype=np.float32)
    rounded, odd = (rows.data.view(np.uint32) + 2**12) >> 13, np.uint64(0x9E3779B97F4A7C15)
    mixed = (rows.indices.astype(np.uint64) << np.uint64(32) | rounded) * odd
    terms = (mixed ^ (mixed >> np.uint64(29))) * odd * (abs(rows.data) > 1e-6)
    starts = getattr(dataset.examples.graph, "starts", slice(None))  # a graph's is its nodes' sum
    return segment_sums(terms, rows.indptr[starts])


def upgrade_sweep(manifest: Stored, dataset: Dataset, results: ResultFolder) -> None:
    """Bring the contents of ``sweep.json`` to today's format, for a sweep on ``dataset``."""
    steps = {1: lambda: _sweep_1_to_2(manifest["config"], dataset, results)}
    _run("sweep folder", manifest.get("format"), SWEEP_FORMAT, steps)


def _sweep_1_to_2(config: Stored, dataset: Dataset, results: ResultFolder) -> None:
    """Format 1 may lack the loss and the factories, and has hashes of its own for a user's data.

    Its tables and figures have no record, and are given one.
    """

    def digest(*parts: Any) -> str:
        return hashlib.sha256(b"".join(np.asarray(p).tobytes() for p in parts)).hexdigest()[:16]

    results.adopt()
    _name_edge_types(config)
    config |= {"loss": "half_sse", "factories": []} | config
    if "files" in config:
        roles, graph = dataset.roles, dataset.examples.graph.fingerprint().encode()
        held_out = digest(roles.val, [-1], roles.test)
        files = digest(graph, dataset.y.to(dataset.likelihood.dtype), roles.train)
        if (config["files"], config.pop("held_out", held_out)) == (files, held_out):
            config["files"] = dataset.fingerprint()
