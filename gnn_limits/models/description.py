"""Architectures as plain data, for files that must open without running code."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from numbers import Integral
from typing import Any

from gnn_limits import layers
from gnn_limits.layers.activation import TorchFunction
from gnn_limits.layers.deferred import OwnCode
from gnn_limits.layers.inputs import INPUTS
from gnn_limits.layers.pooling import GlobalPool
from gnn_limits.layers.sparse_inputs import SPARSE_INPUTS
from gnn_limits.layers.wiring import IfWeighted, Shift, StandardDense, Wiring
from gnn_limits.models import recipes
from gnn_limits.models.architecture import Architecture, Part, Sum
from gnn_limits.runtime.checks import check_choice

# Files name a class by these words and its own name. They stay as they are when a module moves.
_REGISTERED: dict[str, Iterable[Any]] = {
    "gnn_limits": (Architecture, *recipes.RECIPES),
    "gnn_limits.architecture": (Sum, Part),
    "gnn_limits.layers": [getattr(layers, name) for name in layers.__all__],
    "gnn_limits.layers.activation": (TorchFunction,),
    "gnn_limits.layers.inputs": INPUTS + SPARSE_INPUTS,
    "gnn_limits.layers.pooling": (GlobalPool,),
    "gnn_limits.layers.wiring": (IfWeighted, Shift, StandardDense, Wiring),
}
_CLASSES = {f"{group}.{cls.__name__}": cls for group in _REGISTERED for cls in _REGISTERED[group]}
_PATHS = {cls: path for path, cls in _CLASSES.items()}


def describe(value: Any) -> Any:
    """Nested ``class_path`` and ``init_args``, as in a config file. A user's code is only named."""
    if isinstance(value, Architecture) and _PATHS.get(type(value)) in (None, _PATHS[Architecture]):
        arguments = {"layers": describe(value.layers)}
        return {"class_path": _PATHS[Architecture], "init_args": arguments}
    if type(value) in _PATHS:
        arguments = {field.name: describe(getattr(value, field.name)) for field in fields(value)}
        return {"class_path": _PATHS[type(value)], "init_args": arguments}
    if isinstance(value, layers.Composite):  # its layers tell one instance from another
        return {"external": type(value).__name__, "layers": describe(tuple(value.expand()))}
    if isinstance(value, OwnCode):
        return {"external": value.name, "fingerprint": value.fingerprint}
    if callable(value) or isinstance(value, layers.Layer):
        return {"external": getattr(value, "__name__", type(value).__name__)}
    if isinstance(value, Mapping):
        return {key: describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str(value)
    return int(value) if isinstance(value, Integral) else float(value)


def is_whole(description: Any) -> bool:
    """Whether it names no code of a user's, so that ``rebuild_architecture`` can make it."""
    try:
        return bool(rebuild_architecture(description))
    except ValueError:
        return False


def importable(description: Any) -> Any:
    """The description with each class's import path as its ``class_path``, for LightningCLI."""
    if isinstance(description, list):
        return [importable(item) for item in description]
    if not isinstance(description, Mapping):
        return description
    cls, arguments = _CLASSES[description["class_path"]], description.get("init_args", {})
    return {
        "class_path": f"{cls.__module__}.{cls.__name__}",
        "init_args": {name: importable(value) for name, value in arguments.items()},
    }


def rebuild_architecture(description: Any) -> Architecture:
    """The inverse of ``describe``. It makes this package's classes and no others."""
    try:
        architecture = _rebuild(description)
    except TypeError as error:
        raise ValueError(f"The architecture has a wrong argument: {error}.") from error
    if not isinstance(architecture, Architecture):
        raise ValueError(f"{description!r} is no architecture. Give its class_path and init_args.")
    return architecture


def _rebuild(description: Any) -> Any:
    if isinstance(description, list):
        return [_rebuild(item) for item in description]
    if not isinstance(description, Mapping):
        return description
    if "external" in description:
        raise ValueError(
            f"The stored architecture uses {description['external']!r}, which is not part of "
            "gnn_limits and was not saved. Pass architecture=... when loading."
        )
    check_choice("class_path", description.get("class_path"), _CLASSES)
    arguments = {name: _rebuild(value) for name, value in description.get("init_args", {}).items()}
    return _CLASSES[description["class_path"]](**arguments)
