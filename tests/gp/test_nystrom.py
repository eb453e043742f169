import json

import numpy as np
import pandas as pd
import pytest
import torch

import gnn_limits as gl
from gnn_limits.engine import nystrom
from gnn_limits.gp.solvers import cholesky, patchwork
from tests.helpers.architectures import ARCHITECTURES
from tests.helpers.commands import run_cli
from tests.helpers.graphs import edgeless, random_graph, regression
from tests.helpers.oracles import assert_same, dense_posterior, limit_kernel, relative_error


@pytest.mark.parametrize("kind", ["nngp", "ntk"])
@pytest.mark.parametrize(
    "name", ["gcn-deep", "skip", "gin", "gat-star-deep", "normalised", "residual-after", "nested"]
)
def test_the_error_falls_to_zero_and_the_estimate_tells_it(name, kind):
    data, architecture = random_graph(60, 150), ARCHITECTURES[name]
    kernel, exact = (
        limit_kernel(architecture, data, kind),
        getattr(architecture.kernels(data), kind),
    )
    for layerwise in (False, True):
        errors = []
        for count in (5, 30, 60):
            rows = nystrom.factors(kernel, np.arange(count), layerwise).rows
            errors.append(relative_error((rows @ rows.T).triu(1), exact.triu(1)))
            estimate = nystrom.sampled_errors(kernel, rows)["kernel_error"]
            assert estimate == pytest.approx(errors[-1], abs=1e-7)
        assert errors[0] > errors[1] > 1e-5 > errors[2]


@pytest.mark.parametrize("unit", [False, True])
def test_it_is_the_exact_gp_of_the_approximate_kernel(unit):
    data, ids, architecture = regression(), torch.arange(80), ARCHITECTURES["gcn"]
    gp = gl.NodeGP(architecture, "ntk", inducing=20, unit_diagonal=unit).fit(data)
    values, chosen, kernel = (
        gp.fitted_values,
        gp._fitted.solver.inducing,
        architecture.kernels(data).ntk,
    )
    prior = kernel[:, chosen] @ torch.linalg.solve(kernel[chosen][:, chosen], kernel[chosen])
    prior = values["scale"] * (
        prior / torch.outer(prior.diag(), prior.diag()).sqrt() if unit else prior
    )
    noise, centre = values["noise"], data.y[:50].mean()

    mean, covariance = dense_posterior(prior, noise, data.y, ids[:50], ids[50:], centre)
    prediction = gp.predict(ids[50:])
    assert_same([prediction.mean, prediction.latent_variance], [mean, covariance.diag()])
    assert_same([gp.predict(ids[50:], data.clone(), variance=False).mean], [mean], 0.05)
    assert relative_error(gp.sample(ids[50:], 4000).T.cov(), covariance) < 0.15
    mean, covariance = dense_posterior(prior, noise, data.y, ids[1:50], ids[:1], centre)
    left_out = gp.leave_one_out()[:1]
    assert_same([left_out.mean, left_out.latent_variance], [mean, covariance[0]])

    def likelihood(scale, factor):
        noisy = scale * prior[:50, :50] + factor * noise * torch.eye(50).double()
        return torch.distributions.MultivariateNormal(centre.expand(50), noisy).log_prob(
            data.y[:50]
        )

    assert values["log_marginal_likelihood"] == pytest.approx(likelihood(1, 1).item())
    assert all(
        likelihood(*other) < likelihood(1, 1) for other in [(2, 1), (0.5, 1), (1, 2), (1, 0.5)]
    )


def test_with_every_label_inducing_it_has_the_exact_means():
    data, options = regression(), {"method": "validation", "unit_diagonal": False}
    exact, near = (gl.NodeGP(gl.GCN(), "ntk", inducing=m, **options).fit(data) for m in (None, 99))
    assert_same([near.predict().mean], [exact.predict().mean])


def test_the_command_announces_it_and_stores_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cholesky, "EXACT_UP_TO", 100)
    monkeypatch.setattr(nystrom, "default_inducing", lambda *_: 80)
    monkeypatch.setattr(patchwork, "_MOST_AGGREGATED", 100)
    options = "gp", "--data=BlockModel:400", "--dtype=float32", "--no-importances"
    assert run_cli(*options, "--model=gntk", "--fixed-variances", "--out", tmp_path) == 0
    assert "approximated from 80" in capsys.readouterr().err
    assert 0 < json.loads((tmp_path / "metrics.json").read_text())["fitted"]["kernel_error"] < 0.2
    assert run_cli(*options, "--load", tmp_path / "model.npz", "--out", tmp_path / "again") == 0
    first, again = (
        pd.read_csv(path / "predictions.csv") for path in (tmp_path, tmp_path / "again")
    )
    pd.testing.assert_frame_equal(first, again)


def test_an_exact_fit_that_cannot_fit_is_refused_before_any_kernel(monkeypatch):
    data = edgeless(torch.randn(36_000), train_mask=torch.ones(36_000, dtype=torch.bool))
    monkeypatch.setattr("gnn_limits.runtime.memory.available", lambda device=None: 10**9)
    monkeypatch.delattr("gnn_limits.engine.limit.LimitKernel.compute")
    with pytest.raises(MemoryError, match="exact GP on 36,000 labels needs 104 GB"):
        gl.NodeGP(inducing="exact").fit(data)
