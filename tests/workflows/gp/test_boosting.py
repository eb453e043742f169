from dataclasses import replace

import numpy as np
import pytest
import torch

from gnn_limits.data.dataset import Dataset
from gnn_limits.gp.fitting import fit
from gnn_limits.gp.settings import Settings
from gnn_limits.models.recipes import FCN
from gnn_limits.workflows.gp.baselines import baseline_outputs
from gnn_limits.workflows.gp.boosting import boosted
from tests.helpers.graphs import landscape


@pytest.mark.parametrize("are_classes", [False, True])
@pytest.mark.filterwarnings("ignore:The noise ended")
def test_it_finds_a_rule_on_the_greatest_neighbour(are_classes):
    data = landscape(18)
    source, target = data.edge_index[:, data.edge_index[0] != data.edge_index[1]]
    greatest = (
        torch.full((324,), -9.0).double().scatter_reduce(0, target, data.x[source, 2], "amax")
    )
    data.y = (greatest > greatest.median()).long() if are_classes else greatest
    dataset = Dataset.of(data)
    model, test = fit(Settings(FCN(), learn=()), dataset), dataset.roles.test
    outputs = baseline_outputs(model, dataset, test)["gradient_boosting"]
    assert dataset.score(outputs, test) > 0.85


def test_it_reads_no_label_that_the_gp_does_without():
    data = landscape(18)
    data.train_mask, data.test_mask = torch.arange(324) < 150, torch.arange(324) >= 150
    model = fit(Settings(FCN(), learn=()), dataset := Dataset.of(data))
    folds = model.scheme.group_folds(ids := np.arange(200, 220))
    hiding = replace(folds, hidden=np.arange(20)[:, None])
    before = baseline_outputs(model, dataset, ids, hiding)["gradient_boosting"]
    changed = replace(dataset, y=dataset.y + 50 * (torch.arange(324) < 20))
    assert torch.equal(baseline_outputs(model, changed, ids, hiding)["gradient_boosting"], before)
    folds = model.scheme.folds(ids := np.arange(100))
    assert "gradient_boosting" not in baseline_outputs(model, dataset, ids, folds)


@pytest.mark.parametrize("present", [[1], [0, 3]])
def test_classes_without_labels_get_no_probability(present):
    y = torch.tensor(present).repeat(60)
    rows = np.random.default_rng(0).normal(size=(len(y), 2)) + 9 * y.numpy()[:, None]
    outputs = boosted(rows, torch.eye(4).double()[y], rows, are_classes=True)
    assert (outputs.argmax(1) == y).all()
    assert outputs.any(0).nonzero().flatten().tolist() == present
