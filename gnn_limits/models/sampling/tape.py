"""A model's forward pass on one graph, as a list of torch's basic operations.

Only what depends on a parameter is recorded. All else, such as edges and degrees, is a constant.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch_geometric.data import Data

from gnn_limits.models.calling import OF_THE_LOGITS, READ_THE_SHAPE, call_on
from gnn_limits.models.refusals import (
    STAYS_RANDOM,
    UNDER_NO_GRAD,
    ModuleStack,
    Refusal,
    refusing_at,
)
from gnn_limits.models.sampling import simpler
from gnn_limits.models.sampling.statistics import keeping_statistics

_OUTPUT = "Its output"
_LEAVES_TORCH = "It reads a value that depends on the weights, which cannot be followed."
_CHOOSES = "It chooses nodes or channels by values that depend on the weights, as top-k does."
_THROUGH_A_VIEW = "It reads a tensor of which a part or a view was changed in place."


@dataclass(eq=False)
class Step:
    """One operation, or without ``op`` the parameter whose name is ``place``.

    Attributes:
        arguments: The positional and the named ones, with a ``Step`` for each followed tensor.
        output: Which of several results it stands for.
    """

    place: str
    shape: torch.Size
    op: Any = None
    arguments: Any = field(default=((), {}), repr=False)
    output: int | None = None

    @property
    def name(self) -> str:
        return self.op.overloadpacket.__name__ if self.op else "parameter"

    @cached_property
    def inputs(self) -> list["Step"]:
        return [leaf for leaf in tree_leaves(self.arguments) if isinstance(leaf, Step)]

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        positional, named = self.arguments
        return positional[position] if position < len(positional) else named.get(name, default)

    def bound(
        self, inputs: Sequence[Tensor], constant: Callable[[Tensor], Tensor] | None = None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments with these tensors for its ``inputs``, and ``constant`` of all others."""
        given = iter(inputs)

        def filled(leaf: Step | Tensor) -> Tensor:
            if isinstance(leaf, Step):
                return next(given)
            return constant(leaf) if constant else leaf

        return tree_map_only((Step, Tensor), filled, self.arguments)

    def call(self, *inputs: Tensor, constant: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """Its result on the ``bound`` arguments."""
        positional, named = self.bound(inputs, constant)
        if self.name in ("view", "_unsafe_view"):  # these tensors may lie otherwise in memory
            return positional[0].reshape(self.shape)
        result = self.op(*positional, **named)
        return result if self.output is None else result[self.output]


@torch.inference_mode(False)
@torch.enable_grad()
def record(model: nn.Module, calls: Sequence[Data], rows: Sequence[int] = ()) -> list[Step]:
    """The steps that lead to the model's logits, in order. The model should be a copy.

    With so many ``rows`` expected of each call, the logits of all are put into one table.
    """
    recorder = _Recorder(model)
    with sdpa_kernel(SDPBackend.MATH), _Functions(recorder), recorder:
        with keeping_statistics(model):
            outputs = [_logits(recorder, call_on(model, calls[0]))]
        outputs += [_logits(recorder, call_on(model, data)) for data in calls[1:]]
    last = outputs[0]
    if rows:
        tables = list(map(_as_table, outputs, rows))
        shape = torch.Size([sum(rows), tables[0].shape[1]])
        last = Step(_OUTPUT, shape, torch.ops.aten.cat.default, ((tables,), {}))
        recorder.steps += [*tables, last]
    needed = {last}
    for step in reversed(recorder.steps):
        needed.update(step.inputs if step in needed else ())
    return [step for step in recorder.steps if step in needed]


def _logits(recorder: "_Recorder", out: object) -> Step:
    if not (isinstance(out, Tensor) and recorder.follows(out)):
        raise Refusal(_OUTPUT, "It is not one tensor that depends on the weights.")
    if (last := recorder.step_of(out, _OUTPUT)).name not in ("_softmax", "_log_softmax"):
        return last
    warnings.warn(OF_THE_LOGITS, stacklevel=1)
    return last.inputs[0]


def _as_table(output: Step, rows: int) -> Step:
    if rows > 1 and output.shape[:1] != (rows,):  # a single row may have been squeezed away
        raise Refusal(_OUTPUT, "The model was built for a graph of another size.")
    shape = torch.Size([rows, output.shape.numel() // rows])
    return Step(_OUTPUT, shape, torch.ops.aten.view.default, ((output, shape), {}))


class _Recorder(TorchDispatchMode):
    """Makes a ``Step`` of each operation on a tensor that it follows."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.modules, self.steps = ModuleStack(model), list[Step]()
        # By id: the tensor, which so keeps that id, its step, and the writes to its memory so far.
        self._followed: dict[int, tuple[Tensor, Step, int]] = {}
        self._writes = Counter[int | None]()
        for name, parameter in model.named_parameters():
            self._add(parameter, Step(name, parameter.shape))

    def follows(self, tensor: Tensor) -> bool:
        return id(tensor) in self._followed or _memory(tensor) in self._writes

    def step_of(self, tensor: Tensor, place: str) -> Step:
        _, step, writes = self._followed.get(id(tensor), (None, None, None))
        if step is None or writes != self._writes[_memory(tensor)]:
            raise Refusal(place, _THROUGH_A_VIEW)
        return step

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op.overloadpacket.__name__, kwargs or {}
        place = self.modules.place(name.strip("_"))
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise Refusal(place, STAYS_RANDOM)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        if name in READ_THE_SHAPE or not (followed := list(filter(self.follows, tensors))):
            return op(*args, **kwargs)
        if not torch.is_grad_enabled():
            raise Refusal(place, UNDER_NO_GRAD)
        if name != "detach" and any(map(_holds_integers, followed)):
            raise Refusal(place, _CHOOSES)
        if in_steps := simpler.OPERATIONS.get(name.removesuffix("_")):
            with refusing_at(place), self:
                result = in_steps(*args, **kwargs)
            return self._written_into(args[0], result, place) if name.endswith("_") else result

        def symbol(tensor: Tensor) -> Step | Tensor:
            return self.step_of(tensor, place) if self.follows(tensor) else _snapshot(tensor)

        arguments = tree_map_only(Tensor, symbol, (args, kwargs))
        result = op(*args, **kwargs)
        if name.endswith("_"):
            self._writes[_memory(result)] += 1
            op = getattr(getattr(torch.ops.aten, name[:-1], None), op._overloadname, op)
        if isinstance(result, Tensor):
            self._add(result, Step(place, result.shape, op, arguments))
        elif isinstance(result, list | tuple):
            for output, each in enumerate(result):
                self._add(each, Step(place, each.shape, op, arguments, output))
        else:
            raise Refusal(place, _LEAVES_TORCH)
        return result

    def _written_into(self, target: Tensor, result: Tensor, place: str) -> Tensor:
        target.copy_(result)
        if self.follows(result):
            self._writes[_memory(target)] += 1
            self._follow(target, self.step_of(result, place))
        return target

    def _add(self, tensor: Tensor, step: Step) -> None:
        self.steps.append(step)
        self._follow(tensor, step)

    def _follow(self, tensor: Tensor, step: Step) -> None:
        if memory := _memory(tensor):
            self._writes[memory] += 0
        self._followed[id(tensor)] = tensor, step, self._writes[memory]


class _Functions(TorchFunctionMode):
    """Sees what passes by the recorder: ways out of torch, and functions that it takes apart."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ in ("tolist", "numpy", "__array__") and self._recorder.follows(args[0]):
            raise Refusal(self._recorder.modules.place(func.__name__), _LEAVES_TORCH)
        return simpler.FUNCTIONS.get(func.__name__, func)(*args, **(kwargs or {}))


def _holds_integers(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)


def _memory(tensor: Tensor) -> int | None:
    """The address that a tensor shares with its views, if it has one."""
    has_one = tensor.layout == torch.strided and tensor.numel()
    return tensor.untyped_storage().data_ptr() if has_one else None


def _snapshot(constant: Tensor) -> Tensor:
    """A copy that no later change reaches. What was expanded stays so."""
    if constant.layout != torch.strided:
        return constant.detach()
    once = tuple(slice(None if stride else 1) for stride in constant.stride())
    return constant.detach()[once].clone().expand(constant.shape)
