"""How a ``NodeGP`` settles its hyperparameters: through GPyTorch, for sums, and by search."""

import gpytorch
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import gnn_limits as gl
from gnn_limits.gp.solvers import cholesky
from tests.helpers.architectures import ARCHITECTURES
from tests.helpers.commands import run_cli
from tests.helpers.graphs import random_graph, regression
from tests.helpers.oracles import assert_same, dense_posterior


def test_it_fits_an_exact_gp_over_a_node_kernel_by_cholesky_whatever_the_settings(monkeypatch):
    data, seen = gl.load_dataset("KarateClub"), []
    expected = gl.NodeGP(gl.GCN()).fit(data).fitted_values
    forward = gpytorch.mlls.ExactMarginalLogLikelihood.forward
    (kernel_class,) = {*gl.NodeKernel.__bases__, *gl.GraphKernel.__bases__}

    def recording(self, *arguments):
        kernels = [m for m in self.model.modules() if isinstance(m, kernel_class)]
        seen.append(isinstance(self.model, gpytorch.models.ExactGP) and len(kernels) == 1)
        return forward(self, *arguments)

    monkeypatch.setattr(gpytorch.mlls.ExactMarginalLogLikelihood, "forward", recording)
    with gpytorch.settings.max_cholesky_size(0), torch.no_grad():
        assert gl.NodeGP(gl.GCN()).fit(data).fitted_values == expected
        assert gpytorch.settings.max_cholesky_size.value() == 0
    assert len(seen) > 2
    assert all(seen)
    assert gpytorch.settings.fast_computations.log_prob.on()


@pytest.mark.parametrize("name", ["gat-star", "residual-after", "sum"])
def test_the_gradient_by_differences_is_near_autograds(name, tiny):
    kernel, weights = gl.NodeKernel(ARCHITECTURES[name], tiny).double(), torch.randn(6, 6)

    def gradient():
        total = (kernel(torch.arange(6)).to_dense() * weights).sum()
        return torch.cat(torch.autograd.grad(total, list(kernel.parameters())))

    exact = gradient()
    kernel.entries.by_differences = True
    assert_same([gradient()], [exact], 1e-3)


def planted(weights):
    """Ten draws from a GP whose kernel is a weighted sum of a GCN's and an FCN's."""
    data = random_graph(300, 900)
    parts = gl.GCN(bias_var=0.2), gl.FCN(activation="sin", weight_var=2.0)
    prior = sum(w * part.kernels(data).nngp for w, part in zip(weights, parts, strict=True))
    data.y = torch.linalg.cholesky(prior + 0.01 * torch.eye(300)) @ torch.randn(300, 10).double()
    data.y /= data.y.std(0) / data.y.std()
    data.train_mask = torch.ones(300, dtype=torch.bool)
    return data, parts[0] + parts[1]


@pytest.mark.parametrize("inducing", [None, 250])
@pytest.mark.parametrize("share", [0.2, 0.9])
def test_it_recovers_the_weights_of_a_planted_sum(share, inducing):
    data, both = planted([share, 1 - share])
    gp = gl.NodeGP(both, learn=(), unit_diagonal=False, inducing=inducing).fit(data)
    assert gp.fitted_values["weights"] == pytest.approx({"GCN": share, "FCN": 1 - share}, abs=0.06)


def test_each_summand_has_its_own_variances_and_the_reported_values_are_the_model(tmp_path):
    data, ids = regression(), torch.arange(80)
    data.y = 40 + gl.GIN(2, "erf").network(4, 1).double()(data.x, data.edge_index)[:, 0].detach()
    gp = gl.NodeGP(gl.GIN(activation="erf") + gl.GIN(3, "erf"), "ntk", unit_diagonal=False).fit(
        data
    )
    values = gp.fitted_values
    assert values["weight_var"]["GIN 1"] != pytest.approx(values["weight_var"]["GIN 2"], rel=0.01)
    prior = values["scale"] * sum(
        values["weights"][name]
        * gl.GIN(depth, "erf", values["weight_var"][name], values["bias_var"][name])
        .kernels(data)
        .ntk
        for name, depth in (("GIN 1", 2), ("GIN 2", 3))
    )
    mean, covariance = dense_posterior(
        prior, values["noise"], data.y, ids[:50], ids[50:], data.y[:50].mean()
    )
    gp.save(tmp_path / "model.npz")
    loaded = gl.NodeGP.load(tmp_path / "model.npz", data)
    assert loaded.fitted_values == values
    prediction = loaded.predict(ids[50:])
    assert_same([prediction.mean, prediction.latent_variance], [mean, covariance.diag()], 1e-6)


