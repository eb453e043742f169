"""The example files, saved in the ways that people save them, give the graph of the clean ones."""

import gzip
import io
import json
import zipfile

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

import gnn_limits as gl
from tests.helpers.tables import FILES, frame


def meaning(data):
    """All that a graph says, in terms that do not depend on the order of its rows or columns."""
    ids, names = data.names.nodes, [name.casefold() for name in data.names.features]
    nodes = {
        ids[i]: (
            dict(zip(names, data.x[i].double().round(decimals=5).tolist(), strict=True)),
            data.names.classes[data.y[i]] if data.y[i] >= 0 else None,
            [bool(data[f"{part}_mask"][i]) for part in ("train", "val", "test")],
        )
        for i in range(len(ids))
    }
    edges = zip(*ids[data.edge_index.numpy()], data.edge_weight.tolist(), strict=True)
    return nodes, sorted(edges)


@pytest.fixture(scope="module")
def clean():
    return meaning(gl.read_graph(**FILES, target="team"))


def text(table, **options):
    return table.to_csv(**{"index": False} | options)


def header(change):
    return lambda table: text(table.rename(columns=change))


def zipped(contents):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("table.csv", contents)
    return buffer.getvalue()


def workbook(table, path):
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"Notes": ["Exported on Monday"]}).to_excel(book, sheet_name="About")
        table.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)


FORMS = {
    "tabs": lambda t: text(t, sep="\t"),
    "pipes": lambda t: text(t, sep="|"),
    "semicolons": lambda t: text(t, sep=";"),
    "decimal commas": lambda t: text(t, sep=";", decimal=","),
    "quoted decimal commas": lambda t: text(t, decimal=","),
    "all quoted, with spaces": lambda t: text(t, quoting=1).replace('","', '", "'),
    "spaces after commas": lambda t: text(t).replace(",", ", "),
    "byte-order mark": lambda t: text(t).encode("utf-8-sig"),
    "UTF-16": lambda t: text(t, sep="\t").encode("utf-16"),
    "UTF-16 without a mark": lambda t: text(t).encode("utf-16-be"),
    "Windows-1252": lambda t: text(t).encode("cp1252"),
    "CRLF": lambda t: text(t, lineterminator="\r\n"),
    "CR": lambda t: text(t, lineterminator="\r"),
    "no last newline": lambda t: text(t).rstrip(),
    "upper-case header": header(str.upper),
    "padded header": header(lambda name: f" {name.title()}  "),
    "empty rows": lambda t: (
        "\n" + text(t).replace("\n", "\n\n , \n" + "," * (t.shape[1] - 1) + "\n", 9)
    ),
    "title": lambda t: "Staff survey, spring\n\n" + text(t),
    "padded title": lambda t: "Staff survey" + ";" * (t.shape[1] - 1) + "\n" + text(t, sep=";"),
    "sep line": lambda t: "sep=;\n" + text(t, sep=";"),
    "comments": lambda t: "# from the survey\n" + text(t) + "# end\n",
    "separator after each row": lambda t: text(t).replace("\n", ",\n"),
    "separator after data rows": lambda t: text(t).replace("\n", ",\n").replace(",\n", "\n", 1),
    "row numbers": lambda t: text(t, index=True),
    "shuffled rows": lambda t: text(t.sample(frac=1, random_state=0)),
    "reversed columns": lambda t: text(t[t.columns[::-1]]),
    "R's write.table": lambda t: text(t.set_axis(range(1, len(t) + 1)), sep="\t", index=True)[1:],
    "zip": lambda t: zipped(text(t)),
    "gzip": lambda t: gzip.compress(text(t).encode()),
    "Parquet": lambda t: t.to_parquet(),
    "Parquet with an index": lambda t: t.set_index(t.columns[0]).to_parquet(),
}
NODE_FORMS = {
    "grouped digits": lambda t: text(t.assign(salary=t.salary.map("{:,}".format))),
    "points between groups": lambda t: text(
        t.assign(salary=t.salary.map("{:,}".format).str.replace(",", ".")), sep=";", decimal=","
    ),
    "trimmed tabs": lambda t: text(t, sep="\t").replace("\t\n", "\n"),
    "row numbers before other ids": lambda t: text(t.rename(columns={"id": "who"}), index=True),
    "currency": lambda t: text(t.assign(salary=t.salary.map("{} €".format))),
    "NA for gaps": lambda t: text(t.assign(years=t.years.astype(object).fillna("NA"))),
    "NaN for no label": lambda t: text(t, na_rep="NaN"),
    "another spelling": lambda t: text(t).replace("Lyon", "LYON", 1),
    "a column of notes": lambda t: text(t.assign(note=[f'a "b",\n{i}' for i in range(len(t))])),
}
EDGE_FORMS = {
    "no header": lambda t: text(t, header=False),
    "SNAP": lambda t: "# Graph\n# FromNodeId\tToNodeId\n" + text(t, header=False, sep="\t"),
    "aligned": lambda t: "% sym weighted\n" + t.to_string(index=False, header=False),
    "NetworkX": lambda t: "\n".join(
        nx.generate_edgelist(nx.from_pandas_edgelist(t, edge_attr=True))
    ),
    "tabs and spaces": lambda t: "".join(f"{a}\t{b} {w}\n" for a, b, w in t.to_numpy()),
    "spaces and decimal commas": lambda t: text(t, header=False, sep=" ", decimal=","),
    "edge ids": lambda t: text(
        t.set_axis(["a", "b", "weight"], axis=1), index=True, index_label="edge_id"
    ),
    "other names": header({"source": "colleague", "target": "knows"}),
    "no header, a title": lambda t: "Who works with whom\n" + text(t, header=False, sep=" "),
    "both directions": lambda t: text(t) + text(t[["target", "source", "weight"]], header=False),
}
CASES = [("nodes", form) for form in FORMS | NODE_FORMS]
CASES += [("edges", form) for form in FORMS | EDGE_FORMS]


