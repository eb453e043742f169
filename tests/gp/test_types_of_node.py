"""A ``HeteroData`` and linked tables under the default prior."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.transforms import ToUndirected

import gnn_limits as gl
from gnn_limits.data.dataset import Dataset
from gnn_limits.graph.graph import Graph
from gnn_limits.layers.inputs import Columns
from gnn_limits.layers.sparse_inputs import Crossed, Packed, Periods
from gnn_limits.models.architecture import Sum
from tests.helpers.graphs import random_graph
from tests.helpers.shop import frames, read


def papers(count=200):
    """A paper's target is its venue's level, and the mean of a feature of its authors."""
    torch.manual_seed(0)
    data, ids = HeteroData(), torch.arange(count)
    data["author"].x, data["venue"].num_nodes = torch.randn(count, 2), 8
    authors, venues = torch.randint(count, (2, count)), torch.randint(8, (count,))
    data["author", "writes", "paper"].edge_index = torch.stack([authors.flatten(), ids.repeat(2)])
    data["paper", "in", "venue"].edge_index = torch.stack([ids, venues])
    data["paper"].num_nodes = count
    data["paper"].y = (
        data["author"].x[authors, 0].mean(0) + torch.randn(8)[venues] + torch.randn(count) / 10
    )
    data["paper"].train_mask = ids < 0.7 * count
    return data


def test_the_default_follows_the_paths_of_a_hetero_data(tmp_path):
    gp = gl.NodeGP().fit(data := papers())
    prediction, test = gp.predict(), ~data["paper"].train_mask
    assert prediction.mean.shape == (200,)
    assert prediction[test].scores(data["paper"].y[test])["r2"] > 0.95
    both_ways = gl.NodeGP().fit(ToUndirected()(data.clone()))
    torch.testing.assert_close(both_ways.predict().mean, prediction.mean)
    gp.save(tmp_path / "model.npz")
    torch.testing.assert_close(
        gl.NodeGP.load(tmp_path / "model.npz", data).predict().std, prediction.std
    )
    assert gp.predict(data=papers(50)).mean.shape == (50,)
    assert gp.suggest(3, test).min() >= 140
    data["paper"].train_mask[:] = True
    assert len(gp.update(data).training_nodes) == 200


def test_what_a_hetero_data_lacks_is_named():
    data = papers(30)
    data["venue"].y = torch.zeros(8)
    data["venue"].train_mask = torch.ones(8, dtype=torch.bool)
    with pytest.raises(ValueError, match="each have a y"):
        gl.NodeGP().fit(data)
    data = papers(30)
    data["venue"].num_nodes = 3
    with pytest.raises(ValueError, match="names nodes beyond"):
        gl.NodeGP().fit(data)


@pytest.mark.parametrize("time", [None, "date"])
def test_wide_networks_converge_to_the_kernel_of_all_parts_on_offer(time):
    tables = frames(40)
    tables["orders"] = tables["orders"].assign(
        customer_id=["c0", "c1"] * 20, product_id=[f"p{k % 5}" for k in range(40)]
    )
    dataset = Dataset.of(data := read(tables, time=time))
    parts = list(dataset.examples.offer(40, None, True, dataset.schema))
    assert {"the same customers", "the same products and like columns of customers"} < {
        p.name for p in parts
    }
    exact = Sum(parts).kernels(data, nodes := [0, 1, 2, 5, 30], nodes)
    sampled = gl.monte_carlo_kernels(Sum(parts), data, nodes, width=128, samples=6)
    assert (sampled.ntk - exact.ntk).norm() < 0.05 * exact.ntk.norm()
    assert (sampled.nngp - exact.nngp).norm() < 0.25 * exact.nngp.norm()


def test_crossed_features_multiply_kernels_and_periods_fade():
    graph = Graph.read(data := random_graph(30, 0))

    def kernel(source):
        rows = (packed := Packed.on(graph, source)).features(graph).dense()
        return rows @ rows.T / packed.width

    left, right = Columns([0, 1]), Periods(2, 1.5)
    torch.testing.assert_close(kernel(Crossed(left, right)), kernel(left) * kernel(right))
    apart = (data.x[:, 2] - data.x[:, 2, None]).abs()
    assert (kernel(right) - (1 - apart / 1.5).clamp_min(0)).abs().max() < 1 / 8


def test_ratings_are_learnt_from_tastes_that_only_other_ratings_show():
    rng = np.random.default_rng(0)
    users, items = np.divmod(rng.choice(40 * 40, 600, replace=False), 40)
    kinds = pd.DataFrame({"item_id": range(40), "kind": np.arange(40) % 2})
    rating = rng.normal(size=40)[users] * (2 * (items % 2) - 1) + rng.normal(0, 0.2, 600)
    rows = pd.DataFrame({"user_id": users, "item_id": items, "rating": rating})
    data = gl.read_tables(rows, {"items": kinds}, "rating")
    assert gl.NodeGP().fit(data).predict(data.test_mask).scores(data.y[data.test_mask])["r2"] > 0.8


def test_new_rows_share_the_fitted_rows_parents():
    tables = frames()
    orders = tables["orders"][:230]
    gp = gl.NodeGP().fit(read(tables | {"orders": orders[:200]}))
    new = tables | {
        "orders": orders[200:].reset_index(drop=True),
        "customers": tables["customers"][::-1].reset_index(drop=True),
    }
    apart, converted = (gp.predict(data=read(new, like=own)).mean for own in (gp, None))
    grown = orders.assign(rating=orders["rating"].where(orders.index < 200))
    together = gp.update(read(tables | {"orders": grown}, like=gp)).predict(range(200, 230)).mean
    torch.testing.assert_close(apart, together)
    torch.testing.assert_close(converted, together, atol=1e-4, rtol=0)


def test_new_rows_reach_the_fitted_rows_and_a_table_without_a_key_counts_once():
    rng = np.random.default_rng(0)
    staff = pd.DataFrame(
        {"id": range(160), "boss": rng.integers(10, size=160), "team_id": np.arange(160) % 20}
    )
    awards = pd.DataFrame({"team_id": rng.integers(20, size=70), "size": rng.integers(3, size=70)})
    counts = np.bincount(awards["team_id"], minlength=20)
    staff["pay"] = (
        rng.normal(size=10)[staff["boss"]] + counts[staff["team_id"]] + rng.normal(0, 0.1, 160)
    )
    staff.loc[150:, "pay"] = None
    others = {"teams": pd.DataFrame({"team_id": range(20)}), "awards": awards}
    gp = gl.NodeGP().fit(gl.read_tables(staff[:150], others, "pay", join="boss=rows"))
    apart = gp.predict(data=gl.read_tables(staff[150:].reset_index(drop=True), others, like=gp))
    together = gp.update(gl.read_tables(staff, others, like=gp)).predict(range(150, 160))
    torch.testing.assert_close(apart.mean, together.mean)


def test_under_times_a_relation_leads_away_from_the_labels_whichever_was_given_first():
    data, reordered = papers(), papers()
    venues = data["paper", "in", "venue"].edge_index
    del reordered["paper", "in", "venue"]
    reordered["venue", "has", "paper"].edge_index = venues.flip(0)
    reordered["paper", "in", "venue"].edge_index = venues
    for own in (data, reordered):
        own["paper"].split_time = torch.arange(200)
    torch.testing.assert_close(*(gl.NodeGP().fit(own).predict().mean for own in (data, reordered)))
