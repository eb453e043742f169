"""``NodeGP`` and ``GraphGP``: settings, and the fitted model that their methods hand on to."""

import os
import warnings
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data import Dataset as PyGDataset

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.examples import unseen_in_words
from gnn_limits.data.labelled_set import labelled_set, unlabelled_set
from gnn_limits.gp import fitting, suggestions
from gnn_limits.gp.estimator_base import Estimator
from gnn_limits.gp.explanation import Explanation, explain
from gnn_limits.gp.settings import Settings
from gnn_limits.graph.joining import Graphs
from gnn_limits.layers.sequence import VARIANCES
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.models.architecture import Architecture
from gnn_limits.runtime import progress
from gnn_limits.runtime.checks import check_count
from gnn_limits.schema.matching import matched_to, with_features_of
from gnn_limits.schema.schema import NamedNodes, Schema
from gnn_limits.schema.typed_graph import typed_graph


class NodeGP(Estimator):
    """GP regression or classification on the nodes of a graph.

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
    ) -> None:
        fitting_options = method, learn, unit_diagonal, unit_features, inducing, log_target
        super().__init__(Settings(architecture, kind, *fitting_options, max_memory, dtype, device))

    def _read(self, data: Data) -> Dataset:
        settings = self._settings
        return Dataset.of(
            typed_graph(data), settings.dtype, settings.device, used=settings.used, unit=self._unit
        )

    def fit(self, data: Data) -> Self:
        """Fit to ``data.y`` on ``data.train_mask``, and return this GP.

        Labels on ``data.val_mask`` serve the calibration and ``method="validation"``. No other
        label is read, unless ``read_graph`` drew the split and its masks are unchanged. Then the
        validation and test labels are taken in afterwards, and ``predict`` hides each from itself.
        So they are if ``data`` has times, where each node is predicted from earlier ones only.

        A ``HeteroData`` has ``y`` and the masks on one type, whose nodes all methods then take. A
        ``y`` of shape ``(nodes, k)`` holds several targets, with NaN for a gap.
        """
        dataset = self._read(data)
        model = fitting.fit(self._settings, dataset, before_every_label=dataset.takes_every_label)
        self._model = (
            fitting.with_every_label(model, dataset) if dataset.takes_every_label else model
        )
        if dataset.groups is not None:
            held_out = len(dataset.roles.in_split) - len(dataset.roles.train)
            progress.say(f"The split by groups keeps {held_out:,} labels out of the fit.")
        if self._settings.log_target is None and (scale := model.dataset.likelihood.scale_words):
            progress.say(f"The target is modelled {scale}.")
        return self

    def update(self, data: Data) -> Self:
        """Take in the nodes, the edges and the labels of ``data``, say so, and return this GP.

        The labels on ``data.train_mask`` replace the earlier ones, unless it has no labels at all.
        The prior keeps its fitted values, so this is faster than ``fit``. Nodes, columns and
        classes from ``read_graph`` are matched by name, and any others by position.
        """
        later = self._fitted.read(matched_to(self.names, data))
        if later.takes_every_label:
            later = later.with_roles(train=later.roles.labelled_in_split)
        if later.times is not None and not later.schema.split:  # the test stays where it began
            roles = self._fitted.dataset.roles.carried(later.schema.places_in(self.names))
            later = later.with_roles(val=roles.val, test=roles.test)
        take_in = fitting.updated if later.roles.labelled.any() else fitting.followed
        self._model, news = take_in(self._fitted, later)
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

    def predict(
        self, nodes: NamedNodes = None, data: Data | None = None, *, variance: bool = True
    ) -> Prediction:
        """Predict some nodes, by default all, of the fitted graph or of ``data``.

        Args:
            nodes: Their rows in ``data.x``, a mask, or as text their ids in your table.
            data: Another graph, to which no edge leads. Its columns are matched by name, and scaled
                as the fitted graph's were. For more nodes in the fitted graph, see ``update``.
            variance: Without it, a large graph takes a fraction of the time. Classes still get
                their probabilities.

        Returns:
            Means and variances with a row for each node, and for classes their probabilities.
        """
        model, other = self._fitted, None
        if data is not None:
            other = model.read(with_features_of(model.schema, data), labels=False)
        ids = (model.dataset if other is None else other).schema.rows_of(nodes)
        if remark := unseen_in_words(model.unseen(ids, other)):
            warnings.warn(remark, stacklevel=2)
        return model.predict(ids, variance, other)

    def leave_one_out(self) -> Prediction:
        """Predict each training node from all the others, in closed form, at the fitted values."""
        return self._fitted.leave_one_out()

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
        return self._fitted.sample(self.names.rows_of(nodes), count, prior, seed)

    def suggest(
        self, count: int, candidates: NamedNodes = None, *, data: Data | None = None
    ) -> Tensor:
        """The rows of the nodes most worth labelling, the best first.

        Each is the one whose label would remove the most variance from the whole graph, given the
        labels of those before it. Above 3,000 nodes, it works on samples.

        Args:
            count: How many, up to 1,000.
            candidates: As ``nodes`` in ``predict``. By default, all nodes without a label.
            data: For a GP that is not fitted, the graph. It needs no labels, and the nodes of any
                ``train_mask`` count as labelled.
        """
        if (data is None) == (self._model is None):
            raise ValueError(
                "Pass data= for a GP that is not fitted, and only then. A fitted one takes in "
                "another state of its graph with update(data)."
            )
        dataset = self._fitted.dataset if data is None else self._read(data)
        offered = None if candidates is None else dataset.schema.rows_of(candidates)
        chosen = suggestions.suggest(self._settings, dataset, self._model, count, offered)
        return torch.from_numpy(chosen)

    def suspects(self, count: int) -> Tensor:
        """The rows of the ``count`` training nodes whose labels look most wrong, the worst first.

        Each label is set against its prediction from all the others, by ``Prediction.doubts``.
        A rare class is not held against its members.
        """
        check_count("count", count)
        prediction = self.leave_one_out()
        worst = prediction.likelihood.suspicions(prediction.moments, self._fitted.training_labels)
        return self.training_nodes[worst.argsort(descending=True, stable=True)[:count]]

    def explain(self, node: int | str) -> Explanation:
        """The shares of the labelled nodes, and of the prior's parts, in one node's prediction.

        ``node`` is its row in ``data.x``, or as text its id in your table. As in ``predict``, a
        training node draws on its own label too.
        """
        if len(rows := self.names.rows_of(node)) != 1:
            raise ValueError(
                f"explain takes one {self._unit}, not {len(rows):,}. Call it for each."
            )
        return explain(self._fitted, int(rows[0]))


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

    def __init__(
        self,
        architecture: Architecture | Sequence[Architecture] | None = None,
        kind: str | None = None,
        *,
        pooling: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(architecture, kind, **options)
        self.pooling = pooling

    def fit(self, graphs: Graphs, y: Any = None) -> Self:
        """Fit to the graphs' labels, and return this GP.

        Args:
            graphs: All graphs with a label train or, if they have masks, those in ``train_mask``.
            y: A label for each graph, in the place of its own ``y`` and masks. Integers and text
                are classes. NaN and -1 stand for no label.
        """
        super().fit(labelled_set(graphs, y, self._settings.used))
        roles = self._fitted.dataset.roles
        held_out = int(roles.labelled.sum()) - len(roles.train)
        if held_out > 0 and not isinstance(graphs, Data):  # a list easily hides that it has masks
            progress.say(
                f"The {held_out:,} labelled graphs outside train_mask are held out. To fit to all "
                "labels, pass them as y."
            )
        return self

    def update(self, graphs: Graphs, y: Any = None) -> Self:
        """Take these graphs and labels in the place of the fitted ones, at the fitted values."""
        return super().update(labelled_set(graphs, y, self._settings.used))

    def predict(
        self, graphs: Any = None, data: Graphs | None = None, *, variance: bool = True
    ) -> Prediction:
        """Predict new graphs, or some graphs of the fitted set, by default all.

        It warns of a feature, such as an element, or a type of edge that no training graph has.
        Given a set from ``read_graphs``, the prediction follows the rows of its table, with NaN
        for a row that gave no graph.

        Args:
            graphs: New graphs. Or places, a mask or ids, in the fitted set or else in ``data``.
            data: Another set.
            variance: As for ``NodeGP.predict``.
        """
        is_list = isinstance(graphs, list | tuple) and len(graphs)
        if data is None and isinstance(graphs[0] if is_list else graphs, Data | PyGDataset):
            graphs, data = None, graphs
        other = None if data is None else unlabelled_set(data, self._settings.used)
        prediction = super().predict(graphs, other, variance=variance)
        left_out = getattr(data, "left_out", None) if graphs is None else None
        return prediction.with_gaps(left_out.rows) if left_out and left_out.rows else prediction

    def suggest(
        self, count: int, candidates: NamedNodes = None, *, data: Graphs | None = None
    ) -> Tensor:
        """As ``NodeGP.suggest``: the places of the unlabelled graphs most worth labelling."""
        return super().suggest(count, candidates, data=None if data is None else labelled_set(data))

    @classmethod
    def load(cls, path: str | os.PathLike[str], data: Graphs | None = None, **options: Any) -> Self:
        """Open a saved model, as ``NodeGP.load`` does. The file holds the fitted graphs."""
        return super().load(path, None if data is None else labelled_set(data), **options)
