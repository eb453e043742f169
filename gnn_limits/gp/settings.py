"""What a user sets before a GP is fitted, and the prior that follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, NamedTuple

import torch

from gnn_limits.engine.limit import KINDS, LimitKernel
from gnn_limits.engine.pair_kernel import PairKernel
from gnn_limits.gp.tuning.selection import LIKELIHOOD, SCORE
from gnn_limits.graph.graph import checked_device
from gnn_limits.graph.graph_set import POOLINGS
from gnn_limits.graph.pair_set import PairSet
from gnn_limits.graph.pyg import TYPES
from gnn_limits.layers.sequence import VARIANCES
from gnn_limits.models.architecture import Architecture
from gnn_limits.models.calling import refuse_a_bare_model
from gnn_limits.models.recipes import FCN
from gnn_limits.runtime.checks import check_choice, check_count, check_level


class Prior(NamedTuple):
    """Which kernel a GP has. ``architecture`` is ``None`` until one has been learnt or chosen."""

    architecture: Any
    kind: str
    unit_features: bool = False

    def in_words(self, unit_diagonal: bool) -> str:
        """Such as "the NTK of GCN(depth=2), raw diagonal"."""
        features = "unit features, " if self.unit_features else ""
        diagonal = "unit diagonal" if unit_diagonal else "raw diagonal"
        return f"the {self.kind.upper()} of {_brief(self.architecture)}, {features}{diagonal}"


def _brief(architecture: Any) -> str:
    """A recipe with its depth and the arguments that differ from their defaults."""
    if not is_dataclass(architecture):
        return repr(architecture)
    values = ((f.name, getattr(architecture, f.name), f.default) for f in fields(architecture))
    shown = (f"{name}={v!r}" for name, v, default in values if name == "depth" or v != default)
    return f"{type(architecture).__name__}({', '.join(shown)})"


@dataclass(frozen=True)
class Settings:
    """The arguments of the estimators: checked, and kept exactly as they were given."""

    architecture: Architecture | Sequence[Architecture] | None = None
    kind: str | None = None
    method: str | None = None
    learn: Sequence[str] = VARIANCES
    unit_diagonal: bool | None = None
    unit_features: bool | None = None
    inducing: int | str | None = None
    log_target: bool | None = None
    max_memory: float | str | None = None
    dtype: torch.dtype = torch.float64
    device: torch.device | str = "cpu"
    pooling: str | None = None
    missing: float = 0.1
    edge_type: Any = None
    seed: int = 0

    def __post_init__(self) -> None:
        for architecture in self.offered:
            refuse_a_bare_model(architecture, "A GP")
            if not isinstance(architecture, Architecture):
                raise TypeError(
                    "Expected an architecture such as GCN(), or a list of them, not "
                    f"{self.architecture!r}."
                )
            architecture.layers.check_limit()
        if self.learns_prior and self.unit_diagonal:
            raise ValueError("The default prior scales its own parts. Leave out unit_diagonal.")
        if self.learns_prior and self.pooling:
            raise ValueError("The default prior learns how to pool. Leave out pooling.")
        check_choice("kind", self.prior.kind, KINDS)
        check_choice("method", self.criterion, (LIKELIHOOD, SCORE))
        check_choice("pooling", self.pooling or "sum", POOLINGS)
        if self.inducing not in (None, "auto", "iterative", "exact"):
            check_count("inducing, unless it is 'auto', 'iterative' or 'exact',", self.inducing)
        for name in self.learnt_variances:
            check_choice("variance", name, VARIANCES)
        check_level("missing", self.missing, usual=0.1)
        check_count("seed", self.seed, minimum=0)
        checked_device(self.device)

    @property
    def learns_prior(self) -> bool:
        return self.architecture is None

    @property
    def offered(self) -> list[Any]:
        """The architectures that were given: none, one, or those to choose from."""
        is_list = isinstance(given := self.architecture, list | tuple) and given
        return list(given) if is_list else [given] * (not self.learns_prior)  # type: ignore[arg-type]

    @property
    def prior(self) -> Prior:
        """The prior, as far as it is known before any label is seen."""
        architecture = self.architecture if isinstance(self.architecture, Architecture) else None
        kind = self.kind or ("ntk" if self.learns_prior else "nngp")
        return Prior(architecture, kind, bool(self.unit_features))

    @property
    def criterion(self) -> str:
        """``method``, or its default."""
        return self.method or (SCORE if self.learns_prior else LIKELIHOOD)

    @property
    def learnt_variances(self) -> tuple[str, ...]:
        return (self.learn,) if isinstance(self.learn, str) else tuple(self.learn)

    @property
    def approximation(self) -> int | str:
        """``inducing``, or its default."""
        return self.inducing or ("auto" if self.learns_prior else "exact")

    @property
    def used(self) -> frozenset[str]:
        """What its kernels read of a graph, as ``Graph.read`` takes it."""
        reads = (each.layers.reads for each in self.offered)
        return TYPES if self.learns_prior else frozenset().union(*reads)

    def kernel(self, prior: Prior, graph: Any) -> LimitKernel:
        """The prior's kernel. An FCN, which costs about as much, stands in for unknown parts."""
        graph = graph.unit_features() if prior.unit_features else graph
        layers = (prior.architecture or FCN()).layers
        kernel = PairKernel if isinstance(graph, PairSet) else LimitKernel
        return kernel(layers, graph, prior.kind, self.max_memory, self.pooling or "sum")
