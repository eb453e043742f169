"""``GraphGP``, and its default prior."""

import copy
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data
from torch_geometric.utils import coalesce

import gnn_limits as gl
from gnn_limits.data.examples import Graphs
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.graph.pyg import TYPES
from gnn_limits.priors import set_parts
from tests.helpers.oracles import relative_error
from tests.helpers.pyg_models import Classifier


def coloured(size, seed):
    """A directed graph with three colours of node and two types of edge. Its target counts the
    edges of type 1 that leave the first colour."""
    generator = torch.Generator().manual_seed(seed)
    colours = torch.randint(3, (size,), generator=generator)
    edge_index = coalesce(torch.randint(size, (2, 2 * size), generator=generator))
    types = torch.randint(2, edge_index.shape[1:], generator=generator)
    count = ((types == 1) & (colours[edge_index[0]] == 0)).sum()
    y = count + 0.1 * torch.randn(1, generator=generator, dtype=torch.float64)
    return Data(torch.eye(3)[colours], edge_index, y=y, edge_type=types)


def some(count, first=0, sizes=range(3, 11)):
    return [coloured(sizes[seed % len(sizes)], seed) for seed in range(first, first + count)]


def without(key, graphs):
    return [copy.copy(graph).update({key: None}) for graph in graphs]


def labels(graphs):
    return torch.cat([graph.y for graph in graphs])


@pytest.fixture(scope="module")
def fitted():
    """Its last five graphs have no label."""
    return gl.GraphGP().fit(some(80) + without("y", some(5, first=80)))


@pytest.mark.parametrize("pooling", ["sum", "mean"])
def test_the_posterior_is_the_textbooks(pooling):
    train, new = (without("edge_type", graphs) for graphs in (some(20), some(4, first=20)))
    gin = gl.GIN(weight_var=1.5, bias_var=0.3)
    gp = gl.GraphGP(gin, "ntk", pooling=pooling, learn=(), unit_diagonal=False).fit(train)
    values, y = gp.fitted_values, labels(train)
    kernel = values["scale"] * gin.graph_kernels(train + new, pooling=pooling).ntk
    weights = torch.linalg.solve(
        kernel[:20, :20] + values["noise"] * torch.eye(20), kernel[:20, 20:]
    )
    variance = (kernel[20:, 20:] - kernel[20:, :20] @ weights).diag() + values["noise"]
    prediction = gp.predict(new)
    assert relative_error(prediction.mean, y.mean() + weights.T @ (y - y.mean())) < 1e-5
    assert relative_error(prediction.variance, variance) < 1e-5


@pytest.mark.filterwarnings("ignore:data.edge_type is not used")
def test_wide_networks_of_the_parts_have_their_kernels():
    graphs = some(3, sizes=(2, 4, 5))
    for i, graph in enumerate(graphs):  # a measurement of each node, and one of the graph
        graph.x = torch.cat(
            [graph.x, 5 * torch.randn(graph.num_nodes, 1), (3.0 + i) * graph.x.sum(1, True)], 1
        )
    offered = list(set_parts.SetOffer(GraphSet.read(graphs, used=TYPES), 3))
    assert len(offered) == 6 * 4 + 2
    batch = Batch.from_data_list(graphs)
    for part in [*offered[:24:5], offered[19], *offered[24:]]:  # each trunk and each head
        limit = part.graph_kernels(graphs)
        estimate = gl.monte_carlo_kernels(part, batch, width=256, samples=12)
        assert relative_error(estimate.ntk, limit.ntk) < 0.15, part.name


def test_a_target_that_grows_with_the_graph_needs_no_setting(fitted):
    larger = some(30, first=100, sizes=range(20, 30))
    assert fitted.predict(larger).scores(labels(larger))["r2"] > 0.9
    assert fitted.summary.startswith("the types of edges")


def test_a_target_that_does_not_grow_needs_none_either():
    def share(graphs):
        return torch.stack([graph.x[:, 0].mean() for graph in graphs])

    train, larger = some(40), some(30, first=100, sizes=range(20, 30))
    gp = gl.GraphGP().fit(train, share(train) + 0.01 * torch.randn(40))
    assert gp.predict(larger).scores(share(larger))["r2"] > 0.9


