"""The rule of each of PyG's convolutions."""

from collections.abc import Callable
from typing import Any

from torch_geometric import nn as pyg

from gnn_limits.graph.adjacency import pyg_name
from gnn_limits.layers import Aggregate, Polynomial
from gnn_limits.models.tracing.trace import Trace, Unsupported, Value

_CAUSES = {
    pyg.GCN2Conv: (
        "It adds its input, which has been through an activation, to a dense map of that input. "
        "The next activation then gets a sum that is not Gaussian."
    ),
    **dict.fromkeys(
        (pyg.GATConv, pyg.GATv2Conv, pyg.TransformerConv), "Softmax attention has no closed form."
    ),
}


def check_convolution(conv: Any) -> None:
    """Refuse one that has no rule, or that sends its messages the other way."""
    if type(conv) not in RULES:
        known = ", ".join(kind.__name__ for kind in RULES)
        raise Unsupported(_CAUSES.get(type(conv), f"Only {known} have one, and no subclass."))
    _require(conv, flow=["source_to_target"], node_dim=[-2, 0])


def _require(conv: Any, **allowed: list[Any]) -> None:
    for name, values in allowed.items():
        if getattr(conv, name) not in values:
            raise Unsupported(f"It has {name}={getattr(conv, name)!r}.")


def _neighbours(conv: Any, is_weighted: bool) -> str:
    """The adjacency of a plain sum or mean."""
    _require(conv, aggr=["add", "sum", "mean"])
    return pyg_name("mean" if conv.aggr == "mean" else "raw", is_weighted)


def _normalised(conv: Any, is_weighted: bool) -> str:
    """The adjacency of ``gcn_norm``."""
    if not getattr(conv, "normalize", True):
        return _neighbours(conv, is_weighted)
    _require(conv, aggr=["add", "sum"])
    return pyg_name("sym" if conv.add_self_loops else "sym_raw", is_weighted)


def _gcn(trace: Trace, conv: Any, x: Value, is_weighted: bool) -> Value:
    _require(conv, improved=[False])
    spread = trace.apply(x, Aggregate(_normalised(conv, is_weighted)))
    return trace.dense(spread, conv.lin.weight, conv.bias)


def _sgc(trace: Trace, conv: Any, x: Value, is_weighted: bool) -> Value:
    spread = trace.apply(x, *[Aggregate(_normalised(conv, is_weighted))] * conv.K)
    return trace.dense(spread, conv.lin.weight, conv.lin.bias)


def _appnp(trace: Trace, conv: Any, x: Value, is_weighted: bool) -> Value:
    stays = 1 - conv.alpha
    coefficients = [*(conv.alpha * stays**hop for hop in range(conv.K)), stays**conv.K]
    return trace.apply(x, Polynomial(coefficients, _normalised(conv, is_weighted))) if conv.K else x


def _sage(trace: Trace, conv: Any, x: Value, is_weighted: bool) -> Value:
    _require(conv, normalize=[False], project=[False])
    spread = trace.apply(x, Aggregate(_neighbours(conv, is_weighted)))
    out = trace.dense(spread, conv.lin_l.weight, conv.lin_l.bias)
    return trace.add(out, trace.dense(x, conv.lin_r.weight, None)) if conv.root_weight else out


def _graph_conv(trace: Trace, conv: Any, x: Value, is_weighted: bool) -> Value:
    spread = trace.apply(x, Aggregate(_neighbours(conv, is_weighted)))
    out = trace.dense(spread, conv.lin_rel.weight, conv.lin_rel.bias)
    return trace.add(out, trace.dense(x, conv.lin_root.weight, None))


def _gin(trace: Trace, conv: Any, x: Value, is_weighted: bool) -> Value:
    """The aggregated value that a ``GINConv`` hands to its ``nn``."""
    return trace.apply(x, Polynomial([1 + conv.eps.item(), 1], _neighbours(conv, is_weighted)))


def _rgcn(trace: Trace, conv: Any, x: Value, is_weighted: bool) -> Value:
    _require(conv, num_bases=[None], num_blocks=[None])
    adjacency = _neighbours(conv, is_weighted)
    spread = [trace.apply(x, Aggregate(adjacency, k)) for k in range(conv.num_relations)]
    out = trace.relational(spread, conv.weight, conv.bias)
    return out if conv.root is None else trace.add(out, trace.relational([x], conv.root, None))


RULES: dict[type, Callable[[Trace, Any, Value, bool], Value]] = {
    pyg.GCNConv: _gcn,
    pyg.SAGEConv: _sage,
    pyg.GraphConv: _graph_conv,
    pyg.GINConv: _gin,
    pyg.SGConv: _sgc,
    pyg.APPNP: _appnp,
    pyg.RGCNConv: _rgcn,
}
