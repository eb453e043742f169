import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnn_limits.layers import Activation
from gnn_limits.layers.activation import ACTIVATIONS
from gnn_limits.primitives.dispatch import plain_path
from tests.helpers.oracles import relative_error


def duals(activation, p, q, rho):
    p, q = (torch.tensor([v], dtype=torch.float64) for v in (p, q))
    cov = (rho * (p * q).sqrt())[None]
    return torch.stack(activation.nonlinearity.duals(cov, p, q)).flatten()


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize(("p", "q", "rho"), [(0.7, 2.5, 0.6), (10, 100, -0.9), (3, 3, 1.0)])
def test_duals_equal_monte_carlo(name, p, q, rho):
    a, b = torch.randn(2, 400_000, dtype=torch.float64)
    u = torch.stack([p**0.5 * a, q**0.5 * (rho * a + (1 - rho**2) ** 0.5 * b)]).requires_grad_()
    f = Activation(name).nonlinearity(u)
    (slope,) = torch.autograd.grad(f.sum(), u)
    std, mean = torch.std_mean(torch.stack([f.detach().prod(0), slope.prod(0)]), dim=1)
    assert ((duals(Activation(name), p, q, rho) - mean).abs() <= 4.5 * std / len(a) ** 0.5).all()


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "erf", "gelu", "sin"])
@given(
    p=st.floats(1e-6, 100),
    q=st.floats(1e-6, 100),
    rho=st.one_of(st.floats(-0.9999, 0.9999), st.sampled_from([-1.0, 1.0, 0.99])),
)
def test_quadrature_equals_the_closed_forms(name, p, q, rho):
    closed = Activation(name)
    numeric = Activation(lambda x: closed.nonlinearity(x))
    size = (duals(closed, p, p, 1.0) * duals(closed, q, q, 1.0)).sqrt()
    assert ((duals(numeric, p, q, rho) - duals(closed, p, q, rho)).abs() <= 5e-8 * size).all()


def test_quadrature_says_when_it_misses_its_tolerance():
    with pytest.raises(ValueError, match=r"hardtanh is off by .* tolerance"):
        duals(Activation(torch.nn.functional.hardtanh), 2.0, 2.0, 0.5)
    rough = duals(Activation(torch.nn.functional.hardtanh, tolerance=1e-2), 2.0, 2.0, 0.0)
    assert rough[1] == pytest.approx(math.erf(0.5) ** 2, rel=0.05)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 3e-7), (torch.float64, 1e-14)])
def test_the_compiled_arccos_is_exact_to_rounding(dtype, tolerance):
    cov, one = torch.linspace(-1, 1, 2001, dtype=dtype)[None], torch.ones(2001, dtype=dtype)
    relu = Activation("relu").nonlinearity
    with plain_path():
        exact = relu.duals(cov.double(), one[:1].double(), one.double())
    for ours, theirs in zip(relu.duals(cov, one[:1], one), exact, strict=True):
        assert (ours - theirs).abs().max() < tolerance


@pytest.mark.parametrize("name", ["erf", "gelu", "sin"])
@pytest.mark.parametrize("variance", [1e-12, 1e12])
def test_closed_forms_keep_float32_precision_at_any_scale(name, variance):
    var = torch.tensor([variance, 2 * variance])
    cov = torch.tensor([[1, -0.5], [-0.5, 2]]) * variance
    nonlinearity = Activation(name).nonlinearity
    exact = nonlinearity.duals(cov.double(), var.double(), var.double())
    for ours, theirs in zip(nonlinearity.duals(cov, var, var), exact, strict=True):
        assert ours.isfinite().all()
        assert relative_error(ours[0, 1], theirs[0, 1]) < 1e-5
