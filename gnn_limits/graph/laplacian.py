"""Effective resistances, and how near two Laplacians are.

An undirected graph is given by the strict upper triangle of its adjacency, in COO form.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import approx_chol
import numpy as np
import scipy.linalg
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, cg, eigsh
from threadpoolctl import threadpool_limits

from gnn_limits.runtime import memory

PROJECTIONS = 400  # a resistance then has a relative standard error below √(2 / 400) = 7%
_FEW_ITERATIONS, _MOST_ITERATIONS = 12, 1000
_LANCZOS_ABOVE = 200  # free nodes


class Laplacian:
    """``L = Bᵀ W B`` with one node of each component grounded, which makes it invertible."""

    def __init__(self, edges: sp.coo_array) -> None:
        self.edges, self.weights = edges, edges.data
        self.components, component = connected_components(edges, directed=False)
        strongest = np.argsort(-(edges.sum(axis=0) + edges.sum(axis=1)), kind="stable")
        grounded = strongest[np.unique(component[strongest], return_index=True)[1]]
        self.free = np.setdiff1d(np.arange(len(component)), grounded)
        nodes = sp.eye_array(len(component), format="csr")[:, self.free]
        self.incidence = nodes[edges.row] - nodes[edges.col]
        self.matrix = self.reweighted(self.weights)

    def reweighted(self, weights: np.ndarray) -> sp.csr_array:
        """The grounded Laplacian of the same edges under other weights."""
        matrix = sp.csr_array(self.incidence.T @ sp.diags_array(weights) @ self.incidence)
        matrix.sum_duplicates()
        return matrix

    @cached_property
    def _preconditioner(self) -> approx_chol.Factor:
        return approx_chol.factorize(self.matrix)

    def solve(self, currents: np.ndarray, tolerance: float) -> np.ndarray:
        """The potentials ``L⁻¹ currents``, by preconditioned conjugate gradients."""
        solution, failed = self._descend(currents, tolerance, self._preconditioner)
        if failed:
            raise FloatingPointError(
                f"The Laplacian solver did not converge on weights from {self.weights.min():g} to "
                f"{self.weights.max():g}. Narrow their range, or remove the lightest edges."
            )
        return solution

    def _descend(
        self, currents: np.ndarray, tolerance: float, factor: approx_chol.Factor | None
    ) -> tuple[np.ndarray, int]:
        """Solve by conjugate gradients. Without a ``factor``, take only a few steps."""
        # On the system of unit diagonal, heavy edges cannot hide the residual of light ones.
        scaled, root = self._scaled
        inverse = factor and LinearOperator(
            scaled.shape, lambda v: factor.solve(v * root) * root, dtype=float
        )
        steps = _MOST_ITERATIONS if factor else _FEW_ITERATIONS
        solution, failed = cg(scaled, currents / root, rtol=tolerance, maxiter=steps, M=inverse)
        return solution / root, failed

    @cached_property
    def _scaled(self) -> tuple[sp.csr_array, np.ndarray]:
        root = np.sqrt(self.matrix.diagonal())
        return sp.csr_array(self.matrix / root[:, None] / root), root

    def exact_resistances(self) -> np.ndarray:
        count = len(self.free)
        memory.require(24 * count**2, f"Exact resistances on {count:,} nodes", "Pass exact=False.")
        inverse = np.pad(scipy.linalg.inv(self.matrix.toarray(), assume_a="pos"), (0, 1))
        place = np.full(self.edges.shape[0], count)  # grounded nodes read the row of zeros
        place[self.free] = np.arange(count)
        i, j = place[self.edges.row], place[self.edges.col]
        return inverse[i, i] + inverse[j, j] - 2 * inverse[i, j]

    def projected_resistances(self, rng: np.random.Generator) -> np.ndarray:
        """The mean squared voltage across each edge, under random currents ``Bᵀ W^½ (±1)``."""
        spread = sp.csr_array(self.incidence.T * np.sqrt(self.weights))
        self._preconditioner  # noqa: B018  # built once, before the threads share it
        probe = spread @ np.random.default_rng(0).standard_normal(len(self.weights))
        easy = not self._descend(probe, 1e-3, None)[1]

        def potentials(currents: np.ndarray) -> np.ndarray:
            solution, failed = self._descend(currents, 1e-3, None) if easy else (currents, 1)
            return self.solve(currents, 1e-3) if failed else solution

        def squares(streams: list[np.random.Generator]) -> np.ndarray:
            total = np.zeros(len(self.weights))
            for stream in streams:
                signs = 2.0 * stream.integers(2, size=len(total), dtype=bool) - 1
                total += (self.incidence @ potentials(spread @ signs)) ** 2
            return total

        streams = rng.spawn(PROJECTIONS)
        batches = [streams[start : start + 10] for start in range(0, PROJECTIONS, 10)]
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return sum(pool.map(squares, batches), np.zeros(1)) / PROJECTIONS

    def spectral_error(self, weights: np.ndarray) -> float:
        """The largest ``|xᵀ L̃ x / xᵀ L x - 1|``, where ``L̃`` has ``weights`` on the same edges."""
        if np.array_equal(weights, self.weights):
            return 0.0
        change = self.reweighted(weights - self.weights)
        if len(self.free) <= _LANCZOS_ABOVE:
            return float(abs(scipy.linalg.eigvalsh(change.toarray(), self.matrix.toarray())).max())
        inverse = LinearOperator(change.shape, lambda v: self.solve(v, 1e-6), dtype=float)
        start = np.random.default_rng(0).standard_normal(len(self.free))
        with threadpool_limits(1, "blas"):
            largest, _ = eigsh(change, 1, self.matrix, Minv=inverse, v0=start, tol=1e-2)
        return float(abs(largest[0]))
