"""Any block or diagonal of one chain of layers, with the variances that it needs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gnn_limits import cluster, progress
from gnn_limits.engine.budget import CALL_ENTRIES, Budget
from gnn_limits.engine.evaluator import Evaluator
from gnn_limits.engine.field import Field, positions
from gnn_limits.engine.plan import Order, Whole, runs
from gnn_limits.engine.streaming import plan
from gnn_limits.layers.base import Side, State
from gnn_limits.layers.linear import Aggregate

BATCHED_ABOVE = 2000  # nodes from which a diagonal is computed by degree
_BATCH_ENTRIES = 2**18
_MOST_DEGREE = 100


@dataclass(frozen=True)
class Blocks:
    evaluator: Evaluator
    budget: Budget

    def block(
        self, rows: Field, cols: Field, last_only: bool = False, weights: Tensor | None = None
    ) -> list[Tensor]:
        """The kernels on ``rows × cols``, as an ``Order`` with these arguments means them."""
        if (
            weights is None
            and len(cols.outputs) > len(rows.outputs)
            and not self.budget.fits(rows, cols)
        ):
            return [kernel.T for kernel in self.block(cols, rows, last_only)]
        local = self.budget.learning or self.evaluator.factors is not None
        workers = 0 if local else cluster.workers()
        chosen = plan(Order(self.evaluator, self.budget, rows, cols, last_only, weights, workers))
        readers = [i for i, layer in enumerate(rows.layers) if layer.reads_variances]
        if isinstance(chosen, Whole) and readers and rows is not cols and weights is None:
            both = rows.union(cols) if rows.hops_below(readers[-1]) else None
            if both and both.size**2 < 2 * rows.size * cols.size and self.budget.fits(both, both):
                across = positions(cols.outputs, both.outputs)  # the variances would cost as much
                return [k[: len(rows.outputs), across] for k in self.block(both, both, last_only)]

        shape = len(rows.outputs), len(cols.outputs) if weights is None else weights.shape[1]
        size = chosen.size + (not isinstance(chosen, Whole)) * self.budget.entry * math.prod(shape)
        what = f"the kernel on {len(rows.outputs):,} × {len(cols.outputs):,} nodes"
        remedy = "Raise max_memory, use fewer layers, or approximate it with inducing nodes."
        with progress.job(what, chosen.operations, size, remedy) as track:
            if rows is not cols or not isinstance(chosen, Whole):
                self.learn_variances(rows, cols)
            return chosen.run(track)

    def learn_variances(self, rows: Field, cols: Field) -> None:
        for last in [i for i, layer in enumerate(rows.layers) if layer.reads_variances][-1:]:
            ours, theirs = rows.nodes[last], cols.nodes[last]
            nodes = np.concatenate([ours, theirs[~np.isin(theirs, ours)]])
            self.evaluator.variances.record(last, nodes, self.diagonal(nodes, last).nngp)

    def diagonal(self, nodes: np.ndarray, depth: int | None = None) -> State:
        """The diagonal after ``depth`` layers. It records all the variances that it meets."""
        evaluator, layers = self.evaluator, self.evaluator.layers[:depth]
        hops = [i for i, layer in enumerate(layers) if layer.operator]
        mixed = hops[-1] + 1 if hops else 0
        if not hops:
            state = evaluator.first.diagonal(nodes)
        else:
            groups: list[np.ndarray] = []
            states, rest = list[State](), nodes
            if len(hops) == 1 and len(nodes) > BATCHED_ABOVE and self._can_batch(hops[0]):
                groups, states = self._by_degree(nodes, hops[0])
                rest = np.setdiff1d(nodes, np.concatenate([nodes[:0], *groups]))
            for chunk in self._chunks(evaluator.field(rest, mixed)) if len(rest) else ():
                groups.append(chunk.outputs)
                states.append(State(*(k.diagonal().clone() for k in self.block(chunk, chunk))))
            order = positions(nodes, np.concatenate(groups))
            state = State.join(lambda parts: torch.cat(parts)[order], states)
        for i, layer in enumerate(layers[mixed:], mixed):
            if layer.reads_variances:
                evaluator.variances.record(i, nodes, state.nngp)
            side = Side(variance=state.nngp if layer.reads_variances else None)
            state = layer.limit(state, side, side)
        return state

    def _can_batch(self, hop: int) -> bool:
        dense = self.budget.node and self.evaluator.factors is None and not self.budget.learning
        *below, layer = self.evaluator.layers[: hop + 1]
        pairwise = all(each.linear or each.rectifier for each in below)  # on any list of pairs
        return bool(dense) and pairwise and isinstance(layer, Aggregate)

    def _by_degree(self, nodes: np.ndarray, hop: int) -> tuple[list[np.ndarray], list[State]]:
        """After one aggregation, nodes of equal degree have equally shaped blocks: a batch."""
        evaluator = self.evaluator
        matrix = evaluator.graph.topology.operator(evaluator.layers[hop].operator).csr
        degrees, groups, states = np.diff(matrix.indptr)[nodes], [], []
        for degree in np.unique(degrees[(degrees > 0) & (degrees <= _MOST_DEGREE)]).tolist():
            alike = nodes[degrees == degree]
            each = degree * (20 * degree * self.budget.entry + 2 * self.budget.node)
            for run in runs(
                len(alike), min(_BATCH_ENTRIES // degree**2, self.budget.limit // each)
            ):
                edges = matrix.indptr[alike[run], None] + np.arange(degree)
                state = evaluator.first.squares(
                    neighbours := matrix.indices[edges].astype(np.int64)
                )
                for i, layer in enumerate(evaluator.layers[:hop]):
                    variance = state.nngp.diagonal(dim1=1, dim2=2)
                    sides = [Side(), Side()]
                    if layer.reads_variances:
                        evaluator.variances.record(i, neighbours.ravel(), variance.flatten())
                        both = torch.broadcast_tensors(variance[:, :, None], variance[:, None])
                        sides = [Side(None, side.flatten()) for side in both]
                    flat = layer.limit(state.map(torch.flatten), *sides)
                    state = State(*(k.view(-1, degree, degree) for k in flat.present))
                a = torch.from_numpy(matrix.data[edges]).to(state.nngp)
                outer = a[:, :, None] * a[:, None]
                groups.append(alike[run])
                states.append(State(*((k * outer).sum((1, 2)) for k in state.present)))
        return groups, states

    def _chunks(self, whole: Field) -> Iterator[Field]:
        """Runs of outputs whose square blocks give the diagonal at the least cost.

        Short runs win on a sparse graph. On a dense one each would reach most nodes, and a single
        block is cheaper.
        """
        nodes = whole.outputs
        best, least = 1, whole.size**2 if self.budget.fits(whole, whole) else math.inf
        count = 4
        while count <= len(nodes) and count * CALL_ENTRIES < least:
            length = len(nodes) // count
            samples = [whole.of(nodes[i * length :][:length]) for i in (0, count // 2, count - 1)]
            cost = count * (np.mean([sample.size**2 for sample in samples]) + CALL_ENTRIES)
            if cost < least:
                best, least = count, cost
            count *= 4
        what = f"the variances of {len(nodes):,} nodes"
        operations = least * self.budget.operations(whole, whole) / (whole.size**2 + CALL_ENTRIES)
        with progress.job(
            what, operations if best > 1 else 0, self.budget.entry * least / best
        ) as track:
            for part in track(np.array_split(nodes, best), best):
                waiting = [whole.of(part) if best > 1 else whole]
                while waiting:
                    field = waiting.pop()
                    if len(field.outputs) == 1 or self.budget.fits(field, field):
                        yield field
                    else:
                        waiting += map(field.of, np.array_split(field.outputs, 2))
