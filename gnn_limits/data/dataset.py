"""A labelled data set: what a PyG ``Data`` means, worked out once."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.data.examples import Examples, examples_of
from gnn_limits.data.roles import Roles
from gnn_limits.data.splits import sample
from gnn_limits.graph.graph import fingerprint
from gnn_limits.likelihoods import Likelihood, likelihood_of
from gnn_limits.schema.schema import Schema


@dataclass(frozen=True, eq=False)
class Dataset:
    """Examples with their labels. An example's id is its row in ``y``.

    Attributes:
        schema: What the user calls the examples, the classes and the columns.
        examples: The checked graph, whose nodes or graphs they are.
        likelihood: The kind of target.
        y: The labels, on the CPU, with the likelihood's ``gap`` where there is none.
        roles: The split.
        groups: A code for each example, if the split was drawn by groups.
        amended: ``y`` as a regression takes it, if any outliers were moved towards the others.
    """

    schema: Schema
    examples: Examples
    likelihood: Likelihood
    y: Tensor
    roles: Roles
    groups: np.ndarray | None = None
    amended: Tensor | None = None

    @classmethod
    def of(
        cls,
        data: Data,
        dtype: torch.dtype = torch.float64,
        device: torch.device | str | None = None,
        *,
        used: Collection[str] = (),
        unit: str | None = None,
        labels: bool = True,
    ) -> Self:
        """Check ``data``, and read all of it. Later changes to it do not reach the result.

        Args:
            dtype, device, used: As for ``Graph.read``.
            unit: The kind of example that the caller works on, if it takes only one.
            labels: Whether to read ``y`` and the masks. Otherwise no example has a label.
        """
        schema, kind = Schema.of(data), examples_of(data)
        if unit not in (None, kind.unit):
            raise ValueError(
                f"These labels belong to {kind.unit}s, and this works on {unit}s. Use gp, "
                f"compare or fit, or {kind.unit.title()}GP in Python."
            )
        with torch.no_grad():
            examples = kind.read(data, dtype, device, used)
        schema = schema.of_examples(len(examples.graph), kind.unit)
        likelihood, y, roles = _labels_of(given := data if labels else Data(), schema)
        if schema.drawn_split and not (
            given.get("split_is_ours", True) and schema.drawn_split == roles.fingerprint()
        ):
            schema = replace(schema, drawn_split="")
        groups = given.split_group.numpy(force=True).copy() if "split_group" in given else None
        return cls(schema, examples, likelihood, y, roles, groups)

    def relabelled(self, data: Data) -> Self:
        """The same examples with the labels and the masks of ``data``."""
        return type(self)(self.schema, self.examples, *_labels_of(data, self.schema))

    def __len__(self) -> int:
        return len(self.y)

    def require(self, *parts: str) -> None:
        """Refuse a split in which one of these parts is empty or holds an unlabelled example."""
        unit = self.schema.unit
        for part in parts:
            if not len(ids := getattr(self.roles, part)):
                raise ValueError(
                    f"The split has no {part} part: {part}_mask selects no {unit}s. Label more "
                    f"{unit}s, mark some as {part}, or lower the train size."
                )
            if len(bad := ids[~self.roles.labelled[ids]]):
                raise ValueError(
                    f"{unit.title()} {bad[0]} is in data.{part}_mask, but its target in data.y is "
                    f"{self.y[bad[0]].tolist()}. Give it a label, or take it out of the mask."
                )

    def with_roles(self, **parts: np.ndarray) -> Self:
        """The same data set with other ids as its ``train``, ``val`` or ``test`` part."""
        return replace(self, roles=replace(self.roles, **parts))

    @property
    def class_names(self) -> list[str]:
        return self.likelihood.class_names(self.schema.classes)

    @property
    def validation(self) -> np.ndarray:
        """The validation examples that have a label and are not trained on."""
        val = self.roles.val
        return val[self.roles.labelled[val] & ~np.isin(val, self.roles.train)]

    @property
    def trusted(self) -> Tensor:
        """The labels, with any outliers amended."""
        return self.y if self.amended is None else self.amended

    def with_table(self, ids: np.ndarray, table: Tensor) -> Self:
        """The data set whose labels at ``ids`` are amended to give this ``likelihood.table``."""
        likelihood = self.likelihood
        if not (is_moved := likelihood.shaped(table != likelihood.table(self.y[ids]))).any():
            return self
        amended = self.y.to(torch.float64, copy=True)
        amended[ids] = likelihood.back(likelihood.shaped(table)).where(is_moved, amended[ids])
        return replace(self, amended=amended).for_fitting()

    @cached_property
    def targets(self) -> Tensor:
        """What a GP regresses on: a standardised row for each training example."""
        return self.likelihood.standard(self.trusted[self.roles.train])

    def score(self, outputs: Tensor, ids: np.ndarray) -> Tensor:
        """Accuracy or R² on the examples ``ids``, of outputs shaped ``(..., ids, outputs)``."""
        return self.likelihood.score(outputs, self.y[ids])

    def for_fitting(self) -> Self:
        """The data set without its test labels, and standardised on its training labels."""
        seen = np.concatenate([self.roles.train, self.roles.val])
        y = self.likelihood.placed(self.y[seen], seen, len(self))
        likelihood = self.likelihood.covering(y[seen]).named(self.schema.classes)
        likelihood = likelihood.standardised_on(self.trusted[self.roles.train])
        return replace(self, likelihood=likelihood, y=y)

    def sampled(self, train: int, val: int) -> Self:
        """``for_fitting``, on a seeded sample of at most so many examples of each part."""
        parts = {"train": sample(self.roles.train, train), "val": sample(self.roles.val, val)}
        return self.with_roles(**parts).for_fitting()

    def tuning_sample(self, train: int, val: int) -> Self:
        """A sample of at most ``train`` examples to fit on, and ``val`` others to score on."""
        chosen = sample(self.roles.train, train)
        others = np.concatenate([np.setdiff1d(self.roles.train, chosen), self.validation])
        return self.with_roles(train=chosen, val=sample(others, val)).for_fitting()

    def labels_fingerprint(self) -> str:
        """A hash of ``y``."""
        return fingerprint(self.y.numpy().reshape(len(self), -1))

    def fingerprint(self) -> str:
        """A hash of the graph, the labels and the split."""
        split = str(self.roles.described())
        parts = self.examples.graph.fingerprint(), self.labels_fingerprint(), split
        return hashlib.sha256("".join(parts).encode()).hexdigest()


def _labels_of(data: Data, schema: Schema) -> tuple[Likelihood, Tensor, Roles]:
    count = len(schema.nodes)
    y = torch.full((count,), torch.nan) if data.y is None else data.y
    if not isinstance(y, Tensor) or y.ndim not in (1, 2) or len(y) != count:
        found = f"has shape {tuple(y.shape)}" if isinstance(y, Tensor) else "is no tensor"
        raise ValueError(
            f"data.y {found}. Give it one target for each of the {count} {schema.unit}s."
        )
    likelihood, y = likelihood_of(y).read(y.detach().to("cpu", copy=True))
    return likelihood, y, Roles.read(data.to_dict(), likelihood.has_label(y).numpy())
