"""The default on types of node, linked tables, times and several targets: scores, time and memory.

    GNN_LIMITS_DATA=FOLDER python scripts/linked_tables.py [case ...]

Each line is one run in a process of its own, whose memory includes the imports. Tables go through
the whole of ``gnn-limits gp``, with its baselines and its report.
"""

import contextlib
import io
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from benchmark_scale import Figures, show_chosen
from measuring import timed
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import r2_score
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import to_undirected

import gnn_limits as gl
from gnn_limits.cli.main import main as command
from gnn_limits.data.splits import PARTS

DATA = Path(os.environ.get("GNN_LIMITS_DATA", "data"))


def _labels(arrays: Any, split: int) -> dict[str, torch.Tensor]:
    masks = {f"{part}_mask": arrays[part][:, split] for part in PARTS}
    given = masks | {name: arrays[name] for name in ("x", "y") if name in arrays}
    return {name: torch.from_numpy(array) for name, array in given.items()}


def _tested(data: Any, labelled: Any, *names: str) -> Figures:
    seconds, prediction = timed(lambda: gl.NodeGP().fit(data).predict(labelled.test_mask))
    scores = prediction.scores(labelled.y[labelled.test_mask])
    return {name: scores[name] for name in names} | {"s": seconds}


def typed(name: str, labels: int) -> Figures:
    """A ``HeteroData`` with 20, 40 or 60 labels a class."""
    arrays, data = np.load(DATA / f"Typed/{name}.npz"), HeteroData()
    kinds, names = arrays["node_type"], arrays["type_names"].tolist()
    for number, own in enumerate(names):
        data[own].num_nodes = int((kinds == number).sum())
    data[names[0]].update(_labels(arrays, labels // 20 - 1))
    for number, relation in enumerate(arrays["relation_names"].tolist()):
        edges = arrays["edges"][:, arrays["edge_type"] == number]
        source, target = ends = kinds[edges[:, 0]]
        within = edges - np.searchsorted(kinds, ends)[:, None]
        data[names[source], relation, names[target]].edge_index = torch.from_numpy(within)
    return _tested(data, data[names[0]], "accuracy")


def multi_label(name: str) -> Figures:
    """Nodes with several labels, on the first split."""
    arrays = np.load(DATA / f"MultiLabel/{name}.npz")
    data = Data(edge_index=to_undirected(torch.from_numpy(arrays["edges"])), **_labels(arrays, 0))
    return _tested(data, data, "average_precision", "auc", "calibration_error")


def _command(*options: Any) -> tuple[Figures, pd.DataFrame]:
    """The command's time and test scores beside its baselines', and its predictions."""
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        seconds, status = timed(
            command, ["gp", *map(str, options), "--no-importances", "--out", out]
        )
        assert status == 0
        metrics = json.loads((Path(out) / "metrics.json").read_text("utf-8"))
        predictions = pd.read_csv(Path(out) / "predictions.csv", low_memory=False)
    score = next(name for name in ("r2", "auc") if name in metrics["test"])
    shown = score, f"{score}_se", "calibration_error", "coverage"
    rivals = {name: row[score] for name, row in metrics["baselines"].items() if name != "nodes"}
    return {name: metrics["test"][name] for name in shown} | rivals | {"s": seconds}, predictions


def _boosted(rows: pd.DataFrame, y: pd.Series, train: Any, test: Any) -> float:
    fitted = HistGradientBoostingRegressor(random_state=0).fit(rows[train], y[train])
    return r2_score(y[test], fitted.predict(rows[test]))


def movies() -> Figures:
    """The raw file, beside boosting on the same split with the genres split by hand."""
    path = DATA / "Tables/movies/movie_metadata.csv"
    figures, predictions = _command("--nodes", path, "--target=imdb_score")
    table, split = pd.read_csv(path), predictions["split"]
    y, categories = table.pop("imdb_score"), ["color", "content_rating", "country", "language"]
    columns = [table.select_dtypes("number"), pd.get_dummies(table[categories])]
    rows = pd.concat([*columns, table["genres"].str.get_dummies("|")], axis=1)
    return figures | {"by hand": _boosted(rows, y, split == "train", split == "test")}


def races() -> Figures:
    """Formula 1 from 2019 on, beside boosting on moving means of the earlier positions."""
    paths = [DATA / f"Tables/f1/{n}.csv" for n in ("results", "races", "drivers", "constructors")]
    options = "--target=positionOrder", "--columns=grid", "--time=races.date", "--split=2019"
    figures, _ = _command("--nodes", paths[0], *(f"--table={p}" for p in paths[1:]), *options)
    results, dates, drivers = (pd.read_csv(path, na_values="\\N") for path in paths[:3])
    table = results.merge(dates[["raceId", "year", "round", "date"]])
    table = table.merge(drivers[["driverId", "dob"]]).sort_values("date")
    rows = table[["grid", "year", "round"]].assign(
        age=(pd.to_datetime(table["date"]) - pd.to_datetime(table["dob"])).dt.days,
        field=table.groupby("raceId")["grid"].transform("size"),
    )
    for key in ("driverId", "constructorId"):
        means = table.groupby([key, "date"])["positionOrder"].mean()
        for races in (1, 4, 16, 64):
            moving = means.groupby(key).ewm(halflife=races).mean().droplevel(0)
            earlier = moving.groupby(key).shift()
            rows[f"{key} {races}"] = earlier[pd.MultiIndex.from_frame(table[[key, "date"]])].array
    is_test = table["year"] >= 2019
    return figures | {"by hand": _boosted(rows, table["positionOrder"], ~is_test, is_test)}


def tox21() -> Figures:
    """Twelve assays with gaps, by scaffold."""
    path = DATA / "Tables/molecules/tox21.csv"
    return _command("--graphs", path, "--target=NR-*", "--target=SR-*", "--split=scaffold")[0]


def made_up(count: int) -> Figures:
    """Orders with 5,000 labels and two linked tables. A tenth of them share one product."""
    rng, sizes = np.random.default_rng(0), {"customer": count // 20, "product": 2000}
    orders, y = pd.DataFrame(rng.normal(size=(count, 3)), columns=list("abc")).round(3), 0
    with tempfile.TemporaryDirectory() as folder:
        for name, size in sizes.items():
            table = pd.DataFrame(rng.normal(size=(size, 3)), columns=list("def")).round(3)
            table.to_csv(f"{folder}/{name}s.csv", index_label=f"{name}_id")
            rows = rng.integers(size, size=count) * (name == "customer" or rng.random(count) > 0.1)
            orders[f"{name}_id"] = rows
            y += (np.tanh(table["d"].to_numpy()) + rng.normal(0, 0.3, size))[rows]
        y += orders["a"] * orders["b"] / 2 + rng.normal(0, 0.3, count)
        orders["y"] = pd.Series(y).where(rng.permutation(count) < 5000)
        orders.to_csv(f"{folder}/orders.csv", index_label="order_id")
        tables = (f"--table={folder}/{name}s.csv" for name in sizes)
        figures, predictions = _command("--nodes", f"{folder}/orders.csv", *tables, "--target=y")
    return figures | {"r2 of all rows": r2_score(y, predictions["prediction"])}


def main() -> None:
    cases: dict[str, list[tuple[Any, ...]]] = {
        "typed": [(typed, name, labels) for name in ("acm", "freebase") for labels in (20, 40, 60)],
        "multi-label": [(multi_label, name) for name in ("humloc", "pcg")],
        "tables": [(movies,), (races,)],
        "tox21": [(tox21,)],
        "million": [(made_up, 1_000_000)],
    }
    show_chosen(cases, __doc__)


if __name__ == "__main__":
    main()
