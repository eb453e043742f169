"""Every path that takes a device, against the CPU. ``test_devices.py`` runs this file."""

import math
import os

import gpytorch
import pandas as pd
import pytest
import torch

import gnn_limits as gl
from gnn_limits.training.quiet import train
from tests.helpers.architectures import ARCHITECTURES
from tests.helpers.commands import run_cli
from tests.helpers.graphs import random_graph, suited
from tests.helpers.links import neighbourly, undirected
from tests.helpers.oracles import assert_same

DEVICE = os.environ["GNN_LIMITS_TEST_DEVICE"]
if DEVICE != "cuda":
    from tests.helpers import stand_in_device

    @pytest.fixture(autouse=True)
    def _attached():
        with stand_in_device.attached():
            yield


watched = pytest.mark.skipif(DEVICE == "cuda", reason="only the stand-in can be watched")


def assert_same_from_device(results, expected):
    assert all(result.device.type == DEVICE for result in results)
    assert_same([result.cpu() for result in results], expected)


@pytest.mark.parametrize("architecture", ARCHITECTURES.values(), ids=ARCHITECTURES)
def test_blocks(architecture):
    data = suited(random_graph(30, 60, 30, density=0.1), architecture)
    block = data, range(20), range(10, 30)
    assert_same_from_device(
        architecture.kernels(*block, device=DEVICE), architecture.kernels(*block)
    )


@pytest.mark.parametrize("name", ["gin", "gat-star"])
def test_streamed_and_pooled_kernels(name):
    data, architecture = random_graph(100, 200), ARCHITECTURES[name]
    streamed = architecture.kernels(data, max_memory="300kB", device=DEVICE)
    assert_same_from_device(streamed, architecture.kernels(data))
    pooled = architecture.graph_kernels([data, data], device=DEVICE)
    assert_same_from_device(pooled, architecture.graph_kernels([data, data]))


@pytest.mark.parametrize("inducing", [None, 20, "iterative"])
@pytest.mark.parametrize("architecture", [None, gl.GCN()], ids=["default", "gcn"])
def test_node_gps_and_their_decisions(architecture, inducing, tmp_path):
    data = gl.load_dataset("BlockModel:80")
    here, there = (
        gl.NodeGP(architecture, inducing=inducing, device=d).fit(data) for d in ("cpu", DEVICE)
    )
    there.save(tmp_path / "model.npz")
    expected = here.predict()
    for gp in (there, gl.NodeGP.load(tmp_path / "model.npz", data, device=DEVICE)):
        found = gp.predict()
        assert_same([found.mean, found.variance], [expected.mean, expected.variance], 1e-3)
    assert list(there.suggest(2)) == list(here.suggest(2))
    assert list(there.suspects(2)) == list(here.suspects(2))
    assert_same([there.explain(0).mean], [here.explain(0).mean], 1e-3)


def test_the_graph_gp():
    graphs = [random_graph(5 + i % 4, 9, seed=i) for i in range(12)]
    for graph in graphs:
        graph.y = graph.x.sum().float()[None]
    here, there = (gl.GraphGP(device=d).fit(graphs).predict() for d in ("cpu", DEVICE))
    assert_same([there.mean, there.variance], [here.mean, here.variance], 1e-3)


