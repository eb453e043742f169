"""A Gaussian process on the nodes of a graph, with an architecture's limit as its prior."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits import memory, progress
from gnn_limits.architecture import Architecture, summand_names
from gnn_limits.checks import check_choice, check_count
from gnn_limits.description import describe, rebuild_architecture
from gnn_limits.engine import nystrom
from gnn_limits.engine.limit import KINDS, LimitKernel
from gnn_limits.gp import model_file, search, selection
from gnn_limits.gp.fitted import Fitted
from gnn_limits.gp.fitting import fit_exact, fit_low_rank
from gnn_limits.gp.low_rank import LowRank
from gnn_limits.gp.prediction import Prediction
from gnn_limits.gp.targets import Labels
from gnn_limits.graph.graph import Graph, Nodes, checked_device, node_ids
from gnn_limits.graph.names import Names
from gnn_limits.graph.task import Task
from gnn_limits.layers.sequence import VARIANCES
from gnn_limits.layers.sums import summands

EXACT_UP_TO = 8000  # training nodes, under inducing="auto"
_STORED_OPTIONS = (
    *("architecture", "kind", "method", "learn", "unit_diagonal", "unit_features", "inducing"),
)


class NodeGP:
    """GP regression or classification, which is exact unless it is given ``inducing``.

    Targets are centred and scaled inside, and results come back in their own units. Classes are
    regressed as one-hot targets, and turned into probabilities on held-out nodes. The algebra is
    that of Rasmussen and Williams 2006, chapters 2 and 5.

    Args:
        architecture: Its limit is the prior, and its variances are where fitting starts. Each
            summand of ``a + b`` gets a weight and variances of its own. Given a list, ``fit``
            chooses one, and given none it chooses as ``--model auto`` does. It then sets
            ``architecture``, ``kind`` and ``unit_features`` to its choice.
        kind: ``"nngp"`` or ``"ntk"``. By default the first, unless ``fit`` chooses the
            architecture, and so this too. ``TrainingDynamics`` has the NTK's other reading.
        method: ``"marginal_likelihood"`` fits the variances, the scale and the noise to the
            training nodes. ``"validation"`` keeps the variances and picks the ridge from a grid.
        learn: The variances that marginal likelihood may change. A 0 starts at a small value.
        unit_diagonal: Whether to scale the kernel to variance 1 at every node. By default
            ``method`` chooses.
        unit_features: Scale each node's features to a mean square of 1 first. By default not,
            unless ``fit`` chooses the architecture, and so this too.
        inducing: Approximate the kernel by Nyström's method from this many training nodes, a
            seeded sample. The cost is then linear in the labels, and no variance is learnt.
            ``"auto"`` does so above 8,000 training nodes, as the command does, and says so.
        max_memory: As for ``Architecture.kernels``.
        dtype: That of the kernels. ``torch.float32`` halves their time and memory.
        device: Where the kernels are computed. Results are on the CPU.

    Attributes:
        class_names: Those of the columns of the probabilities, once it is fitted.

    Example:
        >>> gp = gl.NodeGP(gl.GCN() + gl.FCN(), "ntk").fit(data)
        >>> list(gp.fitted_values["weights"])
        ['GCN', 'FCN']
        >>> gp.predict([0, 33]).probabilities.shape
        torch.Size([2, 4])
    """

    architecture: Any  # an Architecture, but None until a search has chosen one

    def __init__(
        self,
        architecture: Architecture | Sequence[Architecture] | None = None,
        kind: str | None = None,
        *,
        method: str = "marginal_likelihood",
        learn: Sequence[str] = VARIANCES,
        unit_diagonal: bool | None = None,
        unit_features: bool | None = None,
        inducing: int | str | None = None,
        max_memory: float | str | None = None,
        dtype: torch.dtype = torch.float64,
        device: torch.device | str = "cpu",
    ) -> None:
        self._search: Callable[..., search.Model] | None = None
        offered = _checked_offer(architecture)
        if not isinstance(architecture, Architecture):
            fixed = kind, unit_features, unit_diagonal, max_memory
            self._search, architecture = partial(search.best_model, offered, *fixed), None
        self.architecture, self.kind = architecture, "nngp" if kind is None else kind
        check_choice("kind", self.kind, KINDS)
        check_choice("method", method, (selection.LIKELIHOOD, selection.SCORE))
        if inducing not in (None, "auto"):
            check_count("inducing, unless it is 'auto',", inducing)
        self.learn = (learn,) if isinstance(learn, str) else tuple(learn)
        for name in self.learn:
            check_choice("variance", name, VARIANCES)
        self.method, self.inducing, self.max_memory = method, inducing, max_memory
        self.unit_diagonal, self.unit_features = unit_diagonal, bool(unit_features)
        self.dtype, self.device = dtype, checked_device(device)
        self._state: Fitted | None = None
        self.class_names: list[str] = []

    def fit(self, data: Data) -> Self:
        """Fit to ``data.y`` on ``data.train_mask``, and return this GP.

        Labels on ``data.val_mask`` serve the calibration and ``method="validation"``. No other
        label is read.
        """
        graph, criterion = Graph.read(data, self.dtype, self.device), self.method
        needs = ("train",) if criterion == selection.LIKELIHOOD else ("train", "val")
        labels = Labels(Task.read(data, needs), is_vector=data.y.ndim == 1)
        unit = self.unit_diagonal
        if self._search:
            criterion = selection.LOSS if criterion == selection.SCORE else criterion
            model = self._search(graph, labels, criterion)
            self.architecture, self.kind, self.unit_features, unit = model

        problem = (kernel := self._kernel(graph)), labels, criterion, unit
        count = self._inducing_count(kernel, len(labels.y))
        state = fit_low_rank(*problem, count) if count else fit_exact(*problem, self.learn)
        if labels.classes:
            state.calibrate(labels.task)
        self._state, self._graph = state, graph
        self.class_names = Names.of(data).class_names(labels.classes)
        return self

    def _kernel(self, graph: Graph) -> LimitKernel:
        """The architecture's kernel, before any fitting."""
        graph = graph.unit_features() if self.unit_features else graph
        return LimitKernel(self.architecture.layers, graph, self.kind, self.max_memory)

    def _inducing_count(self, kernel: LimitKernel, labels: int) -> int | None:
        if not isinstance(self.inducing, str):
            return self.inducing
        if labels <= EXACT_UP_TO:
            return None
        count = nystrom.default_inducing(kernel)
        progress.say(
            f"With {labels:,} training nodes, the kernel is approximated from {count:,} of them. "
            "See --inducing and --exact, or inducing= in Python."
        )
        return count

    @property
    def _fitted(self) -> Fitted:
        if self._state is None:
            raise ValueError("This NodeGP is not fitted. Call fit(data) first.")
        return self._state

    @property
    def fitted_values(self) -> dict[str, Any]:
        """The variances, and ``scale``, ``noise`` and ``jitter`` in the targets' squared units.

        Also ``unit_diagonal``, ``log_marginal_likelihood`` and, for classes, ``temperature`` and
        ``exponent``. A value is a list where layers or targets differ. A sum adds ``weights``, and
        has those and its variances by the name of the summand. An approximation adds ``inducing``,
        and its ``kernel_error`` and ``missed_variance`` on exact sampled entries.
        """
        state, squares = self._fitted, self._fitted.targets.spread.square()
        sizes = {"scale": state.values.scale, "noise": state.values.noise, "jitter": state.jitter}
        values = self._prior_values() | {
            k: _one_or_all((v * squares).tolist()) for k, v in sizes.items()
        }
        stretch = len(state.train) * float(squares.log().sum()) / 2
        values["unit_diagonal"] = state.values.unit_diagonal
        values["log_marginal_likelihood"] = state.log_likelihood() - stretch
        if state.calibration:
            values |= state.calibration._asdict()
        if isinstance(state, LowRank):
            values |= {"inducing": len(state.inducing)} | state.errors
        return values

    def _prior_values(self) -> dict[str, Any]:
        """The variances and the weights, as ``fitted_values`` has them."""
        fitted, report = self._fitted.values, defaultdict[str, Any](dict)
        parts = summands(fitted.layers).values()
        names = summand_names(self.architecture, len(parts))
        for variance, (name, part) in itertools.product(VARIANCES, zip(names, parts, strict=True)):
            if values := [v for path, v in part.variances().items() if path[-1] == variance]:
                report[variance][name] = _one_or_all(values)
        if len(parts) == 1:
            return {variance: by_name[names[0]] for variance, by_name in report.items()}
        return {
            **report,
            "weights": dict(zip(names, fitted.weights or [1.0] * len(parts), strict=True)),
        }

    @property
    def training_nodes(self) -> Tensor:
        """The ids of the nodes that it was fitted to, in the order of ``leave_one_out``."""
        return torch.tensor(self._fitted.train)

    def predict(
        self, nodes: Nodes = None, data: Data | None = None, *, variance: bool = True
    ) -> Prediction:
        """Predict ids or a mask, by default all nodes, of the fitted graph or of ``data``.

        Args:
            nodes: Ids or a mask.
            data: Another graph with the same features.
            variance: Without it, a large graph takes a fraction of the time. Classes still get
                their probabilities.

        Returns:
            Means and variances with a row for each node, and for classes their probabilities.
        """
        state = self._fitted
        kernel, own = state.kernel, state.kernel.node_graph
        if data is None:
            ids = node_ids(nodes, len(own))
        else:  # its nodes follow ours in one graph
            other = self._kernel(Graph.read(data, self.dtype, self.device)).node_graph
            kernel, ids = (
                replace(kernel, graph=own.beside(other)),
                len(own) + node_ids(nodes, len(other)),
            )
        return state.prediction(
            *(state.latent(kernel, ids) if variance else [state.mean(kernel, ids)])
        )

    def leave_one_out(self) -> Prediction:
        """Each training node from all the others, in closed form, at the fitted values."""
        return self._fitted.prediction(*self._fitted.leave_one_out(slice(None)))

    def sample(
        self, nodes: Nodes = None, count: int = 1, *, prior: bool = False, seed: int | None = None
    ) -> Tensor:
        """Joint draws of the noise-free function, shape ``(count, *mean.shape)``.

        Args:
            nodes: Ids or a mask, by default all nodes.
            count: The number of draws.
            prior: Draw from the prior at the fitted values, and not from the posterior.
            seed: By default, torch's global random state is used.
        """
        check_count("count", count)
        state = self._fitted
        ids = node_ids(nodes, len(state.kernel.graph))
        size = 5 * torch.float64.itemsize * len(ids) ** 2  # the covariance, and its eigenvectors
        memory.require(size, f"A joint draw on {len(ids):,} nodes", "Pass fewer.")
        mean, covariance = state.joint(ids, prior)
        spectrum, basis = torch.linalg.eigh(covariance)  # unlike Cholesky, it needs no jitter
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        shape = count, len(ids), len(state.targets.spread)
        white = torch.randn(shape, generator=generator, dtype=torch.float64)
        draws = mean + (basis * spectrum.clamp_min(0).sqrt()) @ white
        return state.targets.shaped(state.targets.restored(draws))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted values and the training labels. The graph is not stored."""
        options = describe({key: getattr(self, key) for key in _STORED_OPTIONS})
        model_file.write_model(Path(path), self._fitted, self._graph, options, self.class_names)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        data: Data,
        *,
        architecture: Architecture | None = None,
        max_memory: float | str | None = None,
        device: torch.device | str = "cpu",
    ) -> Self:
        """Open a saved model on the graph that it was fitted on, which needs no labels.

        ``architecture`` is needed only if it holds code of your own, which is never stored.
        """
        stored = model_file.StoredModel(Path(path))
        graph = Graph.read(data, stored.dtype, device)
        options = stored.header["options"]
        stored.check(graph)
        described = options.pop("architecture")
        if architecture is not None and describe(architecture) != described:
            raise ValueError(
                f"{path} was fitted with another architecture: {described}. Pass that one."
            )
        architecture = architecture or rebuild_architecture(described)
        gp = cls(architecture, max_memory=max_memory, dtype=stored.dtype, device=device, **options)
        gp._state, gp._graph = stored.fitted(gp._kernel(graph)), graph
        gp.class_names = stored.header["class_names"]
        return gp


def _checked_offer(given: Any) -> list[Architecture]:
    """The architectures that were given, if each has a limit."""
    offered = (
        list(given) if isinstance(given, list | tuple) and given else [given] * (given is not None)
    )
    for architecture in offered:
        if not isinstance(architecture, Architecture):
            raise TypeError(
                f"Expected an architecture such as GCN(), or a list of them, not {given!r}."
            )
        architecture.layers.check_limit()
    return offered


def _one_or_all(values: list[float]) -> float | list[float]:
    return values[0] if len(set(values)) == 1 else values