def test_a_graph_has_one_prediction_however_it_is_asked_for(fitted):
    graphs, expected = some(5, first=80), fitted.predict(range(80, 85))
    ways = {"graphs": graphs}, {"data": Batch.from_data_list(graphs)}
    for way in (*ways, {"graphs": range(3, 8), "data": some(8, first=77)}):
        torch.testing.assert_close(fitted.predict(**way).mean, expected.mean)
        torch.testing.assert_close(fitted.predict(**way).variance, expected.variance)
    torch.testing.assert_close(fitted.predict(graphs[0]).mean, expected.mean[:1])


@pytest.mark.parametrize("join", [list, Batch.from_data_list])
def test_new_graphs_may_have_labels_and_masks_of_their_nodes(fitted, join):
    graphs = some(3, first=500)
    expected = fitted.predict(graphs).mean
    for graph in graphs:
        graph.y, graph.train_mask = graph.x.argmax(1), graph.x[:, 0] > 0
    assert torch.equal(fitted.predict(join(graphs)).mean, expected)


def test_a_saved_model_predicts_new_graphs_alike(fitted, tmp_path):
    fitted.save(path := tmp_path / "model.npz")
    new = some(3, first=200)
    torch.testing.assert_close(gl.GraphGP.load(path).predict(new).std, fitted.predict(new).std)
    with pytest.raises(ValueError, match=r"is a model of graphs. Open it with GraphGP.load"):
        gl.NodeGP.load(path)
    with pytest.raises(ValueError, match="fitted on another graph"):
        gl.GraphGP.load(path, some(85, first=1))


def test_decisions_are_about_graphs(fitted):
    assert sorted(fitted.suggest(5).tolist()) == [80, 81, 82, 83, 84]
    explanation = fitted.explain(82)
    assert str(explanation).startswith("Graph 82")
    total = explanation.base + sum(explanation.by_part.values())
    torch.testing.assert_close(total, fitted.predict([82]).mean[0])
    low, high = fitted.predict(new := some(60, first=300)).conformal(0.9)
    assert 0.75 < ((low < labels(new)) & (labels(new) < high)).double().mean() < 1
    assert len(set(gl.GraphGP().suggest(4, data=without("y", some(12))).tolist())) == 4


def test_an_update_takes_in_graphs_and_labels(fitted, capsys):
    gp, y = copy.copy(fitted), labels(graphs := some(90))
    y[7] += 5
    gp.update(graphs, y)
    assert "New graphs: 5; new labels: 10; changed labels: 1." in capsys.readouterr().err
    assert gp.suspects(1).tolist() == [7]


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        (None, {"inducing": 30}),
        (None, {"dtype": torch.float32}),
        ([gl.GIN(), gl.FCN()], {}),
        (gl.GIN() + gl.FCN(), {"inducing": 30}),
        (gl.from_pyg(Classifier(3, 16, 1)), {}),
    ],
)
def test_it_has_the_options_of_node_gp(architecture, options, tmp_path):
    train, new = (without("edge_type", graphs) for graphs in (some(40), some(20, first=40)))
    train_y, new_y = (torch.stack([g.x[:, 0].sum() for g in graphs]) for graphs in (train, new))
    gp = gl.GraphGP(architecture, **options).fit(train, train_y + 0.1 * torch.randn(40))
    assert gp.predict(new).scores(new_y)["r2"] > 0.3
    gp.save(tmp_path / "model.npz")
    loaded = gl.GraphGP.load(tmp_path / "model.npz")
    assert relative_error(loaded.predict(new).mean, gp.predict(new).mean) < 1e-4


def star(leaves):
    return Data(
        edge_index=torch.tensor([list(range(1, leaves + 1)), [0] * leaves]), num_nodes=leaves + 1
    )


def test_graphs_without_features_may_have_new_degrees_and_named_classes():
    sizes = [2, 3, 4, 7, 8, 9] * 3
    gp = gl.GraphGP().fit(list(map(star, sizes)), ["few" if n < 5 else "many" for n in sizes])
    with (
        pytest.warns(UserWarning, match="fitted without node's degree=12"),
        pytest.warns(UserWarning, match=r"No training graph has node's degree=\(other\)"),
    ):
        probabilities = gp.predict([star(3), star(12)]).probabilities
    assert [gp.class_names[k] for k in probabilities.argmax(1)] == ["few", "many"]


