"""How a data set differs from an earlier one, and which of its examples are the earlier ones."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
import torch

from gnn_limits.data.dataset import Dataset
from gnn_limits.graph.adjacency import Topology
from gnn_limits.schema.columns import places_of
from gnn_limits.schema.schema import Schema

_MOST, _HARDLY_ANY = 0.5, 0.1


class Identity(NamedTuple):
    """What examples are known by: their ids, any hash of each, and a hash of all labels."""

    schema: Schema
    hashes: np.ndarray
    labels: str

    @classmethod
    def of(cls, dataset: Dataset, hashes: np.ndarray | None = None) -> Self:
        """The identity of these examples, by their own hashes unless others are given."""
        hashes = dataset.examples.hashes if hashes is None else hashes
        return cls(dataset.schema, hashes, dataset.labels_fingerprint())

    def sources(self, later: "Identity", preferred: np.ndarray) -> np.ndarray:
        """For each of the ``later`` examples, its id among these earlier ones, or -1 if it is new.

        Two unrelated graphs often have the same ids. So ids, or else positions, count only if most
        hashes or all labels are as before. Examples that are not found so are matched by their
        hashes, and among twins by the mask ``preferred``.
        """
        sources = later.schema.places_in(self.schema)
        has_same_labels = self.labels == later.labels
        if not len(self.hashes):
            return sources
        agree = self.hashes[sources[sources >= 0]] == later.hashes[sources >= 0]
        if 2 * agree.sum() <= len(agree) and not has_same_labels:
            sources = np.full_like(sources, -1)
        lost, new = np.setdiff1d(np.arange(len(self.hashes)), sources), np.flatnonzero(sources < 0)
        if _mostly_recur(self.hashes[lost], later.hashes[new]):
            lost = lost[np.argsort(preferred[lost], kind="stable")]  # the last twin is found
            sources[new] = np.append(lost, -1)[places_of(later.hashes[new], self.hashes[lost])]
        return sources


def _mostly_recur(earlier: np.ndarray, later: np.ndarray) -> bool:
    """Whether most of the hashes that only one example has are in both lists."""
    singles = [values[counts == 1] for values, counts in map(np.unique_counts, (earlier, later))]
    fewest = min(map(len, singles))
    is_telling = 2 * fewest > min(len(earlier), len(later))  # a few flags coincide by chance
    return is_telling and 2 * len(np.intersect1d(singles[0], singles[1])) > fewest


@dataclass(frozen=True)
class Changes:
    """Counts of examples, and of the pairs of examples that an edge joins in either direction.

    Attributes:
        places: Where each earlier example is now, by its id, or -1.
        changed: Earlier examples that have other features or another time now.
        kept_edges: Earlier pairs that are still joined.
        cut_edges: Earlier pairs that are not, although both of their examples are still there.
        changed_edges: Kept pairs that have another weight, direction or type.
        changed_linked: Rows of linked tables that have other features now.
    """

    unit: str
    places: np.ndarray
    new: int
    changed: int
    new_edges: int = 0
    kept_edges: int = 0
    cut_edges: int = 0
    changed_edges: int = 0
    changed_linked: int = 0

    @classmethod
    def between(cls, earlier: Dataset, later: Dataset) -> Self:
        """The changes from one to the other. Their features must mean the same."""
        earlier.examples.nodes.check_same_features(later.examples.nodes)
        places = earlier.schema.places_in(later.schema)
        new = places[old := np.flatnonzero(places >= 0)]
        is_changed = earlier.examples.changed(old, later.examples, new)
        if earlier.times is not None and later.times is not None:
            is_changed |= earlier.times[old] != later.times[new]
        changed = int(is_changed.sum())
        changes = cls(earlier.schema.unit, places, len(later) - len(new), changed)
        if (ours := earlier.examples.links) is None or (theirs := later.examples.links) is None:
            return changes
        nodes = earlier.examples.node_places(places, later.examples)
        new, is_other = nodes[old := np.flatnonzero(nodes >= 0)], old >= len(earlier)
        if is_other.any():
            linked = earlier.examples.changed(old[is_other], later.examples, new[is_other])
            changes = replace(changes, changed_linked=int(linked.sum()))
        return changes._with_edges(ours, old, theirs, new)

    def _with_edges(
        self, ours: Topology, old: np.ndarray, theirs: Topology, new: np.ndarray
    ) -> Self:
        before, after = ours.weights[old][:, old], theirs.weights[new][:, new]
        joined_before, changed = _pairs(before), _pairs(before - after)
        if ours.typed and theirs.typed:
            types_before, types_after = ours.typed.codes(len(ours)), theirs.typed.codes(len(theirs))
            changed += _pairs(types_before[old][:, old] - types_after[new][:, new])
        kept = joined_before.multiply(_pairs(after))
        return replace(
            self,
            new_edges=_pairs(theirs.weights).nnz - kept.nnz,
            kept_edges=kept.nnz,
            cut_edges=joined_before.nnz - kept.nnz,
            changed_edges=kept.multiply(changed).nnz,
        )

    @property
    def shared(self) -> int:
        """The number of earlier examples whose id is still there."""
        return int((self.places >= 0).sum())

    @property
    def is_same(self) -> bool | None:
        """Whether equal ids mean the same example, or ``None`` if the evidence is mixed."""
        if not self.shared:
            return False
        earlier_edges, features = self.kept_edges + self.cut_edges, 1 - self.changed / self.shared
        edges = self.kept_edges / earlier_edges if earlier_edges else features
        if min(edges, features, self.shared / len(self.places)) >= _MOST:
            return True
        is_other = min(edges, features) <= _HARDLY_ANY and max(edges, features) < _MOST
        return False if is_other else None

    def counts(self) -> dict[str, int]:
        """Each kind of change in words, with its number."""
        return {
            f"new {self.unit}s": self.new,
            f"removed {self.unit}s": len(self.places) - self.shared,
            f"changed {self.unit}s": self.changed,
            "new edges": self.new_edges,
            "removed edges": self.cut_edges,
            "changed edges": self.changed_edges,
            "changed rows of linked tables": self.changed_linked,
        }

    def label_counts(self, earlier: Dataset, later: Dataset) -> dict[str, int]:
        """How many training labels are new, dropped and changed, in the same form."""
        now = self.places[earlier.roles.train]
        stays = np.isin(now, later.roles.train)
        before, after = earlier.y[earlier.roles.train[stays]], later.y[now[stays]]
        differs = ~torch.isclose(
            before.double(), after.double().view_as(before), 1e-12, 1e-14, equal_nan=True
        )
        return {
            "new labels": len(np.setdiff1d(later.roles.train, now)),
            "dropped labels": int((~stays).sum()),
            "changed labels": len(differs.nonzero()[:, 0].unique()),
        }


def _pairs(weights: sp.csr_array) -> sp.csr_array:
    """True in the upper triangle wherever there is an edge either way."""
    joined = weights != 0
    return sp.triu(joined + joined.T, format="csr")
