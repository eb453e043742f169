"""Kernels measured on finite networks."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gnn_limits.graph.graph import Nodes, node_ids
from gnn_limits.graph.pyg import read_typed_edges
from gnn_limits.models.architecture import Architecture
from gnn_limits.models.calling import OF_THE_LOGITS, SOFTMAXES, call_on, converted_like
from gnn_limits.models.network import Network, seeded
from gnn_limits.runtime import memory
from gnn_limits.runtime.checks import check_count
from gnn_limits.training.jacobian import Gradient, Tape, inner_products, size_in_bytes

if TYPE_CHECKING:
    from torch_geometric.data import Data

Row = list[Gradient]  # of one node, for each pair of an output and a parameter


class Estimate(NamedTuple):
    """Means over sampled networks, and the standard error of each entry."""

    nngp: Tensor
    ntk: Tensor
    nngp_stderr: Tensor
    ntk_stderr: Tensor


def empirical_ntk(
    net: nn.Module, data: Data, nodes: Nodes = None, *, max_memory: float | str | None = None
) -> Tensor:
    """The exact tangent kernel ``⟨∂f_i/∂θ, ∂f_j/∂θ⟩`` of a network, averaged over its outputs.

    The network is measured in evaluation mode. Its mode, its ``.grad`` and the random state stay
    as they were. Frozen parameters do not count.

    Args:
        net: Any module whose ``forward`` takes ``(x, edge_index)``, ``x`` or a ``Data``. It also
            gets the graph's ``edge_weight``, ``edge_attr``, ``edge_type`` and ``batch`` if it asks.
        data: The graph.
        nodes: Ids or a mask of the output rows to use. All by default.
        max_memory: Room for gradients, in bytes or as text such as ``"2GB"``, beside what one
            backward pass takes. Those that do not fit are computed again when needed.

    Returns:
        Shape ``(nodes, nodes)``, in the dtype of the parameters.

    Example:
        >>> gl.empirical_ntk(gl.GCN().network(34, 4, width=16), data, nodes=[0, 33]).shape
        torch.Size([2, 2])
    """
    return _ntk(net, data, nodes, max_memory, slice(None))


def monte_carlo_kernels(
    architecture: Architecture | Callable[[int], nn.Module],
    data: Data,
    nodes: Nodes = None,
    *,
    width: int = 128,
    heads: int = 32,
    samples: int = 32,
    seed: int = 0,
) -> Estimate:
    """Both kernels of any architecture, softmax GAT included, as means over finite networks.

    The standard errors are those of the sampling. The bias of a finite ``width`` and ``heads`` is
    not in them: double both to see it.

    Args:
        architecture: The networks to draw, in float64 and the NTK parameterisation. Or a function
            from the width to a new model of your own, as ``empirical_ntk`` takes it. A final
            softmax is left out, as in ``from_pyg``.
        data: The graph.
        nodes: Ids or a mask. All nodes by default.
        width: Channels of the hidden layers.
        heads: Heads of the attention layers.
        samples: Number of networks.
        seed: Seeds the draws. The global random state is left alone.

    Returns:
        ``nngp``, ``ntk``, ``nngp_stderr`` and ``ntk_stderr``, each of shape ``(nodes, nodes)``.

    Example:
        >>> gl.monte_carlo_kernels(gl.GAT(), data, [0, 33], width=8, heads=2, samples=2).ntk.shape
        torch.Size([2, 2])
    """
    check_count("samples", samples, minimum=2)
    if isinstance(architecture, nn.Module):
        raise TypeError("Each sample needs a new network. Pass lambda width: YourModel(...).")
    is_ours, device = isinstance(architecture, Architecture), data.x.device

    def sampled() -> tuple[Tensor, Tensor]:
        """The two kernels of one new network."""
        if isinstance(architecture, Architecture):
            net: nn.Module = architecture.network(
                data.num_features, min(width, 32), width, heads=heads
            )
        else:
            net = _without_final_softmax(architecture(width))
        net = net.to(device, torch.float64).eval()
        with torch.no_grad():
            out = call_on(net, data, partial(converted_like, next(net.parameters())))
        rows = node_ids(nodes, len(out))
        what = f"An estimate on {len(rows):,} nodes"
        memory.require(64 * len(rows) ** 2, what, "Pass fewer nodes.", device)
        out = out.reshape(len(out), -1)[rows]
        # Our outputs are distributed alike, so that the NTK of one is enough.
        return out @ out.T / out.shape[1], _ntk(
            net, data, rows, None, slice(1 if is_ours else None)
        )

    mean = squares = torch.zeros((), dtype=torch.float64, device=device)
    with seeded(seed):
        for count in range(1, samples + 1):
            draw = torch.stack(sampled())
            squares = squares + (draw - mean).square() * (count - 1) / count
            mean = mean + (draw - mean) / count
    errors = (squares / (samples * (samples - 1))).sqrt()
    return Estimate(mean[0], mean[1], errors[0], errors[1])


def _without_final_softmax(net: nn.Module) -> nn.Module:
    """``net``, changed so that it returns the logits if its last step is a softmax."""
    watch = _Softmaxes()

    def logits(_: nn.Module, inputs: Any, out: Any) -> Any:
        watch.__exit__(None, None, None)
        if watch.last is None or not isinstance(out, Tensor):
            return out
        if (watch.last[0].data_ptr(), watch.last[0].numel()) != (out.data_ptr(), out.numel()):
            return out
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


@contextmanager
def _undisturbed(net: nn.Module, device: torch.device) -> Iterator[None]:
    """Evaluation mode with gradients, even inside Lightning's validation hooks."""
    modes = [(module, module.training) for module in net.modules()]
    devices = [device] if device.type == "cuda" else []
    try:
        with torch.random.fork_rng(devices), torch.inference_mode(False), torch.enable_grad():
            net.eval()
            yield
    finally:
        for module, training in modes:
            module.training = training


