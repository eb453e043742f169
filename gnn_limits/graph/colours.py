"""Weisfeiler-Lehman colours: nodes of one colour look the same for so many hops around them.

A colour is a 64-bit hash of exact values, so nodes that differ in any digit get different ones.
"""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from gnn_limits.graph.likeness import scrambled, stretch_sums


def colours_by_hops(
    tables: Sequence[np.ndarray | sp.csr_array], adjacencies: Sequence[sp.csr_array], hops: int
) -> list[np.ndarray]:
    """The colour of each node after 0, 1, … and ``hops`` hops along any of the adjacencies.

    Nodes start with one colour if they have the same row in each of the ``tables``.
    """
    colours = np.zeros(tables[0].shape[0], np.uint64)
    for table in tables:
        column_colours = _mixed(np.arange(1, table.shape[1] + 1, dtype=np.uint64))
        colours = _mixed(colours + _heard(sp.csr_array(table), column_colours))
    rounds = [colours]
    for _ in range(hops):
        for adjacency in adjacencies:
            colours = _mixed(colours + _heard(adjacency, rounds[-1]))
        rounds.append(colours)
    return rounds


def _heard(matrix: sp.csr_array, colours: np.ndarray) -> np.ndarray:
    """For each row, a hash of its entries with the colours of their columns, in any order."""
    values = _mixed(matrix.data.astype(np.float64).view(np.uint64))
    return stretch_sums(_mixed(values ^ colours[matrix.indices]), matrix.indptr)


def _mixed(values: np.ndarray) -> np.ndarray:
    return scrambled(scrambled(scrambled(values)))
