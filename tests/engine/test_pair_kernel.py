"""An encoder's kernels under a product decoder."""

import numpy as np
import pytest
import torch
from torch import nn

import gnn_limits as gl
from gnn_limits.engine import pair_kernel
from gnn_limits.engine.pair_kernel import PairKernel
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.pair_set import PairSet
from gnn_limits.layers import Activation, Dense
from tests.helpers.graphs import random_graph
from tests.helpers.oracles import assert_same, autograd_ntk, outputs_on, relative_error

PAIRS = torch.tensor([[0, 1, 0, 4], [1, 0, 2, 3]])
GCN = gl.GCN(weight_var=1.7, bias_var=0.3)


class Decoded(nn.Module):
    """A finite encoder, and dense layers on the products of its outputs."""

    def __init__(self, width, directed):
        super().__init__()
        self.encoder = GCN.network(4, width * (1 + 2 * directed), width=width).double()
        self.weights = nn.Parameter(torch.randn(1 + directed, width, dtype=torch.float64))

    def products(self, data):
        z, *others = outputs_on(self.encoder, data).split(width := self.weights.shape[1], 1)
        groups = [(z, z), *[others] * bool(others)]
        return torch.cat([u[PAIRS[0]] * v[PAIRS[1]] for u, v in groups], 1) / width**0.5


@pytest.mark.parametrize("directed", [False, True])
def test_the_kernels_are_the_mean_of_wide_finite_networks(directed):
    data, draws = random_graph(6, 11), []
    for _ in range(100):
        products = (net := Decoded(256, directed)).products(data)
        ntk = autograd_ntk(net, products @ net.weights.reshape(-1, 1))
        draws.append(torch.stack([(products @ products.T).detach(), ntk]))
    spread, mean = torch.std_mean(torch.stack(draws), 0)
    exact = torch.stack(list(GCN.pair_kernels(data, PAIRS, directed=directed)))
    assert ((exact - mean).abs() < 4 * spread / 10).all()  # standard errors
    assert relative_error(mean, exact) < 0.06


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("kind", ["nngp", "ntk"])
def test_diagonals_and_products_in_tiles_are_those_of_the_block(kind, directed, monkeypatch):
    data, ends = random_graph(30, 70), np.random.default_rng(0).integers(30, size=(2, 25))
    both, ids = GCN + gl.FCN(), np.arange(25)
    block = sum(
        getattr(own.pair_kernels(data, ends, directed=directed), kind) for own in both.summands
    )
    monkeypatch.setattr(pair_kernel, "_TILE", 8)
    kernel = PairKernel(both.layers, PairSet.of(Graph.read(data), ends, directed), kind)
    weights = torch.randn(10, 2, dtype=torch.float64)
    found = kernel.block(ids, ids), kernel.diag(ids), kernel.matmul(ids, ids[:10], weights)
    assert_same(found, [block, block.diag(), block[:, :10] @ weights], 1e-6)


def test_embeddings_that_are_not_gaussian_are_refused():
    with pytest.raises(ValueError, match=r"End it with layers\.Dense"):
        gl.Architecture([Dense(), Activation()]).pair_kernels(random_graph(6, 11), PAIRS)
