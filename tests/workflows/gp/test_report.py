"""What ``gnn-limits gp`` advises, and the page that it writes."""

import json
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import torch

import gnn_limits as gl
from gnn_limits.workflows.gp.figures import Panels, side_by_side
from gnn_limits.workflows.gp.page import Confusion
from tests.helpers import ROOT
from tests.helpers.commands import EDGES, run_cli, run_gp
from tests.helpers.tables import FILES

NODES = pd.read_csv(FILES["nodes"], dtype=str)


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed((folder / "report.html").read_text("utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def read(path):
    return pd.read_csv(path, dtype={"id": str})


def saved(table, folder):
    table.to_csv(folder / "nodes.csv", index=False)
    return folder / "nodes.csv"


def test_classes_get_sets_suspects_and_suggestions(tmp_path, capsys):
    nodes = NODES.copy()
    nodes.loc[0, "team"] = "sales"  # it is research
    options = "--target=team", "--coverage=0.8", "--suggest=4"
    table, metrics = run_gp(tmp_path, *options, nodes=saved(nodes, tmp_path))

    gp = gl.NodeGP.load(tmp_path / "model.npz")
    unlabelled = table[table["given"].isna()]
    sets = gp.predict(unlabelled["id"].tolist()).conformal(0.8)
    expected = [[c for c, is_in in zip(gp.class_names, s, strict=True) if is_in] for s in sets]
    assert unlabelled["conformal_set"].map(json.loads).tolist() == expected
    assert unlabelled["conformal_size"].tolist() == sets.sum(1).tolist()
    words = f"cover {metrics['conformal']['coverage']:.1%} of the 10 test labels"
    assert words in capsys.readouterr().out
    assert words in Page(tmp_path).text

    suspects = read(tmp_path / "suspects.csv")
    assert suspects.iloc[0, :3].tolist() == ["001", "sales", "research"]
    labelled = table.dropna(subset="given")
    assert set(suspects["id"]) == set(labelled["id"][labelled["given"] != labelled["prediction"]])
    suggested = read(tmp_path / "suggestions.csv")["id"].tolist()
    assert suggested == gp.names.nodes[gp.suggest(4)].tolist()
    assert set(suggested) < set(unlabelled["id"])


@pytest.mark.parametrize("options", [[], ["--log-target"], ["--inducing=15"]])
def test_measured_coverage_is_that_of_the_written_intervals(options, tmp_path):
    nodes = NODES.assign(split=["train", "train", "test"] * 20)
    nodes.loc[2, "salary"] = "250000"
    options = "--target=salary", "--coverage=0.7", *options
    table, metrics = run_gp(tmp_path, *options, nodes=saved(nodes, tmp_path))
    test = table[table["split"] == "test"]
    low, high = test["conformal_low"], test["conformal_high"]
    measured = {
        "coverage": test["given"].between(low, high).mean(),
        "mean_size": (high - low).mean(),
    }
    assert metrics["conformal"] == pytest.approx(measured | {"level": 0.7, "nodes": "test"})
    assert read(tmp_path / "suspects.csv")["id"][0] == "003"
    assert not (tmp_path / "suggestions.csv").exists()


def test_labels_that_the_split_leaves_out_are_told(tmp_path, capsys):
    nodes = NODES.assign(split=["train", "train", "test", ""] * 15)
    run_gp(tmp_path, "--target=salary", "--model=gntk", nodes=saved(nodes, tmp_path))
    for told in (capsys.readouterr().out, Page(tmp_path).text):
        assert "15 labels have no part in the split" in told


def test_a_loaded_model_checks_the_labels_that_only_it_has(tmp_path):
    run_gp(tmp_path, "--target=team", "--model=gntk")
    before, empty = read(tmp_path / "suspects.csv"), saved(NODES.assign(team=""), tmp_path)
    run_gp(tmp_path / "later", "--load", tmp_path / "model.npz", nodes=empty)
    assert len(before)
    pd.testing.assert_frame_equal(read(tmp_path / "later/suspects.csv"), before)


def test_too_few_labels_for_the_level_are_told(tmp_path, capsys):
    table, metrics = run_gp(tmp_path, "--target=team", "--model=gntk", "--coverage=0.99")
    assert "needs at least 99 held-out labels, and there are 48" in capsys.readouterr().out
    assert "conformal" not in metrics
    assert table.filter(like="conformal").empty
    assert "GCN (NTK)" in Page(tmp_path).text


@pytest.mark.parametrize("labels", [None, [], ["a"] * 5, ["1.5"]])
def test_the_first_labels_are_suggested_before_anything_can_be_fitted(labels, tmp_path):
    nodes = NODES.assign(team=pd.Series(labels or [], dtype=str))
    given = "gp", "--nodes", saved(nodes, tmp_path), *EDGES, "--out", tmp_path
    target = [] if labels is None else ["--target=team"]
    (tmp_path / "predictions.csv").write_text("earlier")
    assert run_cli(*given, *target) == 1
    assert run_cli(*given, *target, "--suggest=55") == 0
    suggested = set(read(tmp_path / "suggestions.csv")["id"])
    assert len(suggested) == 55
    assert suggested <= set(nodes["id"][nodes["team"].isna()])
    assert (tmp_path / "predictions.csv").read_text() == "earlier"


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--coverage=90", "between 0 and 1"),
        ("--suggest=-1", "whole"),
        ("--suggest=9999", "At most"),
    ],
)
def test_options_out_of_range_are_refused_before_any_file_is_read(option, words, capsys):
    assert run_cli("gp", "--nodes=absent.csv", "--edges=absent.csv", option) == 1
    assert words in capsys.readouterr().err


