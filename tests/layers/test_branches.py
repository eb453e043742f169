"""Branches, sums and users' layers, beyond the contract that all architectures keep."""

import ast
import math
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnn_limits as gl
from gnn_limits.engine import diagonal_batches, tiling
from gnn_limits.layers import (
    Activation,
    Aggregate,
    Composite,
    Dense,
    Layer,
    LayerNorm,
    Parallel,
    Polynomial,
    Readout,
    Sage,
    Scale,
    SkipConcat,
)
from gnn_limits.layers.activation import ACTIVATIONS
from tests.helpers.architectures import ARCHITECTURES, GatedResidual, random_layers, random_tree
from tests.helpers.commands import run_cli
from tests.helpers.graphs import random_graph
from tests.helpers.oracles import assert_same, limit_kernel, relative_error, sampled_kernels

FIRST, LAST, RELU = Dense(1.3, 0.2), Dense(0.8, 0.1), Activation()


def kernels(data, *layers):
    return gl.Architecture(layers).kernels(data)


@pytest.mark.parametrize(
    ("short", "spelt_out"),
    [
        ([SkipConcat("erf")], [Parallel([[], [Activation("erf")]], "concat")]),
        (
            [RELU, Sage(1.4, 0.3)],
            [RELU, Parallel([[], [Aggregate("mean")]], "concat"), Dense(1.4, 0.3)],
        ),
        (
            [RELU, Polynomial([0.5, -1, 2], "row")],
            [
                RELU,
                Parallel(
                    [
                        [Scale(0.5)],
                        [Aggregate("row"), Parallel([[Scale(-1)], [Aggregate("row"), Scale(2)]])],
                    ]
                ),
            ],
        ),
        ([Scale(2)], [Parallel([[], []])]),
        (
            [Parallel([[Parallel([[], [RELU, Dense()]])], [Aggregate()]])],
            [Parallel([[Polynomial([1, 1])], [RELU, Dense()]])],
        ),
    ],
)
def test_two_spellings_of_one_network(short, spelt_out, tiny):
    assert_same(kernels(tiny, FIRST, *short, LAST), kernels(tiny, FIRST, *spelt_out, LAST), 1e-12)


def test_a_readout_is_a_branch_also_inside_a_sum(tiny):
    rest = [Aggregate(), Dense(), RELU, LAST]
    readout = gl.Architecture([FIRST, RELU, Readout(0.5, 0.1), *rest])
    branch = gl.Architecture([FIRST, RELU, Parallel([[Dense(0.5, 0.1)], rest])])
    assert_same((readout + gl.FCN()).kernels(tiny), (branch + gl.FCN()).kernels(tiny), 1e-12)


def test_the_kernels_of_a_sum_are_sums_even_of_equal_summands(tiny):
    parts = [ARCHITECTURES[name] for name in ("gin", "gcn", "gcn", "appnp")]
    total = parts[0] + (parts[1] + parts[2]) + parts[3]
    assert total.summands == tuple(parts)
    expected = [sum(each) for each in zip(*(part.kernels(tiny) for part in parts), strict=True)]
    assert_same(total.kernels(tiny), expected, 1e-12)


def test_a_shallow_residual_gcn_is_a_gcn():
    for depth in (1, 2):
        assert (
            gl.ResGCN(depth, residual="after").layers
            == gl.ResGCN(depth).layers
            == gl.GCN(depth).layers
        )


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_the_mean_of_an_activation_equals_a_fine_sum(name):
    function, variance = Activation(name).nonlinearity, torch.tensor([0.0, 0.3, 4.0]).double()
    z = torch.linspace(-9, 9, 90_001, dtype=torch.float64)
    expected = function(variance.sqrt()[:, None] * z) @ (-z.square() / 2).softmax(0)
    torch.testing.assert_close(function.mean(variance), expected, atol=1e-7, rtol=0)


def test_wide_networks_tell_whether_the_means_are_there(tiny):
    """Adding the branches' kernels, as for a residual before the activation, is far off."""
    update = [Aggregate(), Dense(2.0), RELU]
    residual = gl.Architecture([FIRST, RELU, Parallel([[], update]), LAST])
    without = gl.Architecture([FIRST, RELU, Parallel([[Dense()], update]), LAST])
    sampled = sampled_kernels(residual, tiny)[0].mean(0)
    assert relative_error(residual.kernels(tiny).nngp, sampled) < 0.05
    assert relative_error(without.kernels(tiny).nngp, sampled) > 0.2


