"""A fitted GP on disk."""

import json

import numpy as np
import pytest
import torch

import gnn_limits as gl
from tests.helpers.architectures import VARIANCES
from tests.helpers.tables import read_tables, tables

GCN = gl.GCN(adjacency="row", **VARIANCES)


@pytest.fixture(scope="module")
def gp():
    return gl.NodeGP(GCN, learn=()).fit(read_tables(*tables()))


@pytest.mark.parametrize("inducing", [None, 12])
def test_a_saved_model_needs_no_graph_and_follows_reordered_rows(inducing, tmp_path):
    nodes, edges = tables()
    gp = gl.NodeGP(GCN, learn=(), inducing=inducing).fit(read_tables(nodes, edges))
    gp.save(path := tmp_path / "model.npz")
    assert torch.equal(gl.NodeGP.load(path).predict().std, gp.predict().std)
    moved = gl.NodeGP.load(path, read_tables(nodes[::-1].reset_index(drop=True), edges))
    torch.testing.assert_close(moved.predict().mean.flip(0), gp.predict().mean)
    moved.update(read_tables(nodes.drop(columns="price"), edges, like=gp))
    torch.testing.assert_close(moved.predict().mean, gp.predict().mean)
    with pytest.raises(ValueError, match="fitted on another graph"):
        gl.NodeGP.load(path, read_tables(*tables(seed=1)))


@pytest.mark.parametrize(
    "edit",
    [
        lambda header, arrays: header.pop("hyperparameters"),
        lambda header, arrays: header["hyperparameters"].update(noise=-1),
        lambda header, arrays: header["settings"].update(colour="red"),
        lambda header, arrays: header.update(tails=["a"]),
        lambda header, arrays: arrays.update(train=arrays["train"] + 1000),
        lambda header, arrays: arrays.update(y=arrays["y"][1:]),
        lambda header, arrays: arrays.update(x=arrays["x"] + 1),
        lambda header, arrays: arrays.pop("roles"),
    ],
)
def test_an_edited_model_is_named(gp, edit, tmp_path):
    gp.save(path := tmp_path / "model.npz")
    arrays = dict(np.load(path))
    edit(header := json.loads(str(arrays["header"])), arrays)
    np.savez(path, **arrays | {"header": np.array(json.dumps(header))})
    with pytest.raises(ValueError, match=r"model.npz is cut short, damaged, edited"):
        gl.NodeGP.load(path)
