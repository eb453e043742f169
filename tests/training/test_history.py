"""A trained network knows its columns and its training nodes, and commands find the right one."""

import os
import signal
from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback, Trainer

import gnn_limits as gl
from gnn_limits.training.quiet import train, without_advice
from tests.helpers import FIXTURES
from tests.helpers.commands import run_cli
from tests.helpers.tables import FILES, by_hand, frame, read_tables, tables

SMALL = "--model.width=4", "--trainer.max_epochs=3", "--trainer.enable_progress_bar=false"


class Seen(Callback):
    """Keeps the batch that was tested."""

    def on_test_batch_start(self, trainer, pl_module, batch, *_):
        Seen.batch = batch


class Signal(Callback):
    def __init__(self, name: str):
        self.name = name

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 2:
            os.kill(os.getpid(), getattr(signal, self.name))


def scored(module, served):
    with without_advice():
        trainer = Trainer(logger=False, enable_progress_bar=False, callbacks=[Seen()])
        trainer.test(module, served, verbose=False)
    return Seen.batch


def ids(batch, part):
    return set(batch.names.nodes[batch[f"{part}_mask"].numpy()])


def fit(out, *options):
    recipe = "--model.architecture=gnn_limits.APPNP", "--model.architecture.hops=2"
    return run_cli("fit", *recipe, *SMALL, "--out", out, *options)


def test_a_module_gets_another_table_in_its_own_columns_and_units():
    nodes, edges = tables()
    served = gl.GraphDataModule(first := read_tables(nodes, edges))
    train(module := gl.GNNModule(gl.GCN(), 6, 1, "regression", width=4), served, 2)
    others, links = tables(seed=2, prefix="m")
    batch = scored(
        module, gl.GraphDataModule(read_tables(others[["id", *nodes.columns[:0:-1]]], links))
    )
    torch.testing.assert_close(batch.x, by_hand(others, nodes).float())
    known = first.y[first.train_mask]
    scaled = (torch.tensor(others["price"].tolist()) - known.mean()) / known.std(correction=0)
    torch.testing.assert_close(batch.y, scaled.float())


def test_no_training_node_is_tested_under_another_split():
    first = gl.GraphDataModule("KarateClub")
    train(module := gl.GNNModule(gl.GCN(), 34, 4, width=4), first, 2)
    other = first.data.clone().update({"test_mask": torch.ones(34, dtype=torch.bool)})
    with pytest.warns(UserWarning, match="was trained on 20 of"):
        assert scored(module, gl.GraphDataModule(other)).test_mask.equal(~first.data.train_mask)
    other.x, other.y = torch.randn(34, 34), other.y.flip(0)  # now it is another graph
    assert scored(module, gl.GraphDataModule(other)).test_mask.all()


@pytest.mark.filterwarnings("ignore:The network was trained on")
def test_training_nodes_are_recognised_without_their_ids():
    nodes, edges = tables()
    first = read_tables(nodes, edges)
    train(module := gl.GNNModule(gl.GCN(), 6, 1, "regression", 4), gl.GraphDataModule(first), 1)
    renamed = read_tables(*(table.replace("^n", "m", regex=True) for table in (nodes, edges)))
    edited, kept = first.clone(), torch.arange(1, 40)
    del edited.names
    edited.x *= 2
    for data, before in ((renamed, ...), (edited, ...), (first.subgraph(kept), kept)):
        data.test_mask = torch.ones(data.num_nodes, dtype=torch.bool)
        assert scored(module, gl.GraphDataModule(data)).test_mask.equal(~first.train_mask[before])


