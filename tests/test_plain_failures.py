"""What would otherwise end in a traceback, a lost file or a wrong result without a word."""

import json
import subprocess
import sys

import gpytorch
import pytest
import torch
from torch_geometric.data import Data

import gnn_limits as gl
from gnn_limits.runtime.files import ResultFolder
from gnn_limits.training.quiet import train
from tests.helpers import random_graph, run_cli
from tests.test_reader_forms import FILES

FIT = "fit", "--model.architecture=gnn_limits.GCN"


@pytest.mark.parametrize(
    ("command", "name"),
    [("gp", "predictions.csv"), ("compare", "results.csv"), ("sweep", "runs.csv")],
)
def test_no_result_replaces_an_input(command, name, tmp_path, capsys):
    (tmp_path / name).write_bytes(before := FILES["nodes"].read_bytes())
    (link := tmp_path / "link").symlink_to(name)
    files = "--nodes", link, "--edges", FILES["edges"], "--target=team"
    assert run_cli(command, *files, "--out", tmp_path) == 1
    assert f"{name} is an input" in capsys.readouterr().err
    assert link.read_bytes() == before


def test_earlier_results_and_a_killed_runs_staging_are_cleared(tmp_path):
    killed = (
        "import os, sys, pathlib; from gnn_limits.runtime.files import ResultFolder\n"
        "with ResultFolder(pathlib.Path(sys.argv[1]), []).replacing(): os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", killed, tmp_path], check=False)
    assert len(list(tmp_path.iterdir())) == 1
    for name in ("report.html", "mine.txt"):
        (tmp_path / name).touch()
    results = ResultFolder(tmp_path, ["results.csv", "report.html"])
    with results.replacing() as staging:
        results.prepare()  # as another run would, which must leave this one's staging alone
        (staging / "results.csv").touch()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.txt", "results.csv"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("gp", "--data=KarateClub", "--depth=10000"), "depth is 10,000, and the limit is 1,000"),
        (("compare", "--data=KarateClub", "--models=appnp", "--hops=10000"), "the limit is 1,000"),
        ((*FIT, "--trainer.precision=bf16-true"), "Use 32-true or 64-true"),
        ((*FIT, "--trainer.precision=bf16-mixed"), "Use 32-true or 64-true"),
        ((*FIT, "--config", "mine.yaml"), "mine.yaml is no valid YAML"),
        (("gp", "--config=mine.yaml"), "mine.yaml is no valid YAML"),
    ],
)
def test_one_line_says_what_is_wrong(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.yaml").write_text("data: [Cora\nseed: 1\n")
    assert run_cli(*arguments) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_a_sweep_plots_any_name_and_names_an_edited_run(tmp_path, capsys):
    own = json.dumps({"_a $x^$": {"class_path": "gnn_limits.GCN"}})
    sweep = "sweep", "--data=KarateClub", "--models=[]", f"--architectures={own}", "--widths=[4]"
    sweep += "--seeds=1", "--steps=2", "--out", tmp_path
    assert run_cli(*sweep) == 0
    run = json.loads((path := tmp_path / "runs/0-4-0.json").read_text())
    for edited in ({}, [], run | {"curve": []}, run | {"lr": "fast"}):
        path.write_text(json.dumps(edited))
        assert run_cli(*sweep) == 1
        assert "0-4-0.json is damaged or was edited" in capsys.readouterr().err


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


def test_a_standard_network_beside_the_limit_gets_a_warning():
    module = gl.GNNModule(gl.GCN(), 34, 4, width=4, parameterization="standard")
    with pytest.warns(UserWarning, match="standard parameterisation"):
        train(module, gl.GraphDataModule(), 1, [gl.callbacks.NTKDrift(architecture=gl.GCN())])


class Model(gpytorch.models.ExactGP):
    def __init__(self, data, ids):
        super().__init__(ids, data.x[ids, 0].float(), gpytorch.likelihoods.GaussianLikelihood())
        self.kernel = gpytorch.kernels.ScaleKernel(gl.NodeKernel(gl.GCN(), data))

    def forward(self, ids):
        return gpytorch.distributions.MultivariateNormal(torch.zeros(len(ids)), self.kernel(ids))


@pytest.mark.filterwarnings("error:Above")
def test_an_inexact_solve_in_gpytorch_gets_a_warning_and_nothing_else_does():
    data, ids, few = random_graph(1700, 2000), torch.arange(801), torch.arange(801, 804)
    with torch.no_grad():
        with pytest.warns(UserWarning, match=r"max_cholesky_size\(801\)"):
            Model(data, ids).eval()(few)
        with gpytorch.settings.max_cholesky_size(801):
            Model(data, ids).eval()(few)
        assert Model(data, few).eval()(ids).variance.shape == (801,)
        assert Model(data, few).kernel(ids).to_dense().shape == (801, 801)