@pytest.mark.parametrize(("name", "form"), CASES)
def test_each_form_reads_as_the_clean_file(name, form, clean, tmp_path):
    contents = (FORMS | NODE_FORMS | EDGE_FORMS)[form](frame(name))
    (path := tmp_path / name).write_bytes(
        contents if type(contents) is bytes else contents.encode()
    )
    assert meaning(gl.read_graph(**FILES | {name: path}, target="team")) == clean


def test_the_clean_files_read_as_they_stand(clean):
    nodes, edges = clean
    table = frame("nodes").set_index("id")
    assert [label for _, label, _ in nodes.values()] == table.team.replace({np.nan: None}).tolist()
    features = pd.DataFrame([features for features, *_ in nodes.values()], table.index)
    expected = ((table.years - table.years.mean()) / table.years.std(ddof=0)).fillna(0)
    assert features.years.tolist() == pytest.approx(expected.tolist(), abs=1e-4)
    assert features["years is missing"].tolist() == table.years.isna().tolist()
    assert features["office=zürich"].tolist() == (table.office == "Zürich").tolist()
    listed = frame("edges").itertuples(index=False)
    assert edges == sorted(edge for a, b, w in listed for edge in [(a, b, w), (b, a, w)])


@pytest.mark.parametrize("name", FILES)
def test_workbooks(name, clean, tmp_path):
    workbook(frame(name), path := tmp_path / "book.xlsx")
    for source in (path, f"{path}::Data"):
        assert meaning(gl.read_graph(**FILES | {name: source}, target="team")) == clean


@pytest.fixture
def network():
    graph = nx.from_pandas_edgelist(frame("edges"), edge_attr="weight")
    for node, row in frame("nodes").set_index("id").iterrows():
        graph.add_node(node, **row.dropna().to_dict())
    return graph


