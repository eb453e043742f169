"""What the reader decides about a user's files, and how it names their mistakes."""

import gzip

import numpy as np
import pytest

import gnn_limits as gl
from gnn_limits.runtime import memory

NODES = "id,size,label\na,1.5,x\nb,2,y\nc,3,x\nd,5,y\n"
EDGES = "source,target,weight\na,b,1\nb,c,2\n"


@pytest.fixture
def read(tmp_path):
    def reading(nodes=NODES, edges=EDGES, **options):
        for name, text in (("nodes.csv", nodes), ("edges.csv", edges)):
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        options = {"target": "label"} | options
        return gl.read_graph(tmp_path / "nodes.csv", tmp_path / "edges.csv", **options)

    return reading


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"edges": EDGES + "\n# note\nc,zed,1\n"}, r"edges.csv, line 6: 'zed' in target is not"),
        ({"edges": "a zed\na b\n"}, "line 1: 'zed'"),
        ({"edges": "8 9\na b\n"}, "line 1: '8'"),
        ({"edges": "a b\nc\n"}, "line 2: 'c' has 1 cells"),
        ({"edges": EDGES + "c,d,-2\n"}, "edges.csv, line 4: '-2' in weight is negative"),
        ({"edges": EDGES + "c,d,\n"}, "line 4: '' in weight is no weight"),
        ({"edges": "a\nb\n"}, "has one column"),
        ({"nodes": "Title\n\n" + NODES + "b,1,x\n"}, "line 8: 'b' in id repeats the id of line 5"),
        ({"nodes": NODES + '"e\nf",1,x\ng,big,x\n'}, "nodes.csv, line 8: 'big' in size is no"),
        ({"nodes": NODES + "e,inf,x\n"}, "line 6: 'inf' in size"),
        ({"nodes": NODES + "e,1,5,x\n"}, "line 6: 'e,1,5,x' has 4 cells"),
        ({"nodes": NODES + 'e,1,"x\nf,2,y\n'}, "line 6: a cell does not end"),
        ({"nodes": NODES + ",1,x\n"}, "line 6: '' in id is no id"),
        ({"nodes": NODES + "Total,11.5,\n"}, "row of sums"),
        ({"nodes": NODES + "e,1,NA\n"}, "line 6: 'NA' in label may be a class or a missing"),
        ({"nodes": NODES + "e,1,X\n"}, "differ only in their spelling"),
        (
            {"nodes": "id;n;label\na;1.234;x\nb;12;y\nc;7;y\n"},
            "line 2: '1.234' in n may.*--decimal",
        ),
        ({"nodes": 'id,n,label\na,"1,234",x\nb,12,y\nc,7,y\n'}, "'1,234' in n may"),
        ({"nodes": "id,label\na,1.5\nb,2.5\nc,tall\n"}, "line 4: 'tall' in label is no"),
        ({"nodes": "id,label\na,x\nb,x\nc,x\n"}, "1 classes"),
        ({"nodes": "id,label,Label\na,x,x\n", "target": "LABEL"}, "two columns"),
        (
            {"nodes": ",who,label\n0,1,x\n1,2,y\n2,0,x\n", "edges": "0 1\n"},
            "'column 1' or in 'who'",
        ),
        ({"edges": "a,b,c,d\n" + "0,1,0,1\n" * 4}, "looks like an adjacency matrix"),
        (
            {
                "nodes": "id,label\n"
                + "".join(f"{n},{i}.5\n{n}{n},none yet\n" for i, n in enumerate("abcdefg"))
                + "z,none yet\n"
            },
            "'none yet' in label",
        ),
        ({"nodes": ""}, "is empty"),
        ({"nodes": NODES + "e,1,x\n" * 30 + "f,1,\0\n"}, "is not text"),
        ({"nodes": gzip.compress(NODES.encode())[:-9]}, "cut short"),
        ({"nodes": b"PAR1 and no more"}, "no Parquet"),
        ({"nodes": b"PK\x03\x04 and no more"}, "no zip"),
        ({"edges": "<?xml version='1.0'?><graphml"}, "no GraphML"),
        ({"edges": "%%MatrixMarket matrix coordinate real general\n9 9 1\n1 2 1\n"}, "4 nodes"),
        ({"target": "lable"}, "Did you mean 'label'"),
        ({"ignore": "sise"}, "no column 'sise' for --ignore"),
        ({"split": "size"}, "line 2: '1.5' in size is no part of a split"),
        ({"task": "regression"}, "'x' in label is no finite number"),
    ],
)
def test_mistakes_name_the_place_and_the_value(read, given, message):
    with pytest.raises(ValueError, match=message):
        read(**given)


