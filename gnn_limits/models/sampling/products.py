"""Products of matrices on replicas: dense maps, fixed aggregations, and dense attention."""

import math
import warnings
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gnn_limits.models.initialisation import NARROW
from gnn_limits.models.refusals import Unsupported
from gnn_limits.models.sampling.draws import Draws
from gnn_limits.models.sampling.layout import Layout, Planned, Site, Weights, replicas_for
from gnn_limits.models.sampling.rules import check_clear_mean
from gnn_limits.models.sampling.tape import Step

_REDUCING = "_sparse_mm_reduce_impl"
NAMES = "mm", "bmm", _REDUCING
_SUMMED, _FREE = (-1, -2), (-2, -1)  # the axes of the left and of the right factor
_SPARSE_BELOW = 0.1  # share of non-zeros in fixed inputs, such as words


def matrix_of(step: Step, weights: Container[Step]) -> Step | None:
    """The factor that is a parameter, if the step is a dense map."""
    factors = step.arguments[0][:2] if step.name in ("mm", "bmm") else ()
    return next((f for f in factors[::-1] if isinstance(f, Step) and f in weights), None)


def is_wide(product: Step) -> bool:
    """Whether a product sums over so many terms that their number stands for the width."""
    return product.arguments[0][0].shape[-1] >= NARROW


@dataclass(frozen=True)
class DenseMap:
    """The product of a parameter, ``matrix``, with hidden channels or with a few fixed inputs."""

    site: Site
    matrix: Step
    weights: Weights
    channels: int

    @property
    def _side(self) -> int:
        """0 if the matrix is the left factor, and 1 if it is the right one."""
        return int(self.site.step.arguments[0][1] is self.matrix)

    @property
    def _outputs(self) -> int:
        return self.matrix.shape[_FREE[self._side]]

    @property
    def reads_channels(self) -> bool:
        """Whether its inputs grow with the width. If not, the matrix is drawn as it is."""
        if not (self.site.is_hidden or is_wide(self.site.step)):
            return False
        if any(each.axis != _SUMMED[1 - self._side] for each in self.site.wide):
            raise Unsupported("It mixes the nodes by a learnt matrix.")
        if self.site.wide and self.weights.law.mean:
            raise Unsupported(f"{self.weights.name} does not have mean 0.")
        return bool(self.site.wide)

    @property
    def layout_of_weights(self) -> Layout:
        """A narrow hidden layer, such as a gate, stays as narrow."""
        if self.site.is_hidden and self._outputs < NARROW:
            return Layout(None, 1)
        return Layout(_FREE[self._side], replicas_for(self._outputs, self.channels))

    def layout(self, sources: Iterable[Hashable]) -> Layout:
        is_centred = not self.weights.law.mean
        return replace(self.layout_of_weights, is_centred=is_centred, sources=frozenset(sources))

    def blocks(self) -> list[Weights]:
        """Each matrix of a batch, with a row for each input."""
        entries = self.weights.entries if self._side else self.weights.entries.mT
        each = entries.reshape(-1, *entries.shape[-2:])
        return [self.weights._replace(entries=block) for block in each]

    def sampled(self, keys: Sequence[Hashable], draws: Draws, hidden: Tensor) -> Tensor:
        hidden = hidden if self._side else hidden.transpose(-3, -2)
        shape = self._outputs, self.layout_of_weights.replicas
        if hidden.ndim == 3:
            out = draws.dense(keys[0], self.weights.law, hidden, *shape)
        else:
            pairs = zip(keys, hidden, strict=True)
            out = torch.stack([draws.dense(k, self.weights.law, h, *shape) for k, h in pairs])
        out = out if self.weights.gain == 1 else self.weights.gain * out
        return out if self._side else out.transpose(-3, -2)


def product(site: Site) -> Planned:
    """A product in which neither factor is a parameter."""
    step = site.step
    if step.name == _REDUCING and step.arguments[0][2] not in ("sum", "add", "mean"):
        raise Unsupported("It takes a maximum over a sparse matrix. Give the edges as edge_index.")
    sides = [site.layouts.get(f) if isinstance(f, Step) else None for f in step.arguments[0][:2]]
    axes = {side: each.axis for side, each in enumerate(sides) if each and each.replicas > 1}
    if site.is_hidden and axes == dict(enumerate(_SUMMED)):
        return _inner_products(site)
    free = [axis for side, axis in axes.items() if axis == _FREE[side]]
    layout = site.result(free[0] if len(free) == len(axes) == 1 else None, site.is_centred_product)
    left, _, *more = step.arguments[0]
    if isinstance(left, Step):
        return layout, partial(_multiplied, step)
    is_sparse = (
        left.layout == torch.strided
        and left.ndim == 2
        and left.count_nonzero() < _SPARSE_BELOW * left.numel()
    )
    return layout, partial(_fixed_times, _as_csr(left) if is_sparse else left, *more or ["sum"])


def _inner_products(site: Site) -> Planned:
    """Queries times keys: a sum over the channels for each pair of nodes."""
    replicas, is_gaussian = site.replicas, site.is_centred_product

    def run(left: Tensor, right: Tensor) -> Tensor:
        left, right = left.flatten(-2), right.transpose(-2, -1).flatten(-3, -2)
        total, terms = left @ right, left.shape[-1]
        if not is_gaussian:
            check_clear_mean(total / terms, left.square() @ right.square() / terms, terms)
        return total[..., None] / (math.sqrt(replicas) if is_gaussian else replicas)

    return Layout(None, 1, is_gaussian), run


def _multiplied(step: Step, *inputs: Tensor) -> Tensor:
    """The product in each replica."""
    (left, right, *_), _ = step.bound(inputs)
    is_followed = isinstance(step.arguments[0][1], Step)
    return torch.einsum("...ikr,...kjr->...ijr", left, right if is_followed else right[..., None])


def _as_csr(matrix: Tensor) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # that CSR is in beta
        return matrix.to_sparse_csr()


def _fixed_times(matrix: Tensor, reduce: str, dual: Tensor) -> Tensor:
    """Autograd's forward mode knows no sparse matrices."""

    def times(channels: Tensor) -> Tensor:
        flat = channels.flatten(-2)
        out = torch.sparse.mm(matrix, flat, reduce) if reduce == "mean" else matrix @ flat
        return out.unflatten(-1, channels.shape[-2:])

    value, tangent = forward_ad.unpack_dual(dual)
    return times(value) if tangent is None else forward_ad.make_dual(times(value), times(tangent))
