"""Which pairs a graph could have, and how often each is drawn."""

import networkx as nx
import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from gnn_limits.links import hiding
from gnn_limits.links.kinds import UNKNOWN, sides_of
from gnn_limits.links.non_edges import ROUNDS, NonEdges, Rates
from tests.helpers.links import known_of, undirected


@pytest.mark.parametrize("shape", ["undirected", "directed", "typed", "one way"])
def test_pairs_are_drawn_as_often_as_their_draws_say(shape):
    rng = np.random.default_rng(0)
    edges, types = rng.integers(14, size=(2, 70)), torch.arange(16) % 3  # two nodes have no edge
    data = (
        undirected(edges[:, :35], 16)
        if shape == "undirected"
        else Data(edge_index=torch.tensor(edges), num_nodes=16)
    )
    if shape in ("typed", "one way"):
        first, second = types[edges]
        data.node_type, data.edge_index = (
            types,
            data.edge_index[:, first <= second if shape == "typed" else first < second],
        )
        data.edge_index = torch.cat(
            [data.edge_index, torch.tensor([[0, 3, 6, 9, 12], [1, 5, 8, 4, 2]])], 1
        )
    known, rates, count = known_of(data), Rates(1, 2, 0.5, 0.3, 0.05, 0.4), 20_000
    assert known.is_directed == (shape in ("directed", "typed"))
    sources = NonEdges(known, np.ones(16, bool))
    keys, seen = np.unique_counts(known.keys(sources.drawn(rates, count, known, rng)[0]))

    assert len(keys) == known.missing_pairs
    pairs = np.stack(np.divmod(keys, 16))
    expected = count * ROUNDS * sources.draws(rates, pairs, known.walks.between(pairs, 3))
    assert (abs(seen - expected) < 5 * np.sqrt(4 * expected)).all()  # rounds share their start


def test_a_bipartite_graph_is_found_by_its_ids_its_directions_or_its_cycles():
    edges = np.array(nx.bipartite.gnmk_random_graph(10, 10, 50, seed=0).edges).T
    assert sides_of(edges, 21).tolist() == [0] * 10 + [1] * 10 + [UNKNOWN]
    order = np.random.default_rng(0).permutation(21)
    for listed in (order[edges], order[np.hstack([edges, edges[::-1]])]):
        sides = sides_of(listed, 21)[order].tolist()
        assert sides == [sides[0]] * 10 + [1 - sides[0]] * 10 + [UNKNOWN]


@pytest.mark.parametrize(
    "graph", [nx.path_graph(40), nx.balanced_tree(2, 4), nx.karate_club_graph()]
)
def test_a_tree_or_a_graph_with_a_triangle_may_gain_any_edge(graph):
    assert not sides_of(np.array(graph.edges).T, len(graph)).any()


def test_a_period_sees_only_earlier_edges_and_a_repeat_is_no_new_edge():
    rng = np.random.default_rng(0)
    data = Data(edge_index=torch.tensor(rng.integers(30, size=(2, 600))), num_nodes=30)
    data.edge_time = torch.tensor(rng.integers(50, size=600))
    known = known_of(data)
    folds = list(hiding.by_time(known, 0.1, 1000, rng))
    assert len(folds) > 2
    for fold in folds:
        assert fold.visible.listed.times.max() < known.first_times[fold.places].min()
        assert (fold.visible.places(known.edges[:, fold.places]) < 0).all()
