"""A Gaussian process on the nodes of a graph, with an architecture's limit as its prior."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from gnn_limits import memory
from gnn_limits.architecture import Architecture
from gnn_limits.checks import check_choice, check_count
from gnn_limits.description import describe, rebuild_architecture
from gnn_limits.engine.request import KINDS, check_limit
from gnn_limits.gp import model_file
from gnn_limits.gp.fitted import Fitted, Hyperparameters, Targets
from gnn_limits.gp.fitting import by_marginal_likelihood, by_validation
from gnn_limits.gp.prediction import Calibration, Prediction
from gnn_limits.gp.source import VARIANCES, KernelSource, layer_variances, with_variances
from gnn_limits.graph.graph import Graph, Nodes
from gnn_limits.graph.names import Names
from gnn_limits.graph.splits import Task
from gnn_limits.layers.base import Layer

if TYPE_CHECKING:
    from torch_geometric.data import Data

METHODS = ("marginal_likelihood", "validation")


class NodeGP:
    """Exact GP regression or classification. All algebra is by Cholesky factors in float64.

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
        max_memory: As for ``Architecture.kernels``.
    """

    def __init__(
        self,
        architecture: Architecture,
        kind: str = "nngp",
        *,
        method: str = "marginal_likelihood",
        learn: Sequence[str] = VARIANCES,
        unit_diagonal: bool | None = None,
        max_memory: float | str | None = None,
    ) -> None:
        check_limit(architecture.layers)
        check_choice("kind", kind, KINDS)
        check_choice("method", method, METHODS)
        self.learn = (learn,) if isinstance(learn, str) else tuple(learn)
        for name in self.learn:
            check_choice("variance", name, VARIANCES)
        self.architecture, self.kind, self.method = architecture, kind, method
        self.unit_diagonal, self.max_memory = unit_diagonal, max_memory
        self._state: Fitted | None = None
        self.class_names: list[str] = []  # of the columns of probabilities, once it is fitted

    def fit(self, data: Data) -> NodeGP:
        """Fit to ``data.y`` on ``data.train_mask``.

        Labels on ``data.val_mask`` serve the calibration and ``method="validation"``. No other
        label is read.
        """
        graph = Graph.read(data, device="cpu")
        validated = self.method == "validation"
        task = Task.read(data, needs=("train", "val") if validated else ("train",)).without_test()
        count = len(task.train)
        remedy = "Use fewer of them (--train-size)."
        memory.require(80 * count**2, f"An exact GP on {count:,} training nodes", remedy)
        y = task.y[task.train]
        targets = Targets(y[:, 0] if y.ndim > data.y.ndim else y, task.classes)
        layers = self.architecture.layers if validated else self._starting_layers(graph)
        source = KernelSource(layers, graph, self.kind, self.max_memory)
        if validated:
            found = by_validation(source, task, targets.standard, self.unit_diagonal)
        else:
            found = by_marginal_likelihood(
                source, task, targets.standard, self.unit_diagonal, self.learn
            )

        state = Fitted(graph, self.kind, found, task.train, targets, self.max_memory)
        if task.classes:
            val = task.val[(task.y[task.val] >= 0).numpy() & ~np.isin(task.val, task.train)]
            held_out = [state.posterior.leave_one_out(), state.latent(graph, val)]
            scores = targets.restored(torch.cat([mean for mean, _ in held_out]))
            state.calibration = Calibration.fit(scores, torch.cat([y, task.y[val]]))
        self._state, self.class_names = state, Names.of(data).class_names(task.classes)
        return self

    def _starting_layers(self, graph: Graph) -> tuple[Layer, ...]:
        power = graph.features.squared_norms(np.arange(len(graph))).mean().item()
        small = {"bias_var": 0.1 * (power / graph.features.width or 1)}
        starts = {(name, 0.0): small.get(name, 0.1) for name in self.learn}
        return with_variances(self.architecture.layers, starts)

    @property
    def _fitted(self) -> Fitted:
        if self._state is None:
            raise ValueError("This NodeGP is not fitted. Call fit(data) first.")
        return self._state

    @property
    def fitted_values(self) -> dict[str, Any]:
        """The variances, and ``scale``, ``noise`` and ``jitter`` in the targets' squared units.

        Also ``unit_diagonal``, ``log_marginal_likelihood`` and, for classes, ``temperature`` and
        ``exponent``. A value is a list where layers or targets differ.
        """
        state = self._fitted
        found, squares = state.found, state.targets.spread.square()
        values = {
            n: [v[n] for v in map(layer_variances, found.layers) if n in v] for n in VARIANCES
        }
        sizes = {"scale": found.scale, "noise": found.noise, "jitter": state.posterior.jitter}
        values |= {name: (size * squares).tolist() for name, size in sizes.items()}
        stretch = len(state.train) * float(squares.log().sum()) / 2
        return (
            {name: v[0] if len(set(v)) == 1 else v for name, v in values.items() if v}
            | {"unit_diagonal": found.unit_diagonal}
            | {"log_marginal_likelihood": state.posterior.log_likelihood() - stretch}
            | (state.calibration._asdict() if state.calibration else {})
        )

    @property
    def training_nodes(self) -> Tensor:
        """The ids of the nodes that it was fitted to, in the order of ``leave_one_out``."""
        return torch.tensor(self._fitted.train)

    def predict(self, nodes: Nodes = None, data: Data | None = None) -> Prediction:
        """Predict ids or a mask, by default all nodes, of the fitted graph or of ``data``."""
        state = self._fitted
        return state.prediction(*state.latent(*state.locate(nodes, data)))

    def leave_one_out(self) -> Prediction:
        """Each training node from all the others, in closed form, at the fitted values."""
        return self._fitted.prediction(*self._fitted.posterior.leave_one_out())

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
        graph, ids = state.locate(nodes, None)
        memory.require(40 * len(ids) ** 2, f"A joint draw on {len(ids):,} nodes", "Pass fewer.")
        mean, (covariance, raw) = torch.zeros(len(ids), 1), state.prior(ids)
        if not prior:
            mean, covariance = state.posterior.condition(state.cross(graph, ids, raw), covariance)
        spectrum, basis = torch.linalg.eigh(covariance)  # unlike Cholesky, it needs no jitter
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        shape = count, len(ids), len(state.targets.spread)
        white = torch.randn(shape, generator=generator, dtype=torch.float64)
        draws = mean + (basis * spectrum.clamp_min(0).sqrt()) @ white
        return state.targets.restored(draws)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted values and the training labels. The graph is not stored."""
        state = self._fitted
        options = {key: getattr(self, key) for key in ("kind", "method", "learn", "unit_diagonal")}
        header = {
            "options": describe(options | {"architecture": self.architecture}),
            "hyperparameters": vars(state.found)
            | {"layers": list(map(layer_variances, state.found.layers))},
            "classes": state.targets.classes,
            "class_names": self.class_names,
            "calibration": state.calibration,
            "graph": model_file.fingerprint(state.graph),
        }
        model_file.write_model(Path(path), header, state.train, state.targets.y.numpy())

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        data: Data,
        *,
        architecture: Architecture | None = None,
        max_memory: float | str | None = None,
    ) -> NodeGP:
        """Open a saved model on the graph that it was fitted on, which needs no labels.

        ``architecture`` is needed only if it holds code of your own, which is never stored.
        """
        header, train, y = model_file.read_model(Path(path))
        graph = Graph.read(data, device="cpu")
        if model_file.fingerprint(graph) != header["graph"]:
            raise ValueError(
                f"{path} was fitted on another graph: the features or the edges differ. Load it "
                "with that graph. To predict on a new one, then call predict(nodes, data=new)."
            )
        stored = header["options"].pop("architecture")
        if architecture is not None and describe(architecture) != stored:
            raise ValueError(
                f"{path} was fitted with another architecture: {stored}. Pass that one."
            )
        gp = cls(
            architecture or rebuild_architecture(stored), max_memory=max_memory, **header["options"]
        )
        found = header["hyperparameters"]
        pairs = zip(gp.architecture.layers, found["layers"], strict=True)
        found["layers"] = tuple(replace(layer, **v) if v else layer for layer, v in pairs)  # type: ignore[type-var]
        targets = Targets(torch.from_numpy(y), header["classes"])
        gp.class_names = header.get("class_names", list(map(str, range(header["classes"]))))
        gp._state = Fitted(
            graph,
            gp.kind,
            Hyperparameters(**found),
            train,
            targets,
            max_memory,
            header["calibration"] and Calibration(*header["calibration"]),
        )
        return gp
