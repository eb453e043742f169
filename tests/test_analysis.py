"""Comparing kernels."""

import math

import pytest
import torch

import gnn_limits as gl
from gnn_limits import analysis
from tests.helpers.architectures import VARIANCES
from tests.helpers.graphs import random_graph


def test_alignment_of_rank_one_kernels_is_a_squared_correlation():
    u, v = torch.randn(2, 30).double() + 2
    expected = torch.corrcoef(torch.stack([u, v]))[0, 1].item() ** 2
    assert analysis.alignment(u.outer(u), 1e-200 * v.outer(v)) == pytest.approx(expected)
    assert analysis.target_alignment(u.outer(u), v) == pytest.approx(expected)
    y = torch.tensor([0, 5, 5, 2])
    assert analysis.target_alignment(3.0 + (y[:, None] == y), y) == pytest.approx(1)
    assert analysis.alignment(torch.ones(4, 4), torch.eye(4)) == 0
    with pytest.raises(ValueError, match="same nodes"):
        analysis.alignment(torch.eye(3), torch.eye(4))


def test_spectrum_and_condition_number():
    basis = torch.linalg.qr(torch.randn(3, 3).double()).Q
    kernel = basis * torch.tensor([0.5, 8, 2]) @ basis.T
    assert analysis.spectrum(kernel).tolist() == pytest.approx([8, 2, 0.5])
    assert analysis.condition_number(kernel) == pytest.approx(16)
    assert analysis.condition_number(basis[:, :2] @ basis[:, :2].T) == math.inf


def test_depth_smooths():
    data = random_graph(30, 120)
    profile = analysis.depth_profile(gl.GCN(**VARIANCES), data, depths=[1, 3, 9], kind="nngp")
    assert profile.mean_correlation.is_monotonic_increasing
    assert profile.effective_rank[9] < 1.1 < profile.effective_rank[1] <= 5
    kernel = gl.GCN(3, **VARIANCES).kernels(data).nngp
    pairs = [
        kernel[i, j] / (kernel[i, i] * kernel[j, j]).sqrt() for i in range(30) for j in range(i)
    ]
    assert profile.mean_correlation[3] == pytest.approx(sum(pairs).item() / len(pairs))
