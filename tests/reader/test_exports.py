"""One small graph, as graph programs export it. Each form gives that graph, or names the cause."""

import gzip
import io
import json
import pickle
import zipfile
from functools import partial

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnn_limits as gl
from tests.helpers.commands import run_cli
from tests.helpers.tables import edges_of, read_files

PAIRS = [(0, 1), (1, 2), (2, 3), (3, 1), (4, 2), (3, 4), (5, 4)]
NAMES = ["ann", "bo", "cy", "dee", "eli", "flo"]
NAMED = [(NAMES[a], NAMES[b]) for a, b in PAIRS]
NUMBERED = [(str(a), str(b)) for a, b in PAIRS]


@pytest.fixture
def read(tmp_path):
    return partial(read_files, tmp_path)


def lines(header, row, pairs=NAMED):
    return header + "".join(row.format(a=a, b=b, i=i) + "\n" for i, (a, b) in enumerate(pairs))


def node_table(pairs):
    return "id\n" + "\n".join(sorted({node for pair in pairs for node in pair}))


def archive(**files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as zipped:
        for name, contents in files.items():
            zipped.writestr(name, contents)
    return buffer.getvalue()


def arrays(**named):
    np.savez(buffer := io.BytesIO(), **named)
    return buffer.getvalue()


EDGE_LISTS = {
    "DGL": ("graph_id,src_id,dst_id,feat\n", '0,{a},{b},"0.5,{i}"', NUMBERED),
    "Neo4j": (":TYPE,:START_ID(Person),since:int,:END_ID(Person)\n", "KNOWS,{a},2,{b}", NUMBERED),
    "Gephi": ("Id,Target,Source,Type,Label\n", "{i},{b},{a},Directed,", NUMBERED),
    "Cytoscape": (
        "SUID,interaction,name,shared name\n",
        "9{i},pp,{a} (pp) {b},{a} (pp) {b}",
        NAMED,
    ),
    "STRING links": ("protein1 protein2 combined_score\n", "{a} {b} 40{i}", NAMED),
    "STRING export": ("#node1\tnode2\tnode1_string_id\tscore\n", "{a}\t{b}\t9606.{a}\t0.4", NAMED),
    "R": ('"V1" "V2"\n', '"1{i}" "{a}" "{b}"', NAMED),
    "a commented header": ("# Friends\n# time dst src\n", "17{i} {b} {a}", NUMBERED),
    "a kind between the ends": ("", "{a}\tknows\t{b}", NAMED),
    "a kind before the ends": ("kind,who,whom\n", "friend,{a},{b}", NAMED),
    "a year before the ends": ("year,who,whom\n", "1,{a},{b}", NUMBERED),
    "words above numbers": ("who whom since\n", "{a} {b} 201{i}", NAMED),
    "Network Repository's zip": ("% unweighted\n", "{a},{b}", NUMBERED),
}


@pytest.mark.parametrize("form", EDGE_LISTS)
def test_the_ends_are_found_with_and_without_a_node_table(form, read):
    header, row, pairs = EDGE_LISTS[form]
    text = lines(header, row, pairs)
    if form == "R":
        text = header + "".join(f'"{i}" "{a}" "{b}"\n' for i, (a, b) in enumerate(pairs, 1))
    contents = archive(**{"g.edges": text, "readme.html": "<p>"}) if "zip" in form else text
    for nodes in (None, node_table(pairs)):
        data = read(contents, nodes)
        assert (edges_of(data), data.num_nodes, data.edge_weight) == (sorted(pairs), 6, None)


@pytest.mark.parametrize(
    ("header", "row", "question", "answer"),
    [
        ("part,who,whom\n", "1,{a},{b}", "--ends", {"ends": "who,whom"}),
        ("", "0 {a} {b}", "--ends", {"ends": "2,3"}),
        ("", "{a} 1 {b}", "--ends", {"ends": (1, 3)}),
        ("", "100{i} {a} {b}", "--ends", {"ends": "2,3"}),
        ("from,to,src,dst\n", "{b},{a},{a},{b}", "--ends", {"ends": ["src", "dst"]}),
        ("# source target\n", "{a} {b}", "--edge-header comment", {"edge_header": "comment"}),
    ],
)
def test_more_than_one_reading_is_a_question_whose_answer_works(
    header, row, question, answer, read
):
    text, asked = lines(header, row, NUMBERED), {"edge_header": True} if "#" in header else {}
    for nodes in (None, node_table(NUMBERED)):
        with pytest.raises(ValueError, match=question):
            read(text, nodes, **asked)
        data = read(text, nodes, **answer)
        assert (edges_of(data), data.edge_weight) == (sorted(NUMBERED), None)


@given(st.permutations(["left", "right", "kind", "cost", "note"]), st.booleans())
def test_no_order_of_the_columns_changes_the_ends(order, with_nodes):
    frame = pd.DataFrame(NAMED, columns=["left", "right"]).assign(kind="x", cost=1.5, note="n/a")
    nodes = pd.DataFrame({"id": NAMES}) if with_nodes else None
    data = gl.read_graph(nodes, frame[order])
    assert edges_of(data) == sorted({*NAMED, *(pair[::-1] for pair in NAMED)})


@pytest.mark.parametrize("row", ["who,whom", "personA,personB", "V1,V2", "BRCA1,BRCA2"])
def test_a_first_row_of_words_that_never_recur_is_a_question(row, read):
    text, edge = lines(row + "\n", "{a},{b}"), tuple(row.split(","))
    with pytest.raises(ValueError, match="Pass --edge-header yes or no"):
        read(text)
    assert edges_of(read(text, edge_header=True)) == sorted(NAMED)
    assert edges_of(read(text, edge_header=False)) == sorted([*NAMED, edge])
    assert edges_of(read(text, node_table(NAMED))) == sorted(NAMED)  # the ids answer it
    assert edge in edges_of(read(text + "ann,bo\n" * 300 + f"ann,{edge[1]}"))  # so does a far row


@pytest.mark.parametrize(
    ("text", "separator", "pairs"),
    [
        ("a|1,b|2\nb|2,c|3\n", ",", [("a|1", "b|2"), ("b|2", "c|3")]),
        ("source target\na|1 b|2\nb|2 c|3\n", "space", [("a|1", "b|2"), ("b|2", "c|3")]),
        ("a b 0,5\nb c 0,25\n", "space", [("a", "b"), ("b", "c")]),
        ("Gate 1,Gate 2\nGate 2,Gate 3\n", ",", [("Gate 1", "Gate 2"), ("Gate 2", "Gate 3")]),
    ],
)
def test_two_signs_that_cut_all_rows_are_a_question(text, separator, pairs, read):
    with pytest.raises(ValueError, match="Say which with --separator"):
        read(text)
    assert edges_of(read(text, separator=separator)) == pairs


def test_a_first_row_that_could_be_either_is_noted_and_can_be_settled(read):
    text = lines("0,1\n", "{a},{b}", NUMBERED[1:])
    assert "If it is a header, pass --edge-header yes" in read(text).summary
    assert edges_of(read(text, edge_header=True)) == sorted(NUMBERED[1:])
    assert edges_of(read("source,target\nto,from\n", edge_header=False))[0] == ("source", "target")
    assert edges_of(read("# who whom\n1 2\n", ends="whom,who", edge_header="comment")) == [
        ("2", "1")
    ]
    with pytest.raises(ValueError, match="line 1: 'zed' in column 1 is not among"):
        read("zed yan 3\nann bo 2\n", node_table(NAMED))


def test_a_node_table_without_a_header_keeps_its_first_row(read):
    for pairs, ids in ((NUMBERED, range(6)), (NAMED, NAMES)):
        nodes = "".join(f"{node}\t{i * i}\t{'xy'[i % 2]}\n" for i, node in enumerate(ids))
        data = read(lines("", "{a} {b}", pairs), nodes, target="3")
        assert (data.x[:, 0].tolist(), data.y.tolist()) == ([0, 1, 4, 9, 16, 25], [0, 1] * 3)
    nodes, edges = "".join(f"{node},{i}\n" for i, node in enumerate(NAMES)), lines("", "{a},{b}")
    with pytest.raises(ValueError, match="pass --node-header no"):
        read(edges, nodes)
    assert read(edges, nodes, node_header=False).x.flatten().tolist() == list(range(6))


@pytest.mark.parametrize(
    ("text", "options", "pairs"),
    [
        ("a|1\tb|2\nb|2\tc|3\n", {}, [("a|1", "b|2"), ("b|2", "c|3")]),
        ("Lee, A\tLee, B\nLee, B\tNg, C\n", {}, [("Lee, A", "Lee, B"), ("Lee, B", "Ng, C")]),
        ("source target weight\n1 2 0,5\n2 3 0,25\n", {}, [("1", "2"), ("2", "3")]),
        ('"Lee, A" "Ng, C"\n"Ng, C" "Oh, D"\n', {}, [("Lee, A", "Ng, C"), ("Ng, C", "Oh, D")]),
        ("My graph\nsource, target\na, b\nb, c\n", {}, [("a", "b"), ("b", "c")]),
        ("1 2 0,5\n2 3 0,25\n", {}, [("1", "2"), ("2", "3")]),
        ("#Directed graph\n#Nodes: 34\n0 1\n", {}, [("0", "1")]),
        ("to_gene,from_gene\na,b\n", {}, [("b", "a")]),
        ("a,b,{'weight': 2}\n", {}, [("a", "b")]),
        ("1 1 2\n1 2 5\n2 3 1\n", {}, [("1", "2"), ("2", "3")]),
        ('"from","to"\n"2","a","b"\n"7","b","c"\n', {}, [("a", "b"), ("b", "c")]),
        ("*Vertices 3 1\n1 a\n2 x\n3 y\n*Matrix\n0 1\n", {}, [("a", "y")]),
    ],
)
def test_lists_that_invite_a_wrong_guess(text, options, pairs, read):
    assert edges_of(read(text, **options)) == pairs


def test_igraphs_names_and_numbers(read):
    text = 'graph [ directed 1 node [ id 0 name "a" ] node [ id 1 name "b 1e-05" ] '
    text += "edge [ source 0 target 1 weight 1e-05 ] ]"
    for data in (read(text, "id,size\na,1\nb 1e-05,2\n"), read(text, id="name")):
        assert (edges_of(data), data.edge_weight.tolist()) == ([("a", "b 1e-05")], [1e-5])


def test_whole_numbers_as_r_writes_them(read):
    data = read('"from","to"\n99999,1e+05\n', '"","name"\n"1",99999\n"2",100000\n')
    assert edges_of(data) == [("99999", "100000")]


VECTORS = [[i + 0.5, -i, 1] for i in range(6)]


@pytest.mark.parametrize(
    "written",
    [
        lambda v: ",".join(map(str, v)),
        lambda v: ";".join(map(str, v)),
        lambda v: " ".join(map(str, v)),
        str,
        lambda v: str(list(np.array(v))),
        lambda v: str(np.array(v)),
    ],
)
def test_vectors_and_masks_as_dgl_writes_them(written, read):
    masks = {f"{p}_mask": np.arange(6) % 3 == i for i, p in enumerate(["train", "valid", "test"])}
    frame = pd.DataFrame({"graph_id": 0, "node_id": range(6), "label": [0, 1] * 3, **masks})
    nodes = frame.assign(feat=list(map(written, VECTORS))).to_csv(index=False)
    data = read(lines("src_id,dst_id\n", "{a},{b}", NUMBERED), nodes, target="label")
    assert data.x[:, 1:].tolist() == VECTORS
    assert data.val_mask.tolist() == masks["valid_mask"].tolist()
    assert not data.split_is_ours


@pytest.mark.parametrize("cell", [list, np.array, torch.tensor])
def test_vectors_as_attributes(cell):
    graph = nx.DiGraph(PAIRS)
    nx.set_node_attributes(graph, dict(enumerate(map(cell, VECTORS))), "embedding")
    assert gl.read_graph(edges=graph).x.tolist() == VECTORS


def test_neo4j_and_cytoscape_node_tables(read):
    nodes = "age:int,personId:ID(Person),e:float[],:LABEL\n"
    nodes += "".join(f"{i},{node},{i};0.5,{'AB'[i % 2]}\n" for i, node in enumerate(NAMES))
    data = read(lines(":START_ID,:END_ID,weight:float\n", "{a},{b},2"), nodes, target="label")
    assert data.x.tolist() == [[i, i, 0.5] for i in range(6)]
    assert (edges_of(data), set(data.edge_weight.tolist())) == (sorted(NAMED), {2})

    nodes = "SUID,age,name,selected,shared name\n"
    nodes += "".join(f"7{i},{i},{n},{i == 2},{n}\n" for i, n in enumerate(NAMES))
    data = read(lines(*EDGE_LISTS["Cytoscape"]), nodes)
    assert (data.names.nodes.tolist(), data.names.features) == (NAMES, ["age"])

    both = "_id,_labels,age,_start,_end,_type\n" + "".join(f"{i},:P,{i},,,\n" for i in range(6))
    both = lines(both, ",,,{a},{b},KNOWS", NUMBERED)
    for data in (read(both), read(both, both)):
        assert (edges_of(data), data.x[:, 0].tolist()) == (sorted(NUMBERED), list(range(6)))


def test_ogbs_raw_files(read):
    features = gzip.compress("".join(f"{i}.125,-1\n" for i in range(7)).encode())
    edges = lines("", "{a},{b}", NUMBERED[::-1])  # node 6 has no edge
    for options in ({}, {"nodes": "1\n0\n0\n1\n1\n0\n1\n", "target": "1"}):
        data = read(edges, features=features, **options)
        assert (data.x[:, 0] - 0.125).tolist() == list(range(7))
        assert edges_of(data) == sorted(NUMBERED)
    assert data.y.tolist() == [1, 0, 0, 1, 1, 0, 1]


def test_an_npz_gives_each_role_its_own_arrays(read):
    adjacency = sp.csr_array((np.ones(7), np.array(PAIRS).T), (6, 6))
    parts = {"adj": adjacency, "attr": sp.csr_array(VECTORS)}
    fields = "data", "indices", "indptr", "shape"
    for stored in (
        arrays(**{f"{k}_{f}": getattr(m, f) for k, m in parts.items() for f in fields}),
        arrays(edges=PAIRS, node_features=VECTORS, node_labels=range(6)),
        arrays(edge_index=np.array(PAIRS).T, x=VECTORS),
    ):
        data = read(stored, features=stored)
        assert (edges_of(data), data.x.tolist()) == (sorted(NUMBERED), VECTORS)
    assert read(stored, node_table([*NUMBERED, ("6", "6")])).num_nodes == 7


def test_json_features_may_be_vectors(read):
    for vectors in (VECTORS, [[0, 1, i % 2] for i in range(6)]):
        features = json.dumps(dict(zip(NAMES, vectors, strict=True)))
        assert read(lines("", "{a},{b}"), node_table(NAMED), features).x.tolist() == vectors


@pytest.mark.parametrize("banner", ["%%MatrixMarket", "%MatrixMarket", None])
@pytest.mark.parametrize("weight", ["", " 2"])
def test_a_size_line_is_no_edge(banner, weight, read):
    head = f"{banner} matrix coordinate {'real' if weight else 'pattern'} general\n" * bool(banner)
    data = read(lines(head + "% c\n8 8 7\n", "{a} {b}" + weight, np.array(PAIRS) + 1), name="g.mtx")
    assert (edges_of(data), data.num_nodes) == (sorted(NUMBERED), 8)


def test_a_symmetric_matrix_repeats_no_edge():
    data = gl.read_graph(edges=nx.to_scipy_sparse_array(nx.Graph(PAIRS)))
    assert "Edges: 7," in data.summary
    assert "counted once: 0" in data.summary


def drawn_graph(**drawing):
    graph = nx.DiGraph()
    for i, node in enumerate(NAMES):
        graph.add_node(node, age=i, **{key: value(i) for key, value in drawing.items()})
    graph.add_edges_from(NAMED)
    return graph


def cytoscape(graph):
    nodes = [{"id": f"7{n}", "name": n, "SUID": 70 + v["age"]} | v for n, v in graph.nodes.items()]
    edges = [{"source": f"7{a}", "target": f"7{b}"} for a, b in graph.edges]
    wrapped = {k: [{"data": d} for d in v] for k, v in (("nodes", nodes), ("edges", edges))}
    return json.dumps({"elements": wrapped})


GRAPH_FILES = {
    "GML": "\n".join(nx.generate_gml(drawn_graph(graphics=lambda i: {"x": i / 2}))),
    "Gephi's GraphML": "\n".join(nx.generate_graphml(drawn_graph(**dict.fromkeys("rgbxy", float)))),
    "GEXF 1.3": "\n".join(nx.generate_gexf(drawn_graph(viz=lambda i: {"size": i}))).replace(
        "1.2draft", "1.3"
    ),
    "cyjs": cytoscape(drawn_graph(selected=bool)),
    "node-link": json.dumps(nx.node_link_data(drawn_graph(), edges="links")),
}


@pytest.mark.parametrize("form", GRAPH_FILES)
def test_graph_files_keep_their_attributes_but_not_their_drawing(form, read):
    data = read(GRAPH_FILES[form])
    assert (edges_of(data), data.names.features) == (sorted(NAMED), ["age"])
    assert data.x.flatten().tolist() == list(range(6))


MIXED = [("a", "b"), ("b", "c"), ("c", "b")]


@pytest.mark.parametrize(
    "text",
    [
        '*Vertices 3\n1 "a" 0.1 0.2 0.5\n2 "b" 0.3 0.1 0.5\n3 "c"\n*Arcs\n1 2\n*Edges\n2 3\n',
        "% x\n*Network n\n*vertices 3\n1 a\n2 b\n3 c\n*Edgeslist\n3 2\n*Arcslist\n1 2\n",
        "*Vertices 3\n1 a\n2 b\n3 c\n*Matrix\n0 1 0\n0 0 1\n0 1 0\n",
        '<graphml><graph edgedefault="undirected"><node id="a"/><node id="b"/><node id="c"/>'
        '<edge source="a" target="b" directed="true"/><edge source="b" target="c"/>'
        "</graph></graphml>",
        '<gexf xmlns="http://gexf.net/1.3"><graph defaultedgetype="directed"><nodes><node id="a"/>'
        '<node id="b"/><node id="c"/></nodes><edges><edge id="0" source="a" target="b"/>'
        '<edge id="1" source="b" target="c" type="undirected"/></edges></graph></gexf>',
    ],
)
def test_directed_and_undirected_edges_in_one_file(text, read):
    data = read(text)
    assert (edges_of(data), data.names.features) == (MIXED, [])


def test_sif_and_defaults_and_lists_in_gexf(read):
    data = read("a pp b\nb pp c\nc pd b a\nlone\n", name="net.sif")
    assert (edges_of(data), data.num_nodes) == (sorted([*MIXED, ("c", "a")]), 4)
    data = read(
        '<gexf xmlns="http://www.gexf.net/1.3"><graph><attributes class="node">'
        '<attribute id="0" title="age" type="short"><default>7</default></attribute>'
        '<attribute id="1" title="e" type="listfloat"><default>[1, 2]</default></attribute>'
        '</attributes><nodes><node id="a"/><node id="b"><attvalues><attvalue for="0" value="3"/>'
        '<attvalue for="1" value="[4, 5]"/></attvalues></node></nodes></graph></gexf>'
    )
    assert data.x.tolist() == [[7, 1, 2], [3, 4, 5]]


def uncomputed():
    book = openpyxl.Workbook()
    for row in (["id", "size"], ["ann", 1], ["bo", "=B2*2"]):
        book.active.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"edges": "digraph G { a -> b }"}, "is Graphviz DOT, which is not supported"),
        ({"edges": "nodedef>name VARCHAR\na\n"}, "is GDF"),
        ({"edges": "<?xml version='1.0'?><graph label='x'/>"}, "is XGMML"),
        ({"edges": pickle.dumps(PAIRS)}, "is a pickle"),
        ({"edges": gzip.compress(b"X\n\0\0\0\3")}, "RData or RDS"),
        ({"edges": '{"type":"node"}\n{"type":"node"}\n'}, "is JSON Lines"),
        ({"edges": '[{"numberVerification": []}]'}, "JSON of a form that is not supported"),
        ({"edges": "<graphml><graph><hyperedge/></graph></graphml>"}, "not supported.*hyperedges"),
        ({"edges": "*Vertices 2\n1 a\n2 a\n*Edges\n1 2\n"}, "two vertices with one label"),
        ({"edges": archive(**{"a.csv": "1,2", "b.csv": "1,2"})}, "a.csv, b.csv. Name the one"),
        ({"edges": "0,1,1,0\n1,0,0,1\n1,0,0,0\n0,1,0,0\n"}, "looks like an adjacency matrix"),
        ({"edges": ":START_ID(User),:END_ID(Film)\n1,2\n2,1\n"}, "in two id spaces"),
        ({"edges": "graph_id,src_id,dst_id\n0,0,1\n1,0,1\n"}, "line 3.*of several graphs"),
        ({"features": arrays(edge_index=np.eye(2))}, "Name the one with the features"),
        ({"features": "id,size\nann,1\nbo,2\n"}, "Give a table that has those as --nodes"),
        ({"nodes": uncomputed()}, "cell B3: the formula has no stored result"),
        (
            {"nodes": 'id,e\nann,"[1,2]"\nbo,"[1,2]"\ncy,[3]\n'},
            "line 4.*has another length",
        ),
        ({"nodes": "id,y,train_mask,test_mask\nann,1,1,0\nbo,2,1,1\n", "target": "y"}, "line 3"),
    ],
)
def test_what_is_not_read_is_named_and_not_called_damaged(files, message, read):
    with pytest.raises(ValueError, match=message) as refusal:
        read(**{"edges": "ann bo\n"} | files)
    assert "damaged" not in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_short_texts_full_of_signs_keep_their_encoding(encoding, read):
    pairs = [("°C", "±3"), ("“x”", "ÅÄÖ")]
    data = read(lines("source,target\n", "{a},{b}", pairs).encode(encoding))
    assert edges_of(data) == pairs
    assert ("Windows-1252" in data.summary) == (encoding == "cp1252")


def test_the_commands_take_the_options_that_settle_a_reading(tmp_path, capsys):
    (nodes := tmp_path / "n").write_text(
        "".join(f"{n}|{i}|{'xy'[i % 2]}\n" for i, n in enumerate(NAMES))
    )
    (edges := tmp_path / "e").write_text(lines("# part whom who\n", "0 {b} {a}"))
    files = "--nodes", nodes, "--edges", edges, "--target", "3", "--node-header", "no"
    files += "--edge-header", "comment", "--ends", "who,whom", "--separator", "|", "--out", tmp_path
    network = "--model.architecture=gnn_limits.GCN", "--model.width=2", "--trainer.max_epochs=1"
    for command in (("gp", *files), ("fit", *files, *network)):
        assert run_cli(*command) == 0
        assert "who to whom" in (printed := capsys.readouterr().out)
        assert "Labels: 6 in column 3" in printed
    assert run_cli("predict", "--out", tmp_path) == 0
