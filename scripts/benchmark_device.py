"""Time a GPU against the same machine's CPU, and compare their results.

    python scripts/benchmark_device.py --root DATA [--device cuda] [--only WORD]

Times start from the PyG ``Data`` on the host, and are the better of two runs. The difference is
the largest one between the two results, over the largest entry.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from measuring import timed
from torch import Tensor
from torch_geometric.data import Data

import gnn_limits as gl
from gnn_limits.cli.output import print_table

Work = Callable[[Data, str], Tensor]


def whole(architecture: gl.Architecture, data: Data, device: str) -> Any:
    return architecture.kernels(data, dtype=torch.float32, device=device).ntk


def labelled_block(architecture: gl.Architecture, data: Data, device: str) -> Any:
    rows = data.train_mask | data.val_mask | data.test_mask
    return architecture.kernels(data, rows, data.train_mask, dtype=torch.float32, device=device).ntk


def node_gp(data: Data, device: str) -> Tensor:
    return gl.NodeGP(device=device).fit(data).predict().mean


def graph_gp(data: Data, device: str) -> Tensor:
    return gl.GraphGP(device=device).fit(data).predict().mean


CASES: list[tuple[str, str, Work]] = [
    ("Cora", "whole GCN", partial(whole, gl.GCN())),
    ("Squirrel", "whole GCN", partial(whole, gl.GCN())),
    ("PubMed", "whole GCN", partial(whole, gl.GCN())),
    ("PubMed", "whole GAT*", partial(whole, gl.GATStar())),
    ("PubMed", "block GCN", partial(labelled_block, gl.GCN())),
    ("PubMed", "block GCN, depth 4", partial(labelled_block, gl.GCN(4))),
    ("PubMed", "default GP", node_gp),
    ("Squirrel", "default GP", node_gp),
    ("MUTAG", "default GP", graph_gp),
]


def finished(work: Work, data: Data, device: str) -> Tensor:
    result = work(data, device)
    if device != "cpu":
        torch.accelerator.synchronize()
    return result


def best_of_two(work: Work, data: Data, device: str) -> tuple[float, Tensor]:
    first = timed(finished, work, data, device)[0]
    second, result = timed(finished, work, data, device)
    return min(first, second), result.cpu()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--root", help="the data folder, if not GNN_LIMITS_DATA")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    options = parser.parse_args()

    rows = []
    for dataset, what, work in CASES:
        if options.only.lower() not in (name := f"{dataset}, {what}").lower():
            continue
        data = gl.load_dataset(dataset, options.root)
        slow, expected = best_of_two(work, data, "cpu")
        fast, found = best_of_two(work, data, options.device)
        difference = float((found - expected).abs().max() / expected.abs().max())
        rows.append(
            [name, f"{slow:.3f}", f"{fast:.3f}", f"{slow / fast:.3g}×", f"{difference:.0e}"]
        )
    header = ["case", "CPU s", f"{options.device} s", "speed-up", "difference"]
    print_table(f"{torch.get_num_threads()} threads", header, rows)


if __name__ == "__main__":
    main()
