"""Columns of measurements as the default prior reads them, so that no wild value decides."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from gnn_limits.graph.graph import Graph
from gnn_limits.layers.inputs import Bounded, Columns, Standardised, Warped

_SAMPLE = 20_000  # rows
_TAIL, _FENCE = 0.005, 3.0  # a value is cut off at so many times the range between those tails
_WILD_BELOW = 0.9  # a column's correlation with its normal scores. An exponential's is 0.903.
_KNOTS = 33
_NO_FENCE = 1e30  # for a flag that the sample missed


class Table(NamedTuple):
    """Standardised columns, in which a value far from all the others is cut off.

    Attributes:
        tamed: A heavy-tailed column is replaced by its normal scores, which only its order decides.
        as_given: The same without that. It is ``tamed`` itself if no column is heavy-tailed.
    """

    tamed: Standardised
    as_given: Standardised

    @classmethod
    def of(
        cls,
        graph: Graph,
        columns: list[int],
        rows: np.ndarray | None = None,
        among: slice = slice(None),
    ) -> Self:
        """These columns, standardised ``among`` some nodes and judged on ``rows`` or on those."""
        source = Columns(tuple(columns))
        rows = np.arange(len(graph))[among] if rows is None else rows
        rows = np.random.default_rng(0).permutation(rows)[:_SAMPLE]
        table = source.features(graph).dense()[rows].double().numpy(force=True)
        lows, highs = np.array(list(map(_fences, table.T))).T
        bounded = Bounded(source, lows.tolist(), highs.tolist())
        as_given = Standardised.on(graph, bounded, among=among)
        maps = {i: found for i, column in enumerate(table.T) if (found := _normal_scores(column))}
        if not maps:
            return cls(as_given, as_given)
        warped = Warped(bounded, list(maps), *map(list, zip(*maps.values(), strict=True)))
        return cls(Standardised.on(graph, warped, among=among), as_given)


def with_plain_flags(table: Standardised, graph: Graph, among: slice) -> Standardised:
    """The table in which a column of two values has them 1 apart, so that no rare flag is vast."""
    rows = table.features(graph).dense()[among]
    low, high = rows.aminmax(dim=0)
    is_flag = ((rows == low) | (rows == high)).all(0) & (low < high)
    gains = rows.new_tensor(table.gains) / (high - low).where(is_flag, 1)
    return replace(table, gains=tuple(gains.tolist()))


def _fences(column: np.ndarray) -> tuple[float, float]:
    """The values at which a column is cut off. A rare flag keeps its two.

    On a side that has a value beyond the fence already, that is the last value within it.
    """
    ranked, beyond = np.sort(column), min(int(np.ceil(_TAIL * len(column))), (len(column) - 1) // 4)
    low, high = ranked[beyond], ranked[-1 - beyond]
    if low == high:
        low, high = ranked[0], ranked[-1]
    reach = _FENCE * (high - low) or _NO_FENCE
    usual = ranked[(low - reach <= ranked) & (ranked <= high + reach)]
    return (
        usual[0] if ranked[0] < usual[0] else low - reach,
        usual[-1] if ranked[-1] > usual[-1] else high + reach,
    )


def _normal_scores(column: np.ndarray) -> tuple[list[float], list[float]] | None:
    """Knots and values of the map to a column's normal scores, or ``None`` if it is tame."""
    levels, places, counts = np.unique(column, return_inverse=True, return_counts=True)
    scores = special.ndtri((counts.cumsum() - counts / 2) / len(column))
    if len(levels) < 3 or np.corrcoef(column, scores[places])[0, 1] >= _WILD_BELOW:
        return None
    chosen = np.unique(np.searchsorted(scores, np.linspace(scores[0], scores[-1], _KNOTS)))
    return levels[chosen].tolist(), scores[chosen].tolist()
