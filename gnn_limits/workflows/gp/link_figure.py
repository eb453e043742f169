"""The types of node of linked tables and their references, in a picture."""

from collections import Counter

import networkx as nx
from matplotlib.figure import Figure

from gnn_limits.schema.linkage import Linkage

_LONGEST = 28  # characters of a name
_LABELLED, _TABLE, _VALUES = "#ffe0b2", "#d6e6f5", "#f1f1f1"


def link_figure(linkage: Linkage) -> Figure:
    """A box for each type, in columns by its distance from the labelled one, and their arrows."""
    graph = nx.empty_graph(len(linkage.types))
    graph.add_edges_from((own.source, own.target) for own in linkage.references)
    layers, order = list(nx.bfs_layers(graph, 0)), list(nx.dfs_preorder_nodes(graph, 0))
    places = {
        kind: (column, -(row + 0.5) / len(layer))
        for column, layer in enumerate(layers)
        for row, kind in enumerate(sorted(layer, key=order.index))
    }
    figure = Figure(figsize=(3.3 * len(layers), 0.4 + 0.7 * max(map(len, layers))))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.5, len(layers) - 0.5), ylim=(-1, 0))
    axes.set_axis_off()
    boxes = {}
    for number, place in places.items():
        kind = linkage.types[number]
        colour, noun = (_VALUES, "values") if kind.key is None else (_TABLE, "rows")
        box = {
            "boxstyle": "round",
            "facecolor": colour if number else _LABELLED,
            "edgecolor": "gray",
        }
        words = f"{_short(kind.name)}\n{len(kind.ids):,} {noun}"
        boxes[number] = axes.text(
            *place, words, ha="center", va="center", bbox=box, parse_math=False
        )
    drawn = Counter[frozenset[int]]()
    for own in linkage.references:
        (x, y), (to_x, to_y) = places[own.source], places[own.target]
        if own.source == own.target:
            boxes[own.source].set_text(f"{boxes[own.source].get_text()}\n↻ {_short(own.name)}")
            continue
        bend = 0.15 * drawn[pair := frozenset((own.source, own.target))] + 0.6 * (x == to_x)
        drawn[pair] += 1
        ends = {
            "patchA": boxes[own.source].get_bbox_patch(),
            "patchB": boxes[own.target].get_bbox_patch(),
        }
        style = {"arrowstyle": "->", "color": "dimgray", "connectionstyle": f"arc3,rad={bend}"}
        axes.annotate("", (to_x, to_y), (x, y), arrowprops=style | ends)
    return figure


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST else f"…{name[1 - _LONGEST :]}"
