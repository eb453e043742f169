"""Layers one after another: their limit, and their variances by path."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import cached_property
from typing import Any

from gnn_limits.engine.program import Program
from gnn_limits.engine.samples import Sampler
from gnn_limits.graph.adjacency import BOTH_WAYS
from gnn_limits.layers.base import Layer
from gnn_limits.layers.deferred import Lazy, Sampled
from gnn_limits.layers.linear import Scale
from gnn_limits.layers.pooling import GlobalPool
from gnn_limits.layers.signal import NoLimit, Signal

VARIANCES = ("weight_var", "bias_var", "attention_var")

Path = tuple[int | str, ...]
"""The indices and fields that lead to a value, such as ``(1, "branches", 0, 2, "bias_var")``."""


class LayerSequence(tuple[Layer, ...]):
    """The layers of an architecture or of a branch, the input's first."""

    def __new__(cls, layers: Iterable[Layer] = ()) -> LayerSequence:
        self = super().__new__(cls, layers)
        for layer in self:
            if not isinstance(layer, Layer):
                raise TypeError(f"{layer!r} is no layer. Use instances from gnn_limits.layers.")
        return self

    def __getstate__(self) -> None:
        """Nothing of its caches, so that its pickle is the same before and after it was used."""

    @property
    def has_weights(self) -> bool:
        return any(layer.has_weights for layer in self)

    @property
    def poolings(self) -> set[str]:
        """How it pools each graph's nodes by itself. It is empty for a network of nodes."""
        return {part.pooling for _, part in walk(self) if isinstance(part, GlobalPool)}

    @property
    def reads(self) -> frozenset[str]:
        return frozenset().union(*(part.reads for _, part in walk(self) if isinstance(part, Layer)))

    @cached_property
    def reads_both_ways(self) -> bool:
        """Whether it follows edges against their direction too."""
        return any(path[-1] == "adjacency" and name in BOTH_WAYS for path, name in walk(self))

    @cached_property
    def is_sampled(self) -> bool:
        """Whether its kernels, or those of a summand, are estimates."""
        return any(isinstance(part, Sampled) for _, part in walk(self))

    def scaled_terms(self) -> list[tuple[float, LayerSequence]]:
        """The networks that it adds up, each with the square of the gains that it ends in."""
        *others, last = self
        if others and isinstance(last, Scale):
            return [(last.gain**2 * w, term) for w, term in LayerSequence(others).scaled_terms()]
        if others or not last.added_branches:
            return [(1.0, self)]
        return [term for own in last.added_branches for term in LayerSequence(own).scaled_terms()]

    def sampled_terms(self) -> list[tuple[float, Sampler | LayerSequence]]:
        """Its kernels as a weighted sum of those of samplers and of exact layers."""
        if not self.is_sampled:
            return [(1.0, self)]
        first, *others = self
        gains = [layer.gain for layer in others if isinstance(layer, Scale)]
        if len(gains) < len(others) or not (isinstance(first, Sampled) or first.added_branches):
            raise ValueError(
                "A sampled architecture can be scaled and added to others, but takes no further "
                "layers. Put those into the model, and call from_pyg again."
            )
        weight = math.prod(gains) ** 2
        if isinstance(first, Sampled):
            return [(weight, first.sampler)]
        terms = (LayerSequence(branch).sampled_terms() for branch in first.added_branches)
        return [(weight * inner, term) for some in terms for inner, term in some]

    @cached_property
    def _lazy(self) -> dict[Path, Lazy]:
        return {path: part for path, part in walk(self) if isinstance(part, Lazy)}

    def for_features(self, features: int) -> LayerSequence:
        """The same layers, with each lazy model traced for so many input features."""
        if not self._lazy:
            return self
        branches = {path[:-1]: lazy.traced(features) for path, lazy in self._lazy.items()}
        return self.with_values({path: LayerSequence(own) for path, own in branches.items()})

    def lower(self, signal: Signal) -> Signal:
        """The output in the limit. Raises a ``NoLimit`` that names the layer, if one has none."""
        side_outputs = []
        for position, layer in enumerate(self):
            try:
                _check_own_code(layer)
                output = layer.lower(signal)
            except NoLimit as error:
                here = f"{type(layer).__name__} (layer {position})"
                error.place = f"{error.place} in {here}" if error.place else here
                raise
            if layer.is_side_output:
                side_outputs.append(output)
            else:
                signal = output
        try:
            return Signal.sum([*side_outputs, signal])
        except NoLimit as error:
            error.place = "Readout"
            raise

    def write_steps(self, program: Program, features: int, has_readouts: bool = False) -> int:
        """Add the steps for so many input features to ``program``, and return the output's.

        Layers that pool need a graph that ``has_readouts``, and no others can use one.
        """
        for path, built_for in walk(self):
            if path[-1] == "input_features" and built_for != features:
                raise ValueError(
                    f"The model was built for {built_for:,} features, and the graph has "
                    f"{features:,}. Build it for this graph, and call from_pyg again."
                )
        output = self.lower(Signal.input(program, features))
        if output.is_pooled != has_readouts:
            raise ValueError(
                "This architecture pools each graph's nodes, so its kernels are between whole "
                "graphs. Use graph_kernels or GraphKernel."
            )
        return output.kernels()

    def check_limit(self) -> Signal:
        """The output in the limit, on no graph in particular. Raises ``NoLimit`` without one."""
        return self.lower(Signal.input(Program(), features=1))

    @property
    def has_limit(self) -> bool:
        try:
            self.check_limit()
        except NoLimit:
            return False
        return True

    def variances(self) -> dict[Path, float]:
        """Every weight, bias and attention variance in the tree, in the order of the layers."""
        named = ((path, value) for path, value in walk(self) if path[-1] in VARIANCES)
        return {path: float(value) for path, value in named if not isinstance(value, tuple | list)}

    def with_values(self, values: Mapping[Path, Any]) -> LayerSequence:
        """The same tree with these values at their paths."""
        return _replaced(self, values)


def walk(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each layer, branch and argument inside ``tree`` that is not ``None``, with its path.

    A list of numbers is one argument.
    """
    if isinstance(tree, tuple | list) and all(isinstance(own, int | float) for own in tree[:1]):
        return
    for key, child in _children(tree).items():
        if child is not None:
            yield (*path, key), child
            yield from walk(child, (*path, key))


def _children(tree: Any) -> dict[Any, Any]:
    if isinstance(tree, Layer) and is_dataclass(tree):
        return {field.name: getattr(tree, field.name) for field in fields(tree) if field.init}
    return dict(enumerate(tree)) if isinstance(tree, tuple | list) else {}


def _replaced(tree: Any, values: Mapping[Path, Any]) -> Any:
    if not values or () in values:
        return values.get((), tree)
    children = {
        key: _replaced(child, {path[1:]: v for path, v in values.items() if path[0] == key})
        for key, child in _children(tree).items()
    }
    return replace(tree, **children) if is_dataclass(tree) else type(tree)(children.values())  # type: ignore[type-var]


def _check_own_code(layer: Layer) -> None:
    """Refuse a finite form or a rule from outside this package.

    Nothing could check that the two agree, or that the rule still holds on a tile of a block.
    """
    for cls in type(layer).__mro__:
        overridden = {"limit", "lower", "module"} & set(vars(cls))
        if overridden and not cls.__module__.startswith("gnn_limits."):
            raise NoLimit(
                f"It defines its own {' and '.join(sorted(overridden))}. Subclass "
                "layers.Composite, and return the layers that it is made of from expand()."
            )
