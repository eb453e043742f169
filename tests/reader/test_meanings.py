"""A value that means something else than it seems to is read so, or is asked about."""

import numpy as np
import pandas as pd
import pytest

import gnn_limits as gl
from tests.helpers.tables import edges_of, read_files


@pytest.fixture
def read(tmp_path):
    return lambda edges="0 1\n", **options: read_files(tmp_path, edges, **options)


def labelled(labels, **columns):
    return pd.DataFrame({"id": range(len(labels)), "y": labels} | columns).to_csv(index=False)


@pytest.mark.parametrize("word", ["unknown", "Unlabeled", "not available", "-1", "-999"])
def test_a_word_or_number_for_no_label_is_a_question(word, read):
    nodes = labelled(["0", "1", word] * 3)
    with pytest.raises(ValueError, match=f"line 4: '{word}' in y may be a class.*--missing={word}"):
        read(nodes=nodes, target="y")
    assert read(nodes=nodes, target="y", missing=word).y.tolist() == [0, 1, -1] * 3
    with_class = read(nodes=nodes, target="y", missing="")
    assert word in with_class.names.classes
    assert read(nodes=nodes, like=with_class).y.equal(with_class.y)  # the model has answered


@pytest.mark.parametrize(
    "labels", [["a", "b", "-1"], ["a", "b", "unknown", ""], ["0", "1", "-1", ""]]
)
def test_it_is_a_question_among_words_and_beside_empty_cells_too(labels, read):
    with pytest.raises(ValueError, match="may be a class or a missing label"):
        read(nodes=labelled(labels * 3), target="y")


@pytest.mark.parametrize(
    ("column", "cells"), [("standard_relation", "=>"), ("units", ["nM", "uM"])]
)
def test_bounds_and_units_are_found_whatever_the_target_is_called(column, cells, read):
    with pytest.raises(ValueError, match="does not hold one kind of measurement"):
        read(nodes=labelled([0.5, 1.5], **{column: list(cells)}), target="y")


def test_a_backslash_before_a_quote_stays_in_valid_csv(read):
    note = '{"k": "a \\"x\\", b"}'
    data = read(nodes=labelled([note, "plain"]), target="y")
    assert note in data.names.classes


@pytest.mark.parametrize("classes", [[-1, 1], [-2, -1, 0, 1]])
def test_signed_classes_are_classes(classes, read):
    assert read(nodes=labelled(classes * 3), target="y").names.classes == list(map(str, classes))


def test_a_databases_null_is_a_gap(read):
    data = read(nodes=labelled(["a", "b", r"\N"], size=[r"\N", "2", "4"]), target="y")
    assert (data.y.tolist(), data.x.tolist()) == ([0, 1, -1], [[3, 1], [2, 0], [4, 0]])


def pairs(first, second):
    ends = np.random.default_rng(0).integers(1, [first + 1, second + 1], size=(400, 2))
    return "".join(f"{a} {b}\n" for a, b in ends)


@pytest.mark.parametrize(
    ("top", "sizes", "ends"),
    [
        ("user_id item_id\n", (50, 50), "user_id,item_id"),
        ("users items\n", (50, 50), "users,items"),
        ("authorid paperid\n", (50, 45), "authorid,paperid"),
        ("student course\n", (60, 20), "student,course"),
        ("% bip unweighted\n% 400 50 50\n", (50, 50), "1,2"),
    ],
)
def test_two_kinds_of_node_that_both_count_from_1_are_not_merged(top, sizes, ends, read):
    with pytest.raises(ValueError, match=f"seems bipartite.*--ends {ends}"):
        read(top + pairs(*sizes))
    assert read(top + pairs(*sizes), ends=ends).num_nodes == max(sizes)


@pytest.mark.parametrize(
    ("top", "sizes"),
    [
        ("user_id friend_id\n", (50, 50)),
        ("from to\n", (60, 20)),
        ("", (60, 20)),
        ("employee_id manager_id\n", (60, 20)),
        ("citing cited\n", (60, 20)),
        ("product_id also_bought_id\n", (60, 20)),
    ],
)
def test_one_kind_of_node_is_no_question(top, sizes, read):
    assert read(top + pairs(*sizes)).num_nodes == max(sizes)


@pytest.mark.parametrize(
    "time",
    [
        "1082040961",
        "1082040961000",
        "2019",
        "20190513",
        "987654321",
        "2001.0",
        "202001",
        "1.6003e+09",
    ],
)
def test_times_are_not_taken_for_weights(time, read):
    edges = f"a b {time}\nb c {time}\n"
    with pytest.raises(ValueError, match="--weight none for times, or --weight 3"):
        read(edges)
    assert read(edges, weight="none").edge_weight is None
    assert read(edges, weight="3").edge_weight.tolist() == [float(time)] * 2


