"""The TU data sets."""

import shutil

import torch
from torch_geometric.data import Batch
from torch_geometric.datasets import TUDataset

import gnn_limits as gl


def test_mutag_reads_as_in_pyg(data_root, tmp_path):
    shutil.copytree(f"{data_root}/TUDataset/MUTAG", tmp_path / "MUTAG")
    (tmp_path / "MUTAG").chmod(0o755)
    ours, theirs = (
        gl.load_dataset("MUTAG"),
        Batch.from_data_list(list(TUDataset(tmp_path, "MUTAG"))),
    )
    assert all(ours[key].equal(theirs[key]) for key in ("x", "edge_index", "y", "batch"))


def test_mutags_bond_types_are_those_that_pyg_reads(data_root, tmp_path):
    shutil.copytree(f"{data_root}/TUDataset/MUTAG", tmp_path / "MUTAG")
    (tmp_path / "MUTAG").chmod(0o755)
    ours = gl.load_dataset("MUTAG", edge_types=True)
    theirs = Batch.from_data_list(list(TUDataset(tmp_path, "MUTAG")))
    bonds = (ours.edge_index, ours.edge_type), (theirs.edge_index, theirs.edge_attr.argmax(1))
    first, second = (torch.vstack(pair).unique(dim=1) for pair in bonds)
    assert first.equal(second)