def test_a_type_of_edge_that_no_training_graph_has_is_reported(fitted):
    (graph,) = some(1)
    graph.edge_type[0] = 5
    with pytest.warns(UserWarning, match="No training graph has edge type 5. That is in 1 of"):
        fitted.predict([graph, *some(2)])
    assert fitted.predict(Data(x=torch.eye(3))).std.isfinite().all()  # no edges, so no types


def test_masks_are_followed_and_y_overrides_them(capsys):
    batch = Batch.from_data_list(some(12))
    batch.train_mask = torch.arange(12) < 8
    assert gl.GraphGP().fit(batch).training_nodes.tolist() == list(range(8))
    assert len(gl.GraphGP().fit(batch, batch.y).training_nodes) == 12
    graphs = [
        graph.update({"train_mask": batch.train_mask[i, None]}) for i, graph in enumerate(some(12))
    ]
    assert len(gl.GraphGP().fit(graphs).training_nodes) == 8
    assert "The 4 labelled graphs outside train_mask are held out" in capsys.readouterr().err


def test_costly_parts_are_left_out_with_a_word(monkeypatch, capsys):
    monkeypatch.setattr(set_parts, "_MOST_PAIRS", sum(g.num_nodes for g in some(12)) ** 2 / 2)
    names = gl.GraphGP().fit(some(12)).fitted_values["weights"]
    assert {name.split(",")[0] for name in names} <= {"nodes", "1 hop"}
    assert 'On a set this large, the default prior leaves out "2 hops"' in capsys.readouterr().err


@pytest.mark.parametrize(
    ("graphs", "y", "message"),
    [
        (some(4), [0, 1], "one label for each of the 4 graphs"),
        (some(4), [1, -1, 1, -1], "A label of -1 means none"),
        (some(2), ["a", 2], "y mixes kinds"),
        (without("y", some(4)), None, "train_mask selects no graphs"),
        ([g.update({"y": g.x[:, 0]}) for g in some(4)], None, "For nodes' labels, use NodeGP"),
        ([*some(2), *without("edge_type", some(1))], None, "Graph 2 has no edge_type"),
        (some(1) * 4, [0, 1, 0, 1], "Neither features nor edges tell the training graphs apart"),
    ],
)
def test_bad_sets_are_refused(graphs, y, message):
    with pytest.raises(ValueError, match=message):
        gl.GraphGP().fit(graphs, y)


def test_each_gp_points_to_the_other():
    with pytest.raises(ValueError, match="GraphGP"):
        gl.NodeGP().fit(Batch.from_data_list(some(4)))
    with pytest.raises(ValueError, match="use NodeGP"):
        gl.GraphGP().fit(gl.load_dataset("KarateClub"))
    with pytest.raises(TypeError, match="from_pyg"):
        gl.GraphGP(pyg.GCN(3, 4, 2))


@given(st.integers(0, 10_000))
def test_a_graphs_hash_ignores_the_order_of_its_nodes_and_nothing_else(seed):
    graph, order = coloured(6, seed), torch.from_numpy(np.random.default_rng(seed).permutation(6))
    same = Data(graph.x[order], order.argsort()[graph.edge_index], edge_type=graph.edge_type)
    retyped, recoloured = graph.clone(), graph.clone()
    retyped.edge_type[0] ^= 1
    recoloured.x[0] = recoloured.x[0].roll(1)
    hashes = Graphs(GraphSet.read([graph, same, retyped, recoloured], used=TYPES)).hashes
    assert hashes[0] == hashes[1]
    assert len(set(hashes)) == 3


def test_no_two_sets_of_flags_have_one_hash():
    flags = [
        torch.eye(24)[list(ones)].sum(0, True) for ones in itertools.combinations(range(24), 3)
    ]
    union = Batch(x=torch.cat(flags), ptr=torch.arange(len(flags) + 1))
    assert len(set(Graphs.read(union, torch.float32, None, ()).hashes)) == len(flags)