@pytest.mark.parametrize("name", ["Texas", "Wisconsin"])
def test_a_sum_is_at_least_as_likely_as_each_summand(name, data_root):
    data, offered = gl.load_dataset(name, data_root), (gl.GIN(), gl.FCN(), gl.GIN() + gl.FCN())
    *alone, both = (
        gl.NodeGP(a, "ntk").fit(data).fitted_values["log_marginal_likelihood"] for a in offered
    )
    assert both > max(alone) - 0.5


def test_a_node_kernel_does_not_tie_the_equal_variances_of_two_summands(tiny):
    kernel = gl.NodeKernel(gl.GCN() + gl.FCN(), tiny).double()
    kernel.weight_var = torch.tensor([0.5, 3.0])
    expected = gl.GCN(weight_var=0.5).kernels(tiny).ntk + gl.FCN(weight_var=3.0).kernels(tiny).ntk
    assert_same([kernel(torch.arange(6)).to_dense()], [expected])


def test_it_chooses_among_architectures_anew_at_each_fit():
    data = random_graph(120, 400)
    data.train_mask, noise = torch.ones(120, dtype=torch.bool), 0.05 * torch.randn(120)
    gp = gl.NodeGP([gl.FCN(1), gl.GCN(1)], "ntk", learn=())
    for truth in (gl.GCN(1), gl.FCN(1)):
        data.y = (
            truth.network(4, 1).double()(data.x, data.edge_index, data.edge_weight)[:, 0] + noise
        )
        assert (gp.fit(data).architecture, gp.kind) == (truth, "ntk")


def test_python_decides_as_the_command_does(tmp_path, capsys, monkeypatch):
    assert run_cli("gp", "--data=KarateClub", "--train-size=20", "--out", tmp_path) == 0
    data = gl.load_dataset("KarateClub", train_size=20)
    gp, stored = gl.NodeGP().fit(data), gl.NodeGP.load(tmp_path / "model.npz", data)
    assert (gp.architecture, gp.kind, gp.fitted_values) == (
        stored.architecture,
        stored.kind,
        stored.fitted_values,
    )

    assert "inducing" not in gl.NodeGP(gl.GCN(), inducing="auto").fit(data).fitted_values
    monkeypatch.setattr(cholesky, "EXACT_UP_TO", 10)
    assert "residual" in gl.NodeGP(gl.GCN(), inducing="auto").fit(data).fitted_values
    assert "solved iteratively" in capsys.readouterr().err


@pytest.mark.parametrize("given", [[], "auto", [gl.GCN(), None], gl.GCN])
def test_what_is_no_architecture_is_refused(given):
    with pytest.raises(TypeError, match="Expected an architecture"):
        gl.NodeGP(given)


def test_compare_scores_the_same_with_and_without_uncertainty(data_root, tmp_path):
    tables = []
    for flags in ([], ["--uncertainty"]):
        options = (
            "--data=Wisconsin,Texas",
            "--models=auto,gnngp,sage-ntk",
            "--depth=2",
            "--no-report",
        )
        assert run_cli("compare", *options, *flags, "--out", tmp_path) == 0
        tables.append(pd.read_csv(tmp_path / "results.csv")[["val", "test", "choice"]])
    pd.testing.assert_frame_equal(*tables)
    assert tables[0].test[0] == pytest.approx(43 / 51)


@pytest.mark.filterwarnings("ignore:A not p.d.")
def test_twin_nodes_in_float32_ask_for_float64():
    half = random_graph(25, 40, features=6)
    x, edges = half.x.repeat(2, 1), torch.cat([half.edge_index, half.edge_index + 25], 1)
    data = Data(x=x, edge_index=edges, y=x[:, 0].sin(), train_mask=torch.ones(50, dtype=torch.bool))
    with pytest.raises(FloatingPointError, match="Use dtype float64"):
        gl.NodeGP(gl.GCN(), "ntk", dtype=torch.float32).fit(data)


@pytest.mark.parametrize("architecture", [gl.GCN(), None])
def test_inference_mode_changes_no_fit(architecture):
    expected = gl.NodeGP(architecture).fit(gl.load_dataset("KarateClub")).predict().probabilities
    tracked = gl.load_dataset("KarateClub")
    tracked.x.requires_grad_()
    assert not gl.NodeGP(architecture).fit(tracked).predict().mean.requires_grad
    with torch.inference_mode():
        gp = gl.NodeGP(architecture).fit(gl.load_dataset("KarateClub"))
        torch.testing.assert_close(gp.predict().probabilities, expected)
