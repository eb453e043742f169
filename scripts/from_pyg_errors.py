"""How far the NTK of ``from_pyg`` is from the mean empirical NTK of the user's own class."""

import argparse
import importlib
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn
from torch_geometric.data import Batch, Data

import gnn_limits as gl
from gnn_limits.cli.output import print_table

_WIDTHS = 64, 256, 1024
_NODES = [0, 5, 11, 16, 24, 33]
_GRAPH_SIZES = 5, 10, 20, 34


def errors(build: Callable[..., nn.Module], data: Data, width: int, samples: int) -> list[float]:
    """The relative error of the mean over ``samples`` networks, and the mean error of one."""
    architecture = gl.from_pyg(build(data.num_features, width, 4))
    if isinstance(data, Batch):
        rows, limit = None, architecture.graph_kernels(data).ntk
    else:
        rows, limit = _NODES, architecture.kernels(data, _NODES, _NODES).ntk
    assert limit is not None
    models = (build(data.num_features, width, 4) for _ in range(samples))
    ntks = torch.stack([gl.empirical_ntk(model, data, rows) for model in models])
    distances = (ntks.mean(0) - limit).norm(), (ntks - limit).flatten(1).norm(dim=1).mean()
    return [float(distance / limit.norm()) for distance in distances]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=30, help="networks of each width")
    samples = parser.parse_args().samples
    sys.path.insert(0, str(Path(__file__).parents[1]))
    warnings.filterwarnings("ignore", "Most nodes have about one feature")
    torch.manual_seed(0)
    karate, rows = gl.load_dataset("KarateClub"), []
    graphs = Batch.from_data_list([karate.subgraph(torch.arange(n)) for n in _GRAPH_SIZES])
    models = importlib.import_module("tests.helpers.pyg_models")
    for name, build in (models.MODELS | models.GRAPH_MODELS).items():
        data = graphs if name in models.GRAPH_MODELS else karate
        of_mean, of_one = zip(*(errors(build, data, w, samples) for w in _WIDTHS), strict=True)
        rows.append([name, *(f"{error:.1%}" for error in (*of_mean, *of_one))])
    header = [f"{what} at {width}" for what in ("mean", "one") for width in _WIDTHS]
    print_table("Error of the NTK", ["model", *header], rows)


if __name__ == "__main__":
    main()
