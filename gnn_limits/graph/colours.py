"""Hashes of nodes and graphs, by Weisfeiler and Lehman's colours.

Nodes of one colour look the same for so many hops around them. A colour is a 64-bit hash.
"""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

_DROPPED_BITS, _TINY = 13, 1e-6  # what is left of a float32 survives being scaled and scaled back
_BATCH_ROWS = 2**16


def colours_of_rows(tables: Sequence[np.ndarray | sp.csr_array]) -> np.ndarray:
    """One colour for nodes that have exactly the same row in each of the ``tables``."""
    colours = np.zeros(tables[0].shape[0], np.uint64)
    for table in map(sp.csr_array, tables):
        colours = _hash64(colours + _hash_rows(table, _hash64(table.indices.astype(np.uint64))))
    return colours


def rounded_colours(x: np.ndarray | sp.csr_array) -> np.ndarray:
    """One colour for nodes that have the same row, where values count to three digits only."""
    batches = (x[start : start + _BATCH_ROWS] for start in range(0, x.shape[0], _BATCH_ROWS))
    return np.concatenate([colours_of_rows([_rounded(rows)]) for rows in batches])


def colours_by_hops(
    x: np.ndarray | sp.csr_array, adjacency: sp.csr_array, hops: int
) -> list[np.ndarray]:
    """The ``rounded_colours``, and the colours after each of so many hops."""
    colours, adjacency = [rounded_colours(x)], adjacency.astype(np.float32)
    for _ in range(hops):
        heard = _hash_rows(adjacency, colours[-1][adjacency.indices])
        colours.append(_hash64(colours[-1] + heard))
    return colours


def segment_sums(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The sum of the uint64 ``values`` from each start to the next, modulo 2⁶⁴."""
    return np.diff(np.append(np.uint64(0), values.cumsum())[starts])


def _rounded(rows: np.ndarray | sp.csr_array) -> sp.csr_array:
    """The rows with each value replaced by its leading bits in float32, and tiny ones by 0."""
    rows = sp.csr_array(rows, dtype=np.float32, copy=True)
    leading = (rows.data.view(np.uint32) + 2 ** (_DROPPED_BITS - 1)) >> _DROPPED_BITS
    rows.data = leading * (abs(rows.data) > _TINY)
    rows.eliminate_zeros()
    return rows


def _hash_rows(matrix: sp.csr_array, keys: np.ndarray) -> np.ndarray:
    """For each row, a hash of its entries with their ``keys``, in whatever order they come."""
    values = _hash64(matrix.data.astype(np.float64).view(np.uint64))
    return segment_sums(_hash64(values ^ keys), matrix.indptr)


def _hash64(values: np.ndarray) -> np.ndarray:
    """Hash each uint64 by SplitMix64, so that a sum of hashes identifies a multiset."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
