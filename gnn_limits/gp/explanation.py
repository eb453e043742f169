"""Where a prediction comes from. A GP's mean is linear in the labels and in the kernel's parts."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gnn_limits.data.gaps import patterns
from gnn_limits.gp.fitted_model import FittedModel
from gnn_limits.gp.frames import captioned
from gnn_limits.gp.second_stage.inputs import StageInputs
from gnn_limits.models.architecture import Sum, summand_names
from gnn_limits.runtime.checks import check_choice
from gnn_limits.schema.schema import Schema

_SHOWN = 5  # labelled nodes


@dataclass(frozen=True, repr=False)
class Explanation:
    """One node's mean, split in two ways: ``base + by_node.sum(0)``, and ``base + Σ by_part``.

    Print it for the largest shares, or take ``to_frame()``. All is on the scale that is modelled.

    Attributes:
        node: Its row in ``data.x``.
        mean: As in ``Prediction``: a number, or one for each target or class. So is each share.
        base: The mean of the training labels, or the rate of each class among them.
        nodes: The rows of all training nodes, the most influential first.
        by_node: The share of each: its weight, times its label's distance from ``base``.
        by_part: The share of each part of the prior's sum, by name, the largest first.
    """

    node: int
    mean: Tensor
    base: Tensor
    nodes: Tensor
    by_node: Tensor
    by_part: dict[str, Tensor]
    _schema: Schema
    _index: pd.Index  # the id of every example
    _outputs: dict[int, str]  # the columns that are printed, in words

    def to_frame(self, by: str = "label") -> pd.DataFrame:
        """The ``share`` of each ``"label"`` beside any name, or of each ``"part"``, largest first.

        Classes and several targets get a column each, such as ``share_sales``.
        """
        check_choice("by", by, ("label", "part"))
        chosen = self.by_node if by == "label" else torch.stack(list(self.by_part.values()))
        shares = chosen.reshape(len(chosen), -1).numpy()
        outputs = (self._schema.outputs or range(shares.shape[1]))[: shares.shape[1]]
        columns = [f"share_{name}" for name in outputs] if shares.shape[1] > 1 else ["share"]
        if by == "part":
            return pd.DataFrame(shares, pd.Index(self.by_part, name="part"), columns)
        rows = self.nodes.numpy()
        return captioned(pd.DataFrame(shares, self._index[rows], columns), self._schema, rows)

    def __repr__(self) -> str:
        return "\n".join(self._about(column, words) for column, words in self._outputs.items())

    def _about(self, column: int, words: str) -> str:
        def at(values: Tensor) -> float:
            return float(values.flatten()[column])

        title, unit = self._schema.title_of, self._schema.noun
        lines = [
            f"{unit.title()} {title(self.node)}: {words} is {at(self.mean):.3g}, against a base of "
            f"{at(self.base):.3g}.",
            f"By labelled {unit}:",
        ]
        for node, share in zip(self.nodes[:_SHOWN].tolist(), self.by_node, strict=False):
            own = ", its own label" if node == self.node else ""
            lines.append(f"  {at(share):+10.3g}  {title(node)}{own}")
        if len(others := self.by_node[_SHOWN:]):
            lines.append(f"  {at(others.sum(0)):+10.3g}  {len(others):,} others")
        lines.append("By part of the prior:")
        lines += [f"  {at(share):+10.3g}  {name}" for name, share in self.by_part.items()]
        return "\n".join(lines)


def explain(model: FittedModel, example: int, index: pd.Index) -> Explanation:
    """The shares of the labels, and of the prior's summands, in one example's mean.

    ``index`` has the id of every example.
    """
    solver, likelihood = model.solver, model.dataset.likelihood
    architecture = model.prior.architecture
    ids, parts = np.array([example]), solver.part_kernels()
    is_visible = torch.ones(len(solver.train), dtype=torch.bool)
    if model.is_scored(ids)[0]:
        is_visible[model.scheme.group_folds(ids).places(solver.train)[0]] = False
    is_sum = len(parts) > 1 or isinstance(architecture, Sum)
    names = summand_names(architecture, len(parts)) if is_sum else [type(architecture).__name__]
    deviations = solver.targets.nan_to_num(0) * likelihood.spread
    by_node = torch.empty_like(deviations)
    by_part = deviations.new_empty(len(parts), likelihood.outputs)
    found = patterns(solver.targets)
    weights = solver.weights_without(example, [~(own.is_known & is_visible) for own in found])
    for (columns, _), own in zip(found, weights, strict=True):
        by_node[:, columns] = own[:, :1] * deviations[:, columns]
        by_part[:, columns] = own[:, 1:].T @ deviations[:, columns]
    if (stage := model.stage) and (model.is_scored(ids)[0] or example not in solver.train):
        share, inputs = stage.shares(ids), StageInputs(solver, model.dataset)
        staged = share * stage.weights(inputs, example)[:, None] * deviations
        by_node = (1 - share) * by_node + staged
        by_part = torch.cat([(1 - share) * by_part, staged.sum(0, keepdim=True)])
        names = [*names, "second stage"]
    mean = replace(model, allows_for_distance=False).predict(ids, False).moments.mean.flatten()
    by_node, by_part = (_adding_up(each, mean - likelihood.centre) for each in (by_node, by_part))
    outputs = likelihood.outputs_in_words(mean, model.schema.classes)

    def largest_first(shares: Tensor) -> Tensor:
        sizes = (shares / likelihood.spread)[:, list(outputs)].norm(dim=1)
        return sizes.argsort(descending=True, stable=True)

    order, shaped = largest_first(by_node), likelihood.shaped
    return Explanation(
        example,
        shaped(mean),
        shaped(likelihood.centre),
        torch.from_numpy(solver.train)[order],
        shaped(by_node[order]),
        {names[k]: shaped(by_part[k]) for k in largest_first(by_part).tolist()},
        model.schema,
        index,
        outputs,
    )


def _adding_up(shares: Tensor, total: Tensor) -> Tensor:
    """The shares, which take up what they lack of ``total`` in proportion to their sizes.

    That is only rounding, unless a solver's weights are approximate where its means are exact.
    """
    sizes = shares.abs()
    return shares + (total - shares.sum(0)) * (sizes / sizes.sum(0)).nan_to_num(0)
