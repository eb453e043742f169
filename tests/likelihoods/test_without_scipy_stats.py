"""The few distributions and tests that are written out, against those of ``scipy.stats``."""

import numpy as np
import pytest
import torch
from scipy import stats

from gnn_limits.data.holding_out import _shift_below
from gnn_limits.likelihoods.tails import Tails


@pytest.mark.parametrize("degrees", [2.5, 30.0, np.inf])
def test_students_distribution(degrees):
    errors, tails, truth = np.linspace(-9, 9, 13), Tails(degrees, 0.7), stats.t(degrees, scale=0.7)
    assert tails.log_density(torch.from_numpy(errors)).numpy() == pytest.approx(
        truth.logpdf(errors)
    )


@pytest.mark.parametrize("shift", [0.0, 0.3])
def test_smirnovs_one_sided_test(shift):
    rng = np.random.default_rng(0)
    first, second = (
        np.sort(rng.normal(shift, size=90).round(1)),
        np.sort(rng.normal(size=60).round(1)),
    )
    truth = stats.ks_2samp(first, second, alternative="less", method="asymp")
    assert _shift_below(first, second) == pytest.approx((truth.statistic, truth.pvalue))
