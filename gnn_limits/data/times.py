"""Examples that have times: checking those, and the labels that a model is tuned on."""

import numpy as np
from torch import Tensor

from gnn_limits.data.splits import sample
from gnn_limits.schema.schema import Schema

_FEWEST_TIMES = 4  # in a sample
_TAIL, _FENCE = 0.02, 3.0  # a label is far off at so many times the range between those tails


def tamed(y: Tensor) -> Tensor:
    """Real labels, with any that lie far beyond nearly all others moved to the last of those."""
    if not y.is_floating_point():
        return y
    low, high = y.nanquantile(y.new_tensor([_TAIL, 1 - _TAIL]), 0)
    is_far = (y - y.clamp(low, high)).abs() > _FENCE * (high - low)
    return y.clamp(low, high).where(is_far & (low < high), y)


def checked_times(times: Tensor, schema: Schema) -> np.ndarray:
    """A float64 copy of ``data.split_time``."""
    if not (
        isinstance(times, Tensor) and times.shape == schema.nodes.shape and times.isfinite().all()
    ):
        raise ValueError(
            f"data.split_time has to be a tensor with a finite number for each of the "
            f"{len(schema.nodes):,} {schema.unit}s."
        )
    return times.double().numpy(force=True).copy()


def check_test_is_last(
    times: np.ndarray, train: np.ndarray, test: np.ndarray, schema: Schema
) -> None:
    """Refuse a split in which a model would be tuned on later labels than it is tested on."""
    if not len(test := np.setdiff1d(test, train)):
        return
    first, last = test[times[test].argmin()], train[times[train].argmax()]
    if times[first] < times[last]:
        raise ValueError(
            f"The split is not by time: the test {schema.unit} {schema.nodes[first]} is earlier "
            f"than {schema.nodes[last]}, which trains or validates. Put the test part last, or "
            "leave out the split."
        )


def latest(ids: np.ndarray, times: np.ndarray, most: int) -> np.ndarray:
    """Up to ``most`` of the latest ``ids``, in order. Where few times hold more, a sample."""
    ranked = np.sort(times[ids])
    start = min(ranked[-most:][0], np.unique(ranked)[-_FEWEST_TIMES:][0])
    chosen = sample(ids[times[ids] >= start], most)
    return chosen[np.argsort(times[chosen], kind="stable")]


def too_early(labels: int) -> int:
    """How many of so many labels, the first quarter, have too few before them to be scored."""
    return labels // 4
