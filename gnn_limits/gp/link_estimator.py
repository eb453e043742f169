"""``LinkGP``: settings, and the model of links that its methods hand on to."""

import os
import warnings
from dataclasses import replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from gnn_limits.gp.estimator_base import Estimator
from gnn_limits.gp.input import Input
from gnn_limits.gp.link_model import LinkModel
from gnn_limits.gp.link_search import top_of_each, top_of_graph
from gnn_limits.gp.settings import Settings
from gnn_limits.graph.graph import node_ids
from gnn_limits.graph.pair_set import two_rows
from gnn_limits.likelihoods.naming import Naming
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.links.known import KnownGraph
from gnn_limits.links.reading import as_one_graph, known_graph
from gnn_limits.models.architecture import Architecture
from gnn_limits.reader.objects.nodes import read_whole
from gnn_limits.reader.read_links import read_links
from gnn_limits.runtime import progress
from gnn_limits.runtime.checks import check_count
from gnn_limits.schema.columns import places_of
from gnn_limits.schema.matching import with_features_of
from gnn_limits.schema.schema import NamedNodes, Schema

Pairs: TypeAlias = tuple[Tensor, Tensor] | pd.DataFrame  # the ends and the chances of some pairs
_ENDS = "source", "target"


class LinkGP(Estimator):
    """The chance that a pair of nodes is an edge which the graph lacks.

    It hides known edges a few at a time, and learns to tell those from pairs that are no edges.
    A graph is undirected if it has each edge both ways. It may have ``x``, ``edge_weight``,
    ``edge_type`` and ``node_type``. With ``edge_time``, the missing edges are the next ones.

    Args:
        architecture: An encoder of nodes, whose limit under a product decoder is the prior, at its
            given variances. Without one, ``fit`` learns a sum of networks on the pair's structure
            and on the nodes' features, which predicts better.
        kind: ``"nngp"`` or ``"ntk"``, as for ``NodeGP``.
        missing: The share of all true edges that the graph lacks. No graph tells it. The chances
            grow with it, and their order hardly changes.
        edge_type: The type of edge to predict, by its number or its name, or a relation of a
            ``HeteroData``. By default an edge of any type counts.
        seed: Decides which edges are hidden, and which other pairs are drawn.
        max_memory: As for ``NodeGP``. Likewise ``dtype`` and ``device``.

    Example:
        >>> gp = gl.LinkGP().fit(data)
        >>> gp.predict([[0, 5], [9, 33]]).probabilities.shape
        torch.Size([2, 2])
        >>> pairs, chances = gp.top(3, nodes=[0, 33])
        >>> pairs[0].tolist()
        [0, 0, 0, 33, 33, 33]
    """

    _unit = "pair"

    def __init__(
        self,
        architecture: Architecture | None = None,
        kind: str | None = None,
        *,
        missing: float = 0.1,
        edge_type: int | str | tuple[str, str, str] | None = None,
        seed: int = 0,
        max_memory: float | str | None = None,
        dtype: torch.dtype = torch.float64,
        device: torch.device | str = "cpu",
    ) -> None:
        if isinstance(architecture, list | tuple):
            raise TypeError("LinkGP takes one architecture. Add several up, as in GCN() + FCN().")
        machine: dict[str, Any] = {"max_memory": max_memory, "dtype": dtype, "device": device}
        task: dict[str, Any] = {"missing": missing, "edge_type": edge_type, "seed": seed}
        super().__init__(Settings(architecture, kind, learn=(), **machine, **task))
        self._input = Input()

    @property
    def _links(self) -> LinkModel:
        return LinkModel(self._fitted)

    @property
    def names(self) -> Schema:
        """The ``data.names`` of the graph that it was fitted on, or last updated with."""
        return self._links.names

    def _facts(self) -> dict[str, str]:
        known = self._links.known
        edges = f"{known.edge_count:,} edges, among {len(known):,} nodes"
        return {"Predicts": "the chance of a missing edge", "Fitted to": edges}

    def fit(self, data: Any) -> Self:
        """Fit to the edges of ``data``, and return this GP. Labels and masks are not read.

        ``data`` is a PyG graph, a NetworkX graph, or a DataFrame with a row for each edge.
        """
        graph = _one_graph(data)
        known = _read(self._settings, graph)
        self._model = LinkModel.fit(self._settings, known, Schema.of(graph)).fitted
        is_pyg = isinstance(data, Data | HeteroData)
        self._input = Input() if is_pyg else Input(self.names.index(np.arange(len(known))))
        return self

    def update(self, data: Any) -> Self:
        """Take in a later state of the graph, say so, and return this GP.

        It draws its pairs anew, and keeps the prior's fitted values. Columns and types of edge from
        ``read_graph`` are matched by name.
        """
        graph = with_features_of(self.names, _one_graph(data, self.names))
        model, news = self._links.updated(_read(self._fitted.settings, graph), Schema.of(graph))
        self._model = model.fitted
        if news:
            progress.say(news)
        return self

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        data: Data | None = None,
        *,
        architecture: Architecture | None = None,
        max_memory: float | str | None = None,
        device: torch.device | str = "cpu",
    ) -> Self:
        """Open a saved model, which holds its graph, and ``update`` it with any ``data``.

        The other arguments are those of ``NodeGP.load``.
        """
        loaded = cls._holding(cls._opened(path, None, architecture, max_memory, device))
        return loaded if data is None else loaded.update(data)

    def predict(self, pairs: Any) -> Prediction:
        """Predict pairs of the fitted graph's nodes.

        Args:
            pairs: Sources and targets, of shape ``(2, pairs)``: rows of ``data.x``, or as text the
                ids in your table. In a ``HeteroData``, each end counts within its own type. Or a
                DataFrame of two columns, with the ids of a pair in each row, or a list of tuples.

        Returns:
            A prediction whose ``probabilities[:, 1]`` is the chance of an edge. That is 1 for a
            known edge, and 0 for a pair that the graph could not have.
        """
        index = pairs.index if isinstance(pairs, pd.DataFrame) else None
        if isinstance(pairs, list) and pairs and all(isinstance(own, tuple) for own in pairs):
            pairs = list(map(list, zip(*pairs, strict=True)))
        if isinstance(pairs, pd.DataFrame):
            pairs = (pairs.astype(str) if self.names.has_ids else pairs).to_numpy().T
        elif not isinstance(pairs, Tensor):
            self._warn_of_numbers(pairs)
        rows = np.stack([self._rows(nodes, end) for end, nodes in enumerate(two_rows(pairs))])
        if index is None:
            index = pd.MultiIndex.from_frame(self._ends(rows))
        naming = Naming(index, "pair", self._fitted.schema.classes)
        return replace(self._links.predict(rows), naming=naming)

    def top(self, count: int, nodes: NamedNodes = None, *, as_frame: bool | None = None) -> Pairs:
        """The likeliest missing edges of shape ``(2, pairs)``, and their chances.

        It looks among the nodes that are near, alike or hubs, and never forms all pairs.

        Args:
            count: How many, for each of ``nodes`` or else for the whole graph. The best come first.
            nodes: Rows, a mask or ids, whose edges then follow each other. A node is the source of
                its own, unless edges only lead to its type.
            as_frame: Return a frame of ``source``, ``target`` and ``chance``, with any names.
                That is the default unless the graph is PyG's.
        """
        check_count("count", count)
        if nodes is None:
            return self._as_given(*top_of_graph(self._links, count), as_frame)
        if not isinstance(nodes, Tensor):
            self._warn_of_numbers(nodes)
        pairs, chances = top_of_each(self._links, count, self._rows(nodes, 0))
        return self._as_given(self._links.known.kinds.oriented(pairs), chances, as_frame)

    def suspects(self, count: int, *, as_frame: bool | None = None) -> Pairs:
        """The ``count`` known edges that look most wrong, and the chance of each if it were hidden.

        In a large graph, it looks at a sample of the edges. ``as_frame`` is as for ``top``.
        """
        check_count("count", count)
        pairs, chances = self._links.chances_if_hidden()
        return self._as_given(pairs[:, :count], chances[:count], as_frame)

    def _warn_of_numbers(self, nodes: Any) -> None:
        """Warn of integers that are rows, and also the ids of other nodes."""
        ids, numbers = self.names.nodes, np.asarray(nodes).ravel()
        if self.names.has_ids and not self.names.integer_ids and numbers.dtype.kind in "iu":
            places = places_of(numbers.astype(str).astype(object), ids)
            if (places >= 0).all() and (places != numbers).any():
                warnings.warn(
                    "These integers are read as rows, and are other nodes' ids too. Pass ids as "
                    "text, or rows as a tensor.",
                    stacklevel=3,
                )

    def _spans(self) -> list[range]:
        """The rows of the nodes that a source counts among, and those for a target."""
        known, linkage = self._links.known, self.names.linkage
        if not linkage or known.edge_type is None:
            return [range(len(known))] * 2
        relation = linkage.references[known.edge_type // 2]
        return [range(*linkage.starts[k : k + 2]) for k in (relation.source, relation.target)]

    def _rows(self, nodes: Any, end: int) -> np.ndarray:
        if not self.names.linkage:
            return self.names.rows_of(nodes)
        return (span := self._spans()[end]).start + node_ids(nodes, len(span))

    def _ends(self, pairs: np.ndarray) -> pd.DataFrame:
        """The ``source`` and the ``target`` of each pair, as the user knows them."""
        if self.names.linkage:
            ends = list(pairs - [[span.start] for span in self._spans()])
        else:
            ends = [self.names.index(rows) for rows in pairs]
        return pd.DataFrame(dict(zip(_ENDS, ends, strict=True)))

    def _as_given(self, pairs: np.ndarray, chances: np.ndarray, as_frame: bool | None) -> Pairs:
        if not self._input.wants_frames(self.names, as_frame):
            starts = [[span.start] for span in self._spans()]
            return torch.from_numpy(pairs - starts), torch.from_numpy(chances)
        table = self._ends(pairs)
        for end, rows in zip(_ENDS, pairs, strict=True) if self.names.has_ids else ():
            captions = self.names.captions_of(rows).add_prefix(f"{end}_")
            table = table.join(captions.reset_index(drop=True))
        return table.assign(chance=chances)


def _one_graph(data: Any, like: Schema | None = None) -> Data:
    """``as_one_graph`` of a PyG graph, or of what ``read_links`` makes of any other edges."""
    if not isinstance(data, Data | HeteroData):
        data = read_whole(data, like, read=read_links).data
    return as_one_graph(data, like)


def _read(settings: Settings, data: Data) -> KnownGraph:
    """The result of ``as_one_graph``, as these settings read it."""
    return known_graph(data, settings.edge_type, settings.dtype, settings.device, settings.used)
