"""A pair's features, against dense matrices and NetworkX."""

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnn_limits.links.pair_features import PairFeatures
from gnn_limits.links.walks import Walks
from gnn_limits.primitives.row_products import row_products
from tests.helpers.graphs import random_graph
from tests.helpers.links import known_of, neighbourly, undirected


@given(st.integers(0, 1000), st.floats(0, 1))
def test_row_products_are_entries_of_the_product(seed, density):
    left, right = (sp.random_array((9, 14), density=density, rng=seed + k).tocsr() for k in (0, 1))
    pairs = np.random.default_rng(seed).integers(9, size=(2, 30))
    expected = (left.toarray() @ right.toarray().T)[tuple(pairs)]
    np.testing.assert_allclose(row_products(left, right, pairs), expected)


@given(st.integers(0, 1000), st.integers(50, 600), st.integers(1, 150))
def test_walks_are_entries_of_the_powers(seed, edges, count):
    adjacency = nx.to_numpy_array(nx.gnm_random_graph(300, edges, seed))
    gains = adjacency.sum(1).clip(min=1) ** -0.5
    step, pairs = (
        gains[:, None] * adjacency * gains,
        np.random.default_rng(seed).integers(300, size=(2, count)),
    )
    expected = [np.linalg.matrix_power(step, k)[tuple(pairs)] for k in range(1, 7)]
    found = Walks(sp.csr_array(adjacency)).between(pairs, 6)
    np.testing.assert_allclose(found.T, expected, rtol=1e-5, atol=1e-12)


def test_the_heuristics_and_the_clustering_are_those_of_networkx():
    graph = nx.Graph(nx.karate_club_graph().edges)
    features = PairFeatures.on(known_of(undirected(np.array(graph.edges).T, 34)))
    pairs = list(nx.non_edges(graph))[::7]
    found = features.heuristics(ends := np.array(pairs).T)
    assert found["common_neighbours"].tolist() == [
        len(nx.common_neighbors(graph, *p)) for p in pairs
    ]
    expected = [value for *_, value in nx.resource_allocation_index(graph, pairs)]
    np.testing.assert_allclose(found["resource_allocation"], expected)
    ranks = {a: nx.pagerank(graph, personalization={a: 1}, tol=1e-10, max_iter=500) for a in graph}
    expected = [ranks[a][b] + ranks[b][a] for a, b in pairs]
    np.testing.assert_allclose(0.15 * 0.85 * found["pagerank"], expected, rtol=0.05)

    (columns, *_), clustering = features.of(ends).groups.values(), nx.clustering(graph)
    both = columns["clustering, first"] + columns["clustering, second"]
    np.testing.assert_allclose(both, [clustering[a] + clustering[b] for a, b in pairs])


def test_features_depend_on_neither_the_order_of_nodes_or_ends_nor_the_unit_of_weights():
    places, edges, others = neighbourly(60, reach=0.3)
    order, pairs = np.random.default_rng(0).permutation(60), others[:, :200]
    weights = 1 + torch.rand(edges.shape[1]).repeat(2)
    plain = undirected(edges, 60, x=torch.tensor(places), edge_weight=weights)
    moved = undirected(order[edges], 60, x=plain.x[order.argsort()], edge_weight=1e6 * weights)
    ours, theirs = (PairFeatures.on(known_of(data)) for data in (plain, moved))
    np.testing.assert_allclose(ours.of(pairs).rows, theirs.of(order[pairs[::-1]]).rows, atol=1e-4)


@pytest.mark.parametrize("is_directed", [False, True])
def test_a_hidden_edge_leaves_the_features_of_a_graph_that_never_had_it(is_directed):
    """Each edge is repeated under another weight, and has a reverse of another type."""
    data = random_graph(40, 150)
    pairs = data.edge_index.sort(0).values if is_directed else data.edge_index
    data.edge_index = torch.cat([pairs, pairs, pairs.flip(0)], 1)
    data.edge_weight = torch.cat([data.edge_weight * k for k in (1, 3, 2)])
    data.edge_type = torch.tensor([0, 0, 1]).repeat_interleave(150)
    known = known_of(data, edge_type=0 if is_directed else None)
    assert known.is_directed == is_directed
    hidden = known.edges[:, :12]

    is_kept = ~np.isin(*(own.min(0) * 40 + own.max(0) for own in (data.edge_index.numpy(), hidden)))
    never = known_of(data.edge_subgraph(torch.from_numpy(is_kept)), known.edge_type)
    ours, theirs = (
        PairFeatures.on(own).of(hidden) for own in (known.without(np.arange(12)), never)
    )
    np.testing.assert_array_equal(ours.rows, theirs.rows)
