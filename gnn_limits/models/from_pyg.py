"""The architecture of a user's PyG model."""

import hashlib
import warnings
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from gnn_limits.graph.pyg import check_is_data
from gnn_limits.layers.base import Layer
from gnn_limits.layers.deferred import Lazy, Sampled
from gnn_limits.layers.sequence import LayerSequence
from gnn_limits.models.architecture import Architecture
from gnn_limits.models.calling import stand_in_for
from gnn_limits.models.description import describe
from gnn_limits.models.initialisation import Laws
from gnn_limits.models.probes import WRONG_INPUT, Probe, probe_for
from gnn_limits.models.refusals import Refusal
from gnn_limits.models.sampling.own_width import redrawn
from gnn_limits.models.sampling.sampler import ChannelSampler
from gnn_limits.models.tracing.exact import exact_layers
from gnn_limits.runtime.checks import check_count, check_number

_TRIED_FEATURES = 16  # of the graph on which a lazy model is checked


def from_pyg(
    model: nn.Module,
    data: Data | None = None,
    *,
    tolerance: float = 0.03,
    seed: int = 0,
    batch_statistics: bool = True,
    sample: bool = False,
) -> Architecture:
    """The architecture whose kernels are those of ``model``, as it starts and at its own widths.

    The kernels are exact if every step of ``forward`` has a rule, as dense maps, fixed filters,
    activations, ``LayerNorm`` and sums do. Otherwise they are sampled, and carry their standard
    errors. A step that is not known to be sampled rightly is refused by name. The model itself is
    left as it is. If it pools, its kernels are those of ``graph_kernels``.

    The NTK is that of the model's own parameters, so it depends on the widths. The mean empirical
    NTK nears it as ``1 / √width``. Whether it stays put in training, a ``sweep`` tells.

    Args:
        model: A new module whose ``forward`` takes ``(x, edge_index)``, ``x`` or a ``Data``.
        data: A graph that it runs on. It is needed only if the shapes of its inputs cannot be
            found from its parameters.
        tolerance: The relative error allowed to sampled kernels: three standard errors.
        seed: Seeds the sampling. The global random state is left alone.
        batch_statistics: Whether batch normalisation uses the statistics of the whole graph, as
            in training, or else the running ones of a new model, as in evaluation.
        sample: Whether to sample even if there are exact rules. Those take the first layer's
            weights as Gaussian, where samples have the model's own, which are mostly uniform.

    Example:
        >>> from torch_geometric.nn import GraphSAGE
        >>> model = GraphSAGE(34, 512, num_layers=2, out_channels=4)
        >>> limit = gl.from_pyg(model).kernels(data).ntk
        >>> bool((gl.empirical_ntk(model, data) - limit).norm() < 0.2 * limit.norm())
        True
        >>> sampled = gl.from_pyg(GraphSAGE(34, 512, 2, 4, aggr="max")).kernels(data)
        >>> bool(sampled.ntk_stderr.norm() < 0.01 * sampled.ntk.norm())
        True
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"from_pyg takes a torch module, not {model!r}. Build the model first.")
    if not list(model.parameters()):
        raise ValueError(f"{type(model).__name__} has no parameters. Pass a model with weights.")
    check_number("tolerance", tolerance, positive=True)
    check_count("seed", seed, minimum=0)
    if data is not None:
        check_is_data(data)
    with torch.inference_mode(False):
        reader = _Reader(stand_in_for(model), float(tolerance), int(seed), batch_statistics, sample)
    if data is not None or not reader.is_lazy:
        return Architecture(reader.layers(data))
    tried = LayerSequence(reader.for_features(_TRIED_FEATURES))
    lazy = Lazy(type(model).__name__, _digest(describe(tried)), tried.reads, reader.for_features)
    return Architecture([lazy])


@dataclass(eq=False)
class _Reader:
    """A copy of a model, and the options of ``from_pyg``."""

    model: nn.Module
    tolerance: float
    seed: int
    batch_statistics: bool
    sample: bool
    _by_features: dict[int, list[Layer]] = field(default_factory=dict, init=False)

    @property
    def is_lazy(self) -> bool:
        return any(map(nn.parameter.is_lazy, self.model.parameters()))

    def for_features(self, features: int) -> list[Layer]:
        """The layers of a lazy model on graphs with so many features."""
        if features not in self._by_features:
            self._by_features[features] = self.layers(Probe(features).data())
        return self._by_features[features]

    @torch.inference_mode(False)
    def layers(self, example: Data | None) -> list[Layer]:
        model = self._with_sizes(example) if self.is_lazy else self.model
        probe, laws = probe_for(model, example), Laws(model)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            warnings.filterwarnings("ignore", "The graph's edge weights|data.edge_(attr|type)")
            layers: list[Layer] = []
            because = "It was asked for."
            try:
                if not self.sample:
                    layers = exact_layers(model, laws, probe, self.batch_statistics)
            except Refusal as without_rule:
                because = str(without_rule)
                caught.clear()
            layers = layers or [self._sampled(model, probe, because)]
        for message in {str(each.message): each.message for each in caught}.values():
            warnings.warn(message, stacklevel=1)
        return layers

    def _with_sizes(self, example: Data | None) -> nn.Module:
        assert example is not None
        try:
            Probe.like(example).outputs(model := stand_in_for(self.model))
        except WRONG_INPUT as error:
            raise ValueError(
                f"The model has lazy sizes, and fails on a small graph ({error!r}). Call it once "
                "on your graph first."
            ) from error
        unused = [name for name, p in model.named_parameters() if nn.parameter.is_lazy(p)]
        if unused:
            raise ValueError(f"{unused[0]} has a lazy size, and is never used. Remove that layer.")
        return model

    def _sampled(self, model: nn.Module, probe: Probe, because: str) -> Sampled:
        name, stand_in = type(model).__name__, stand_in_for(model, self.batch_statistics).float()
        try:
            sampler = ChannelSampler(stand_in, Laws(model), probe, self.tolerance, self.seed)
        except Refusal as refusal:
            raise ValueError(
                f"{name}: {refusal} Estimate the kernels from finite networks, with "
                "monte_carlo_kernels(lambda width: YourModel(...), data)."
            ) from None
        if sampler.stays_random:
            warnings.warn(
                f"The kernels of {name} stay random at any width, and these are their means. "
                "Their spread tells how far one network lies from them.",
                stacklevel=1,
            )
        return Sampled(name, _fingerprint(sampler), probe.used, because, sampler)


def _fingerprint(sampler: ChannelSampler) -> str:
    """The options, and three digits of what a seeded draw of the model returns on its probe."""
    network = redrawn(sampler.model, sampler.laws, torch.Generator().manual_seed(0))
    out: Tensor = sampler.probe.outputs(network)
    laws = [
        (name, law._replace(variance=round(law.variance, 9))) for name, law in sampler.laws.items()
    ]
    digits = [f"{size:.3g}" for size in (out.norm(), out.diff(dim=0).norm())]
    return _digest((laws, digits, sampler.tolerance, sampler.seed))


def _digest(description: object) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()[:16]
