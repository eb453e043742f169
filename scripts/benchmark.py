"""Time the package against plain PyTorch, in one run on one machine.

    python scripts/benchmark.py --root DATA [--only WORD]

A time is the median of up to five fresh processes, each of which does the work once, from the PyG
``Data`` on. Before that it does the same on a few nodes, which loads the code.
"""

import argparse
import math
import statistics
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import torch
from measuring import isolated, timed
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm

import gnn_limits as gl
from gnn_limits.cli.output import print_table

Work = Callable[[Data], object]


def plain_nngp(data: Data) -> Tensor:
    """The whole NNGP of a depth-2 ReLU GCN, from a CSR adjacency and whole-matrix operations."""
    edges, weights = gcn_norm(data.edge_index, num_nodes=data.num_nodes)
    with warnings.catch_warnings(action="ignore"):  # torch calls CSR tensors a beta
        adjacency = torch.sparse_coo_tensor(edges.flip(0), weights).to_sparse_csr()

    def aggregate(kernel: Tensor) -> Tensor:
        return adjacency @ (adjacency @ kernel).T

    kernel = aggregate(data.x @ data.x.T / data.num_features)
    std = kernel.diagonal().sqrt()
    scale = torch.outer(std, std)
    cosine = (kernel / scale).clamp(-1, 1)
    angle = cosine.acos()
    return aggregate(scale * (angle.sin() + (math.pi - angle) * cosine) / math.tau)


def whole(architecture: gl.Architecture, data: Data) -> object:
    return architecture.kernels(data, dtype=torch.float32)


def labelled_block(architecture: gl.Architecture, data: Data) -> object:
    labelled = data.train_mask | data.val_mask | data.test_mask
    return architecture.kernels(data, labelled, data.train_mask, dtype=torch.float32)


def wide_gcn(data: Data) -> torch.nn.Module:
    torch.manual_seed(0)
    return gl.GCN().network(data.num_features, int(data.y.max()) + 1, width=4096)


def looped_ntk(data: Data) -> Tensor:
    """One backward pass per training node and output, and the Gram matrix of the gradients."""
    net = wide_gcn(data)
    outputs, parameters = net(data.x, data.edge_index)[data.train_mask], list(net.parameters())
    jacobian = torch.empty(len(outputs), sum(p.numel() for p in parameters))
    ntk = torch.zeros(len(outputs), len(outputs))
    for channel in outputs.T:
        for row, output in zip(jacobian, channel, strict=True):
            gradients = torch.autograd.grad(output, parameters, retain_graph=True)
            torch.cat([gradient.flatten() for gradient in gradients], out=row)
        ntk += jacobian @ jacobian.T
    return ntk / outputs.shape[1]


def empirical_ntk(data: Data) -> Tensor:
    return gl.empirical_ntk(wide_gcn(data), data, data.train_mask)


def trained_gcn(data: Data) -> object:
    """One training as ``gnn-limits compare`` does it, and the outputs."""
    from gnn_limits.workflows.compare.networks import trained_outputs
    from gnn_limits.workflows.models import EPOCHS, NETWORKS

    options = NETWORKS["gcn"].training("classification")
    return trained_outputs(gl.GCN(), data, options, EPOCHS, seeds=1)


def fitted_gp(nodes: str | None, data: Data) -> object:
    """Marginal likelihood and calibration, then means and variances. This is in float64."""
    return gl.NodeGP(gl.GCN()).fit(data).predict(data[nodes] if nodes else None)


@dataclass(frozen=True)
class Case:
    """``work`` should be ``speedup`` times faster than ``baseline``, within ``gigabytes``."""

    dataset: str
    name: str
    work: Work
    speedup: float = 0.0
    gigabytes: float = math.inf
    baseline: Work = plain_nngp


ERF = gl.GATStar(attention_activation="erf")
WHOLE_GCN = partial(whole, gl.GCN())
CASES = [
    Case("Cora", "whole GCN", WHOLE_GCN, 2.5),
    Case("Cora", "whole GAT*", partial(whole, gl.GATStar()), 1 / 3, baseline=WHOLE_GCN),
    Case("Cora", "whole GAT*, erf", partial(whole, ERF), 1 / 40, 2),
    Case("Squirrel", "whole GCN", WHOLE_GCN, 12),
    Case("Squirrel", "whole GAT*", partial(whole, gl.GATStar()), 1 / 3, baseline=WHOLE_GCN),
    Case("PubMed", "whole GCN", WHOLE_GCN, 12, 6),
    Case("PubMed", "whole GAT*", partial(whole, gl.GATStar()), 1 / 3, 5, baseline=WHOLE_GCN),
    Case("PubMed", "block GCN", partial(labelled_block, gl.GCN()), 100),
    Case("PubMed", "block GCN, depth 4", partial(labelled_block, gl.GCN(4)), 8, 2),
    Case("PubMed", "block APPNP", partial(labelled_block, gl.APPNP()), 40),
    Case("PubMed", "block GAT*", partial(labelled_block, gl.GATStar()), 100),
    Case("Cora", "empirical NTK", empirical_ntk, 10, 2, baseline=looped_ntk),
    Case("PubMed", "GP, test nodes", partial(fitted_gp, "test_mask"), 5, baseline=trained_gcn),
    Case("PubMed", "GP, all nodes", partial(fitted_gp, None), baseline=trained_gcn),
]


def _first_time(work: Work, dataset: str, root: str | None) -> float:
    data = gl.load_dataset(dataset, root)
    with warnings.catch_warnings(action="ignore"):
        is_kept = (torch.arange(data.num_nodes) < 300) | (torch.rand(data.num_nodes) < 0.02)
        if work is not looped_ntk:  # which is hardly faster on a few nodes
            work(data.subgraph(is_kept))
    return timed(work, data)[0]


@cache
def measure(work: Work, dataset: str, root: str | None) -> tuple[float, float]:
    """The median seconds and peak gigabytes of five fresh processes, or of a minute's worth."""
    runs: list[tuple[float, float]] = []
    while len(runs) < 5 and sum(seconds for seconds, _ in runs) < 60:
        runs.append(isolated(_first_time, work, dataset, root))
    seconds, gigabytes = map(statistics.median, zip(*runs, strict=True))
    return seconds, gigabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--root", help="the data folder, if not GNN_LIMITS_DATA")
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    options = parser.parse_args()

    rows = []
    for case in CASES:
        if options.only.lower() not in (name := f"{case.dataset}, {case.name}").lower():
            continue
        print(name, file=sys.stderr)
        slow, _ = measure(case.baseline, case.dataset, options.root)
        seconds, gigabytes = measure(case.work, case.dataset, options.root)
        met = slow / seconds >= case.speedup and gigabytes <= case.gigabytes
        target = f"{case.speedup:.3g}×" + (f", {case.gigabytes} GB" * math.isfinite(case.gigabytes))
        verdict = f"{target} {'met' if met else 'MISSED'}" if case.speedup else ""
        figures = f"{slow:.2f}", f"{seconds:.3f}", f"{slow / seconds:.3g}×", f"{gigabytes:.1f}"
        rows.append([name, *figures, verdict])
    header = ["case", "baseline s", "s", "speed-up", "GB", "target"]
    print_table(f"{torch.get_num_threads()} threads", header, rows)


if __name__ == "__main__":
    main()