@given(st.integers(4, 10_000))
def test_random_trees_are_the_same_under_every_plan(seed):
    tree, data = random_tree(seed), random_graph(25, 30, seed=seed)
    whole, rows, cols = tree.kernels(data), np.array([3, 9, 20, 9]), np.arange(5, 15)
    expected, weights = [kernel[rows][:, cols] for kernel in whole], torch.randn(10, 2).double()
    assert_same(tree.kernels(data, rows, cols, max_memory="80kB"), expected)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiling, "STREAM_ABOVE", 0)
        patch.setattr(diagonal_batches, "STACKED_ABOVE", 0)
        assert_same(tree.kernels(data, diag=True), [kernel.diag() for kernel in whole])
        product = limit_kernel(tree, data, "ntk").matmul(rows, cols, weights)
    assert_same([product], [expected[1] @ weights])


def test_any_tree_has_a_network_and_a_limit_or_is_refused_by_name(tiny):
    rng, refused = random.Random(0), 0
    for _ in range(150):
        tree = gl.Architecture([FIRST, *random_layers(rng, 2), LAST])
        if tree.layers.has_limit:
            assert tree.network(4, 3, 8, heads=2).double()(tiny.x, tiny.edge_index).shape == (6, 3)
            continue
        refused += 1
        with pytest.raises(ValueError, match=r"^\w+ \(layer \d\).* monte_carlo_kernels"):
            tree.kernels(tiny)
    assert 20 < refused < 130


@dataclass(frozen=True)
class OwnRule(Layer):
    """A residual with a rule of its own, which would be wrong once its block is cut by edges."""

    def module(self, in_channels, width, build):
        return torch.nn.Identity(), in_channels

    def limit(self, state, rows, cols):
        return state


class OwnForm(Dense):
    def module(self, in_channels, width, build):
        return torch.nn.LazyLinear(width), width


