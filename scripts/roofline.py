"""How far the float32 kernels are from this machine's measured ceilings.

    python scripts/roofline.py [--root DATA]

Each case counts the bytes that its passes move and the operations that they do. Its floor is the
sum, over the passes, of the slower of the two at the ceilings.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp
import torch
from measuring import timed
from scipy.sparse.csgraph import reverse_cuthill_mckee
from torch_geometric.data import Data

import gnn_limits as gl
from gnn_limits.cli.output import print_table

RECTIFIER = 45  # operations per entry, a division and two square roots among them
Pass = tuple[float, float]  # bytes, operations


def best(work: Callable[[], object], runs: int = 4) -> float:
    return min(timed(work)[0] for _ in range(runs))


def whole(data: Data) -> list[Pass]:
    """A pass over a block of ``n²`` entries reads and writes main memory."""
    n, edges = data.num_nodes, data.num_edges + data.num_nodes
    mix, triangle = (8 * n**2, 2 * n * edges), (8 * n**2, n * edges)
    gram = 4 * n**2, 2 * n * int(data.x.count_nonzero()) + n * edges
    return [gram, *[mix, triangle] * 2, (12 * n**2, RECTIFIER * n**2), (12 * n**2, 2 * n**2)]


def streamed(data: Data, rows: torch.Tensor) -> list[Pass]:
    """The tiles stay in cache, so that only their operations count."""
    source, target = data.edge_index
    down, across = (
        len(torch.cat([source[m[target]], m.nonzero()[:, 0]]).unique())
        for m in (rows, data.train_mask)
    )
    return [
        (4 * 11 * (down + across) * data.num_features, 0),
        (0, down * across * (2 * data.num_features + RECTIFIER + 4)),
    ]


def reordered(data: Data) -> Data:
    matrix = sp.csr_array((np.ones(data.num_edges), data.edge_index.numpy()))
    order = torch.from_numpy(reverse_cuthill_mckee(matrix, symmetric_mode=True).copy()).long()
    return Data(x=data.x[order], edge_index=order.argsort()[data.edge_index])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--root", help="the data folder, if not GNN_LIMITS_DATA")
    root = parser.parse_args().root

    square, long = torch.rand(3072, 3072), torch.ones(2**28)
    rate = 2 * len(square) ** 3 / best(lambda: square @ square)
    bandwidth = 2 * long.nbytes / best(lambda: long.mul_(1.5))
    cases = {name: gl.load_dataset(name, root) for name in ("Cora", "Squirrel", "PubMed")}
    cases |= {
        f"{name}, Cuthill-McKee order": reordered(cases[name]) for name in ("Squirrel", "PubMed")
    }
    kernels = partial(gl.GCN().kernels, dtype=torch.float32)
    found = {name: (whole(data), best(partial(kernels, data))) for name, data in cases.items()}
    data = gl.load_dataset("BlockModel:1000000", train_size=1000)
    some = data.test_mask & (data.test_mask.cumsum(0) <= 10_000)
    seconds = best(partial(kernels, data, some, data.train_mask, kind="ntk"), 2)
    found["10,000 × 1,000 of a million nodes"] = streamed(data, some), seconds

    rows = []
    for name, (passes, seconds) in found.items():
        floor = sum(max(size / bandwidth, operations / rate) for size, operations in passes)
        totals = (f"{total / 1e9:.3g}" for total in np.sum(passes, axis=0, dtype=float))
        rows.append([name, *totals, f"{floor:.3f}", f"{seconds:.3f}", f"{seconds / floor:.1f}×"])
    title = f"Ceilings: {bandwidth / 1e9:.0f} GB/s and {rate / 1e9:.0f} GFLOP/s"
    print_table(title, ["case", "GB", "GFLOP", "floor s", "s", "distance"], rows)


if __name__ == "__main__":
    main()