def test_the_importances_of_a_frame():
    table = pd.DataFrame(torch.randn(40, 2).numpy(), columns=["a", "b"]).assign(
        shop_id=[*range(8)] * 5
    )
    y = table["a"] + table["shop_id"] % 2 + torch.randn(40).numpy() / 3
    here, there = (gl.NodeGP(device=d).fit(table, y).importances() for d in ("cpu", DEVICE))
    pd.testing.assert_frame_equal(there, here, rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize("architecture", [None, gl.GCN()], ids=["default", "gcn"])
def test_the_link_gp(architecture, tmp_path):
    places, edges, others = neighbourly(40, reach=0.2)
    data = undirected(edges, 40, x=torch.from_numpy(places))
    here, there = (gl.LinkGP(architecture, device=d).fit(data) for d in ("cpu", DEVICE))
    there.save(tmp_path / "model.npz")
    loaded = gl.LinkGP.load(tmp_path / "model.npz", device=DEVICE)
    found = loaded.predict(others).mean, there.top(3, [0])[1]
    assert_same(found, [here.predict(others).mean, here.top(3, [0])[1]], 1e-3)


def test_the_gpytorch_kernel_and_its_gradient_follow_the_model():
    data, results = random_graph(20, 40), []
    for device in ("cpu", DEVICE):
        kernel = gpytorch.kernels.ScaleKernel(gl.NodeKernel(gl.GCN(bias_var=0.3), data))
        kernel = kernel.double().to(device)
        block = kernel(torch.arange(20.0, dtype=torch.float64, device=device)[:, None]).to_dense()
        results.append([block, *torch.autograd.grad(block.sum(), list(kernel.parameters()))])
    assert_same_from_device(results[1], results[0])


@pytest.mark.parametrize("name", ["gcn", "gat-star"])
def test_finite_networks(name):
    data, net = random_graph(8, 14), ARCHITECTURES[name].network(4, 2, width=6).double()
    expected = gl.empirical_ntk(net, data)
    moved = data.clone().to(DEVICE)
    assert_same_from_device([gl.empirical_ntk(net.to(DEVICE), moved)], [expected])
    estimate = gl.monte_carlo_kernels(ARCHITECTURES[name], moved, width=8, samples=2)
    assert estimate.ntk.device.type == DEVICE


@pytest.mark.parametrize(
    ("command", "table"),
    [
        (["gp", "--no-importances"], "predictions.csv"),
        (["compare", "--models=gntk,auto"], "results.csv"),
        (["sweep", "--widths=[8,16]", "--steps=2", "--seeds=1"], "runs.csv"),
    ],
    ids=["gp", "compare", "sweep"],
)
def test_commands(command, table, tmp_path):
    for device in ("cpu", DEVICE):
        options = "--data=KarateClub", f"--device={device}", "--out", tmp_path / device
        assert run_cli(*command, *options) == 0
    here, there = (
        pd.read_csv(tmp_path / device / table).drop(columns="seconds", errors="ignore")
        for device in ("cpu", DEVICE)
    )
    pd.testing.assert_frame_equal(there, here, rtol=1e-2, atol=1e-3)


def test_fit_then_predict(tmp_path):
    options = f"--device={DEVICE}", "--out", tmp_path
    assert (
        run_cli(
            "fit",
            "--config=configs/gat.yaml",
            "--data=KarateClub",
            "--trainer.max_epochs=2",
            *options,
        )
        == 0
    )
    assert run_cli("predict", *options) == 0
    assert len(pd.read_csv(next(tmp_path.rglob("predictions.csv")))) == 34


@watched
@pytest.mark.parametrize("architecture", [gl.GCN(), gl.GAT()], ids=["gcn", "gat"])
def test_further_training_steps_send_nothing_of_the_graph(architecture):
    sent = []
    for epochs in (2, 5):
        stand_in_device.uploads.clear()
        module = gl.GNNModule(architecture, 34, 4, width=8, dropout=0.5, input_dropout=0.5)
        train(module, gl.GraphDataModule("KarateClub"), epochs, device=DEVICE)
        sent.append([shape for shape in stand_in_device.uploads if math.prod(shape) > 1])
    assert (34, 34) in sent[0]
    assert sent[1] == sent[0]


@watched
def test_the_devices_own_memory_is_what_counts(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(stand_in_device.backend, "mem_get_info", lambda device: (10**4, 10**4))
    data = random_graph(100, 200)
    with pytest.raises(MemoryError, match=r"but 8\.5 kB is available"):
        gl.GCN().kernels(data, device=DEVICE)
    with pytest.raises(MemoryError, match=r"An estimate .* but 8\.5 kB is available"):
        gl.monte_carlo_kernels(gl.GCN(), data.to(DEVICE), width=4, samples=2)
    assert run_cli("sweep", "--data=KarateClub", f"--device={DEVICE}", "--out", tmp_path) == 1
    assert "but 8.5 kB is available" in capsys.readouterr().err
