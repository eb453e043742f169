"""What a fitted GP can be asked."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp import search, suggestions
from gnn_limits.gp.explanation import Explanation, explanation
from gnn_limits.gp.fitted import Fitted
from gnn_limits.gp.fitted_values import fitted_values
from gnn_limits.gp.logarithms import Logarithm
from gnn_limits.gp.prediction import LogPrediction, Prediction
from gnn_limits.gp.prior.learning import at_equal_shares, in_words, learnt_parts
from gnn_limits.gp.suggestions import Belief
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.graph.roles import Roles
from gnn_limits.layers.sums import summands
from gnn_limits.models.architecture import Architecture, Sum, summand_names
from gnn_limits.models.recipes import FCN
from gnn_limits.runtime import memory
from gnn_limits.runtime.checks import check_count
from gnn_limits.schema.matching import as_another_graph
from gnn_limits.schema.schema import NamedNodes, Names


class Located(NamedTuple):
    """What is to be predicted: its ``ids`` in the fitted ``kernel``, and its graph's ``names``."""

    kernel: LimitKernel
    ids: np.ndarray
    names: Names


class Posterior:
    """The half of ``NodeGP`` that answers questions. ``NodeGP`` sets its attributes."""

    architecture: Any  # an Architecture, but None until fit has learnt or chosen one
    kind: str
    unit_features: bool
    max_memory: float | str | None
    dtype: torch.dtype
    device: torch.device
    pooling: str = "sum"  # of a set's graphs
    _unit = "node"
    _offers_types: bool  # whether a fit could make use of the edges' types
    _graph: Any  # the user's Graph or GraphSet, unscaled
    _roles: Roles
    _state: Fitted | None = None
    _logarithm: Logarithm | None = None

    @property
    def _reads_types(self) -> bool:
        if self._state is None:
            return self._offers_types
        return self._state.kernel.node_graph.topology.typed is not None

    @torch.no_grad()
    def _read(self, data: Data, typed: bool) -> Graph | GraphSet:
        return Graph.read(data, self.dtype, self.device, typed)

    def _kernel(
        self, graph: Graph | GraphSet, architecture: Architecture | None = None
    ) -> LimitKernel:
        """The kernel of ``architecture``, by default this GP's, before any fitting."""
        graph = graph.unit_features() if self.unit_features else graph
        layers = (architecture or self.architecture).layers
        return LimitKernel(layers, graph, self.kind, self.max_memory, self.pooling)

    def _check_fitted(self) -> Fitted:
        if self._state is None:
            raise ValueError(f"This {type(self).__name__} is not fitted. Call fit(data) first.")
        return self._state

    @property
    def _fitted(self) -> Fitted:
        return self._check_fitted()

    @property
    def fitted_values(self) -> dict[str, Any]:
        """The variances, and ``scale``, ``noise`` and ``jitter`` in the targets' squared units.

        Also ``unit_diagonal``, ``log_marginal_likelihood``, and what calibrates it: for classes
        ``temperature``, ``exponent`` and ``rate_power``, and else ``tail_degrees`` and
        ``tail_scale``. A value is a list where layers or targets differ. A sum adds ``weights``,
        and has those and its variances by the name of the summand. An approximation adds
        ``inducing``, and its ``kernel_error`` and ``missed_variance`` on exact sampled entries.
        """
        return fitted_values(self._fitted, self.architecture)

    @property
    def summary(self) -> str:
        """The prior in words. For the default prior, that is the shares of what it draws on."""
        values = self._fitted.values
        if (parts := learnt_parts(self.architecture)) and not values.weights:
            return in_words(parts)
        return str(
            search.Model(self.architecture, self.kind, self.unit_features, values.unit_diagonal)
        )

    @property
    def training_nodes(self) -> Tensor:
        """The ids of the nodes that it was fitted to, in the order of ``leave_one_out``."""
        return torch.tensor(self._fitted.train)

    @property
    def _training_labels(self) -> Tensor:
        """Those of ``training_nodes``, in the target's own units."""
        y = self._fitted.targets.y
        return self._logarithm.back(y) if self._logarithm else y

    @property
    def names(self) -> Names:
        """As ``data.names`` of the graph that it was fitted on, or last updated with."""
        self._check_fitted()
        return self._roles.names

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
        return self._predicted(self._located(nodes, data), variance)

    def _located(self, nodes: NamedNodes, data: Data | None) -> Located:
        """Those of ``data`` follow the fitted ones in one graph."""
        kernel = self._fitted.kernel
        if data is None:
            return Located(kernel, self.names.rows_of(nodes), self.names)
        data = as_another_graph(self.names, data)
        both = self._kernel(self._graph.beside(self._read(data, self._reads_types))).graph
        ids = len(self._graph) + (names := Names.of(data)).rows_of(nodes)
        return Located(replace(kernel, graph=both), ids, names)

    def _predicted(self, located: Located, variance: bool) -> Prediction:
        if variance or self._logarithm:  # a log-normal's mean depends on its variance
            return self._prediction(*self._fitted.latent(located.kernel, located.ids))
        return self._prediction(self._fitted.mean(located.kernel, located.ids))

    def _prediction(self, mean: Tensor, variance: Tensor | None = None) -> Prediction:
        prediction = self._fitted.prediction(mean, variance)
        return LogPrediction.of(prediction, self._logarithm) if self._logarithm else prediction

    def leave_one_out(self) -> Prediction:
        """Each training node from all the others, in closed form, at the fitted values."""
        return self._prediction(*self._fitted.leave_one_out(slice(None)))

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
        state = self._fitted
        ids = self.names.rows_of(nodes)
        size = 6 * torch.float64.itemsize * len(ids) ** 2  # two covariances, and eigenvectors
        memory.require(size, f"A joint draw on {len(ids):,} nodes", "Pass fewer.")
        joint = state.joint(ids)
        mean, covariance = (0, joint.prior) if prior else (joint.mean, joint.posterior)
        spectrum, basis = torch.linalg.eigh(covariance)  # unlike Cholesky, it needs no jitter
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        shape = count, len(ids), len(state.targets.spread)
        white = torch.randn(shape, generator=generator, dtype=torch.float64)
        draws = mean + (basis * spectrum.clamp_min(0).sqrt()) @ white
        draws = state.targets.shaped(state.targets.restored(draws))
        return self._logarithm.back(draws) if self._logarithm else draws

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
        suggestions.check_batch("count", count)
        if (data is None) == (self._state is None):
            raise ValueError(
                "Pass data= for a GP that is not fitted, and only then. A fitted one takes in "
                "another state of its graph with update(data)."
            )
        roles = self._roles if data is None else Roles.of(data)
        offered = (
            suggestions.unlabelled(roles) if candidates is None else roles.names.rows_of(candidates)
        )
        offered = np.unique(offered[~roles.train[offered]])
        if len(offered) < count:
            left = f"only {len(offered):,}" if len(offered) else "no"
            warnings.warn(
                f"There are {left} {self._unit}s without a label to suggest.", stacklevel=2
            )
        if not len(offered):
            return torch.from_numpy(offered)
        graph = self._graph if data is None else self._read(data, self._reads_types)
        if data is None and len(self._fitted.train) >= suggestions.FEW_LABELS:
            belief_on = partial(Belief.of_fit, self._fitted)
        else:
            own = None if learnt_parts(self.architecture) else self.architecture
            prior = partial(at_equal_shares, self._kernel(graph, FCN()), own)
            belief_on = partial(Belief.of_prior, prior, np.flatnonzero(roles.train))
        chosen = suggestions.most_informative(graph, belief_on, offered, count)
        return torch.from_numpy(chosen)

    def suspects(self, count: int) -> Tensor:
        """The rows of the ``count`` training nodes whose labels look most wrong, the worst first.

        Each label is set against its prediction from all the others, by ``Prediction.doubts``.
        """
        check_count("count", count)
        doubts = self.leave_one_out().doubts(self._training_labels)
        worst = doubts.reshape(len(doubts), -1).amax(1)  # of a node's targets
        return self.training_nodes[worst.argsort(descending=True, stable=True)[:count]]

    def explain(self, node: int | str) -> Explanation:
        """The shares of the labelled nodes, and of the prior's parts, in one node's prediction.

        ``node`` is its row in ``data.x``, or as text its id in your table. As in ``predict``, a
        training node draws on its own label too.
        """
        state, rows = self._fitted, self.names.rows_of(node)
        if len(rows) != 1:
            raise ValueError(
                f"explain takes one {self._unit}, not {len(rows):,}. Call it for each."
            )
        count = len(summands(state.kernel.layers))
        is_sum = count > 1 or isinstance(self.architecture, Sum)
        whole = [type(self.architecture).__name__]
        parts = summand_names(self.architecture, count) if is_sum else whole
        what = "the predicted logarithm" if self._logarithm else "the prediction"
        return explanation(state, int(rows[0]), parts, self.names, what)
