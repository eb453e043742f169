"""Learning the default prior: which parts it keeps, at which weights, and with how much noise."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.holding_out import Scheme
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp.tuning import selection
from gnn_limits.gp.tuning.held_out import HeldOutLoss, Optimum
from gnn_limits.gp.tuning.marginal_likelihood import maximise_likelihood
from gnn_limits.gp.tuning.selection import Gram
from gnn_limits.gp.tuning.target_scale import best_likelihood
from gnn_limits.graph.adjacency import Topology
from gnn_limits.graph.features import Features
from gnn_limits.graph.graph import Graph
from gnn_limits.layers import Scale
from gnn_limits.layers.inputs import Standardised
from gnn_limits.layers.sequence import LayerSequence
from gnn_limits.likelihoods import Likelihood
from gnn_limits.models.architecture import Architecture, Part, Sum
from gnn_limits.priors.node_parts import WEIGHTED_COLUMNS
from gnn_limits.priors.offer import Offer
from gnn_limits.runtime import progress

_SAMPLE, _STEPS = 1200, 20  # training nodes and held-out nodes each, and evaluations of the loss
_COLUMN_SAMPLE, _COLUMN_STEPS = 600, 15  # likewise, for the weights of the columns
_LEAST_LABELS, _LABELS_PER_COLUMN = 100, 3  # with fewer, all columns keep the same weight
_AMPLE_PER_COLUMN = 18  # labels. With fewer, the weights are held closer together.
_SMALL_SHARE, _SMALL_NATS = 0.03, 0.5  # a part below the first is dropped if it gains no more
_CONSTANT_BELOW = 1e-5  # the part of its variance by which nodes must differ under a kernel
_AT_BOUND = {
    "lower": "The noise ended at its lower bound: the labels look exact. Check that no feature "
    "gives the target away.",
    "upper": "The noise ended at its upper bound: neither features nor edges predict the labels.",
}


class Learnt(NamedTuple):
    """A sum of parts whose variance between examples is about 1, and what suits it.

    ``gram`` is its kernel on the sample that it was learnt from, if that came with it.
    """

    architecture: Sum
    ridge: float
    likelihood: Likelihood
    gram: Gram | None


def learn_prior(
    kernel: LimitKernel, scheme: Scheme, criterion: str, rank: int | None, may_warp: bool
) -> Learnt:
    """The default prior for the scheme's data set, a sample of whose labels decides.

    Args:
        kernel: Gives the graph, the kind of kernel and the memory. Its layers are not read.
        criterion: ``selection.LIKELIHOOD``, or else the held-out loss decides.
        rank: The rank of the approximation, if the sum will be approximated.
        may_warp: As for ``best_likelihood``.
    """
    dataset = scheme.dataset
    loss = HeldOutLoss(dataset.tuning_sample(_SAMPLE, _SAMPLE), scheme, kernel.like.dtype)
    examples = replace(dataset.examples, graph=kernel.graph)
    variances = dataset.likelihood.needs_variance
    offer = examples.offer(len(dataset.targets), rank, variances, dataset.schema)
    offered = list(offer)
    if offer.too_large:
        names = ", ".join(f'"{name}"' for name in offer.too_large)
        progress.say(f"On a {examples.whole} this large, the default prior leaves out {names}.")
    for remark in offer.remarks:
        progress.say(remark)
    if scheme.are_many_cut_off:
        kernel = replace(kernel, graph=scheme.cut.examples.graph)
    parts, blocks = [], []

    def add(some: list[Part]) -> None:
        for part, block in zip(
            some, _blocks(kernel, offer, some, loss.rows, loss.train), strict=True
        ):
            if variance := float(variance_between_examples(block)):
                parts.append(_scaled(part, 1 / variance))
                blocks.append(block.div_(variance))

    add([part for part in offered if part.name != WEIGHTED_COLUMNS])
    if not parts:
        noun = dataset.schema.noun
        raise ValueError(
            f"Neither features nor edges tell the training {noun}s apart. Label more "
            f"{noun}s, or give the graph features or edges."
        )
    even = sum(blocks[1:], blocks[0]) / len(blocks)
    seen = dataset.y[np.concatenate([dataset.roles.train, dataset.validation])]
    likelihood = best_likelihood(loss.dataset, even[: len(loss.train)], seen, may_warp)
    loss.adopt(likelihood, even)
    weighted = (part for part in offered if part.name == WEIGHTED_COLUMNS)
    add([_with_weighted_columns(part, kernel, scheme, likelihood) for part in weighted])

    if criterion == selection.LIKELIHOOD:
        values = maximise_likelihood(
            replace(kernel, layers=Sum(parts).layers), loss.dataset.without_gaps(), False, ()
        )
        shares, ridge, gram = values.weights or [1.0], values.ridge, None
    else:
        shares, ridge, total = _held_out_weights(blocks, loss)
        gram = None if scheme.are_many_cut_off else Gram(loss.train, total[: len(loss.train)])
    if bound := loss.bound(ridge):
        warnings.warn(_AT_BOUND[bound], stacklevel=1)
    kept = (replace(_scaled(p, s), share=s) for p, s in zip(parts, shares, strict=True) if s)
    return Learnt(Sum(sorted(kept, key=lambda part: -part.share)), ridge, likelihood, gram)


def at_equal_shares(
    kernel: LimitKernel, dataset: Dataset, own: Architecture | None, ids: np.ndarray
) -> Tensor:
    """The covariance of ``ids`` under a prior for when there are too few labels to learn one.

    It is that of ``own``, or else the mean of all parts on offer. Its variance between examples is
    1. The layers of ``kernel`` are not read.
    """
    offer = replace(dataset.examples, graph=kernel.graph).offer(
        len(ids), None, False, dataset.schema
    )
    total, count = torch.zeros(len(ids), len(ids), dtype=torch.float64), 0
    for block in _blocks(kernel, offer, [own] if own else list(offer), ids, ids):
        if variance := float(variance_between_examples(block)):
            total, count = total.add_(block, alpha=1 / variance), count + 1
    if not count:
        raise ValueError(f"Neither features nor edges tell the {kernel.unit}s apart. Give either.")
    return total.div_(count)


def _blocks(
    kernel: LimitKernel,
    offer: Offer,
    parts: Sequence[Architecture],
    rows: np.ndarray,
    cols: np.ndarray,
) -> Iterator[Tensor]:
    """The block ``rows × cols`` of each part, from one pass if the offer's parts share work."""
    for together in [parts] * bool(parts) if offer.share_work else [[part] for part in parts]:
        layers = [part.layers for part in together]
        graph = replace(kernel.graph)  # what these layers derive is freed with the copy
        for kernels in replace(kernel, layers=layers[0], graph=graph).compute(rows, cols, layers):
            yield getattr(kernels, str(kernel.kind)).double().cpu()


