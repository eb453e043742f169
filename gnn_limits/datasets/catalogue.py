"""The data sets that can be asked for by name."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import KarateClub

from gnn_limits.data.splits import Masks, drawn_masks
from gnn_limits.datasets import formats, tu
from gnn_limits.datasets.download import Remote, ensure_files, on_github
from gnn_limits.datasets.formats import Raw, Splits
from gnn_limits.datasets.names import resolved
from gnn_limits.datasets.synthetic import block_model
from gnn_limits.graph.edge_lists import simple_edges
from gnn_limits.graph.features import feature_tensor
from gnn_limits.runtime import memory
from gnn_limits.runtime.checks import check_choice, check_count
from gnn_limits.runtime.files import parsing
from gnn_limits.runtime.progress import say

_GEOM_GCN = "bingzhewei/geom-gcn"  # in its older home, Cornell's nodes are a copy of Texas's
_SHCHUR = "shchur/gnn-benchmark"
_WIKI = Remote(
    "https://drive.usercontent.google.com/download?id=1EPhlbziZTQv19OsTrKrAJwsElbVPEbiV&confirm=t"
)


@dataclass(frozen=True)
class _Source:
    folder: str
    remotes: dict[str, Remote]
    read: Callable[[Path, str], Raw]
    has_geom_gcn_split: bool = False


def _planetoid(name: str) -> _Source:
    parts = ("tx", "allx", "y", "ty", "ally", "graph", "test.index")
    files = [f"ind.{name.lower()}.{part}" for part in parts]
    remotes = {file: on_github("kimiyoung/planetoid", f"data/{file}") for file in files}
    return _Source(f"Planetoid/{name}/raw", remotes, formats.read_planetoid)


def _musae(name: str, folder: str, has_split: bool) -> _Source:
    files = {f"{name}.json": "features", f"{name}_edges.csv": "edges"}
    files[f"{name}_target.csv"] = "target"
    repository = "benedekrozemberczki/MUSAE"
    remotes = {file: on_github(repository, f"input/{kind}/{file}") for file, kind in files.items()}
    return _Source(folder, remotes, formats.read_musae, has_split)


def _webkb(name: str) -> _Source:
    files = ("out1_node_feature_label.txt", "out1_graph_edges.txt")
    remotes = {file: on_github(_GEOM_GCN, f"new_data/{name}/{file}") for file in files}
    return _Source(f"WebKB/{name}/raw", remotes, formats.read_webkb, True)


def _heterophilous(name: str) -> _Source:
    remote = on_github("yandex-research/heterophilous-graphs", f"data/{name}.npz")
    return _Source(
        "Heterophilous",
        {f"{name}.npz": remote},
        lambda folder, _: formats.read_heterophilous(folder, name),
    )


_SOURCES = {
    "cora": _planetoid("Cora"),
    "citeseer": _planetoid("CiteSeer"),
    "pubmed": _planetoid("PubMed"),
    "wiki": _Source(
        "AttributedGraphDataset/wiki/raw",
        dict.fromkeys(("attrs.npz", "edgelist.txt", "labels.txt"), _WIKI),
        formats.read_wiki,
    ),
    "chameleon": _musae("chameleon", "Wikipedia/chameleon/raw", True),
    "squirrel": _musae("squirrel", "Wikipedia/squirrel/raw", True),
    "crocodile": _musae("crocodile", "Wikipedia/crocodile/raw", False),
    "cornell": _webkb("cornell"),
    "texas": _webkb("texas"),
    "wisconsin": _webkb("wisconsin"),
    "facebook": _musae("facebook", "Tables/facebook", False),
    "physics": _Source(
        "Coauthor/Physics/raw",
        {"ms_academic_phy.npz": on_github(_SHCHUR, "data/npz/ms_academic_phy.npz")},
        formats.read_coauthor,
    ),
    "photo": _Source(
        "Amazon/Photo",
        {
            "raw/amazon_electronics_photo.npz": on_github(
                _SHCHUR, "data/npz/amazon_electronics_photo.npz"
            ),
            "amazon-photo_split.npz": on_github(
                "LUOyk1999/tunedGNN", "medium_graph/data/amazon-photo_split.npz"
            ),
        },
        formats.read_photo,
    ),
    "minesweeper": _heterophilous("minesweeper"),
    "tolokers": _heterophilous("tolokers"),
    "chameleonfiltered": _heterophilous("chameleon_filtered"),
    "squirrelfiltered": _heterophilous("squirrel_filtered"),
}


def load_dataset(
    name: str,
    root: str | os.PathLike[str] | None = None,
    *,
    seed: int = 0,
    directed: bool = False,
    train_size: int | None = None,
    split: int | None = None,
    edge_types: bool = False,
) -> Data:
    """A benchmark graph with ``x``, ``edge_index``, ``y`` and the three masks.

    Args:
        name: KarateClub, Cora, CiteSeer, PubMed, Wiki, Chameleon, Squirrel, Crocodile, Cornell,
            Texas, Wisconsin, Facebook, Physics, Photo, Minesweeper, Tolokers, Chameleon-filtered,
            Squirrel-filtered or BlockModel, in any letter case.
            ``"BlockModel:50000"`` sets the number of nodes. MUTAG, PTC_MR, PROTEINS, IMDB-BINARY,
            NCI1 and any other ``"TU:NAME"`` come as a ``Batch``, whose ``y`` and masks have an
            entry for each graph.
        root: The data folder: by default ``GNN_LIMITS_DATA``, or else ``~/.cache/gnn_limits``.
            Nothing is written there unless a file is missing and has to be downloaded.
        seed: For the block model, for ``train_size``, and for the 60/20/20 split of a data set
            that has none of its own. Of ten standard splits, its last digit picks one.
        directed: Keep edges as the files have them, instead of adding their reverses.
        train_size: The number of training nodes. A split that is drawn here can also grow.
        split: The number of a standard split, from 0, whatever the seed.
        edge_types: Give a set of graphs its edge labels, such as bonds, as ``edge_type``.

    Example:
        >>> graph = gl.load_dataset("BlockModel:200", train_size=20)
        >>> graph.x.shape, int(graph.train_mask.sum())
        (torch.Size([200, 128]), 20)
    """
    check_count("seed", seed, minimum=0)
    key, detail = resolved(name)
    folder = Path(root or os.environ.get("GNN_LIMITS_DATA") or "~/.cache/gnn_limits").expanduser()
    if key == "tu":
        graphs = _read_graphs(detail, folder, directed, edge_types)
        y = torch.cat([graph.y for graph in graphs])
        masks = drawn_masks(y, _standard_split(name, [], split, seed), train_size, seed)
        for i, graph in enumerate(graphs):
            graph.update({part: mask[i, None] for part, mask in masks.items()})
        return Batch.from_data_list(graphs)
    raw = _read(key, detail, folder, seed)
    edge_index, _ = simple_edges(raw.edges, None, len(raw.y), both_ways=not directed)
    y = torch.tensor(raw.y, dtype=torch.float32 if raw.y.dtype.kind == "f" else torch.int64)
    masks = drawn_masks(y, _standard_split(name, raw.splits, split, seed), train_size, seed)
    data = Data(x=feature_tensor(raw.x), edge_index=edge_index, y=y, **masks)
    data.split_is_ours = not raw.splits and train_size is None
    return data


def _standard_split(name: str, splits: Splits, split: int | None, seed: int) -> Masks | None:
    """The masks of the standard split that is asked for, or ``None`` if the data set has none."""
    if split is None:
        if number := seed % (len(splits) or 1):
            say(f"Seed {seed} picks standard split {number} of {name}.")
        return splits[number]() if splits else None
    if not splits:
        raise ValueError(f"{name} has no standard split. Leave out split: the seed draws one.")
    check_choice(f"split of {name}", str(split), [str(number) for number in range(len(splits))])
    return splits[int(split)]()


def _reading(folder: Path) -> AbstractContextManager[None]:
    remedy = "Delete it, and it is downloaded again."
    return parsing(f"A file in {folder} is damaged", remedy, ValueError, pickle.PickleError)


def _read_graphs(name: str, root: Path, directed: bool, typed: bool) -> list[Data]:
    folder = root / "TUDataset" / name / "raw"
    needed, optional = ([f"{name}_{p}.txt" for p in parts] for parts in (tu.NEEDED, tu.OPTIONAL))
    ensure_files(folder, dict.fromkeys(needed, tu.archive(name)), optional)
    with _reading(folder):
        return tu.read_tu(folder, name, directed, typed)


def _read(key: str, size: str, root: Path, seed: int) -> Raw:
    if key == "blockmodel":
        nodes = int(size or 2000)
        memory.require(2500 * nodes, f"A block model of {nodes:,} nodes", "Ask for fewer nodes.")
        return block_model(nodes, seed)
    if key == "karateclub":
        club = KarateClub()[0]
        return Raw(club.x.numpy(), club.edge_index.numpy(), club.y.numpy())

    source = _SOURCES[key]
    folder = root / source.folder
    ensure_files(folder, source.remotes)
    with _reading(folder):
        raw = source.read(folder, key)
    if not source.has_geom_gcn_split:
        return raw
    return replace(raw, splits=[partial(_geom_gcn_split, folder, key, k) for k in range(10)])


def _geom_gcn_split(folder: Path, key: str, number: int) -> Masks:
    """The masks of one of Geom-GCN's ten splits, whose file is fetched on first use."""
    file = f"{key}_split_0.6_0.2_{number}.npz"
    ensure_files(folder, {file: on_github(_GEOM_GCN, f"splits/{file}")})
    with _reading(folder):
        return formats.read_masks(folder / file)
