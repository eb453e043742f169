"""Comparing models on a set of graphs."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Batch

from gnn_limits.data.dataset import Dataset
from gnn_limits.workflows.compare.nested import cross_validated
from tests.helpers import ROOT
from tests.helpers.commands import run_cli
from tests.helpers.graphs import edgeless, rings_and_paths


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


def test_a_folds_labels_choose_nothing_for_it():
    x, folds = torch.randn(60, 80), np.array_split(np.arange(60), 3)
    y = (x[:, 0] + torch.randn(60) > 0).long()
    before = cross_validated(x @ x.T, Dataset.of(edgeless(y)), folds, "")[0]
    y[:20] = 1 - y[:20]
    after = cross_validated(x @ x.T, Dataset.of(edgeless(y)), folds, "")[0]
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

    config = "--config", ROOT / "configs/gin.yaml", "--data.dataset=TU:Shapes"
    assert run_cli("fit", *config, *where, "--trainer.max_epochs=2", "--sparsify=0.9") == 0
    assert run_cli("predict", *config, *where) == 0
    assert len(pd.read_csv(next(tmp_path.rglob("predictions.csv")))) == 40
    assert run_cli("gp", "--data=TU:Shapes", *where) == 0
    assert len(pd.read_csv(tmp_path / "out/predictions.csv")) == 40
