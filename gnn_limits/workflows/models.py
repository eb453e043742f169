"""The model names that the commands take, and the paper's settings for each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gnn_limits.models.architecture import Architecture
from gnn_limits.models.recipes import (
    APPNP,
    FCN,
    GAT,
    GCN,
    GIN,
    GATStar,
    GraphSAGE,
    ResGCN,
    SkipGNN,
    from_options,
)
from gnn_limits.runtime.checks import check_choice

EPOCHS, GRAPH_EPOCHS = 300, 50
AUTO = "auto"
TRAINING_OPTIONS = (
    *("width", "parameterization", "heads", "concat", "dropout", "input_dropout", "batch_norm"),
    *("bias", "loss", "optimizer", "lr", "weight_decay", "optimizer_args", "normalize_features"),
    "output_heads",
)
_KERNEL_OPTIONS = {"regression": {"bias_var": 0.1}}  # all other variances keep their defaults
# By task and recipe, where None stands for any other. GAT's authors drop input features too.
_TRAINING: dict[tuple[str, Any], dict[str, Any]] = {
    ("classification", None): {"lr": 0.01, "weight_decay": 5e-4, "batch_norm": False},
    ("classification", GATStar): {"lr": 0.005, "weight_decay": 5e-4},
    ("classification", GAT): {"lr": 0.005, "weight_decay": 5e-4, "input_dropout": 0.5},
    ("regression", None): {"lr": 0.1, "weight_decay": 0.0, "batch_norm": True},
    ("regression", GATStar): {"lr": 0.01, "weight_decay": 0.0},
    ("regression", GAT): {"lr": 0.01, "weight_decay": 0.0},
}


@dataclass(frozen=True)
class KernelModel:
    recipe: type[Any]
    kind: str

    def architecture(self, task: str, options: dict[str, Any]) -> Architecture:
        return from_options(self.recipe, _KERNEL_OPTIONS.get(task, {}) | options)


@dataclass(frozen=True)
class NetworkModel:
    """A finite network as Section 4.2 of the paper trains it. ``configs/`` repeats these values."""

    recipe: type[Any]
    options: dict[str, Any] = field(default_factory=dict)
    options_by_task: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def _sizes(self) -> dict[str, Any]:
        has_heads = self.recipe in (GAT, GATStar)
        sizes = {"width": 8, "heads": 8, "concat": True} if has_heads else {"width": 32}
        return sizes | {"parameterization": "standard"}

    def architecture(self, task: str, options: dict[str, Any]) -> Architecture:
        return from_options(
            self.recipe, self.options | self.options_by_task.get(task, {}) | options
        )

    def training(self, task: str) -> dict[str, Any]:
        """The arguments of ``GNNModule`` for a graph's nodes."""
        own = _TRAINING.get((task, self.recipe)) or _TRAINING.get((task, None), {})
        return self._sizes | {"dropout": 0.5} | own

    def graph_training(self) -> dict[str, Any]:
        """The arguments for a set of graphs, where sums need batch normalisation."""
        return self._sizes | {"batch_norm": True, "normalize_features": False}


NETWORKS = {
    "fcn": NetworkModel(FCN, options_by_task={"regression": {"activation": "sigmoid"}}),
    "gcn": NetworkModel(GCN),
    "skip-gnn": NetworkModel(SkipGNN),
    "gat": NetworkModel(GAT),
    "gat-star": NetworkModel(
        GATStar,
        {"adjacency": "sym", "attention_activation": "sigmoid", "first_layer": "attention"},
        {"regression": {"adjacency": "row"}},  # under "sym" a bias cannot fit the mean
    ),
}
KERNELS = {
    "nngp": KernelModel(FCN, "nngp"),
    "ntk": KernelModel(FCN, "ntk"),
    "gnngp": KernelModel(GCN, "nngp"),
    "gntk": KernelModel(GCN, "ntk"),
    "sgnngp": KernelModel(SkipGNN, "nngp"),
    "sgntk": KernelModel(SkipGNN, "ntk"),
    "gat-star-gp": KernelModel(GATStar, "nngp"),
    "gat-star-ntk": KernelModel(GATStar, "ntk"),
}
GROUPS = {"networks": list(NETWORKS), "kernels": list(KERNELS), "all": [*NETWORKS, *KERNELS]}
_BEYOND_THE_PAPER = {"gin": GIN, "sage": GraphSAGE, "appnp": APPNP, "res-gcn": ResGCN}
for _name, _recipe in _BEYOND_THE_PAPER.items():
    NETWORKS[_name] = NetworkModel(_recipe)
    KERNELS[f"{_name}-gp"], KERNELS[f"{_name}-ntk"] = (
        KernelModel(_recipe, k) for k in ("nngp", "ntk")
    )
MODELS: dict[str, NetworkModel | KernelModel] = {**NETWORKS, **KERNELS}


def model_names(names: Sequence[str]) -> list[str]:
    """Checked names without repeats, with the groups among them spelt out."""
    names = [name.lower() for name in names]
    for name in names:
        check_choice("model", name, (*MODELS, AUTO, *GROUPS))
    return list(dict.fromkeys(model for name in names for model in GROUPS.get(name, [name])))


def gp_arguments(model: str, task: str, options: dict[str, Any]) -> dict[str, Any]:
    """The ``architecture`` and ``kind`` of the GP for a kernel's name. ``auto`` has neither."""
    if model == AUTO:
        return {}
    return {"architecture": KERNELS[model].architecture(task, options), "kind": KERNELS[model].kind}
