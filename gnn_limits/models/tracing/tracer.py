"""Following a model's ``forward`` on a small graph, and applying a rule at each of its steps."""

import inspect
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch_geometric.data import Data
from torch_geometric.nn import GINConv, MessagePassing

from gnn_limits.graph.graph_set import POOLINGS
from gnn_limits.layers.base import Layer
from gnn_limits.models.calling import OF_THE_LOGITS, SOFTMAXES, call_on
from gnn_limits.models.tracing import convolutions, functions
from gnn_limits.models.tracing.pools import Pools
from gnn_limits.models.tracing.trace import Channels, Trace, Unsupported, Value

_RESHAPES = "squeeze", "view", "reshape", "flatten"
_READ_VALUES = "item", "bool", "tolist", "numpy", "int"
_ONES = "ones", "ones_like", "new_ones"
_DIVISIONS = "div", "truediv", "itruediv"
_EXTREMES = "max", "min", "amax", "amin", "scatter_reduce"


class Tracer(TorchFunctionMode):
    """Knows the ``Value`` of each tensor that was computed from ``x``.

    A convolution is one step. All else is followed down to torch's functions.
    """

    def __init__(self, model: nn.Module, data: Data) -> None:
        super().__init__()
        self.model, self.data, self.trace = model, data, Trace(model)
        self._pools = Pools(self.trace, data.batch.clone())
        self._values: dict[int, tuple[Tensor, Value]] = {}  # a tensor that is kept keeps its id
        self._softmaxed: set[int] = set()
        self._modules: list[str] = []
        self._is_paused = False
        edges = data.edge_index, data.edge_weight, data.edge_attr, data.edge_type
        self._edge_versions = [(tensor, tensor._version) for tensor in edges if tensor is not None]
        self._ones: list[Tensor] = []  # which a model may make in the place of missing weights

    def layers(self) -> list[Layer]:
        """Trace the model, and return its layers. It gets hooks, so it should be a copy."""
        modules = self.model.named_modules()
        named = {f"{name} ({type(m).__name__})" if name else "": m for name, m in modules}
        for name, module in named.items():
            if isinstance(module, MessagePassing) and _has_hooks(module):
                with self._step(name):
                    raise Unsupported("It has a hook, which could change its result. Remove that.")
        for name, module in named.items():
            self._watch(module, name)
        self._mark(self.data.x, (Channels(0, self.data.num_features),))
        with self:
            out = call_on(self.model, self.data)
        with self._step("Its output"):
            if not isinstance(out, Tensor) or id(out) not in self._values:
                raise Unsupported("It is not one tensor that is computed from x.")
            if id(out) in self._softmaxed:
                warnings.warn(OF_THE_LOGITS, stacklevel=1)
            return self.trace.layers(self._values[id(out)][1])

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        given = [t for t in _tensors([args, list(kwargs.values())]) if id(t) in self._values]
        if func.__name__ in _ONES and not self._is_paused:
            self._ones.append(ones := func(*args, **kwargs))
            return ones
        if self._is_paused or not given:
            return func(*args, **kwargs)
        name, live = func.__name__.strip("_"), args
        if name == "scatter_add" and args and id(args[0]) not in self._values:
            args = args[0].clone(), *args[1:]  # its rule reads what the call overwrites
        result = func(*live, **kwargs)
        if name == "new_zeros" or (name == "expand_as" and id(args[0]) not in self._values):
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
    ) -> Value:
        if any(id(tensor) in self._softmaxed for tensor in given):
            raise Unsupported("It follows a softmax.")
        value, first = self._values[id(given[0])][1], given[0]
        if name in SOFTMAXES:
            self._softmaxed.add(id(result))
            return value
        keeps_rows = name in _RESHAPES and result.shape[:1] == first.shape[:1]
        if keeps_rows and result.ndim <= 2:  # it changes nothing, or flattens a single output
            return value
        named = {key: self._symbolic(argument) for key, argument in kwargs.items()}
        try:
            return self._by_rule(name, *map(self._symbolic, args), **named)
        except TypeError as error:
            raise Unsupported(f"It has an argument that is not handled ({error}).") from error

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
        if name not in functions.RULES:
            raise Unsupported("Only sums and means of nodes have one." if name in _EXTREMES else "")
        return functions.RULES[name](self.trace, *args, **kwargs)

    def _symbolic(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return list(map(self._symbolic, argument))
        return self._values[id(argument)][1] if id(argument) in self._values else argument

    def _mark(self, tensor: Tensor, value: Value) -> None:
        self._values[id(tensor)] = tensor, value

    def _watch(self, module: nn.Module, name: str) -> None:
        def enter(*_: Any) -> None:
            self._modules.append(name)

        def leave(*_: Any) -> None:
            self._modules.pop()

        module.register_forward_pre_hook(enter)
        if isinstance(module, MessagePassing):
            module.register_forward_pre_hook(self._enter_convolution)
            module.register_forward_hook(self._leave_convolution, with_kwargs=True)
        module.register_forward_hook(leave)

    def _enter_convolution(self, conv: nn.Module, _: Any) -> None:
        with self._step(""):
            convolutions.check_convolution(conv)
        self._is_paused = True

    def _leave_convolution(self, conv: Any, args: Any, kwargs: Any, out: Tensor) -> None:
        given = inspect.signature(conv.forward).bind(*args, **kwargs).arguments
        x, weights = given["x"], given.get("edge_weight")
        with self._step(""):
            if id(x) not in self._values:
                raise Unsupported("It is given a pair of tensors, or one that is not made from x.")
            if any(
                weights is ones and not (ones._version or ones.requires_grad) for ones in self._ones
            ):
                weights = None
            if not self._are_the_graphs(given["edge_index"], weights):
                raise Unsupported("It is given other edges or weights than the graph's.")
            if given.get("edge_type", self.data.edge_type) is not self.data.edge_type:
                raise Unsupported("It is given other types than the graph's edge_type.")
            rule = convolutions.RULES[type(conv)]
            value = rule(self.trace, conv, self._values[id(x)][1], weights is not None)
        self._is_paused = False
        if isinstance(conv, GINConv):  # its network runs again, and is followed this time
            self._mark(stand_in := torch.zeros(x.shape, dtype=x.dtype), value)
            value = self._values[id(conv.nn(stand_in))][1]
        self._mark(out, value)

    def _are_the_graphs(self, edge_index: Any, weights: Tensor | None) -> bool:
        """The very tensors, unedited: a function of them might change nothing on this graph."""
        data = self.data
        are_own = weights is None or weights is data.edge_weight or weights is data.edge_attr
        is_edited = any(t._version != version for t, version in self._edge_versions)
        return edge_index is data.edge_index and are_own and not is_edited

    @contextmanager
    def _step(self, function: str) -> Iterator[None]:
        """Name the function and the module in a refusal."""
        try:
            if not torch.is_grad_enabled():
                raise Unsupported("It runs under no_grad. Freeze parameters with requires_grad_.")
            yield
        except Unsupported as cause:
            place = " in ".join(filter(None, [function, *self._modules[-1:]])) or "It"
            raise ValueError(
                f"{type(self.model).__name__}: {place} has no rule for its limit. "
                + f"{cause} ".lstrip()
                + "Estimate the kernels from finite networks, with monte_carlo_kernels(lambda "
                "width: YourModel(...), data)."
            ) from None


def _has_hooks(conv: nn.Module) -> bool:
    """Whether any hook, of torch's or of PyG's, runs in the forward pass of a part of it."""
    kept = (item for part in conv.modules() for item in vars(part).items())
    return any(hooks for name, hooks in kept if re.search("forward(_pre)?_hooks$", name))


def _tensors(nested: Any) -> Iterator[Tensor]:
    if isinstance(nested, Tensor):
        yield nested
    elif isinstance(nested, list | tuple):
        for item in nested:
            yield from _tensors(item)
