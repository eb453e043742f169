"""Symmetric matrices that are replaced band by band, by others that read their neighbours' rows."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.primitives import compiled
from gnn_limits.primitives.compiler import threads
from gnn_limits.primitives.row_tiles import even_slices

_BAND_ROWS = 64
_STAGES = 16  # after each of which the rows that nothing reads any more are overwritten


def overwrite_in_bands(
    matrices: Sequence[Tensor], reads: sp.csr_array, band: Callable[[slice], Sequence[Tensor]]
) -> None:
    """Put symmetric results in the place of ``matrices``, which compiled code can take.

    A new row waits until the old one has had its last reader. At worst, those that wait take half
    as much memory as the matrices.

    Args:
        reads: Has an entry for each old row that a new one reads, beside its own.
        band: Returns these rows of each result, as far as the column ``rows.stop``.
    """
    count = len(matrices[0])
    stages = even_slices(count, max(-(-count // _STAGES), _BAND_ROWS))
    own_stage = np.repeat(np.arange(len(stages)), [stage.stop - stage.start for stage in stages])
    last_stage = own_stage.copy()
    np.maximum.at(last_stage, reads.indices, np.repeat(own_stage, np.diff(reads.indptr)))

    waiting: dict[int, list[tuple[Tensor, list[Tensor]]]] = defaultdict(list)
    for number, stage in enumerate(stages):
        for part in even_slices(stage.stop - stage.start, _BAND_ROWS):
            results = band(rows := slice(stage.start + part.start, stage.start + part.stop))
            for last in np.unique(last_stage[rows]).tolist():
                places = torch.from_numpy(np.flatnonzero(last_stage[rows] == last))
                waiting[last].append((rows.start + places, [new[places] for new in results]))
        for ids, parts in waiting.pop(number, []):
            for matrix, new in zip(matrices, parts, strict=True):
                matrix[ids, : new.shape[1]] = new
    for matrix in matrices:
        compiled.mirror(threads(), matrix.numpy())
