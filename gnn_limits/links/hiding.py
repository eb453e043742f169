"""Hiding some of a graph's edges, so that they look like those that it lacks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gnn_limits.links.known import KnownGraph

FOLDS = 20  # so that a twentieth of the edges is hidden at a time
_MOST_EMPTIED = 0.25  # of a fold's edges, which are hidden to leave nodes without any
_MOST_PERIODS = 5


class Fold(NamedTuple):
    """Some hidden edges, and the graph that is left.

    Attributes:
        places: Those of the hidden edges among the whole graph's ``edges``.
        known: The graph none of whose edges may be drawn as a non-edge.
        is_present: A mask of the nodes that a pair may have.
        size: How many hidden edges ``places`` stands for, with those of absent nodes.
    """

    places: np.ndarray
    visible: KnownGraph
    known: KnownGraph
    is_present: np.ndarray
    size: float

    @property
    def isolated(self) -> int:
        """The number of nodes that are present, and have no visible edge."""
        return int((self.is_present & (self.visible.walks.degrees == 0)).sum())


def at_random(
    known: KnownGraph, places: np.ndarray, random: np.random.Generator, emptied: float = 0.0
) -> Iterator[Fold]:
    """The edges at these places, of which at most one in ``FOLDS`` is hidden at a time.

    A node without edges is absent. It has none to hide, so a model would learn that it lacks none.

    Args:
        emptied: For each hidden edge, how many nodes should be left without edges. Where chance
            leaves fewer, further nodes lose all theirs, so that a model learns about new nodes.
    """
    has_edges = known.walks.degrees > 0
    for own in np.array_split(places, -(-len(places) * FOLDS // known.edge_count)):
        own = _with_emptied_nodes(known, own, emptied * len(own), random) if emptied else own
        yield Fold(own, known.without(own), known, has_edges, len(own))


def _with_emptied_nodes(
    known: KnownGraph, places: np.ndarray, wanted: float, random: np.random.Generator
) -> np.ndarray:
    """``places``, and those of all edges of as many random nodes as about ``wanted`` calls for."""
    degrees = np.bincount(known.edges.ravel(), minlength=len(known))
    lost = np.bincount(known.edges[:, places].ravel(), minlength=len(known))
    lacking = wanted - ((lost == degrees) & (degrees > 0)).sum()
    count = min(lacking, _MOST_EMPTIED * len(places) / degrees[degrees > 0].mean())
    is_small = (degrees > 0) & (degrees <= max(len(places), np.median(degrees)))
    is_chosen = is_small & (random.random(len(known)) * is_small.sum() < count)
    return np.union1d(places, np.flatnonzero(is_chosen[known.edges].any(0)))


def latest(known: KnownGraph, share: float) -> tuple[np.ndarray, KnownGraph] | None:
    """The places of about this share of the edges, the latest, and the graph before those.

    Edges of one time stay together. The result is ``None`` if all have the same.
    """
    times, counts = np.unique_counts(known.first_times)
    if len(times) < 2:
        return None
    from_then_on = counts[::-1].cumsum()[::-1][1:] / known.edge_count
    start = times[1:][abs(np.log(from_then_on / share)).argmin()]
    return np.flatnonzero(known.first_times >= start), known.before(start)


def by_time(
    known: KnownGraph, share: float, wanted: int, random: np.random.Generator
) -> Iterator[Fold]:
    """About so many of the latest edges, in periods that each see only the earlier ones.

    A node is absent until it has an edge. If the graph has nodes without any, which a model then
    has to answer for, a node is present in the period of its first edge too.
    """
    has_new_nodes, later = not known.walks.degrees.all(), known
    for _ in range(_MOST_PERIODS):
        if wanted <= 0 or not (found := latest(later, share)):
            return
        places, visible = known.places(later.edges[:, found[0]]), found[1]
        is_present = (later if has_new_nodes else visible).walks.degrees > 0
        kept = places[is_present[known.edges[:, places]].all(0)]
        if len(chosen := random.permutation(kept)[:wanted]):
            yield Fold(chosen, visible, visible, is_present, len(places) * len(chosen) / len(kept))
        wanted, later = wanted - len(chosen), visible
