"""A GP applies what it was fitted on to new data by name, or names what it cannot match."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnn_limits as gl
from tests.helpers import VARIANCES, run_cli

GCN = gl.GCN(adjacency="row", **VARIANCES)


def tables(count=40, seed=0, prefix="n"):
    """Nodes whose ``kind`` and ``price`` follow their columns, and directed edges."""
    rng = np.random.default_rng(seed)
    nodes = pd.DataFrame({"id": [f"{prefix}{i}" for i in range(count)]})
    nodes["size"] = rng.normal(50 + 10 * seed, 8, count).round(2)
    nodes["age"] = np.where(np.arange(count) % 7, rng.integers(20, 60, count), np.nan)
    nodes["town"] = rng.choice(["Aix", "Bern", "Cork"], count)
    nodes["kind"] = np.where(nodes["size"] > nodes["size"].median(), "big", "small")
    nodes["price"] = nodes["size"] * 2 + rng.normal(size=count).round(2)
    ends = nodes["id"].to_numpy()[rng.integers(count, size=(2 * count, 2))]
    return nodes, pd.DataFrame(ends, columns=["source", "target"])


def read(nodes, edges, target="price", **options):
    other = {"price", "kind"} & set(nodes) - {target}
    return gl.read_graph(nodes, edges, target, ignore=list(other), directed=True, **options)


def by_hand(nodes, fitted):
    """The features of ``nodes`` under the scaling and the categories of ``fitted``."""
    size, age = ((nodes[c] - fitted[c].mean()) / fitted[c].std(ddof=0) for c in ("size", "age"))
    towns = [nodes["town"] == town for town in ("Aix", "Bern", "Cork")]
    return torch.tensor(np.stack([size, age.fillna(0), age.isna(), *towns], 1, dtype=float))


@pytest.fixture(scope="module")
def gp():
    return gl.NodeGP(GCN, learn=()).fit(read(*tables()))


@given(st.permutations(["size", "age", "town", "price"]), st.booleans(), st.booleans())
def test_another_graph_is_encoded_as_the_fitted_one(gp, order, has_gaps, is_constant):
    nodes, edges = tables(15, seed=3, prefix="m")
    nodes["age"] = nodes["age"] if has_gaps else nodes["age"].fillna(33)
    if is_constant:
        nodes["size"], nodes["town"] = 41.5, "CORK"
    other = read(nodes[["id", *order]], edges)
    plain = other.clone().update({"x": by_hand(nodes.replace("CORK", "Cork"), tables()[0])})
    del plain.names
    expected = gp.predict(data=plain).mean
    for data in (other, read(nodes[["id", *order]], edges, like=gp)):
        torch.testing.assert_close(gp.predict(data=data).mean, expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda nodes: nodes.drop(columns="size"), "'size'"),
        (lambda nodes: nodes.replace("Bern", "Oslo"), "'town' has Oslo"),
        (lambda nodes: nodes.assign(size=nodes["town"]), "size"),
    ],
)
def test_what_cannot_be_matched_is_an_error_that_names_the_column(gp, change, message):
    nodes, edges = tables(seed=1)
    for options in ({}, {"like": gp}):
        with pytest.raises(ValueError, match=message):
            gp.predict(data=read(change(nodes), edges, **options))


def test_what_is_filled_in_or_left_over_gets_a_warning(gp, tmp_path):
    nodes, edges = tables(seed=1)
    with pytest.warns(UserWarning, match="does not use the columns more"):
        gp.predict(data=read(nodes.assign(more=nodes["size"] ** 2), edges))
    with pytest.warns(UserWarning, match="size has 1 gaps"):
        gp.predict(data=read(nodes.assign(size=nodes["size"][1:]), edges))

    def with_words(words, **options):
        (path := tmp_path / "x.json").write_text(json.dumps({"n0": words, "n1": [0]}))
        return gl.read_graph(nodes[["id"]], edges, features=path, **options)

    first = with_words([3])
    assert with_words([1], like=first).x[0].tolist() == [0, 1, 0, 0]
    with pytest.warns(UserWarning, match="not used: 9"):
        assert with_words([2, 9], like=first).x[0].tolist() == [0, 0, 1, 0]


def test_edited_features_are_not_converted_and_the_edges_are_read_as_before(gp):
    nodes, edges = tables(seed=1)
    (other := read(nodes, edges)).x.mul_(10)
    with pytest.raises(ValueError, match=r"x has been changed since.*like="):
        gp.predict(data=other)
    first = read(nodes, edges.assign(weight=2.0), weight="none")
    later = gl.read_graph(nodes, edges.assign(weight=2.0), like=first)
    assert (later.edge_weight, later.edge_index.tolist()) == (None, first.edge_index.tolist())


def test_two_graphs_meet_in_a_kernel_only_if_their_features_mean_the_same():
    (nodes, edges), second = tables(), tables(seed=1)
    first, swapped = read(nodes, edges), read(nodes[["id", *nodes.columns[:0:-1]]], edges)
    torch.testing.assert_close(GCN.kernels(first, other=swapped).ntk, GCN.kernels(first).ntk)
    for meet in (lambda d: GCN.kernels(first, other=d), lambda d: GCN.graph_kernels([first, d])):
        with pytest.raises(ValueError, match=r"'size' does not give both graphs.*like="):
            meet(read(*second))
        assert meet(read(*second, like=first)).ntk.isfinite().all()


def test_update_on_a_grown_table_is_the_posterior_at_the_fitted_values(capsys):
    nodes, edges = tables(50)
    small = nodes[:40].assign(split="train")
    gp = gl.NodeGP(GCN, learn=(), unit_diagonal=False)
    gp.fit(read(small, edges[edges.isin(set(small["id"])).all(axis=1)]))
    noise = gp.fitted_values["noise"] / gp.fitted_values["scale"]
    nodes = nodes.assign(split=["train"] * 47 + [""] * 3).sample(frac=1, random_state=0)
    gp.update(grown := read(nodes, edges))
    assert "New nodes: 10; new edges: " in (said := capsys.readouterr().err)
    assert "new labels: 7. The 3 labels outside train_mask are held out" in said

    grown.x, train = by_hand(nodes, small), grown.train_mask
    kernel, y = GCN.kernels(grown, cols=train).nngp, grown.y[train]
    weights = torch.linalg.solve(kernel[train] + noise * torch.eye(47), y - y.mean())
    torch.testing.assert_close(gp.predict().mean, kernel @ weights + y.mean(), rtol=1e-4, atol=0)


def test_classes_keep_their_names():
    nodes, edges = tables()
    gp = gl.NodeGP(gl.FCN(), learn=()).fit(read(nodes, edges, "kind"))
    nodes.loc[:5, "kind"] = "average"  # it sorts first
    more = read(nodes, edges, "kind")
    with pytest.warns(UserWarning, match="numbers the classes average, big, small"):
        gp.predict(data=more)
    assert gp.update(more).class_names == ["big", "small", "average"]
    chosen = np.array(gp.class_names)[gp.predict().mean.argmax(1)]
    assert (chosen == nodes["kind"]).mean() > 0.6
    with pytest.raises(ValueError, match="predicts 'kind', but these labels are from 'other'"):
        gp.update(gl.read_graph(nodes.rename(columns={"kind": "other"}), edges, "other"))


@pytest.mark.parametrize("inducing", [None, 12])
def test_a_saved_model_needs_no_graph_and_follows_reordered_rows(inducing, tmp_path):
    nodes, edges = tables()
    gp = gl.NodeGP(GCN, learn=(), inducing=inducing).fit(read(nodes, edges))
    gp.save(path := tmp_path / "model.npz")
    assert torch.equal(gl.NodeGP.load(path).predict().std, gp.predict().std)
    moved = gl.NodeGP.load(path, read(nodes[::-1].reset_index(drop=True), edges))
    torch.testing.assert_close(moved.predict().mean.flip(0), gp.predict().mean)
    moved.update(read(nodes.drop(columns="price"), edges, like=gp))
    torch.testing.assert_close(moved.predict().mean, gp.predict().mean)
    with pytest.raises(ValueError, match="fitted on another graph"):
        gl.NodeGP.load(path, read(*tables(seed=1)))


@pytest.mark.parametrize(
    "edit",
    [
        lambda header, arrays: header.pop("hyperparameters"),
        lambda header, arrays: header["hyperparameters"].update(noise=-1),
        lambda header, arrays: header["options"].update(colour="red"),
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


def test_format_5_opens_with_its_graph_and_its_columns():
    folder = Path(__file__).parent / "fixtures/gp-5"
    gp, stored = gl.NodeGP.load(folder / "model.npz"), pd.read_csv(folder / "predictions.csv")
    unlabelled = stored["given"].isna().to_numpy(copy=True)
    expected = torch.tensor(stored.filter(like="probability").to_numpy()[unlabelled])
    torch.testing.assert_close(gp.predict(unlabelled).probabilities, expected)
    assert (gp.names.nodes[0], gp.names.features[0]) == ("001", "office=Lyon")


class Command:
    """``gnn-limits gp``, fitted once on 40 nodes of which the first five have no label."""

    def __init__(self, folder):
        self.folder, (self.nodes, self.edges) = folder, tables()
        self.nodes = self.nodes.drop(columns="kind")
        self.given = self.nodes.assign(price=self.nodes["price"][5:])
        options = "--target=price", "--model=gnngp", "--fixed-variances"
        assert self.run(self.given, self.edges, *options, out="fitted") == 0
        self.first = self.predictions("fitted")

    def run(self, nodes, edges, *options, out="again"):
        nodes.to_csv(self.folder / "n.csv", index=False)
        edges.to_csv(self.folder / "e.csv", index=False)
        files = "--nodes", self.folder / "n.csv", "--edges", self.folder / "e.csv"
        return run_cli("gp", *files, *options, "--out", self.folder / out)

    def load(self, nodes, edges, *options, **out):
        return self.run(nodes, edges, "--load", self.folder / "fitted/model.npz", *options, **out)

    def predictions(self, out="again"):
        return pd.read_csv(self.folder / out / "predictions.csv", index_col="id").sort_index()


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    return Command(tmp_path_factory.mktemp("command"))


def test_the_command_follows_reordered_rows_and_columns_and_needs_no_labels(command, capsys):
    shuffled = command.given.sample(frac=1, random_state=0)[["id", "town", "price", "age", "size"]]
    assert command.load(shuffled, command.edges[::-1], "--seed=5") == 0
    pd.testing.assert_frame_equal(command.predictions(), command.first)
    assert "Taken in" not in capsys.readouterr().out
    assert command.load(shuffled.drop(columns="price"), command.edges) == 0
    pd.testing.assert_series_equal(command.predictions().prediction, command.first.prediction)


def test_the_command_takes_in_a_grown_table_and_keeps_the_split(command, capsys):
    nodes = pd.concat([command.nodes, command.nodes[:1].assign(id="new", price=np.nan)])
    edges = pd.concat([command.edges, pd.DataFrame({"source": ["new"], "target": ["n1"]})])
    model = (command.folder / "fitted/model.npz").read_bytes()
    assert command.load(nodes, edges, out="fitted") == 0
    assert "New nodes: 1; new edges: 1; new labels: 5." in capsys.readouterr().out
    split = command.predictions("fitted").split.drop("new")
    pd.testing.assert_series_equal(split, command.first.split.fillna("train"))
    assert (command.folder / "fitted/model.npz").read_bytes() == model
    assert len(gl.NodeGP.load(command.folder / "fitted/model-updated.npz").training_nodes) == 40


def test_the_command_predicts_another_graph_although_it_has_the_same_ids(command, capsys):
    nodes, edges = tables(30, seed=1)
    assert command.load(nodes, edges) == 0
    assert "This is another graph" in capsys.readouterr().out
    gp, written = gl.NodeGP.load(command.folder / "fitted/model.npz"), command.predictions()
    expected = gp.predict(data=gl.read_graph(nodes, edges, like=gp)).mean
    assert written.prediction[nodes["id"]].tolist() == pytest.approx(expected.tolist())
    assert set(written.split) == {"test"}
    errors = (nodes["price"] - command.given["price"].mean()) ** 2
    baseline = json.loads((command.folder / "again/metrics.json").read_text())["baselines"]["mean"]
    assert baseline["r2"] == pytest.approx(1 - errors.mean() / nodes["price"].var(ddof=0))

    renamed = (t.replace("^n", "m", regex=True) for t in (command.nodes, command.edges))
    assert command.load(*renamed) == 1
    assert "under other ids" in capsys.readouterr().err
    assert command.load(command.nodes, edges) == 1
    assert "Pass --graph same if" in capsys.readouterr().err
    assert command.load(command.nodes, edges, "--graph=same") == 0
    assert "removed edges" in capsys.readouterr().out
