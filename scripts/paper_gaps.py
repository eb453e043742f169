"""Change our recipe to what the paper's code does, for the cells of docs/paper.md that differ.

    python scripts/paper_gaps.py [wiki pubmed chameleon table-7]

Its logs give each kernel's Frobenius norm. No label enters that, so it tells whether a kernel here
is the one that it ran. Every ridge is chosen on the validation nodes.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.decomposition import TruncatedSVD
from sklearn.preprocessing import scale
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import add_self_loops, degree, subgraph, to_torch_coo_tensor

import gnn_limits as gl
from gnn_limits.cli.output import print_table
from gnn_limits.data.dataset import Dataset
from gnn_limits.gp.tuning import selection
from gnn_limits.layers import Activation, Dense
from gnn_limits.workflows.compare.networks import trained_outputs
from gnn_limits.workflows.models import EPOCHS, NETWORKS

Rows = Iterator[list[str]]
SEEDS = range(5)
# For Table 7, the entries that its log has left in the adjacency, and its GNNGP's norm.
LOGGED = {
    ("PubMed", "half"): (87_222, 8_999),
    ("Chameleon", "half"): (39_012, 944_726),
    ("Squirrel", "half"): (105_056, 3_091_492),
    ("Chameleon", "a tenth"): (8_218, 5_391),
    ("Squirrel", "a tenth"): (21_590, 10_378),
}


def with_its_split(data: Data, seed: int = 0) -> Data:
    """The 60/20/20 split that its code draws for data that have none."""
    count = data.num_nodes
    rank = torch.from_numpy(np.argsort(np.random.RandomState(seed).permutation(count)))
    val, test = count - int(0.4 * count), count - int(0.2 * count)
    masks = {"train_mask": rank < val, "test_mask": test <= rank}
    return data.clone().update(masks | {"val_mask": (val <= rank) & (rank < test)})


def sampled(data: Data, entries: float, seed: int, normalised: bool = False) -> Data:
    """So many entries of weight 1, drawn by the resistances of the 0-1 or the normalised graph."""
    data = data.clone()
    if normalised:
        source, target = data.edge_index
        factor = (degree(source, data.num_nodes) + 1).rsqrt()
        data.edge_weight = factor[source] * factor[target]
    return gl.EffectiveResistance(entries / data.num_edges, seed, reweight=False)(data)


def split_nodes(data: Data) -> tuple[Tensor, Tensor]:
    """The training, validation and test nodes in this order, and the first of these."""
    parts = [mask.nonzero().flatten() for mask in (data.train_mask, data.val_mask, data.test_mask)]
    return torch.cat(parts), parts[0]


def score(block: Tensor, data: Data) -> float:
    """The test score of ridge regression on raw targets, as under ``--preset paper``."""
    dataset = Dataset.of(data)
    raw = replace(dataset.likelihood, centre=torch.zeros(()), spread=torch.ones(()))
    dataset = replace(dataset, likelihood=raw)
    candidates = selection.kernel_candidates(block.double(), None, False)
    best = selection.choose(candidates, dataset, selection.SCORE)
    outputs = best.candidate.outputs(best.weights, slice(len(dataset.roles.val), None))
    return float(dataset.score(raw.restored(outputs), dataset.roles.test))


def kernels(architecture: gl.Architecture, data: Data, *block: Any) -> list[Tensor]:
    """The NNGP and the NTK."""
    return [kernel for kernel in architecture.kernels(data, *block) if kernel is not None]


def scores(architecture: gl.Architecture, data: Data) -> list[float]:
    return [score(block, data) for block in kernels(architecture, data, *split_nodes(data))]


def summary(runs: Sequence[Sequence[float]]) -> list[str]:
    """Each column's mean and range."""
    return [f"{c.mean():.3f} [{c.min():.3f}, {c.max():.3f}]" for c in np.transpose(runs)]


def its_attention(
    data: Data, nodes: Tensor, bias_var: float = 0, loops: bool = True
) -> list[Tensor]:
    """The GAT* NNGP and NTK among ``nodes``, as its code has them.

    Scores are tied, the bias comes before the activation, and a score's covariance is ``Γ(K Kᵀ)``
    where Theorem 3.5 has ``Γ(K)``. The variance of each edge's score counts twice.
    """
    count, edges = data.num_nodes, data.edge_index
    near = torch.cat([nodes, edges[1, torch.isin(edges[0], nodes)]]).unique()
    edges = add_self_loops(edges, num_nodes=count)[0] if loops else edges
    edges = subgraph(near, edges, relabel_nodes=True, num_nodes=count)[0]
    a, (i, s) = to_torch_coo_tensor(edges, size=len(near)), edges
    below = gl.Architecture([Dense(1.0, bias_var), Activation("leaky_relu"), Dense()])
    k, ntk = kernels(below, data, near, None, torch.float32)
    slope = ntk.sub_(k)  # the first layer's NTK times the derivative kernel
    (k, k_squared), (slope, slope_squared) = ((m[:, near], m @ m.T) for m in (k, slope))

    def pair_sum(v: Tensor, m: Tensor) -> Tensor:
        av = a @ v
        cross = a @ (av * m).T
        out = m * (a @ av.T) + a @ (a @ (v * m)).T + cross + cross.T
        out.diagonal().index_add_(0, i, v[s, s] * (m[i, i] + 2 * m[i, s] + m[s, s]))
        places = torch.searchsorted(near, nodes)
        return out[places][:, places]

    nngp = pair_sum(k, k_squared)
    return [nngp, 2 * nngp + pair_sum(k, slope_squared) + pair_sum(slope, k_squared)]


