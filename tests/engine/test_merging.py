"""Graph kernels compute one row for nodes that look alike. Node kernels never do."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data
from torch_geometric.utils import coalesce

import gnn_limits as gl
from gnn_limits.engine import merged_tiles, row_batches
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.engine.merging import Colouring
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.layers import Activation, Aggregate, Dense, Parallel
from gnn_limits.primitives.dispatch import plain_path
from tests.helpers.architectures import ARCHITECTURES, VARIANCES
from tests.helpers.graphs import random_graph, suited
from tests.helpers.oracles import assert_same, limit_kernel

KINDS = torch.tensor([[0.3, -1.0, 0.5, 0.1], [1.2, 0.4, -0.2, 0.7]], dtype=torch.float64)


def repetitive(seed, size=9):
    """A sparse directed graph with two kinds of node and two weights of edge."""
    generator = torch.Generator().manual_seed(seed)
    edge_index = coalesce(torch.randint(size, (2, size), generator=generator))
    weights = 1 + (torch.rand(edge_index.shape[1], generator=generator) < 0.2).double()
    return Data(
        KINDS[torch.randint(2, (size,), generator=generator)], edge_index, edge_weight=weights
    )


def pooled_node_kernels(architecture, graphs):
    pool = torch.nn.functional.one_hot((batch := Batch.from_data_list(graphs)).batch).double()
    return [pool.T @ kernel @ pool for kernel in architecture.kernels(batch)]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_merged_kernels_are_the_pooled_node_kernels(name, monkeypatch):
    architecture = ARCHITECTURES[name]
    graphs = [suited(repetitive(seed), architecture) for seed in (0, 1, 2, 0, 3, 4)]
    expected = pooled_node_kernels(architecture, graphs)
    assert_same(architecture.graph_kernels(graphs), expected, 1e-6)
    monkeypatch.setattr(merged_tiles, "TILE_ENTRIES", 100)
    assert_same(architecture.graph_kernels(graphs), expected, 1e-6)


@pytest.mark.parametrize("activation", ["relu", "leaky_relu"])
def test_compiled_lists_of_pairs_equal_the_plain_path(activation):
    architecture, graphs = gl.GIN(2, activation, **VARIANCES), list(map(repetitive, range(4)))
    with plain_path():
        expected = architecture.graph_kernels(graphs)
    assert_same(architecture.graph_kernels(graphs), expected, 1e-12)


@pytest.mark.parametrize("name", ["gin", "residual-after"])
def test_a_large_merged_graph_is_streamed_within_a_budget(name):
    architecture, graphs = ARCHITECTURES[name], [repetitive(0, 80), repetitive(1)]
    expected = pooled_node_kernels(architecture, graphs)
    assert_same(architecture.graph_kernels(graphs, max_memory="55kB"), expected, 1e-6)


def test_twins_keep_gradients_of_their_own():
    graph, architecture = repetitive(0), gl.GIN(2, "erf", **VARIANCES)

    def kernel(x):
        return architecture.graph_kernels([Data(x, graph.edge_index)]).ntk

    assert torch.autograd.gradcheck(kernel, graph.x.requires_grad_())


def weighted(row, trees):
    """The total weight with which a node hears each tree."""
    heard = row.nonzero()[0]
    return {trees[j]: sum(row[k] for k in heard if trees[k] == trees[j]) for j in heard}


@given(st.integers(0, 10**6))
def test_nodes_share_a_colour_just_if_they_unfold_into_the_same_tree(seed):
    data = repetitive(seed, 20)
    data.x[0, 0] += 1e-15
    edges, trees = Graph.read(data).topology.weights, list(map(tuple, data.x.numpy()))
    hop = [Parallel([[Dense()], [Aggregate("raw"), Dense()]]), Activation()]
    for hops in range(4):
        architecture = gl.Architecture([Dense(), Activation(), *hop * hops, Dense()])
        evaluator = limit_kernel(architecture, data).computation().evaluator
        colouring = Colouring(evaluator, evaluator.schedule().hops, np.arange(20))
        firsts = colouring.firsts[evaluator.program.outputs[0]]
        assert firsts.tolist() == sorted({trees.index(tree) for tree in trees})
        trees = [
            (trees[i], tuple(sorted(weighted(row, trees).items())))
            for i, row in enumerate(edges.toarray())
        ]


def test_many_graphs_against_a_few_are_the_same_in_batches(monkeypatch):
    graphs = [random_graph(5 + seed % 4, 9, seed=seed) for seed in range(20)]
    kernel = LimitKernel(gl.GIN(2).layers, GraphSet.read(graphs))
    rows, cols = np.arange(20)[::-1].copy(), np.array([7, 2, 11])
    (whole,) = kernel.compute(rows, cols)
    monkeypatch.setattr(row_batches, "MOST_NODES", 30)
    assert_same(kernel.compute(rows, cols)[0], whole)
