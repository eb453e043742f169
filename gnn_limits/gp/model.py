"""A Gaussian process on the nodes of a graph: how it is fitted, updated, saved and loaded."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch_geometric.data import Data

from gnn_limits.engine import nystrom
from gnn_limits.engine.limit import KINDS, LimitKernel
from gnn_limits.gp import fitting, model_file, search, selection
from gnn_limits.gp.fitted import Fitted
from gnn_limits.gp.logarithms import Logarithm
from gnn_limits.gp.posterior import Posterior
from gnn_limits.gp.targets import Labels
from gnn_limits.graph.changes import Changes
from gnn_limits.graph.graph import Graph, checked_device
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.graph.roles import Roles
from gnn_limits.graph.task import Task
from gnn_limits.layers.sequence import VARIANCES
from gnn_limits.models.architecture import Architecture
from gnn_limits.models.calling import refuse_a_bare_model
from gnn_limits.models.description import describe, rebuild_architecture
from gnn_limits.models.recipes import FCN
from gnn_limits.runtime import progress
from gnn_limits.runtime.checks import check_choice, check_count
from gnn_limits.schema.matching import matched_to, with_features_of
from gnn_limits.schema.schema import Names

EXACT_UP_TO = 8000  # training nodes, under inducing="auto"


class NodeGP(Posterior):
    """GP regression or classification on the nodes of a graph.

    Targets are centred and scaled inside, and results come back in their own units. Classes are
    regressed as one-hot targets, and turned into probabilities on held-out nodes. The algebra is
    that of Rasmussen and Williams 2006, chapters 2 and 5.

    Args:
        architecture: Its limit is the prior, and its variances are where fitting starts. Each
            summand of ``a + b`` gets a weight and variances of its own. Without an architecture,
            ``fit`` learns the default prior, a sum of shallow networks that suits the graph. Given
            a list, it chooses one. Either way, it then sets the attribute ``architecture``.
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
            ``"auto"`` does so above 8,000 training nodes, and says so. ``"exact"`` never does.
            Unless you set it, the default prior uses ``"auto"``, and an architecture is exact.
        log_target: Model the logarithm of a skewed target that is never negative. Predictions come
            back in the target's own units, and ``fitted_values`` in those of the logarithm.
        max_memory: As for ``Architecture.kernels``.
        dtype: The precision of the kernels. ``torch.float32`` halves their time and memory.
        device: Where the kernels are computed. Results are on the CPU.

    Attributes:
        class_names: The class of each column of the probabilities, once it is fitted.

    Example:
        >>> gl.NodeGP().fit(data).predict([0, 33]).probabilities.shape
        torch.Size([2, 4])
        >>> list(gl.NodeGP(gl.GCN() + gl.FCN(), "ntk").fit(data).fitted_values["weights"])
        ['GCN', 'FCN']
    """

    _stored_options: tuple[str, ...] = (
        *("architecture", "kind", "method", "learn", "unit_diagonal", "unit_features", "inducing"),
        "log_target",
    )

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
        log_target: bool = False,
        max_memory: float | str | None = None,
        dtype: torch.dtype = torch.float64,
        device: torch.device | str = "cpu",
    ) -> None:
        self._search: Callable[..., search.Model] | None = None
        offered, self._learns_prior = (
            _checked_offer(architecture, type(self).__name__),
            architecture is None,
        )
        self._offers_types = self._learns_prior or any(a.layers.reads_edge_types for a in offered)
        if self._learns_prior:
            if unit_diagonal:
                raise ValueError("The default prior scales its own parts. Leave out unit_diagonal.")
            kind, method = kind or "ntk", method or selection.SCORE
            inducing = "auto" if inducing is None else inducing
        elif not isinstance(architecture, Architecture):
            fixed = kind, unit_features, unit_diagonal
            self._search, architecture = partial(search.best_model, offered, *fixed), None
        self.architecture, self.kind = architecture, "nngp" if kind is None else kind
        check_choice("kind", self.kind, KINDS)
        self.method = method or selection.LIKELIHOOD
        check_choice("method", self.method, (selection.LIKELIHOOD, selection.SCORE))
        if inducing not in (None, "auto", "exact"):
            check_count("inducing, unless it is 'auto' or 'exact',", inducing)
        self.learn = (learn,) if isinstance(learn, str) else tuple(learn)
        for name in self.learn:
            check_choice("variance", name, VARIANCES)
        self.inducing, self.log_target, self.max_memory = inducing, bool(log_target), max_memory
        self.unit_diagonal, self.unit_features = unit_diagonal, bool(unit_features)
        self.dtype, self.device = dtype, checked_device(device)
        self.class_names: list[str] = []

    @torch.inference_mode(False)
    def fit(self, data: Data) -> Self:
        """Fit to ``data.y`` on ``data.train_mask``, and return this GP.

        Labels on ``data.val_mask`` serve the calibration and ``method="validation"``. No other
        label is read.
        """
        graph = self._read(data, self._offers_types)
        validates = self.method == selection.SCORE and not self._learns_prior
        task = self._task(data, needs=("train", "val") if validates else ("train",))
        self._state = None
        self._logarithm = Logarithm.of(task.y[task.train]) if self.log_target else None
        labels = self._labels(task, data)
        roles = Roles.of(data)
        if self._learns_prior:
            state = self._fit_default_prior(graph, labels, roles.names)
        else:
            state = self._fit_architecture(graph, labels)
        return self._keep(self._calibrated(state, labels), graph, roles)

    def _fit_default_prior(self, graph: Graph | GraphSet, labels: Labels, names: Names) -> Fitted:
        kernel = self._kernel(graph, FCN())  # it stands in for the parts, which cost about as much
        count = self._inducing_count(kernel, len(labels.y))
        self.architecture, state = fitting.fit_default_prior(
            kernel, labels, self.method, count, names.edge_types
        )
        return state

    def _fit_architecture(self, graph: Graph | GraphSet, labels: Labels) -> Fitted:
        criterion, unit = self.method, self.unit_diagonal
        if self._search:
            criterion = selection.LOSS if criterion == selection.SCORE else criterion
            unscaled = replace(self._kernel(graph, FCN()), graph=graph)
            model = self._search(unscaled, labels, criterion)
            self.architecture, self.kind, self.unit_features, unit = model
        problem = (kernel := self._kernel(graph)), labels, criterion, unit
        if count := self._inducing_count(kernel, len(labels.y)):
            return fitting.fit_low_rank(*problem, count)
        return fitting.fit_exact(*problem, self.learn)

    def update(self, data: Data) -> Self:
        """Take in the nodes, the edges and the labels of ``data``, say so, and return this GP.

        The labels on ``data.train_mask`` replace the earlier ones, unless it has no labels at all.
        The prior keeps its fitted values, so this is faster than ``fit``. Nodes, columns and
        classes from ``read_graph`` are matched by name, and any others by position.
        """
        if not (roles := Roles.of(data)).labelled.any():
            return self._moved_to(data)
        if news := self._take_in(data):
            held_out = int((roles.labelled & ~roles.train).sum())
            unused = f" The {held_out:,} labels outside train_mask are held out."
            progress.say(news + unused * bool(held_out))
        return self

    @torch.inference_mode(False)
    def _take_in(self, data: Data) -> str:
        """``update``, which returns what was new in a sentence."""
        state, data = self._fitted, matched_to(self.names, data)
        graph, task = self._read(data, self._reads_types), self._task(data, needs=("train",))
        if task.y.dtype != state.targets.y.dtype:
            raise ValueError("Classes and real targets cannot take each other's place. Fit again.")
        changes, labels = self._changes(graph, data), self._labels(task, data)
        label_counts = labels.changes_from(state.targets, changes.places[state.train])
        kernel, roles = self._kernel(graph), Roles.of(data)
        if any(label_counts.values()):
            count = self._inducing_count(kernel, len(labels.y))
            state = fitting.conditioned(kernel, state.values, labels, count)
            self._keep(self._calibrated(state, labels), graph, roles)
        else:
            self._keep(state.moved(kernel, changes.places), graph, roles)
        return _news(changes.counts() | label_counts)

    def _changes(self, graph: Any, data: Data) -> Changes:
        """How ``graph``, which was read from ``data``, differs from this GP's."""
        self._graph.check_same_features(graph)
        return Changes.between(self._graph, graph, self.names.places_in(Names.of(data)))

    def _task(self, data: Data, needs: tuple[str, ...]) -> Task:
        return Task.read(data, needs, graphs=self._unit == "graph")

    def _labels(self, task: Task, data: Data) -> Labels:
        if self._logarithm:
            seen, y = np.union1d(task.train, task.val), task.y.clone()
            y[seen] = self._logarithm.forward(y[seen])
            task = replace(task, y=y)
        return Labels(task, is_vector=data.y.ndim == 1)

    def _calibrated(self, state: Fitted, labels: Labels) -> Fitted:
        learnt = {path[-1] for path in state.values.layers.variances()} & set(self.learn)
        state.calibrate(labels, len(learnt) if self.method == selection.LIKELIHOOD else 0)
        return state

    def _keep(self, state: Fitted, graph: Graph | GraphSet, roles: Roles) -> Self:
        """Predict with ``state`` from now on. ``graph`` is the user's, unscaled."""
        self._state, self._graph, self._roles = state, graph, roles
        self.class_names = roles.names.class_names(state.targets.classes)
        return self

    def _inducing_count(self, kernel: LimitKernel, labels: int) -> int | None:
        if not isinstance(self.inducing, str):
            return self.inducing
        if labels <= EXACT_UP_TO or self.inducing == "exact":
            return None
        count = nystrom.default_inducing(kernel)
        progress.say(
            f"With {labels:,} training {self._unit}s, the kernel is approximated from {count:,} of "
            "them. See --inducing and --exact, or inducing= in Python."
        )
        return count

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted values, the training labels and the graph with its ids and columns."""
        options = describe({key: getattr(self, key) for key in self._stored_options})
        own = {"options": options, "class_names": self.class_names, "logarithm": self._logarithm}
        model_file.write_model(Path(path), self._fitted, self._graph, self._roles, own)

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
        stored = model_file.StoredModel(Path(path))
        if (unit := model_file.unit_of(stored.header)) != cls._unit:
            raise ValueError(f"{path} is a model of {unit}s. Open it with {unit.title()}GP.load.")
        with model_file.readable(stored.path):
            graph, roles = stored.graph(data, device)
            options = stored.header["options"]
            described = options.pop("architecture")
            if architecture is not None and describe(architecture) != described:
                raise ValueError(
                    f"{path} was fitted with another architecture: {described}. Pass that one."
                )
            machine: dict[str, Any] = {"max_memory": max_memory, "device": device}
            gp = cls(architecture or rebuild_architecture(described), **options, **machine)
            gp.dtype, shift = stored.dtype, stored.header.get("logarithm")
            gp._logarithm = Logarithm(*map(float, shift)) if shift else None
            gp._keep(stored.fitted(gp._kernel(graph)), graph, roles)
        has_own_graph = stored.header["format"] >= model_file.WITH_GRAPH
        return gp._moved_to(data) if has_own_graph and data is not None else gp

    def _moved_to(self, data: Data) -> Self:
        """The same labels on a later state of the same graph."""
        data, state = with_features_of(self.names, data), self._fitted
        changes = self._changes(graph := self._read(data, self._reads_types), data)
        names = replace(self.names, nodes=Names.of(data).nodes)
        can_follow = self.names.has_ids and names.has_ids and changes.is_same_graph
        news = _news(changes.counts())
        if (news and not can_follow) or (changes.places[state.train] < 0).any():
            raise ValueError(
                f"The model was fitted on another graph, or on {self._unit}s that this one lacks. "
                "Load it without data, and call predict(data=...), or update with a graph that has "
                "labels."
            )
        if news:
            progress.say(news)
        moved = state.moved(self._kernel(graph), changes.places)
        return self._keep(moved, graph, self._roles.carried_to(names))


def _news(counts: dict[str, int]) -> str:
    told = "; ".join(f"{what}: {count:,}" for what, count in counts.items() if count)
    return told and f"Taken in at the fitted values. {told.capitalize()}."


def _checked_offer(given: Any, taker: str) -> list[Architecture]:
    """The architectures that were given, if each has a limit."""
    offered = (
        list(given) if isinstance(given, list | tuple) and given else [given] * (given is not None)
    )
    for architecture in offered:
        refuse_a_bare_model(architecture, taker)
        if not isinstance(architecture, Architecture):
            raise TypeError(
                f"Expected an architecture such as GCN(), or a list of them, not {given!r}."
            )
        architecture.layers.check_limit()
    return offered
