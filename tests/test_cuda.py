"""``--device cuda`` against the CPU. The kernels themselves are in ``test_engine``."""

import pandas as pd
import pytest
import torch

import gnn_limits as gl
from tests.helpers import ARCHITECTURES, assert_same, random_graph, run_cli

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@gpu
@pytest.mark.parametrize("name", ["gin", "gat-star"])
def test_streamed_and_pooled_kernels(name):
    data, architecture = random_graph(150, 300), ARCHITECTURES[name]
    streamed = architecture.kernels(data, max_memory="300kB", device="cuda")
    assert_same([k.cpu() for k in streamed], architecture.kernels(data))
    pooled = architecture.graph_kernels([data, data], device="cuda")
    assert_same([k.cpu() for k in pooled], architecture.graph_kernels([data, data]))


@gpu
@pytest.mark.parametrize("inducing", [None, 40])
def test_gps(inducing):
    data = gl.load_dataset("BlockModel:200")
    cpu, cuda = (
        gl.NodeGP(gl.GCN(), inducing=inducing, device=d).fit(data).predict()
        for d in ("cpu", "cuda")
    )
    assert_same([cuda.mean, cuda.variance], [cpu.mean, cpu.variance], 1e-3)


@gpu
def test_commands(tmp_path):
    options = "--data=KarateClub", "--device=cuda"
    assert run_cli("compare", *options, "--models=gcn,gntk", "--out", tmp_path) == 0
    assert (pd.read_csv(tmp_path / "results.csv").test > 0.7).all()
    assert run_cli("sweep", *options, "--widths=[8,16]", "--steps=2", "--out", tmp_path / "s") == 0


@pytest.mark.parametrize("command", ["compare", "gp", "sweep"])
def test_a_missing_device_is_refused(command, tmp_path, capsys):
    assert run_cli(command, "--data=KarateClub", "--device=cuda:99", "--out", tmp_path) == 1
    assert "cannot use the device 'cuda:99'" in capsys.readouterr().err
