"""Which labels are hidden to judge a prediction, so that it is as hard as those that are wanted.

Leaving one label out tells how well an example is predicted beside all other labels. The examples
that the user wants may lie further from any label, and may have no labelled copy.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from gnn_limits.data.copies import copies_to_hide
from gnn_limits.data.dataset import Dataset
from gnn_limits.data.examples import Examples
from gnn_limits.data.folds import Folds, Nearest
from gnn_limits.data.splits import sample
from gnn_limits.primitives.row_tiles import even_slices

MOST_HIDDEN = 400  # labels for one prediction, and at most half of all
_FEWEST_WANTED = 20  # unlabelled examples, with fewer of which a user's test part stands in
_COMPARED, _PARTS = 2000, 10  # examples of each side whose supports are compared, and their folds
_LEAST_SHIFT, _SIGNIFICANCE = 0.15, 0.005  # Kolmogorov's distance between the two sides
_FEWEST_A_SIDE, _MANY = 5, 0.25  # labels on each side of a cut, and a share of the wanted
_SCORED_EDGES, _LEAST_SCORED = 10**9, 200  # examples times edges, and examples
_FIRST = 1e6  # more than any closeness
_ENTRIES, _BATCH = 2**23, 300  # of an array that is worked on at once, and at most its rows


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
        if self.dataset.times is not None:  # an earlier copy is there for new rows too
            return None
        wanted, labels = self._wanted_and_labels
        return copies_to_hide(self.dataset, labels, sample(wanted, _COMPARED))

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
        if self.groups is not None:
            parts = parts[np.unique(self.groups, return_inverse=True)[1]]
        ids = np.concatenate([own := sample(labels, _COMPARED), sample(wanted, _COMPARED)])
        is_kept = parts[labels, None] != np.arange(_PARTS)
        found = self.dataset.examples.support(ids, labels, is_kept)[np.arange(len(ids)), parts[ids]]
        found *= _PARTS / (_PARTS - 1)
        return np.sort(found[: len(own)]), np.sort(found[len(own) :])

    @cached_property
    def is_remote(self) -> bool:
        """Whether the wanted examples lie clearly further from labels than the labels do."""
        if self.dataset.times is not None or not len(self._wanted_and_labels[0]):
            return False
        shift, chance = _shift_below(*self.supports)
        return shift > _LEAST_SHIFT and chance < _SIGNIFICANCE

    @property
    def is_plain(self) -> bool:
        """Whether it is enough to leave out one label at a time, or under times all later ones."""
        return self.groups is None and not self.is_remote

    @cached_property
    def _sides_of_cut(self) -> np.ndarray | None:
        """Two halves that keep each group whole, unless one would have hardly any labels."""
        if (sides := self.dataset.examples.halves()) is None:
            return None
        _, first, codes = np.unique(self._codes, return_index=True, return_inverse=True)
        labels = np.bincount((sides := sides[first][codes])[self.dataset.roles.train], minlength=2)
        return sides if labels.min() >= _FEWEST_A_SIDE else None

    @cached_property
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
        _, labels = self._wanted_and_labels
        share = len(self.dataset.roles.train) / len(labels)  # each support is so much less here
        ranks = np.searchsorted(share * own, nearest.support) / (len(own) + 1)
        return nearest.folds(share * theirs[(ranks * len(theirs)).astype(int)])

    def group_folds(self, ids: np.ndarray, most: int = MOST_HIDDEN) -> Folds:
        """For each example, its own label and up to ``most`` of its group."""
        train = np.unique(self.dataset.roles.train)
        codes = self._codes
        train = train[np.argsort(codes[train], kind="stable")]
        starts = np.searchsorted(codes[train], codes[ids], "left")
        ends = np.searchsorted(codes[train], codes[ids], "right")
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
            is_own = torch.from_numpy(ids[rows, None] == train)
            places = (closeness + _FIRST * is_grouped + _FIRST * is_own).topk(most).indices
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
        affordable = max(_SCORED_EDGES // max(edges * self.is_remote, 1), _LEAST_SCORED)
        return sample(self.scorable(ids), min(affordable, _COMPARED))


def _shift_below(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Smirnov's statistic for sorted values ``second`` below ``first``, and its p-value.

    That is the approximation of Hodges 1958. SciPy has it too, but takes half a second to import.
    """
    shares = [np.searchsorted(each, second, "right") / len(each) for each in (first, second)]
    shift, (n, m) = float((shares[1] - shares[0]).max()), sorted([len(first), len(second)])
    z = shift * (m * n / (m + n)) ** 0.5
    return shift, float(np.exp(-2 * z**2 - 2 * z * (m + 2 * n) / (3 * (m * n * (m + n)) ** 0.5)))
