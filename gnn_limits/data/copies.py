"""Labelled examples that repeat each other, and whether they would flatter a score."""

import numpy as np

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.splits import sample

_MOST_COPIES = 32  # more equal rows are a common value, and no repeated record
_AGREE_WITHIN = 0.1  # of the labels' variance
_MOST_VALIDATION = 20_000  # examples whose copies are looked for


def copies_to_hide(dataset: Dataset, labels: np.ndarray, wanted: np.ndarray) -> np.ndarray | None:
    """A code for each example that its copies share, or ``None`` if no copies need to be hidden.

    None do if the features take few values, or if the ``wanted`` examples have copies among the
    ``labels`` at least half as often as those have.
    """
    val, codes = sample(dataset.roles.val, _MOST_VALIDATION), np.arange(len(dataset))
    ids = np.unique(np.concatenate([wanted, labels, val]))
    hashes = dataset.examples.hashes_of(ids)
    _, first, alike = np.unique(hashes, return_index=True, return_inverse=True)
    codes[ids] = ids[first[alike]]
    sizes = np.bincount(codes[labels], minlength=len(codes))[codes]
    is_copied = (sizes > 1) & (sizes <= _MOST_COPIES)
    if not (share := is_copied[labels].mean()) or 4 * len(set(codes[labels])) < len(labels):
        return None
    have_copies = (sizes[wanted] > 0) & (sizes[wanted] <= _MOST_COPIES)
    if have_copies.sum() > share * len(wanted) / 2:
        return None
    if not len(wanted) and not _agree(dataset, codes):  # they recur by nature, as new ones will
        return None
    return np.where(is_copied, codes, -1 - np.arange(len(codes)))


def _agree(dataset: Dataset, codes: np.ndarray) -> bool:
    """Whether training labels that share a code give each other away."""
    train = dataset.roles.train[np.argsort(codes[dataset.roles.train], kind="stable")]
    table = dataset.likelihood.table(dataset.y[train])
    differences = table.diff(dim=0)[np.diff(codes[train]) == 0]
    variances = (table - table.nanmean(0)).square().nansum(0) / (table.isfinite().sum(0) - 1)
    return not differences.square().nanmean(0).nansum() / 2 > _AGREE_WITHIN * variances.nansum()
