"""Importances and the effects of atoms, against effects that were planted."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data, HeteroData

import gnn_limits as gl
from tests.helpers import shop


def planted(count=240):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(count, 3)), columns=["strong", "weak", "noise"])
    table["colour"] = random.choice(["dark_red", "green", "blue"], count)
    y = 2 * table["strong"] + table["weak"] + 1.5 * (table["colour"] == "blue")
    return table, y + 0.5 * random.normal(size=count)


def missed(importances):
    return importances.index[importances["importance"] > 2.5 * importances["error"]].tolist()


def quick():
    return gl.NodeGP(gl.FCN(bias_var=1.0), learn=())


@pytest.mark.parametrize("as_flags", [False, True])
def test_a_column_loses_the_share_of_the_variance_that_it_was_given(as_flags):
    table, y = planted()
    found = gl.NodeGP().fit(pd.get_dummies(table) if as_flags else table, y).importances()
    shares = pd.Series({"strong": 4, "weak": 1, "colour": 0.5, "noise": 0}) / 5.75
    assert found.index.tolist() == shares.index.tolist()
    assert ((found["importance"] - shares).abs() < 2.5 * found["error"] + 0.01).all()
    assert found.columns.name == "loss of R²"


@pytest.mark.parametrize("kind", ["rare", "ordered", "gaps", "flags"])
def test_every_kind_of_target_has_them(kind):
    table, y = planted()
    y = {
        "rare": y > 3,
        "ordered": (y / 2).round().clip(-2, 2) + 3,
        "gaps": pd.DataFrame({"a": y.where(y.index % 3 > 0), "b": y.where(y.index % 3 < 2) ** 3}),
        "flags": pd.DataFrame({"a": y > 0, "b": y > 2}),
    }[kind]
    found = missed(gl.NodeGP().fit(table, y).importances())
    assert found[0] == "strong"
    assert "noise" not in found


def test_columns_that_say_the_same_are_missed_only_together():
    table, y = planted()
    gp = quick().fit(table.assign(again=-table["strong"]), y)
    found = gp.importances({"one": ["strong"], "both": ["strong", "again"]})["importance"]
    assert found["one"] < 0.05
    assert found["both"] > 0.5
    with pytest.raises(ValueError, match=r"no column 'size'\. It has strong, weak"):
        gp.importances(["size"])


def test_flags_that_only_happen_to_exclude_each_other_stay_apart():
    table, y = planted(60)
    flags = pd.get_dummies(table["colour"]).add_prefix("is_").iloc[:, :2]
    assert set(quick().fit(flags, y).importances().index) == {"is_blue", "is_dark_red"}


def test_only_the_relation_that_carries_the_target_is_missed():
    types, x = torch.arange(960) % 2, torch.randn(240, 2)
    edges = torch.stack([torch.randint(240, (960,)), torch.arange(960) // 4])
    y = x[edges[0, types == 1], 0].view(240, 2).mean(1) + torch.randn(240) / 9
    data = Data(x, edges, edge_type=types, y=y, train_mask=torch.ones(240, dtype=torch.bool))
    found = gl.NodeGP().fit(data).importances()
    assert set(missed(found)) == {"all edges", "type 1 edges", "x0"}
    assert found.loc["all edges", "importance"] == pytest.approx(found.attrs["score"], abs=0.1)


@pytest.mark.parametrize("time", [None, "date"])
def test_another_tables_column_is_found_through_its_reference(time):
    tables = shop.frames(250)
    ages = tables["orders"]["customer_id"].map(tables["customers"].set_index("customer_id")["age"])
    tables["orders"]["rating"] = ages + np.random.default_rng(0).normal(0, 3, 250)
    found = gl.NodeGP().fit(shop.read(tables, time=time)).importances()
    assert set(found.index[:3]) == {"all links", "customer_id", "customers.age"}
    assert found["importance"][3:].max() < 0.01


def test_unnamed_features_are_numbered_and_one_hots_are_one():
    x = torch.cat([torch.randn(60, 1), torch.eye(3).repeat(20, 1)], 1)
    data = HeteroData(paper={"x": x, "y": x[:, 2] + torch.randn(60) / 9}, venue={"num_nodes": 5})
    data["paper"].train_mask = torch.ones(60, dtype=torch.bool)
    data["paper", "in", "venue"].edge_index = torch.stack([torch.arange(60), torch.arange(60) % 5])
    found = gl.NodeGP().fit(data).importances()
    assert found.index[0] == "x1 to x3"
    assert set(found.index[1:]) == {"x0", "paper in venue", "all edges"}


@pytest.mark.parametrize("are_classes", [False, True])
def test_the_planted_atom_moves_the_prediction(are_classes, tmp_path):
    random = np.random.default_rng(0)
    pieces = random.choice(["C", "C", "CC", "O", "N", "C(Cl)", "C(F)", "C(C)"], (70, 4))
    smiles = ["C" + "".join(own) + "C" for own in pieces]
    counts = (pieces == "C(Cl)").sum(1)
    y = np.where(counts, "yes", "no") if are_classes else 2 * counts + random.normal(0, 0.1, 70)
    gl.GraphGP().fit(smiles, y).save(tmp_path / "model.npz")
    gp = gl.GraphGP.load(tmp_path / "model.npz")
    found = gp.atom_effects("[Na+].OCCC(F)CCNCC(Cl)C")
    table = found.to_frame()
    assert table["element"].tolist() == [*"OCCCFCCNCC", "Cl", "C"]
    assert table["effect"].idxmax() in (9, 10)  # the chlorine, or the carbon that bears it
    assert table["effect"][:8].abs().max() < table["effect"][9:11].sum() / 3
    assert found._repr_png_().startswith(b"\x89PNG")
    own, again = gp.atom_effects(3), gp.atom_effects(smiles[3])
    assert own.effects == pytest.approx(again.effects, abs=1e-6)
    prediction = gp.predict([3])
    whole = prediction.probabilities[0, 1] if are_classes else prediction.median[0]
    assert own.prediction == pytest.approx(float(whole), rel=1e-3)
