"""Recognising nodes by their features, where their ids are missing or were changed."""

import numpy as np
import scipy.sparse as sp

_ODD = np.uint64(0x9E3779B97F4A7C15)  # it spreads the numbers of the columns over 64 bits
_DROPPED_BITS, _TINY = 13, 1e-6  # what is left of a float32 survives being scaled and scaled back


def row_hashes(matrix: np.ndarray | sp.sparray, rounds: int = 1) -> np.ndarray:
    """A uint64 for each row, which is the same for rows that agree to three digits.

    Checkpoints store those of one round of ``scrambled``, after which some rows of flags still
    coincide. After three, none do.
    """
    hashes = []
    for start in range(0, matrix.shape[0], 2**16):
        rows = sp.csr_array(matrix[start : start + 2**16], dtype=np.float32)
        rounded = (rows.data.view(np.uint32) + 2 ** (_DROPPED_BITS - 1)) >> _DROPPED_BITS
        terms = rows.indices.astype(np.uint64) << np.uint64(32) | rounded
        for _ in range(rounds):
            terms = scrambled(terms)
        hashes.append(stretch_sums(terms * (abs(rows.data) > _TINY), rows.indptr))
    return np.concatenate(hashes)


def scrambled(values: np.ndarray) -> np.ndarray:
    """For each uint64 another, so that sums of different values hardly ever agree."""
    mixed = values * _ODD
    return (mixed ^ (mixed >> np.uint64(29))) * _ODD


def stretch_sums(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The sum of the uint64 ``values`` from each start to the next, modulo 2⁶⁴."""
    return np.diff(np.append(np.uint64(0), values.cumsum())[starts])


def reappear(earlier: np.ndarray, later: np.ndarray) -> bool:
    """Whether most rows that only one node has are in both graphs, given their ``row_hashes``."""
    singles = [values[counts == 1] for values, counts in map(np.unique_counts, (earlier, later))]
    fewest = min(map(len, singles))
    is_telling = 2 * fewest > min(len(earlier), len(later))  # a few flags coincide by chance
    return is_telling and 2 * len(np.intersect1d(singles[0], singles[1])) > fewest
