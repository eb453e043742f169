"""Sparse products that keep to the memory of their input, against dense ones."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnn_limits as gl
from gnn_limits.layers import attention_limit
from gnn_limits.primitives import symmetric_bands
from gnn_limits.primitives.dispatch import plain_path
from gnn_limits.primitives.sparse import Sparse, sandwich
from tests.helpers.architectures import ATTENTION
from tests.helpers.graphs import random_graph
from tests.helpers.oracles import assert_same


def sparse_and_dense(rows, columns, seed):
    matrix = sp.random_array((rows, columns), density=0.1, rng=np.random.default_rng(seed))
    return Sparse(matrix), torch.from_numpy(matrix.toarray())


@given(st.integers(0, 99), st.integers(60, 110), st.integers(60, 110), st.booleans())
def test_a_block_that_shrinks_or_grows(seed, rows, columns, is_symmetric):
    left, a = sparse_and_dense(rows, 100, seed)
    right, b = (left, a) if is_symmetric else sparse_and_dense(columns, 100, seed + 1)
    block = (half := torch.randn(100, 100, dtype=torch.float64)) + half.T
    expected = a @ block @ b.T
    assert_same([sandwich(block, left, right, overwrite=True)], [expected])


@given(st.integers(0, 99), st.integers(1, 40))
def test_a_product_with_few_columns(seed, columns):
    sparse, dense = sparse_and_dense(300, 70, seed)
    panel = torch.randn(70, columns, dtype=torch.float64)
    assert_same([sparse.mix(panel, 0)], [dense @ panel])


@pytest.mark.parametrize("kind", ["nngp", None])
@pytest.mark.parametrize("edges", [40, 400])
def test_attention_in_bands_equals_the_plain_path(edges, kind, monkeypatch):
    data, architecture, calls = random_graph(150, edges), gl.GATStar(3, **ATTENTION), []

    def overwrite(*arguments):
        calls.append(symmetric_bands.overwrite_in_bands(*arguments))

    monkeypatch.setattr(attention_limit, "IN_PLACE_ABOVE", 0)
    monkeypatch.setattr(attention_limit, "overwrite_in_bands", overwrite)
    monkeypatch.setattr(symmetric_bands, "_BAND_ROWS", 7)
    in_bands = [k for k in architecture.kernels(data, kind=kind) if k is not None]
    with plain_path():
        plain = [k for k in architecture.kernels(data, kind=kind) if k is not None]
    assert len(calls) == 2
    assert_same(in_bands, plain)


@pytest.mark.parametrize("columns", [31, 32, 33])
def test_a_product_may_be_changed_in_place_under_autograd(columns):
    sparse, matrix = sparse_and_dense(50, 40, 0)
    dense = torch.randn(40, columns, dtype=torch.float64, requires_grad=True)
    gradients = (torch.autograd.grad((m @ dense).relu_().sum(), dense) for m in (sparse, matrix))
    torch.testing.assert_close(*gradients)
