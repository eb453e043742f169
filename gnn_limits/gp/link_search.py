"""The likeliest missing edges. Cheap scores find candidates, and the pilot shortlists them."""

import math
from typing import NamedTuple

import numpy as np

from gnn_limits.gp.link_model import PAIRS_AT_ONCE, LinkModel
from gnn_limits.links.candidates import Candidates, Found, best_of_each
from gnn_limits.runtime import memory, progress

_SPARE = 40  # candidates by each score and on a node's shortlist, beside twice the wanted count
_MOST_OF_A_NODE = 100  # edges that one node is expected to have in the whole graph's list
_POOL, _SHORTLIST = 200_000, 30_000  # for that list, beside ten and five times the wanted count
_PAIR_BYTES = 100


class Ranked(NamedTuple):
    """Pairs of shape ``(2, pairs)``, and the chance of each."""

    pairs: np.ndarray
    chances: np.ndarray

    def at(self, index: np.ndarray) -> "Ranked":
        return Ranked(self.pairs[:, index], self.chances[index])


def candidates_for(model: LinkModel, count: int) -> Candidates:
    """What finds the candidates for a node's best so many pairs."""
    return Candidates(model.sampling.features, _SPARE + 2 * count)


def top_of_each(model: LinkModel, count: int, nodes: np.ndarray) -> Ranked:
    """Each node's likeliest missing edges, which begin with it, in the order of ``nodes``."""
    nodes = nodes[np.sort(np.unique(nodes, return_index=True)[1])]
    _require((count := min(count, len(model.known))) * len(nodes))
    candidates = candidates_for(model, count)
    batches, waiting = candidates.batches(nodes), list[np.ndarray]()
    found = [Ranked(np.empty((2, 0), int), np.empty(0))]
    cost = model.cost(2 * len(nodes), min(candidates.count, len(model.known)) * len(nodes))
    with progress.job(f"the likeliest edges of {len(nodes):,} nodes", cost, 2**30) as track:
        for batch in track(batches, len(batches)):
            waiting.append(candidates.of(batch).pairs)
            size = sum(own.shape[1] for own in waiting)
            if size > (0 if batch is batches[-1] else PAIRS_AT_ONCE):
                pairs, waiting = np.hstack(waiting), []
                own = Ranked(*model.shortlisted(pairs, pairs[0], candidates.count))
                found.append(own.at(best_of_each(own.pairs[0], own.chances, count)))
    every, places = (
        Ranked(*map(np.hstack, zip(*found, strict=True))),
        np.zeros(len(model.known), int),
    )
    places[nodes] = np.arange(len(nodes))
    return every.at(np.argsort(places[every.pairs[0]], kind="stable"))


def top_of_graph(model: LinkModel, count: int) -> Ranked:
    """The graph's likeliest so many missing edges, each once and the best first."""
    known, count = model.known, min(count, model.known.missing_pairs)
    _require(pool := _POOL + 10 * count)
    each = max(min(count, _MOST_OF_A_NODE), math.ceil(2 * count / len(known)))
    candidates, found = candidates_for(model, each), list[Found]()

    def closest() -> Found:
        every = Found.joined(found)
        pairs, closeness = every.distinct(known.keys(every.pairs))
        return Found(pairs[:, :pool], closeness[:pool])

    batches, waiting = candidates.batches(np.arange(len(known))), 0
    cost = known.walks.cost(len(known), candidates.steps + 1)
    with progress.job(f"the candidates of {len(known):,} nodes", cost, 2**30) as track:
        for batch in track(batches, len(batches)):
            found.append(candidates.of(batch))
            if (waiting := waiting + len(found[-1].closeness)) > 4 * pool:
                found, waiting = [closest()], 0
    pairs = closest().pairs
    pairs = known.kinds.oriented(pairs if known.is_directed else np.sort(pairs, 0))
    ranked = Ranked(*model.shortlisted(pairs, np.zeros_like(pairs[0]), _SHORTLIST + 5 * count))
    return ranked.at(np.argsort(-ranked.chances, kind="stable")[:count])


def _require(pairs: int) -> None:
    memory.require(_PAIR_BYTES * pairs, f"A list of {pairs:,} pairs", "Ask for fewer.")
