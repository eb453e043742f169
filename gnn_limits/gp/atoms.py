"""Which atoms move a molecule's prediction: each is taken out in turn, with its bonds."""

from __future__ import annotations

import io
import textwrap
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.examples import Graphs
from gnn_limits.data.roles import Roles
from gnn_limits.gp.fitted_model import FittedModel
from gnn_limits.graph.adjacency import Topology
from gnn_limits.graph.features import Features
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.likelihoods import Flag
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.reader.sets.molecules import Drawing, drawing_of
from gnn_limits.runtime.checks import check_choice
from gnn_limits.schema.columns import dense

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ATOMS = 300  # the work grows with their square
_STROKES = {"double": (-0.07, 0.07), "triple": (-0.13, 0.0, 0.13)}  # beside a bond's own line


@dataclass(frozen=True, repr=False)
class AtomEffects:
    """How much higher a molecule's prediction is with each atom than without it.

    A notebook shows its ``plot()``.

    Attributes:
        what: The predicted quantity, in words.
        prediction: Its value for the whole molecule.
        effects: For each heavy atom in the order of the SMILES, that less the value without it.
    """

    what: str
    prediction: float
    effects: np.ndarray
    _drawing: Drawing

    def to_frame(self) -> pd.DataFrame:
        """Each atom's ``element`` and ``effect``."""
        columns = {"element": self._drawing.elements, "effect": self.effects}
        return pd.DataFrame(columns).rename_axis("atom")

    def plot(self, title: str = "") -> Figure:
        """The molecule, with red atoms that raise the prediction and blue ones that lower it."""
        from matplotlib.figure import Figure

        figure, (_, places, bonds) = Figure(figsize=(5, 4), layout="constrained"), self._drawing
        axes, reach = figure.subplots(), 1.2 * float(abs(self.effects).max()) or 1.0
        for first, second, kind in bonds:
            along = places[second] - places[first]
            aside = np.array([-along[1], along[0]]) / (np.hypot(*along) or 1)
            strokes = [(shift, "-") for shift in _STROKES.get(kind, (0.0,))]
            for shift, style in [(-0.07, "-"), (0.07, ":")] if kind == "aromatic" else strokes:
                line = places[[first, second]] + 1.5 * shift * aside
                axes.plot(*line.T, style, color="dimgray", linewidth=1.2, zorder=0)
        spans = np.ptp(places, axis=0) + 2
        size = min(float((np.array([330, 200]) / spans).min()), 28)  # in points, of an atom
        colours = {"c": self.effects, "cmap": "coolwarm", "vmin": -reach, "vmax": reach}
        dots = axes.scatter(places[:, 0], places[:, 1], size**2, edgecolors="gray", **colours)  # type: ignore[arg-type]
        for (x, y), element in zip(places, self._drawing.elements, strict=True):
            axes.text(x, y, element, ha="center", va="center_baseline", size=0.55 * size)
        axes.update_datalim([places.min(0) - 1, places.max(0) + 1])
        axes.set_aspect("equal", "datalim")
        axes.set_axis_off()
        lines = title, f"Predicted {self.what}: {self.prediction:.3g}"
        heading = "\n".join(textwrap.fill(own, 46, max_lines=2) for own in lines if own)
        axes.set_title(heading, parse_math=False, size=11)
        bar = figure.colorbar(dots, location="bottom", shrink=0.8, aspect=30)
        bar.set_label("prediction with the atom, less that without it")
        return figure

    def __repr__(self) -> str:
        return f"Predicted {self.what}: {self.prediction:.3g}\n{self.to_frame()!r}"

    def _repr_png_(self) -> bytes:
        self.plot().savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def atom_effects(model: FittedModel, given: Dataset, row: int, output: object) -> AtomEffects:
    """The effects in the molecule in this ``row`` of a data set that suits the model.

    ``output`` is a class or one of several targets. By default it is the second of two classes,
    else the likeliest one, or the first target.
    """
    schema, graphs = given.schema, given.examples.graph
    if not schema.smiles or schema.captions is None:
        raise ValueError(
            "This has no SMILES to draw. Pass one to a model that was fitted to SMILES."
        )
    if not 1 < (atoms := int(np.diff(graphs.starts)[row])) <= _MOST_ATOMS:
        raise ValueError(f"The molecule has {atoms:,} heavy atoms. Pass one of 2 to {_MOST_ATOMS}.")
    examples, every = Graphs(_without_each_node(graphs, row)), np.arange(atoms + 1)
    variants = Dataset(
        replace(model.schema, nodes=every),
        examples,
        given.likelihood,
        given.y[[row] * len(every)],
        Roles.read({}, np.zeros(len(every), bool)),
        times=None if given.times is None else given.times[[row] * len(every)],
    )
    near = replace(model, allows_for_distance=False)  # a fragment is no less familiar for it
    what, values = _quantity(near.predict(every, False, variants), model, output)
    drawing = drawing_of(schema.captions.loc[schema.nodes[row], schema.smiles])
    return AtomEffects(what, float(values[0]), (values[0] - values[1:]).numpy(), drawing)


def _without_each_node(graphs: GraphSet, row: int) -> GraphSet:
    """One graph of a set, followed by a copy that lacks its first node, its second, and so on."""
    first, end = graphs.starts[row : row + 2].tolist()
    union, count = graphs.union, end - first
    (pairs, weights), typed = union.topology.listed(), union.topology.typed
    own = ((first <= pairs[0]) & (pairs[0] < end)).nonzero()[:, 0]
    is_kept = ~torch.eye(count + 1, dtype=torch.bool)[:, 1:]  # for each copy and each node
    numbers = is_kept.flatten().cumsum(0).view_as(is_kept) - 1
    ends = pairs[:, own] - first
    copies, edges = is_kept[:, ends].all(1).nonzero().T
    types = typed.types[own][edges] if typed else None
    topology = Topology.read(
        numbers[copies, ends[:, edges]],
        weights[own][edges],
        int(is_kept.sum()),
        types,
        union.topology.listing.form,
    )
    x = torch.from_numpy(dense(union.features.as_matrix()[first:end]))
    features = Features(x[is_kept.nonzero()[:, 1]].to(union.features.like), union.features.like)
    return GraphSet(Graph(features, topology), np.append(0, is_kept.sum(1).cumsum(0).numpy()))


def _quantity(
    prediction: Prediction, model: FittedModel, output: object
) -> tuple[str, torch.Tensor]:
    """The words for one output, and its values: chances, or else amounts in the target's units."""
    target, chances = model.schema.target or "y", prediction.probabilities
    names = model.dataset.class_names or list(prediction.likelihood.apart()) or [target]
    if output is not None:
        values = model.schema.class_values
        chosen = names[values.index(output)] if output in values else str(output)
        check_choice("output", chosen, names)
        column = names.index(chosen)
    else:
        column = 0 if chances is None else 1 if len(names) == 2 else int(chances[0].argmax())
    if chances is not None:
        return f"chance that {target} is {names[column]}", chances[:, column]
    own = prediction[:, column] if len(names) > 1 else prediction
    if isinstance(own.likelihood, Flag):
        return f"chance of {names[column]}", own.mean
    return names[column], own.median.flatten()
