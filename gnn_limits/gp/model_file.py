"""A fitted GP on disk: a NumPy ``.npz`` without pickles.

``header`` is JSON. It has the ``format``; the names of the ``unit``, the ``likelihood`` and the
``solver``; the fields of ``Settings``, ``Prior`` and ``Hyperparameters``; the likelihood's
``shape``, stored fields and any ``members``; and the ``graph``'s fingerprint.
``roles`` is the schema and the split,
as JSON in UTF-8. ``train`` and ``y`` are the training examples and their labels. ``amended``
is those labels as they were fitted, if that differs, and ``groups`` are those of a split.
``times`` and ``settled`` are as in ``Dataset``. The other
arrays are the likelihood's ``conformity`` with its strata, the solver's own fields, and those of
``Examples.arrays``. A second stage has its values in the header, and three arrays.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.holding_out import Scheme
from gnn_limits.data.kinds import EXAMPLES
from gnn_limits.data.roles import Roles
from gnn_limits.gp.fitted_model import FittedModel
from gnn_limits.gp.second_stage.stage import SecondStage, StageValues
from gnn_limits.gp.settings import Prior, Settings
from gnn_limits.gp.solvers import SOLVERS
from gnn_limits.gp.tuning.selection import Hyperparameters
from gnn_limits.graph.arrays import Arrays
from gnn_limits.graph.graph import checked_device, node_ids
from gnn_limits.likelihoods import LIKELIHOODS, Likelihood, Several
from gnn_limits.models.architecture import Architecture
from gnn_limits.models.description import describe, is_whole, rebuild_architecture
from gnn_limits.runtime.checks import check_number
from gnn_limits.runtime.files import atomic, parsing
from gnn_limits.schema.schema import Schema
from gnn_limits.upgrades import MODEL_FORMAT, upgrade_model

_SIZING = "conformity", "conformity_strata"
_STAGE = {f"stage_{name}": name for name in ("means", "nearness", "error_ratios")}
_MACHINE = "max_memory", "device"  # the settings that are given anew when a model is loaded


def save(model: FittedModel, path: Path) -> None:
    dataset, solver, likelihood = model.dataset, model.solver, model.dataset.likelihood
    settings = {k: v for k, v in vars(model.settings).items() if k not in _MACHINE}
    settings["dtype"] = str(settings["dtype"]).removeprefix("torch.")
    if isinstance(offered := settings["architecture"], list | tuple):
        chosen = model.prior.architecture  # any other with a user's code could not be rebuilt
        settings["architecture"] = [a for a in offered if a == chosen or is_whole(describe(a))]
    header = {
        "format": MODEL_FORMAT,
        "unit": next(name for name, kind in EXAMPLES.items() if kind is type(dataset.examples)),
        **_described(likelihood),
        "solver": type(solver).__name__,
        "settings": describe(settings),
        "prior": describe(model.prior._asdict()),
        "hyperparameters": vars(solver.values)
        | {"layers": list(solver.values.layers.variances().items())},
        "allows_for_distance": model.allows_for_distance,
        **({"second_stage": model.stage.values} if model.stage else {}),
        "graph": dataset.examples.graph.fingerprint(),
    }
    roles = {"names": model.schema.described()} | dataset.roles.described()
    arrays: dict[str, Any] = {
        "header": json.dumps(header, allow_nan=False),
        "roles": np.frombuffer(json.dumps(roles, allow_nan=False).encode(), np.uint8),
        "train": solver.train,
        "y": model.training_labels,
        **({} if dataset.amended is None else {"amended": dataset.amended[solver.train]}),
        **{
            name: own
            for name in ("groups", "settled")
            if (own := getattr(dataset, name)) is not None
        },
        **{name: own for name in _SIZING if (own := getattr(likelihood, name)) is not None},
        **{name: getattr(solver, name) for name in solver.own_fields()},
        **{name: getattr(model.stage, own) for name, own in _STAGE.items() if model.stage},
        **dataset.examples.arrays(),
    }
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)


def _described(likelihood: Likelihood) -> dict[str, Any]:
    """Its name, its shape and its fitted values, and for several targets those of each."""
    fitted = {name: getattr(likelihood, name) for name in likelihood.stored}
    found = {"likelihood": type(likelihood).__name__, "shape": likelihood.shape}
    found |= {name: values for name, values in fitted.items() if values != type(values)()}
    if isinstance(likelihood, Several):
        found |= {"members": list(map(_described, likelihood.members)), "gains": likelihood.gains}
    return found


def _rebuilt(description: dict[str, Any]) -> Likelihood:
    """The inverse of ``_described``."""
    blank, fitted = LIKELIHOODS[description["likelihood"]](tuple(description["shape"])), {}
    for name in set(blank.stored) & set(description):
        fitted[name] = type(getattr(blank, name))(*map(float, description[name]))
    if isinstance(blank, Several):
        fitted["members"] = tuple(map(_rebuilt, description["members"]))
        fitted["gains"] = tuple(map(float, description["gains"]))
    return replace(blank, **fitted)


def load(
    path: Path,
    fitted_on: Callable[[], Data | None],
    own: Architecture | None = None,
    max_memory: float | str | None = None,
    device: torch.device | str = "cpu",
) -> FittedModel:
    """The model in a file of any released format.

    Args:
        fitted_on: Gives the graph that it was fitted on. It is called only if the file lacks that.
        own: Its architecture, if that holds a user's code.
    """
    if not path.is_file():
        raise FileNotFoundError(f"There is no model at {path}. Check the path.")
    problem = f"{path} is cut short, damaged, edited or no gnn_limits model"
    readable = partial(parsing, problem, "Fit and save it again.")
    with readable(ValueError), np.load(path, allow_pickle=False) as file:
        arrays = dict(file)
        header = dict(json.loads(str(arrays["header"])))
    with readable():
        upgrade_model(path, header, arrays, fitted_on)
        described, stored = header["prior"]["architecture"], header["settings"]
        if own is not None and describe(own) != described:
            raise ValueError(
                f"{path} was fitted with another architecture: {described}. Pass that one."
            )
        architecture = own or rebuild_architecture(described)

    def rebuilt(offered: Any) -> Any:
        if isinstance(offered, list):
            return list(map(rebuilt, offered))
        return architecture if offered == described else offered and rebuild_architecture(offered)

    stored |= {"max_memory": max_memory, "device": checked_device(device)}
    with readable(ValueError, RuntimeError):
        stored["dtype"] = getattr(torch, stored["dtype"])
        settings = Settings(**stored | {"architecture": rebuilt(stored["architecture"])})
        prior = Prior(**header["prior"] | {"architecture": architecture})
        dataset = _dataset(header, arrays, torch.empty(0, dtype=settings.dtype, device=device))
        return _model(settings, prior, dataset, header, arrays)


def _dataset(header: dict[str, Any], arrays: Arrays, like: torch.Tensor) -> Dataset:
    schema = Schema.rebuilt((described := json.loads(bytes(arrays["roles"])))["names"])
    examples = EXAMPLES[header["unit"]].from_arrays(arrays, like, schema)
    if examples.graph.fingerprint() != header["graph"]:
        raise ValueError("its graph is not the one that was saved")
    count = len(examples)
    roles = replace(Roles.rebuilt(described, count), train=node_ids(arrays["train"], count))

    y = torch.from_numpy(arrays["y"])
    sizing: Any = {name: torch.from_numpy(arrays[name]) for name in _SIZING if name in arrays}
    settled = torch.from_numpy(arrays["settled"]) if "settled" in arrays else None
    trusted = torch.from_numpy(arrays.get("amended", arrays["y"]))
    likelihood = (
        replace(_rebuilt(header), **sizing)
        .named(schema.outputs)
        .standardised_on(trusted if settled is None else settled)
    )
    y, trusted = (likelihood.placed(each, roles.train, count) for each in (y, trusted))
    amended = trusted if "amended" in arrays else None
    dataset = Dataset(
        schema,
        examples,
        likelihood,
        y,
        roles,
        arrays.get("groups"),
        amended,
        arrays.get("times"),
        settled,
    )
    is_finite = (
        likelihood.has_label(trusted[roles.train]).all() and likelihood.spread.isfinite().all()
    )
    if not is_finite or 0 < len(dataset.class_names) < likelihood.outputs:
        raise ValueError("its labels are not finite, or its classes lack names")
    return dataset


def _model(
    settings: Settings, prior: Prior, dataset: Dataset, header: dict[str, Any], arrays: Arrays
) -> FittedModel:
    kernel, stored = settings.kernel(prior, dataset.examples.graph), header["hyperparameters"]
    for name in ("scale", "noise"):
        check_number(name, stored[name], positive=True)
    layers = kernel.layers.with_values({tuple(path): value for path, value in stored["layers"]})
    values, kind = Hyperparameters(**stored | {"layers": layers}), SOLVERS[header["solver"]]
    own = (arrays[name][()] for name in kind.own_fields())
    solver = kind(kernel, values, dataset.roles.train, dataset.targets, *own)
    stage = _stage(header, arrays, dataset) if "second_stage" in header else None
    return FittedModel(
        settings, prior, dataset, solver, Scheme(dataset), header["allows_for_distance"], stage
    )


def _stage(header: dict[str, Any], arrays: Arrays, dataset: Dataset) -> SecondStage:
    own = [torch.from_numpy(arrays[name]).double() for name in _STAGE]
    ridge, shares = header["second_stage"]
    nodes, outputs = len(dataset), dataset.likelihood.outputs
    fits = [each.shape for each in own] == [(nodes, outputs), (nodes,), (outputs,)]
    if not (fits and len(shares) in (1, outputs) and all(each.isfinite().all() for each in own)):
        raise ValueError("its second stage is not that of its graph")
    return SecondStage(StageValues(float(ridge), list(map(float, shares))), *own)
