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

from gnn_limits.data.examples import Examples
from gnn_limits.data.kinds import examples_of
from gnn_limits.data.roles import Roles
from gnn_limits.data.splits import PARTS, sample
from gnn_limits.data.times import check_test_is_last, checked_times, latest, tamed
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
        times: Each example's time, if each is to be predicted from earlier ones only.
        settled: Under times, the labels that it stays standardised on, whatever later ones are.
    """

    schema: Schema
    examples: Examples
    likelihood: Likelihood
    y: Tensor
    roles: Roles
    groups: np.ndarray | None = None
    amended: Tensor | None = None
    times: np.ndarray | None = None
    settled: Tensor | None = None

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
        schema = examples.described_by(schema)
        likelihood, y, roles = _labels_of(given := data if labels else Data(), schema)
        if schema.drawn_split and not (
            given.get("split_is_ours", True) and schema.drawn_split == roles.fingerprint()
        ):
            schema = replace(schema, drawn_split="")
        groups = given.split_group.numpy(force=True).copy() if "split_group" in given else None
        if "split_time" not in data:
            return cls(schema, examples, likelihood, y, roles, groups)
        times = checked_times(data.split_time, schema)
        schema = replace(schema, time=schema.time or "split_time")
        return cls(schema, examples.in_time(times), likelihood, y, roles, times=times)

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
        for k, name in enumerate(self.likelihood.apart() if "train" in parts else ()):
            if self.y[self.roles.train, k].isnan().all():
                raise ValueError(
                    f"No training {unit} has the target {name}. Label some, or leave it out."
                )

    def with_roles(self, **parts: np.ndarray) -> Self:
        """The same data set with other ids as its ``train``, ``val`` or ``test`` part."""
        return replace(self, roles=replace(self.roles, **parts))

    @property
    def takes_every_label(self) -> bool:
        """Whether its split only serves the scores, so that a model ends with all its labels."""
        return bool(self.schema.drawn_split) or self.times is not None

    def until_the_test(self) -> Self:
        """Under times, the data set that trains, and is settled, on all labels before the test."""
        assert self.times is not None
        train = np.union1d(self.roles.train, self.validation)
        check_test_is_last(self.times, train, self.roles.test, self.schema)
        return replace(self.with_roles(train=train), settled=tamed(self.y[train]))

    def times_with(self, other: Self) -> np.ndarray | None:
        """Any times of these examples, and then of the others."""
        return None if self.times is None else np.append(self.times, other.times)  # type: ignore[arg-type]

    def followed_by(self, other: Self) -> Self | None:
        """The data set with further examples that have no labels, if the two share any nodes."""
        if (examples := self.examples.followed_by(other.examples, self.schema.nodes)) is None:
            return None
        own, count = np.arange(len(self)), len(examples)
        groups, times = self.groups, self.times_with(other)
        if groups is not None:
            groups = np.append(groups, groups.max() + 1 + np.arange(len(other)))
        return type(self)(
            examples.described_by(self.schema),
            examples if times is None else examples.in_time(times),
            self.likelihood,
            self.likelihood.placed(self.y, own, count),
            self.roles.carried(np.append(own, np.full(len(other), -1))),
            groups,
            times=times,
        )

    @property
    def has_gaps(self) -> bool:
        """Whether a training example lacks one of several targets."""
        return bool(self.y[self.roles.train].isnan().any())

    def apart(self) -> list[Self]:
        """A data set for each of several targets, whose parts are the examples that have it."""
        found = []
        for k, member in enumerate(self.likelihood.apart().values()):
            known = self.roles.labelled & ~self.y[:, k].isnan().numpy()
            parts = {part: (ids := getattr(self.roles, part))[known[ids]] for part in PARTS}
            roles = Roles(**parts, labelled=known)
            own = replace(self, likelihood=member, y=self.y[:, k], roles=roles)
            settled = None if self.settled is None else self.settled[~self.settled[:, k].isnan(), k]
            amended = None if self.amended is None else self.amended[:, k]
            found.append(replace(own, amended=amended, settled=settled))
        return found

    def without_gaps(self) -> Self:
        """The data set itself or, if its targets have gaps, that of the one with most labels."""
        if not self.y[np.append(self.roles.train, self.validation)].isnan().any():
            return self
        return max(self.apart(), key=lambda own: len(own.roles.train))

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
        if not (
            is_moved := likelihood.shaped((table - likelihood.table(self.y[ids])).abs() > 0)
        ).any():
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
        likelihood = self.likelihood.covering(y[seen])
        if self.times is not None and likelihood.outputs < self.likelihood.outputs:
            likelihood = self.likelihood  # a class that comes later then changes nothing
        labels = self.trusted[self.roles.train] if self.settled is None else self.settled
        likelihood = likelihood.named(self.schema.outputs).standardised_on(labels)
        return replace(self, likelihood=likelihood, y=y)

    def sampled(self, train: int, val: int) -> Self:
        """``for_fitting``, on a seeded sample of at most so many examples of each part.

        Under times, the parts are the latest training examples, of which the last validate.
        """
        if self.times is not None:
            ids = latest(self.roles.train, self.times, train + val)
            first = len(ids) * train // (train + val)
            return self.with_roles(train=ids[:first], val=ids[first:]).for_fitting()
        parts = {"train": sample(self.roles.train, train), "val": sample(self.roles.val, val)}
        return self.with_roles(**parts).for_fitting()

    def tuning_sample(self, train: int, val: int) -> Self:
        """A sample of at most ``train`` examples to fit on, and ``val`` others to score on.

        Under times, all of them train, in their order, and are scored on the way.
        """
        if self.times is not None:
            return replace(self.sampled(train + val // 2, 0), settled=None).for_fitting()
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
    likelihood = likelihood.named(schema.outputs)
    return likelihood, y, Roles.read(data.to_dict(), likelihood.has_label(y).numpy())
