"""Files are read as the specification of their format has it."""

import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

import gnn_limits as gl
from gnn_limits.reader.formats import delimited
from tests.helpers.tables import edges_of, read_files


@pytest.fixture
def read(tmp_path):
    return lambda edges, **options: read_files(tmp_path, edges, **options)


@pytest.mark.parametrize("group", ["", 'yfiles.foldertype="group"'])
def test_graphml_keeps_nested_graphs_with_their_own_direction(group, read):
    data = read(
        f'<graphml><graph edgedefault="directed"><node id="a"/><node id="g" {group}>'
        '<graph edgedefault="undirected"><node id="b"/><node id="h"><graph edgedefault="directed">'
        '<node id="c"/><node id="d"/><edge source="c" target="d"/></graph></node>'
        '<edge source="b" target="c"/></graph></node><edge source="a" target="b"/>'
        "</graph></graphml>"
    )
    assert sorted(data.names.nodes) == list("abcdgh")
    assert edges_of(data) == [("a", "b"), ("b", "c"), ("c", "b"), ("c", "d")]


@pytest.mark.parametrize("domain", ['for="all"', ""])
def test_a_graphml_key_for_all_gives_its_default_to_nodes_and_edges(domain, read):
    data = read(
        f'<graphml><key id="w" {domain} attr.name="weight" attr.type="double"><default>7</default>'
        '</key><graph edgedefault="directed"><node id="a"><data key="w">2</data></node>'
        '<node id="b"/><edge source="a" target="b"/>'
        '<edge source="b" target="a"><data key="w">3</data></edge></graph></graphml>'
    )
    assert (data.x.tolist(), data.edge_weight.tolist()) == ([[2], [7]], [7, 3])


def test_a_gexf_attribute_called_label_is_not_the_display_label(read):
    node = '<node id="{0}" label="Name {0}"><attvalues><attvalue for="0" value="{1}"/></attvalues>'
    nodes = "".join(node.format(*pair) + "</node>" for pair in enumerate(["oak", "elm"]))
    data = read(
        '<gexf xmlns="http://gexf.net/1.3"><graph><attributes class="node"><attribute id="0" '
        f'title="label" type="string"/></attributes><nodes>{nodes}<node id="2" label="Cy"/></nodes>'
        "</graph></gexf>",
        target="label",
    )
    assert (data.names.classes, data.y.tolist()) == (["elm", "oak"], [1, 0, -1])


@pytest.mark.parametrize(
    "text",
    [
        'graph [ directed 1 node [ id 1 label "a" ] node [ id 2 label "b" ] '
        "edge [ source 2 target 1 ] ]",
        '*Vertices 2\n1 "a"\n2 "b"\n*Arcs\n2 1\n',
    ],
)
def test_a_node_table_may_go_by_a_files_numbers_or_by_its_labels(text, read):
    assert edges_of(read(text, nodes="id,size\n2,0.5\n1,1.5\n")) == [("2", "1")]
    assert edges_of(read(text, nodes="id,size\nb,0.5\na,1.5\n")) == [("b", "a")]
    assert read(text).names.features == []


def test_matrix_market_may_have_fortrans_exponents(read):
    text = "%%MatrixMarket matrix coordinate real general\n3 3 2\n1 2 2.5D+01\n2 3 5d-1\n"
    assert read(text).edge_weight.tolist() == [25, 0.5]


def test_an_npz_uses_or_names_what_it_says_of_its_edges(read):
    def stored(**arrays):
        np.savez(buffer := io.BytesIO(), edge_index=[[0, 1, 2], [1, 2, 0]], **arrays)
        return buffer.getvalue()

    assert read(stored(edge_attr=[0.5, 2, 3])).edge_weight.tolist() == [0.5, 2, 3]
    with pytest.warns(UserWarning, match="edge_attr and edge_type cannot be used"):
        assert read(stored(edge_attr=np.eye(3), edge_type=[0, 1, 1])).edge_weight is None


@pytest.mark.parametrize(("stated", "count"), [({}, 1), ({"directed": False}, 2)])
def test_node_link_json_is_directed_unless_it_says_otherwise(stated, count, read):
    graph = {"nodes": [{"id": "b"}, {"id": "a"}], "links": [{"source": "a", "target": "b"}]}
    assert edges_of(read(json.dumps(graph | stated))) == [("a", "b"), ("b", "a")][:count]


def workbook(rows, *merged):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def test_a_merged_cell_has_its_value_in_every_row_and_a_merged_title_is_a_title(read):
    rows = [["Crews"], ["id", "crew", "age"], ["a", "north", 1], ["b", None, 2], ["c", "south", 4]]
    data = read("a b\n", nodes=workbook(rows, "A1:C1", "B3:B4"), target="crew")
    assert (data.y.tolist(), data.x.flatten().tolist()) == ([0, 0, 1], [1, 2, 4])


@pytest.mark.parametrize("error", ["#REF!", "#NAME?"])
def test_a_spreadsheets_error_is_no_class_and_no_category(error, read):
    rows = [["id", "crew"], ["a", "north"], ["b", "south"], ["c", error], ["d", "north"]]
    for nodes in (workbook(rows), "\n".join(map(",".join, rows))):
        for options in ({"target": "crew"}, {}):
            with pytest.raises(ValueError, match=r"(row|line) 4: '#.*is a spreadsheet's error"):
                read("a b\n", nodes=nodes, **options)
        assert read("a b\n", nodes=nodes, target="crew", missing=error).y.tolist() == [0, 1, -1, 0]
        assert read("a b\n", nodes=nodes, ignore="crew").num_nodes == 4


@pytest.mark.parametrize("sign", [",", " ", "\t"])
def test_rs_escaped_quotes_and_a_path_that_ends_in_a_backslash(sign, read):
    text = '"from"|"to"\n"the \\"big\\" one"|"6\\""\n'.replace("|", sign)
    assert edges_of(read(text)) == [('the "big" one', '6"')]
    text = '"from"|"to"\n"C:\\"|"D:\\"\n'.replace("|", sign)
    assert edges_of(read(text)) == [("C:\\", "D:\\")]


def test_too_many_columns_are_refused_before_any_is_cut(read, monkeypatch):
    monkeypatch.setattr(delimited, "_Text", None)
    with pytest.raises(ValueError, match="100,001 columns, and the limit is 100,000"):
        read("a b\n", nodes="A title\n" + ("1," * 100_000 + "1\n") * 3)
    with pytest.raises(ValueError, match="100,001 columns"):
        gl.read_graph(pd.DataFrame(np.zeros((2, 100_001))), np.eye(2))