REFUSED = {
    r"^Parallel \(layer 1\).*correlated": [FIRST, Parallel([[], [RELU]]), LAST],
    r"^Activation \(layer 3\).*Gaussian": [FIRST, RELU, Parallel([[], [Dense()]]), RELU, LAST],
    r"^Activation \(layer 1\) in Parallel \(layer 1\)": [FIRST, Parallel([[RELU, RELU], [LAST]])],
    r"^Parallel \(layer 0\).*input features": [Parallel([[], [FIRST]], "concat"), LAST],
    r"^Parallel \(layer 1\).*different widths": [
        FIRST,
        Parallel([[SkipConcat()], [Dense()]]),
        LAST,
    ],
    r"^LayerNorm \(layer 1\)": [Parallel([[FIRST], [LAST]], "concat"), LayerNorm(), LAST],
    r"^OwnRule \(layer 1\).*its own limit and module.*Composite": [FIRST, OwnRule(), LAST],
    r"^OwnForm \(layer 0\).*its own module": [OwnForm(), RELU, LAST],
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_has_no_limit_is_refused_by_name(message, tiny):
    architecture = gl.Architecture(REFUSED[message])
    for attempt in (architecture.kernels, lambda data: gl.NodeKernel(architecture, data)):
        with pytest.raises(ValueError, match=message):
            attempt(tiny)
    with pytest.raises(ValueError, match=message):
        gl.NodeGP(architecture)


def test_the_way_on_that_a_refusal_names_works(tiny):
    correlated = gl.Architecture(
        [FIRST, Parallel([[], [Activation("leaky_relu", slope=1.0)]]), LAST]
    )
    estimate = gl.monte_carlo_kernels(correlated, tiny, samples=40)
    assert_same(estimate[:2], kernels(tiny, FIRST, Scale(2), LAST), 0.1)


@pytest.mark.parametrize(
    ("message", "attempt"),
    [
        ("lists of layers", lambda: Parallel([Dense(), Dense()])),
        ("lists of layers", lambda: Parallel([gl.GCN()])),
        ("lists of layers", lambda: Parallel([])),
        ("is no layer", lambda: Parallel([[Dense]])),
        ("Did you mean 'concat'", lambda: Parallel([[]], "cat")),
        ("gain must be", lambda: Scale(float("inf"))),
        ("Unknown residual", lambda: gl.ResGCN(residual="pre")),
        (
            "8 and 3 channels",
            lambda: gl.Architecture([FIRST, Parallel([[], [LAST]])]).network(4, 3, 8),
        ),
        ("abstract", Composite),
        ("unsupported operand", lambda: gl.GCN() + 1),
    ],
)
def test_mistakes(message, attempt):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()


def test_dropout_and_batch_norm_reach_the_activations_in_branches():
    net = gl.ResGCN(depth=5).network(4, 3, 8, "standard", dropout=0.5, batch_norm=True)
    for kind in (torch.nn.Dropout, torch.nn.BatchNorm1d):
        assert sum(isinstance(module, kind) for module in net.modules()) == 4


def test_a_deep_residual_network_is_linear_in_steps_and_refused_quickly_if_endless():
    data, deep = random_graph(200, 600), gl.ResGCN(depth=40, residual="after")
    evaluator = limit_kernel(deep, data).computation().evaluator
    assert len(evaluator.schedule().hops) <= 3 * 40
    with pytest.raises(MemoryError):
        deep.kernels(data, max_memory="200kB")


def test_a_model_with_a_layer_of_ones_own_learns_it_and_loads_only_with_it(tmp_path):
    data, path = gl.load_dataset("KarateClub"), tmp_path / "model.npz"
    ours, other = (gl.Architecture([FIRST, GatedResidual(gate), LAST]) for gate in (0.6, 0.1))
    gp = gl.NodeGP(ours).fit(data)
    assert gp.fitted_values["weight_var"][1] != pytest.approx(1.4)
    gp.save(path)
    assert gl.NodeGP.load(path, data, architecture=ours).fitted_values == gp.fitted_values
    for architecture, message in ((None, "GatedResidual"), (other, "another architecture")):
        with pytest.raises(ValueError, match=message):
            gl.NodeGP.load(path, data, architecture=architecture)


@dataclass
class Careless(Composite):
    """It cannot be hashed, and takes its variance through code that autograd does not follow."""

    body: list
    weight_var: float = 2.0

    def expand(self):
        return [*self.body, Scale(math.sqrt(self.weight_var))]


def test_whatever_a_layer_does_with_its_variance_the_gradient_is_right(tiny):
    architecture = gl.Architecture([FIRST, Careless([RELU]), Dense(0.8)])
    kernel = gl.NodeKernel(architecture, tiny, "nngp").double()
    (total := kernel(torch.arange(6)).to_dense().sum()).backward()
    slope = (kernel.raw_weight_var.grad / kernel.raw_weight_var.sigmoid())[1]
    assert slope.item() == pytest.approx(total.item() / 2.0, rel=1e-3)  # the kernel is linear in it
    assert gl.NodeGP([architecture]).fit(gl.load_dataset("KarateClub")).architecture == architecture


def test_branches_train_from_a_config_and_their_checkpoint_loads(tmp_path):
    (config := tmp_path / "config.yaml").write_text(
        """
        model:
          width: 8
          architecture:
            class_path: gnn_limits.Architecture
            init_args:
              layers:
                - class_path: gnn_limits.layers.Dense
                - class_path: gnn_limits.layers.Parallel
                  init_args:
                    branches:
                      - []
                      - - class_path: gnn_limits.layers.Activation
                        - class_path: gnn_limits.layers.Dense
                - class_path: gnn_limits.layers.Dense
        """
    )
    assert run_cli("fit", "--config", config, "--trainer.max_epochs=2", "--out", tmp_path) == 0
    loaded = gl.GNNModule.load_from_checkpoint(next(tmp_path.rglob("*.ckpt")))
    assert loaded.architecture.layers == (Dense(), Parallel([[], [RELU, Dense()]]), Dense())


def test_compare_knows_the_residual_gcn(tmp_path):
    models = "--models=res-gcn,res-gcn-gp,res-gcn-ntk", "--seeds=1", "--epochs=30"
    assert run_cli("compare", "--data=KarateClub", *models, "--out", tmp_path) == 0
    assert "res-gcn-ntk" in (tmp_path / "report.html").read_text("utf-8")


def test_the_engine_imports_no_layer():
    for file in (Path(gl.__file__).parent / "engine").glob("*.py"):
        imports = (
            n for n in ast.walk(ast.parse(file.read_text("utf-8"))) if isinstance(n, ast.ImportFrom)
        )
        assert not [node.module for node in imports if "layers" in node.module], file.name
