"""Kernels measured on finite networks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gnn_limits.graph.graph import Nodes, node_ids
from gnn_limits.graph.pyg import read_typed_edges
from gnn_limits.models.architecture import Architecture
from gnn_limits.models.calling import as_measured, call_on, converted_like, without_final_softmax
from gnn_limits.models.network import Network, seeded
from gnn_limits.runtime import memory
from gnn_limits.runtime.checks import check_count
from gnn_limits.schema.typed_graph import typed_graph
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
    net: nn.Module,
    data: Data,
    nodes: Nodes = None,
    *,
    max_memory: float | str | None = None,
    batch_statistics: bool = True,
) -> Tensor:
    """The exact tangent kernel ``⟨∂f_i/∂θ, ∂f_j/∂θ⟩`` of a network, averaged over its outputs.

    The network is measured without dropout. Its mode, its running statistics, its ``.grad`` and
    the random state stay as they were. Frozen parameters do not count.

    Args:
        net: Any module whose ``forward`` takes ``(x, edge_index)``, ``x`` or a ``Data``. It also
            gets the graph's ``edge_weight``, ``edge_attr``, ``edge_type`` and ``batch`` if it asks.
        data: The graph.
        nodes: Ids or a mask of the output rows to use. All by default.
        max_memory: Room for gradients, in bytes or as text such as ``"2GB"``, beside what one
            backward pass takes. Those that do not fit are computed again when needed.
        batch_statistics: Whether batch normalisation uses this graph's statistics, as in training,
            or else its running ones.

    Returns:
        Shape ``(nodes, nodes)``, in the dtype of the parameters.

    Example:
        >>> gl.empirical_ntk(gl.GCN().network(34, 4, width=16), data, nodes=[0, 33]).shape
        torch.Size([2, 2])
    """
    return _ntk(net, data, nodes, max_memory, slice(None), batch_statistics)


def monte_carlo_kernels(
    architecture: Architecture | Callable[[int], nn.Module],
    data: Data,
    nodes: Nodes = None,
    *,
    width: int = 128,
    heads: int = 32,
    samples: int = 32,
    seed: int = 0,
    batch_statistics: bool = True,
) -> Estimate:
    """Both kernels of any architecture, softmax GAT included, as means over finite networks.

    The standard errors are those of the sampling. The bias of a finite ``width`` and ``heads`` is
    not in them: double both to see it.

    Args:
        architecture: The networks to draw, in float64 and the NTK parameterisation. Or a function
            from the width to a new model of your own, as ``empirical_ntk`` takes it. A final
            softmax is left out, as in ``from_pyg``.
        data: The graph. A ``HeteroData`` stands for its ``typed_graph``.
        nodes: Ids or a mask. All nodes by default.
        width: Channels of the hidden layers.
        heads: Heads of the attention layers.
        samples: Number of networks.
        seed: Seeds the draws. The global random state is left alone.
        batch_statistics: As for ``empirical_ntk``.

    Returns:
        ``nngp``, ``ntk``, ``nngp_stderr`` and ``ntk_stderr``, each of shape ``(nodes, nodes)``.

    Example:
        >>> gl.monte_carlo_kernels(gl.GAT(), data, [0, 33], width=8, heads=2, samples=2).ntk.shape
        torch.Size([2, 2])
    """
    check_count("samples", samples, minimum=2)
    if isinstance(architecture, nn.Module):
        raise TypeError("Each sample needs a new network. Pass lambda width: YourModel(...).")
    data = typed_graph(data)
    is_ours, device = isinstance(architecture, Architecture), data.x.device

    def sampled() -> tuple[Tensor, Tensor]:
        """The two kernels of one new network."""
        if isinstance(architecture, Architecture):
            net: nn.Module = architecture.network(
                data.num_features, min(width, 32), width, heads=heads
            )
        else:
            net = without_final_softmax(architecture(width))
        net = net.to(device, torch.float64)
        with torch.no_grad(), as_measured(net, batch_statistics):
            out = call_on(net, data, partial(converted_like, next(net.parameters())))
        rows = node_ids(nodes, len(out))
        what = f"An estimate on {len(rows):,} nodes"
        memory.require(64 * len(rows) ** 2, what, "Pass fewer nodes.", device)
        out = out.reshape(len(out), -1)[rows]
        # Our outputs are distributed alike, so that the NTK of one is enough.
        outputs = slice(1 if is_ours else None)
        return out @ out.T / out.shape[1], _ntk(net, data, rows, None, outputs, batch_statistics)

    mean = squares = torch.zeros((), dtype=torch.float64, device=device)
    with seeded(seed):
        for count in range(1, samples + 1):
            draw = torch.stack(sampled())
            squares = squares + (draw - mean).square() * (count - 1) / count
            mean = mean + (draw - mean) / count
    errors = (squares / (samples * (samples - 1))).sqrt()
    return Estimate(mean[0], mean[1], errors[0], errors[1])


@contextmanager
def _undisturbed(net: nn.Module, device: torch.device, batch_statistics: bool) -> Iterator[None]:
    """``as_measured`` with gradients, even inside Lightning's validation hooks."""
    with (
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        torch.inference_mode(False),
        torch.enable_grad(),
        as_measured(net, batch_statistics),
    ):
        yield


def _ntk(
    net: nn.Module,
    data: Data,
    nodes: Nodes,
    max_memory: float | str | None,
    outputs: slice,
    batch_statistics: bool,
) -> Tensor:
    parameters: list[Tensor] = [p for p in net.parameters() if p.requires_grad]
    if not parameters:
        raise ValueError("The network has no trainable parameters. Unfreeze those that count.")
    like = parameters[0].detach()
    budget = memory.available(like.device) // 2
    budget = budget if max_memory is None else min(memory.parse_size(max_memory), budget)
    with _undisturbed(net, like.device, batch_statistics):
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
        graph = net.read(data.x, *read_typed_edges(data))

        def on_field(node: int) -> tuple[Tape, Tensor]:
            with Tape(parameters) as tape:
                return tape, net.forward_on(graph, np.array([node]))[0]

        return len(graph), on_field

    with Tape(parameters) as whole:
        out = call_on(net, data, partial(converted_like, parameters[0]))
    return len(out), lambda node: (whole, out[node].flatten())
