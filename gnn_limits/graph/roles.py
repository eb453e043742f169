"""The part that each node played when a model was fitted."""

from __future__ import annotations

import base64
import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from gnn_limits.graph.splits import PARTS
from gnn_limits.graph.task import Task, has_label
from gnn_limits.schema.schema import Names

if TYPE_CHECKING:
    from torch_geometric.data import Data

_MASKS = (*PARTS, "labelled")


@dataclass(frozen=True)
class Roles:
    """Boolean masks over ``names.nodes``, which may overlap."""

    names: Names
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
    labelled: np.ndarray

    @classmethod
    def of(cls, data: Data) -> Self:
        """Those that the masks and the labels of ``data`` state. It need have neither."""
        if data.y is None:
            return cls(Names.of(data), *np.zeros((len(_MASKS), data.num_nodes), bool))
        task = Task.read(data, needs=(), graphs=True)
        masks = np.zeros((len(PARTS), len(task.y)), bool)
        for mask, part in zip(masks, PARTS, strict=True):
            mask[getattr(task, part)] = True
        train, val, test = masks
        return cls(Names.of(data), train, val, test, has_label(task.y).numpy())

    def carried_to(self, names: Names, places: np.ndarray | None = None) -> Roles:
        """The same over other nodes, which are ours by their ids or at ``places``, or else new."""
        places = names.places_in(self.names) if places is None else places
        return Roles(names, *(np.append(getattr(self, mask), False)[places] for mask in _MASKS))

    def masking(self, data: Data) -> Data:
        """A shallow copy of ``data`` with these three masks."""
        masked = copy.copy(data)
        for part in PARTS:
            masked[f"{part}_mask"] = torch.from_numpy(getattr(self, part)).to(data.x.device)
        return masked

    def described(self) -> dict[str, Any]:
        """As plain data, for a file. A mask has a bit for each node, in base 64."""
        packed = {mask: base64.b64encode(np.packbits(getattr(self, mask)).data) for mask in _MASKS}
        return {"names": self.names.described()} | {k: bits.decode() for k, bits in packed.items()}

    @classmethod
    def rebuilt(cls, description: dict[str, Any]) -> Self:
        """The inverse of ``described``."""
        names = Names.rebuilt(description["names"])
        packed = (np.frombuffer(base64.b64decode(description[mask]), np.uint8) for mask in _MASKS)
        return cls(names, *(np.unpackbits(bits, count=len(names.nodes)) > 0 for bits in packed))
