"""``gnn-limits gp --load``."""

import json

import numpy as np
import pandas as pd
import pytest

import gnn_limits as gl
from tests.helpers.commands import run_cli
from tests.helpers.tables import FILES, tables


def test_a_model_chosen_by_auto_loads_again(tmp_path, capsys):
    files = "gp", "--nodes", FILES["nodes"], "--edges", FILES["edges"], "--target=team"
    assert run_cli(*files, "--model=auto", "--out", tmp_path) == 0
    assert "It draws on " in capsys.readouterr().out
    assert run_cli(*files, "--load", tmp_path / "model.npz", "--out", tmp_path / "again") == 0
    first, again = (
        pd.read_csv(path / "predictions.csv") for path in (tmp_path, tmp_path / "again")
    )
    pd.testing.assert_frame_equal(first, again)


class Command:
    """``gnn-limits gp``, fitted once on 40 nodes of which the first five have no label."""

    def __init__(self, folder):
        self.folder, (self.nodes, self.edges) = folder, tables()
        self.nodes = self.nodes.drop(columns="kind")
        self.given = self.nodes.assign(price=self.nodes["price"][5:])
        options = "--target=price", "--model=gnngp", "--fixed-variances"
        assert self.run(self.given, self.edges, *options, out="fitted") == 0
        self.first = self.predictions("fitted")

    def run(self, nodes, edges, *options, out="again"):
        nodes.to_csv(self.folder / "n.csv", index=False)
        edges.to_csv(self.folder / "e.csv", index=False)
        files = "--nodes", self.folder / "n.csv", "--edges", self.folder / "e.csv"
        return run_cli("gp", *files, *options, "--out", self.folder / out)

    def load(self, nodes, edges, *options, **out):
        return self.run(nodes, edges, "--load", self.folder / "fitted/model.npz", *options, **out)

    def predictions(self, out="again"):
        return pd.read_csv(self.folder / out / "predictions.csv", index_col="id").sort_index()


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    return Command(tmp_path_factory.mktemp("command"))


def test_the_command_follows_reordered_rows_and_columns_and_needs_no_labels(command, capsys):
    shuffled = command.given.sample(frac=1, random_state=0)[["id", "town", "price", "age", "size"]]
    assert command.load(shuffled, command.edges[::-1], "--seed=5") == 0
    pd.testing.assert_frame_equal(command.predictions(), command.first)
    assert "Taken in" not in capsys.readouterr().out
    assert command.load(shuffled.drop(columns="price"), command.edges) == 0
    pd.testing.assert_series_equal(command.predictions().prediction, command.first.prediction)


def test_the_command_takes_in_a_grown_table_and_keeps_the_split(command, capsys):
    nodes = pd.concat([command.nodes, command.nodes[:1].assign(id="new", price=np.nan)])
    edges = pd.concat([command.edges, pd.DataFrame({"source": ["new"], "target": ["n1"]})])
    model = (command.folder / "fitted/model.npz").read_bytes()
    assert command.load(nodes, edges, out="fitted") == 0
    assert "New nodes: 1; new edges: 1; new labels: 5." in capsys.readouterr().out
    split = command.predictions("fitted").split.drop("new")
    pd.testing.assert_series_equal(split, command.first.split.fillna("train"))
    assert (command.folder / "fitted/model.npz").read_bytes() == model
    assert len(gl.NodeGP.load(command.folder / "fitted/model-updated.npz").training_nodes) == 40


def test_the_command_predicts_another_graph_although_it_has_the_same_ids(command, capsys):
    nodes, edges = tables(30, seed=1)
    assert command.load(nodes, edges) == 0
    assert "This is another graph" in capsys.readouterr().out
    gp, written = gl.NodeGP.load(command.folder / "fitted/model.npz"), command.predictions()
    expected = gp.predict(data=gl.read_graph(nodes, edges, like=gp)).mean
    assert written.prediction[nodes["id"]].tolist() == pytest.approx(expected.tolist())
    assert set(written.split) == {"test"}
    errors = (nodes["price"] - command.given["price"].mean()) ** 2
    baseline = json.loads((command.folder / "again/metrics.json").read_text())["baselines"]["mean"]
    assert baseline["r2"] == pytest.approx(1 - errors.mean() / nodes["price"].var(ddof=0))

    renamed = (t.replace("^n", "m", regex=True) for t in (command.nodes, command.edges))
    assert command.load(*renamed) == 1
    assert "under other ids" in capsys.readouterr().err
    assert command.load(command.nodes, edges) == 1
    assert "Pass --graph same if" in capsys.readouterr().err
    assert command.load(command.nodes, edges, "--graph=same") == 0
    assert "removed edges" in capsys.readouterr().out
