"""A Gaussian process on whole graphs: ``NodeGP``, with a set's graphs in the place of nodes."""

import os
import warnings
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import Data, Dataset

from gnn_limits.gp.model import NodeGP
from gnn_limits.gp.posterior import Located
from gnn_limits.gp.prediction import Prediction
from gnn_limits.graph.changes import Changes
from gnn_limits.graph.graph_set import POOLINGS, GraphSet
from gnn_limits.graph.joining import Graphs
from gnn_limits.graph.labelled_set import labelled_set, unlabelled_set
from gnn_limits.graph.roles import Roles
from gnn_limits.graph.set_contents import SetChanges, unseen, unseen_in_words
from gnn_limits.models.architecture import Architecture
from gnn_limits.runtime import progress
from gnn_limits.runtime.checks import check_choice
from gnn_limits.schema.schema import NamedNodes, Names


class UnseenWarning(UserWarning):
    """A predicted graph has a feature or a type of edge that no training graph has."""


class GraphGP(NodeGP):
    """GP regression or classification on whole graphs, such as molecules.

    It has all of ``NodeGP``'s methods. Where those take or return nodes, these take or return the
    places of graphs in the fitted set, or as text their ids in your table. A set is a list of
    ``Data``, a PyG data set, a ``Batch``, or what ``read_graphs`` returns. Graphs without ``x`` get
    their degrees as categories.

    Args:
        architecture: As for ``NodeGP``. Without one, ``fit`` learns a sum over depths, poolings and
            normalisations.
        kind: As for ``NodeGP``. Likewise all other ``options``.
        pooling: ``"sum"`` or ``"mean"``, over an architecture's outputs at each graph's nodes.

    Example:
        >>> graphs = [data.subgraph(torch.arange(size)) for size in range(5, 25)]
        >>> gp = gl.GraphGP().fit(graphs, y=[graph.num_edges / 2 for graph in graphs])
        >>> gp.predict([data, data]).mean.shape
        torch.Size([2])
    """

    _unit = "graph"
    _stored_options = (*NodeGP._stored_options, "pooling")

    def __init__(
        self,
        architecture: Architecture | Sequence[Architecture] | None = None,
        kind: str | None = None,
        *,
        pooling: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(architecture, kind, **options)
        if pooling is not None and architecture is None:
            raise ValueError("The default prior learns how to pool. Leave out pooling.")
        self.pooling = pooling or "sum"
        check_choice("pooling", self.pooling, POOLINGS)

    def fit(self, graphs: Graphs, y: Any = None) -> Self:
        """Fit to the graphs' labels, and return this GP.

        Args:
            graphs: Those with a label train, or if they have masks, those in ``train_mask``.
            y: A label for each graph, in the place of its own ``y`` and masks. Integers and text
                are classes. NaN and -1 stand for no label.
        """
        roles = Roles.of(data := labelled_set(graphs, y))
        held_out = int((roles.labelled & ~roles.train).sum())
        if held_out and not isinstance(graphs, Data):  # a list easily hides that it has masks
            progress.say(
                f"The {held_out:,} labelled graphs outside train_mask are held out. To fit to all "
                "labels, pass them as y."
            )
        return super().fit(data)

    def update(self, graphs: Graphs, y: Any = None) -> Self:
        """Take these graphs and labels in the place of the fitted ones, at the fitted values."""
        return super().update(labelled_set(graphs, y))

    def predict(
        self, graphs: Any = None, data: Graphs | None = None, *, variance: bool = True
    ) -> Prediction:
        """Predict new graphs, or some graphs of the fitted set, by default all.

        It warns of a feature, such as an element, or a type of edge that no training graph has.

        Args:
            graphs: New graphs. Or places, a mask or ids, in the fitted set or else in ``data``.
            data: Another set.
            variance: As for ``NodeGP.predict``.
        """
        if data is None and _are_graphs(graphs):
            graphs, data = None, graphs
        located = self._located(graphs, None if data is None else unlabelled_set(data))
        if remark := unseen_in_words(self._unseen(located)):
            warnings.warn(remark, UnseenWarning, stacklevel=2)
        return self._predicted(located, variance)

    def _unseen(self, located: Located) -> list[list[str]]:
        """For each located graph, what it has that no training graph has."""
        kernel, ids, names = located
        assert isinstance(kernel.graph, GraphSet)
        return unseen(kernel.graph, self._fitted.train, ids, names)

    def suggest(
        self, count: int, candidates: NamedNodes = None, *, data: Graphs | None = None
    ) -> Tensor:
        """As ``NodeGP.suggest``: the places of the unlabelled graphs most worth labelling."""
        return super().suggest(count, candidates, data=None if data is None else labelled_set(data))

    @classmethod
    def load(cls, path: str | os.PathLike[str], data: Graphs | None = None, **options: Any) -> Self:
        """Open a saved model, as ``NodeGP.load`` does. The file holds the fitted graphs."""
        return super().load(path, None if data is None else labelled_set(data), **options)

    @torch.no_grad()
    def _read(self, data: Data, typed: bool) -> GraphSet:
        return GraphSet.of(data, self.dtype, self.device, typed)

    def _changes(self, graph: GraphSet, data: Data) -> Changes:
        self._graph.union.check_same_features(graph.union)
        return SetChanges.between_sets(self._graph, graph, self.names.places_in(Names.of(data)))


def _are_graphs(given: Any) -> bool:
    is_list = isinstance(given, list | tuple) and len(given)
    return isinstance(given[0] if is_list else given, Data | Dataset)
