"""A traced model that pools has its kernels between whole graphs."""

import pytest
import torch
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.data import Batch
from torch_geometric.utils import coalesce

import gnn_limits as gl
from gnn_limits.models.description import describe, rebuild_architecture
from tests.helpers.graphs import random_graph
from tests.helpers.oracles import assert_same, relative_error
from tests.helpers.pyg_models import GRAPH_MODELS, Classifier, Readouts

pytestmark = pytest.mark.filterwarnings("ignore:The graph's edge weights")


def graphs_of(*sizes, **options):
    graphs = [random_graph(size, 2 * size, seed=seed, **options) for seed, size in enumerate(sizes)]
    for graph in graphs:
        graph.edge_index, graph.edge_weight = coalesce(graph.edge_index, graph.edge_weight)
    return graphs


@pytest.mark.parametrize("name", GRAPH_MODELS)
def test_the_users_class_and_our_finite_form_have_the_kernels(name):
    build, graphs = GRAPH_MODELS[name], graphs_of(1, 7, 3, 5)
    architecture, batch = gl.from_pyg(build(4, 128, 1)), Batch.from_data_list(graphs)
    limit = architecture.graph_kernels(graphs)
    theirs = gl.monte_carlo_kernels(lambda w: build(4, w, 1), batch, width=128, samples=32)
    ours = gl.monte_carlo_kernels(architecture, batch, width=128, samples=16)
    for estimate in (theirs, ours):
        assert ((estimate.nngp - limit.nngp).abs() <= 5 * estimate.nngp_stderr).all()
        assert ((estimate.ntk - limit.ntk).abs() <= 5 * estimate.ntk_stderr).all()
        assert relative_error(estimate.ntk, limit.ntk) < 0.2
    assert rebuild_architecture(describe(architecture)) == architecture


class Linearly(nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.spread, self.leave, self.pool = pyg.APPNP(2, 0.3), nn.Linear(4, 3), pool

    def forward(self, x, edge_index, batch=None, edge_weight=None):
        return self.leave(self.pool(self.spread(x, edge_index, edge_weight), batch))


@pytest.mark.parametrize(
    "pool",
    [
        pyg.global_add_pool,
        pyg.global_mean_pool,
        lambda h, batch: pyg.global_mean_pool(h, batch) - 0.3 * pyg.global_add_pool(h, batch),
    ],
)
def test_a_linear_model_has_its_ntk_exactly(pool):
    model, graphs = Linearly(pool).double(), graphs_of(1, 7, 3)
    measured = gl.empirical_ntk(model, Batch.from_data_list(graphs))
    torch.testing.assert_close(gl.from_pyg(model).graph_kernels(graphs).ntk, measured)


def test_a_model_of_one_graph_at_a_time():
    by_batch = gl.from_pyg(Linearly(pyg.global_mean_pool))
    assert gl.from_pyg(Linearly(lambda h, _: h.mean(dim=0))) == by_batch
    assert gl.from_pyg(Linearly(lambda h, _: pyg.aggr.MeanAggregation()(h))) == by_batch


def test_every_request_gives_the_same_entries():
    architecture = gl.from_pyg(Readouts(80, 64, 2))
    graphs = graphs_of(8, 2, 40, 5, 1, 12, features=80, density=0.1)
    whole = architecture.graph_kernels(graphs)
    assert_same(architecture.graph_kernels(graphs, max_memory="100kB"), whole)
    assert_same(architecture.graph_kernels(graphs, diag=True), [k.diag() for k in whole])
    assert_same(architecture.graph_kernels(graphs[:2], graphs[2:]), [k[:2, 2:] for k in whole])
    learnable = gl.GraphKernel(architecture, graphs).double()(torch.arange(6)).to_dense()
    assert relative_error(learnable, whole.ntk) < 1e-6


def test_gradients_reach_the_edge_weights():
    graphs, ids = graphs_of(4, 6), torch.arange(2)
    weights = [graph.edge_weight.requires_grad_() for graph in graphs]
    kernel = gl.GraphKernel(gl.from_pyg(Classifier(4, 16, 2)), graphs).double()
    assert torch.autograd.gradcheck(lambda *_: kernel(ids).to_dense(), weights, fast_mode=True)


def test_it_is_not_taken_for_a_model_of_nodes(tiny):
    pooled = gl.from_pyg(Readouts(4, 16, 2))
    with pytest.raises(ValueError, match="Use graph_kernels"):
        pooled.kernels(tiny)
    with pytest.raises(ValueError, match="Leave out pooling"):
        pooled.graph_kernels([tiny], pooling="mean")
    with pytest.raises(ValueError, match="Leave out pooling"):
        pooled.network(4, 2, pooling="sum")
    for use in (lambda both: both.graph_kernels([tiny]), lambda both: both.network(4, 2)):
        with pytest.raises(ValueError, match="Pool each branch"):
            use(pooled + gl.GCN())
