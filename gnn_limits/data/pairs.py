"""Pairs of nodes as a kind of example."""

import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.data.examples import Examples
from gnn_limits.graph.arrays import Arrays, graph_arrays, graph_from_arrays
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.pair_set import PairSet
from gnn_limits.likelihoods.base import Moments
from gnn_limits.links.kinds import Kinds
from gnn_limits.links.known import EdgeList, KnownGraph
from gnn_limits.links.pair_features import PairFeatures, Recipe
from gnn_limits.links.sampling import Design, Sampling
from gnn_limits.priors.offer import Offer
from gnn_limits.priors.pair_parts import PairOffer
from gnn_limits.schema.columns import text_width
from gnn_limits.schema.schema import Schema


@dataclass(frozen=True, eq=False)
class Pairs(Examples):
    """Pairs of a graph's nodes, each in a graph that lacks the edge between the two.

    Attributes:
        draws, pilot: As in ``Moments``.
        sampling: Has the whole graph, and describes further pairs.
    """

    unit, whole = "pair", "graph"
    graph: PairSet
    draws: np.ndarray
    pilot: np.ndarray
    sampling: Sampling

    @staticmethod
    def accepts(data: Data) -> bool:
        return False  # its labels are drawn from the edges

    @classmethod
    def read(cls, data: Data, dtype: torch.dtype, device: Any, used: Collection[str]) -> Self:
        raise TypeError("Pairs are drawn from a graph's edges. Use LinkGP.")

    @property
    def nodes(self) -> Graph:
        return self.graph.nodes

    @property
    def links(self) -> None:
        return None

    @property
    def ends(self) -> np.ndarray:
        """Each pair's nodes in the whole graph."""
        return self.graph.ends % len(self.sampling.known)

    def with_draws(self, moments: Moments, ids: np.ndarray) -> Moments:
        draws, pilot = (torch.from_numpy(own[ids]) for own in (self.draws, self.pilot))
        return replace(moments, draws=draws, pilot=pilot)

    def offer(self, labels: int, rank: int | None, variances: bool, schema: Schema) -> Offer:
        features = self.sampling.features
        return PairOffer(self.graph, labels, groups=features.groups, sources=features.sources)

    def without_edges(self, train: np.ndarray) -> None:
        return None

    @property
    def hashes(self) -> np.ndarray:
        """All differ. A pair that is drawn twice is no repeated record."""
        return np.arange(len(self), dtype=np.uint64)

    def closeness(self, ids: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """All are 0. The labels are drawn from all possible pairs, so none is far from them."""
        return np.zeros((len(ids), len(labels)))

    def support(
        self, ids: np.ndarray, labels: np.ndarray, counts: np.ndarray, other: Self | None = None
    ) -> np.ndarray:
        return np.zeros((len(ids), counts.shape[1]))

    def arrays(self) -> Arrays:
        """The whole graph as ``known_*``, the examples as ``pair_*``, and any ``copies_*``."""
        sampling, known, pairs = self.sampling, self.sampling.known, self.graph
        plain = {
            "recipe": sampling.features.recipe,
            "design": sampling.design,
            "missing": float(sampling.missing),
            "is_directed": known.is_directed,
            "edge_type": known.edge_type,
            "fingerprint": known.fingerprint(),
        }
        rows = pairs.table.features.dense().float().numpy(force=True)
        groups = {
            "known": known.listed.arrays(),
            "kinds": {"of_nodes": known.kinds.of_nodes, "leads": known.kinds.leads},
            "pair": {"ends": pairs.ends, "rows": rows, "draws": self.draws, "pilot": self.pilot},
            "copies": graph_arrays(pairs.nodes) if sampling.has_encoder else {},
        }
        named = {f"{group}_{k}": own for group in groups for k, own in groups[group].items()}
        return graph_arrays(known.bare) | named | {"sampling": np.array(json.dumps(plain))}

    @classmethod
    def from_arrays(cls, arrays: Arrays, like: Tensor, schema: Schema) -> Self:
        def group(prefix: str) -> Arrays:
            return {
                k.removeprefix(prefix): own for k, own in arrays.items() if k.startswith(prefix)
            }

        plain, pair, copies = json.loads(str(arrays["sampling"])), group("pair_"), group("copies_")
        parts = (
            graph_from_arrays(arrays, like),
            EdgeList(**group("known_")),
            Kinds(**group("kinds_")),
        )
        known = KnownGraph(*parts, plain["is_directed"], plain["edge_type"])
        if known.fingerprint() != plain["fingerprint"]:
            raise ValueError("its edges are not those that were saved")
        features = PairFeatures.on(
            known, text_width(schema.columns), Recipe.rebuilt(plain["recipe"])
        )
        sampling = Sampling(features, plain["missing"], Design.rebuilt(plain["design"]))
        nodes = graph_from_arrays(copies, like) if copies else known.bare
        pairs = PairSet.of(nodes, pair["ends"], known.is_directed, pair["rows"])
        return cls(pairs, pair["draws"], pair["pilot"], sampling)
