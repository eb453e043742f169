"""Architectures that between them use every layer."""

import random
from dataclasses import dataclass

import gnn_limits as gl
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
    "either-way": gl.GCN(adjacency="undirected_sym", **VARIANCES),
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
