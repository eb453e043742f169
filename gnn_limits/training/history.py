"""What a network was trained on, which its checkpoint keeps, and the split that follows from it."""

import base64
import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch_geometric.data import Data

from gnn_limits.graph.features import Features
from gnn_limits.graph.graph import fingerprint
from gnn_limits.graph.likeness import reappear, row_hashes
from gnn_limits.graph.roles import Roles
from gnn_limits.graph.splits import PARTS
from gnn_limits.graph.task import labels_graphs
from gnn_limits.runtime.progress import say
from gnn_limits.schema.columns import places_of
from gnn_limits.schema.schema import Names


class Looks(NamedTuple):
    """What nodes are known by beside ids: a hash of each one's features, and one of all labels."""

    rows: np.ndarray
    labels: str

    @classmethod
    def of(cls, data: Data) -> "Looks":
        rows = row_hashes(Features.read(data.x, torch.empty(0)).as_matrix())
        if labels_graphs(data):  # a graph's is the sum of its nodes'
            rows = np.add.reduceat(rows, data.ptr[:-1].numpy(force=True))
        return cls(rows, fingerprint(data.y.numpy(force=True).reshape(len(rows), -1)))


@dataclass(frozen=True, eq=False)
class Training:
    """One run of training.

    Attributes:
        units: The centre and the spread by which a real target from a table was scaled.
    """

    roles: Roles
    looks: Looks
    units: tuple[float, float] = (0.0, 1.0)

    def recognised(self, names: Names, looks: Looks) -> Roles | None:
        """The parts that these nodes played in it, or ``None`` if they are another graph's.

        Ids, or else positions, count if most features or all labels are as before. Nodes that are
        not found so are matched by their features.
        """
        places, own = names.places_in(self.roles.names), self.looks
        agree = own.rows[places[places >= 0]] == looks.rows[places >= 0]
        if 2 * agree.sum() <= len(agree) and looks.labels != own.labels:
            places = np.full_like(places, -1)
        lost, new = np.setdiff1d(np.arange(len(own.rows)), places), np.flatnonzero(places < 0)
        if reappear(own.rows[lost], looks.rows[new]):
            lost = lost[np.argsort(self.roles.train[lost], kind="stable")]  # the last twin counts
            places[new] = np.append(lost, -1)[places_of(looks.rows[new], own.rows[lost])]
        return self.roles.carried_to(names, places) if (places >= 0).any() else None

    def described(self) -> str:
        """As JSON."""
        rows = base64.b64encode(self.looks.rows.astype("<u8").data).decode()
        looks = {"rows": rows, "labels": self.looks.labels}
        return json.dumps({"roles": self.roles.described(), "units": self.units} | looks)

    @classmethod
    def rebuilt(cls, text: str) -> Self:
        stored = json.loads(text)
        looks = Looks(np.frombuffer(base64.b64decode(stored["rows"]), "<u8"), stored["labels"])
        return cls(Roles.rebuilt(stored["roles"]), looks, tuple(stored["units"]))


def stored_trainings(checkpoint: dict[str, Any]) -> list[Training]:
    """The runs of training that a checkpoint records."""
    try:
        return list(map(Training.rebuilt, checkpoint["gnn_limits"]["trainings"]))
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"The checkpoint is damaged or was edited ({error!r:.100}). Use one that fit wrote."
        ) from error


def extended(trainings: Sequence[Training], latest: Training) -> list[Training]:
    """With ``latest``, and without the earlier ones whose training nodes it has too."""

    def is_covered(earlier: Training) -> bool:
        roles = earlier.recognised(latest.roles.names, latest.looks)
        again = 0 if roles is None else (roles.train & latest.roles.train).sum()
        return bool(again >= earlier.roles.train.sum())

    return [*(earlier for earlier in trainings if not is_covered(earlier)), latest]


def split_after(
    trainings: Sequence[Training], now: Roles, looks: Looks, is_drawn: bool, resumes: bool
) -> Roles:
    """The split ``now``, changed so that no node that was trained on is held out.

    Args:
        is_drawn: Whether ``now`` was drawn by chance, so that the earlier split may replace it.
        resumes: Whether training goes on. A new label then trains, and otherwise it is tested.
    """
    trained, latest = np.zeros_like(now.train), None
    for training in trainings:
        if roles := training.recognised(now.names, looks):
            trained, latest = trained | roles.train, roles
        elif now.names.has_ids and training.roles.names.has_ids:  # perhaps measured anew
            trained = trained | training.roles.carried_to(now.names).train
    if is_drawn and latest:
        now = _earlier_split(latest, now, resumes)
    elif is_drawn and not resumes and any(len(training.looks.rows) for training in trainings):
        say("This is another graph than the network's, so all of its labels are held out.")
        now = replace(now, train=np.zeros_like(trained), val=now.labelled, test=now.labelled)
    if count := int((trained & (now.val | now.test)).sum()):
        warnings.warn(
            f"The network was trained on {count:,} of the validation and test nodes, or on nodes "
            "with their ids. They are not scored.",
            stacklevel=1,
        )
    return replace(now, val=now.val & ~trained, test=now.test & ~trained)


def _earlier_split(before: Roles, now: Roles, resumes: bool) -> Roles:
    new = now.labelled & ~before.labelled
    train, val, test = (getattr(before, part) & now.labelled for part in PARTS)
    train, test = (train | new, test) if resumes else (train, test | new)
    if not (np.array_equal(test, now.test) and np.array_equal(train, now.train)):
        added = f" New labels for {'training' if resumes else 'the test'}: {new.sum():,}."
        say("The split is the one that the network was trained with." + added * bool(new.any()))
    return replace(now, train=train, val=val, test=test)
