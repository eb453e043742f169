"""Following a model's ``forward`` on a small graph, and applying a rule at each of its steps."""

import inspect
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, update_wrapper
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only
from torch_geometric.nn import MessagePassing, RGCNConv

from gnn_limits.graph.graph_set import POOLINGS
from gnn_limits.layers.base import Layer
from gnn_limits.models.calling import OF_THE_LOGITS, READ_THE_SHAPE, SOFTMAXES, call_on
from gnn_limits.models.initialisation import Laws
from gnn_limits.models.probes import Probe
from gnn_limits.models.refusals import UNDER_NO_GRAD, ModuleStack, Unsupported, refusing_at
from gnn_limits.models.tracing import convolutions, functions
from gnn_limits.models.tracing.pools import Pools
from gnn_limits.models.tracing.trace import Channels, Column, Trace, Value

_RESHAPES = "squeeze", "view", "reshape", "flatten"
_READ_VALUES = "item", "bool", "tolist", "numpy", "int"
_DIVISIONS = "div", "truediv", "itruediv"
_THRESHOLDS = "clamp", "clip", "clamp_max", "clamp_min", "lt", "le", "gt", "ge", "topk"


class Tracer(TorchFunctionMode):
    """Knows the ``Value`` of each tensor that was computed from ``x``.

    The passing of messages is one step. All else is followed down to torch's functions.
    """

    def __init__(self, model: nn.Module, laws: Laws, probe: Probe) -> None:
        super().__init__()
        data = probe.data(next(model.parameters()).dtype)
        self.model, self.data, self.trace = model, data, Trace(model, laws)
        self._input: Value = (Channels(0, data.num_features),)
        self._filters = convolutions.filters_on(probe, data.x.dtype)
        self._pools = Pools(self.trace, data.batch.clone())
        self._values: dict[int, tuple[Tensor, Any]] = {}  # a tensor that is kept keeps its id
        self._softmaxed: set[int] = set()
        self._modules, self._is_paused = ModuleStack(model), False
        self._is_in_known_code = False  # whose thresholds do not change its results

    def layers(self) -> list[Layer]:
        """Trace the model, and return its layers. It gets hooks, so it should be a copy."""
        for module in self.model.modules():
            if type(module) is RGCNConv:
                as_one_step = partial(self._relational, module, module.forward)
                module.forward = update_wrapper(as_one_step, module.forward)
            elif isinstance(module, MessagePassing):
                module.propagate = partial(self._propagate, module.propagate)
        self._mark(self.data.x, self._input)
        with self:
            out = call_on(self.model, self.data)
        with self._step("Its output"):
            if isinstance(self._values.get(id(out), (None, Column(None)))[1], Column):
                raise Unsupported("It is not one tensor that is computed from x.")
            if id(out) in self._softmaxed:
                warnings.warn(OF_THE_LOGITS, stacklevel=1)
            return self.trace.layers(self._values[id(out)][1])

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        given = [t for t in _tensors([args, list(kwargs.values())]) if id(t) in self._values]
        name, live = func.__name__.strip("_"), args
        is_threshold = name in _THRESHOLDS and not (given or self._is_in_known_code)
        if is_threshold and _has_a_size([*args, *kwargs.values()]):
            with self._step(name):
                raise Unsupported("It may act otherwise on a larger graph.")
        if self._is_paused or not given:
            return func(*args, **kwargs)
        if name == "scatter_add" and args and id(args[0]) not in self._values:
            args = args[0].clone(), *args[1:]  # its rule reads what the call overwrites
        result = func(*live, **kwargs)
        if name in READ_THE_SHAPE or (name == "expand_as" and id(args[0]) not in self._values):
            return result
        has_tensors = any(True for _ in _tensors(result))
        if has_tensors or name in _READ_VALUES or name == "setitem":
            with self._step(name):
                self._mark(result, value := self._function(name, given, result, args, kwargs))
            if result is given[0]:  # a change in place reaches the tensor's views too
                for view, _ in list(self._values.values()):
                    if view.data_ptr() == result.data_ptr():
                        self._mark(view, value)
        return result

    def _function(
        self, name: str, given: list[Tensor], result: Any, args: Any, kwargs: Any
    ) -> Value | Column:
        if any(id(tensor) in self._softmaxed for tensor in given):
            raise Unsupported("It follows a softmax.")
        value, first = self._values[id(given[0])][1], given[0]
        if name in SOFTMAXES:
            self._softmaxed.add(id(result))
            return value
        keeps_rows = name in _RESHAPES and result.shape[:1] == first.shape[:1]
        if keeps_rows and result.ndim <= 2:  # it changes nothing, or flattens a single output
            return value
        if column := self._column(name, value, result, args):
            return column
        if name == "embedding" and first.ndim == 1 and value in (self._input, Column(None)):
            self._mark(first, Column(0))  # x has no other
        if name != "embedding" and any(isinstance(self._values[id(t)][1], Column) for t in given):
            raise Unsupported("It reads single columns of x, other than to embed them.")
        named = {key: self._symbolic(argument) for key, argument in kwargs.items()}
        try:
            return self._by_rule(name, *map(self._symbolic, args), **named)
        except TypeError as error:
            raise Unsupported(f"It has an argument that is not handled ({error}).") from error

    def _column(self, name: str, value: Any, result: Any, args: Any) -> Column | None:
        """What is left of ``x`` once a column is picked or it is rounded, if this step does so."""
        if value != self._input and not isinstance(value, Column):
            return None
        if name in ("long", "int", "to") and not result.is_floating_point():
            return Column(None) if value == self._input else value
        match name, args[1:], value in (self._input, Column(None)):
            case "getitem", [(slice(start=None, stop=None, step=None), int(number))], True:
                return Column(number) if number >= 0 else None
        return None

    def _by_rule(self, name: str, /, *args: Any, **kwargs: Any) -> Value:
        if name in POOLINGS:
            return self._pools.reduced(name, *args, **kwargs)
        if name == "scatter_add":
            return self._pools.scattered(*args, **kwargs)
        if (
            name in _DIVISIONS
            and len(args) == 2
            and not kwargs
            and (mean := self._pools.mean(*args))
        ):
            return mean
        rule = functions.RULES.get(name, partial(functions.elementwise, name))
        return rule(self.trace, *args, **kwargs)

    def _symbolic(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return list(map(self._symbolic, argument))
        return self._values[id(argument)][1] if id(argument) in self._values else argument

    def _mark(self, tensor: Tensor, value: Value | Column) -> None:
        self._values[id(tensor)] = tensor, value

    def _propagate(self, propagate: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        """Pass the messages, and find which fixed filter that is."""
        given = [t for t in _tensors(list(kwargs.values())) if id(t) in self._values]
        with self._paused():
            out = propagate(*args, **kwargs)
        if not given:
            return out

        def applied_to(signal: Tensor) -> Tensor:
            """The same call on ``signal``. Any other hidden features must not count."""

            def replaced(tensor: Tensor) -> Tensor:
                is_other = id(tensor) in self._values and tensor is not given[0]
                return (
                    signal if tensor is given[0] else tensor.detach().exp() if is_other else tensor
                )

            return propagate(*args, **tree_map_only(Tensor, replaced, kwargs))

        with self._step("propagate"), self._paused():
            layers = self._filters.like(applied_to, given[0])
            self._mark(out, self.trace.apply(self._channels(given[0]), *layers))
        return out

    def _relational(self, conv: Any, forward: Any, *args: Any, **kwargs: Any) -> Tensor:
        """An ``RGCNConv`` is one step, since it picks edges by their types."""
        given, data = inspect.signature(forward).bind(*args, **kwargs).arguments, self.data
        with self._paused(is_known_code=True):
            out = forward(*args, **kwargs)
        with self._step(""), self._paused():
            has_own_edges = given["edge_index"] is data.edge_index and not data.edge_index._version
            if not (has_own_edges and given["edge_type"] is data.edge_type):
                raise Unsupported("It is given other edges or types than the graph's.")
            self._mark(out, convolutions.relational(self.trace, conv, self._channels(given["x"])))
        return out

    def _channels(self, tensor: Any) -> Value:
        _, value = self._values.get(id(tensor), (None, Column(None)))
        if isinstance(value, Column) or id(tensor) in self._softmaxed:
            raise Unsupported("It is given something other than hidden features.")
        return value

    @contextmanager
    def _paused(self, is_known_code: bool = False) -> Iterator[None]:
        before = self._is_paused, self._is_in_known_code
        self._is_paused, self._is_in_known_code = True, is_known_code
        try:
            yield
        finally:
            self._is_paused, self._is_in_known_code = before

    @contextmanager
    def _step(self, function: str) -> Iterator[None]:
        """Name the function and the module in a refusal."""
        with refusing_at(self._modules.place(function)):
            if not torch.is_grad_enabled():
                raise Unsupported(UNDER_NO_GRAD)
            yield


def _has_a_size(arguments: list[Any]) -> bool:
    """Whether any is a number that a degree or a weight might pass only on some graphs."""
    return any(isinstance(each, int | float) and 1 < abs(each) < math.inf for each in arguments)


def _tensors(nested: Any) -> Iterator[Tensor]:
    if isinstance(nested, Tensor):
        yield nested
    elif isinstance(nested, list | tuple):
        for item in nested:
            yield from _tensors(item)
