"""A real scheduler and real workers, which these tests start on loopback."""

import os
import socket
import threading

import pandas as pd
import pytest
import torch
from distributed import Client, LocalCluster

import gnn_limits as gl
from gnn_limits.runtime import cluster
from tests.helpers.architectures import ARCHITECTURES
from tests.helpers.commands import run_cli
from tests.helpers.graphs import random_graph
from tests.helpers.oracles import assert_same

pytestmark = pytest.mark.xdist_group("cluster")
SWEEP = (
    "sweep",
    "--data=KarateClub",
    "--train-size=8",
    "--widths=[8,16,32]",
    "--seeds=2",
    "--steps=3",
)


@pytest.fixture(scope="module")
def workers():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        LocalCluster(host="127.0.0.1", **options) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


def wait_for_two(workers):
    """Now and then a nanny closes when its worker is killed, and starts no other."""
    try:
        workers.wait_for_workers(2, timeout=20)
    except TimeoutError:
        workers.cluster.scale(len(workers.cluster.worker_spec) + 1)
        workers.wait_for_workers(2, timeout=60)


@pytest.fixture(params=[False, True], ids=["whole", "one worker ended"])
def address(request, workers, monkeypatch):
    """Once the first piece is back, one worker may be killed. Its nanny later starts another."""
    wait_for_two(workers)
    pieces, result = [], cluster._Connection.result

    def counting(self, future):
        pieces.append(value := result(self, future))
        if request.param and len(pieces) == 1:
            holder = next(iter(workers.who_has([future])[future.key]))
            os.kill(workers.run(os.getpid, workers=[holder])[holder], 9)
        return value

    monkeypatch.setattr(cluster._Connection, "result", counting)
    yield workers.scheduler.address
    assert len(pieces) > 2


def test_tiled_kernels_are_the_same_and_the_graph_is_sent_once(address, monkeypatch):
    data, graphs = random_graph(150, 300), [random_graph(20, 30, seed=i) for i in range(9)]
    sent, parcel = [], cluster._Parcel.__init__
    monkeypatch.setattr(cluster._Parcel, "__init__", lambda *a: sent.append(a[1]) or parcel(*a))
    for name in ("skip", "gat-star"):
        expected = ARCHITECTURES[name].kernels(data)
        with gl.scheduler(address):
            assert_same(ARCHITECTURES[name].kernels(data, max_memory="300kB"), expected)
    assert [type(value).__name__ for value in sent].count("Graph") == 2
    with gl.scheduler(address):
        spread = gl.GIN().graph_kernels(graphs, max_memory="1MB")
    assert_same(spread, gl.GIN().graph_kernels(graphs))


@pytest.mark.parametrize("address", [True], ids=["one worker ended"], indirect=True)
def test_sweeps_and_comparisons_are_the_same(address, tmp_path):
    compare = (
        "compare",
        "--data=BlockModel:200",
        "--models=gcn,gntk,ntk",
        "--epochs=5",
        "--seeds=1",
        "--no-report",
    )
    for command, name in ((SWEEP, "runs.csv"), (compare, "results.csv")):
        there, here = tmp_path / f"{name}-there", tmp_path / f"{name}-here"
        assert run_cli(*command, "--out", there, "--scheduler", address) == 0
        assert run_cli(*command, "--out", here) == 0
        tables = (
            pd.read_csv(out / name).drop(columns="seconds", errors="ignore")
            for out in (there, here)
        )
        pd.testing.assert_frame_equal(*tables, rtol=1e-4)


def test_no_scheduler_at_the_address(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert run_cli("gp", "--data=KarateClub", "--scheduler", address, "--out", tmp_path) == 1
    assert "No Dask scheduler answers" in capsys.readouterr().err


def test_a_scheduler_that_stops_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 1)
    with LocalCluster(host="127.0.0.1", n_workers=0, dashboard_address=None) as local:
        threading.Timer(0.5, local.close).start()
        address = local.scheduler_address
        with pytest.raises(ConnectionError, match="stopped, or cancelled"), gl.scheduler(address):
            list(cluster.spread(abs, [0], "graph"))


def test_a_task_gets_the_cores_that_its_worker_was_given(workers):
    """The nanny has left torch one thread."""
    wait_for_two(workers)
    assert set(workers.run(lambda: torch.get_num_threads()).values()) == {1}
    workers.run(lambda: os.environ.update(OMP_NUM_THREADS="2"))
    with gl.scheduler(workers.scheduler.address):
        assert list(cluster.spread(lambda _: torch.get_num_threads(), [0], "graph")) == [2]
    workers.run(lambda: os.environ.update(OMP_NUM_THREADS="1"))
