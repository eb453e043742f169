"""``gnn-limits gp`` on linked tables, with times and with several targets."""

import pandas as pd

from tests.helpers.commands import run_cli
from tests.helpers.shop import FOLDER, frames, run_shop


def test_a_model_with_times_is_reported_and_applied_to_further_rows(tmp_path):
    tables = frames(260)
    first = tables | {"orders": tables["orders"][:240]}
    written, metrics = run_shop(
        tmp_path / "a", first, "--target=rating", "--time=date", "--coverage=0.8"
    )
    assert list(written["split"].unique()) == ["train", "val", "test"]
    assert metrics["test"]["r2"] > metrics["baselines"]["features_alone"]["r2"] + 0.1
    assert "Each arrow leads from a table" in (tmp_path / "a/out/report.html").read_text("utf-8")

    load = "--load", tmp_path / "a/out/model.npz"
    tables["orders"].loc[240:, "rating"] = None
    grown, _ = run_shop(tmp_path / "b", tables, *load)
    pd.testing.assert_series_equal(grown["prediction"][:240], written["prediction"])
    new, _ = run_shop(tmp_path / "c", tables | {"orders": tables["orders"][240:]}, *load)
    pd.testing.assert_series_equal(new["prediction"], grown["prediction"][240:], check_index=False)


def test_each_target_has_its_columns_its_scores_and_its_suspects(tmp_path):
    tables = frames(200)
    orders = tables["orders"]
    orders["<late>"] = (orders["delivery_days"] > 5).astype(int).where(orders.index % 4 > 0)
    orders.loc[7, "rating"] = 60
    options = "--target=rating", "--target=<late>", "--coverage=0.8", "--suggest=2"
    orders.loc[190:, ["rating", "<late>"]] = None
    written, metrics = run_shop(tmp_path, tables, *options)
    assert {"prediction_rating", "high_rating", "probability_<late>", "given_<late>"} < set(written)
    assert metrics["targets"]["<late>"]["auc"] > 0.95
    assert metrics["targets"]["rating"]["r2"] > 0.2
    suspects = pd.read_csv(tmp_path / "out/suspects.csv")
    assert list(suspects.loc[0, ["id", "target", "given"]]) == [8, "rating", 60]
    assert "<late>" not in (tmp_path / "out/report.html").read_text("utf-8")

    without = tables | {"orders": orders.drop(columns="<late>")}
    again, _ = run_shop(tmp_path / "b", without, "--load", tmp_path / "out/model.npz")
    pd.testing.assert_series_equal(again["probability_<late>"], written["probability_<late>"])


def test_options_that_do_not_go_together_are_named(tmp_path, capsys):
    orders = "gp", "--nodes", FOLDER / "orders.csv", "--target=rating", "--out", tmp_path
    mistakes = {
        "--table goes with --nodes": ("--table=a.csv", "--edges=b.csv"),
        "--sparsify needs --edges": ("--sparsify=0.5",),
        "There is no table 'shops'": ("--join=orders.customer_id=shops",),
        "by --time or by groups": ("--time=date", "--split=delivery_days"),
    }
    for words, options in mistakes.items():
        assert run_cli(*orders, *options) == 1
        assert words in capsys.readouterr().err


def test_rows_without_a_key_are_known_by_their_contents(tmp_path):
    orders = frames(220)["orders"][["customer_id", "product_id", "rating"]]
    orders = orders.drop_duplicates(["customer_id", "product_id"])
    written, _ = run_shop(tmp_path / "a", {"orders": orders[:180]}, "--target=rating")
    load = "--load", tmp_path / "a/out/model.npz"
    backwards, _ = run_shop(tmp_path / "b", {"orders": orders[:180][::-1]}, *load)
    pd.testing.assert_series_equal(
        backwards["prediction"][::-1], written["prediction"], check_index=False
    )
    new, _ = run_shop(tmp_path / "c", {"orders": orders[180:]}, *load)
    assert set(new["split"]) == {"test"}
