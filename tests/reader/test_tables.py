"""Linked tables: their keys, their references and their shared values."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import torch

import gnn_limits as gl
from tests.helpers.shop import FOLDER, frames, read


def links(data):
    kinds, references = data.names.linkage.types, data.names.linkage.references
    return [(kinds[own.source].name, *own.columns, kinds[own.target].name) for own in references]


def assert_same_graph(one, other):
    for name in ("x", "edge_index", "edge_type", "y", "test_mask"):
        torch.testing.assert_close(one[name], other[name], equal_nan=True)


def test_each_row_hears_the_row_that_it_names():
    tables = frames()
    tables["customers"] = tables["customers"][::-1].reset_index(drop=True)
    data = read(tables)
    assert links(data) == [
        ("orders", "customer_id", "customers"),
        ("orders", "product_id", "products"),
        ("products", "brand", "products.brand"),
    ]
    senders, receivers = data.edge_index[:, data.edge_type == 0].numpy()
    heard = tables["customers"]["customer_id"].to_numpy()[senders - 500]
    assert list(heard) == list(tables["orders"]["customer_id"][receivers])
    assert (len(data.y), data.num_nodes) == (500, 500 + 40 + 60 + 24)


def test_files_other_names_and_a_database_give_the_same_graph(tmp_path):
    expected = read(tables := frames())
    files = [FOLDER / f"{name}.csv" for name in tables]
    assert_same_graph(gl.read_tables(files[0], files[1:], "rating"), expected)
    bare = tables | {"customers": tables["customers"].rename(columns={"customer_id": "id"})}
    assert_same_graph(read(bare), expected)
    people = tables["customers"][["age", "customer_id", "joined"]]
    renamed = {"orders": tables["orders"], "people": people, "products": tables["products"]}
    assert_same_graph(read(renamed), expected)

    tables["orders"] = tables["orders"].rename(columns={"customer_id": "buyer"})
    with pytest.raises(ValueError, match="No column links customers to orders"):
        read(tables)
    assert_same_graph(read(tables, join="orders.buyer=customers"), expected)
    with closing(sqlite3.connect(path := tmp_path / "a shop.db")) as database:
        database.executescript("""
            CREATE TABLE customers (customer_id TEXT PRIMARY KEY, age, joined);
            CREATE TABLE products (product_id TEXT PRIMARY KEY, brand, price, tags, description);
            CREATE TABLE unrelated (rank);
            CREATE TABLE orders (order_id INTEGER PRIMARY KEY, date, buyer REFERENCES customers,
                product_id REFERENCES products (product_id), delivery_days, rating);""")
        for name, table in tables.items():
            table.to_sql(name, database, if_exists="append", index=False)
    assert_same_graph(gl.read_tables(path, target="rating"), expected)
    with pytest.raises(ValueError, match="holds the tables: customers, products"):
        gl.read_tables(path, target="misspelt")


def test_lost_references_are_counted_and_a_repeated_key_is_refused():
    tables = frames()
    tables["orders"].loc[:2, "customer_id"] = ["nobody", "nobody", None]
    data = read(tables)
    assert "references to no row: 2 (nobody)" in data.summary
    assert (data.edge_type == 0).sum() == 497
    tables["products"].loc[5, "product_id"] = "p0"
    with pytest.raises(ValueError, match="row 6: 'p0' in product_id repeats the id of row 1"):
        read(tables)


def test_keys_that_pandas_made_floats_and_a_table_without_a_key():
    people = pd.DataFrame({"person_id": [1, 2, 3], "y": [0.5, 1.5, 4.5]})
    visits = pd.DataFrame({"person_id": ["1.0", "1.0", "3.0", ""], "cost": [1.5, 2, 3, 4]})
    data = gl.read_tables("people", {"people": people, "visits": visits}, "y")
    assert links(data) == [("visits", "person_id", "people")]
    assert data.edge_index[:, data.edge_type == 1].tolist() == [[3, 4, 5], [0, 0, 2]]


def test_names_that_repeat_become_nodes_and_numbered_columns_share_them():
    names = np.array([f"Actor {chr(65 + k % 26)}{chr(97 + k // 26)}" for k in range(30)])
    films = pd.DataFrame(
        {"actor_1": names[np.arange(60) % 30], "actor_2": names[np.arange(60) // 2]}
    )
    films = films.assign(
        studioId=np.arange(60) % 4, colour=["red", "grey"] * 30, y=np.arange(60) / 7
    )
    data = gl.read_tables(films, target="y")
    assert links(data) == [
        ("rows", "actor_1", "actor_2", "actor"),
        ("rows", "studioId", "studioId"),
    ]
    assert data.names.features == ["colour=grey", "colour=red"]
    assert data.num_nodes == 60 + 30 + 4


def test_a_column_that_gives_the_target_away_is_named_first():
    tables = frames()
    orders = tables["orders"]
    orders["rank"] = (-orders["rating"]).rank().where(orders.index % 3 > 0)
    assert read(tables).summary.startswith("rank gives rating away")
    chosen = read(tables, columns="delivery_days,products.price")
    assert chosen.summary.startswith("Table orders")
    assert chosen.names.features == ["delivery_days", "age", "joined", "price"]
    orders["rank"] = orders["rank"].astype(object).fillna("retired")
    with pytest.raises(ValueError, match=r"^rank gives rating away.*'retired' in rank"):
        read(tables)


def test_the_times_may_be_another_tables_and_the_split_a_time():
    tables = frames()
    data = read(tables, time="customers.joined", split="2022-06-01")
    joined = tables["orders"].merge(tables["customers"], how="left")["joined"]
    assert (
        data.test_mask.tolist()
        == ((joined >= "2022-06-01") & tables["orders"]["rating"].notna()).tolist()
    )
    assert data.split_time[data.train_mask].max() < data.split_time[data.val_mask].min()
    tables["orders"].loc[3, "date"] = None
    with pytest.raises(ValueError, match="row 4: '' in date is no time"):
        read(tables, time="date")


def test_several_targets_by_pattern_with_gaps_and_with_texts():
    tables = frames(100)
    orders = tables["orders"]
    orders["is_late"] = (orders["delivery_days"] > 4).map({True: "yes", False: "no"})
    orders["is_bad"] = (orders["rating"] < 6).astype(int).where(orders.index > 9)
    data = read(tables, ["is_*", "rating"])
    assert data.names.outputs == ["is_late=yes", "is_bad", "rating"]
    expected = [orders["delivery_days"] > 4, orders["is_bad"], orders["rating"]]
    np.testing.assert_array_equal(data.y, np.column_stack(expected))
    later = read(
        tables
        | {
            "orders": orders[orders["is_late"] == "yes"]
            .drop(columns="is_bad")
            .reset_index(drop=True)
        },
        None,
        like=data,
    )
    assert (later.y[:, 0] == 1).all()
    assert later.y[:, 1].isnan().all()
    with pytest.raises(ValueError, match="Predict it on its own"):
        read({"orders": orders}, "rating,customer_id")


def test_the_target_is_never_a_link():
    tables = frames(100)
    with pytest.raises(ValueError, match="The target is never a link"):
        read(tables, "customer_id")


@pytest.mark.parametrize("first", [[1.5, 2.25, 7.0], ["2020-01-01"] * 3])
def test_a_child_tables_first_column_is_no_key_unless_it_is_one(first):
    users = pd.DataFrame({"id": [1, 2, 3], "own": [9, 9, 8], "y": [0.5, 1.5, 4.5]})
    payments = pd.DataFrame({"own": first, "user_id": [1, 1, 3]})
    profiles = pd.DataFrame({"user_id": [3, 2, 1], "age": [20, 30, 45]})
    tables = {"users": users, "payments": payments, "profiles": profiles}
    data = gl.read_tables("users", tables, "y")
    assert [kind.key for kind in data.names.linkage.types] == ["id", "", "user_id"]
    assert links(data) == [("payments", "user_id", "users"), ("profiles", "user_id", "users")]


def test_two_keys_of_one_name_are_no_link_where_the_tables_have_one():
    kinds = pd.DataFrame({"code": ["a", "b"], "size": [1, 2]})
    items = pd.DataFrame({"code": ["a", "x", "y"], "kind": ["b", "a", "b"], "y": [0.5, 1.5, 2]})
    data = gl.read_tables(items, {"kinds": kinds}, "y", join="kind=kinds")
    assert links(data) == [("rows", "kind", "kinds")]


def test_a_row_of_sums_is_no_label():
    table = pd.DataFrame({"shop": ["a", "b", "Total"], "sales": [1.5, 2.0, 3.5]})
    with pytest.raises(ValueError, match="row 3: 'Total' in shop looks like a row of sums"):
        gl.read_tables(table, target="sales")
