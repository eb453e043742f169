"""A GP applies what it was fitted on to new data by name, or names what it cannot match."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnn_limits as gl
from tests.helpers.architectures import VARIANCES
from tests.helpers.tables import by_hand, read_tables, tables

GCN = gl.GCN(adjacency="row", **VARIANCES)


@pytest.fixture(scope="module")
def gp():
    return gl.NodeGP(GCN, learn=()).fit(read_tables(*tables()))


@given(st.permutations(["size", "age", "town", "price"]), st.booleans(), st.booleans())
def test_another_graph_is_encoded_as_the_fitted_one(gp, order, has_gaps, is_constant):
    nodes, edges = tables(15, seed=3, prefix="m")
    nodes["age"] = nodes["age"] if has_gaps else nodes["age"].fillna(33)
    if is_constant:
        nodes["size"], nodes["town"] = 41.5, "CORK"
    other = read_tables(nodes[["id", *order]], edges)
    plain = other.clone().update({"x": by_hand(nodes.replace("CORK", "Cork"), tables()[0])})
    del plain.names
    expected = gp.predict(data=plain).mean
    for data in (other, read_tables(nodes[["id", *order]], edges, like=gp)):
        torch.testing.assert_close(gp.predict(data=data).mean, expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda nodes: nodes.drop(columns="size"), "'size'"),
        (lambda nodes: nodes.assign(size=nodes["town"]), "size"),
    ],
)
def test_what_cannot_be_matched_is_an_error_that_names_the_column(gp, change, message):
    nodes, edges = tables(seed=1)
    for options in ({}, {"like": gp}):
        with pytest.raises(ValueError, match=message):
            gp.predict(data=read_tables(change(nodes), edges, **options))


def test_a_new_category_is_none_of_the_known_ones(gp):
    nodes, edges = tables(seed=1)
    nodes = nodes.replace("Bern", "Oslo")
    with pytest.warns(UserWarning, match="town has Oslo, and was first read with only Aix"):
        later = read_tables(nodes, edges, like=gp)
    torch.testing.assert_close(later.x.double(), by_hand(nodes, tables()[0]), atol=1e-5, rtol=0)
    with pytest.warns(UserWarning, match="town has Oslo"):
        converted = gp.predict(data=read_tables(nodes, edges))
    torch.testing.assert_close(converted.mean, gp.predict(data=later).mean, atol=1e-3, rtol=0)


def test_what_is_filled_in_or_left_over_gets_a_warning(gp, tmp_path):
    nodes, edges = tables(seed=1)
    with pytest.warns(UserWarning, match="does not use the columns more"):
        gp.predict(data=read_tables(nodes.assign(more=nodes["size"] ** 2), edges))
    with pytest.warns(UserWarning, match="size has 1 gaps"):
        gp.predict(data=read_tables(nodes.assign(size=nodes["size"][1:]), edges))

    def with_words(words, **options):
        (path := tmp_path / "x.json").write_text(json.dumps({"n0": words, "n1": [0]}))
        return gl.read_graph(nodes[["id"]], edges, features=path, **options)

    first = with_words([3])
    assert with_words([1], like=first).x[0].tolist() == [0, 1, 0, 0]
    with pytest.warns(UserWarning, match="not used: 9"):
        assert with_words([2, 9], like=first).x[0].tolist() == [0, 0, 1, 0]


def test_edited_features_are_not_converted_and_the_edges_are_read_as_before(gp):
    nodes, edges = tables(seed=1)
    (other := read_tables(nodes, edges)).x.mul_(10)
    with pytest.raises(ValueError, match=r"x has been changed since.*like="):
        gp.predict(data=other)
    first = read_tables(nodes, edges.assign(weight=2.0), weight="none")
    later = gl.read_graph(nodes, edges.assign(weight=2.0), like=first)
    assert (later.edge_weight, later.edge_index.tolist()) == (None, first.edge_index.tolist())


def test_two_graphs_meet_in_a_kernel_only_if_their_features_mean_the_same():
    (nodes, edges), second = tables(), tables(seed=1)
    first, swapped = (
        read_tables(nodes, edges),
        read_tables(nodes[["id", *nodes.columns[:0:-1]]], edges),
    )
    torch.testing.assert_close(GCN.kernels(first, other=swapped).ntk, GCN.kernels(first).ntk)
    for meet in (lambda d: GCN.kernels(first, other=d), lambda d: GCN.graph_kernels([first, d])):
        with pytest.raises(ValueError, match=r"'size' does not give both graphs.*like="):
            meet(read_tables(*second))
        assert meet(read_tables(*second, like=first)).ntk.isfinite().all()


def test_update_on_a_grown_table_is_the_posterior_at_the_fitted_values(capsys):
    nodes, edges = tables(50)
    small = nodes[:40].assign(split="train")
    gp = gl.NodeGP(GCN, learn=(), unit_diagonal=False)
    gp.fit(read_tables(small, edges[edges.isin(set(small["id"])).all(axis=1)]))
    noise = gp.fitted_values["noise"] / gp.fitted_values["scale"]
    nodes = nodes.assign(split=["train"] * 47 + [""] * 3).sample(frac=1, random_state=0)
    gp.update(grown := read_tables(nodes, edges))
    assert "New nodes: 10; new edges: " in (said := capsys.readouterr().err)
    assert "new labels: 7. The 3 labels outside train_mask are held out" in said

    grown.x, train = by_hand(nodes, small), grown.train_mask
    kernel, y = GCN.kernels(grown, cols=train).nngp, grown.y[train]
    weights = torch.linalg.solve(kernel[train] + noise * torch.eye(47), y - y.mean())
    torch.testing.assert_close(gp.predict().mean, kernel @ weights + y.mean(), rtol=1e-4, atol=0)


def test_classes_keep_their_names():
    nodes, edges = tables()
    gp = gl.NodeGP(gl.FCN(), learn=()).fit(read_tables(nodes, edges, "kind"))
    nodes.loc[:5, "kind"] = "average"  # it sorts first
    more = read_tables(nodes, edges, "kind")
    with pytest.warns(UserWarning, match="numbers the classes average, big, small"):
        gp.predict(data=more)
    assert gp.update(more).class_names == ["big", "small", "average"]
    chosen = np.array(gp.class_names)[gp.predict().mean.argmax(1)]
    assert (chosen == nodes["kind"]).mean() > 0.6
    with pytest.raises(ValueError, match="predicts 'kind', but these labels are from 'other'"):
        gp.update(gl.read_graph(nodes.rename(columns={"kind": "other"}), edges, "other"))
