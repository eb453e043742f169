"""The model names that the commands take."""

from dataclasses import dataclass, fields
from typing import Any

from gnn_limits.architecture import Architecture
from gnn_limits.checks import check_choice
from gnn_limits.recipes import FCN, GCN, GATStar, SkipGNN


@dataclass(frozen=True)
class KernelModel:
    recipe: type[Any]
    kind: str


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
MODELS = tuple(KERNELS)


def model_names(names: list[str]) -> list[str]:
    """Checked names without repeats, with the groups among them spelt out."""
    groups = {"all": MODELS, "kernels": tuple(KERNELS)}
    for name in names:
        check_choice("model", name.lower(), (*MODELS, *groups))
    return list(
        dict.fromkeys(m for name in names for m in groups.get(name.lower(), [name.lower()]))
    )


def build(recipe: type[Any], options: dict[str, Any]) -> Architecture:
    """The recipe with those of ``options`` that it has."""
    known = {field.name for field in fields(recipe)}
    return recipe(**{name: value for name, value in options.items() if name in known})


def paper_variances(classes: int) -> dict[str, Any]:
    """The paper keeps every variance at its default, but for a bias in regression."""
    return {"bias_var": 0.0 if classes else 0.1}
