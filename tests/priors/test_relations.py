"""The default prior on edges with types and directions."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import gnn_limits as gl
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.pyg import TYPES
from gnn_limits.layers.inputs import Along, Columns, Neighbours
from tests.helpers.commands import run_cli
from tests.helpers.oracles import assert_same


@pytest.fixture
def data():
    """It is directed, and joins nodes 0 and 1 by edges of two types."""
    drawn = torch.cat([torch.randint(7, (2, 22)), torch.randint(3, (1, 22))])
    *pairs, types = torch.cat([drawn, torch.tensor([[0, 0], [1, 1], [0, 2]])], 1).unique(dim=1)
    return Data(torch.randn(7, 4).double(), torch.stack(pairs), edge_type=types)


def followers(seed=0, count=150):
    """Each node has three edges of each type, and its target is the mean over those it follows."""
    rng = np.random.default_rng(seed)
    size, source = rng.normal(size=count), np.repeat(np.arange(count), 6)
    target = (source + rng.integers(1, count, len(source))) % count
    relation = np.tile(np.repeat(["blocks", "follows"], 3), count)
    score = size[target[relation == "follows"]].reshape(count, 3).mean(1)
    nodes = {"id": range(count), "size": size, "score": score + 0.05 * rng.normal(size=count)}
    return pd.DataFrame(nodes), pd.DataFrame(
        {"source": source, "target": target, "relation": relation}
    )


def read_followers(nodes, edges, **options):
    return gl.read_graph(nodes, edges, "score", directed=True, edge_type="relation", **options)


@pytest.fixture(scope="module")
def fitted():
    return gl.NodeGP().fit(read_followers(*followers()))


def test_the_default_prior_finds_the_relation_and_the_direction_that_matter(fitted):
    def r2(gp, data):
        return gp.predict(data.test_mask).scores(data.y[data.test_mask])["r2"]

    assert fitted.summary.startswith("outgoing follows edges")
    assert r2(fitted, read_followers(*followers())) > 0.9
    untyped = gl.read_graph(*followers(), "score", directed=True)
    assert (plain := gl.NodeGP().fit(untyped)).summary.startswith("outgoing edges")
    assert 0.2 < r2(plain, untyped) < 0.7  # half of those neighbours are the wrong ones


def test_one_relation_is_the_mean_over_its_own_edges(data):
    graph, x = Graph.read(data, used=TYPES), Columns(range(4))
    for outgoing in (False, True):
        expected = torch.zeros_like(data.x)
        senders, hearers = data.edge_index[:, data.edge_type == 2].flip([0] * outgoing)
        for node in hearers.unique():
            expected[node] = data.x[senders[hearers == node]].mean(0)
        assert_same(Along(Neighbours(x), 2, outgoing).features(graph).dense(), expected)


def test_another_graphs_types_are_matched_by_name(fitted):
    nodes, edges = followers(seed=1)
    expected, means = fitted.predict(data=read_followers(nodes, edges, like=fitted)).mean, []
    for name in ("avoids", "mutes"):  # which sort before and after the type that matters
        renamed = read_followers(nodes, edges.replace("blocks", name))
        with pytest.warns(UserWarning, match=f"fitted without edges of the type {name}"):
            means.append(fitted.predict(data=renamed).mean)
    assert_same(*means)
    assert torch.stack([means[0], expected]).corrcoef()[0, 1] > 0.99
    with pytest.raises(ValueError, match="tells edges apart by their type"):
        fitted.predict(data=gl.read_graph(nodes, edges, "score", directed=True))


def test_a_saved_model_keeps_its_types_and_notices_a_change(fitted, tmp_path, capsys):
    fitted.save(tmp_path / "model.npz")
    loaded = gl.NodeGP.load(tmp_path / "model.npz")
    assert_same(loaded.predict().mean, fitted.predict().mean)
    nodes, edges = followers()
    edges.loc[0, "relation"] = "follows"
    loaded.update(read_followers(nodes, edges))
    assert "Changed edges: 1." in capsys.readouterr().err
    assert (loaded.predict([0]).mean - fitted.predict([0]).mean).abs() > 0.01


def test_the_command_reads_types_and_a_loaded_model_remembers_their_column(tmp_path, capsys):
    for name, table in zip(("nodes", "edges"), followers(count=60), strict=True):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    files = "--nodes", tmp_path / "nodes.csv", "--edges", tmp_path / "edges.csv"
    options = "--target=score", "--directed", "--edge-type=relation"
    assert run_cli("gp", *files, *options, "--out", tmp_path / "first") == 0
    assert "It draws on outgoing follows edges" in capsys.readouterr().out
    assert (
        run_cli("gp", *files, "--load", tmp_path / "first/model.npz", "--out", tmp_path / "again")
        == 0
    )
    first, again = (pd.read_csv(tmp_path / run / "predictions.csv") for run in ("first", "again"))
    pd.testing.assert_frame_equal(first, again)
