"""The role that each example plays: for training, validation or the test."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gnn_limits.data.splits import PARTS
from gnn_limits.graph.graph import node_ids


@dataclass(frozen=True, eq=False)
class Roles:
    """The ids of each part of a split, which may overlap, and a mask of all labelled examples."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
    labelled: np.ndarray

    @classmethod
    def read(cls, masks: Mapping[str, Any], labelled: np.ndarray) -> Self:
        """The roles that ``train_mask``, ``val_mask`` and ``test_mask`` state, as masks or ids."""
        parts = {}
        for part in PARTS:
            if getattr(mask := masks.get(f"{part}_mask"), "ndim", 1) == 2:
                raise ValueError(
                    f"data.{part}_mask holds several splits. Choose one: data.{part}_mask[:, 0]."
                )
            parts[part] = node_ids([] if mask is None else mask, len(labelled))
        return cls(**parts, labelled=labelled)

    @classmethod
    def of_masks(cls, masks: Mapping[str, np.ndarray]) -> Self:
        """The inverse of ``masks``."""
        return cls(**{p: np.flatnonzero(masks[p]) for p in PARTS}, labelled=masks["labelled"])

    def masks(self) -> dict[str, np.ndarray]:
        """A boolean mask for each part, and ``labelled``."""
        masks = {part: np.zeros_like(self.labelled) for part in PARTS}
        for part, mask in masks.items():
            mask[getattr(self, part)] = True
        return masks | {"labelled": self.labelled}

    def part_names(self, ids: np.ndarray) -> np.ndarray:
        """The part of each of ``ids``, or ``None``. A held-out one may be a training one too."""
        names = np.full(len(ids), None)
        for part in PARTS:
            names[np.isin(ids, getattr(self, part))] = part
        return names

    @property
    def in_split(self) -> np.ndarray:
        """The sorted ids of the examples that are in any part."""
        return np.unique(np.concatenate([self.train, self.val, self.test]))

    @property
    def labelled_in_split(self) -> np.ndarray:
        return self.in_split[self.labelled[self.in_split]]

    def carried(self, sources: np.ndarray) -> Self:
        """The roles of later examples. ``sources`` has each one's id here, or -1 if it is new."""
        return self.of_masks({k: np.append(m, False)[sources] for k, m in self.masks().items()})

    def continued(self, labelled: np.ndarray, part_for_new: str) -> Self:
        """The same split once these examples have labels. A new label joins ``part_for_new``."""
        masks = {part: mask & labelled for part, mask in self.masks().items()}
        masks[part_for_new] |= labelled & ~self.labelled
        return self.of_masks(masks | {"labelled": labelled})

    def fingerprint(self) -> str:
        """A hash of the three parts."""
        masks = self.described()
        return hashlib.sha256(" ".join(masks[part] for part in PARTS).encode()).hexdigest()

    def described(self) -> dict[str, str]:
        """The masks for a file: a bit for each example, in base 64."""
        return {k: base64.b64encode(np.packbits(m).data).decode() for k, m in self.masks().items()}

    @classmethod
    def rebuilt(cls, description: Mapping[str, str], count: int) -> Self:
        """The inverse of ``described``, for ``count`` examples."""
        packed = {k: base64.b64decode(description[k]) for k in (*PARTS, "labelled")}
        bits = {
            k: np.unpackbits(np.frombuffer(b, np.uint8), count=count) for k, b in packed.items()
        }
        return cls.of_masks({name: mask > 0 for name, mask in bits.items()})