def _ntk(
    net: nn.Module, data: Data, nodes: Nodes, max_memory: float | str | None, outputs: slice
) -> Tensor:
    parameters: list[Tensor] = [p for p in net.parameters() if p.requires_grad]
    if not parameters:
        raise ValueError("The network has no trainable parameters. Unfreeze those that count.")
    like = parameters[0].detach()
    budget = memory.available(like.device) // 2
    budget = budget if max_memory is None else min(memory.parse_size(max_memory), budget)
    with _undisturbed(net, like.device):
        count, forward = _recorded_forward(net, data, parameters)
        ids = node_ids(nodes, count)
        size = len(ids) ** 2 * like.element_size()
        memory.require(3 * size, f"An NTK on {len(ids):,} nodes", "Pass fewer nodes.", like.device)

        def group(start: int) -> list[Row]:
            """Rows from ``start`` on, up to a third of the budget: two groups meet at a time."""
            rows, used = [], 0
            for node in ids[start:]:
                tape, out = forward(node)
                rows.append([g for y in out[outputs] for g in tape.gradients(y)])
                used += (last := sum(map(size_in_bytes, rows[-1])))
                if last > budget:
                    raise MemoryError(
                        f"The gradients of node {node} need {memory.format_size(last)}, but the "
                        f"budget is {memory.format_size(budget)}. Raise max_memory."
                    )
                if used + last > budget / 3:
                    break
            return rows

        ntk, top = like.new_zeros(len(ids), len(ids)), 0
        while top < len(ids):
            ours, left = group(top), top
            while left < len(ids):
                theirs = ours if left == top else group(left)
                down, across = slice(top, top + len(ours)), slice(left, left + len(theirs))
                block = _contract(ours, theirs, budget // (6 * like.element_size()))
                block = block * len(parameters) / len(ours[0])
                ntk[down, across], ntk[across, down] = block, block.T
                left += len(theirs)
                del theirs
            top += len(ours)
            del ours
    if not ntk.isfinite().all():
        raise FloatingPointError("The network's gradients are not finite. Check its weights and x.")
    return ntk


def _contract(ours: list[Row], theirs: list[Row], entries: int) -> Tensor:
    a = list(zip(*ours, strict=True))
    b = a if theirs is ours else list(zip(*theirs, strict=True))
    return sum((inner_products(*pair, entries) for pair in zip(a, b, strict=True)), torch.zeros(()))


def _recorded_forward(
    net: nn.Module, data: Data, parameters: list[Tensor]
) -> tuple[int, Callable[[int], tuple[Tape, Tensor]]]:
    """The number of output rows, and a function from a row to its outputs and their tape."""

    if isinstance(net, Network) and net.local:
        graph = net.read(data.x, *read_typed_edges(data, typed=True))

        def on_field(node: int) -> tuple[Tape, Tensor]:
            with Tape(parameters) as tape:
                return tape, net.forward_on(graph, np.array([node]))[0]

        return len(graph), on_field

    with Tape(parameters) as whole:
        out = call_on(net, data, partial(converted_like, parameters[0]))
    return len(out), lambda node: (whole, out[node].flatten())
