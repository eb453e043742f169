"""The kernel between very many graphs and a few, in batches of the many."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from gnn_limits.engine.merged_tiles import MergedTiles
from gnn_limits.primitives.row_tiles import even_slices
from gnn_limits.runtime import progress

MOST_NODES = 2**17  # whose colours are held at once. More would have hardly more in common.


class RowBatches:
    """``tiles(rows)``, for which only so many of the rows' ``nodes`` are coloured at a time."""

    def __init__(self, tiles: Callable[[np.ndarray], MergedTiles], rows: np.ndarray, nodes: int):
        self._tiles, self._rows = tiles, rows
        self._batches = even_slices(len(rows), len(rows) * MOST_NODES // nodes)

    def cost(self) -> tuple[float, int]:
        """The operations and the working bytes, scaled up from a batch in the middle."""
        operations, size = self._tiles(self._rows[self._batches[len(self._batches) // 2]]).cost()
        return len(self._batches) * operations, size

    def run(self) -> Tensor:
        """As ``MergedTiles.run``."""
        result = torch.empty(0)
        with progress.job(f"the kernel on {len(self._rows):,} graphs", *self.cost()) as track:
            for batch in track(self._batches, len(self._batches)):
                part = self._tiles(self._rows[batch]).run()
                if not batch.start:
                    result = part.new_empty(*part.shape[:2], len(self._rows), part.shape[3])
                result[:, :, batch] = part
        return result
