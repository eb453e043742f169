"""Slow and plain ways to the same results, and how results are compared."""

import torch

import gnn_limits as gl
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.pyg import TYPES


def outputs_on(net, data):
    return net(data.x, data.edge_index, data.edge_weight, edge_type=data.get("edge_type"))


def limit_kernel(architecture, data, kind=None, **options):
    return LimitKernel(architecture.layers, Graph.read(data, used=TYPES), kind, **options)


def relative_error(actual, expected):
    return float(((actual - expected).norm() / expected.norm().clamp_min(1e-300)).detach())


def assert_same(actual, expected, tolerance=1e-7):
    """Both kernels agree. The default allows for quadrature and for arccos near 1."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape
        assert relative_error(ours, theirs) <= tolerance


def autograd_ntk(net, outputs):
    """The NTK of ``outputs`` (nodes, channels), averaged over channels, one gradient at a time."""
    parameters = [p for p in net.parameters() if p.requires_grad]
    total = 0
    for channel in outputs.T:
        rows = [
            torch.autograd.grad(y, parameters, retain_graph=True, materialize_grads=True)
            for y in channel
        ]
        jacobian = torch.stack([torch.cat([g.flatten() for g in row]) for row in rows])
        total = total + jacobian @ jacobian.T
    return total / outputs.shape[1]


def sampled_kernels(architecture, data, draws=60):
    nngps, ntks = [], []
    for _ in range(draws):
        net = architecture.network(data.num_features, 48, width=96, heads=48).double()
        out = outputs_on(net, data)
        nngps.append(out.detach() @ out.detach().T / out.shape[1])
        ntks.append(autograd_ntk(net, out[:, :1]))
    return torch.stack(nngps), torch.stack(ntks)


def dense_prior(gp, data):
    """The prior covariance in the target's units, from the reported values alone."""
    values = gp.fitted_values
    architecture = gl.GCN(weight_var=values["weight_var"], bias_var=values["bias_var"])
    kernel = getattr(architecture.kernels(data), gp.kind)
    if values["unit_diagonal"]:
        kernel = kernel / torch.outer(kernel.diag(), kernel.diag()).sqrt()
    return values["scale"] * kernel, values["noise"]


def dense_posterior(prior, noise, y, train, test, centre):
    noisy = prior[train][:, train] + noise * torch.eye(len(train)).double()
    gain = torch.linalg.solve(noisy, prior[train][:, test]).T
    return centre + gain @ (y[train] - centre), prior[test][:, test] - gain @ prior[train][:, test]
