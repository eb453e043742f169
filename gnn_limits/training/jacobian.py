"""Rows of a network's Jacobian in factored form, and their inner products.

For a dense map ``Y = H Wᵀ``, the gradient of one output with respect to ``W`` is ``Δᵀ H``, where
``Δ`` is its gradient with respect to ``Y``. Only the nodes of that output's receptive field have a
non-zero row in ``Δ``, so the two factors are far smaller than their product.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_WORK_ENTRIES = 2**24


class Factors(NamedTuple):
    """The gradient ``left.T @ right``."""

    left: Tensor
    right: Tensor


Gradient = Factors | Tensor  # a tensor has shape (fan_out, fan_in)


class Tape(TorchFunctionMode):
    """Records a forward pass, so that gradients of dense weights can be taken in factored form."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        super().__init__()
        self.parameters = parameters
        self._index = {id(p): i for i, p in enumerate(parameters) if p.ndim == 2}
        self._maps: list[tuple[int, Tensor, Tensor]] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not (
            func is torch.nn.functional.linear
            and len(args) > 1
            and id(args[1]) in self._index
            and args[0].layout == torch.strided
            and torch.is_grad_enabled()
        ):
            return func(*args, **kwargs)
        hidden, weight, *rest = args
        out = func(hidden, weight.detach(), *rest, **kwargs).requires_grad_()
        self._maps.append((self._index[id(weight)], hidden.detach(), out))
        return out.clone()  # the network may go on in place

    def gradients(self, output: Tensor) -> list[Gradient]:
        """The gradient of a scalar for each parameter, however else that parameter was used."""
        targets = [*self.parameters, *(out for _, _, out in self._maps)]
        grads: Sequence[Tensor | None] = [None] * len(targets)
        if output.requires_grad:
            grads = torch.autograd.grad(output, targets, retain_graph=True, allow_unused=True)
        uses = defaultdict(list)
        for (index, hidden, _), delta in zip(
            self._maps, grads[len(self.parameters) :], strict=True
        ):
            if delta is not None:
                delta = delta.reshape(-1, delta.shape[-1])
                reached = delta.any(1)
                uses[index].append((delta[reached], hidden.reshape(len(delta), -1)[reached]))

        result: list[Gradient] = []
        for index, (parameter, direct) in enumerate(zip(self.parameters, grads, strict=False)):
            shape = parameter.shape if parameter.ndim == 2 else (parameter.numel(), 1)
            nothing = parameter.new_empty(0, shape[0]), parameter.new_empty(0, shape[1])
            factors = Factors(*map(torch.cat, zip(nothing, *uses[index], strict=True)))
            if direct is not None:
                result.append(direct.to_dense().reshape(shape).addmm(factors.left.T, factors.right))
            elif len(factors.left) * sum(shape) > parameter.numel():
                result.append(factors.left.T @ factors.right)
            else:
                result.append(factors)
        return result


def size_in_bytes(gradient: Gradient) -> int:
    return sum(t.nbytes for t in gradient) if isinstance(gradient, Factors) else gradient.nbytes


def inner_products(ours: Sequence[Gradient], theirs: Sequence[Gradient], entries: int) -> Tensor:
    """All inner products of gradients of one parameter, with temporaries of about ``entries``."""
    entries = min(entries, _WORK_ENTRIES)
    first = ours[0]
    fan_out, fan_in = (t.shape[1] for t in first) if isinstance(first, Factors) else first.shape
    a, b = ([g for g in side if isinstance(g, Factors)] for side in (ours, theirs))
    if len(a) + len(b) == len(ours) + len(theirs):
        ranks = sum(len(g.left) for g in a) * sum(len(g.left) for g in b)
        if ranks * (fan_out + fan_in) < len(a) * len(b) * fan_out * fan_in:
            return _factored_products(a, b, entries)

    def rows(gradients: Sequence[Gradient], part: slice) -> Tensor:
        pieces = [
            g.left[:, part].T @ g.right if isinstance(g, Factors) else g[part] for g in gradients
        ]
        return torch.stack(pieces).flatten(1)

    step = max(entries // (fan_in * (len(ours) + len(theirs))), 1)
    total = torch.zeros(())
    for start in range(0, fan_out, step):
        left = rows(ours, part := slice(start, start + step))
        total = total + left @ (left if theirs is ours else rows(theirs, part)).T
    return total


def _factored_products(ours: list[Factors], theirs: list[Factors], entries: int) -> Tensor:
    """``⟨Δᵀ H, Δ'ᵀ H'⟩`` is the sum of the entries of ``(Δ Δ'ᵀ) ⊙ (H H'ᵀ)``."""

    def stacked(gradients: list[Factors]) -> tuple[Tensor, Tensor, Tensor]:
        left, right = map(torch.cat, zip(*gradients, strict=True))
        ranks = torch.tensor([len(g.left) for g in gradients], device=left.device)
        return left, right, torch.repeat_interleave(ranks)

    left, right, owners = stacked(theirs)
    total = left.new_zeros(len(theirs), len(ours))
    step = max(entries // max(2 * len(left), 1), 1)
    for delta, hidden, owner in zip(*(t.split(step) for t in stacked(ours)), strict=True):
        products = (left @ delta.T).mul_(right @ hidden.T)
        summed = products.new_zeros(len(theirs), len(delta)).index_add_(0, owners, products)
        total.index_add_(1, owner, summed)
    return total.T
