"""Comparing kernels, and what they say of depth and of more labels."""

import math

import pytest
import torch
from torch_geometric.nn import GraphSAGE

import gnn_limits as gl
from gnn_limits import analysis
from tests.helpers.architectures import VARIANCES
from tests.helpers.graphs import random_graph


def test_alignment_of_rank_one_kernels_is_a_squared_correlation():
    u, v = torch.randn(2, 30).double() + 2
    expected = torch.corrcoef(torch.stack([u, v]))[0, 1].item() ** 2
    assert analysis.alignment(u.outer(u), 1e-200 * v.outer(v)) == pytest.approx(expected)
    assert analysis.target_alignment(u.outer(u), v) == pytest.approx(expected)
    y = torch.tensor([0, 5, 5, 2])
    assert analysis.target_alignment(3.0 + (y[:, None] == y), y) == pytest.approx(1)
    assert analysis.alignment(torch.ones(4, 4), torch.eye(4)) == 0
    with pytest.raises(ValueError, match="same nodes"):
        analysis.alignment(torch.eye(3), torch.eye(4))


def test_spectrum_and_condition_number():
    basis = torch.linalg.qr(torch.randn(3, 3).double()).Q
    kernel = basis * torch.tensor([0.5, 8, 2]) @ basis.T
    assert analysis.spectrum(kernel).tolist() == pytest.approx([8, 2, 0.5])
    assert analysis.condition_number(kernel) == pytest.approx(16)
    assert analysis.condition_number(basis[:, :2] @ basis[:, :2].T) == math.inf


def test_depth_smooths():
    data = random_graph(30, 120)
    profile = analysis.depth_profile(gl.GCN(**VARIANCES), data, depths=[1, 3, 9], kind="nngp")
    assert profile.mean_correlation.is_monotonic_increasing
    assert profile.effective_rank[9] < 1.1 < profile.effective_rank[1] <= 5
    kernel = gl.GCN(3, **VARIANCES).kernels(data).nngp
    pairs = [
        kernel[i, j] / (kernel[i, i] * kernel[j, j]).sqrt() for i in range(30) for j in range(i)
    ]
    assert profile.mean_correlation[3] == pytest.approx(sum(pairs).item() / len(pairs))
    scales = kernel.diag().rsqrt()
    expected = torch.linalg.cond(scales[:, None] * kernel * scales).item()
    assert profile.condition_number[3] == pytest.approx(expected, rel=1e-3)


def test_any_architecture_has_a_depth_profile():
    data = random_graph(12, 30)
    expected = analysis.depth_profile(gl.GCN(), data, depths=[1, 2, 3])
    for deepened in (gl.Architecture(gl.GCN(3).layers), lambda depth: gl.GCN(depth)):
        assert analysis.depth_profile(deepened, data, depths=[1, 2, 3]).equals(expected)

    def model(depth):
        return gl.from_pyg(GraphSAGE(4, 16, depth, 2, aggr="max"), tolerance=0.3)

    profile = analysis.depth_profile(model, data, depths=[2, 5], y=torch.arange(12) % 2)
    assert profile.mean_correlation[2] < profile.mean_correlation[5]
    assert len(profile.figure().axes) == 4
    with pytest.raises(TypeError, match="lambda depth"):
        analysis.depth_profile(GraphSAGE(4, 16, 2), data)


@pytest.mark.parametrize(("activation", "critical"), [("relu", 2.0), ("tanh", 1.76)])
def test_the_critical_variance_is_the_published_one(activation, critical):
    variances = {"weight_vars": [1.0, 1.7, 1.8, 2.5], "bias_vars": [0.05]}
    phases = analysis.phase_diagram(gl.FCN(activation=activation), random_graph(5, 8), **variances)
    assert phases.critical[0.05] == pytest.approx(critical, abs=0.02)
    assert phases.figure().axes[0].lines[0].get_xdata() == [phases.critical[0.05]]


def test_the_growth_is_that_of_a_small_change_in_wide_networks():
    data, variances = random_graph(10, 25), {"weight_var": 3.0, "bias_var": 0.2}

    def sensitivity(depth):
        torch.manual_seed(0)
        total = 0
        for _ in range(60):
            net = gl.GCN(depth, activation="erf", **variances).network(4, 32, 128).double()
            change = 1e-6 * data.x @ torch.randn(4, 4).double()
            moved, plain = (
                net(x, data.edge_index, data.edge_weight) for x in (data.x + change, data.x)
            )
            total += (moved - plain).square().mean().item()
        return total

    phases = analysis.phase_diagram(gl.GCN(activation="erf"), data, None, [3.0], [0.2], depth=4)
    assert phases.loc[0.2, 3.0] == pytest.approx(sensitivity(4) / sensitivity(3), rel=0.15)


def with_a_learnable_target(seed, nodes=400):
    data = random_graph(nodes, 2 * nodes, features=20, seed=seed)
    generator = torch.Generator().manual_seed(seed)
    ntk = gl.GCN().kernels(data).ntk
    draws = torch.randn(2, nodes, dtype=ntk.dtype, generator=generator)
    signal = torch.linalg.cholesky(ntk + 1e-9 * torch.eye(nodes)) @ draws[0]
    return data.update({"y": signal / signal.std() + 0.3 * draws[1]}), ntk


def ridge_error(ntk, y, known, others, ridge):
    kernel, y = ntk + 100 * (ntk.diag().mean() - ntk.mean()), y - y.mean()
    weights = torch.linalg.solve(kernel[known][:, known] + ridge * torch.eye(len(known)), y[known])
    return (kernel[others][:, known] @ weights - y[others]).square().mean().item()


@pytest.mark.parametrize("seed", range(2))
def test_a_learning_curve_is_that_of_real_fits(seed):
    (data, ntk), sizes = with_a_learnable_target(seed), [40, 100, 300]
    ridge = 0.1 * ntk.diag().mean().item()
    curve = analysis.learning_curve(gl.GCN(), data, [*sizes, 399], ridge=ridge)
    torch.manual_seed(seed)
    for size in sizes:
        splits = (torch.randperm(400).tensor_split([size]) for _ in range(40))
        errors = [ridge_error(ntk, data.y, *split, ridge) for split in splits]
        assert curve.error[size] == pytest.approx(
            sum(errors) / 40, rel=0.15 if size < 300 else 0.05
        )
    assert not curve.is_extrapolated.any()


def test_a_learning_curve_ends_in_the_leave_one_out_error():
    (data, ntk), ids = with_a_learnable_target(0, 60), torch.arange(60)
    errors = [ridge_error(ntk, data.y, ids[ids != i], [i], 0.01) for i in range(60)]
    curve = analysis.learning_curve(gl.GCN(), data, [59], ridge=0.01)
    assert curve.error[59] == pytest.approx(sum(errors) / 60, rel=0.03)


def test_a_curve_goes_on_beyond_the_labels_and_reads_no_others():
    data, _ = with_a_learnable_target(0)
    whole = analysis.learning_curve(gl.GCN(), data, [100, 399])
    data.y[200:] = math.nan
    half = analysis.learning_curve(gl.GCN(), data, [100, 399])
    assert half.is_extrapolated.tolist() == [False, True]
    assert half.error[399] / half.error[100] == pytest.approx(
        whole.error[399] / whole.error[100], rel=0.25
    )
    data.y[200:] = 1e6
    assert analysis.learning_curve(gl.GCN(), data, [100, 399], nodes=range(200)).equals(half)
    assert len(half.figure().axes[0].lines) == 2
    with pytest.raises(ValueError, match="needs 20 labels"):
        analysis.learning_curve(gl.GCN(), data, nodes=range(19))
