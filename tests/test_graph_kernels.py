"""Kernels between whole graphs, and what is built on them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import TUDataset

import gnn_limits as gl
from gnn_limits.engine import pooled
from gnn_limits.graph.task import Task
from gnn_limits.workflows.compare.nested import cross_validated
from tests.helpers import (
    ARCHITECTURES,
    VARIANCES,
    assert_same,
    autograd_ntk,
    random_graph,
    run_cli,
    suited,
)

GRAPHS = [
    random_graph(*size, seed=i) for i, size in enumerate([(5, 8), (1, 0), (4, 0), (9, 20), (3, 4)])
]


def rings_and_paths(count=40):
    graphs = []
    for i in range(count):
        size, ring = 4 + i % 7, i % 2
        edges = torch.stack([torch.arange(size), (torch.arange(size) + 1) % size])[
            :, : size - 1 + ring
        ]
        graphs.append(Data(edge_index=torch.cat([edges, edges.flip(0)], 1), num_nodes=size))
    return graphs, np.arange(count) % 2


def write_tu(root, regression):
    graphs, y = rings_and_paths()
    batch, folder = Batch.from_data_list(graphs), root / "TUDataset/Shapes/raw"
    folder.mkdir(parents=True)
    target = (
        ("graph_attributes", batch.ptr.diff() + 0.5 * torch.tensor(y))
        if regression
        else ("graph_labels", y)
    )
    for part, values in [
        ("A", batch.edge_index.T + 1),
        ("graph_indicator", batch.batch + 1),
        target,
    ]:
        np.savetxt(folder / f"Shapes_{part}.txt", values, "%g", ", ")


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_they_are_the_pooled_node_kernels_however_they_are_cut(name, monkeypatch):
    architecture = ARCHITECTURES[name]
    batch = Batch.from_data_list(graphs := [suited(graph, architecture) for graph in GRAPHS])
    pool = torch.nn.functional.one_hot(batch.batch).double()
    sums = [pool.T @ kernel @ pool for kernel in architecture.kernels(batch)]
    assert_same(architecture.graph_kernels(batch), sums)
    monkeypatch.setattr(pooled, "TILE_BYTES", 1000)
    assert_same(architecture.graph_kernels(graphs), sums)
    assert_same(architecture.graph_kernels(graphs, diag=True), [k.diag() for k in sums])
    means = [kernel / torch.outer(pool.sum(0), pool.sum(0)) for kernel in sums]
    cross = architecture.graph_kernels(graphs[:3], graphs[2:], "mean")
    assert_same(cross, [kernel[:3, 2:] for kernel in means])


@pytest.mark.parametrize("name", ["gin", "gat-star"])
def test_node_order_and_a_small_budget_change_nothing(name):
    data, order = random_graph(60, 90), torch.randperm(60)
    shuffled = Data(data.x[order], order.argsort()[data.edge_index], edge_weight=data.edge_weight)
    expected = ARCHITECTURES[name].graph_kernels([data, GRAPHS[0]])
    assert_same(ARCHITECTURES[name].graph_kernels([shuffled, GRAPHS[0]]), expected)
    assert_same(ARCHITECTURES[name].graph_kernels([data, GRAPHS[0]], max_memory="55kB"), expected)


@pytest.mark.parametrize(
    ("name", "pooling"), [("gin", "sum"), ("sage", "mean"), ("gat-star", "sum")]
)
def test_they_are_the_limits_of_pooled_networks(name, pooling):
    batch, draws = Batch.from_data_list(GRAPHS), []
    for _ in range(50):
        net = ARCHITECTURES[name].network(4, 48, 96, heads=48, pooling=pooling).double()
        out = net(batch.x, batch.edge_index, batch.edge_weight, batch.batch)
        draws.append(
            torch.stack([out.detach() @ out.detach().T / 48, autograd_ntk(net, out[:, :1])])
        )
    std, mean = torch.std_mean(torch.stack(draws), dim=0)
    limit = torch.stack(ARCHITECTURES[name].graph_kernels(GRAPHS, pooling=pooling))
    size = limit.diagonal(dim1=1, dim2=2).sqrt()
    # Sampling error, plus the bias of order 1/width that deep networks have.
    assert (
        (mean - limit).abs() <= 4 * std / 50**0.5 + 0.02 * size[:, None] * size[..., None]
    ).all()


def test_graphs_without_features():
    (first, second, *_), _ = rings_and_paths()
    star = Data(edge_index=torch.tensor([[1, 2, 3, 4], [0, 0, 0, 0]]), num_nodes=5)
    architecture = gl.GIN(**VARIANCES)
    joint = architecture.graph_kernels([first, second, star])
    assert_same(architecture.graph_kernels([first], [second]), [k[:1, 1:2] for k in joint])
    linear = gl.FCN(depth=1).graph_kernels
    assert linear([first], [star, second]).nngp[0].tolist() == pytest.approx([0, 2 * 5])
    assert linear([first], [star], featureless="constant").nngp.item() == pytest.approx(4 * 5)


@pytest.mark.parametrize(
    ("graphs", "message"),
    [
        ([], "is empty"),
        ([GRAPHS[0], random_graph(3, 2, features=5)], "Graph 1: it has 5 features"),
        ([GRAPHS[0], Data(num_nodes=2)], "Graph 1: it has 0 features"),
        ([Data(x=torch.empty(0, 4))], "Graph 0: it has no nodes"),
        ([Data(torch.ones(2, 4), torch.tensor([[0], [2]])), GRAPHS[0]], "Graph 0: Edge 0"),
    ],
)
def test_bad_graphs(graphs, message):
    with pytest.raises(ValueError, match=message):
        gl.GIN().graph_kernels(graphs)


def test_fourteen_layers_of_sums_are_finite_or_refused():
    clique = Data(x=torch.rand(100, 3), edge_index=torch.ones(100, 100).nonzero().T)
    assert 1e50 < gl.GIN(depth=14).graph_kernels([clique]).ntk.item() < torch.inf
    with pytest.raises(OverflowError, match="float64"):
        gl.GIN(depth=14).graph_kernels([clique], dtype=torch.float32)


def test_the_gpytorch_kernel_has_the_values_and_their_gradients():
    kernel = gl.GraphKernel(ARCHITECTURES["gin"], GRAPHS, "ntk", "mean").double()
    rows, cols = torch.tensor([3, 0, 3]), torch.tensor([1, 3])

    def exact(weight_var=1.7, bias_var=0.3):
        architecture = gl.GIN(3, weight_var=weight_var, bias_var=bias_var)
        return architecture.graph_kernels(GRAPHS, pooling="mean").ntk[rows][:, cols]

    block = kernel(rows, cols).to_dense()
    assert_same([block], [exact()], 1e-6)
    block.sum().backward()
    for name, value in VARIANCES.items():
        raw = getattr(kernel, f"raw_{name}")
        slope = (exact(**{name: value + 1e-4}) - exact(**{name: value - 1e-4})).sum() / 2e-4
        assert (raw.grad / raw.sigmoid()).item() == pytest.approx(slope.item(), rel=1e-4)


def test_a_scikit_learn_pipeline():
    graphs, y = rings_and_paths()
    transformer = gl.GraphKernelTransformer(gl.GIN())
    np.testing.assert_allclose(
        transformer.fit_transform(graphs)[:5], transformer.transform(graphs[:5])
    )
    search = GridSearchCV(
        make_pipeline(transformer, SVC(kernel="precomputed")), {"svc__C": [1, 100]}, cv=2
    )
    assert search.fit(graphs[:30], y[:30]).score(graphs[30:], y[30:]) == 1


def test_a_folds_labels_choose_nothing_for_it():
    x, folds = torch.randn(60, 80), np.array_split(np.arange(60), 3)
    y, none = (x[:, 0] + torch.randn(60) > 0).long(), folds[0][:0]
    before = cross_validated(x @ x.T, Task(y, 2, none, none, none), folds, "")[0]
    y[:20] = 1 - y[:20]
    after = cross_validated(x @ x.T, Task(y, 2, none, none, none), folds, "")[0]
    assert (after.inner, after.test) == pytest.approx((before.inner, 1 - before.test))


@pytest.mark.parametrize("regression", [False, True])
def test_compare_and_fit_on_a_set_of_graphs(regression, tmp_path, capsys):
    write_tu(tmp_path, regression)
    where = "--root", tmp_path, "--out", tmp_path / "out"
    models = "--models=gin,gin-ntk,auto", "--folds=3", "--epochs=8", "--depth=2"
    assert run_cli("compare", "--data=TU:Shapes", *where, *models) == 0
    table = pd.read_csv(tmp_path / "out/results.csv").set_index("model")
    assert table.test[["gin-ntk", "auto"]].min() > 0.95
    assert "GIN(depth=2" in table.choice["auto"]

    config = "--config", Path(__file__).parents[1] / "configs/gin.yaml", "--data.dataset=TU:Shapes"
    assert run_cli("fit", *config, *where, "--trainer.max_epochs=2", "--sparsify=0.9") == 0
    assert run_cli("predict", *config, *where) == 0
    assert len(pd.read_csv(next(tmp_path.rglob("predictions.csv")))) == 40
    assert run_cli("gp", "--data=TU:Shapes", *where) == 0
    assert len(pd.read_csv(tmp_path / "out/predictions.csv")) == 40


def test_mutag_reads_as_in_pyg(data_root, tmp_path):
    shutil.copytree(f"{data_root}/TUDataset/MUTAG", tmp_path / "MUTAG")
    (tmp_path / "MUTAG").chmod(0o755)
    ours, theirs = (
        gl.load_dataset("MUTAG"),
        Batch.from_data_list(list(TUDataset(tmp_path, "MUTAG"))),
    )
    assert all(ours[key].equal(theirs[key]) for key in ("x", "edge_index", "y", "batch"))


def test_mutags_bond_types_are_those_that_pyg_reads(data_root, tmp_path):
    shutil.copytree(f"{data_root}/TUDataset/MUTAG", tmp_path / "MUTAG")
    (tmp_path / "MUTAG").chmod(0o755)
    ours = gl.load_dataset("MUTAG", edge_types=True)
    theirs = Batch.from_data_list(list(TUDataset(tmp_path, "MUTAG")))
    bonds = (ours.edge_index, ours.edge_type), (theirs.edge_index, theirs.edge_attr.argmax(1))
    first, second = (torch.vstack(pair).unique(dim=1) for pair in bonds)
    assert first.equal(second)


@pytest.mark.filterwarnings("error")
def test_the_transformer_warns_when_it_hides_what_the_target_follows():
    graphs, sizes = [random_graph(size, size) for size in range(2, 8)], np.arange(2.0, 8)
    with pytest.warns(UserWarning, match="follows the size of the graphs"):
        gl.GraphKernelTransformer(gl.GIN()).fit_transform(graphs, -sizes)
    gl.GraphKernelTransformer(gl.GIN(), normalize=False).fit(graphs, sizes)
    gl.GraphKernelTransformer(gl.GIN()).fit(graphs, (sizes - 4.5) ** 2)
