"""How a user's model wants its graph: as ``(x, edge_index, ...)``, as ``x``, or as a Data."""

from __future__ import annotations

import copy
import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.overrides import TorchFunctionMode

from gnn_limits.graph.pyg import read_edges

if TYPE_CHECKING:
    from torch_geometric.data import Data

SOFTMAXES = "softmax", "log_softmax"
OF_THE_LOGITS = "The kernels are those of the logits, before the model's final softmax."
READ_THE_SHAPE = [  # torch's functions that take nothing else from a tensor
    name for fill in ("zeros", "ones", "full", "empty") for name in (f"new_{fill}", f"{fill}_like")
]
_WHOLE_GRAPH = "data", "batch", "graph", "g"
_BY_NAME = "edge_attr", "edge_type", "batch"
_MODES = "training", "track_running_stats"


def call_on(
    net: nn.Module, data: Data, convert: Callable[[Any], Any] = lambda value: value
) -> Tensor:
    """The outputs of ``net``, which is given what its ``forward`` asks for, after ``convert``.

    It warns if the graph has weights and ``forward`` takes its edges without them.
    """
    accepted = inspect.signature(net.forward).parameters
    first, *later = accepted.values()
    second = first if first.kind is first.VAR_POSITIONAL else next(iter(later), None)
    # PyG's MLP has ``batch`` in second place, and no edges.
    takes_edges = second and second.kind is not second.VAR_KEYWORD and second.name != "batch"
    if not takes_edges and (first.name in _WHOLE_GRAPH or "Data" in str(first.annotation)):
        return net(copy.copy(data).apply(convert))

    more = {name: data[name] for name in _BY_NAME if name in accepted and name in data}
    convolutions = _convolutions(net)
    if "edge_attr" in more and convolutions:
        is_optional = accepted["edge_attr"].default is None
        if is_optional and all(getattr(conv, "edge_dim", 0) is None for conv in convolutions):
            del more["edge_attr"]  # they were built without edge features
        elif data.edge_attr.ndim == 1 and all(map(_takes_edge_features, convolutions)):
            more["edge_attr"] = data.edge_attr[:, None]
    edge_index, edge_weight = read_edges(data, used=more)
    # PyG's own convolutions take a matrix in the place of edge_index.
    are_pygs = {type(conv).__module__.split(".")[0] for conv in convolutions} == {"torch_geometric"}
    if not takes_edges:
        edges = []
    elif "adj_t" in data and ("adj_t" in accepted or (data.edge_index is None and are_pygs)):
        edges = [data.adj_t]
    else:
        edges = [edge_index]
        if edge_weight is not None and "edge_weight" in accepted:
            more["edge_weight"] = edge_weight
        elif edge_weight is not None and not (
            edge_weight is data.edge_attr and "edge_attr" in more
        ):
            warnings.warn(
                f"The graph's edge weights are not used: {type(net).__name__}.forward takes no "
                "edge_weight.",
                stacklevel=1,
            )
    return net(*map(convert, [data.x, *edges]), **{k: convert(v) for k, v in more.items()})


def _convolutions(net: nn.Module) -> list[nn.Module]:
    from torch_geometric.nn import MessagePassing

    return [module for module in net.modules() if isinstance(module, MessagePassing)]


def _takes_edge_features(convolution: nn.Module) -> bool:
    return "edge_attr" in inspect.signature(convolution.forward).parameters


def stand_in_for(model: nn.Module, batch_statistics: bool = False) -> nn.Module:
    """A copy on the CPU, in the mode of ``as_measured``, that holds on to no graph."""
    kept = (value for module in model.modules() for value in vars(module).values())
    activations = {id(t): t.detach() for t in kept if isinstance(t, Tensor) and not t.is_leaf}
    stand_in = copy.deepcopy(model, activations).cpu()  # deepcopy refuses those
    for module in _convolutions(stand_in):
        vars(module).update({name: None for name in vars(module) if name.startswith("_cached_")})
        vars(module).update({"cached": False} if hasattr(module, "cached") else {})
    _set_mode(stand_in, batch_statistics)
    return stand_in


@contextmanager
def as_measured(model: nn.Module, batch_statistics: bool) -> Iterator[None]:
    """Evaluation mode, in which batch normalisation may yet use the batch's own statistics.

    No running statistics change, and the model's modes are put back afterwards.
    """
    modes = [(m, {k: v for k, v in vars(m).items() if k in _MODES}) for m in model.modules()]
    try:
        _set_mode(model, batch_statistics)
        yield
    finally:
        for module, mode in modes:
            vars(module).update(mode)


def _set_mode(model: nn.Module, batch_statistics: bool) -> None:
    for module in model.eval().modules():
        if batch_statistics and isinstance(module, _NormBase):
            module.training, module.track_running_stats = True, False


def without_final_softmax(net: nn.Module, warns: bool = True) -> nn.Module:
    """``net``, changed so that it returns the logits if its last step is a softmax."""
    watch = _Softmaxes()

    def logits(_: nn.Module, inputs: Any, out: Any) -> Any:
        watch.__exit__(None, None, None)
        if watch.last is None or not isinstance(out, Tensor):
            return out
        if (watch.last[0].data_ptr(), watch.last[0].numel()) != (out.data_ptr(), out.numel()):
            return out
        if warns:
            warnings.warn(OF_THE_LOGITS, stacklevel=1)
        return watch.last[1].reshape(out.shape)

    net.register_forward_pre_hook(lambda *_: watch.__enter__() and None)
    net.register_forward_hook(logits, always_call=True)
    return net


class _Softmaxes(TorchFunctionMode):
    """Keeps the result and the input of the ``last`` softmax."""

    last: tuple[Tensor, Tensor] | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.__name__.endswith(SOFTMAXES):
            self.last = result, args[0] if args else kwargs["input"]
        return result


def converted_like(parameter: Tensor, value: Any) -> Any:
    """An input on the device of a parameter, and in its dtype if it is real."""
    if not isinstance(value, Tensor):
        return value
    dtype = parameter.dtype if value.is_floating_point() else value.dtype
    return value.to(parameter.device, dtype, copy=value.is_inference())


def refuse_a_bare_model(given: object, what: str) -> None:
    """``what`` needs an architecture, and not a model that is already built."""
    if isinstance(given, nn.Module):
        raise TypeError(
            f"{what} takes an architecture, not a {type(given).__name__} module. Pass "
            "gnn_limits.from_pyg(model), which is the architecture with that model's kernels."
        )
