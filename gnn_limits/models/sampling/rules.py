"""How each of torch's basic operations acts on replicas. One that is not here is refused."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gnn_limits.models.initialisation import Law
from gnn_limits.models.refusals import Unsupported
from gnn_limits.models.sampling.layout import Layout, Planned, Site, Weights
from gnn_limits.models.sampling.tape import Step

_COPIES = {"clone", "alias", "_to_copy"}
_REARRANGEMENTS = {
    *("view", "_unsafe_view", "unsqueeze", "squeeze", "expand", "repeat"),
    *("t", "transpose", "permute", "flip", "roll"),
    *("select", "slice", "split", "split_with_sizes", "unbind"),
    *("index_select", "index", "gather", "embedding"),
    *("cat", "stack", "constant_pad_nd"),
}
_UNTAGGED_POINTWISE = {"detach", "hardswish", "_prelu_kernel", "log_sigmoid_forward", *_COPIES}
_ODD = {"neg", "tanh", "sin", "erf", "atan", "sinh", "asinh", "sign", "detach", *_COPIES}
_SCATTERS = {"scatter_add", "scatter_reduce", "index_add"}
_SUMS = {"sum", "mean", "var", "std", "var_mean", "linalg_vector_norm"}
_ALONG_AN_AXIS = {
    *("amax", "amin", "max", "min", "prod", "logsumexp", "median", "sort", "cumsum"),
    *("_softmax", "_safe_softmax", "_log_softmax"),
    *_SUMS,
}
_CLEAR_MEAN = 3  # times the square that sampling alone would give a mean of 0


def as_weights(
    step: Step, known: Mapping[Step, Weights], laws: Mapping[str, Law]
) -> Weights | None:
    """The step's result, if it only rearranges or scales one parameter."""
    if step.op is None:
        entries = torch.arange(step.shape.numel()).view(step.shape)
        return Weights(step.place, laws[step.place], entries)
    first, *others = step.arguments[0]
    if len(step.inputs) > 1 or not isinstance(first, Step) or first not in known:
        return None
    weights = known[first]
    if step.name == "embedding" and (step.argument(2, "", -1) != -1 or step.argument(3, "")):
        raise Unsupported("It has a padding_idx, or scales its gradients.")
    if step.name in _COPIES:
        return weights
    if step.name in _REARRANGEMENTS - {"constant_pad_nd"}:
        return weights._replace(entries=step.call(weights.entries))
    if step.name in ("mul", "div") and isinstance(others[0], float | int):
        return weights._replace(gain=weights.gain * float(step.call(torch.ones(()))))
    return None


def rule_for(step: Step) -> Callable[[Site], Planned]:
    if torch.Tag.pointwise in step.op.tags or step.name in _UNTAGGED_POINTWISE:
        return _pointwise
    if step.name in _REARRANGEMENTS:
        return _rearrangement
    if step.name in _SCATTERS:
        return _scatter
    if step.name in _ALONG_AN_AXIS:
        return _along_an_axis
    raise Unsupported("It is not among the operations that are known to be sampled rightly.")


def _shared(constant: Tensor) -> Tensor:
    return constant[..., None]


def _on_each_replica(site: Site) -> Callable[..., Tensor]:
    call = torch.vmap(site.step.call, in_dims=-1, out_dims=-1)
    return lambda *inputs: call(*(each.expand(*each.shape[:-1], site.replicas) for each in inputs))


def _common_axis(axes: Sequence[int | None]) -> int | None:
    return axes[0] if len(set(axes)) == 1 else None


def _pointwise(site: Site) -> Planned:
    step, operands = site.step, site.step.arguments[0]
    if step.name in ("add", "sub", "rsub"):
        is_centred = all(map(site.is_centred, operands[:2]))
    elif step.name in ("mul", "div"):
        is_centred = site.is_centred_product
    else:
        is_centred = step.name in _ODD and site.is_centred(operands[0])
    layout = site.result(_common_axis([each.axis for each in site.wide]), is_centred)
    if step.name == "_to_copy":  # all is sampled in float32
        if not step.argument(1, "dtype", torch.float32).is_floating_point:
            raise Unsupported("It rounds to whole numbers.")
        return layout, Tensor.float
    if step.name == "_prelu_kernel":
        return layout, lambda x, slope: x.where(x > 0, slope * x)
    return layout, partial(step.call, constant=_shared)


def _rearrangement(site: Site) -> Planned:
    step, moved = site.step, site.step.arguments[0][0]
    moved = moved if isinstance(moved, list | tuple) else [moved]
    if step.inputs != [each for each in moved if isinstance(each, Step)]:
        raise Unsupported("It chooses nodes or channels by values that depend on the weights.")
    is_padded = step.name == "constant_pad_nd" and step.argument(2, "value")
    layout = site.result(_moved_axis(site), all(map(site.is_centred, moved)) and not is_padded)
    if step.name == "index_select":
        _, dim, index = step.arguments[0]
        return layout, lambda x: x.index_select(dim % len(step.shape), index)
    return layout, _on_each_replica(site)


