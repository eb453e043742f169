"""Kernels that are means over sampled channels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor

from gnn_limits.engine.budget import MaxMemory
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.graph_set import GraphSet

_SLAB = 256  # rows


@dataclass(frozen=True, eq=False)
class Channels:
    """A table in 16-bit steps of each row's own size. Rounding adds about 1e-9 to its variance."""

    steps: Tensor
    units: Tensor

    @classmethod
    def empty(cls, count: int, rows: int, width: int) -> list[Self]:
        """So many in one piece of memory. Pieces of their own would fragment the heap."""
        steps = torch.empty(count, rows, width, dtype=torch.int16)
        return list(map(cls, steps, torch.empty(count, rows, 1, dtype=torch.float32)))

    def holding(self, table: Tensor) -> Self:
        """Itself, with ``table`` written into its memory."""
        self.units.copy_(table.abs().amax(1, keepdim=True) / torch.iinfo(self.steps.dtype).max)
        self.steps.copy_((table / self.units).nan_to_num_(0, 0, 0).round_())
        return self

    @property
    def width(self) -> int:
        return self.steps.shape[1]

    def rows(self, ids: np.ndarray, like: Tensor) -> Tensor:
        return self.steps[ids].to(like).mul_(self.units[ids].to(like))


@dataclass(frozen=True, eq=False)
class Samples:
    """The outputs of independent wide networks, with a row for each example.

    Attributes:
        spread: Gives ``SampledKernels.spread`` on some of these rows.
        runs: For each kind of kernel and each network, the channels whose mean product is that
            kernel: the outputs for the NNGP, and their tangents for the NTK.
    """

    spread: Callable[[np.ndarray], float]
    runs: dict[str, list[Channels]] = field(default_factory=lambda: {"nngp": [], "ntk": []})

    def __len__(self) -> int:
        return len(self.runs["ntk"])

    @property
    def nbytes(self) -> int:
        return sum(channels.steps.nbytes for runs in self.runs.values() for channels in runs)

    def mean(self, kind: str, rows: np.ndarray, cols: np.ndarray | None, like: Tensor) -> Tensor:
        """The entries ``rows × cols`` or, without ``cols``, the diagonal."""
        if cols is not None and np.array_equal(rows, cols):
            return self._symmetric_mean(kind, rows, like)
        blocks = self._blocks(kind, rows, cols, like)
        total = next(blocks)
        for block in blocks:
            total += block
        return total.div_(len(self))

    def stderr(self, kind: str, rows: np.ndarray, cols: np.ndarray | None, like: Tensor) -> Tensor:
        """The standard error of each entry, as a tensor ``like`` their mean."""
        mean, squares = torch.zeros_like(like), torch.zeros_like(like)
        for count, block in enumerate(self._blocks(kind, rows, cols, like), 1):
            block -= mean
            squares.addcmul_(block, block, value=(count - 1) / count)
            mean.add_(block, alpha=1 / count)
        return squares.div_(len(self) * (len(self) - 1)).sqrt_()

    def cost(self, rows: np.ndarray, cols: np.ndarray) -> float:
        """The time of a block, in the operations that ``progress.job`` takes."""
        return 4.0 * len(rows) * len(cols) * sum(run.width for run in self.runs["ntk"])

    def _symmetric_mean(self, kind: str, rows: np.ndarray, like: Tensor) -> Tensor:
        """Only the slabs up to the diagonal are multiplied."""
        total = like.new_zeros(len(rows), len(rows))
        for channels in self.runs[kind]:
            table, weight = channels.rows(rows, like), 1 / (channels.width * len(self))
            for start in range(0, len(rows), _SLAB):
                end = start + _SLAB
                total[start:end, :end].addmm_(table[start:end], table[:end].T, alpha=weight)
        return total.tril_().add_(total.tril(-1).T)

    def _blocks(
        self, kind: str, rows: np.ndarray, cols: np.ndarray | None, like: Tensor
    ) -> Iterator[Tensor]:
        for channels in self.runs[kind]:
            left = channels.rows(rows, like)
            if cols is None:
                yield left.square().mean(1)
            else:
                yield left @ (channels.rows(cols, like) / channels.width).T


class Sampler(Protocol):
    def samples(self, graph: Graph | GraphSet, pooling: str, max_memory: MaxMemory) -> Samples:
        """Enough networks for its tolerance. The same graph gets the same ones."""
