"""Graphs, architectures and slow oracles that several test files use."""

import copy
import os
import random
import subprocess
import sys
import textwrap
from dataclasses import dataclass

import torch
from torch_geometric.data import Data

import gnn_limits as gl
from gnn_limits.cli.main import main
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.graph.graph import Graph
from gnn_limits.layers import (
    Activation,
    Aggregate,
    Attention,
    Composite,
    Dense,
    LayerNorm,
    Parallel,
    Polynomial,
    Readout,
    Sage,
    Scale,
    SkipConcat,
)

VARIANCES = {"weight_var": 1.7, "bias_var": 0.3}  # 1 and 0 would hide mistakes
ATTENTION = VARIANCES | {"attention_var": 0.6}


@dataclass(frozen=True)
class GatedResidual(Composite):
    """A layer as a user would write it: ``(1 - gate) H + gate A σ(H) W``."""

    gate: float = 0.6
    weight_var: float = 1.4

    def expand(self):
        update = [Activation(), Aggregate("row"), Dense(self.weight_var, 0.2), Scale(self.gate)]
        return [Parallel([[Scale(1 - self.gate)], update])]


def random_layers(rng, depth):
    """Any layers in any order, with branches nested up to ``depth``. Most have no limit."""

    def layer():
        adjacency = rng.choice(["sym", "row", "mean", "identity"])
        variances = round(rng.uniform(0.5, 2), 2), rng.choice([0.0, 0.3])
        if depth and rng.random() < 0.35:
            branches = [random_layers(rng, depth - 1) for _ in range(rng.choice([2, 2, 3]))]
            return Parallel(branches, rng.choice(["sum", "sum", "concat"]))
        common = [Dense(*variances), Activation(rng.choice(["relu", "relu", "gelu", "erf"]))]
        rare = [
            Scale(rng.choice([-0.8, 1.3])),
            LayerNorm(0.1),
            Polynomial([0.4, -0.7, 0.5], adjacency),
            Sage(*variances, adjacency),
            SkipConcat(),
            Attention(*variances, 0.8, "row"),
        ]
        return rng.choice([*common * 5, *[Aggregate(adjacency)] * 3, *rare])

    return [layer() for _ in range(rng.randrange(4))]


def random_tree(seed):
    """The first seeded tree that has a limit, an activation, and branches within branches."""
    rng = random.Random(seed)
    while True:
        layers = [Dense(1.3, 0.2), *random_layers(rng, 2), Dense(0.8, 0.1)]
        text, tree = repr(layers), gl.Architecture(layers)
        is_nested = any(repr(layer).count("Parallel") > 1 for layer in layers)
        if is_nested and "Activation" in text and tree.layers.has_limit:
            return tree


def relational(adjacency="mean"):
    """A layer of a relational GCN on three types, each with a variance of its own."""
    by_type = [[Aggregate(adjacency, k), Dense(0.5 + k)] for k in range(3)]
    return Parallel([[Dense(1.2, 0.3)], *by_type])


