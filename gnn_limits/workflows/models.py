"""The model names that the commands take, and the paper's settings for each."""

from dataclasses import dataclass, field
from typing import Any

from gnn_limits.gp import search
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
)


@dataclass(frozen=True)
class KernelModel:
    recipe: type[Any]
    kind: str

    def architecture(self, classes: int, options: dict[str, Any]) -> Architecture:
        """The paper keeps every variance at its default, but for a bias in regression."""
        return from_options(self.recipe, {"bias_var": 0.0 if classes else 0.1} | options)


@dataclass(frozen=True)
class NetworkModel:
    """A finite network as Section 4.2 of the paper trains it. ``configs/`` repeats these values."""

    recipe: type[Any]
    options: dict[str, Any] = field(default_factory=dict)
    regression_options: dict[str, Any] = field(default_factory=dict)

    @property
    def has_heads(self) -> bool:
        return self.recipe in (GAT, GATStar)

    def architecture(self, classes: int, options: dict[str, Any]) -> Architecture:
        return from_options(
            self.recipe, self.options | ({} if classes else self.regression_options) | options
        )

    def training(self, classes: int) -> dict[str, Any]:
        """Arguments of ``GNNModule``."""
        common = {
            "parameterization": "standard",
            "dropout": 0.5,
            "weight_decay": 5e-4 * bool(classes),
        }
        if self.recipe is GAT and classes:
            common["input_dropout"] = (
                0.5  # as its authors do; it gains a point on Cora's validation
            )
        if self.has_heads:
            return common | {
                "width": 8,
                "heads": 8,
                "concat": True,
                "lr": 0.005 if classes else 0.01,
            }
        return common | {"width": 32, "batch_norm": not classes, "lr": 0.01 if classes else 0.1}

    def graph_training(self) -> dict[str, Any]:
        """Likewise for a set of graphs, where sums need batch normalisation."""
        sizes = {"width": 8, "heads": 8, "concat": True} if self.has_heads else {"width": 32}
        return sizes | {
            "parameterization": "standard",
            "batch_norm": True,
            "normalize_features": False,
        }


NETWORKS = {
    "fcn": NetworkModel(FCN, regression_options={"activation": "sigmoid"}),
    "gcn": NetworkModel(GCN),
    "skip-gnn": NetworkModel(SkipGNN),
    "gat": NetworkModel(GAT),
    "gat-star": NetworkModel(
        GATStar,
        {"adjacency": "sym", "attention_activation": "sigmoid", "first_layer": "attention"},
        {"adjacency": "row"},  # under "sym" a bias grows with the degree, and cannot fit the mean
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


def model_names(names: list[str]) -> list[str]:
    """Checked names without repeats, with the groups among them spelt out."""
    names = [name.lower() for name in names]
    for name in names:
        check_choice("model", name, (*MODELS, AUTO, *GROUPS))
    return list(dict.fromkeys(model for name in names for model in GROUPS.get(name, [name])))


def gp_arguments(
    model: str, classes: int, options: dict[str, Any], graphs: bool = False
) -> dict[str, Any]:
    """The ``architecture`` and ``kind`` of the ``NodeGP`` for a kernel's name, or for ``auto``."""
    if model == AUTO:
        return {"architecture": search.architectures(classes, options, graphs) if options else None}
    return {
        "architecture": KERNELS[model].architecture(classes, options),
        "kind": KERNELS[model].kind,
    }