def _moved_axis(site: Site) -> int | None:
    """Where the channels end up: the axis along which their numbers most often rise by one."""
    step, axes = site.step, [each.axis for each in site.wide]
    if not axes or None in axes:
        return None
    if not step.shape.numel():
        return axes[0]

    def numbered(each: Step) -> Tensor:
        if (axis := site.layouts[each].axis) is None:
            return torch.zeros(()).expand(each.shape)
        return torch.arange(float(each.shape[axis])).view(-1, *[1] * (-axis - 1)).expand(each.shape)

    def constant(tensor: Tensor) -> Tensor:
        return torch.zeros(()).expand(tensor.shape) if tensor.is_floating_point() else tensor

    numbers = step.call(*map(numbered, step.inputs), constant=constant)
    rises = {axis: int((numbers.diff(dim=axis).abs() == 1).sum()) for axis in _axes(step)}
    return max(rises, key=rises.__getitem__) if any(rises.values()) else None


def _axes(step: Step) -> range:
    return range(-1, -len(step.shape) - 1, -1)


def _scatter(site: Site) -> Planned:
    step = site.step
    base, dim, index, source, *more = step.arguments[0]
    dim, axis = dim % len(step.shape), _common_axis([each.axis for each in site.wide])
    if axis is not None and dim == len(step.shape) + axis:
        axis = None
    is_linear = not more or more[0] in ("sum", "mean")
    layout = site.result(axis, is_linear and site.is_centred(base) and site.is_centred(source))

    def run(*inputs: Tensor) -> Tensor:
        (into, _, places, values, *_), named = step.bound(inputs, _shared)
        into, values = (each.expand(*each.shape[:-1], site.replicas) for each in (into, values))
        places = index if step.name == "index_add" else places.expand(*index.shape, site.replicas)
        return step.op(into.contiguous(), dim, places, values.contiguous(), *more, **named)

    return layout, run


def _along_an_axis(site: Site) -> Planned:
    step, (source,) = site.step, site.step.inputs
    layout, rank = site.layouts[source], len(source.shape)
    dims = step.argument(2 if step.name == "linalg_vector_norm" else 1, "dim")
    dims = -1 if dims is None and step.name == "sort" else dims
    dims = [dims] if isinstance(dims, int) else dims or range(rank)
    reduced = {dim % max(rank, 1) - rank for dim in dims}
    if site.is_hidden and layout.axis in reduced:
        return _over_channels(site, sorted(rank + axis for axis in reduced))
    axis = None if layout.axis in reduced else layout.axis
    if axis is not None and len(step.shape) < rank:
        axis += sum(each > axis for each in reduced)
    is_centred = layout.is_centred and step.name in ("sum", "mean", "cumsum")
    return site.result(axis, is_centred), _on_each_replica(site)


def _over_channels(site: Site, dims: list[int]) -> Planned:
    """A sum over the channels, which all channels of the next layer share."""
    step, (source,), (layout,) = site.step, site.step.inputs, site.wide
    if step.name not in _SUMS:
        raise Unsupported("It ranks the channels, so what it gives never settles with the width.")
    dims, count = [*dims, -1], math.prod(source.shape[dim] for dim in dims)
    # A mean of centred channels vanishes, unless they are products that are then scaled up.
    is_gaussian = layout.is_centred and (
        step.name == "sum" or (step.name == "mean" and source.name == "mul")
    )

    def reduced(x: Tensor) -> Tensor:
        if step.name == "linalg_vector_norm":
            order = step.argument(1, "ord", 2)
            return torch.linalg.vector_norm(x, order, dims) / layout.replicas ** (1 / order)
        mean = x.mean(dims, keepdim=True)
        if step.name in ("sum", "mean"):
            if step.name == "sum" and not is_gaussian:
                check_clear_mean(mean, x.square().mean(dims), count * layout.replicas)
            gain = math.sqrt(layout.replicas) if is_gaussian else 1
            return mean * (gain * count if step.name == "sum" else gain)
        if step.output == 1:
            return mean
        variance = (x - mean).square().mean(dims)
        return variance.sqrt() if step.name == "std" else variance

    if step.name == "linalg_vector_norm" and not 0 < step.argument(1, "ord", 2) < math.inf:
        raise Unsupported("It ranks the channels, so what it gives never settles with the width.")
    return Layout(None, 1, is_gaussian), lambda x: reduced(x).reshape(*step.shape, 1)


def check_clear_mean(mean: Any, mean_square: Any, terms: int) -> None:
    """Refuse a sum that was taken to grow as the width, if its terms have no mean after all."""
    mean, mean_square = (forward_ad.unpack_dual(each).primal for each in (mean, mean_square))
    if terms * mean.square().sum() < _CLEAR_MEAN * mean_square.sum():
        raise Unsupported("It sums channels whose mean is too near 0 to tell how the sum grows.")