def its_scores(data: Data, bias_var: float = 0, loops: bool = True) -> list[float]:
    nodes, train = split_nodes(data)
    return [score(k[:, : len(train)], data) for k in its_attention(data, nodes, bias_var, loops)]


def its_norms(data: Data, bias_var: float = 0) -> str:
    kernels = its_attention(data, torch.arange(data.num_nodes), bias_var)
    return ", ".join(f"{kernel.double().norm():.4g}" for kernel in kernels)


def wiki() -> Rows:
    """The finite GAT* as its code has it, which keeps the softmax, under its config for Wiki."""
    data, gat = with_its_split(gl.load_dataset("Wiki")), gl.GAT(2, "relu", untied_weights=True)
    its = {"width": 64, "output_heads": 1, "dropout": 0.6, "input_dropout": 0.0}
    options = NETWORKS["gat"].training("classification") | its
    outputs, _ = trained_outputs(gat, data, options, EPOCHS, 3)
    hits = (outputs.argmax(2) == data.y)[:, data.test_mask]
    yield ["GAT*", *summary(hits.double().mean(1, keepdim=True).tolist())]


def pubmed() -> Rows:
    """The GAT* kernels on samples of PubMed's edges. Its log of Cora checks the formula."""
    cora, data = gl.load_dataset("Cora"), gl.load_dataset("PubMed")
    yield ["Cora, its formula", *summary([its_scores(cora)]), its_norms(cora), "6.13, 13.82"]
    tenths = [sampled(data, data.num_edges / 10, seed) for seed in range(10)]
    yield ["our formula", *summary([scores(gl.GATStar(), tenth) for tenth in tenths]), "", ""]
    for name, loops in (("its formula", True), ("its formula, no self-loops", False)):
        yield [name, *summary([its_scores(tenth, loops=loops) for tenth in tenths]), "", ""]


def chameleon() -> Rows:
    """The GAT* kernels on Chameleon, one change after another."""
    data = gl.load_dataset("Chameleon")
    yield ["our formula", *summary([scores(gl.GATStar(bias_var=0.1), data)]), "", ""]
    logged = "2.057e+08, 4.981e+08"
    yield ["its formula", *summary([its_scores(data, 0.1)]), its_norms(data, 0.1), logged]
    yield ["its split", *summary([its_scores(with_its_split(data), 0.1)]), "", ""]
    reduced = TruncatedSVD(128, random_state=0).fit_transform(data.x.to_dense())
    data.x = torch.tensor(scale(reduced.astype(float)), dtype=torch.float32)
    runs = [its_scores(with_its_split(data, seed), 0.1) for seed in SEEDS]
    yield ["128 features", *summary(runs[:1]), its_norms(data, 0.1), logged]
    yield ["128 features, five splits", *summary(runs), "", ""]


def table_7() -> Rows:
    """GCN kernels on the 0-1 adjacency without self-loops, which its sparsifier leaves."""
    for (name, share), (entries, logged) in LOGGED.items():
        data = gl.load_dataset(name)
        gcn = gl.GCN(adjacency="raw", bias_var=0.1 if data.y.is_floating_point() else 0.0)
        samples = [sampled(data, entries, seed, normalised=True) for seed in SEEDS]
        parts = torch.arange(data.num_nodes).split(5000)
        blocks = (kernels(gcn, samples[0], rows, None, torch.float32)[0] for rows in parts)
        norm = np.linalg.norm([float(block.double().norm()) for block in blocks])
        runs = [scores(gcn, sample) for sample in samples]
        yield [f"{name}, {share}", *summary(runs), f"{norm:,.0f}", f"{logged:,}"]
    data = with_its_split(gl.load_dataset("Wiki"))  # no log, so the shares are as stated
    for share, part in (("half", 0.5), ("a tenth", 0.1)):
        entries = part * (data.num_edges + data.num_nodes)
        samples = [sampled(data, entries, seed, normalised=True) for seed in SEEDS]
        runs = [scores(gl.GCN(adjacency="raw"), sample) for sample in samples]
        yield [f"Wiki, {share}", *summary(runs), "", ""]


def main() -> None:
    parts = {"wiki": wiki, "pubmed": pubmed, "chameleon": chameleon, "table-7": table_7}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"of {', '.join(parts)}; by default all")
    names = parser.parse_args().names
    if unknown := set(names) - set(parts):
        parser.error(f"there is no {unknown.pop()}; choose from {', '.join(parts)}")
    for name in names or parts:
        print_table(name, ["", "NNGP or network", "NTK", "norm", "its norm"], list(parts[name]()))


if __name__ == "__main__":
    main()
