"""Dates, lists and free text in a table's cells."""

import numpy as np
import pandas as pd
import pytest
import torch

import gnn_limits as gl

DAYS = pd.Series(pd.Timestamp("2019-01-01") + pd.to_timedelta(np.arange(40) * 37, "D"))
EDGES = pd.DataFrame({"source": [0], "target": [1]})


def read(cells, **options):
    nodes = pd.DataFrame({"id": range(len(cells)), "cells": cells, "y": np.arange(len(cells)) / 7})
    return gl.read_graph(nodes, EDGES, "y", **options)


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%Y/%m/%d %H:%M", "%d %b %Y", "%B %d, %Y", ""],
)
def test_dates_in_any_form_are_the_same_number(form):
    found = read(DAYS.dt.strftime(form) if form else DAYS)
    torch.testing.assert_close(found.x, read(np.arange(40.0) * 37 + 0.5).x)


def test_time_zones_months_and_gaps():
    cells = ["2020-01-01T02:00+02:00", "2020-01-01T00:00Z", "2020-02", "", "0000-00-00"]
    data = read(cells)
    assert data.names.features == ["cells", "cells is missing"]
    days = data.names.columns[0].decode(data.x.numpy()) - 18262
    np.testing.assert_allclose(days, [0, 0, 31, np.nan, np.nan], atol=1e-3)


def test_unclear_and_wrong_dates_are_named_and_a_model_settles_the_order():
    with pytest.raises(ValueError, match="may begin with the day or with the month"):
        read(["01/02/2020", "03/04/2020"])
    with pytest.raises(ValueError, match="row 2: '2020-02-30' in cells is no date"):
        read(["2020-01-01", "2020-02-30", "2020-03-01"])
    first = read(["25/01/2020", "03/04/2020"])
    assert read(["03/04/2020", "01/01/2020"], like=first).x[0] == first.x[1]


@pytest.mark.parametrize(
    "written", ["|".join, "; ".join, ", ".join, str, list, lambda items: "|".join(items).upper()]
)
def test_a_list_is_a_flag_for_each_item(written):
    lists = [["action", "drama"], ["drama"], ["action", "sci-fi", "drama"], ["sci-fi", "action"]]
    data = read([written(items) for items in lists] + [None])
    assert data.names.features == [f"cells has {item}" for item in ("action", "drama", "sci-fi")]
    assert data.x.tolist() == [[1, 1, 0], [0, 1, 0], [1, 1, 1], [1, 0, 1], [0, 0, 0]]


def test_places_and_names_are_neither_lists_nor_text():
    assert read(["Paris, France", "Lyon, France"] * 3).num_features == 2
    names = [f"{first} {last}" for first in ("Ann", "Bo", "Cy") for last in ("Lee", "Ng", "Orr")]
    assert "mostly distinct text: cells" in read(names).summary


def test_free_text_is_learnt_from_beside_a_category_and_a_later_table_follows():
    rng = np.random.default_rng(0)
    filler = [[f"word{chr(97 + k % 26)}{k}" for k in rng.integers(200, size=5)] for _ in range(150)]
    is_good, office = rng.integers(2, size=(2, 150))
    text = [
        " ".join([*own, ("awful", "Great!")[k]]) for own, k in zip(filler, is_good, strict=True)
    ]
    nodes = pd.DataFrame({"id": range(150), "text": text, "office": np.array(["a", "b"])[office]})
    nodes["y"] = is_good + office + rng.normal(0, 0.1, 150)
    data = gl.read_graph(nodes, EDGES, "y")
    gp = gl.NodeGP().fit(data)
    assert gp.predict(data.test_mask).scores(data.y[data.test_mask])["r2"] > 0.85
    alone, like = (gl.read_graph(nodes[:30], EDGES, "y", like=own) for own in (None, gp))
    torch.testing.assert_close(
        gp.predict(data=alone).mean, gp.predict(data=like).mean, atol=1e-5, rtol=0
    )


def test_what_only_looks_like_dates_and_years_of_two_digits():
    assert read(["2008-09", "2009-10"] * 2).names.features == ["cells=2008-09", "cells=2009-10"]
    assert "categorical" in read(["10.15.17", "10.14.06"] * 2).summary
    assert read(["25/12/70", "25/12/05", "9999-12-31"]).x.tolist() == [[-1, 0], [1, 0], [0, 1]]
    with pytest.raises(ValueError, match="may be in 1960 or in 2060"):
        read(["25/12/60", "25/12/95"])


def test_a_list_of_numbers_is_no_vector_if_its_length_varies():
    assert read(["3|5", "5", "3", "5|3|7"]).x.tolist() == [
        [1, 1, 0],
        [0, 1, 0],
        [1, 0, 0],
        [1, 1, 1],
    ]