def test_networkx_graphml_and_data_frames(network, clean, tmp_path):
    nx.write_graphml(network, path := tmp_path / "graph.graphml")
    for nodes, edges in [(None, network), (None, path), (FILES["nodes"], path)]:
        assert meaning(gl.read_graph(nodes, edges, "team", directed=True)) == clean
    assert meaning(gl.read_graph(frame("nodes"), frame("edges"), "team")) == clean


@pytest.mark.parametrize("kind", ["mtx", "npz", "edge_index", "object"])
def test_matrices(kind, network, clean, tmp_path):
    edges = matrix = nx.to_scipy_sparse_array(network, frame("nodes").id, format="coo")
    if kind == "mtx":
        scipy.io.mmwrite(edges := tmp_path / "a.mtx", matrix, symmetry="symmetric")
    elif kind == "npz":
        sp.save_npz(edges := tmp_path / "a.npz", matrix.tocsr())
    elif kind == "edge_index":
        np.savez(edges := tmp_path / "a.npz", edge_index=matrix.coords, edge_weight=matrix.data)
    assert meaning(gl.read_graph(FILES["nodes"], edges, "team")) == clean


def test_ids_that_count_name_the_rows_of_a_matrix():
    nodes, matrix = pd.DataFrame({"id": [3, 1, 2]}), sp.csr_array(([1], ([0], [2])), (3, 3))
    data = gl.read_graph(nodes, matrix, features=np.array([[1], [2], [3]]), directed=True)
    assert data.names.nodes[data.edge_index.flatten().numpy()].tolist() == ["1", "3"]
    assert data.x.flatten().tolist() == [3, 1, 2]


def test_a_pyg_graph_keeps_its_features_direction_and_labels():
    given = Data(
        torch.randn(5, 2), torch.tensor([[0, 3], [1, 2]]), y=torch.tensor([0, 1, -1, 1, 0])
    )
    data = gl.read_graph(edges=given, directed=True)
    assert all(torch.equal(data[key], given[key]) for key in ("x", "edge_index", "y"))
    assert (data.train_mask | data.val_mask | data.test_mask).tolist() == (given.y >= 0).tolist()


def test_feature_lists_and_no_features(tmp_path):
    (path := tmp_path / "x.json").write_text(json.dumps({"b": [2, 0, 2], "NA": []}))
    nodes, edges = pd.DataFrame({"id": ["NA", "b", "c"]}), sp.eye_array(3)
    data = gl.read_graph(nodes, edges, features=path)
    assert data.x.tolist() == [[0, 0, 0], [1, 0, 1], [0, 0, 0]]
    assert "no features for 1 nodes" in data.summary
    assert torch.equal(gl.read_graph(nodes, edges).x, torch.eye(3))


IDS = st.sampled_from(
    ["007", "7", "7.0", "NA", "null", "1e3", "#tag", "%", "a b", "x,y", 'q"', "中", "-5"]
)


@given(st.lists(IDS, min_size=3, unique=True), st.sampled_from(",;\t"), st.booleans())
def test_any_ids_are_kept_exactly(tmp_path_factory, ids, separator, with_header):
    folder = tmp_path_factory.mktemp("ids")
    pd.DataFrame({"id": ids, "y": range(len(ids))}).to_csv(folder / "n", sep=separator, index=False)
    path = pd.DataFrame({"source": ids[:-1], "target": ids[1:]})
    path.to_csv(folder / "e", sep=separator, index=False, header=with_header)
    data = gl.read_graph(folder / "n", folder / "e", "y", directed=True)
    assert data.names.nodes.tolist() == ids
    assert data.edge_index.tolist() == [list(range(len(ids) - 1)), list(range(1, len(ids)))]


def test_a_row_of_many_thousand_characters(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(3, 300))).map("{:.500f}".format)
    table.add_prefix("x").to_csv(tmp_path / "n", index_label="id")
    assert gl.read_graph(tmp_path / "n", sp.eye_array(3)).x.shape == (3, 300)
