"""What a network was trained on, which its checkpoint keeps, and the split that follows from it."""

import base64
import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gnn_limits.data.changes import Identity
from gnn_limits.data.dataset import Dataset
from gnn_limits.data.roles import Roles
from gnn_limits.runtime.files import parsing
from gnn_limits.runtime.progress import say
from gnn_limits.schema.schema import Schema
from gnn_limits.upgrades import CHECKPOINT_FORMAT, hashes_in_format


@dataclass(frozen=True, eq=False)
class Training:
    """One run of training: its examples, and their roles.

    Attributes:
        units: The centre and the spread by which a real target from a table was scaled.
        hash_format: The format of checkpoint in which the hashes of ``identity`` were made.
    """

    identity: Identity
    roles: Roles
    units: tuple[float, float]
    hash_format: int = CHECKPOINT_FORMAT

    def roles_of(self, later: Dataset) -> Roles | None:
        """The roles that the ``later`` examples had in training, or ``None`` for another graph."""
        identity = Identity.of(later, hashes_in_format(self.hash_format, later))
        sources = self.identity.sources(identity, self.roles.masks()["train"])
        return self.roles.carried(sources) if (sources >= 0).any() else None

    def described(self) -> str:
        """The training as JSON."""
        schema, hashes, labels = self.identity
        roles = {"names": schema.described()} | self.roles.described()
        rows = base64.b64encode(hashes.astype("<u8").data).decode()
        known_by = {"rows": rows, "hash_format": self.hash_format, "labels": labels}
        return json.dumps({"roles": roles, "units": self.units} | known_by)

    @classmethod
    def rebuilt(cls, text: str) -> Self:
        stored = json.loads(text)
        schema = Schema.rebuilt(stored["roles"]["names"])
        hashes = np.frombuffer(base64.b64decode(stored["rows"]), "<u8")
        roles = Roles.rebuilt(stored["roles"], len(schema.nodes))
        identity = Identity(schema, hashes, stored["labels"])
        return cls(identity, roles, tuple(stored["units"]), stored["hash_format"])


def stored_trainings(checkpoint: dict[str, Any]) -> list[Training]:
    """The runs of training that a checkpoint records."""
    with parsing("The checkpoint is damaged or was edited", "Use one that fit wrote.", ValueError):
        return list(map(Training.rebuilt, checkpoint["gnn_limits"]["trainings"]))


def extended(trainings: Sequence[Training], latest: Training, dataset: Dataset) -> list[Training]:
    """The trainings with ``latest``, which is on ``dataset``, and without those that it covers."""

    def is_covered(earlier: Training) -> bool:
        roles = earlier.roles_of(dataset)
        again = np.intersect1d(roles.train, latest.roles.train) if roles else ()
        return len(again) >= len(earlier.roles.train)

    return [*(earlier for earlier in trainings if not is_covered(earlier)), latest]


def split_after(
    trainings: Sequence[Training], now: Roles, dataset: Dataset, is_drawn: bool, resumes: bool
) -> Roles:
    """The split ``now``, changed so that no example that was trained on is held out.

    Args:
        is_drawn: Whether ``now`` was drawn by chance, so that the earlier split may replace it.
        resumes: Whether training goes on. A new label then trains, and otherwise it is tested.
    """
    trained, latest, schema = now.train[:0], None, dataset.schema
    for training in trainings:
        if roles := training.roles_of(dataset):
            trained, latest = np.union1d(trained, roles.train), roles
        elif schema.has_ids and training.identity.schema.has_ids:  # perhaps measured anew
            by_id = training.roles.carried(schema.places_in(training.identity.schema))
            trained = np.union1d(trained, by_id.train)
    if is_drawn and latest:
        now = _earlier_split(latest, now, resumes)
    elif is_drawn and not resumes and any(len(training.roles.train) for training in trainings):
        say("This is another graph than the network's, so all of its labels are held out.")
        labelled = np.flatnonzero(now.labelled)
        now = replace(now, train=labelled[:0], val=labelled, test=labelled)
    if count := len(np.intersect1d(trained, np.union1d(now.val, now.test))):
        warnings.warn(
            f"The network was trained on {count:,} of the validation and test nodes, or on nodes "
            "with their ids. They are not scored.",
            stacklevel=1,
        )
    return replace(now, val=np.setdiff1d(now.val, trained), test=np.setdiff1d(now.test, trained))


def _earlier_split(before: Roles, now: Roles, resumes: bool) -> Roles:
    kept = before.continued(now.labelled, "train" if resumes else "test")
    if not (np.array_equal(kept.test, now.test) and np.array_equal(kept.train, now.train)):
        new = int((now.labelled & ~before.labelled).sum())
        added = f" New labels for {'training' if resumes else 'the test'}: {new:,}."
        say("The split is the one that the network was trained with." + added * bool(new))
    return kept
