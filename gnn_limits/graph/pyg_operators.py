"""The adjacencies that PyG's convolutions compute, in which each copy of an edge counts."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.graph.listing import Form, Listing
from gnn_limits.graph.normalising import Adjacency

# What becomes of self-loops, and what a message is divided by.
_KINDS = {
    "raw": ("as given", "nothing"),
    "mean": ("as given", "count"),
    "sym": ("one each", "in-degrees"),
    "sym_raw": ("as given", "in-degrees"),
    "looped_mean": ("one more", "count"),
    "looped_sym": ("one more", "in-degrees"),
    "looped_out_sym": ("one more", "out-degrees"),
    "loopless_raw": ("none", "nothing"),
    "loopless_mean": ("none", "count"),
    "loopless_sym": ("none", "in-degrees"),
    "loopless_out_sym": ("none", "out-degrees"),
}


class PygOperator(NamedTuple):
    """One way of aggregating. It ``is_weighted`` if the convolution is handed ``edge_weight``."""

    kind: str
    is_weighted: bool
    is_reversed: bool = False

    @property
    def name(self) -> str:
        words = ["unweighted"] * (not self.is_weighted) + ["reversed"] * self.is_reversed
        return "_".join(["pyg", *words, self.kind])

    def on(self, pattern: sp.csr_array, once: Tensor, listing: Listing, nodes: int) -> Adjacency:
        """The operator on edges that are already reversed, if they are to be.

        ``gcn_norm`` leaves a node one self-loop, except that it adds one to the diagonal of an
        ``adj_t``, whose values always count.

        Args:
            once: The weight of each entry of ``pattern``, without its repeats.
            nodes: How many nodes there are, without the readouts.
        """
        self._check_form(pattern, listing.form)
        (loops, divisor), is_matrix = _KINDS[self.kind], listing.form == Form.ADJ_T
        places, ones = listing.places_in(pattern), torch.ones(pattern.nnz, dtype=torch.float64)
        copies = listing.weights
        if not (self.is_weighted or is_matrix):
            once, copies = ones, torch.ones_like(copies)
        summed = Adjacency.of(pattern, once.index_add(0, places, copies))
        counts = Adjacency.of(pattern, ones + places.bincount(minlength=len(ones)))
        if loops == "none":
            summed, counts = summed.without_loops(), counts.without_loops()
        elif loops == "one more" or (loops == "one each" and is_matrix):
            summed, counts = (replace(each, loops=each.loops + 1) for each in (summed, counts))
        elif loops == "one each":
            own = Adjacency.of(pattern, once).loops
            if not torch.allclose(summed.loops, own * counts.loops):
                raise ValueError(
                    "A node has several self-loops of different weights, of which PyG keeps any "
                    "one. Keep one of them."
                )
            summed = replace(summed, loops=own.where(counts.loops > 0, 1))

        if divisor == "count":
            shares = 1 / counts.degrees().clamp_min(1)
            edges = summed.edges * shares.index_select(0, summed.target)
            return replace(summed, edges=edges, loops=summed.loops * shares)
        if divisor == "nothing":
            return summed
        degrees = summed.out_degrees(nodes) if divisor == "out-degrees" else None
        return summed.normalized(0.5, 0.5, degrees)

    def _check_form(self, pattern: sp.csr_array, form: Form) -> None:
        if Form.WEIGHTED_SPARSE_TENSOR in form:
            raise ValueError(
                "data.adj_t is a weighted SparseTensor, whose weights only some of PyG's layers "
                "use. Convert it with .to_torch_sparse_csr_tensor(), or give edge_index and "
                "edge_weight."
            )
        is_read_otherwise = (self.kind == "sym" and pattern.diagonal().any()) or (
            not self.is_weighted and (pattern.data != 1).any()
        )
        if Form.ADJ_T in form and form != Form.ADJ_T and is_read_otherwise:
            raise ValueError(
                "The edges are given both as edge_index and as adj_t, whose weights and self-loops "
                "PyG reads differently. Keep only the form that your model is called with."
            )


_EVERY = itertools.product((False, True), _KINDS, (False, True))
PYG_OPERATORS = {
    (operator := PygOperator(kind, is_weighted, is_reversed)).name: operator
    for is_reversed, kind, is_weighted in _EVERY
}
