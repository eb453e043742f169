"""The contract that every architecture's kernels keep, however they are asked for."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data

import gnn_limits as gl
from gnn_limits.primitives import row_tiles
from gnn_limits.primitives.dispatch import plain_path
from tests.helpers.architectures import ARCHITECTURES, VARIANCES
from tests.helpers.graphs import random_graph, suited
from tests.helpers.oracles import assert_same

every = pytest.mark.parametrize("architecture", ARCHITECTURES.values(), ids=ARCHITECTURES)


@st.composite
def requests(draw):
    nodes = draw(st.integers(1, 30))
    edges, seed = draw(st.integers(0, 2 * nodes)), draw(st.integers(0, 999))
    ids = st.lists(st.integers(0, nodes - 1), min_size=1, max_size=8)
    data = random_graph(nodes, edges, 12, seed, density=draw(st.sampled_from([0.15, 1.0])))
    return data, draw(ids), draw(ids)


@every
@given(requests())
def test_blocks_and_diagonals_are_slices_of_the_whole(architecture, case):
    data, rows, cols = suited(case[0], architecture), *case[1:]
    whole = architecture.kernels(data)
    for kernel, block in zip(whole, architecture.kernels(data, rows, cols), strict=True):
        assert (block - kernel[rows][:, cols]).abs().max() <= 1e-7 * kernel.abs().max()
    assert_same(architecture.kernels(data, rows, diag=True), [k.diag()[rows] for k in whole])


@every
def test_kernels_are_symmetric_semidefinite_and_blind_to_node_order(architecture):
    data, order = suited(random_graph(40, 90), architecture), torch.randperm(40)
    whole = architecture.kernels(data)
    assert_same(whole, [kernel.T for kernel in whole])
    for kernel in whole:
        assert torch.linalg.eigvalsh(kernel)[0] > -1e-8 * kernel.trace()
    edges = order.argsort()[data.edge_index]
    shuffled = data.clone().update({"x": data.x[order], "edge_index": edges})
    assert_same(architecture.kernels(shuffled), [kernel[order][:, order] for kernel in whole])


@every
@pytest.mark.parametrize("density", [0.1, 1.0])
def test_compiled_path_equals_plain_path(architecture, density, monkeypatch):
    data = suited(random_graph(150, 300, 30, density=density), architecture)
    with plain_path():
        plain = architecture.kernels(data)
    monkeypatch.setattr(row_tiles, "TILE_ENTRIES", 6000)
    assert_same(architecture.kernels(data), plain)
    assert_same(architecture.kernels(data, range(90), range(70, 150)), [k[:90, 70:] for k in plain])
    single = architecture.kernels(data, dtype=torch.float32)
    assert single.ntk.dtype == torch.float32
    assert_same(single, plain, 1e-4)


@every
def test_tiles_stay_within_the_budget_and_change_nothing(architecture, held):
    data, budget = suited(random_graph(170, 110), architecture), 400_000
    whole = architecture.kernels(data)
    held.clear()
    assert_same(architecture.kernels(data, max_memory=budget), whole)
    assert len(held) > 2
    block = architecture.kernels(data, slice(150), slice(20, 170), max_memory="0.4MB")
    assert_same(block, [kernel[:150, 20:] for kernel in whole])
    assert_same(architecture.kernels(data, diag=True, max_memory=budget), [k.diag() for k in whole])
    assert 16 * max(held) <= budget


@every
def test_one_kind_alone(architecture, tiny):
    tiny = suited(tiny, architecture)
    both = architecture.kernels(tiny)
    nngp, ntk = (architecture.kernels(tiny, kind=kind) for kind in ("nngp", "ntk"))
    assert nngp.ntk is None
    assert ntk.nngp is None
    assert_same([nngp.nngp, ntk.ntk], both)


@every
def test_a_second_graph_is_a_disjoint_part_of_one(architecture, tiny):
    tiny = suited(tiny, architecture)
    other = suited(random_graph(9, 14, seed=1, density=0.15), architecture)
    joint = architecture.kernels(Batch.from_data_list([tiny, other]))
    assert_same(architecture.kernels(tiny, other=other), [k[:6, 6:] for k in joint])


@every
def test_degenerate_graphs_give_finite_kernels(architecture):
    no_edges = torch.empty(2, 0, dtype=torch.long)
    for x in (
        torch.ones(1, 1),
        torch.zeros(3, 2),
        torch.tensor([[1.0, 2], [1, 2], [0, 0], [-1, -2]]),
    ):
        for kernel in architecture.kernels(suited(Data(x=x, edge_index=no_edges), architecture)):
            assert kernel.shape == (len(x), len(x))
            assert kernel.isfinite().all()


@pytest.mark.parametrize("activation", ["relu", "erf", "gelu", "sin", "tanh"])
def test_a_node_without_signal_has_kernel_zero(activation):
    data = Data(x=torch.tensor([[1.0, 2], [0, 0], [3, -1]]), edge_index=torch.tensor([[0], [2]]))
    for kernel in gl.GCN(3, activation).kernels(data):
        assert kernel[1].abs().max() == 0
        assert kernel[0, 0] > 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_depth_32_has_the_known_diagonal(dtype, tiny):
    """With w = 2 a ReLU keeps the variance, and each layer adds it to the NTK once."""
    variance = 2 * tiny.x.square().mean(1)
    for ids in (None, [3, 1]):
        nngp, ntk = gl.FCN(depth=32, weight_var=2.0).kernels(tiny, None, ids, dtype)
        at = (ids or range(6)), range(len(ids or range(6)))
        assert_same([nngp[at], ntk[at]], [variance[at[0]], 32 * variance[at[0]]], 1e-5)


@pytest.mark.parametrize("recipe", [gl.GCN, gl.SkipGNN])
def test_depth_32_on_a_graph(recipe):
    data, architecture = random_graph(40, 60), recipe(depth=32, **VARIANCES)
    whole = architecture.kernels(data)
    assert_same(architecture.kernels(data, [1, 2], [2, 7]), [k[[1, 2]][:, [2, 7]] for k in whole])
    assert_same(architecture.kernels(data, dtype=torch.float32), whole, 1e-2)


@pytest.mark.parametrize("position", ["after", "before"])
def test_identity_adjacency_turns_gcn_into_fcn(position, tiny):
    gcn = gl.GCN(3, adjacency="identity", bias_position=position, **VARIANCES)
    assert_same(gcn.kernels(tiny), gl.FCN(3, **VARIANCES).kernels(tiny), 1e-14)


@pytest.mark.parametrize("layout", ["to_sparse_coo", "to_sparse_csr"])
def test_sparse_features_equal_dense_ones(layout):
    data = random_graph(80, 200, 20, density=0.5)
    sparse = data.clone()
    sparse.x = getattr(data.x, layout)()
    assert_same(gl.SkipGNN(**VARIANCES).kernels(sparse), gl.SkipGNN(**VARIANCES).kernels(data))


def test_a_block_touches_only_its_receptive_field():
    nodes = 200_000  # the whole matrix would take 640 GB
    path = torch.stack([torch.arange(nodes - 1), torch.arange(1, nodes)])
    data = Data(x=torch.randn(nodes, 3), edge_index=path)
    start = Data(x=data.x[:30], edge_index=path[:, :29])
    architecture = gl.GCN(depth=4, **VARIANCES)
    assert_same(
        architecture.kernels(data, [9, 20], [12]), architecture.kernels(start, [9, 20], [12])
    )


def test_the_input_is_left_as_it_was():
    data = random_graph(100, 200, 100)
    before = data.clone()
    for architecture in ARCHITECTURES.values():
        architecture.kernels(suited(data, architecture))
    assert all(torch.equal(data[key], before[key]) for key in ("x", "edge_index", "edge_weight"))


def test_an_empty_request_gives_an_empty_block(tiny):
    assert gl.GCN().kernels(tiny, [], None).ntk.shape == (0, 6)
