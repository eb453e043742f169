"""A user's own model in a sweep: a function from the width to a new torch module."""

import importlib.util
import inspect
import itertools
import operator
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing

from gnn_limits.models.architecture import Architecture
from gnn_limits.models.calling import as_measured, call_on, converted_like
from gnn_limits.models.from_pyg import from_pyg
from gnn_limits.models.network import seeded

Factory = Callable[..., nn.Module]
"""It takes ``width``, or ``(features, width, outputs)``."""


def imported(location: str) -> Factory:
    """The factory at ``FILE.py:NAME``, or at ``MODULE:NAME`` as seen from the working folder."""
    place, _, name = location.rpartition(":")
    file = Path(place).expanduser().absolute()
    is_file = file.suffix == ".py"
    sys.path.insert(0, str(file.parent if is_file else Path.cwd()))
    try:
        module = _run_file(file) if is_file else importlib.import_module(place)
        factory = operator.attrgetter(name)(module)
    except (ImportError, AttributeError, ValueError, OSError, SyntaxError) as error:
        raise ValueError(
            f"Cannot import {location} ({error}). Write it as FILE.py:NAME or MODULE:NAME."
        ) from error
    if isinstance(factory, nn.Module) or not callable(factory):
        raise ValueError(f"{location} builds no model. Name a function of the width, or a class.")
    return factory


def _run_file(file: Path) -> ModuleType:
    """The file as a module, under its own name unless another module has that."""
    names = (file.stem + "_" * count for count in itertools.count())
    name = next(name for name in names if name not in sys.modules)
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader  # noqa: PT018
    sys.modules[name] = module = importlib.util.module_from_spec(spec)  # where PyG looks for it
    spec.loader.exec_module(module)
    return module


class OwnModel:
    """A factory, and the graph that its models are for."""

    def __init__(self, name: str, factory: Factory, data: Data, outputs: int) -> None:
        self.name, self._factory, self._data, self._outputs = name, factory, data, outputs
        if isinstance(factory, nn.Module) or not callable(factory):
            raise TypeError(
                f"{name} is a {type(factory).__name__}, and a sweep needs a new model at each "
                "width. Pass an architecture such as gnn_limits.GCN(), or lambda width: "
                "YourModel(...)."
            )
        arguments = inspect.signature(factory).parameters.values()
        variadic = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
        self._required = sum(a.default is a.empty and a.kind not in variadic for a in arguments)
        if not arguments or self._required not in (0, 1, 3):
            raise ValueError(
                f"{name} needs {self._required} arguments. Give a function of the width, or of "
                "(features, width, outputs)."
            )

    def build(self, width: int) -> nn.Module:
        """A new model, whose lazy sizes are known since it has been called once."""
        sizes = (self._data.num_features, width, self._outputs) if self._required == 3 else (width,)
        model = self._factory(*sizes)
        if not isinstance(model, nn.Module) or not any(p.requires_grad for p in model.parameters()):
            raise ValueError(f"{self.name} must return a torch module with trainable parameters.")
        for module in model.modules():
            if isinstance(module, MessagePassing) and hasattr(module, "cached"):
                module.cached = False  # a cache would not follow the model between devices
        self._call(model.cpu().eval())
        return model.train()

    def check(self, widths: tuple[int, ...]) -> None:
        """Refuse a model that would be misjudged, and warn if it has no limit to compare with."""
        with seeded(0):
            first, *others = (self.build(width) for width in widths[:2])
            self._check_outputs(self._call(first.eval()))
            if others and _size(first) == _size(others[0]):
                raise ValueError(
                    f"{self.name} has {_size(first):,} parameters at both width {widths[0]} and "
                    f"{widths[1]}. Make it build a new model of the width that it is given."
                )
            try:
                _architecture(first)
            except ValueError as error:
                cause = str(error).partition(" Estimate ")[0]
                warnings.warn(f"{self.name} is swept without a limit. {cause}", stacklevel=1)
                return
            if not self.is_deterministic(widths[0]):
                warnings.warn(
                    f"{self.name} acts differently in training, as dropout does, so its loss and "
                    "scores have no prediction.",
                    stacklevel=1,
                )

    def is_deterministic(self, width: int) -> bool:
        """Whether it computes the same in training as when its NTK is measured."""
        with seeded(0):
            with as_measured(model := self.build(width), batch_statistics=True):
                measured = self._call(model)
            return torch.allclose(measured, self._call(model))

    def least_bytes(self, widths: tuple[int, ...]) -> int:
        """The parameters at the last of ``widths``, if they grew in a line from the first two."""
        with seeded(0):
            sizes = [sum(p.nbytes for p in self.build(w).parameters()) for w in widths[:2]]
        slope = (sizes[1] - sizes[0]) / (widths[1] - widths[0]) if widths[1:] else 0
        return sizes[0] + int(slope * (widths[-1] - widths[0]))

    def fingerprint(self, width: int, seed: int) -> float:
        """The size of a seeded model's outputs in training, which an edit to its code changes."""
        with seeded(seed):
            return float(self._call(self.build(width)).double().norm())

    @torch.no_grad()
    def _call(self, model: nn.Module) -> Tensor:
        try:
            return call_on(model, self._data, partial(converted_like, next(model.parameters())))
        except (RuntimeError, TypeError) as error:
            raise ValueError(
                f"{self.name} fails on this graph of {self._data.num_features} features "
                f"({error}). Check its sizes, and that it takes (x, edge_index), x or a Data."
            ) from error

    def _check_outputs(self, out: object) -> None:
        wanted = self._data.num_nodes, self._outputs
        if not isinstance(out, Tensor) or out.reshape(len(out), -1).shape != wanted:
            found = f"shape {tuple(out.shape)}" if isinstance(out, Tensor) else type(out).__name__
            raise ValueError(
                f"{self.name} returns {found}. Make it return one tensor of shape {wanted}: a row "
                "per node, and a column per class or target."
            )
        rows = out.reshape(wanted)
        if any(((sums - 1).abs() < 1e-4).all() for sums in (rows.sum(1), rows.exp().sum(1))):
            raise ValueError(
                f"{self.name} ends in a softmax, whose tangent kernel moves at any width. Return "
                "the logits, and sweep with loss='cross_entropy'."
            )


def traced(model: nn.Module) -> Architecture | None:
    """The model's architecture, or ``None`` if it has none. ``OwnModel.check`` tells why."""
    try:
        return _architecture(model)
    except ValueError:
        return None


def _architecture(model: nn.Module) -> Architecture:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* far from (the|its) limit")  # a sweep measures how far
        return from_pyg(model)


def _size(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())
