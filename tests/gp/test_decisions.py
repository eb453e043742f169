"""What to label next, which labels look wrong, and where a prediction comes from."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import gnn_limits as gl
from gnn_limits.engine import nystrom
from gnn_limits.gp import suggestions
from tests.helpers.graphs import regression
from tests.helpers.oracles import dense_posterior, dense_prior
from tests.helpers.tables import FILES


def by_brute_force(prior, noise, train, candidates, count):
    """Each time, the candidate with whose label a dense solve leaves the least variance."""
    chosen, everyone, zeros = [], torch.arange(len(prior)), torch.zeros(len(prior)).double()

    centring = torch.eye(len(prior)).double() - 1 / len(prior)
    at_first = (centring @ prior @ centring).diag()
    at_first = at_first.clamp_min(0.05 * at_first.mean())
    noise = noise if len(train) >= 30 else at_first.mean()

    def variance_left(node):
        labelled = torch.tensor([*train, *chosen, node])
        left = dense_posterior(prior, noise, zeros, labelled, everyone, 0)[1].diag()
        return (left / at_first).sum()

    for _ in range(count):
        chosen.append(min(set(candidates) - set(chosen), key=variance_left))
    return chosen


def cliques(count, size):
    block = torch.block_diag(*[1 - torch.eye(size)] * count)
    return Data(x=torch.ones(count * size, 1), edge_index=block.nonzero().T)


@pytest.mark.parametrize(("unit", "labels"), [(False, 30), (True, 30), (False, 8)])
def test_suggestions_are_those_of_brute_force(unit, labels):
    data = regression(70, labels)
    data.y[45:] = torch.nan
    gp = gl.NodeGP(gl.GCN(bias_var=0.2), "ntk", unit_diagonal=unit).fit(data)
    prior, noise = dense_prior(gp, data)
    problem = prior if labels >= 30 else gp.architecture.kernels(data).ntk, noise, range(labels)
    assert gp.suggest(6).tolist() == by_brute_force(*problem, range(45, 70), 6)
    given = [3, 32, 32, 40, 51, 60]
    assert gp.suggest(3, given).tolist() == by_brute_force(*problem, given[1:], 3)


def test_an_approximation_suggests_as_brute_force_does_on_its_own_kernel():
    gp = gl.NodeGP(gl.GCN(), inducing=12).fit(regression(70, 30))
    prior = gp._fitted.solver.joint(np.arange(70)).prior
    expected = by_brute_force(prior, gp._fitted.solver.noise, range(30), range(45, 70), 4)
    assert gp.suggest(4).tolist() == expected


@pytest.mark.parametrize("whole_up_to", [3000, 10])
def test_without_labels_a_batch_visits_every_community(monkeypatch, whole_up_to):
    for name, value in {"_WHOLE_UP_TO": whole_up_to, "_SAMPLE": 60, "_HUBS": 5}.items():
        monkeypatch.setattr(suggestions, name, value)
    data = cliques(6, 20)
    assert sorted(gl.NodeGP().suggest(6, data=data) // 20) == list(range(6))
    data.y, data.train_mask = torch.full((120,), -1), torch.arange(120) % 60 == 0
    data.y[data.train_mask] = 0
    assert sorted(gl.NodeGP().suggest(4, data=data) // 20) == [1, 2, 4, 5]


def test_suggest_says_what_it_cannot_do():
    gp = gl.NodeGP(gl.GCN(), learn=()).fit(data := regression(70, 50))
    with pytest.warns(UserWarning, match="only 5 nodes"):
        assert sorted(gp.suggest(9).tolist()) == list(range(65, 70))
    with pytest.raises(ValueError, match="At most 1,000"):
        gp.suggest(5000)
    with pytest.raises(ValueError, match=r"update\(data\)"):
        gp.suggest(1, data=data)
    with pytest.raises(ValueError, match="Pass data="):
        gl.NodeGP().suggest(1)


@pytest.mark.parametrize("options", [{}, {"inducing": 40}, {"log_target": True}])
def test_suspects_are_the_planted_values(options):
    data = regression(150, 120)
    data.y[[7, 90]] += torch.tensor([25.0, -15.0]).double()
    assert sorted(gl.NodeGP(gl.FCN(), **options).fit(data).suspects(2).tolist()) == [7, 90]


def test_suspects_are_the_planted_classes():
    data = cliques(4, 15)
    data.y, data.train_mask = torch.arange(60) // 15, torch.arange(60) % 5 > 0
    data.y[[8, 41]] = torch.tensor([2, 0])
    assert sorted(gl.NodeGP().fit(data).suspects(2).tolist()) == [8, 41]


def test_shares_are_those_of_a_dense_solve():
    data, node = regression(), 70
    parts = {"GCN": gl.GCN(bias_var=0.3), "FCN": gl.FCN(weight_var=1.7)}
    gp = gl.NodeGP(parts["GCN"] + parts["FCN"], "ntk", learn=(), unit_diagonal=False).fit(data)
    values, why = gp.fitted_values, gp.explain(node)
    kernels = {
        name: values["scale"] * values["weights"][name] * part.kernels(data).ntk[:, :50]
        for name, part in parts.items()
    }
    whole, y = sum(kernels.values()), data.y[:50] - data.y[:50].mean()
    inverse = (whole[:50] + values["noise"] * torch.eye(50).double()).inverse()
    torch.testing.assert_close(why.by_node, (whole[node] @ inverse * y)[why.nodes])
    torch.testing.assert_close(why.by_part, {n: k[node] @ inverse @ y for n, k in kernels.items()})
    assert why.by_node.abs().diff().max() <= 0


@pytest.mark.parametrize("architecture", [None, gl.SkipGNN(), gl.GCN(3) + gl.FCN()])
@pytest.mark.parametrize("inference", ["exact", "nystrom", "layerwise"])
@pytest.mark.parametrize("target", ["classes", "two"])
def test_shares_add_up_to_the_prediction(monkeypatch, architecture, inference, target):
    if inference == "layerwise":
        monkeypatch.setattr(nystrom, "LAYERWISE_ABOVE", 0)
    data = regression()
    two = torch.stack([data.y, 100 * data.x[:, 1]], 1)
    data.y = two if target == "two" else (data.y / 4).long() % 3
    unit = {"unit_diagonal": target == "two"} if architecture else {}
    gp = gl.NodeGP(architecture, learn=(), inducing=None if inference == "exact" else 20, **unit)
    why, mean = gp.fit(data).explain(72), gp.predict([72]).mean[0]
    for total in (why.base + why.by_node.sum(0), why.base + sum(why.by_part.values()), why.mean):
        torch.testing.assert_close(total, mean, rtol=1e-6, atol=1e-6)


def test_nodes_go_by_the_ids_of_a_table():
    data = gl.read_graph(FILES["nodes"], FILES["edges"], "team")
    gp, ids = gl.NodeGP().fit(data), data.names.nodes
    torch.testing.assert_close(gp.predict(ids[[9, 4]].tolist()).mean, gp.predict([9, 4]).mean)
    assert set(gp.suggest(2, ids[data.y < 0][:2]).tolist()) == set(np.flatnonzero(data.y < 0)[:2])
    why = gp.explain(ids[9])
    lines = str(why).splitlines()
    assert lines[0].startswith(
        f"Node {ids[9]}: the score of class {gp.class_names[why.mean.argmax()]}"
    )
    assert lines[2].split()[1].rstrip(",") == ids[why.nodes[0]]
    assert "its own label" in str(gp.explain(int(gp.suspects(1))))
    with pytest.raises(ValueError, match=r"No node has the id '9'.*first ids are '001'"):
        gp.explain("9")
