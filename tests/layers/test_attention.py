"""Both forms of the GAT* rule against the four-index sum that defines it."""

import pytest
import torch

import gnn_limits as gl
from gnn_limits.graph.graph import Graph
from gnn_limits.layers import Activation, Attention, Dense, attention_limit
from tests.helpers.graphs import random_graph
from tests.helpers.oracles import assert_same


def brute_force(nngp, ntk, a, w, b, c, tied, activation):
    n = len(a)

    def gamma(m):  # indexed i, s, j, t
        same = m[:, None, :, None] + m[None, :, None, :]
        crossed = m[:, None, None, :] + m[None, :, :, None]
        return c * (same + crossed) if tied else c * same / 2

    def pool(v, p):
        return torch.einsum("is,jt,st,isjt->ij", a, a, v, p)

    cov = gamma(nngp).reshape(n * n, n * n)
    duals = Activation(activation).nonlinearity.formula(cov, cov.diag()[:, None], cov.diag())
    psi, psi_dot = (dual.reshape(n, n, n, n) for dual in duals)
    v = w * nngp + b
    out = pool(v, psi)
    return out, out + pool(v, gamma(nngp + ntk) * psi_dot) + pool(w * ntk, psi)


@pytest.mark.parametrize("activation", ["identity", "erf", "leaky_relu"])
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("adjacency", ["self_loops", "sym", "raw"])
@pytest.mark.parametrize("variances", [(1.7, 0.3, 0.6), (1.0, 0.0, 1.0)])
def test_attention_equals_brute_force(activation, tied, adjacency, variances, monkeypatch):
    monkeypatch.setattr(attention_limit, "_TILE", (7, 5))
    data, below = random_graph(9, 20), [Dense(1.3, 0.2), Activation("relu"), Dense(0.9, 0.1)]
    a = torch.from_numpy(Graph.read(data).topology.operator(adjacency).csr.toarray())
    expected = brute_force(*gl.Architecture(below).kernels(data), a, *variances, tied, activation)
    architecture = gl.Architecture([*below, Attention(*variances, adjacency, activation, tied)])
    assert_same(architecture.kernels(data), expected)


@pytest.mark.parametrize("tied", [False, True])
def test_factorised_equals_streamed_on_the_compiled_path(tied):
    data = random_graph(100, 250)
    streamed = gl.GATStar(
        attention_activation=Activation("leaky_relu", slope=1.0), tied_attention=tied
    )
    assert_same(gl.GATStar(tied_attention=tied).kernels(data), streamed.kernels(data), 1e-12)