def test_the_page_stands_alone_and_keeps_text_as_text(tmp_path):
    markup, target = '"><script>{{ 7 * 7 }}</script> $x^$', "<b>team"
    nodes = NODES.replace({"team": {"sales": markup}}).rename(columns={"team": target})
    _, metrics = run_gp(tmp_path, f"--target={target}", nodes=saved(nodes, tmp_path))
    page = Page(tmp_path)
    assert not {"script", "b"} & page.tags
    assert {link[:15] for link in page.links} == {"data:image/png;"}
    majority = metrics["baselines"]["majority"]["accuracy"]
    for words in (
        markup,
        f"Predictions of “{target}”",
        f"{metrics['test']['accuracy']:.1%} of the predictions are right",
        f"{majority:.1%} by always guessing the commonest class",
        f"'--target={target}'",
    ):
        assert words in page.text


def test_the_confusion_matrix_counts_every_node():
    y, predicted = torch.tensor([0, 0, 3, 3, 3]), torch.tensor([0, 3, 3, 3, 1])
    names = list(map(str, range(100)))
    assert Confusion.of(y, predicted, names) == (["0", "1", "3"], [[1, 0, 1], [0, 0, 0], [0, 1, 2]])
    many = torch.arange(100).repeat_interleave(torch.arange(100))
    classes, counts = Confusion.of(many, many, names)
    assert (classes[0], classes[-1]) == ("99", "40 rarer classes")
    assert torch.tensor(counts).diag().tolist() == [*range(99, 40, -1), sum(range(41))]


def planted(folder, edges_help):
    """Nodes on a ring, whose rare target follows the column "signal" and perhaps their place."""
    random, ring = np.random.default_rng(0), np.arange(300)
    nodes = pd.DataFrame(random.normal(size=(300, 2)), columns=["signal", "noise"]).reset_index()
    nodes["amount"] = (
        nodes["signal"] + 2 * np.sin(ring / 15) * edges_help + random.normal(0, 0.4, 300)
    )
    nodes["title"] = [f"T{k}" for k in ring]
    pd.DataFrame({"from": ring, "to": np.roll(ring, 1)}).to_csv(folder / "e.csv", index=False)
    return nodes, ["--edges", folder / "e.csv", "--out", folder]