def test_the_commands_keep_the_columns_and_the_split_and_need_only_the_checkpoint(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    nodes, edges = tables()
    nodes = nodes.drop(columns="price")
    nodes.assign(kind=nodes["kind"][2:]).to_csv("n.csv", index=False)
    nodes[["id", "town", "kind", "age", "size"]][::-1].to_csv("later.csv", index=False)
    nodes.drop(columns="kind").to_csv("unlabelled.csv", index=False)
    edges.to_csv("e.csv", index=False)
    assert fit("out", "--nodes=n.csv", "--edges=e.csv", "--target=kind") == 0
    first, seen = gl.read_graph("n.csv", "e.csv", "kind"), f"--trainer.callbacks+={__name__}.Seen"

    assert run_cli("test", "--out=out", "--nodes=later.csv", "--edges=e.csv", "--seed=3", seen) == 0
    assert ids(Seen.batch, "test") == ids(first, "test") | {"n0", "n1"}
    torch.testing.assert_close(Seen.batch.x.flip(0), first.x)
    assert run_cli("predict", "--out=out", "--nodes=unlabelled.csv", "--edges=e.csv") == 0

    moved = next(tmp_path.rglob("last.ckpt")).rename(tmp_path / "moved.ckpt")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert run_cli("predict", "--ckpt_path", moved) == 0
    pd.testing.assert_frame_equal(*map(pd.read_csv, tmp_path.rglob("predictions.csv")))


def test_test_finds_the_latest_fit_and_never_an_older_one(tmp_path, capsys):
    own = "--trainer.callbacks+=ModelCheckpoint", f"--trainer.callbacks.dirpath={tmp_path}/own"
    logger = "--trainer.logger=CSVLogger", f"--trainer.logger.save_dir={tmp_path}/logs"
    for options in (own, logger, ["--trainer.logger=false"]):
        assert fit(tmp_path, "--data", "KarateClub", *options) == 0
        written = Path(capsys.readouterr().out.split("Wrote ")[1].strip())
        assert run_cli("test", "--out", tmp_path) == 0
        assert f"Using {written}" in capsys.readouterr().out
    assert run_cli("fit", "--ckpt_path", written, *SMALL, "--out", tmp_path) == 0  # it has ended
    assert run_cli("test", "--out", tmp_path) == 0
    assert fit(tmp_path, "--trainer.enable_checkpointing=false") == 0
    assert run_cli("test", "--out", tmp_path) == 1
    assert "saved no checkpoint" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "status"), [("SIGTERM", 143), ("SIGINT", 130)])
def test_a_stopped_fit_saves_a_checkpoint_and_fails(name, status, tmp_path, capsys):
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        stop = f"--trainer.callbacks+={__name__}.Signal", f"--trainer.callbacks.name={name}"
        assert fit(tmp_path, *stop) == status
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    path = next(tmp_path.rglob("last.ckpt"))
    assert f"Wrote {path}" in capsys.readouterr().out
    assert torch.load(path, weights_only=True)["global_step"] == 2


def test_checkpoint_format_2_opens_with_its_columns_and_its_split():
    folder = FIXTURES
    module = gl.GNNModule.load_from_checkpoint(folder / "checkpoint-2.ckpt").eval()
    nodes = pd.read_csv(FILES["nodes"], dtype={"id": str})
    served = gl.GraphDataModule(
        nodes=nodes[["id", *nodes.columns[:0:-1]]], edges=FILES["edges"], target="team", seed=9
    )
    batch = scored(module, served)
    assert ids(batch, "test") == ids(gl.read_graph(**FILES, target="team"), "test")
    stored = torch.load(folder / "checkpoint-2-outputs.pt", weights_only=True)
    torch.testing.assert_close(module.predict_step(batch, 0), stored)


def renamed_and_sorted(nodes, edges, by):
    """The same graph under anonymous ids, and the old id of each new one."""
    old = {f"anon{i}": node for i, node in enumerate(nodes["id"].sample(frac=1, random_state=0))}
    new = {node: name for name, node in old.items()}
    ends = {end: edges[end].map(new) for end in ("source", "target")}
    return nodes.assign(id=nodes["id"].map(new)).sort_values(by), edges.assign(**ends), old


def check_only_trained_nodes_are_dropped(module, first, later, old):
    with pytest.warns(UserWarning, match="was trained on"):
        tested = ids(scored(module, gl.GraphDataModule(later)), "test")
    assert tested == {node for node in ids(later, "test") if old[node] not in ids(first, "train")}


def test_renamed_nodes_are_found_by_their_features_although_the_labels_are_in_the_same_order():
    nodes, edges = tables()
    served = gl.GraphDataModule(read_tables(nodes.sort_values("kind"), edges, "kind"))
    train(module := gl.GNNModule(gl.GCN(), 6, 2, width=4), served, 1)
    *later, old = renamed_and_sorted(nodes, edges, ["kind", "id"])
    check_only_trained_nodes_are_dropped(module, served.data, read_tables(*later, "kind"), old)


def test_checkpoint_2_finds_its_nodes_by_their_features():
    module = gl.GNNModule.load_from_checkpoint(FIXTURES / "checkpoint-2-files.ckpt")
    *later, old = renamed_and_sorted(frame("nodes"), frame("edges"), "id")
    first = gl.read_graph(**FILES, target="team")
    check_only_trained_nodes_are_dropped(module, first, gl.read_graph(*later, "team"), old)
