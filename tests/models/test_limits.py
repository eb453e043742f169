"""Each architecture's kernels are the limits of its own finite networks."""

import pytest
import torch

import gnn_limits as gl
from tests.helpers.architectures import ARCHITECTURES, ATTENTION
from tests.helpers.graphs import suited
from tests.helpers.oracles import autograd_ntk, relative_error, sampled_kernels


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_wide_networks_have_the_kernels(name, tiny):
    tiny = suited(tiny, ARCHITECTURES[name])
    limits = ARCHITECTURES[name].kernels(tiny)
    for draws, limit in zip(sampled_kernels(ARCHITECTURES[name], tiny), limits, strict=True):
        std, mean = torch.std_mean(draws, dim=0)
        scale = torch.outer(limit.diag(), limit.diag()).sqrt()
        # Sampling error, plus the bias of order 1/width that deep networks have.
        assert ((mean - limit).abs() <= 4 * std / len(draws) ** 0.5 + 0.02 * scale + 1e-12).all()
        assert relative_error(mean, limit) < 0.1


def test_the_check_tells_tied_from_untied_attention(tiny):
    nngps, _ = sampled_kernels(gl.GATStar(**ATTENTION), tiny, draws=20)
    printed = gl.GATStar(tied_attention=True, **ATTENTION).kernels(tiny).nngp
    assert relative_error(printed, nngps.mean(0)) > 0.3


def test_the_error_falls_with_the_width(tiny):
    architecture = ARCHITECTURES["skip"]
    limit = architecture.kernels(tiny).ntk

    def error(width):
        nets = [architecture.network(4, 1, width).double() for _ in range(12)]
        ntks = [autograd_ntk(n, n(tiny.x, tiny.edge_index, tiny.edge_weight)) for n in nets]
        return sum(relative_error(ntk, limit) for ntk in ntks) / len(ntks)

    assert error(512) < error(8) / 4
