"""The rule of each torch function. Its arguments are the function's, with values for tensors."""

import warnings
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from gnn_limits.layers import Activation, LayerNorm, Scale
from gnn_limits.layers.activation import TorchFunction
from gnn_limits.layers.wiring import Shift
from gnn_limits.models.refusals import HAS_MOVED, STAYS_RANDOM, Unsupported
from gnn_limits.models.tracing.trace import Channels, Column, Trace, Value

_FEW_CHANNELS = 16
_TRIED_VARIANCES = 0.1, 30.0  # at which the quadrature of an activation has to settle


def _is_value(argument: Any) -> bool:
    return isinstance(argument, tuple) and bool(argument) and isinstance(argument[0], Channels)


def _number(argument: Any) -> float:
    if isinstance(argument, Tensor) and argument.numel() == 1 and not argument.requires_grad:
        argument = argument.item()
    if _is_value(argument) or not isinstance(argument, Real):
        raise Unsupported("It multiplies by more than a fixed number.")
    return float(argument)


def _same(trace: Trace, input: Value, *_: Any, **__: Any) -> Value:
    return input


def _dropout(
    trace: Trace, input: Value, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Value:
    if training and p:
        raise Unsupported(STAYS_RANDOM)
    return input


def _activation(name: str) -> Callable[..., Value]:
    def rule(trace: Trace, input: Value, inplace: bool = False) -> Value:
        return trace.apply(input, Activation(name))

    return rule


def _leaky_relu(
    trace: Trace, input: Value, negative_slope: float = 0.01, inplace: bool = False
) -> Value:
    return trace.apply(input, Activation("leaky_relu", negative_slope))


def _gelu(trace: Trace, input: Value, approximate: str = "none") -> Value:
    if approximate != "none":
        return elementwise("gelu", trace, input, approximate=approximate)
    return trace.apply(input, Activation("gelu"))


def elementwise(name: str, trace: Trace, input: Any, *arguments: Any, **options: Any) -> Value:
    """Any other function of each entry, if quadrature gives its expectations."""
    options.pop("inplace", None)
    are_plain = (isinstance(each, Real | str | None) for each in (*arguments, *options.values()))
    if not (_is_value(input) and all(are_plain)):
        raise Unsupported("")
    try:
        activation = Activation(TorchFunction(name, arguments, sorted(options.items())))
        variances = torch.tensor(_TRIED_VARIANCES, dtype=torch.float64)
        covariances = 0.999 * torch.outer(variances, variances).sqrt()
        activation.nonlinearity.duals(covariances, variances, variances)
    except ValueError:
        raise Unsupported("") from None
    return trace.apply(input, activation)


def _embedding(trace: Trace, input: Any, weight: Tensor, **options: Any) -> Value:
    is_plain = options["padding_idx"] is None and not options["max_norm"]
    if not (isinstance(input, Column) and input.number is not None and is_plain):
        raise Unsupported("It embeds more than the codes in one column of x.")
    if options["scale_grad_by_freq"]:
        raise Unsupported("It scales its gradients.")
    return trace.embedded(input.number, weight)


def _linear(trace: Trace, input: Value, weight: Tensor, bias: Tensor | None = None) -> Value:
    return trace.dense(input, weight, bias)


def _add(trace: Trace, input: Any, other: Any, alpha: float = 1) -> Value:
    if not (_is_value(input) and _is_value(other)):
        value, constant = (input, other) if _is_value(input) else (other, input)
        if isinstance(constant, torch.nn.Parameter) and alpha == 1:
            return trace.shifted(value, constant)
        if not isinstance(constant, Real) or constant:  # Python's sum starts from 0
            raise Unsupported("It adds a constant or a parameter.")
        return value if value is input else _multiply(trace, value, alpha)
    return trace.add(input, other if alpha == 1 else _multiply(trace, other, alpha))


def _subtract(trace: Trace, input: Any, other: Any, alpha: float = 1) -> Value:
    return _add(trace, input, other, -alpha)


def _multiply(trace: Trace, input: Any, other: Any) -> Value:
    value, factor = (input, other) if _is_value(input) else (other, input)
    return trace.apply(value, Scale(_number(factor)))


def _divide(trace: Trace, input: Any, other: Any) -> Value:
    return _multiply(trace, input, 1 / _number(other))


def _concatenate(trace: Trace, tensors: Sequence[Any], dim: int = 0, axis: int = 0) -> Value:
    if (dim or axis) not in (1, -1) or not all(map(_is_value, tensors)):
        raise Unsupported("It joins more than hidden features, side by side.")
    return sum(tensors, ())


def _layer_norm(
    trace: Trace,
    input: Value,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Value:
    if len(input) > 1 or len(normalized_shape) > 1:
        raise Unsupported("It normalises a concatenation, or over more than a node's channels.")
    _check_untrained(ones=[weight], zeros=[bias])
    if input[0].width < _FEW_CHANNELS:
        warnings.warn(
            f"LayerNorm over {input[0].width} channels is far from its limit over many.",
            stacklevel=1,
        )
    return trace.apply(input, LayerNorm(eps), *_shift(bias))


def _batch_norm(
    trace: Trace,
    input: Value,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    if training:
        raise Unsupported("It divides each channel by a deviation of its own, over the nodes.")
    _check_untrained(ones=[weight, running_var], zeros=[bias, running_mean])
    return trace.apply(input, Scale((1 + eps) ** -0.5), *_shift(bias))


def _shift(bias: Tensor | None) -> list[Shift]:
    return [Shift()] if bias is not None and bias.requires_grad else []


def _check_untrained(ones: Sequence[Tensor | None], zeros: Sequence[Tensor | None]) -> None:
    for tensors, start in ((ones, 1), (zeros, 0)):
        if any(tensor is not None and (tensor != start).any() for tensor in tensors):
            raise Unsupported(HAS_MOVED)


def _cast(trace: Trace, input: Value, *arguments: Any, **named: Any) -> Value:
    dtypes = [a for a in (*arguments, *named.values()) if isinstance(a, torch.dtype)]
    if not all(dtype.is_floating_point for dtype in dtypes):
        raise Unsupported("It rounds to whole numbers.")
    return input


_WITHOUT_ARGUMENTS = "relu", "erf", "sin", "tanh", "sigmoid", "silu"  # activations
# By the function's name, without the underscores of an operator or of an in-place form.
RULES: dict[str, Callable[..., Value]] = {
    **{name: _activation(name) for name in _WITHOUT_ARGUMENTS},
    **dict.fromkeys(("clone", "contiguous", "cpu", "float", "double", "type_as"), _same),
    **dict.fromkeys(("add", "radd", "iadd"), _add),
    **dict.fromkeys(("sub", "isub"), _subtract),
    **dict.fromkeys(("mul", "rmul", "imul"), _multiply),
    **dict.fromkeys(("div", "truediv", "itruediv"), _divide),
    **dict.fromkeys(("cat", "concat", "concatenate"), _concatenate),
    "neg": lambda trace, input: _multiply(trace, input, -1),
    "dropout": _dropout,
    "leaky_relu": _leaky_relu,
    "gelu": _gelu,
    "linear": _linear,
    "embedding": _embedding,
    "layer_norm": _layer_norm,
    "batch_norm": _batch_norm,
    "to": _cast,
}
