"""However PyG holds a graph, every entry point reads the same one."""

import copy

import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import RGCNConv, SAGEConv
from torch_geometric.utils import coalesce, to_dense_adj, to_undirected

import gnn_limits as gl
from gnn_limits.models.network import seeded
from gnn_limits.training.quiet import train
from tests.helpers.architectures import VARIANCES
from tests.helpers.graphs import random_graph

GCN = gl.GCN(adjacency="row", **VARIANCES)
pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


@pytest.fixture
def plain():
    data = random_graph(12, 30)
    data.edge_index, data.edge_weight = coalesce(data.edge_index, data.edge_weight)
    return data.update({"y": data.x[:, 0].clone(), "train_mask": torch.arange(12) % 3 > 0})


def changed(data, **attributes):
    return copy.copy(data).update(attributes)


def dense(data):
    adj = to_dense_adj(data.edge_index, edge_attr=data.edge_weight, max_num_nodes=len(data.x))
    return changed(data, edge_index=None, edge_weight=None, adj=adj[0])


FORMS = {
    "adj_t": T.ToSparseTensor(),
    "adj": dense,
    "edge_attr": lambda d: changed(d, edge_weight=None, edge_attr=d.edge_weight),
    "a column of weights": lambda d: changed(d, edge_weight=d.edge_weight[:, None]),
    "a uint8 mask": lambda d: changed(d, train_mask=d.train_mask.byte()),
}


def trained(data):
    module = gl.GNNModule(GCN, 4, 1, "regression", width=4).double()
    train(module, gl.GraphDataModule(data), epochs=2)
    return module.predict_step(data, 0)


def read(data):
    graph = gl.read_graph(edges=data, directed=True)
    return torch.cat([*graph.edge_index, graph.edge_weight, graph.train_mask])


ENTRY_POINTS = {
    "kernels": lambda d: GCN.kernels(d, d.train_mask).ntk,
    "graph_kernels": lambda d: GCN.graph_kernels([d, d]).ntk,
    "NodeGP": lambda d: gl.NodeGP(GCN, learn=()).fit(d).predict(d.train_mask).mean,
    "NodeKernel": lambda d: gl.NodeKernel(GCN, d)(torch.arange(5)).to_dense(),
    "dynamics": lambda d: gl.TrainingDynamics(GCN, d).predict(3),
    "empirical_ntk": lambda d: gl.empirical_ntk(GCN.network(4, 2, 4), d, d.train_mask),
    "not local": lambda d: gl.empirical_ntk(GCN.network(4, 2, 4, batch_norm=True), d, [0, 1]),
    "monte_carlo": lambda d: gl.monte_carlo_kernels(GCN, d, [0, 1], width=4, samples=2).ntk,
    "training": trained,
    "read_graph": read,
}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_every_form_gives_the_plain_graphs_result(name, plain):
    def result(data):
        with seeded(0):
            return ENTRY_POINTS[name](data)

    expected = result(plain)
    assert not torch.equal(result(changed(plain, edge_weight=1 / plain.edge_weight)), expected)
    for form, convert in FORMS.items():
        torch.testing.assert_close(result(convert(plain)), expected, msg=form)


@pytest.mark.parametrize("form", FORMS)
def test_the_sparsifier_reads_every_form(form, plain):
    plain.edge_index, plain.edge_weight = to_undirected(plain.edge_index, plain.edge_weight)
    ours, expected = (gl.EffectiveResistance(0.6)(data) for data in (FORMS[form](plain), plain))
    torch.testing.assert_close(GCN.kernels(ours).ntk, GCN.kernels(expected).ntk)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("edge_type", lambda d: torch.zeros(d.num_edges).long()),
        ("edge_attr", lambda d: torch.ones(d.num_edges, 3)),
        ("weight", lambda d: torch.ones(d.num_edges)),
        ("x", lambda d: (4 * d.x).long()),
    ],
)
def test_what_is_present_and_not_used_as_meant_gets_a_warning(name, value, plain):
    for entry_point in ("kernels", "graph_kernels"):
        with pytest.warns(UserWarning, match=f"data.{name} "):
            ENTRY_POINTS[entry_point](changed(plain, **{name: value(plain)}))


@pytest.mark.filterwarnings("error:data")
def test_a_users_module_gets_what_it_asks_for_and_is_told_what_it_misses(plain):
    typed = changed(plain, edge_weight=None, edge_type=torch.arange(plain.num_edges) % 2)
    assert gl.empirical_ntk(RGCNConv(4, 2, 2), typed, [0, 1]).diag().min() > 0
    with pytest.warns(UserWarning, match="SAGEConv.forward takes no edge_weight"):
        gl.empirical_ntk(SAGEConv(4, 2), plain, [0, 1])


def test_what_cannot_be_read_is_refused(plain):
    with pytest.raises(TypeError, match="typed_graph"):
        GCN.graph_kernels(HeteroData())
    with pytest.warns(UserWarning, match="If they are a mask"):
        GCN.kernels(plain, plain.train_mask.long())
    with pytest.raises(ValueError, match="no square tensor"):
        GCN.kernels(Data(x=plain.x, adj=torch.ones(12, 12, 2)))


def test_editing_the_features_afterwards_changes_nothing(plain):
    gp, kernel = gl.NodeGP(GCN, learn=()).fit(plain), gl.NodeKernel(GCN, plain)
    other, transformer = random_graph(5, 8), gl.GraphKernelTransformer(GCN).fit([plain])
    block = GCN.kernels(plain, [0, 1], [0, 1]).ntk
    before = gp.predict().mean, transformer.transform([other])
    plain.x += 3
    torch.testing.assert_close((gp.predict().mean, transformer.transform([other])), before)
    torch.testing.assert_close(kernel(torch.arange(2)).to_dense(), block.float())
