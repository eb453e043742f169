"""Single entries of a product of two sparse matrices."""

import numpy as np
import scipy.sparse as sp

from gnn_limits.primitives.compiler import Array, jit


def row_products(left: sp.csr_array, right: sp.csr_array, pairs: np.ndarray) -> np.ndarray:
    """``(left @ right.T)[a, b]`` for each column ``(a, b)`` of ``pairs``.

    An entry takes time in proportion to the shorter of its two rows, so hubs cost little.
    """
    products = np.zeros(pairs.shape[1])
    _multiply(_sorted_parts(left), _sorted_parts(right), *pairs.astype(np.int64), products)
    return products


def _sorted_parts(matrix: sp.csr_array) -> tuple[Array, Array, Array]:
    matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
    parts = (matrix.indptr, np.int64), (matrix.indices, np.int32), (matrix.data, np.float64)
    starts, columns, values = (np.asarray(*part) for part in parts)
    return starts, columns, values


@jit()
def _multiply(left: tuple, right: tuple, firsts: Array, seconds: Array, products: Array) -> None:
    for pair in range(len(products)):
        short, long, a, b = left, right, firsts[pair], seconds[pair]
        if short[0][a + 1] - short[0][a] > long[0][b + 1] - long[0][b]:
            short, long, a, b = long, short, b, a
        (starts, columns, values), low, end = short, long[0][b], long[0][b + 1]
        for entry in range(starts[a], starts[a + 1]):
            high = end
            while low < high:  # a binary search in what is left of the longer row
                middle = (low + high) // 2
                if long[1][middle] < columns[entry]:
                    low = middle + 1
                else:
                    high = middle
            if low < end and long[1][low] == columns[entry]:
                products[pair] += values[entry] * long[2][low]
