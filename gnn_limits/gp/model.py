"""A Gaussian process on the nodes of a graph, with an architecture's limit as its prior."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from gnn_limits import memory
from gnn_limits.architecture import Architecture
from gnn_limits.checks import check_choice, check_count
from gnn_limits.description import describe, rebuild_architecture
from gnn_limits.engine.nystrom import is_layerwise
from gnn_limits.engine.request import KINDS, check_limit
from gnn_limits.gp import model_file
from gnn_limits.gp.exact import Exact
from gnn_limits.gp.fitted import Fitted, Hyperparameters, Targets
from gnn_limits.gp.fitting import exact_hyperparameters, starting_layers
from gnn_limits.gp.low_rank import LowRank
from gnn_limits.gp.prediction import Prediction
from gnn_limits.gp.source import VARIANCES, KernelSource, layer_variances
from gnn_limits.graph.graph import Graph, Nodes, checked_device
from gnn_limits.graph.names import Names
from gnn_limits.graph.splits import sample
from gnn_limits.graph.task import Task

if TYPE_CHECKING:
    from torch_geometric.data import Data

METHODS = ("marginal_likelihood", "validation")


class NodeGP:
    """GP regression or classification, which is exact unless it is given ``inducing``.

    Targets are centred and scaled inside, and results come back in their own units. Classes are
    regressed as one-hot targets, and turned into probabilities on held-out nodes.

    Args:
        architecture: Its limit is the prior, and its variances are where fitting starts.
        kind: ``"nngp"`` or ``"ntk"``. ``TrainingDynamics`` has the NTK's other reading, as an
            ensemble of trained networks.
        method: ``"marginal_likelihood"`` fits the variances, the scale and the noise to the
            training nodes. ``"validation"`` keeps the variances and picks the ridge from a grid.
        learn: The variances that marginal likelihood may change. A 0 starts at a small value.
        unit_diagonal: Whether to scale the kernel to variance 1 at every node. By default
            ``method`` chooses.
        unit_features: Scale each node's features to a mean square of 1 first.
        inducing: Approximate the kernel by Nyström's method from this many training nodes, a
            seeded sample. The cost is then linear in the labels, and no variance is learnt.
        max_memory: As for ``Architecture.kernels``.
        dtype: That of the kernels. ``torch.float32`` halves their time and memory.
        device: Where the kernels are computed. Results are on the CPU.
    """

    def __init__(
        self,
        architecture: Architecture,
        kind: str = "nngp",
        *,
        method: str = "marginal_likelihood",
        learn: Sequence[str] = VARIANCES,
        unit_diagonal: bool | None = None,
        unit_features: bool = False,
        inducing: int | None = None,
        max_memory: float | str | None = None,
        dtype: torch.dtype = torch.float64,
        device: torch.device | str = "cpu",
    ) -> None:
        if inducing is not None:
            check_count("inducing", inducing)
        self.inducing, self.dtype, self.device = inducing, dtype, checked_device(device)
        check_limit(architecture.layers)
        check_choice("kind", kind, KINDS)
        check_choice("method", method, METHODS)
        self.learn = (learn,) if isinstance(learn, str) else tuple(learn)
        for name in self.learn:
            check_choice("variance", name, VARIANCES)
        self.architecture, self.kind, self.method = architecture, kind, method
        self.unit_diagonal, self.max_memory = unit_diagonal, max_memory
        self.unit_features = unit_features
        self._state: Fitted | None = None
        self.class_names: list[str] = []  # of the columns of probabilities, once it is fitted

    def fit(self, data: Data) -> NodeGP:
        """Fit to ``data.y`` on ``data.train_mask``.

        Labels on ``data.val_mask`` serve the calibration and ``method="validation"``. No other
        label is read.
        """
        graph = self._scaled(given := Graph.read(data, self.dtype, self.device))
        validated = self.method == "validation"
        task = Task.read(data, needs=("train", "val") if validated else ("train",)).without_test()
        y = task.y[task.train]
        targets = Targets(y[:, 0] if y.ndim > data.y.ndim else y, task.classes)
        state: Fitted
        if self.inducing is None:
            layers = self.architecture.layers
            layers = layers if validated else starting_layers(layers, graph, self.learn)
            source = KernelSource(layers, graph, self.kind, self.max_memory, pinned=True)
            learn = None if validated else self.learn
            found = exact_hyperparameters(source, task, targets.standard, self.unit_diagonal, learn)
            state = Exact(graph, self.kind, found, task.train, targets, self.max_memory)
        else:
            found = Hyperparameters(self.architecture.layers, False, 1.0, 1.0)
            low_rank = (
                sample(np.unique(task.train), self.inducing),
                is_layerwise(found.layers, len(graph)),
            )
            state = LowRank(
                graph, self.kind, found, task.train, targets, self.max_memory, *low_rank
            )
            state.tune(task, self.unit_diagonal, validated)
        if task.classes:
            state.calibrate(task)
        self._state, self._given = state, given
        self.class_names = Names.of(data).class_names(task.classes)
        return self

    def _scaled(self, graph: Graph) -> Graph:
        return graph.unit_features() if self.unit_features else graph

    @property
    def _fitted(self) -> Fitted:
        if self._state is None:
            raise ValueError("This NodeGP is not fitted. Call fit(data) first.")
        return self._state

    @property
    def fitted_values(self) -> dict[str, Any]:
        """The variances, and ``scale``, ``noise`` and ``jitter`` in the targets' squared units.

        Also ``unit_diagonal``, ``log_marginal_likelihood`` and, for classes, ``temperature`` and
        ``exponent``. A value is a list where layers or targets differ. An approximation adds
        ``inducing``, and its ``kernel_error`` and ``missed_variance`` on exact sampled entries.
        """
        state = self._fitted
        found, squares = state.found, state.targets.spread.square()
        values = {
            n: [v[n] for v in map(layer_variances, found.layers) if n in v] for n in VARIANCES
        }
        sizes = {"scale": found.scale, "noise": found.noise, "jitter": state.jitter}
        values |= {name: (size * squares).tolist() for name, size in sizes.items()}
        stretch = len(state.train) * float(squares.log().sum()) / 2
        return (
            {name: v[0] if len(set(v)) == 1 else v for name, v in values.items() if v}
            | {"unit_diagonal": found.unit_diagonal}
            | {"log_marginal_likelihood": state.log_likelihood() - stretch}
            | (state.calibration._asdict() if state.calibration else {})
            | (
                {"inducing": len(state.inducing)} | state.errors
                if isinstance(state, LowRank)
                else {}
            )
        )

    @property
    def training_nodes(self) -> Tensor:
        """The ids of the nodes that it was fitted to, in the order of ``leave_one_out``."""
        return torch.tensor(self._fitted.train)

    def predict(
        self, nodes: Nodes = None, data: Data | None = None, *, variance: bool = True
    ) -> Prediction:
        """Predict ids or a mask, by default all nodes, of the fitted graph or of ``data``.

        Without ``variance``, a large graph takes a fraction of the time. Classes still get their
        probabilities.
        """
        state = self._fitted
        other = None if data is None else self._scaled(Graph.read(data, self.dtype, self.device))
        where = state.locate(nodes, other)
        return state.prediction(*(state.latent(*where) if variance else [state.mean(*where)]))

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
        _, ids = state.locate(nodes, None)
        memory.require(40 * len(ids) ** 2, f"A joint draw on {len(ids):,} nodes", "Pass fewer.")
        mean, covariance = state.joint(ids, prior)
        spectrum, basis = torch.linalg.eigh(covariance)  # unlike Cholesky, it needs no jitter
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        shape = count, len(ids), len(state.targets.spread)
        white = torch.randn(shape, generator=generator, dtype=torch.float64)
        draws = mean + (basis * spectrum.clamp_min(0).sqrt()) @ white
        return state.targets.restored(draws)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted values and the training labels. The graph is not stored."""
        keys = (
            "architecture",
            "kind",
            "method",
            "learn",
            "unit_diagonal",
            "unit_features",
            "inducing",
        )
        options = describe({key: getattr(self, key) for key in keys})
        model_file.write_model(Path(path), self._fitted, self._given, options, self.class_names)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        data: Data,
        *,
        architecture: Architecture | None = None,
        max_memory: float | str | None = None,
        device: torch.device | str = "cpu",
    ) -> NodeGP:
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
        gp._state = stored.fitted(gp._scaled(graph), architecture.layers, max_memory)
        gp._given = graph
        gp.class_names = stored.header["class_names"]
        return gp
