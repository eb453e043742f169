"""Edges with types. The ``relational`` architecture also goes through every test of all of them."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import RGCNConv

import gnn_limits as gl
from gnn_limits.graph.graph import Graph
from gnn_limits.layers import Activation, Aggregate, Dense
from gnn_limits.layers.inputs import Along, Columns, Neighbours
from gnn_limits.models.description import describe
from tests.helpers import ARCHITECTURES, assert_same, random_graph, relative_error, run_cli, suited

RELATIONAL = ARCHITECTURES["relational"]


@pytest.fixture
def data():
    """It is directed, and joins nodes 0 and 1 by edges of two types."""
    drawn = torch.cat([torch.randint(7, (2, 22)), torch.randint(3, (1, 22))])
    *pairs, types = torch.cat([drawn, torch.tensor([[0, 0], [1, 1], [0, 2]])], 1).unique(dim=1)
    return Data(torch.randn(7, 4).double(), torch.stack(pairs), edge_type=types)


class RGCN(nn.Module):
    def __init__(self, width, **options):
        super().__init__()
        self.first, self.second = RGCNConv(4, width, 3, **options), RGCNConv(width, 1, 3, **options)

    def forward(self, x, edge_index, edge_type):
        return self.second(self.first(x, edge_index, edge_type).relu(), edge_index, edge_type)


def test_the_finite_form_computes_what_rgcnconv_does(data):
    net = gl.Architecture(RELATIONAL.layers[:1]).network(4, 5, parameterization="standard").double()
    conv = RGCNConv(4, 5, 3).double()
    root, *by_type = (p for p in net.parameters() if p.ndim == 2)
    conv.root.data, conv.weight.data = root.T, torch.stack([weight.T for weight in by_type])
    expected = conv(data.x, data.edge_index, data.edge_type)
    torch.testing.assert_close(net(data.x, data.edge_index, edge_type=data.edge_type), expected)


@pytest.mark.parametrize("options", [{}, {"aggr": "add", "root_weight": False}])
def test_wide_rgcnconvs_have_the_kernels(options, data):
    limit = gl.from_pyg(RGCN(512, **options)).kernels(data)
    estimate = gl.monte_carlo_kernels(lambda w: RGCN(w, **options), data, width=512, samples=40)
    assert relative_error(estimate.ntk, limit.ntk) < 0.03
    assert ((estimate.nngp - limit.nngp).abs() <= 4 * estimate.nngp_stderr + 1e-12).all()


def test_one_rgcnconv_has_its_ntk_exactly(data):
    conv = RGCNConv(4, 3, 3).double()
    torch.testing.assert_close(gl.from_pyg(conv).kernels(data).ntk, gl.empirical_ntk(conv, data))


def test_shared_bases_are_refused():
    with pytest.raises(ValueError, match="num_bases=2"):
        gl.from_pyg(RGCN(16, num_bases=2))


@pytest.mark.parametrize("adjacency", ["sym", "mean", "raw", "laplacian"])
@pytest.mark.parametrize("edge_type", [1, 7])
def test_a_type_is_the_graph_of_its_edges_alone(adjacency, edge_type):
    def network(aggregate):
        return gl.Architecture([aggregate, Dense(1.3, 0.2), Activation(), aggregate, Dense()])

    data = suited(random_graph(12, 60), RELATIONAL)
    alone = data.edge_subgraph(data.edge_type == edge_type)
    del alone.edge_type
    typed = network(Aggregate(adjacency, edge_type)).kernels(data)
    assert_same(typed, network(Aggregate(adjacency)).kernels(alone))


def test_types_are_part_of_a_graph_wherever_it_goes(data):
    graph = Graph.read(data, typed=True)
    assert pickle.loads(pickle.dumps(graph)).fingerprint() == graph.fingerprint()
    order = torch.randperm(data.num_edges)
    assert Graph.read(data.edge_subgraph(order), typed=True).fingerprint() == graph.fingerprint()
    before = graph.fingerprint()
    data.edge_type += 1
    assert Graph.read(data, typed=True).fingerprint() != graph.fingerprint() == before


def test_a_layer_without_a_type_is_described_as_in_earlier_files():
    assert describe(Aggregate("row"))["init_args"] == {"adjacency": "row"}


@pytest.mark.parametrize(
    ("types", "message"),
    [
        (lambda count: None, "the graph has none"),
        (lambda count: torch.zeros(count, 3), "argmax"),
        (lambda count: torch.full((count,), 0.5), "holds 0.5"),
        (lambda count: torch.full((count,), -1), "holds -1"),
    ],
)
def test_missing_or_malformed_types_are_refused(types, message, data):
    data.edge_type = types(data.num_edges)
    with pytest.raises(ValueError, match=message):
        RELATIONAL.kernels(data)


def test_a_set_must_have_types_throughout(data):
    plain, lone = random_graph(4, 5), random_graph(1, 0)
    assert RELATIONAL.graph_kernels([data, lone]).ntk.shape == (2, 2)
    with pytest.raises(ValueError, match="Graph 1 has no edge_type"):
        RELATIONAL.graph_kernels([data, plain])


def test_a_network_says_that_it_ignores_types(data):
    with pytest.warns(UserWarning, match="edge_type is not used"):
        gl.empirical_ntk(gl.GCN().network(4, 1, 8), data)


def typed_edges(data):
    ids, types = data.names.nodes, data.names.edge_types
    triples = zip(*data.edge_index.tolist(), data.edge_type.tolist(), strict=True)
    return sorted((ids[source], ids[target], types[kind]) for source, target, kind in triples)


def edge_list(*rows):
    return pd.DataFrame([row.split(" ") for row in rows], columns=["source", "target", "relation"])


def test_a_pair_of_nodes_keeps_an_edge_of_each_type():
    edges = edge_list("a b likes", "a b knows", "b a likes", "c c knows", "c a knows")
    directed = gl.read_graph(edges=edges, edge_type="relation", directed=True)
    assert typed_edges(directed) == sorted(
        row for row in map(tuple, edges.values) if row[:2] != ("c", "c")
    )
    undirected = gl.read_graph(edges=edges, edge_type="relation")
    assert typed_edges(undirected) == sorted(
        {edge for s, t, kind in typed_edges(directed) for edge in [(s, t, kind), (t, s, kind)]}
    )
    assert "types: knows (2), likes (1)" in undirected.summary


def test_numbered_types_in_a_bare_list_are_no_weights(tmp_path):
    (tmp_path / "edges.txt").write_text("a b 0\nb c 7\n")
    data = gl.read_graph(edges=tmp_path / "edges.txt", edge_type="3", directed=True)
    assert data.edge_weight is None
    assert typed_edges(data) == [("a", "b", "0"), ("b", "c", "7")]


@pytest.mark.parametrize(
    ("edges", "column", "message"),
    [
        (edge_list("a b x", "b c "), "relation", "row 2: '' in relation is no type"),
        (edge_list("a b x"), "source", "cannot hold both ends and types"),
        (edge_list("a b x"), "relatoin", "Did you mean 'relation'"),
        (np.eye(3)[::-1], "relation", "has no columns for --edge-type"),
    ],
)
def test_types_that_cannot_be_read_are_refused(edges, column, message):
    with pytest.raises(ValueError, match=message):
        gl.read_graph(edges=edges, edge_type=column)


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
    graph, x = Graph.read(data, typed=True), Columns(range(4))
    for outgoing in (False, True):
        expected = torch.zeros_like(data.x)
        senders, hearers = data.edge_index[:, data.edge_type == 2].flip([0] * outgoing)
        for node in hearers.unique():
            expected[node] = data.x[senders[hearers == node]].mean(0)
        assert_same(Along(Neighbours(x), 2, outgoing).features(graph).dense(), expected)


def test_another_graphs_types_are_matched_by_name(fitted):
    nodes, edges = followers(seed=1)
    expected = fitted.predict(data=read_followers(nodes, edges, like=fitted)).mean
    renamed = edges.replace("blocks", "mutes")  # it now sorts after the type that matters
    with pytest.warns(UserWarning, match="fitted without edges of the type mutes"):
        actual = fitted.predict(data=read_followers(nodes, renamed)).mean
    assert relative_error(actual, expected) < 0.1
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
