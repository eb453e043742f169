"""``gnn-limits links``, from the files to the files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gnn_limits as gl
from gnn_limits.gp import link_model
from gnn_limits.links import sampling
from tests.helpers.commands import run_cli
from tests.helpers.links import as_set, drawn, neighbourly
from tests.helpers.tables import EXAMPLE


@pytest.fixture(autouse=True)
def _with_small_samples(monkeypatch, tmp_path):
    monkeypatch.setattr(link_model, "_TRAINING", 300)
    monkeypatch.setattr(sampling, "_HIDDEN", 200)
    monkeypatch.chdir(tmp_path)


def written(name, edges, ids, **columns):
    pd.DataFrame({"source": ids[edges[0]], "target": ids[edges[1]]} | columns).to_csv(
        name, index=False
    )
    return name


def result(name):
    if (path := Path("results/links", name)).suffix == ".csv":
        return pd.read_csv(path, dtype={"source": str, "target": str})
    return path.read_text("utf-8") if path.suffix == ".html" else json.loads(path.read_bytes())


def test_it_proposes_answers_suspects_and_follows_a_grown_graph(capsys):
    _, edges, others = neighbourly(90, reach=0.18)
    ids = np.array([f"{k:03}" for k in range(89)] + ["<b>Zoë</b>"])
    asked = np.hstack([others[:, :3], edges[:, 50:51], others[:, :1]])
    options = "--edges", written("edges.csv", edges[:, 30:], ids), "--top=3"
    assert run_cli("links", *options, "--pairs", written("pairs.csv", asked, ids)) == 0
    assert "resource allocation" in capsys.readouterr().out

    links, metrics = result("links.csv"), result("metrics.json")
    assert links["chance"].is_monotonic_decreasing
    assert (links.groupby("source")["rank"].agg(list).map(tuple) == (1, 2, 3)).all()
    known = as_set(ids[edges[:, 30:]])
    assert not as_set(links[["source", "target"]].T) & known
    for row in links[:9].itertuples():
        shared = {
            n for n in ids if {frozenset([n, row.source]), frozenset([n, row.target])} <= known
        }
        assert row.shared == len(shared)
        assert set(json.loads(row.shared_neighbours if shared else "[]")) <= shared
    assert metrics["test"]["auc"] > 0.5 + 5 * metrics["test"]["auc_se"]
    assert set(metrics["baselines"]) == {"common_neighbours", "resource_allocation", "pagerank"}

    answers, gp = result("predictions.csv"), gl.LinkGP().fit(gl.read_links("edges.csv"))
    assert answers[["source", "target"]].T.to_numpy().tolist() == ids[asked].tolist()
    np.testing.assert_allclose(answers["chance"], gp.predict(ids[asked]).mean[:, 1], rtol=1e-4)
    assert answers["note"].notna().tolist() == [False, False, False, True, False]

    table = pd.read_csv("pairs.csv", dtype=str)[:2]
    np.testing.assert_allclose(answers["chance"][:2], gp.predict(table).mean[:, 1], rtol=1e-4)

    grown = np.hstack([edges[:, ::-1], [[90, 90], edges[:, 0]]])
    options = "--edges", written("later.csv", grown, np.append(ids, "new")), "--top=1"
    assert run_cli("links", "--load=results/links/model.npz", *options) == 0
    assert "new" in set(result("links.csv")["source"])
    for name, has_grown in (("model", False), ("model-updated", True)):
        assert ("new" in gl.LinkGP.load(f"results/links/{name}.npz").names.nodes) == has_grown
    assert "<b>Zoë" not in result("report.html")


def test_a_sparse_random_list_does_not_score_by_the_nodes_that_hiding_left_alone():
    edges, _ = drawn(np.full((1500, 1500), 0.0013))
    assert run_cli("links", "--edges", written("edges.csv", edges, np.arange(1500)), "--top=0") == 0
    scores = result("metrics.json")["test"]
    assert abs(scores["auc"] - 0.5) < 3 * scores["auc_se"]


def test_users_and_items_that_share_numbers_are_told_apart_and_scored_by_time(capsys):
    orders = pd.read_csv(EXAMPLE / "shop/orders.csv")
    for column in ("customer_id", "product_id"):
        orders[column] = orders[column].str[1:]
    orders[["customer_id", "product_id", "date"]].to_csv("orders.csv", index=False)
    assert run_cli("links", "--edges=orders.csv", "--time=date") == 1
    assert "pass --bipartite" in capsys.readouterr().err

    orders[["product_id", "customer_id"]][:2].to_csv("pairs.csv", index=False)
    options = "--edges=orders.csv", "--time=date", "--bipartite", "--top=2", "--pairs=pairs.csv"
    assert run_cli("links", *options) == 0
    assert "of the latest edges" in capsys.readouterr().out
    links, bought = result("links.csv"), as_set(orders[["customer_id", "product_id"]].T, True)
    assert set(links["source"]) == set(orders["customer_id"])
    assert not as_set(links[["source", "target"]].T, True) & bought
    assert links["linked_through"].notna().all()
    assert result("predictions.csv")["chance"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--pairs=pairs.csv"], "line 3: 'nobody' in target is not among the ids"),
        (["--time=when"], "no column 'when' for --time"),
        (["--relation=likes"], "edges have no types"),
        (["--missing-share=10"], "between 0 and 1, such as 0.1"),
        (["--load=model.npz", "--seed=3"], "has its own --seed"),
    ],
)
def test_mistakes_are_named_before_anything_is_fitted(options, message, capsys, monkeypatch):
    monkeypatch.delattr(link_model.LinkModel, "fit")
    written("pairs.csv", np.array([[0, 0], [1, 2]]), np.array(["001", "002", "nobody"]))
    assert run_cli("links", "--edges", EXAMPLE / "edges.csv", *options) == 1
    assert message in capsys.readouterr().err
