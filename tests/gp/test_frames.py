"""Frames, SMILES and NetworkX graphs go in, and frames under the user's own names come out."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal, assert_index_equal

import gnn_limits as gl
from tests.helpers import ROOT
from tests.helpers.commands import run_gp
from tests.helpers.tables import FILES

MOLECULES = pd.read_csv(ROOT / "docs/example/molecules.csv", index_col="name")
INDEXES = {
    "shuffled": pd.Index(np.random.default_rng(0).permutation(60) * 3 + 7),
    "text": pd.Index([f"r{k}" for k in range(60)], name="key"),
    "repeated": pd.Index([k // 2 for k in range(60)]),
    "dates": pd.date_range("2020", periods=60),
    "levels": pd.MultiIndex.from_product([range(6), list("abcdefghij")]),
}


def quick(**options):
    return gl.NodeGP(gl.FCN(bias_var=1.0), learn=(), **options)


def table(index=None):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"size": random.normal(size=60), "colour": ["red", "blue"] * 30}, index)
    return frame.assign(price=frame["size"] + (frame["colour"] == "red") + random.random(60) / 9)


@pytest.mark.parametrize("name", INDEXES)
def test_rows_keep_any_index_which_is_no_feature(name):
    frame, plain = table(INDEXES[name]), quick().fit(table(), "price")
    gp = quick().fit(frame.drop(columns="price"), frame["price"])
    assert_index_equal(gp.predict().to_frame().index, frame.index)
    later = frame[::-7][["colour", "size"]]
    found = gp.predict(later).to_frame()
    assert_index_equal(found.index, later.index)
    assert found["prediction"].to_numpy() == pytest.approx(plain.predict().mean.numpy()[::-7])
    worst = gp.suspects(3)
    if frame.index.is_unique:
        assert gp.predict(worst.index).to_frame()["given"].equals(worst["given"])
        assert gp.explain(worst.index[0]).node == frame.index.get_loc(worst.index[0])
    else:
        with pytest.raises(ValueError, match="The index repeats"):
            gp.explain(worst.index[0])


@pytest.mark.parametrize(
    "labels",
    [[10, 20], [False, True], [1.0, 3.0], ["unknown", "NA"], ["0", "1"], [" a", "b "]],
    ids=str,
)
def test_classes_come_back_as_they_were_given_also_from_a_file(labels, tmp_path):
    rows, y = table().drop(columns="price"), pd.Series(labels * 30)
    quick().fit(rows, y).save(tmp_path / "model.npz")
    prediction = (gp := gl.NodeGP.load(tmp_path / "model.npz")).predict(rows)
    assert prediction.to_frame()["prediction"].dtype == y.dtype
    assert np.asarray(prediction).tolist() == y.tolist()
    assert prediction.scores(y)["accuracy"] == gp.score(rows, y.to_numpy()) == 1
    assert gp.score(rows, y[::-1]) == 0


def test_rows_without_a_label_or_without_any_value_keep_their_place():
    frame = table(INDEXES["text"])
    frame.iloc[3], frame.loc["r9", "price"] = None, None
    gp = quick().fit(frame, "price")
    found = gp.predict().to_frame()
    assert found["prediction"].notna().all()
    assert found["given"].equals(frame["price"])
    assert set(gp.suggest(2, as_frame=True).index) == {"r3", "r9"}
    assert len(gp.update(table(INDEXES["text"]), "price").training_nodes) == 60


def test_a_target_that_is_still_in_the_frame_is_no_feature():
    frame = table()
    assert quick().fit(frame, frame["price"]).feature_names_in_.tolist() == ["size", "colour"]
    with pytest.warns(UserWarning, match="price gives target away"):
        quick().fit(frame, frame["price"].to_numpy())


def test_several_targets_are_columns():
    frame = table().assign(sold=lambda own: np.where(own["size"] > 0, "yes", "no"))
    gp = quick().fit(frame, ["price", "sold"])
    assert {"prediction_price", "probability_sold=yes"} < set(gp.predict(frame).to_frame())
    scores = gp.predict(frame).scores_by_target(frame[["price", "sold"]])
    assert scores["sold=yes"]["auc"] > 0.95
    assert gp.score(frame, ["sold", "price"]) == pytest.approx(scores["price"]["r2"])


@pytest.mark.parametrize(("column", "name"), [("target", None), ("Y", "y"), ("y", "y")])
def test_a_feature_may_have_the_targets_name(column, name):
    rows, y = table().rename(columns={"size": column}).drop(columns="price"), table()["price"]
    assert quick().fit(rows, y.rename(name)).score(rows, y) > 0.9


def test_the_type_category_makes_codes_categories():
    rooms = pd.Series(["1", "2", "3+"] * 20)
    with pytest.raises(ValueError, match="the type 'category'"):
        quick().fit(table().assign(rooms=rooms), "price")
    gp = quick().fit(table().assign(rooms=rooms.astype("category")), "price")
    assert "rooms=3+" in gp.names.features


def test_a_prediction_computes_as_its_labels():
    frame = table(INDEXES["text"])
    colours, prices = (quick().fit(frame, name).predict() for name in ("colour", "price"))
    assert np.mean(colours == "red") == 0.5
    assert (frame["colour"] == colours).all()
    assert (frame["price"] - prices).to_numpy() == pytest.approx(
        frame["price"] - prices.mean.numpy()
    )
    assert np.mean(prices) == pytest.approx(float(prices.mean.mean()))


def test_classes_that_are_numbers_in_a_file_are_not_taken_for_their_places():
    nodes = pd.read_csv(FILES["nodes"], dtype={"id": str})
    nodes["team"] = y = pd.Series(nodes["team"].factorize()[0] % 3 + 1)
    prediction = (
        quick().fit(gl.read_graph(nodes, FILES["edges"], "team", task="classification")).predict()
    )
    assert prediction.scores(y.to_numpy()) == prediction.scores(torch.tensor(y - 1))
    with pytest.raises(ValueError, match="the classes themselves or their numbers"):
        prediction[y < 3].scores(y[y < 3].tolist())


@pytest.mark.parametrize(
    ("y", "words"),
    [
        (None, "requires y"),
        ("prize", "Did you mean 'price'"),
        ([1.5, 2.5], "2 labels for 60"),
        ([-1, 0, 1] * 20, "may be a value or a missing label"),
    ],
    ids=["none", "misspelt", "short", "unclear"],
)
def test_labels_that_cannot_be_meant_are_refused(y, words):
    with pytest.raises(ValueError, match=words):
        quick().fit(table(), y)


def test_a_smiles_that_cannot_be_read_leaves_a_gap():
    known = MOLECULES.dropna().replace({"smiles": {"CC": "C("}})
    with pytest.warns(UserWarning, match="left out"):
        gp = gl.GraphGP(gl.GIN(), learn=()).fit(known["smiles"], known["boiling point"] > 50)
    own = gp.predict().to_frame()
    assert (
        own["given"].drop("ethane").tolist()
        == (known["boiling point"] > 50).drop("ethane").tolist()
    )
    assert own.loc["ethane"].dropna().index.tolist() == ["note"]
    assert gp.leave_one_out().to_frame().index.tolist() == known.index.drop("ethane").tolist()

    new = pd.Series(["CCCCCCCO", None, "xx", "CCC"], [9, 4, 4, 1])
    with pytest.warns(UserWarning, match="left out"):
        found = gp.predict(new).to_frame(coverage=0.8)
    assert_index_equal(found.index, new.index)
    assert found["prediction"].isna().tolist() == [False, True, True, False]
    assert "is no SMILES" in found["note"].iloc[2]
    assert found["confidence"].iloc[3] == pytest.approx(own.loc["propane", "confidence"])
    assert (
        gp.predict(known["smiles"] < "CCC")
        .to_frame()
        .index.equals(known.index[known["smiles"] < "CCC"])
    )
    assert gp.predict(["propane"]).to_frame().index.tolist() == ["propane"]


def test_other_columns_of_molecules_are_read_only_if_they_were_chosen():
    frame = MOLECULES.assign(weight=np.arange(40.0))
    gp = gl.GraphGP(gl.GIN(), learn=())
    assert "weight" not in gp.fit(frame, "boiling point").names.features
    assert "weight" in gp.fit(frame[["smiles", "weight"]], frame["boiling point"]).names.features


@pytest.mark.parametrize("name", [lambda k: 33 - k, "n{}".format, lambda k: (k, "a")])
def test_networkx_nodes_go_by_their_ids(name, tmp_path):
    plain = nx.karate_club_graph()
    for node in (5, 30):
        del plain.nodes[node]["club"]
    graph, asked = nx.relabel_nodes(plain, name), [name(30), name(5)]
    labels = dict(reversed(nx.get_node_attributes(graph, "club").items()))
    gp = gl.NodeGP(gl.GCN(), learn=()).fit(graph, "club")
    found = gp.predict(asked).to_frame()
    assert found["prediction"].to_dict() == dict(zip(asked, ["Officer", "Mr. Hi"], strict=True))
    gp.save(tmp_path / "model.npz")
    for other in (
        gl.NodeGP.load(tmp_path / "model.npz"),
        gl.NodeGP(gl.GCN(), learn=()).fit(graph, labels),
    ):
        assert torch.allclose(other.predict(asked).mean, gp.predict(asked).mean)


def test_integers_that_may_be_rows_or_ids_are_not_guessed():
    nodes = table().assign(id=np.arange(60)[::-1])
    edges = pd.DataFrame({"from": range(59), "to": range(1, 60)})
    data = gl.read_graph(nodes, edges, "price", id="id")
    gp = quick().fit(data)
    for named in (nodes[:3], nodes["id"][:3], nodes.set_index("id")[:3], ["59", "58", "57"]):
        assert torch.equal(gp.predict(named).mean, gp.predict([0, 1, 2]).mean)
    with pytest.raises(ValueError, match="rows or their ids"):
        quick(graph=data).fit(np.arange(60), nodes["price"])
    with pytest.raises(ValueError, match="rows or their ids"):
        quick(graph=data).fit(nodes["id"], nodes["price"]).predict([3, 4])
    with pytest.raises(ValueError, match="size, colour would not be used"):
        quick(graph=edges).fit(nodes.set_index("id"), "price")


def test_a_list_of_networkx_graphs_is_a_set():
    graphs = [nx.gnm_random_graph(8, 4 + k % 12, seed=k) for k in range(36)]
    gp = gl.GraphGP(task="regression").fit(graphs, [len(graph.edges) for graph in graphs])
    new = [nx.cycle_graph(8), nx.grid_2d_graph(2, 4)]
    assert np.asarray(gp.predict(new)) == pytest.approx([8, 10], abs=0.3)


@pytest.mark.parametrize("target", ["team", "salary"])
def test_the_frame_is_the_commands_table(target, tmp_path):
    run_gp(tmp_path, f"--target={target}", "--model=gntk", "--coverage=0.8")
    written = pd.read_csv(tmp_path / "predictions.csv", dtype={"id": str}, index_col="id")
    gp = gl.NodeGP.load(tmp_path / "model.npz")
    frame, is_unseen = gp.predict().to_frame(coverage=0.8), written["split"] != "train"
    frame.to_csv(tmp_path / "again.csv")
    again = pd.read_csv(tmp_path / "again.csv", dtype={"id": str}, index_col="id")
    assert_frame_equal(again[is_unseen], written[is_unseen])


def test_decisions_show_names_beside_ids(tmp_path):
    nodes = pd.read_csv(FILES["nodes"], dtype={"id": str})
    nodes["full name"] = "<b>" + nodes["id"]
    gl.NodeGP(gl.GCN(), learn=()).fit(gl.read_graph(nodes, FILES["edges"], "team")).save(
        tmp_path / "m"
    )
    gp = gl.NodeGP.load(tmp_path / "m")
    explanation = gp.explain("003")
    answers = {gp.suggest: gp.suggest(3, as_frame=True), gp.suspects: gp.suspects(3, as_frame=True)}
    for method, frame in answers.items():
        assert frame.index.tolist() == gp.names.nodes[method(3)].tolist()
    for frame in (*answers.values(), explanation.to_frame()):
        assert frame["full name"].tolist() == ["<b>" + own for own in frame.index]
    for by in ("label", "part"):
        total = explanation.to_frame(by).filter(like="share_").sum().to_numpy()
        assert total == pytest.approx((explanation.mean - explanation.base).numpy())


def test_a_notebook_shows_models_and_predictions_as_text():
    frame = table().replace({"red": "<script>"})
    gp = quick()
    assert "not yet" in gp._repr_html_()
    prediction = gp.fit(frame, "colour").predict()
    for page, words in (gp, "60 labels, among 60 rows"), (prediction, "Prediction for 60 rows"):
        assert words in page._repr_html_()
        assert "&lt;script&gt;" in page._repr_html_()
        assert "<script>" not in page._repr_html_()
    assert "confidence" in repr(prediction)
    assert all(repr(part).startswith("Prediction(") for part in (prediction[0], prediction[:, 0]))


def test_links_go_in_and_come_out_as_frames():
    edges = nx.to_pandas_edgelist(nx.karate_club_graph())[["source", "target"]] + 100
    gp = gl.LinkGP().fit(edges)
    top = gp.top(2, [133, 100])
    assert top["source"].tolist() == [133, 133, 100, 100]
    pairs = top[["source", "target"]].set_axis(list("abcd"))
    chances = gp.predict(pairs).to_frame()["probability_edge"]
    assert chances.to_dict() == pytest.approx(dict(zip("abcd", top["chance"], strict=True)))
    listed = gp.predict(list(pairs[:2].itertuples(index=False)))
    assert listed.probabilities[:, 1].tolist() == pytest.approx(top["chance"][:2].tolist())
    assert "78 edges" in gp._repr_html_()
