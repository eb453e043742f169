"""A set of graphs, from SMILES in a list or a frame, or from NetworkX graphs."""

from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from gnn_limits.reader.objects.labels import ID, Given, Labelled, names_columns
from gnn_limits.reader.read_set import read_graphs
from gnn_limits.runtime.text import key
from gnn_limits.schema.schema import Schema


def as_set_table(graphs: Any) -> pd.DataFrame | None:
    """A row for each SMILES or NetworkX graph, or ``None`` if these are neither."""
    if isinstance(graphs, pd.DataFrame):
        return graphs
    graphs = [graphs] if isinstance(graphs, str | nx.Graph) else graphs
    if isinstance(graphs, np.ndarray) and graphs.shape[1:] == (1,):
        graphs = graphs[:, 0]
    if not isinstance(
        graphs, list | tuple | pd.Series | pd.Index | np.ndarray | pd.api.extensions.ExtensionArray
    ):
        return None
    if not any(isinstance(own, str | nx.Graph) for own in graphs):
        return None
    index = graphs.index if isinstance(graphs, pd.Series) else None
    return pd.DataFrame({"smiles": np.fromiter(graphs, object, len(graphs))}, index)


def read_set(table: pd.DataFrame, y: Any, task: str | None, like: Schema | None = None) -> Given:
    """The set in a table of ``as_set_table``, or that for a model which is ``like`` this.

    Beside labels that ``y`` holds, a frame's further columns are features. If ``y`` names its
    target, they are not, as they so often hold other measurements of it.
    """
    if table.shape[1] == 1 and any(isinstance(own, nx.Graph) for own in table.iloc[:, 0]):
        return _read_networkx(table.iloc[:, 0], y, task, like)
    if like and not like.smiles:
        raise ValueError("The model was not fitted to SMILES. Give it graphs like its own.")
    rows, smiles = Labelled.of(table, y, task, like), _smiles_column(table, like)
    takes_columns = not (like or y is None or names_columns(y, table))
    others = [name for name in rows.frame if name not in (ID, smiles, *rows.targets, "split")]
    ids = None if like and like.id_column in table else ID
    columns = others if takes_columns else ()
    data = read_graphs(
        rows.frame, smiles=smiles, id=ids, columns=columns, like=like, **rows.options
    )
    return rows.finished(data)


def _smiles_column(table: pd.DataFrame, like: Schema | None) -> str:
    names = list(map(str, table))
    found = [name for name in names if len(names) == 1 or (like and name == like.smiles)]
    if len(found := found or [name for name in names if "smiles" in key(name)]) != 1:
        raise ValueError("Exactly one column needs 'smiles' in its name. Rename the molecules'.")
    return found[0]


def _read_networkx(graphs: pd.Series, y: Any, task: str | None, like: Schema | None) -> Given:
    """The nodes' attributes are features, and ``y`` may name an attribute of the graphs."""
    if others := [own for own in graphs if not isinstance(own, nx.Graph)]:
        raise TypeError(f"A {type(others[0]).__name__} is among the NetworkX graphs. Remove it.")
    about = pd.DataFrame(
        [graph.graph for graph in graphs] if isinstance(y, str) else {}, graphs.index
    )
    rows = Labelled.of(about, y, task, like)
    nodes, edges = [], []
    for name, graph in zip(rows.frame[ID], graphs, strict=True):
        number = {node: k for k, node in enumerate(graph)}
        nodes += [{"(node)": number[n], ID: name} | own for n, own in graph.nodes(data=True)]
        weighted = graph.edges(data="weight", default=1)
        edges += [(name, number[a], number[b], weight) for a, b, weight in weighted]
    edge_list = pd.DataFrame(edges, columns=[ID, "source", "target", "weight"])
    if (edge_list["weight"] == 1).all() and not (like and like.weight):
        del edge_list["weight"]
    tables: dict[str, Any] = {"nodes": pd.DataFrame(nodes), "edges": edge_list, "like": like}
    is_directed = any(graph.is_directed() for graph in graphs)
    data = read_graphs(
        rows.frame, **tables, graph_id=ID, id="(node)", directed=is_directed, **rows.options
    )
    return rows.finished(data)