@pytest.mark.parametrize(("edges_help", "verdict"), [(True, "Yes."), (False, "No.")])
def test_the_page_opens_with_a_colleagues_questions(edges_help, verdict, tmp_path, capsys):
    nodes, options = planted(tmp_path, edges_help)
    assert run_cli("gp", "--nodes", saved(nodes, tmp_path), "--target=amount", *options) == 0
    metrics, text = json.loads((tmp_path / "metrics.json").read_text()), Page(tmp_path).text
    opening, rest = text.split("Beside simpler methods")
    for words in (
        f"off by {metrics['test']['mae']:#.3g} on average",
        f"Did the edges help? {verdict}",
        "It loses the most without signal.",
        "Would more labels help?",
    ):
        assert words in opening
    assert f"Did the edges help? {verdict}" in capsys.readouterr().out
    gain, alone = metrics["gain_from_edges"], metrics["baselines"]["features_alone"]
    assert gain["r2"] == pytest.approx(metrics["test"]["r2"] - alone["r2"])
    assert edges_help or gain["r2_se"] < alone["r2_se"] / 3  # since it is paired
    assert read(tmp_path / "importances.csv")["without"].tolist() == ["signal", "noise"]
    first = read(tmp_path / "suspects.csv")["id"][0]
    assert f"{first}T{first}" in rest
    assert "<details><summary>What was read" in (tmp_path / "report.html").read_text("utf-8")


def test_a_rare_class_is_judged_by_its_average_precision(tmp_path):
    nodes, options = planted(tmp_path, edges_help=True)
    nodes = saved(nodes.assign(amount=nodes["amount"] > 2), tmp_path)
    assert run_cli("gp", "--nodes", nodes, "--target=amount", "--no-importances", *options) == 0
    scores, text = json.loads((tmp_path / "metrics.json").read_text())["test"], Page(tmp_path).text
    assert f"Their average precision is {scores['average_precision']:.2f}" in text
    assert re.search(r"help\? [\w ]+\. The average precision is", text)
    assert not (tmp_path / "importances.csv").exists()


def test_molecules_are_called_so_and_drawn(tmp_path):
    table = ROOT / "docs/example/molecules.csv"
    options = "--target=boiling point", "--model=gin-gp", "--out", tmp_path
    assert run_cli("gp", "--graphs", table, *options) == 0
    text = Page(tmp_path).text
    assert "each of the 40 molecules" in text
    assert "Red atoms raise it" in text
    assert not re.search(r"\b(graph|node)s\b", text.split("What was read")[0])


@pytest.mark.parametrize("targets", ["team", "salary", ["salary", "remote"]], ids=str)
def test_every_panel_and_axis_is_labelled(targets):
    data = gl.read_graph(FILES["nodes"], FILES["edges"], targets)
    known = data.train_mask
    prediction = gl.NodeGP(gl.GCN(), learn=()).fit(data).predict(known)
    figure = side_by_side(*Panels(prediction, data.y[known], "$x^$", "node").of_uncertainty)
    figure.draw_without_rendering()
    assert all(a.get_title() and a.get_xlabel() and a.get_ylabel() for a in figure.axes)


def test_more_labels_are_said_to_help_only_where_they_would(tmp_path, capsys):
    x, gains = torch.randn(200, 3, generator=torch.Generator().manual_seed(0)), {}
    pd.DataFrame({"from": range(199), "to": range(1, 200)}).to_csv(tmp_path / "e.csv", index=False)
    for name, y in {"smooth": (2 * x[:, 0]).sin() * x[:, 1], "noise": x[:, 2]}.items():
        table = pd.DataFrame({"id": range(200), "a": x[:, 0], "b": x[:, 1], "y": y})
        files = "--nodes", saved(table, tmp_path), "--edges", tmp_path / "e.csv"
        out = tmp_path / name
        assert run_cli("gp", *files, "--target=y", "--out", out) == 0
        gains[name] = json.loads((out / "metrics.json").read_text())["gain_from_twice_the_labels"]
        assert "Twice the labels, 200 more at random, would" in Page(out).text
        assert "Twice the labels" in capsys.readouterr().out
    assert gains["noise"] < 0.02
    assert gains["smooth"] > 0.15
