"""How alike two nodes are by their features, and by those of their neighbourhoods."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp

from gnn_limits.graph.graph import Graph
from gnn_limits.primitives.row_products import row_products
from gnn_limits.primitives.row_tiles import even_slices
from gnn_limits.priors.node_parts import MOST_ENTRIES, Sources

_DIMENSIONS = 16, 128  # the fewest and the most of an embedding
_MOST_DIFFERENCES = 16  # columns of a table, up to which each one's difference is a feature
_HOPS = 1, 2, 4
_PAIRS = 2**15  # whose embeddings are gathered at once


@dataclass(frozen=True, eq=False)
class Likeness:
    """The nodes' features in the forms that are compared. A graph may lack either.

    Attributes:
        table: The standardised columns of measurements.
        words: The other columns, weighted by their rarity, in rows of length 1.
    """

    table: np.ndarray | None
    words: sp.csr_array | None

    @classmethod
    def of(cls, graph: Graph, sources: Sources) -> Self | None:
        """What ``sources`` read of the graph, or ``None`` if no feature tells its nodes apart."""
        from sklearn.feature_extraction.text import TfidfTransformer

        table = words = None
        if sources.table:
            table = graph.derived(sources.table).dense().float().numpy(force=True)
        if bags := [bag.features(graph).stored_sparse() for bag in sources.bags.values()]:
            words = sp.csr_array(TfidfTransformer().fit_transform(sp.hstack(bags, format="csr")))
            words.sort_indices()
        return None if table is None and words is None else cls(table, words)

    @cached_property
    def embedding(self) -> np.ndarray:
        """A short row of length 1 for each node, in which the table and the words count alike."""
        blocks = [block for block in (self.table, self.words) if block is not None]
        most = int(np.clip(MOST_ENTRIES // blocks[0].shape[0], *_DIMENSIONS)) // len(blocks)
        return _unit_rows(np.hstack([_unit_rows(_principal(block, most)) for block in blocks]))

    def smoothed(self, step: sp.csr_array) -> dict[int, np.ndarray]:
        """The embedding after each of ``_HOPS`` rounds of averaging with the neighbours."""
        found, rows = dict[int, np.ndarray](), self.embedding
        for hops in range(1, max(_HOPS) + 1):
            rows = _unit_rows(rows + step @ rows)
            found |= {hops: rows} if hops in _HOPS else {}
        return found

    def columns(self, smoothed: dict[int, np.ndarray], pairs: np.ndarray) -> dict[str, np.ndarray]:
        """The features of these pairs, by name."""
        found = {"cosine": _dots(self.embedding, pairs)}
        found |= {f"cosine within {hops}": _dots(rows, pairs) for hops, rows in smoothed.items()}
        if self.words is not None:
            found["shared words"] = row_products(self.words, self.words, pairs)
        if self.table is not None:
            differences = abs(self.table[pairs[0]] - self.table[pairs[1]])
            found["distance"] = np.log(np.sqrt(np.square(differences).mean(1)) + 0.01)
            if differences.shape[1] <= _MOST_DIFFERENCES:
                found |= {f"difference {k}": np.sqrt(own) for k, own in enumerate(differences.T)}
        return found


def _principal(matrix: np.ndarray | sp.csr_array, most: int) -> np.ndarray:
    """The centred rows, on at most so many principal axes."""
    from sklearn.utils.extmath import randomized_svd

    if matrix.shape[1] > most:
        left, sizes, _ = randomized_svd(
            matrix, min(most, matrix.shape[0]), n_iter=4, random_state=0
        )
        matrix = left * sizes
    rows = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
    return (rows - rows.mean(0)).astype(np.float32)


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    from sklearn.preprocessing import normalize

    return normalize(rows, copy=False)


def _dots(rows: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    found = np.empty(pairs.shape[1])
    for batch in even_slices(len(found), _PAIRS):
        found[batch] = np.einsum("ij,ij->i", *rows[pairs[:, batch]])
    return found
