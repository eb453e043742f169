"""The page of a comparison, and the model ``auto`` in it."""

import re

import pandas as pd
import pytest

import gnn_limits as gl
from gnn_limits.workflows.compare.nodes import NodeComparison
from gnn_limits.workflows.compare.protocol import Protocol
from tests.helpers.commands import run_cli
from tests.helpers.tables import FILES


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