def _scaled(part: Part, factor: float) -> Part:
    """The part whose kernels are ``factor`` times as large."""
    return replace(part, steps=[*part.steps, Scale(factor**0.5)])


def variance_between_examples(block: Tensor) -> Tensor:
    """The mean variance on the training nodes less what all of them share, or 0 if that is all."""
    total = (gram := block[: block.shape[1]]).diagonal().mean()
    between = total - gram.mean()
    return between * (between > _CONSTANT_BELOW * total)


def _held_out_weights(blocks: list[Tensor], loss: HeldOutLoss) -> tuple[list[float], float, Tensor]:
    """The share of each block, or 0 if it is not worth its time, the ridge, and their sum."""
    stack = torch.stack(blocks)
    blocks.clear()
    best = loss.minimise(lambda shares: torch.tensordot(shares, stack, 1), len(stack), _STEPS)
    shares = _without_idle_parts(stack, loss, best)
    shares /= shares.sum()
    total = torch.tensordot(shares, stack, 1)
    return shares.tolist(), loss.settled_ridge(total, best.ridge), total


def _without_idle_parts(stack: Tensor, loss: HeldOutLoss, best: Optimum) -> Tensor:
    """The shares, with 0 for each small one whose removal hardly raises the loss."""
    shares, total = best.shares.clone(), torch.tensordot(best.shares, stack, 1)
    nats = loss(total, best.ridge, best.sharpness)
    small = _SMALL_SHARE if loss.dataset.times is None else min(_SMALL_SHARE, 0.5 / len(shares))
    for part in shares.argsort()[: int((shares < small).sum())]:
        rest = total.sub(stack[part], alpha=float(shares[part]))
        if (without := loss(rest, best.ridge, best.sharpness)) < nats + _SMALL_NATS:
            shares[part], total, nats = 0, rest, without
    return shares


def _with_weighted_columns(
    part: Part, kernel: LimitKernel, scheme: Scheme, likelihood: Likelihood
) -> Part:
    """The part with a learnt gain on each column of its table, which is known as ARD."""
    table, *network = part.steps
    assert isinstance(table, Standardised)
    some = scheme.dataset.tuning_sample(_COLUMN_SAMPLE, 0)
    if table.width == 1 or len(some.targets) < max(_LEAST_LABELS, _LABELS_PER_COLUMN * table.width):
        return part
    loss = HeldOutLoss(some, scheme, torch.float64)
    rows = table.features(kernel.node_graph).dense()[loss.rows].double().cpu()
    ids, no_edges = np.arange(len(rows)), Topology.read(None, None, len(rows))

    def block(shares: Tensor) -> Tensor:
        graph = Graph(Features(rows * (table.width * shares).sqrt(), rows), no_edges)
        gram = LimitKernel(LayerSequence(network), graph, kernel.kind).block(
            ids, ids[: len(loss.train)]
        )
        return gram / gram.diagonal().mean()

    loss.adopt(likelihood, block(torch.full((table.width,), 1 / table.width).double()))
    labels = len(loss.train) if scheme.copies is None else len(np.unique(scheme.copies[loss.train]))
    caution = max(_AMPLE_PER_COLUMN * table.width / labels, 1) ** 2
    shares = loss.minimise(block, table.width, _COLUMN_STEPS, caution).shares
    gains = rows.new_tensor(table.gains) * (table.width * shares).sqrt()
    return replace(part, steps=[replace(table, gains=tuple(gains.tolist())), *network])
