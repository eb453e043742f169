"""Every mistake gets one line with its cause."""

import pytest
import torch
from torch_geometric.data import Data

import gnn_limits as gl
from gnn_limits.layers import Activation, Aggregate, Dense
from tests.helpers.commands import run_python
from tests.helpers.graphs import random_graph

X, EDGES = torch.ones(3, 2), torch.tensor([[0, 1], [1, 2]])
GOOD = Data(x=X, edge_index=EDGES)
NAN = torch.tensor([[1.0, 1], [1, torch.nan], [1, 1]])


def kernels(**fields):
    return gl.GCN().kernels(Data(**{"x": X, "edge_index": EDGES} | fields))


def composed(*layers):
    return gl.Architecture(layers).kernels(GOOD)


MISTAKES = {
    "nan at node 1, feature 1": lambda: kernels(x=NAN),
    "x holds nan": lambda: kernels(x=NAN.to_sparse()),
    "not a tensor": lambda: kernels(x=None, num_nodes=3),
    r"x has shape \(3,\)": lambda: kernels(x=torch.ones(3)),
    "5 nodes, but x has 3 rows": lambda: kernels(num_nodes=5),
    "to node 3, but": lambda: kernels(edge_index=EDGES + 1),
    "from node -1": lambda: kernels(edge_index=EDGES - 1),
    r"not \(2, edges\)": lambda: kernels(edge_index=torch.zeros(3, 2, dtype=torch.long)),
    "has dtype torch.float32": lambda: kernels(edge_index=EDGES.float()),
    "one weight per column": lambda: kernels(edge_weight=torch.ones(3)),
    "has weight inf": lambda: kernels(edge_weight=torch.tensor([1, torch.inf])),
    "negative weights": lambda: kernels(edge_weight=torch.tensor([1, -0.5])),
    "Expected a torch_geometric": lambda: gl.GCN().kernels(X),
    "Node 3 was requested": lambda: gl.GCN().kernels(GOOD, [3]),
    "Node -1 was requested": lambda: gl.GCN().kernels(GOOD, None, [-1]),
    "must be integers": lambda: gl.GCN().kernels(GOOD, [0.5]),
    "mask has 2 entries": lambda: gl.GCN().kernels(GOOD, torch.tensor([True, False])),
    "Omit cols": lambda: gl.GCN().kernels(GOOD, [0], [1], diag=True),
    "Unknown kind": lambda: gl.GCN().kernels(GOOD, kind="gp"),
    "dtype must be": lambda: gl.GCN().kernels(GOOD, dtype=torch.float16),
    "cannot use the device": lambda: gl.GCN().kernels(GOOD, device="gpu"),
    "positive size": lambda: gl.GCN().kernels(GOOD, max_memory="lots"),
    "Raise max_memory": lambda: gl.GCN().kernels(GOOD, max_memory=10),
    "needs 16.0 TB": lambda: kernels(x=torch.ones(10**6, 1)),
    "2 features and the other 4": lambda: gl.GCN().kernels(GOOD, other=random_graph(3, 3)),
    "exceeds the range": lambda: gl.GATStar(depth=32).kernels(random_graph(9, 40)),
    "Did you mean 'relu'": lambda: gl.GCN(activation="rleu"),
    "Unknown adjacency": lambda: gl.GATStar(adjacency="kipf"),
    "Unknown bias_position": lambda: gl.SkipGNN(bias_position="last"),
    "depth must be": lambda: gl.FCN(depth=0),
    "weight_var must be": lambda: gl.GCN(weight_var=-1),
    "bias_var must be": lambda: gl.GAT(bias_var=float("nan")),
    "cannot serve as an activation": lambda: Activation(lambda x: x.softmax(-1)),
    "belongs to 'leaky_relu'": lambda: Activation("erf", slope=0.1),
    "no closed-form limit": lambda: gl.GAT().kernels(GOOD),
    "only on a Gaussian input": lambda: composed(Activation(), Dense()),
    "Put a Dense": lambda: composed(Dense(), Activation(), Aggregate(), Activation(), Dense()),
    "needs a layer with weights": lambda: composed(Aggregate()),
    "is no layer": lambda: composed(Dense),
    "concat=True needs": lambda: gl.GAT().network(2, 2, concat=True),
    "width must be": lambda: gl.GCN().network(2, 2, width=0),
    "built for 5": lambda: gl.GCN().network(5, 2)(X, EDGES),
    "Did you mean 'cora'": lambda: gl.load_dataset("Corra"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistake(message):
    kinds = ValueError, TypeError, IndexError, MemoryError, OverflowError
    with pytest.raises(kinds, match=message) as caught:
        MISTAKES[message]()
    assert "\n" not in str(caught.value)


def test_underflow_is_announced():
    with pytest.warns(RuntimeWarning, match="rounded to 0"):
        assert gl.GATStar(depth=32).kernels(Data(x=X / 10, edge_index=EDGES)).ntk.max() == 0


def test_architectures_are_frozen_values():
    assert gl.GCN(depth=3) == gl.GCN(depth=3) != gl.SkipGNN(depth=3)
    assert len({gl.Architecture([Dense()]), gl.Architecture([Dense()])}) == 1
    for architecture in (gl.GCN(), gl.Architecture([Dense()])):
        with pytest.raises(AttributeError):
            architecture.layers = ()


def test_kernels_load_neither_lightning_nor_gpytorch():
    code = (
        "import sys, gnn_limits as gl; assert 'torch' not in sys.modules; gl.GCN();"
        "assert not {'lightning', 'gpytorch'} & set(sys.modules)"
    )
    assert run_python(code) == ""
