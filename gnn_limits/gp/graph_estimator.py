"""``GraphGP``: a ``NodeGP`` whose examples are whole graphs."""

import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils import Tags
from torch_geometric.data import Data
from torch_geometric.data import Dataset as PyGDataset

from gnn_limits.data.labelled_set import labelled_set, unlabelled_set
from gnn_limits.gp.atoms import AtomEffects, atom_effects
from gnn_limits.gp.node_estimator import NodeGP
from gnn_limits.graph.joining import Graphs
from gnn_limits.layers.sequence import VARIANCES
from gnn_limits.likelihoods import Reals
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.models.architecture import Architecture
from gnn_limits.reader.objects.labels import Given
from gnn_limits.reader.objects.sets import as_set_table, read_set
from gnn_limits.runtime import progress
from gnn_limits.schema.columns import places_of
from gnn_limits.schema.matching import with_features_of
from gnn_limits.schema.schema import Schema


class GraphGP(NodeGP):
    """GP regression or classification on whole graphs, such as molecules.

    It has all of ``NodeGP``'s methods. Where those take or return nodes, these take or return the
    places of graphs in the fitted set, or their ids. A set is a list or a column of SMILES, a
    DataFrame with such a column, a list of NetworkX graphs or of ``Data``, a PyG data set, a
    ``Batch``, or what ``read_graphs`` returns. Graphs without features get their degrees as
    categories.

    Args:
        architecture: As for ``NodeGP``. Without one, ``fit`` learns a sum over depths, poolings and
            normalisations.
        kind: As for ``NodeGP``. Likewise all other arguments but ``pooling``.
        pooling: ``"sum"`` or ``"mean"``, over an architecture's outputs at each graph's nodes.

    Example:
        >>> graphs = [data.subgraph(torch.arange(size)) for size in range(5, 25)]
        >>> gp = gl.GraphGP().fit(graphs, y=[graph.num_edges / 2 for graph in graphs])
        >>> gp.predict([data, data]).mean.shape
        torch.Size([2])
    """

    _unit = "graph"

    def __init__(
        self,
        architecture: Architecture | Sequence[Architecture] | None = None,
        kind: str | None = None,
        *,
        pooling: str | None = None,
        method: str | None = None,
        learn: Sequence[str] = VARIANCES,
        unit_diagonal: bool | None = None,
        unit_features: bool | None = None,
        inducing: int | str | None = None,
        log_target: bool | None = None,
        max_memory: float | str | None = None,
        dtype: torch.dtype = torch.float64,
        device: torch.device | str = "cpu",
        task: str | None = None,
    ) -> None:
        super().__init__(
            architecture,
            kind,
            method=method,
            learn=learn,
            unit_diagonal=unit_diagonal,
            unit_features=unit_features,
            inducing=inducing,
            log_target=log_target,
            max_memory=max_memory,
            dtype=dtype,
            device=device,
            task=task,
        )
        self.pooling = pooling

    def _given(self, data: Any, y: Any, like: Schema | None = None) -> Given:
        task = self._task if like else self.task
        if (table := as_set_table(data)) is not None:
            return read_set(table, y, task, like)
        if y is not None and task == Reals.task:
            y = np.asarray(y, float)
        index = data.index if isinstance(data, pd.Series) else None
        return Given(labelled_set(data, y, self._settings.used), index)

    def _unlabelled(self, data: Any) -> Given:
        if as_set_table(data) is not None:
            return super()._unlabelled(data)
        index = data.index if isinstance(data, pd.Series) else None
        return Given(unlabelled_set(data, self._settings.used), index)

    @staticmethod
    def _has_labels(data: Any) -> bool:
        return as_set_table(data) is None

    def _is_new(self, examples: Any) -> bool:
        """Text is taken for SMILES, unless all of it is ids of the fitted set."""
        if (table := as_set_table(examples)) is None:
            is_list = isinstance(examples, list | tuple | pd.Series) and len(examples)
            return isinstance(next(iter(examples)) if is_list else examples, Data | PyGDataset)
        cells = table.iloc[:, 0].to_numpy(object)
        if isinstance(examples, pd.DataFrame) or not all(isinstance(own, str) for own in cells):
            return True
        return bool(self.names.smiles) and bool((places_of(cells, self.names.nodes) < 0).any())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        takes = tags.input_tags
        takes.one_d_array, takes.two_d_array, takes.sparse = True, False, False
        return tags

    def fit(self, graphs: Any, y: Any = None) -> Self:
        """Fit to the graphs' labels, and return this GP.

        Args:
            graphs: All graphs with a label train or, if they have masks, those in ``train_mask``.
            y: A label for each graph, in the place of its own ``y`` and masks, with NaN for none.
                Beside PyG's graphs, integers are classes, and -1 is none too. A DataFrame's other
                columns are then features. Or ``y`` names the target among those, and no other is
                read.
        """
        super().fit(graphs, y)
        roles = self._fitted.dataset.roles
        held_out = int(roles.labelled.sum()) - len(roles.train)
        if held_out > 0 and y is None and not isinstance(graphs, Data):  # a list hides its masks
            progress.say(
                f"The {held_out:,} labelled graphs outside train_mask are held out. To fit to all "
                "labels, pass them as y."
            )
        return self

    def update(self, graphs: Any, y: Any = None) -> Self:
        """Take these graphs and labels in the place of the fitted ones, at the fitted values."""
        return super().update(graphs, y)

    def predict(self, graphs: Any = None, data: Any = None, *, variance: bool = True) -> Prediction:
        """Predict new graphs, or some graphs of the fitted set, by default all.

        It warns of a feature, such as an element, or a type of edge that no training graph has.
        The prediction for a whole list or table follows its rows, with NaN for one that gave no
        graph.

        Args:
            graphs: New graphs. Or places, a mask or ids, in the fitted set or else in ``data``.
            data: Another set.
            variance: As for ``NodeGP.predict``.
        """
        return super().predict(graphs, data, variance=variance)

    def atom_effects(self, molecule: Any, output: Any = None) -> AtomEffects:
        """How much each atom of one molecule moves its prediction, for a frame or a drawing.

        Args:
            molecule: Its SMILES, a frame of one row, or its id or place in the fitted set.
            output: A class, or the name of one of several targets. By default it is the second of
                two classes, else the likeliest one, or the first target.
        """
        model = self._fitted
        if self._is_new(molecule):
            data = with_features_of(model.schema, self._unlabelled(molecule).data)
            rows = np.arange(len(dataset := model.read(data, labels=False)))
        else:
            dataset, rows = model.dataset, self._rows(molecule)
        if len(rows) != 1:
            raise ValueError(
                f"atom_effects takes one molecule, not {len(rows):,}. Call it for each."
            )
        return atom_effects(model, dataset, int(rows[0]), output)

    @classmethod
    def load(cls, path: str | os.PathLike[str], data: Graphs | None = None, **options: Any) -> Self:
        """Open a saved model, as ``NodeGP.load`` does. The file holds the fitted graphs."""
        return super().load(path, None if data is None else labelled_set(data), **options)
