"""Which labels are hidden to judge a prediction, so that it is as hard as those that are wanted.

Leaving one label out tells how well an example is predicted beside all other labels. The examples
that the user wants may lie further from any label, and may have no labelled copy.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.examples import Examples
from gnn_limits.data.splits import sample
from gnn_limits.primitives.row_tiles import even_slices
from gnn_limits.schema.columns import places_of

MOST_HIDDEN = 400  # labels for one prediction, and at most half of all
_MOST_COPIES = 32  # more equal rows are a common value, and no repeated record
_AGREE_WITHIN = 0.1  # of the labels' variance
_MOST_VALIDATION = 20_000  # examples whose copies are looked for
_FEWEST_WANTED = 20  # unlabelled examples, with fewer of which a user's test part stands in
_COMPARED, _PARTS = 2000, 10  # examples of each side whose supports are compared, and their folds
_LEAST_SHIFT, _SIGNIFICANCE = 0.15, 0.005  # Kolmogorov's distance between the two sides
_FEWEST_A_SIDE, _MANY = 5, 0.25  # labels on each side of a cut, and a share of the wanted
_SCORED_EDGES, _LEAST_SCORED = 10**9, 200  # examples times edges, and examples
_ENTRIES, _BATCH = 2**23, 300  # of an array that is worked on at once, and at most its rows


@dataclass(frozen=True)
class Folds:
    """Some examples, each with the training labels that its prediction has to do without.

    Attributes:
        hidden: For each, the ids of those labels, padded with -1. Its own label comes first.
        support: Its support from the labels that are left, or NaN where that was not measured.
        is_cut_off: Whether it is predicted from the other side of ``Scheme.cut``, with no path
            to any label. Then only its group is hidden.
    """

    ids: np.ndarray
    hidden: np.ndarray
    support: np.ndarray
    is_cut_off: np.ndarray

    def __getitem__(self, index: Any) -> "Folds":
        return Folds(*(each[index] for each in vars(self).values()))

    def places(self, train: np.ndarray) -> Tensor:
        """``hidden`` as places in ``train``. Labels that are not there become padding."""
        places = places_of(self.hidden.ravel(), train).reshape(self.hidden.shape)
        places = np.take_along_axis(places, np.argsort(places < 0, axis=1, kind="stable"), 1)
        return torch.from_numpy(places[:, : (places >= 0).sum(1).max(initial=1)])


def without_labels(
    precision: Callable[[Tensor], Tensor], places: Tensor, weights: Tensor, pulls: Tensor
) -> tuple[Tensor, Tensor]:
    """What each of some predictions loses of its mean, and gains in variance, without some labels.

    With ``A = (K + noise)⁻¹``, a prediction ``wᵀ y`` that does without the labels ``G`` loses
    ``w_Gᵀ (A_GG)⁻¹ (A y)_G``, and gains ``w_Gᵀ (A_GG)⁻¹ w_G``. No new factor is needed.

    Args:
        precision: Gives ``A_GG`` for each row of an array of places.
        places: ``G`` for each prediction, padded with -1.
        weights: ``w_G``, in the same shape.
        pulls: ``A y``.
    """
    lost, gained = pulls.new_zeros(len(places), pulls.shape[1]), pulls.new_zeros(len(places))
    sizes = (places >= 0).sum(1)
    octaves = sizes.double().log2().ceil()  # sets of about one size are solved together
    for octave in octaves[sizes > 0].unique():
        alike = (octaves == octave).nonzero()[:, 0]
        size = int(sizes[alike].max())
        for rows in alike.split(max(_ENTRIES // size**2, 1)):
            index, is_real = places[rows, :size].clamp_min(0), places[rows, :size] >= 0
            block = precision(index).where(is_real[:, None] & is_real[..., None], torch.eye(size))
            solved = torch.linalg.solve(block, own := weights[rows, :size] * is_real)
            lost = lost.index_put((rows,), (solved[..., None] * pulls[index]).sum(1))
            gained = gained.index_put((rows,), (solved * own).sum(1))
    return lost, gained


class Nearest(NamedTuple):
    """Some examples' nearest training labels, the nearest first.

    Attributes:
        labels: Their ids, of shape ``(ids, most)``.
        left: The support that is left once none, one and so on of them are hidden.
        always: How many of the first are the example's own label and those of its group.
        can_cut: Whether a support of 0 can be had by cutting the graph.
    """

    ids: np.ndarray
    labels: np.ndarray
    left: np.ndarray
    always: np.ndarray
    can_cut: bool

    def folds(self, wanted: np.ndarray) -> Folds:
        """Hide labels until each example's support is at most the ``wanted`` one, if possible."""
        is_cut_off = (wanted == 0) & self.can_cut
        counts = (self.left[:, :-1] > wanted[:, None]).sum(1) * ~is_cut_off
        counts = np.maximum(counts, self.always)
        hidden = np.where(np.arange(self.labels.shape[1]) < counts[:, None], self.labels, -1)
        support = self.left[np.arange(len(counts)), counts] * ~is_cut_off
        return Folds(self.ids, hidden, support, is_cut_off)


