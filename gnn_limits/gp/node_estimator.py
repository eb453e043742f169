"""``NodeGP``: settings, and the fitted model that its methods hand on to."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils import Tags
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.examples import unseen_in_words, unseen_notes
from gnn_limits.data.sources import Groups
from gnn_limits.gp import fitting, frames, suggestions
from gnn_limits.gp.explanation import Explanation, explain
from gnn_limits.gp.importances import importances
from gnn_limits.gp.input import Input
from gnn_limits.gp.protocol import Supervised
from gnn_limits.gp.settings import Settings
from gnn_limits.layers.sequence import VARIANCES
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.models.architecture import Architecture
from gnn_limits.reader.objects.labels import Given
from gnn_limits.reader.objects.nodes import GRAPHS, read_labelled, read_whole
from gnn_limits.reader.objects.rows import as_table, is_table, read_rows
from gnn_limits.runtime import progress
from gnn_limits.runtime.checks import check_count
from gnn_limits.runtime.text import listing
from gnn_limits.schema.matching import matched_to, with_features_of
from gnn_limits.schema.schema import NamedNodes, Schema


class NodeGP(Supervised):
    """GP regression or classification on the nodes of a graph, or the rows of a table.

    Targets are centred and scaled inside, and results come back in their own units. Classes are
    regressed as one-hot targets, and turned into probabilities on held-out nodes. The algebra is
    that of Rasmussen and Williams 2006, chapters 2 and 5.

    Args:
        architecture: Its limit is the prior, and its variances are where fitting starts. Each
            summand of ``a + b`` gets a weight and variances of its own. Without an architecture,
            ``fit`` learns the default prior, a sum of shallow networks that suits the graph. Given
            a list, it chooses one. Either way, the attribute ``architecture`` then gives it.
        kind: ``"nngp"`` or ``"ntk"``. By default an architecture gets its NNGP, the default prior
            its NTK, and a list whichever is better.
        method: ``"marginal_likelihood"``, the default for an architecture, fits the variances, the
            scale and the noise to the training nodes. ``"validation"`` keeps the variances and
            picks the ridge from a grid. The default prior uses ``"validation"``, which there learns
            the weights from any validation nodes and from leave-one-out predictions.
        learn: The variances that marginal likelihood may change. A 0 starts at a small value.
        unit_diagonal: Whether to scale the kernel to variance 1 at every node. By default
            ``method`` chooses.
        unit_features: Whether to scale each node's features to a mean square of 1 first. By
            default they are left as they are, but with a list of architectures ``fit`` tries both.
        inducing: Approximate the kernel by Nyström's method from this many training nodes, a
            seeded sample. The cost is then linear in the labels, and no variance is learnt.
            ``"exact"`` never approximates. ``"iterative"`` finds the exact means by conjugate
            gradients, in memory that is linear in the labels, and approximates the variances.
            ``"auto"`` is exact up to 8,000 labels, and then iterative while that is affordable.
            Beyond, it approximates the means too, and says so. Unless you set it, the default
            prior uses ``"auto"``, and an architecture is exact.
        log_target: Whether to model the logarithm of a target that is never negative. Unless you
            set it, the default prior chooses between the target, its root and its logarithm.
            Predictions come back in the target's own units, and ``fitted_values`` do not.
        max_memory: As for ``Architecture.kernels``.
        dtype: The precision of the kernels. ``torch.float32`` halves their time and memory.
        device: Where the kernels are computed. Results are on the CPU.
        task: ``"classification"`` or ``"regression"``. By default the labels tell. scikit-learn
            stratifies its folds only if this says that they are classes.
        graph: A whole graph with its features: a ``Data``, a NetworkX graph or an edge list.
            ``fit`` and ``predict`` then take ids of its nodes, as cross-validation needs. Any
            labels of its own are not read.

    Example:
        >>> gl.NodeGP().fit(data).predict([0, 33]).probabilities.shape
        torch.Size([2, 4])
        >>> list(gl.NodeGP(gl.GCN() + gl.FCN(), "ntk").fit(data).fitted_values["weights"])
        ['GCN', 'FCN']
    """

    _unit = "node"

    def __init__(
        self,
        architecture: Architecture | Sequence[Architecture] | None = None,
        kind: str | None = None,
        *,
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
        graph: Any = None,
    ) -> None:
        fitting_options = method, learn, unit_diagonal, unit_features, inducing, log_target
        super().__init__(Settings(architecture, kind, *fitting_options, max_memory, dtype, device))
        self.task, self.graph = task, graph
        self._input = Input()

    def _given(self, data: Any, y: Any, like: Schema | None = None) -> Given:
        """What ``fit`` takes, or under the schema of a model what ``update`` takes."""
        task = self._task if like else self.task
        if isinstance(data, GRAPHS):
            return read_whole(data, like) if y is None else read_labelled(data, None, y, task, like)
        if isinstance(data, str | os.PathLike):
            raise TypeError("This takes no file. Pass what gnn_limits.read_graph makes of it.")
        return read_rows(self._input.as_fitted(data) if like else as_table(data), y, task, like)

    def _labelled(self, data: Any, y: Any, like: Schema | None = None) -> Given:
        """``_given``, or ``graph`` with labels at the nodes ``data``."""
        if y is None and not like and (self.graph is not None or not self._has_labels(data)):
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. Give "
                "the labels, or the name of their column."
            )
        if self.graph is None or (like and isinstance(data, GRAPHS)):
            return self._given(data, y, like)
        return read_labelled(self.graph, data, y, self._task if like else self.task, like)

    @staticmethod
    def _has_labels(data: Any) -> bool:
        """Whether it is of a kind that brings its own labels."""
        return isinstance(data, Data | HeteroData | str | os.PathLike)

    def _is_new(self, examples: Any) -> bool:
        """Whether these are further examples, and do not name those that it was fitted on."""
        edges = self._fitted.dataset.examples.nodes.topology.weights.nnz
        is_a_matrix = not (edges or self.names.is_from_tables)
        takes_rows = self.graph is None and (self.names.noun == "row" or is_a_matrix)
        return isinstance(examples, GRAPHS) or (takes_rows and is_table(examples))

    def _read(self, data: Data) -> Dataset:
        settings = self._settings
        return Dataset.of(
            data, settings.dtype, settings.device, used=settings.used, unit=self._unit
        )

    def _rows(self, ids: Any) -> np.ndarray:
        """The rows of the fitted examples that a user names."""
        return self._input.rows(self.names, ids, is_strict=self.graph is not None)

    def _ids(self, rows: np.ndarray) -> pd.Index:
        """What the user calls the fitted examples in these rows."""
        return self._input.ids(self.names, rows)

    def fit(self, data: Any, y: Any = None) -> Self:
        """Fit to the labels, and return this GP.

        Args:
            data: A PyG graph, a NetworkX graph, or the rows of a table: a DataFrame, an array or a
                sparse matrix. If the GP has a ``graph``, the ids of its labelled nodes.
            y: The name of the target's column or attribute, or a label for each row or node, with
                NaN for none. For a graph, a mapping or a Series goes by the ids. A list of names,
                or a column for each, gives several targets. All labels train, unless a frame has a
                column ``split``.

        Without ``y``, it fits to ``data.y`` on ``data.train_mask``. Labels on ``data.val_mask``
        serve the calibration and ``method="validation"``. No other label is read, unless
        ``read_graph`` drew the split and its masks are unchanged. Then the validation and test
        labels are taken in afterwards, and ``predict`` hides each from itself. So they are if
        ``data`` has times, where each node is predicted from earlier ones only.

        A ``HeteroData`` has ``y`` and the masks on one type, whose nodes all methods then take. A
        ``data.y`` of shape ``(nodes, k)`` holds several targets, with NaN for a gap.
        """
        dataset = self._read((given := self._labelled(data, y)).data)
        if self.task not in (None, found := dataset.likelihood.task) and not dataset.apart():
            raise ValueError(
                f"The task is {self.task!r}, and y has the type for {found!r}. Give integers for "
                "classes, and floats for a regression."
            )
        model = fitting.fit(self._settings, dataset, before_every_label=dataset.takes_every_label)
        self._model = (
            fitting.with_every_label(model, dataset) if dataset.takes_every_label else model
        )
        self._input = Input.of(given, data if self.graph is None else None)
        if dataset.groups is not None and len(dataset.roles.in_split) > len(dataset.roles.train):
            held_out = len(dataset.roles.in_split) - len(dataset.roles.train)
            progress.say(f"The split by groups keeps {held_out:,} labels out of the fit.")
        if self._settings.log_target is None and (scale := model.dataset.likelihood.scale_words):
            progress.say(f"The target is modelled {scale}.")
        return self

    def update(self, data: Any, y: Any = None) -> Self:
        """Take in the nodes, the edges and the labels of ``data``, say so, and return this GP.

        The labels on ``data.train_mask`` replace the earlier ones, unless it has no labels at all.
        The prior keeps its fitted values, so this is faster than ``fit``. Nodes, columns and
        classes from ``read_graph`` are matched by name, and any others by position. The arguments
        are those of ``fit``.
        """
        given = self._labelled(data, y, self.names)
        later = self._fitted.read(matched_to(self.names, given.data))
        as_given = {**later.schema.as_given, **self.names.as_given}
        later = replace(later, schema=replace(later.schema, as_given=as_given))
        if later.takes_every_label:
            later = later.with_roles(train=later.roles.labelled_in_split)
        if later.times is not None and not later.schema.split:  # the test stays where it began
            roles = self._fitted.dataset.roles.carried(later.schema.places_in(self.names))
            later = later.with_roles(val=roles.val, test=roles.test)
        take_in = fitting.updated if later.roles.labelled.any() else fitting.followed
        self._model, news = take_in(self._fitted, later)
        self._input = self._input.followed_by(given)
        if news:
            held_out = int(later.roles.labelled.sum()) - len(later.roles.train)
            unused = f" The {held_out:,} labels outside train_mask are held out."
            progress.say(news + unused * (held_out > 0))
        return self

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        data: Data | None = None,
        *,
        architecture: Architecture | None = None,
        max_memory: float | str | None = None,
        device: torch.device | str = "cpu",
    ) -> Self:
        """Open a saved model.

        Args:
            path: The file that ``save`` wrote.
            data: The graph that it was fitted on, whose labels are not taken in. If it has ids, it
                may have grown or be in another order. Only an earlier release's file needs it.
            architecture: Needed only if it holds code of your own, which is never stored.
            max_memory: As for ``NodeGP``.
            device: Where the kernels are computed.
        """
        model = cls._opened(path, data, architecture, max_memory, device)
        if data is not None:
            later = model.read(with_features_of(model.schema, data), labels=False)
            model, news = fitting.followed(model, later)
            if news:
                progress.say(news)
        return cls._holding(model)

    @property
    def unit_features(self) -> bool:
        """Whether the prior scales each node's features, as given or as chosen."""
        return self._prior.unit_features

    @property
    def class_names(self) -> list[str]:
        """The class of each column of the probabilities, once it is fitted."""
        return self._model.dataset.class_names if self._model else []

    @property
    def training_nodes(self) -> Tensor:
        """The ids of the nodes that it was fitted to, in the order of ``leave_one_out``."""
        return torch.tensor(self._fitted.solver.train)

    @property
    def names(self) -> Schema:
        """The ``data.names`` of the graph that it was fitted on, or last updated with."""
        return self._fitted.schema

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        takes = tags.input_tags
        takes.allow_nan = takes.sparse = takes.string = True
        return tags

    def _facts(self) -> dict[str, str]:
        dataset, schema = self._fitted.dataset, self.names
        classes, targets = dataset.class_names, list(dataset.likelihood.apart())
        kind = f"one of {listing(classes)}" if classes else "a number"
        labels = f"{len(self._fitted.solver.train):,} labels, among {len(dataset):,} {schema.noun}s"
        predicts = listing(targets) if targets else f"{schema.target or 'y'}, which is {kind}"
        return {"Predicts": predicts, "Fitted to": labels}

    def predict(self, nodes: Any = None, data: Any = None, *, variance: bool = True) -> Prediction:
        """Predict new rows of a table, or some nodes, by default all, of a graph.

        Args:
            nodes: The new rows, in any form that ``fit`` takes. Or the nodes' rows in ``data.x``, a
                mask, or their ids: as text, in pandas, or as they are in a NetworkX graph.
            data: Another graph, to which no edge leads. Its columns are matched by name, and scaled
                as the fitted graph's were. For more nodes in the fitted graph, see ``update``.
            variance: Without it, a large graph takes a fraction of the time. Classes still get
                their probabilities.

        Returns:
            Means and variances with a row for each node, and for classes their probabilities.
        """
        if data is None and nodes is not None and self._is_new(nodes):
            nodes, data = None, nodes
        if data is None and self._input.is_mask_with_gaps(nodes):
            return self.predict(variance=variance)[np.array(nodes)]
        model, other, source = self._fitted, None, self._input
        if data is not None:
            source = Input.of(given := self._unlabelled(data), None)
            other = model.read(with_features_of(model.schema, given.data), labels=False)
        schema = (model.dataset if other is None else other).schema
        rows = source.rows(schema, nodes, is_strict=self.graph is not None)
        if remark := unseen_in_words(unseen := model.unseen(rows, other), schema.noun):
            warnings.warn(remark, stacklevel=2)
        prediction, index = model.predict(rows, variance, other), source.ids(schema, rows)
        if isinstance(nodes, pd.Series | pd.DataFrame) and len(nodes) == len(rows):
            index = nodes.index
        if other is None:
            prediction = frames.named(prediction, model.dataset, rows, index)
        else:
            prediction = replace(prediction, naming=frames.naming(model.schema, index))
        prediction = prediction.noted(unseen_notes(unseen, schema.noun))
        return prediction if nodes is not None else source.with_gaps(prediction)

    def _unlabelled(self, data: Any) -> Given:
        """What ``predict`` takes as new examples. A frame's column of labels is not read."""
        if isinstance(data, pd.DataFrame):
            targets = self.names.target_columns
            data = data.drop(columns=[name for name in data if str(name) in targets])
        return self._given(data, None, self.names)

    def leave_one_out(self) -> Prediction:
        """Predict each training node from all the others, in closed form, at the fitted values."""
        model, rows = self._fitted, self._fitted.solver.train
        return frames.named(model.leave_one_out(), model.dataset, rows, self._ids(rows))

    def expected_scores(self) -> dict[str, float]:
        """The scores to expect on the unlabelled nodes, as ``Prediction.scores`` names them.

        Labels are predicted without as many labels around them as the unlabelled nodes lack. They
        are the test labels of a split that ``read_graph`` drew. Otherwise they are the training
        labels, on which the prior was tuned, which flatters it a little.
        """
        model = self._fitted
        test = (test := model.dataset.roles.test)[model.is_scored(test)]
        ids = test if len(test) else model.solver.train
        folds = model.scheme.folds(model.scheme.to_score(ids))
        return model.held_out(folds).scores(model.dataset.y[folds.ids])

    def sample(
        self,
        nodes: NamedNodes = None,
        count: int = 1,
        *,
        prior: bool = False,
        seed: int | None = None,
    ) -> Tensor:
        """Joint draws of the noise-free function, shape ``(count, *mean.shape)``.

        Args:
            nodes: As for ``predict``.
            count: The number of draws.
            prior: Draw from the prior at the fitted values, and not from the posterior.
            seed: By default, torch's global random state is used.
        """
        check_count("count", count)
        return self._fitted.sample(self._rows(nodes), count, prior, seed)

    def suggest(
        self, count: int, candidates: Any = None, *, data: Any = None, as_frame: bool | None = None
    ) -> Tensor | pd.DataFrame:
        """The rows of the nodes most worth labelling, the best first.

        Each is the one whose label would remove the most variance from the whole graph, given the
        labels of those before it. Above 3,000 nodes, it works on samples.

        Args:
            count: How many, up to 1,000.
            candidates: As ``nodes`` in ``predict``. By default, all nodes without a label.
            data: For a GP that is not fitted, the graph. It needs no labels, and the nodes of any
                ``train_mask`` count as labelled.
            as_frame: Return a frame of their ids, with any names and their ``rank``. That is the
                default unless the graph is PyG's.
        """
        if (data is None) == (self._model is None):
            raise ValueError(
                "Pass data= for a GP that is not fitted, and only then. A fitted one takes in "
                "another state of its graph with update(data)."
            )
        if data is None:
            dataset, source = self._fitted.dataset, self._input
        else:
            dataset = self._read((given := self._given(data, None)).data)
            source = Input.of(given, None)
        offered = None if candidates is None else source.rows(dataset.schema, candidates)
        chosen = suggestions.suggest(self._settings, dataset, self._model, count, offered)
        if not source.wants_frames(dataset.schema, as_frame):
            return torch.from_numpy(chosen)
        ranks = frames.ranked(source.ids(dataset.schema, chosen))
        return frames.captioned(ranks, dataset.schema, chosen)

    def suspects(self, count: int, *, as_frame: bool | None = None) -> Tensor | pd.DataFrame:
        """The rows of the ``count`` training nodes whose labels look most wrong, the worst first.

        Each label is set against its prediction from all the others, by ``Prediction.doubts``.
        A rare class is not held against its members. ``as_frame`` is as for ``suggest``, and that
        frame has the columns of ``suspects.csv``.
        """
        check_count("count", count)
        table, train = frames.suspects(self.leave_one_out(), False), self._fitted.solver.train
        rows = train[table.pop("row")]
        if not self._input.wants_frames(self.names, as_frame):
            return torch.from_numpy(pd.unique(rows)[:count])
        return frames.captioned(table[:count], self.names, rows[:count])

    def importances(self, columns: Groups | None = None) -> pd.DataFrame:
        """The held-out score that is lost without each column, each relation, and all edges.

        The score is R² or, for classes, the AUC. Of two columns that say the same, neither is
        missed, so leave them out together. ``docs/importances.md`` has the method.

        Args:
            columns: Only these, or a mapping from names to columns that are left out together.

        Returns:
            A frame of the ``importance``, its standard ``error`` and the ``kind``, largest first.
        """
        return importances(self._fitted, columns)

    def explain(self, node: Any) -> Explanation:
        """The shares of the labelled nodes, and of the prior's parts, in one node's prediction.

        ``node`` is its row in ``data.x``, or its id. As in ``predict``, a training node draws on
        its own label too.
        """
        if len(rows := self._rows(node)) != 1:
            raise ValueError(
                f"explain takes one {self.names.noun}, not {len(rows):,}. Call it for each."
            )
        return explain(self._fitted, int(rows[0]), self._ids(np.arange(len(self._fitted.dataset))))
