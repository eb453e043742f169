"""Reading the types of edges."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import gnn_limits as gl


@pytest.fixture
def data():
    """It is directed, and joins nodes 0 and 1 by edges of two types."""
    drawn = torch.cat([torch.randint(7, (2, 22)), torch.randint(3, (1, 22))])
    *pairs, types = torch.cat([drawn, torch.tensor([[0, 0], [1, 1], [0, 2]])], 1).unique(dim=1)
    return Data(torch.randn(7, 4).double(), torch.stack(pairs), edge_type=types)


def typed_edges(data):
    ids, types = data.names.nodes, data.names.edge_types
    triples = zip(*data.edge_index.tolist(), data.edge_type.tolist(), strict=True)
    return sorted((ids[source], ids[target], types[kind]) for source, target, kind in triples)


def edge_list(*rows):
    return pd.DataFrame([row.split(" ") for row in rows], columns=["source", "target", "relation"])


def test_a_pair_of_nodes_keeps_an_edge_of_each_type():
    edges = edge_list("a b likes", "a b knows", "b a likes", "c c knows", "c a knows")
    directed = gl.read_graph(edges=edges, edge_type="relation", directed=True)
    assert typed_edges(directed) == sorted(
        row for row in map(tuple, edges.values) if row[:2] != ("c", "c")
    )
    undirected = gl.read_graph(edges=edges, edge_type="relation")
    assert typed_edges(undirected) == sorted(
        {edge for s, t, kind in typed_edges(directed) for edge in [(s, t, kind), (t, s, kind)]}
    )
    assert "types: knows (2), likes (1)" in undirected.summary


def test_numbered_types_in_a_bare_list_are_no_weights(tmp_path):
    (tmp_path / "edges.txt").write_text("a b 0\nb c 7\n")
    data = gl.read_graph(edges=tmp_path / "edges.txt", edge_type="3", directed=True)
    assert data.edge_weight is None
    assert typed_edges(data) == [("a", "b", "0"), ("b", "c", "7")]


@pytest.mark.parametrize(
    ("edges", "column", "message"),
    [
        (edge_list("a b x", "b c "), "relation", "row 2: '' in relation is no type"),
        (edge_list("a b x"), "source", "cannot hold both ends and types"),
        (edge_list("a b x"), "relatoin", "Did you mean 'relation'"),
        (np.eye(3)[::-1], "relation", "has no columns for --edge-type"),
    ],
)
def test_types_that_cannot_be_read_are_refused(edges, column, message):
    with pytest.raises(ValueError, match=message):
        gl.read_graph(edges=edges, edge_type=column)