ARCHITECTURES = {
    "fcn": gl.FCN(depth=3, activation="gelu", **VARIANCES),
    "gcn": gl.GCN(**VARIANCES),
    "gcn-deep": gl.GCN(3, "erf", adjacency="row", bias_position="before", **VARIANCES),
    "gcn-linear": gl.GCN(depth=1, adjacency="laplacian", bias_position="before", **VARIANCES),
    "gcn-tanh": gl.GCN(activation="tanh", adjacency="col", **VARIANCES),
    "skip": gl.SkipGNN(**VARIANCES),
    "gat-star": gl.GATStar(**ATTENTION),
    "gat-star-tied": gl.GATStar(tied_attention=True, **ATTENTION),
    "gat-star-deep": gl.GATStar(first_layer="attention", adjacency="sym", **ATTENTION),
    "gat-star-sigmoid": gl.GATStar(attention_activation="sigmoid", **ATTENTION),
    "gat-star-tied-relu": gl.GATStar(attention_activation="relu", tied_attention=True, **ATTENTION),
    "gin": gl.GIN(depth=3, **VARIANCES),
    "sage": gl.GraphSAGE(**VARIANCES),
    "appnp": gl.APPNP(hops=3, alpha=0.2, **VARIANCES),
    "normalised": gl.Architecture(
        [
            Polynomial([0.3, -1, 0.5], "row"),
            Dense(1.2, 0.1),
            LayerNorm(),
            Activation("relu"),
            Sage(1.4, 0.2, "sym"),
            Readout(0.5, 0.1),
            Aggregate("col"),
            LayerNorm(0.1),
            Dense(0.7, 0.3),
        ]
    ),
    "custom": gl.Architecture(
        [
            Dense(1.2, 0.1),
            Aggregate("raw"),
            SkipConcat("sin"),
            Attention(0.8, 0.2, 1.5, "sym", "erf"),
            Activation("leaky_relu", slope=0.4),
            Aggregate("normalized_laplacian"),
            Dense(2.0, 0.05),
        ]
    ),
    "residual-before": gl.ResGCN(**VARIANCES),
    "residual-after": gl.ResGCN(residual="after", adjacency="row", **VARIANCES),
    "own-layer": gl.Architecture([Dense(1.2, 0.1), GatedResidual(), Activation(), Dense(0.7, 0.3)]),
    "sum": gl.GIN(**VARIANCES) + gl.GATStar(**ATTENTION) + gl.FCN(1, bias_var=0.2),
    "nested": gl.Architecture(
        [
            Parallel([[], [Aggregate("row"), Scale(-0.7)], [Aggregate("col"), Aggregate("mean")]]),
            Parallel([[Dense(0.4, 0.1)], [Aggregate(), Dense(3.0, 0.5)]], "concat"),
            Activation("gelu"),
            Dense(1.1, 0.2),
            Activation("leaky_relu"),
            Parallel(
                [
                    [Aggregate("mean"), Scale(-1.2)],
                    [Parallel([[Dense(1.5)], [Attention(0.8, 0.2, 1.5, "sym")]]), Activation()],
                ]
            ),
            Parallel([[], [Aggregate("row")]], "concat"),
            Dense(0.9, 0.3),
        ]
    ),
    "relational": gl.Architecture([relational(), Activation(), relational("sym")]),
} | {f"tree-{seed}": random_tree(seed) for seed in range(4)}


def random_graph(nodes, edges, features=4, seed=0, density=1.0):
    """A weighted, directed graph, with whatever loops and repeated edges chance gives it."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(nodes, features, generator=generator, dtype=torch.float64)
    return Data(
        x=x * (torch.rand(nodes, features, generator=generator) < density),
        edge_index=torch.randint(nodes, (2, edges), generator=generator),
        edge_weight=0.5 + torch.rand(edges, generator=generator, dtype=torch.float64),
    )


def suited(data, architecture):
    """The graph, with seeded types on its edges if the architecture reads any."""
    if not architecture.layers.reads_edge_types:
        return data
    generator = torch.Generator().manual_seed(0)
    types = torch.randint(3, (data.num_edges,), generator=generator)
    return copy.copy(data).update({"edge_type": types})


def outputs_on(net, data):
    return net(data.x, data.edge_index, data.edge_weight, edge_type=data.get("edge_type"))


def limit_kernel(architecture, data, kind=None, **options):
    return LimitKernel(architecture.layers, Graph.read(data, typed=True), kind, **options)


def relative_error(actual, expected):
    return float(((actual - expected).norm() / expected.norm().clamp_min(1e-300)).detach())


def assert_same(actual, expected, tolerance=1e-7):
    """Both kernels agree. The default allows for quadrature and for arccos near 1."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape
        assert relative_error(ours, theirs) <= tolerance


def autograd_ntk(net, outputs):
    """The NTK of ``outputs`` (nodes, channels), averaged over channels, one gradient at a time."""
    parameters = [p for p in net.parameters() if p.requires_grad]
    total = 0
    for channel in outputs.T:
        rows = [
            torch.autograd.grad(y, parameters, retain_graph=True, materialize_grads=True)
            for y in channel
        ]
        jacobian = torch.stack([torch.cat([g.flatten() for g in row]) for row in rows])
        total = total + jacobian @ jacobian.T
    return total / outputs.shape[1]


def run_cli(*arguments):
    return main([str(argument) for argument in arguments])


def run_python(code, *arguments, **environment):
    """What a new interpreter prints when it runs ``code``. It must end well."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        env=os.environ | environment,
        capture_output=True,
        timeout=900,
        check=False,
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
    return done.stdout.decode(errors="replace").strip()
