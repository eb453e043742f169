"""Kernel comparison, the report, and the automatic choice."""

import math
import re

import pandas as pd
import pytest
import torch

import gnn_limits as gl
from gnn_limits import analysis
from gnn_limits.workflows.compare.nodes import NodeComparison
from gnn_limits.workflows.compare.protocol import Protocol
from tests.helpers import VARIANCES, random_graph, run_cli
from tests.test_reader_forms import FILES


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


def test_the_report_is_self_contained_and_keeps_text_as_text(tmp_path):
    (nodes := tmp_path / "<script>.csv").write_bytes(FILES["nodes"].read_bytes())
    files = "--nodes", nodes, "--edges", FILES["edges"], "--target=team"
    assert run_cli("compare", *files, "--models=ntk,gntk", "--out", tmp_path) == 0
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;.csv" in page
    for recorded in (
        "gnn-limits compare --nodes",
        "The NTK of GCN(depth=2",
        "Seed 0",
        "gnn_limits 0.",
    ):
        assert recorded in page
    assert [link[:14] for link in re.findall(r'(?:src|href)="(.*?)"', page)] == [
        "data:image/png"
    ] * 4
    assert f"<td>{pd.read_csv(tmp_path / 'results.csv').test[1]:.3f}</td>" in page


@pytest.mark.parametrize("method", ["validation", "marginal_likelihood"])
def test_auto_finds_the_graph_and_reads_no_test_label(method):
    data = gl.load_dataset("BlockModel:200", train_size=60)
    protocol = Protocol(method=method, options={"depth": 2, "hops": 3})
    (before,) = NodeComparison("", data, ["auto"], protocol)
    data.y[data.test_mask] = 0
    (after,) = NodeComparison("", data, ["auto"], protocol)
    assert (after.extra, after.val) == (before.extra, before.val)
    assert "FCN" not in before.extra["choice"]
    assert before.test > 0.6


def test_a_model_chosen_by_auto_loads_again(tmp_path, capsys):
    files = "gp", "--nodes", FILES["nodes"], "--edges", FILES["edges"], "--target=team"
    assert run_cli(*files, "--model=auto", "--out", tmp_path) == 0
    assert "It draws on " in capsys.readouterr().out
    assert run_cli(*files, "--load", tmp_path / "model.npz", "--out", tmp_path / "again") == 0
    first, again = (
        pd.read_csv(path / "predictions.csv") for path in (tmp_path, tmp_path / "again")
    )
    pd.testing.assert_frame_equal(first, again)