def test_options_settle_what_is_ambiguous(read):
    nodes = "id;n;label\na;1.234;x\nb;12;NA\nc;7;y\n"
    for decimal, value in ((".", 1.234), (",", 1234)):
        assert read(nodes, decimal=decimal, missing="", raw_features=True).x[0] == np.float32(value)
    assert read(nodes, decimal=".", missing="").names.classes == ["NA", "x", "y"]
    assert read(nodes, decimal=".", missing="NA").y.tolist() == [0, -1, 1]
    assert read(categorical="size").x.shape == (4, 4)
    assert read(weight="none").edge_weight is None
    assert read(NODES.replace("x", "Ж").encode("cp1251"), encoding="cp1251").names.classes[1] == "Ж"


def test_one_column_does_not_misread_another(read):
    nodes = 'id,n,tags,label\na,1.125,"1,2",-1.0\nb,2.375,red,0.0\nc,3.500,blue,1.0\n'
    data = read(nodes, raw_features=True, missing=-1)
    assert data.x[:, 0].tolist() == [1.125, 2.375, 3.5]
    assert data.y.tolist() == [-1, 0, 1]
    edges = "Source,Target,Type\na,b,Undirected\nb,c,Directed\n"
    assert read(edges=edges, directed=True).edge_index.T.tolist() == [[0, 1], [1, 0], [1, 2]]


@pytest.mark.parametrize(
    ("labels", "task", "classes"),
    [
        ("10 2 2.0 10", None, ["2", "10"]),
        ("10 2 3 11", None, []),
        ("0.5 1.5 0.5 1.5", None, []),
        ("10 2 2 10", "regression", []),
        ("10 2 3 2", "classification", ["2", "3", "10"]),
    ],
)
def test_the_task_is_inferred_or_given(read, labels, task, classes):
    rows = "".join(f"{node},{y}\n" for node, y in zip("abcd", labels.split(), strict=True))
    data = read("id,label\n" + rows, task=task)
    assert data.names.classes == classes
    assert ("classification" if classes else "regression") in data.summary


def test_the_summary_and_a_split_column(read):
    nodes = "id,name,row_id,one,label,Split\n"
    nodes += "a,A,5,7,x,Train\nb,B,6,7,y,valid\nc,C,8,7,,test\nd,D,9,7,y,\n"
    data = read(nodes, "a b\nb a\na a\nb c\n")
    masks = [data[f"{part}_mask"].nonzero().flatten().tolist() for part in ("train", "val", "test")]
    assert masks == [[0], [1], []]
    for words in (
        *("Nodes: 4", "Edges: 2, undirected", "counted once: 1", "self-loops, dropped: 1"),
        *("isolated nodes: 1", "distinct text: name", "ids: row_id", "constant: one", "Labels: 3"),
    ):
        assert words in data.summary


def test_input_beyond_the_memory_is_refused_with_its_size(read, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda device=None: 10**6)
    with pytest.raises(MemoryError, match=r"more than 1 MB\. Reading it needs 8 MB"):
        read(gzip.compress(b"0" * 10**6))
    with pytest.raises(ValueError, match=r"would need 32\.0 TB"):
        read(edges=f"%%MatrixMarket matrix coordinate real general\n4 4 {10**12}\n")


def test_the_facebook_files_read_as_the_built_in_graph(data_root):
    stem, built_in = f"{data_root}/Tables/facebook/facebook", gl.load_dataset("Facebook")
    files = f"{stem}_target.csv", f"{stem}_edges.csv", "page_type"
    data = gl.read_graph(*files, features=f"{stem}.json", train_size=1000)
    assert data.edge_index.equal(built_in.edge_index)
    assert data.y.equal(built_in.y)
    assert data.x.coalesce().indices().equal(built_in.x.coalesce().indices())
    assert data.train_mask.sum() == 1000
