"""What a network was trained on, which its checkpoint keeps."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gnn_limits.graph.names import Names
from gnn_limits.graph.roles import Roles


@dataclass(frozen=True, eq=False)
class Training:
    """One run of training.

    Attributes:
        fingerprint: That of the features, which tells nodes without ids from another graph's.
        units: The centre and the spread by which a real target from a table was scaled.
    """

    roles: Roles
    fingerprint: str = ""
    units: tuple[float, float] = (0.0, 1.0)

    def roles_among(self, names: Names, fingerprint: str) -> Roles | None:
        """The parts that those nodes played in it, or ``None`` if they are others."""
        by_id = self.roles.names.has_ids and names.has_ids
        return self.roles.carried_to(names) if by_id or fingerprint == self.fingerprint else None

    def described(self) -> str:
        """As JSON."""
        return json.dumps(vars(self) | {"roles": self.roles.described()})

    @classmethod
    def rebuilt(cls, text: str) -> Self:
        stored = json.loads(text)
        return cls(Roles.rebuilt(stored["roles"]), stored["fingerprint"], tuple(stored["units"]))


def stored_trainings(checkpoint: dict[str, Any]) -> list[Training]:
    """Those of a checkpoint. Format 1 has no nodes and no columns, only the classes or units."""
    try:
        if checkpoint["gnn_limits"]["format"] > 1:
            return list(map(Training.rebuilt, checkpoint["gnn_limits"]["trainings"]))
        if not (target := checkpoint.get("GraphDataModule")):
            return []
        nobody = Roles(Names(np.arange(0), target["classes"]), *np.zeros((4, 0), bool))
        return [Training(nobody, units=(target.get("centre", 0.0), target.get("spread", 1.0)))]
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"The checkpoint is damaged or was edited ({error!r:.100}). Use one that fit wrote."
        ) from error


def extended(trainings: Sequence[Training], latest: Training) -> list[Training]:
    """With ``latest``, and without the earlier ones whose training nodes it has too."""

    def is_covered(earlier: Training) -> bool:
        roles = earlier.roles_among(latest.roles.names, latest.fingerprint)
        again = 0 if roles is None else (roles.train & latest.roles.train).sum()
        return bool(again == earlier.roles.train.sum())

    return [*(earlier for earlier in trainings if not is_covered(earlier)), latest]
