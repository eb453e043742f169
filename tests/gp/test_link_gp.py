"""``LinkGP`` on graphs whose missing edges are known."""

import networkx as nx
import numpy as np
import pytest
import torch
from sklearn.base import clone
from torch_geometric.data import Data, HeteroData

import gnn_limits as gl
from gnn_limits.gp import link_model
from gnn_limits.links import sampling
from tests.helpers.links import as_set, auc, drawn, neighbourly, undirected


@pytest.fixture(autouse=True, scope="module")
def _with_small_samples():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(link_model, "_TRAINING", 400)
        patch.setattr(sampling, "_HIDDEN", 300)
        yield


@pytest.fixture(scope="module")
def town():
    """A GP that lacks a tenth of the edges, those edges, the known ones and the other pairs."""
    _, edges, others = neighbourly(300, reach=0.11)
    hidden, known = np.split(edges, [edges.shape[1] // 10], 1)
    return gl.LinkGP().fit(undirected(known, 300)), hidden, known, others


@pytest.mark.parametrize("shape", ["repeated", "directed", "with a reverse type", "encoder"])
def test_on_a_random_graph_nothing_is_learnt_and_nothing_promised(shape):
    is_directed = shape in ("directed", "with a reverse type")
    edges, others = drawn(np.full((150, 150), 0.1 - 0.05 * is_directed), directed=is_directed)
    hidden, known = np.split(edges, [300], 1)
    data, gp = undirected(np.hstack([known, known]), 150), gl.LinkGP()
    if shape == "directed":
        data.edge_index = torch.from_numpy(known)
    if shape == "with a reverse type":
        data.edge_type, gp.edge_type = torch.arange(2).repeat_interleave(2 * known.shape[1]), 0
    gp.architecture = gl.GCN() if shape == "encoder" else None
    assert abs(auc(gp.fit(data), hidden, others[:, :2000]) - 0.5) < 0.06  # three standard errors
    assert gp.top(20)[1].mean() < 0.15  # after a leak, it would be sure of some


@pytest.mark.parametrize(
    "shape", ["timed", "an isolated node", "isolated nodes", "sparse", "no side"]
)
def test_pairs_unlike_any_in_the_sample_of_a_random_graph_get_no_high_chances(shape):
    linked, edges = (600, 360) if shape == "sparse" else (150, 700)
    nodes = linked + {"an isolated node": 1, "isolated nodes": 20, "no side": 2}.get(shape, 0)
    pairs = np.random.default_rng(0).integers(linked, size=(2, edges))
    data = undirected(pairs // 2 + [[0], [75]] if shape == "no side" else pairs, nodes)
    if shape == "timed":
        data = Data(edge_index=torch.tensor(pairs), edge_time=torch.arange(edges), num_nodes=nodes)
    every = torch.triu_indices(nodes, nodes, 1)[:, :: 10 if shape == "sparse" else 1]
    chances = gl.LinkGP().fit(data).predict(every).probabilities[:, 1]
    due = edges / 9 / {"timed": 2, "sparse": 10}.get(shape, 1)
    assert chances[chances < 1].max() < 0.4
    assert chances[chances < 1].sum() == pytest.approx(due, rel=0.4)


def test_the_karate_club_s_likeliest_edges_join_near_members():
    pairs, chances = gl.LinkGP().fit(gl.load_dataset("KarateClub")).top(10)
    assert max(nx.shortest_path_length(nx.karate_club_graph(), *p) for p in pairs.T.tolist()) <= 3
    assert chances.sum() < 78 / 9


@pytest.mark.xdist_group("town")
def test_the_chances_add_up_and_hold_at_the_top(town):
    gp, hidden, _, others = town
    assert auc(gp, hidden, others[:, :2000]) > 0.97
    every = gp.predict(np.hstack([hidden, others])).probabilities
    assert every[:, 1].sum() == pytest.approx(hidden.shape[1], rel=0.25)
    assert torch.allclose(every.sum(1), torch.ones(len(every)).double())
    pairs, chances = gp.top(200)
    found = len(as_set(pairs) & as_set(hidden))
    assert abs(found - chances.sum()) < 3.5 * chances.sum().sqrt()


@pytest.mark.xdist_group("town")
def test_the_lists_are_those_of_brute_force(town):
    gp, _, known, _ = town
    nodes = [17, 3, 250, 99]
    every = gp.predict([np.repeat(nodes, 300), np.tile(np.arange(300), 4)]).probabilities[:, 1]
    pairs, chances = gp.top(5, nodes)
    assert pairs[0].tolist() == np.repeat(nodes, 5).tolist()
    expected = every.where(every < 1, 0).reshape(4, 300).topk(5).values
    assert torch.allclose(chances.reshape(4, 5), expected, rtol=1e-4)

    pairs, chances = gp.top(1000, [17])  # more than it lacks
    assert len(chances) == 299 - (known == 17).sum()
    pairs, chances = gp.top(50)
    assert len(as_set(pairs) - as_set(known)) == 50
    assert torch.allclose(gp.predict(pairs.flip(0)).probabilities[:, 1], chances, rtol=1e-4)
    assert chances[0] >= expected.max() * (1 - 1e-4)


@pytest.mark.xdist_group("town")
def test_a_known_edge_is_certain_and_a_loop_impossible(town):
    gp, _, known, _ = town
    pairs = np.hstack([known[::-1, :1], [[5], [5]]])
    assert gp.predict(pairs).probabilities.tolist() == [[0, 1], [1, 0]]
    assert gp.predict(torch.empty(2, 0).long()).probabilities.shape == (0, 2)
    with pytest.raises(ValueError, match=r"shape \(3, 2\), not \(2, pairs\)"):
        gp.predict([[0, 1], [2, 3], [4, 5]])
    with pytest.raises(IndexError, match="Node 300 was requested"):
        gp.predict([[0], [300]])


@pytest.mark.xdist_group("town")
def test_a_saved_model_predicts_the_same_and_follows_its_graph(town, tmp_path, capsys):
    gp, hidden, known, others = town
    gp.save(path := tmp_path / "model.npz")
    shuffled = undirected(known[::-1, ::-1].copy(), 300)
    for loaded in (gl.LinkGP.load(path), gl.LinkGP.load(path, shuffled)):
        assert torch.allclose(loaded.predict(hidden).mean, gp.predict(hidden).mean, rtol=1e-6)
    assert clone(loaded).missing == gp.missing

    wrong = others[:, :5]
    grown = gl.LinkGP.load(path, undirected(np.hstack([known, hidden, wrong, [[300], [7]]]), 301))
    assert "The prior is kept" in capsys.readouterr().err
    assert grown.architecture == gp.architecture
    assert (grown.predict(hidden).probabilities[:, 1] == 1).all()
    assert grown.top(3, [300])[0].shape == (2, 3)
    assert len(as_set(grown.suspects(12)[0]) & as_set(wrong)) >= 4
    with pytest.raises(ValueError, match=r"Open it with LinkGP\.load"):
        gl.NodeGP.load(path)


def test_nodes_without_edges_are_placed_by_their_features():
    places, edges, others = neighbourly(150, reach=0.2)
    is_new = (edges < 8).any(0)
    gp = gl.LinkGP().fit(undirected(edges[:, ~is_new], 150, x=torch.from_numpy(places)))
    assert auc(gp, edges[:, is_new], others[:, (others < 8).any(0)]) > 0.9
    assert len(as_set(gp.top(5, range(8))[0]) & as_set(edges)) > 15


def test_an_encoder_finds_communities_and_is_saved(tmp_path):
    groups = np.arange(90) % 6
    edges, others = drawn(np.where(groups[:, None] == groups, 0.6, 0.003))
    gp = gl.LinkGP(gl.GCN()).fit(undirected(edges[:, 40:], 90))
    assert auc(gp, edges[:, :40], others[:, :500]) > 0.85
    found = gp.predict(others[:, :200])  # nothing but the encoder's GP orders them
    assert (found.mean[found.moments.mean[:, 1].argsort(), 1].diff() >= 0).all()
    gp.save(tmp_path / "model.npz")
    loaded = gl.LinkGP.load(tmp_path / "model.npz")
    assert torch.allclose(loaded.predict(others[:, :9]).mean, gp.predict(others[:, :9]).mean)


def test_a_directed_graph_learns_that_edges_are_returned():
    edges, others = drawn(np.full((120, 120), 0.04))
    replies = edges[::-1, : edges.shape[1] * 3 // 4]
    gp = gl.LinkGP().fit(
        Data(edge_index=torch.tensor(np.hstack([edges, replies[:, 40:]])), num_nodes=120)
    )
    assert auc(gp, replies[:, :40], others[:, :500]) > 0.97
    assert as_set(gp.top(30)[0], True) <= as_set(edges[::-1], True)


def test_weights_tell_which_shared_neighbours_count():
    groups = np.arange(100) % 10
    strong, others = drawn(0.6 * (groups[:, None] == groups))
    weak, others = np.split(others[:, groups[others[0]] != groups[others[1]]], [700], 1)
    weights = torch.cat([torch.full([strong.shape[1] - 30], 50.0), torch.ones(700)]).repeat(2)
    data = undirected(np.hstack([strong[:, 30:], weak]), 100, edge_weight=weights)
    assert auc(gl.LinkGP().fit(data), strong[:, :30], others[:, :500]) > 0.9


def test_with_times_it_predicts_the_next_edges():
    """Edges join the nodes that are active at their time, who keep changing."""
    rng, times = np.random.default_rng(0), np.arange(1300)
    edges = rng.permutation(120)[(times // 8 + rng.integers(25, size=(2, 1300))) % 120]
    data = undirected(edges[:, :1220], 120, edge_time=torch.arange(1220).repeat(2))
    new = np.array(
        [list(pair) for pair in as_set(edges[:, 1220:]) - as_set(edges[:, :1220]) if len(pair) > 1]
    ).T
    others = np.array(list(nx.non_edges(nx.Graph(edges.T.tolist())))).T
    assert auc(gl.LinkGP().fit(data), new, others) > 0.95


def shop():
    """Users, who buy items of their taste, and follow users."""
    rng = np.random.default_rng(0)
    likes = np.arange(40)[:, None] % 4 == np.arange(60) % 4
    bought = rng.permutation(np.stack(np.nonzero(rng.random((40, 60)) < 0.5 * likes)), axis=1)
    data = HeteroData(item={"num_nodes": 60}, user={"num_nodes": 40})
    data["user", "buys", "item"].edge_index = torch.from_numpy(bought[:, 30:])
    data["item", "rev_buys", "user"].edge_index = torch.from_numpy(bought[:, 30:]).flip(0)
    data["user", "follows", "user"].edge_index = torch.from_numpy(rng.integers(40, size=(2, 60)))
    return data, bought[:, :30], np.stack(np.nonzero(~likes))


def test_a_relation_of_a_hetero_graph_counts_each_end_within_its_type(tmp_path):
    data, hidden, unliked = shop()
    with pytest.raises(ValueError, match="Name the one to predict with edge_type="):
        gl.LinkGP().fit(data)
    gl.LinkGP(edge_type=("user", "buys", "item")).fit(data).save(tmp_path / "model.npz")
    gp = gl.LinkGP.load(tmp_path / "model.npz", data)
    assert auc(gp, hidden, unliked) > 0.95
    users, items = gp.top(3, [39, 0])[0]
    assert users.tolist() == [39] * 3 + [0] * 3
    assert (items % 4 == users % 4).all()


@pytest.mark.parametrize("shape", ["bipartite", "one way", "typed"])
def test_only_pairs_that_the_graph_could_have_are_proposed(shape):
    data = shop()[0].to_homogeneous()  # the items come first
    if shape != "typed":
        kept = data.edge_type < (2 if shape == "bipartite" else 1)
        data = Data(edge_index=data.edge_index[:, kept], num_nodes=100)
    gp = gl.LinkGP().fit(data)
    possible = as_set(data.edge_index >= 60, True)
    for pairs, _ in (gp.top(2000), gp.top(70, [0, 99])):
        assert as_set(pairs >= 60, True) <= possible
    assert gp.predict([[0], [1]]).probabilities[0, 1] == 0


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (nx.empty_graph(9), "has no edges"),
        (nx.path_graph(9), "8 edges, which are too few to hide"),
        (nx.complete_graph(9), "too few are missing"),
        (nx.complete_bipartite_graph(6, 6), "too few are missing"),
    ],
)
def test_a_graph_that_teaches_nothing_is_refused(graph, message):
    with pytest.raises(ValueError, match=message):
        gl.LinkGP().fit(undirected(np.array(graph.edges, int).reshape(-1, 2).T, len(graph)))