class Cut(NamedTuple):
    """A mask of one side, and the examples without the links between the sides."""

    sides: np.ndarray
    examples: Examples


@dataclass(frozen=True, eq=False)
class Scheme:
    """How the training labels of a data set are held out. It reads no other label."""

    dataset: Dataset

    @cached_property
    def _wanted_and_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """The examples whose predictions are wanted, and the labels that those will have."""
        roles = self.dataset.roles
        wanted = np.flatnonzero(~roles.labelled)
        if len(wanted) >= _FEWEST_WANTED or self.dataset.schema.drawn_split:
            return wanted, np.setdiff1d(roles.in_split, wanted)
        return np.union1d(wanted, np.setdiff1d(roles.test, roles.train)), np.unique(roles.train)

    @cached_property
    def copies(self) -> np.ndarray | None:
        """A code that copies share, unless the wanted examples have labelled copies too."""
        (wanted, labels), codes = self._wanted_and_labels, np.arange(len(self.dataset))
        val = sample(self.dataset.roles.val, _MOST_VALIDATION)
        ids = np.unique(np.concatenate([wanted := sample(wanted, _COMPARED), labels, val]))
        _, first, alike = np.unique(
            self.dataset.examples.hashes_of(ids), return_index=True, return_inverse=True
        )
        codes[ids] = ids[first[alike]]
        sizes = np.bincount(codes[labels], minlength=len(codes))[codes]
        is_copied = (sizes > 1) & (sizes <= _MOST_COPIES)
        if not (share := is_copied[labels].mean()) or 4 * len(set(codes[labels])) < len(labels):
            return None
        have_copies = (sizes[wanted] > 0) & (sizes[wanted] <= _MOST_COPIES)
        if have_copies.sum() > share * len(wanted) / 2:
            return None
        if not len(wanted) and not self._agree(codes):  # they recur by nature, as new ones will
            return None
        return np.where(is_copied, codes, -1 - np.arange(len(codes)))

    def _agree(self, codes: np.ndarray) -> bool:
        """Whether training labels that share a code give each other away."""
        train = self.dataset.roles.train
        train = train[np.argsort(codes[train], kind="stable")]
        table = self.dataset.likelihood.table(self.dataset.y[train])
        differences = table.diff(dim=0)[np.diff(codes[train]) == 0]
        return not differences.square().sum(1).mean() / 2 > _AGREE_WITHIN * table.var(0).sum()

    def copies_among(self, ids: np.ndarray) -> np.ndarray | None:
        return None if self.copies is None else self.copies[ids]

    @property
    def groups(self) -> np.ndarray | None:
        """A code for each example, if those that share one are always hidden together."""
        return self.copies if self.dataset.groups is None else self.dataset.groups

    @property
    def _codes(self) -> np.ndarray:
        return np.arange(len(self.dataset)) if self.groups is None else self.groups

    @cached_property
    def supports(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted supports of a sample of the labels, and of the wanted examples.

        Both do without a tenth of the labels, which for a label is the tenth that it is in.
        """
        wanted, labels = self._wanted_and_labels
        parts = np.random.default_rng(0).integers(_PARTS, size=len(self.dataset))
        parts = (
            parts if self.groups is None else parts[np.unique(self.groups, return_inverse=True)[1]]
        )
        ids = np.concatenate([own := sample(labels, _COMPARED), sample(wanted, _COMPARED)])
        is_kept = parts[labels, None] != np.arange(_PARTS)
        found = self.dataset.examples.support(ids, labels, is_kept)[np.arange(len(ids)), parts[ids]]
        found *= _PARTS / (_PARTS - 1)
        return np.sort(found[: len(own)]), np.sort(found[len(own) :])

    @cached_property
    def is_remote(self) -> bool:
        """Whether the wanted examples lie clearly further from labels than the labels do."""
        if not len(self._wanted_and_labels[0]):
            return False
        test = stats.ks_2samp(*self.supports, alternative="less", method="asymp")
        return bool(test.statistic > _LEAST_SHIFT and test.pvalue < _SIGNIFICANCE)

    @property
    def is_plain(self) -> bool:
        """Whether it is enough to leave out one label at a time."""
        return self.groups is None and not self.is_remote

    @cached_property
    def _sides_of_cut(self) -> np.ndarray | None:
        """Two halves that keep each group whole, unless one would have hardly any labels."""
        if (sides := self.dataset.examples.halves()) is None:
            return None
        _, first, codes = np.unique(self._codes, return_index=True, return_inverse=True)
        labels = np.bincount((sides := sides[first][codes])[self.dataset.roles.train], minlength=2)
        return sides if labels.min() >= _FEWEST_A_SIDE else None

    @property
    def cut(self) -> Cut:
        """The graph cut in two, so that each half stands for an unconnected graph."""
        assert self._sides_of_cut is not None
        return Cut(self._sides_of_cut, self.dataset.examples.cut(self._sides_of_cut))

    @property
    def are_many_cut_off(self) -> bool:
        """Whether no label reaches so many of the wanted examples that a prior should suit them."""
        is_common = self.is_remote and (self.supports[1] == 0).mean() > _MANY
        return bool(is_common) and self._sides_of_cut is not None

    def folds(self, ids: np.ndarray, most: int = MOST_HIDDEN) -> Folds:
        """For each example, the labels without which it is placed like one of those wanted.

        One whose support has some rank among the labels' is given the support that has that rank
        among the wanted examples'.
        """
        if not self.is_remote:
            return self.group_folds(ids, most)
        nearest, (own, theirs) = self.nearest(ids, most), self.supports
        share = len(self.dataset.roles.train) / len(
            self._wanted_and_labels[1]
        )  # of the labels, which are trained on
        support = nearest.left[np.arange(len(ids)), nearest.always]
        ranks = np.searchsorted(share * own, support) / (len(own) + 1)
        return nearest.folds(share * theirs[(ranks * len(theirs)).astype(int)])

    def group_folds(self, ids: np.ndarray, most: int = MOST_HIDDEN) -> Folds:
        """For each example, its own label and up to ``most`` of its group."""
        train = np.unique(self.dataset.roles.train)
        codes = self._codes
        train = train[np.argsort(codes[train], kind="stable")]
        starts, ends = (
            np.searchsorted(codes[train], codes[ids], side) for side in ("left", "right")
        )
        places = starts[:, None] + np.arange(min((ends - starts).max(initial=0), most))
        group = np.where(places < ends[:, None], train[places.clip(max=len(train) - 1)], -1)
        own = np.where(np.isin(ids, train), ids, -1)[:, None]
        hidden = np.hstack([own, np.where(group == own, -1, group)])
        return Folds(ids, hidden, np.full(len(ids), np.nan), np.zeros(len(ids), bool))

    def nearest(self, ids: np.ndarray, most: int) -> Nearest:
        """Up to ``most`` training labels for each example, and at most half of all."""
        train, examples = np.unique(self.dataset.roles.train), self.dataset.examples
        codes = self._codes
        most, batches = max(min(most, len(train) // 2), 1), []
        for rows in even_slices(len(ids), int(np.clip(_ENTRIES // len(train), 1, _BATCH))):
            closeness = torch.from_numpy(examples.closeness(ids[rows], train))
            is_grouped = torch.from_numpy(codes[ids[rows], None] == codes[train])
            closeness[is_grouped] = 0
            priority = (
                closeness + 1e6 * is_grouped + 1e6 * torch.from_numpy(ids[rows, None] == train)
            )
            places = priority.topk(most).indices
            near = closeness.gather(1, places)
            rest = closeness.scatter(1, places, 0).sum(1, keepdim=True)
            left = torch.cat([near, rest], 1).flip(1).cumsum(1).flip(1)
            batches.append((train[places.numpy()], left, is_grouped.sum(1).clamp_max(most)))
        labels, lefts, always = map(np.concatenate, zip(*batches, strict=True))
        return Nearest(ids, labels, lefts, always, self._sides_of_cut is not None)

    def scorable(self, ids: np.ndarray, most: int = MOST_HIDDEN) -> np.ndarray:
        """Those of ``ids`` whose group has at most so many labels, or else all of them."""
        if self.groups is None:
            return ids
        _, codes = np.unique(self.groups, return_inverse=True)
        sizes = np.bincount(codes[self.dataset.roles.train], minlength=len(codes))[codes[ids]]
        return ids[sizes <= most] if (sizes <= most).sum() >= _FEWEST_WANTED else ids

    def to_score(self, ids: np.ndarray) -> np.ndarray:
        """A sample of the ``scorable`` ones, which is smaller where walks on the graph are slow."""
        edges = links.weights.nnz if (links := self.dataset.examples.links) else 0
        affordable = (
            max(_SCORED_EDGES // max(edges, 1), _LEAST_SCORED) if self.is_remote else _COMPARED
        )
        return sample(self.scorable(ids), min(affordable, _COMPARED))
