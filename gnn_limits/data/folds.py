"""Predictions that do without some of the training labels: which ones, and what that changes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_limits.schema.columns import places_of

_ENTRIES = 2**23  # of the blocks that are solved at once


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

    @property
    def hides_others(self) -> np.ndarray:
        """A mask of the examples that do without more than their own label."""
        is_other = (self.hidden >= 0) & (self.hidden != self.ids[:, None])
        return is_other.any(1) | self.is_cut_off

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

    @property
    def support(self) -> np.ndarray:
        """Each example's support from the labels outside its group."""
        return self.left[np.arange(len(self.ids)), self.always]

    def folds(self, wanted: np.ndarray) -> Folds:
        """Hide labels until each example's support is at most the ``wanted`` one, if possible."""
        is_cut_off = (wanted == 0) & self.can_cut
        counts = (self.left[:, :-1] > wanted[:, None]).sum(1) * ~is_cut_off
        counts = np.maximum(counts, self.always)
        hidden = np.where(np.arange(self.labels.shape[1]) < counts[:, None], self.labels, -1)
        support = self.left[np.arange(len(counts)), counts] * ~is_cut_off
        return Folds(self.ids, hidden, support, is_cut_off)
