from dataclasses import replace

import pandas as pd
import pytest
import torch

import gnn_limits as gl
from gnn_limits.data.dataset import Dataset
from gnn_limits.gp.tuning import selection
from gnn_limits.workflows.compare.nodes import NodeComparison
from gnn_limits.workflows.compare.protocol import Protocol
from tests.helpers.commands import run_cli


@pytest.fixture
def regression():
    data = gl.load_dataset("BlockModel:150")
    data.y = 50 + data.x[:, :2].double() + data.y[:, None]
    return data


def scores(out, *arguments):
    assert run_cli("compare", "--no-report", "--out", out, *arguments) == 0
    return pd.read_csv(out / "results.csv").set_index("model")


@pytest.mark.parametrize("centre", [False, True])
def test_ridge_selection_equals_solving_each_ridge(regression, centre):
    dataset = Dataset.of(regression).for_fitting()
    roles = dataset.roles
    kernel = gl.GCN(bias_var=0.1).kernels(regression).ntk[:, roles.train]
    train, val, y = kernel[roles.train], kernel[roles.val], dataset.y[roles.train]
    offset = y.mean(0) if centre else 0
    predictions = [
        val @ torch.linalg.solve(train + ridge * torch.eye(len(y), dtype=y.dtype), y - offset)
        + offset
        for ridge in selection.VALIDATED_RIDGES * train.diag().mean()
    ]
    truth = dataset.y[roles.val]
    best = min(predictions, key=lambda p: ((p - truth).square().mean(0) / truth.var(0)).sum())
    if not centre:
        dataset = replace(dataset, likelihood=Dataset.of(regression).likelihood)
    candidates = selection.kernel_candidates(torch.cat([train, val]), None, unit=False)
    weights = selection.choose(candidates, dataset, selection.SCORE).weights
    torch.testing.assert_close(dataset.likelihood.restored(val @ weights), best)


def test_test_labels_choose_nothing(regression):
    before = list(NodeComparison("", regression, ["gntk"], Protocol()))
    regression.y[regression.test_mask] *= -1
    after = list(NodeComparison("", regression, ["gntk"], Protocol()))
    assert before[0].val == after[0].val
    assert before[0].test != after[0].test


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.train_mask.fill_(False), "train_mask selects no nodes"),
        (lambda d: d.y.fill_(torch.nan), "Give it a label"),
        (lambda d: d.update({"y": d.y[:5]}), "one target for each"),
        (lambda d: d.update({"val_mask": d.val_mask[:, None]}), "several splits"),
    ],
)
def test_bad_labels_are_refused_before_any_work(regression, change, message):
    change(regression)
    with pytest.raises(ValueError, match=message):
        NodeComparison("", regression, ["gntk"], Protocol())


def test_compare_prints_and_writes_the_table(tmp_path, capsys):
    table = scores(tmp_path, "--data", "KarateClub", "--models", "kernels")
    assert list(table.reset_index()) == [
        "model",
        "dataset",
        "metric",
        "val",
        "test",
        "std",
        "seconds",
    ]
    assert len(table) == 8
    assert table.test["gntk"] > 0.7 > table.test["ntk"]  # its features say nothing
    assert f"{table.test['gntk']:.3f}" in capsys.readouterr().out


def test_options_come_from_a_file_and_the_command_line_wins(tmp_path):
    config = tmp_path / "options.yaml"
    config.write_text("data: BlockModel:300\nmodels: [ntk, gntk]\nadjacency: raw\ntrain_size: 40\n")
    table = scores(tmp_path, "--config", config, "--adjacency", "identity")
    assert table.test["ntk"] == table.test["gntk"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "Karate", "--models", "gnkt"], "Did you mean 'gntk'"),
        (["--data", "nowhere"], "Unknown data set"),
        (["--data", "Karate", "--depth", "0"], "depth must be"),
        (["--data", "Karate", "--depth", "two"], "depth"),
        (["--data", "Karate", "--train-size", "0"], "train_size must be"),
        (["--data", "Karate", "--colour", "red"], "--colour"),
        (["--data", "BlockModel:200000"], "--train-size"),
        ([], "data"),
    ],
)
def test_mistakes_end_in_one_line(arguments, message, tmp_path, capsys):
    assert run_cli("compare", "--out", tmp_path / "out", *arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


def test_cora_under_the_papers_protocol(data_root, tmp_path):
    table = scores(tmp_path, "--data", "Cora", "--preset", "paper", "--models", "kernels")
    expected = [
        0.599,
        0.579,
        0.828,
        0.825,
        0.828,
        0.826,
        0.788,
        0.786,
    ]  # an independent prototype's
    assert table.test.tolist() == pytest.approx(expected, abs=0.01)


def test_the_default_protocol_mends_regression(data_root, tmp_path):
    table = scores(tmp_path, "--data", "Chameleon", "--models", "gntk,gat-star-ntk")
    assert table.test["gntk"] >= 0.69
    assert table.test["gat-star-ntk"] >= 0.68


def test_networks_report_a_mean_and_a_spread_over_seeds(tmp_path):
    options = "--data", "BlockModel:300", "--models", "fcn,gcn", "--seeds", 3, "--epochs", 30
    table = scores(tmp_path, *options)
    assert table.test["gcn"] > table.test["fcn"]
    assert (table["std"] > 0).all()
    assert scores(tmp_path, *options).test.tolist() == table.test.tolist()


def test_splits_are_averaged(data_root, tmp_path, capsys):
    arguments = "--data", "Texas", "--root", data_root, "--models", "ntk"
    each = pd.Series(scores(tmp_path, *arguments, "--split", k).test["ntk"] for k in range(3))
    mean = scores(tmp_path, *arguments, "--splits", 3).loc["ntk"]
    assert (mean["test"], mean["std"]) == pytest.approx((each.mean(), each.std()))
    assert each.std() > 0
    assert run_cli("compare", *arguments, "--splits", 11, "--out", tmp_path) != 0
    assert "give only 10" in capsys.readouterr().err
