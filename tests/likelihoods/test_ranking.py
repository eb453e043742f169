"""The scores of a ranking, against scikit-learn's."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from gnn_limits.likelihoods import Classes
from gnn_limits.likelihoods.bootstrap import with_standard_errors
from gnn_limits.likelihoods.ranking import auc, average_precision


@given(st.integers(0, 10**6), st.integers(2, 30))
def test_scores_of_classes_with_any_ties(seed, levels):
    generator = torch.Generator().manual_seed(seed)
    y = torch.tensor([0] * 40 + [1] * 5 + [2] * 30 + [3] * 2)
    outputs = torch.randint(levels, (len(y), 4), generator=generator).double()
    likelihood = Classes((4,)).standardised_on(y)
    table, scores = likelihood.table(y), likelihood.point_scores(outputs, y)
    rare = metrics.average_precision_score(table[:, [1, 3]], outputs[:, [1, 3]])
    assert scores["average_precision"] == pytest.approx(rare)
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(table, outputs))
    f1 = metrics.f1_score(y, outputs.argmax(1), average="macro")
    assert scores["macro_f1"] == pytest.approx(f1)


@pytest.mark.parametrize("measure", [auc, average_precision])
def test_a_score_of_nan_is_not_ranked(measure):
    scores, is_member = torch.rand(6, 2), torch.arange(12).view(6, 2) % 3 == 0
    scores[1, 0] = torch.nan
    assert measure(scores, is_member).isnan().tolist() == [True, False]


def test_even_classes_get_no_average_precision():
    y = torch.arange(30) % 3
    assert "average_precision" not in Classes((3,)).point_scores(torch.randn(30, 3), y)


def test_a_paired_error_is_the_spread_over_fresh_samples():
    def gain(both, y):
        first, second = Classes((2,)).skill(both.transpose(0, 1), y)
        return {"gain": float(first - second)}

    def sample():
        y = torch.arange(300) % 2
        shared = torch.eye(2)[y] + torch.randn(300, 2)
        return torch.stack([shared, shared + 0.4 * torch.randn(300, 2)], 1), y

    spread = torch.tensor([gain(*sample())["gain"] for _ in range(300)]).std()
    assert with_standard_errors(gain, *sample())["gain_se"] == pytest.approx(spread, rel=0.25)
