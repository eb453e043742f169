"""Architectures as plain data, for files that must open without running code."""

from collections.abc import Mapping
from dataclasses import fields
from numbers import Integral
from typing import Any

from gnn_limits import layers, recipes
from gnn_limits.architecture import Architecture, Part, Sum
from gnn_limits.checks import check_choice
from gnn_limits.layers.base import STORED_IF_SET
from gnn_limits.layers.inputs import INPUTS
from gnn_limits.layers.pooling import GlobalPool
from gnn_limits.layers.wiring import Shift, StandardDense, Wiring

_CLASSES: dict[str, type[Any]] = {
    f"gnn_limits.{name}": value
    for name, value in vars(recipes).items()
    if isinstance(value, type) and issubclass(value, Architecture)
} | {f"gnn_limits.layers.{name}": getattr(layers, name) for name in layers.__all__}
_CLASSES |= {
    f"{cls.__module__}.{cls.__name__}": cls
    for cls in (Sum, Part, GlobalPool, Shift, StandardDense, Wiring, *INPUTS)
}
_PATHS = {cls: path for path, cls in _CLASSES.items()}


def describe(value: Any) -> Any:
    """Nested ``class_path`` and ``init_args``, as in a config file. A user's code is only named."""
    if isinstance(value, Architecture) and _PATHS.get(type(value)) in (None, _PATHS[Architecture]):
        arguments = {"layers": describe(value.layers)}
        return {"class_path": _PATHS[Architecture], "init_args": arguments}
    if type(value) in _PATHS:
        arguments = {
            field.name: describe(getattr(value, field.name))
            for field in fields(value)
            if field.metadata != STORED_IF_SET or getattr(value, field.name) is not None
        }
        return {"class_path": _PATHS[type(value)], "init_args": arguments}
    if isinstance(value, layers.Composite):  # its layers tell one instance from another
        return {"external": type(value).__name__, "layers": describe(tuple(value.expand()))}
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
