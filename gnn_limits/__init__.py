"""Infinitely wide graph neural networks: exact kernels, and the finite networks behind them.

Names load on first use, so that importing the package costs neither torch, Lightning nor GPyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gnn_limits import forks  # noqa: F401

if TYPE_CHECKING:
    from gnn_limits import analysis, callbacks, layers
    from gnn_limits.architecture import Architecture
    from gnn_limits.cluster import scheduler
    from gnn_limits.experiments.sweep.function import sweep
    from gnn_limits.gp.graph_model import GraphGP
    from gnn_limits.gp.kernel import GraphKernel, NodeKernel
    from gnn_limits.gp.model import NodeGP
    from gnn_limits.gp.transformer import GraphKernelTransformer
    from gnn_limits.graph.datasets import load_dataset
    from gnn_limits.graph.sparsify import EffectiveResistance
    from gnn_limits.reader.read import read_graph
    from gnn_limits.reader.read_set import read_graphs
    from gnn_limits.recipes import APPNP, FCN, GAT, GCN, GIN, GATStar, GraphSAGE, ResGCN, SkipGNN
    from gnn_limits.tracing.from_pyg import from_pyg
    from gnn_limits.training.data_module import GraphDataModule
    from gnn_limits.training.dynamics import TrainingDynamics
    from gnn_limits.training.empirical import empirical_ntk, monte_carlo_kernels
    from gnn_limits.training.module import GNNModule

__all__ = [
    "APPNP",
    "FCN",
    "GAT",
    "GCN",
    "GIN",
    "Architecture",
    "EffectiveResistance",
    "GATStar",
    "GNNModule",
    "GraphDataModule",
    "GraphGP",
    "GraphKernel",
    "GraphKernelTransformer",
    "GraphSAGE",
    "NodeGP",
    "NodeKernel",
    "ResGCN",
    "SkipGNN",
    "TrainingDynamics",
    "analysis",
    "callbacks",
    "empirical_ntk",
    "from_pyg",
    "layers",
    "load_dataset",
    "monte_carlo_kernels",
    "read_graph",
    "read_graphs",
    "scheduler",
    "sweep",
]

_HOMES = {
    "architecture": ["Architecture"],
    "cluster": ["scheduler"],
    "experiments.sweep.function": ["sweep"],
    "gp.graph_model": ["GraphGP"],
    "gp.kernel": ["GraphKernel", "NodeKernel"],
    "gp.transformer": ["GraphKernelTransformer"],
    "gp.model": ["NodeGP"],
    "graph.datasets": ["load_dataset"],
    "graph.sparsify": ["EffectiveResistance"],
    "reader.read": ["read_graph"],
    "reader.read_set": ["read_graphs"],
    "recipes": ["APPNP", "FCN", "GAT", "GCN", "GIN", "GATStar", "GraphSAGE", "ResGCN", "SkipGNN"],
    "tracing.from_pyg": ["from_pyg"],
    "training.data_module": ["GraphDataModule"],
    "training.dynamics": ["TrainingDynamics"],
    "training.empirical": ["empirical_ntk", "monte_carlo_kernels"],
    "training.module": ["GNNModule"],
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
