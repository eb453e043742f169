import networkx as nx
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

import gnn_limits as gl
from gnn_limits.graph.sparsify import UniformSample
from tests.helpers.commands import run_cli
from tests.helpers.graphs import random_graph


def undirected(nodes, edges, seed=0):
    data = random_graph(nodes, edges, seed=seed)
    data.edge_index, data.edge_weight = to_undirected(data.edge_index, data.edge_weight, nodes)
    return data


def laplacian(data):
    matrix = torch.zeros(data.num_nodes, data.num_nodes, dtype=torch.float64)
    matrix[tuple(data.edge_index)] = data.edge_weight.double()
    return matrix.sum(1).diag() - matrix


def components(data):
    graph = nx.empty_graph(data.num_nodes)
    graph.add_edges_from(data.edge_index.T.tolist())
    return nx.number_connected_components(graph)


def worst_distortion(sparse, data):
    spectrum, basis = torch.linalg.eigh(laplacian(data))
    whiten = basis[:, spectrum > 1e-9] / spectrum[spectrum > 1e-9].sqrt()
    return float((torch.linalg.eigvalsh(whiten.T @ laplacian(sparse) @ whiten) - 1).abs().max())


@given(st.integers(1, 25), st.integers(0, 40), st.integers(0, 99))
def test_exact_resistances_match_the_pseudo_inverse(nodes, edges, seed):
    data = undirected(nodes, edges, seed)
    inverse, (i, j) = torch.linalg.pinv(laplacian(data), atol=1e-9), data.edge_index
    resistances = gl.EffectiveResistance().resistances(data)
    torch.testing.assert_close(resistances, inverse[i, i] + inverse[j, j] - 2 * inverse[i, j])
    assert float(resistances @ data.edge_weight / 2) == pytest.approx(nodes - components(data))


@pytest.mark.parametrize("name", ["weighted", "Cora"])
def test_projected_resistances_are_near_the_exact_ones(name, request):
    if name == "Cora":
        data = gl.load_dataset(name, request.getfixturevalue("data_root"))
    else:
        data = undirected(400, 700)
        data.edge_weight = data.edge_weight**12  # nine orders of magnitude
    exact, projected = (gl.EffectiveResistance(exact=e).resistances(data) for e in (True, False))
    assert ((projected - exact).abs() <= 0.15 * exact).double().mean() > 0.95


def test_it_keeps_the_quadratic_form_better_than_uniform_sampling():
    graph = nx.ring_of_cliques(4, 60)
    edges = to_undirected(torch.tensor(list(graph.edges)).T)
    data = Data(edge_index=edges, edge_weight=torch.ones(edges.shape[1]), num_nodes=len(graph))
    for seed in range(3):
        ours, uniform = (cls(0.3, seed)(data) for cls in (gl.EffectiveResistance, UniformSample))
        assert ours.num_edges == uniform.num_edges == 2 * round(0.3 * len(graph.edges))
        assert worst_distortion(ours, data) < 0.8 * worst_distortion(uniform, data)
        assert ours.spectral_error == pytest.approx(worst_distortion(ours, data), rel=0.02)


def test_the_laplacian_is_right_on_average_and_a_seed_fixes_the_sample():
    data = undirected(10, 40)
    draws = [gl.EffectiveResistance(0.5, seed)(data) for seed in range(300)]
    std, mean = torch.std_mean(torch.stack(list(map(laplacian, draws))), dim=0)
    assert ((mean - laplacian(data)).abs() <= 4.5 * std / 300**0.5 + 1e-9).all()
    assert gl.EffectiveResistance(0.5, 7)(data).edge_index.equal(draws[7].edge_index)
    assert draws[0].spectral_error == pytest.approx(worst_distortion(draws[0], data))


def test_options_and_what_stays_as_it_was():
    data = undirected(60, 150)
    data.edge_attr, before = data.edge_index.T.clone(), data.edge_index.clone()
    sparse = gl.EffectiveResistance(0.45, reweight=False, connected=True)(data)
    assert components(sparse) == components(data)
    assert sparse.edge_attr.equal(sparse.edge_index.T)
    assert sparse.edge_weight.unique().tolist() == [1]
    assert data.edge_index.equal(before)
    whole = gl.EffectiveResistance(1)(data)
    assert whole.edge_weight.equal(data.edge_weight)
    assert whole.spectral_error == 0
    assert gl.EffectiveResistance()(undirected(3, 0)).num_edges == 0


def test_bad_input():
    for keep in (0, -0.1, 1.5, float("nan"), "half"):
        with pytest.raises(ValueError, match="above 0 and at most 1"):
            gl.EffectiveResistance(keep)
    with pytest.raises(ValueError, match="is directed"):
        gl.EffectiveResistance()(random_graph(6, 9))
    data = undirected(30, 60)
    with pytest.raises(ValueError, match=r"connected takes 2\d\. Raise keep to 0\.[45]"):
        gl.EffectiveResistance(0.1, connected=True)(data)
    data.edge_weight *= -1
    with pytest.raises(ValueError, match="negative weights"):
        gl.EffectiveResistance()(data)


def test_networks_and_kernels_get_the_same_sparse_graph(tmp_path, capsys):
    expected = gl.EffectiveResistance(0.5, 3)(gl.load_dataset("BlockModel:200", seed=3))
    served = gl.GraphDataModule("BlockModel:200", seed=3, sparsify=0.5).data
    assert served.edge_weight.equal(expected.edge_weight)
    options = "--data=BlockModel:200", "--seed=3", "--sparsify=0.5", "--models=gntk"
    assert run_cli("compare", *options, "--no-report", "--out", tmp_path) == 0
    assert f"spectral error of {expected.spectral_error:.2f}" in capsys.readouterr().out
    assert len(pd.read_csv(tmp_path / "results.csv")) == 1