def test_a_bound_is_named_as_one_and_bins_stay_classes(read):
    with pytest.raises(ValueError, match="line 9: '>10000' in y is only a bound") as refusal:
        read(nodes=labelled([*range(10, 80, 10), *[">10000"] * 9]), target="y")
    assert "--task" not in str(refusal.value)
    assert read(nodes=labelled(["<=50", ">50"] * 2), target="y").names.classes == ["<=50", ">50"]


def test_a_column_of_relations_or_of_units_stops_a_regression_until_it_is_ignored():
    table = pd.DataFrame({"smiles": ["C", "CC", "CO"], "Standard Value": [1.5, 2, 3.5]})
    table["Standard Relation"], table["Standard Units"] = ["'='", "'>'", "'='"], ["nM", "nM", "uM"]
    with pytest.raises(ValueError, match=r"Standard Relation .* bounds.*Standard Units .* nM, uM"):
        gl.read_graphs(table, "Standard Value")
    told = gl.read_graphs(table, "Standard Value", ignore="Standard Relation,Standard Units")
    assert told.y.tolist() == [1.5, 2, 3.5]
    table.loc[1:, "Standard Value"] = np.nan  # only rows without a label differ
    assert gl.read_graphs(table, "Standard Value", task="regression").y[0] == 1.5


@pytest.mark.parametrize("as_file", [False, True])
def test_pandas_types_keep_their_meaning(as_file, tmp_path):
    nodes = pd.DataFrame({"id": range(4), "zip": pd.Categorical([75, 13, 75, 69])})
    nodes["y"], nodes["stay"] = pd.Categorical([10, 20, 30, 40]), pd.to_timedelta(range(4), "min")
    if as_file:
        nodes.to_parquet(nodes := tmp_path / "nodes.parquet")
    data = gl.read_graph(nodes, np.eye(4), "y", raw_features=True)
    assert data.names.features == ["zip=13", "zip=69", "zip=75", "stay"]
    assert (data.x[:, -1].tolist(), len(data.names.classes)) == ([0, 60, 120, 180], 4)


def test_an_interval_is_a_category(read):
    nodes = pd.DataFrame({"id": range(4), "age": pd.cut([5, 30, 40, 6], [0, 18, 65])})
    for data in (gl.read_graph(nodes, np.eye(4)), read(nodes=nodes.to_csv(index=False))):
        assert data.names.features == ["age=(0, 18]", "age=(18, 65]"]


@pytest.mark.parametrize("index", [range(3), [2, 0, 1]])
def test_a_frame_with_numbered_columns_has_its_ids_in_the_index(index):
    x, edges = np.array([[5.5, 1], [6.5, 2], [7.5, 4]]), pd.DataFrame({"from": [0], "to": [2]})
    data = gl.read_graph(pd.DataFrame(x, index), edges, raw_features=True, directed=True)
    assert (data.names.nodes.tolist(), data.x.tolist()) == (list(map(str, index)), x.tolist())
    assert edges_of(data) == [("0", "2")]
    with_ids = pd.DataFrame([[2, 0.5], [0, 1.5]])  # as read_csv(header=None) gives it
    assert gl.read_graph(with_ids, edges).names.nodes.tolist() == ["2", "0"]


def atoms(graphs):
    return [sorted(graph.x.tolist()) for graph in graphs.to_data_list()]


@pytest.mark.parametrize(
    ("parent", "written"),
    [
        ("NCc1ccco1", "NCc1ccco1.OC(=O)CC(O)(CC(=O)O)C(=O)O"),  # the citrate is the larger
        ("NCc1ccco1", r"[NH3+]Cc1ccco1.[NH3+]Cc1ccco1.[O-]C(=O)/C=C\C(=O)[O-].O"),
        ("OC(=O)CCc1ccccc1", "[Na+].[O-]C(=O)CCc1ccccc1"),
        ("OC(=O)c1ccccc1", "[Na+].[O-]C(=O)c1ccccc1.ClCCl"),  # itself a common counter-ion
        ("CCO", "[2H]C([2H])([2H])CO"),
    ],
)
def test_a_salt_is_its_parent_and_no_hydrogen_is_a_node(parent, written):
    graphs = gl.read_graphs(pd.DataFrame({"smiles": [parent, written]}))
    assert atoms(graphs)[0] == atoms(graphs)[1]
    assert ("read as their neutral parent: 1" in graphs.summary) == ("." in written)


def test_what_has_no_one_parent_stays_whole():
    graphs = gl.read_graphs(pd.DataFrame({"smiles": ["[Na+].[Cl-]", "CCCN.CCCS", "[H][H]"]}))
    assert list(map(len, atoms(graphs))) == [2, 8, 2]
    assert "read whole: 2" in graphs.summary
