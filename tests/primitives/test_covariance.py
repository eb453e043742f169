"""The Cholesky factor that is found in place, and the solves with it."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnn_limits.primitives.covariance import cholesky, cholesky_solve

LAYOUTS = {
    "rows": lambda matrix: matrix,
    "columns": lambda matrix: matrix.T,
    "corner": lambda matrix: torch.block_diag(matrix, matrix)[: len(matrix), : len(matrix)],
}


@given(st.integers(0, 99), st.integers(1, 40), st.sampled_from(list(LAYOUTS)), st.booleans())
def test_the_factor_solves_and_leaves_the_matrix_as_it_was(seed, size, layout, has_own_ridges):
    generator = torch.Generator().manual_seed(seed)
    rows, right = torch.randn(2, size, 5, generator=generator, dtype=torch.float64)
    ridge = 0.1 + right[:, 0].abs() if has_own_ridges else 0.1
    before = (matrix := LAYOUTS[layout](rows @ rows.T)).clone()
    factor, jitter = cholesky(matrix, ridge)
    shifted = before + ridge * torch.eye(size, dtype=torch.float64)
    assert jitter == 0
    assert matrix.equal(before)
    assert factor.equal(factor.tril())
    torch.testing.assert_close(factor @ factor.T, shifted)
    torch.testing.assert_close(shifted @ cholesky_solve(right, factor), right)


def test_a_second_try_starts_from_the_matrix_and_not_from_the_failed_factor():
    matrix = torch.full((4, 4), 9.0, dtype=torch.float64)
    with pytest.warns(UserWarning, match="jitter"):
        factor, _ = cholesky(matrix, 0.0)
    torch.testing.assert_close(factor @ factor.T, matrix)


def test_gradients_pass_through_the_factor_and_the_solve():
    rows = torch.randn(5, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)

    def solved(rows):
        return cholesky_solve(rows, cholesky(rows @ rows.T, 0.5)[0])

    assert torch.autograd.gradcheck(solved, rows.requires_grad_())
