"""Drawing training, validation and test nodes, and seeded samples of nodes."""

import numpy as np
import torch
from torch import Tensor

from gnn_limits.likelihoods import likelihood_of
from gnn_limits.runtime.checks import check_count

PARTS = ("train", "val", "test")
Masks = dict[str, Tensor]  # ``train_mask``, ``val_mask`` and ``test_mask``


def split_in_order(order: np.ndarray, least_train: int = 0) -> Masks:
    """Masks for the first 60% of ``order``, the next 20% and the rest.

    If ``least_train`` asks for more training nodes, validation and test share what remains.
    """
    rank = torch.from_numpy(np.argsort(order))
    val, test = int(0.6 * len(order)), int(0.8 * len(order))
    if least_train > val:
        val, test = least_train, (least_train + len(order)) // 2
    masks = rank < val, (val <= rank) & (rank < test), test <= rank
    return {f"{part}_mask": mask for part, mask in zip(PARTS, masks, strict=True)}


def shuffled(y: Tensor, seed: int) -> np.ndarray:
    """A seeded order of the nodes, every stretch of which holds each class in proportion."""
    check_count("seed", seed, minimum=0)
    order = np.random.default_rng(seed).permutation(len(y))
    labels, place = likelihood_of(y).strata(y)[order], np.empty(len(y))
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        place[members] = (np.arange(len(members)) + 0.5) / len(members)
    return order[np.argsort(place, kind="stable")]


def thinned(mask: Tensor, y: Tensor, size: int, seed: int) -> Tensor:
    """``size`` of the nodes in ``mask``, seeded and stratified."""
    check_count("train_size", size)
    nodes = mask.nonzero().flatten()
    if size > len(nodes):
        raise ValueError(f"train_size is {size}, but the split has {len(nodes)} training nodes.")
    return torch.zeros_like(mask).index_fill(0, nodes[shuffled(y[nodes], seed)[:size]], True)


def drawn_masks(y: Tensor, given: Masks | None, train_size: int | None, seed: int) -> Masks:
    """The ``given`` split or a drawn one, with ``train_size`` training nodes if that is set."""
    masks = given or split_in_order(shuffled(y, seed), train_size or 0)
    if train_size is not None:
        masks["train_mask"] = thinned(masks["train_mask"], y, train_size, seed)
    return masks


def masks_by_group(groups: np.ndarray, seed: int) -> Masks:
    """A seeded 60/20/20 split in which no group is cut.

    Groups with over a tenth of all are drawn last, so they train unless the others are too few.
    """
    check_count("seed", seed, minimum=0)
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < len(PARTS):
        raise ValueError(f"A split by groups needs labels in at least 3 of them, not {len(sizes)}.")
    order = np.random.default_rng(seed).permutation(len(sizes))
    order = order[np.argsort(sizes[order] > len(groups) / 10, kind="stable")]
    parts, part, filled = np.zeros(len(sizes), int), len(PARTS) - 1, 0
    for left, group in zip(range(len(order) - 1, -1, -1), order, strict=True):
        parts[group], filled = part, filled + sizes[group]
        comes_next = sizes[order[-left]] if left else 0
        if part and (filled + comes_next / 2 > len(groups) / 5 or left == part):
            part, filled = part - 1, 0
    return {f"{name}_mask": torch.from_numpy(parts[codes] == i) for i, name in enumerate(PARTS)}


def masks_by_time(times: np.ndarray, first_test: float | None = None) -> Masks:
    """A 60/20/20 split in the order of time, or one whose test begins at ``first_test``.

    Equal times stay in one part.
    """

    def cut(among: np.ndarray, share: float) -> float:
        """The time that leaves about this share of ``among`` before it, and at least one."""
        later = np.unique(among)[1:]
        before = np.searchsorted(np.sort(among), later)
        return later[abs(before - share * len(among)).argmin()] if len(later) else np.inf

    if first_test is None:
        first_test = max([cut(times, 0.8), *np.unique(times)[2:3]])  # two times come before it
    is_test = times >= first_test
    if len(np.unique(times[~is_test])) < 2:
        raise ValueError(
            "A split by time needs labels at two or more times before its test part. Label more "
            "rows, let the test begin later, or leave out --time."
        )
    is_train = times < cut(times[~is_test], 0.75)
    masks = is_train, ~(is_train | is_test), is_test
    return {f"{part}_mask": torch.from_numpy(own) for part, own in zip(PARTS, masks, strict=True)}


def sample(ids: np.ndarray, most: int, seed: int = 0) -> np.ndarray:
    """All of ``ids``, or a seeded sample in the same order."""
    if len(ids) <= most:
        return ids
    return ids[np.sort(np.random.default_rng(seed).choice(len(ids), most, replace=False))]
