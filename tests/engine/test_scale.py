"""What large graphs need: streamed blocks, hubs, products, and the announcement of long work."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import gnn_limits as gl
from gnn_limits.engine import diagonal_batches, nystrom, tiling
from gnn_limits.primitives.dispatch import plain_path
from gnn_limits.runtime import progress
from tests.helpers.architectures import ARCHITECTURES, VARIANCES
from tests.helpers.graphs import random_graph, suited
from tests.helpers.oracles import assert_same, limit_kernel

every = pytest.mark.parametrize("architecture", ARCHITECTURES.values(), ids=ARCHITECTURES)


@every
def test_streams_products_and_stacked_diagonals_equal_the_whole(architecture, monkeypatch):
    data = suited(random_graph(70, 160), architecture)
    rows, cols = np.arange(0, 70, 3), np.array([5, 9, 60, 9])
    whole, weights = architecture.kernels(data), torch.randn(4, 5).double()
    product = limit_kernel(architecture, data, "nngp").matmul(cols, cols, weights)
    assert_same([product], [whole.nngp[cols][:, cols] @ weights])
    monkeypatch.setattr(tiling, "STREAM_ABOVE", 0)
    monkeypatch.setattr(diagonal_batches, "STACKED_ABOVE", 0)
    assert_same(architecture.kernels(data, rows, cols), [k[rows][:, cols] for k in whole])
    assert_same(architecture.kernels(data, diag=True), [k.diag() for k in whole])
    product = limit_kernel(architecture, data, "ntk").matmul(rows, cols, weights)
    assert_same([product], [whole.ntk[rows][:, cols] @ weights])


@every
def test_half_of_a_symmetric_block_is_streamed_to_the_same_result(architecture, monkeypatch):
    data, some = suited(random_graph(70, 160), architecture), np.arange(0, 70, 3)
    expected = [kernel[some][:, some] for kernel in architecture.kernels(data)]
    monkeypatch.setattr(tiling, "STREAM_ABOVE", 0)
    monkeypatch.setattr(tiling, "CACHED_ENTRIES", 400)
    assert_same(architecture.kernels(data, some, some), expected)
    assert_same([architecture.kernels(data, some, some, kind="ntk").ntk], expected[1:])


@pytest.mark.parametrize("nodes", [65, 257, 1031])
@pytest.mark.parametrize("hops", [0, 1, 2])
def test_sparse_features_are_multiplied_in_one_pass_as_dense_ones_are(nodes, hops):
    data = random_graph(nodes, 3 * nodes)
    data.x = torch.randn(nodes, 40).double() * (torch.rand(nodes, 40) < 0.1)
    source, target = data.edge_index
    flat = torch.zeros(nodes**2).double()
    flat.scatter_reduce_(0, target * nodes + source, data.edge_weight.double(), "amax")
    rows = flat.view(nodes, nodes).matrix_power(hops) @ data.x
    linear = gl.Architecture([*[gl.layers.Aggregate("raw")] * hops, gl.layers.Dense(1.7)])
    assert_same([linear.kernels(data).nngp], [1.7 * rows @ rows.T / 40])


@pytest.mark.parametrize("name", ["gcn", "skip", "sage", "gat-star-tied", "gat-star-tied-relu"])
def test_a_hub_stays_within_the_budget(name, held):
    spokes = torch.stack([torch.arange(1, 130), torch.zeros(129, dtype=torch.long)])
    data = Data(x=torch.randn(130, 3), edge_index=spokes)
    whole, budget = ARCHITECTURES[name].kernels(data), 200_000
    held.clear()
    block = ARCHITECTURES[name].kernels(data, [0, 7], [0], max_memory=budget)
    assert_same(block, [kernel[[0, 7], :1] for kernel in whole])
    assert 16 * max(held) <= budget < 16 * 130**2


def test_depths_share_their_layers(held):
    data, ids = random_graph(30, 60), np.arange(30)
    family = [gl.GCN(depth, **VARIANCES) for depth in (3, 2, 5)]
    together = limit_kernel(family[0], data).compute(ids, ids, [a.layers for a in family])
    assert len(held) == 1
    for architecture, kernels in zip(family, together, strict=True):
        assert_same(kernels, architecture.kernels(data))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("edges", [600, 5000])
def test_two_threads_equal_the_plain_path(edges, dtype):
    data, threads = random_graph(203, edges), torch.get_num_threads()
    with plain_path():
        plain = ARCHITECTURES["skip"].kernels(data)
    torch.set_num_threads(2)
    try:
        assert_same(
            ARCHITECTURES["skip"].kernels(data, dtype=dtype),
            plain,
            1e-4 if dtype.itemsize == 4 else 1e-7,
        )
    finally:
        torch.set_num_threads(threads)


def test_long_work_is_announced_and_endless_work_refused(monkeypatch, capsys):
    data = random_graph(200, 600)
    gl.GCN().kernels(data, max_memory="300kB")
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "_TRIVIAL_OPERATIONS", 0)
    monkeypatch.setattr(progress, "product_rate", lambda: 1e7)
    gl.GCN().kernels(data, max_memory="300kB")
    first, *_, last = capsys.readouterr().err.splitlines()
    assert first.startswith("The kernel on 200 × 200 nodes: about ")
    assert len(set(last.split()[-1].split("/"))) == 1
    with pytest.raises(MemoryError, match=r"would take .* days"):
        gl.GCN(depth=12).kernels(data, max_memory="100kB")


def test_all_progress_can_be_silenced(monkeypatch, capsys):
    monkeypatch.setenv("GNN_LIMITS_PROGRESS", "0")
    with progress.job("long work", 1e15, 1e9), progress.status("A step"):
        assert list(progress.track(range(3), 3, "runs")) == [0, 1, 2]
    assert not capsys.readouterr().err


@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize("name", ["gcn", "gat-star"])
def test_a_gp_predicts_the_same_in_tiles_without_variances_and_in_float32(name, unit):
    data = gl.load_dataset("BlockModel:150", train_size=30)
    data.x = data.x[:, :6]

    def fitted(**options):
        return gl.NodeGP(ARCHITECTURES[name], "ntk", learn=(), unit_diagonal=unit, **options).fit(
            data
        )

    expected = (gp := fitted()).predict()
    means = gp.predict(variance=False)
    assert means.variance is None
    assert_same([means.probabilities], [expected.probabilities])
    for options in ({"max_memory": "0.5MB"}, {"dtype": torch.float32}):
        other = fitted(**options).predict(np.tile(np.arange(150), 15))[-150:]
        assert_same([other.mean, other.variance], [expected.mean, expected.variance], 1e-3)


def test_gradients_reach_the_features(tiny):
    def ntk(x):
        return ARCHITECTURES["gcn"].kernels(Data(x=x, edge_index=tiny.edge_index), [0, 1], [2]).ntk

    assert torch.autograd.gradcheck(ntk, tiny.x.requires_grad_())


def test_a_hidden_overflow_is_an_error(tiny, monkeypatch):
    tiny.x[0] *= 1e20
    with pytest.raises(OverflowError):
        gl.FCN(activation="erf").kernels(tiny, [0], [1], torch.float32)
    monkeypatch.setattr(nystrom, "LAYERWISE_ABOVE", 0)
    tiny.y, tiny.train_mask = torch.randn(6), torch.ones(6, dtype=torch.bool)
    with pytest.raises(OverflowError):
        gl.NodeGP(gl.GCN(depth=4), inducing=3, dtype=torch.float32).fit(tiny)
