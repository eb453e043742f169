"""The commands on users' files: decisions, mistakes and safety."""

import errno
import gzip
import json

import numpy as np
import pandas as pd
import pytest

import gnn_limits as gl
from gnn_limits.runtime import memory
from gnn_limits.workflows.gp import report
from tests.helpers import run_cli
from tests.test_reader_forms import FILES, frame

EXAMPLE = "--nodes", FILES["nodes"], "--edges", FILES["edges"]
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


def table(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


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


def test_gp_predicts_every_node_under_its_own_id(tmp_path, capsys):
    assert run_cli("gp", *EXAMPLE, "--target", "team", "--out", tmp_path) == 0
    assert "Labels: 48 in team, for classification" in capsys.readouterr().out
    nodes, predictions = frame("nodes"), table(tmp_path / "predictions.csv")
    assert predictions.id.tolist() == nodes.id.tolist()
    assert (predictions.prediction == nodes.team)[nodes.team.notna()].mean() > 0.85

    nodes.loc[2, "team"] = "accounts"  # it sorts first, and must not shift the stored classes
    nodes.to_csv(tmp_path / "more.csv", index=False)
    again = "--nodes", tmp_path / "more.csv", "--load", tmp_path / "model.npz"
    assert run_cli("gp", *EXAMPLE, *again, "--target", "team", "--out", tmp_path / "again") == 0
    assert table(tmp_path / "again/predictions.csv").prediction.equals(predictions.prediction)


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    ids, labels = ["=1+1", "-5", "@x", "007", "+1-2", "'=2"], ["=A1", "-5"] * 3
    pd.DataFrame({"id": ids, "y": labels}).to_csv(nodes := tmp_path / "n.csv", index=False)
    (edges := tmp_path / "e.csv").write_text("=1+1,@x\n-5,007\n")
    files = "--nodes", nodes, "--edges", edges, "--target", "y"
    assert run_cli("gp", *files, "--train-size", 6, "--out", tmp_path) == 0
    written = table(tmp_path / "predictions.csv")
    assert written.id.tolist() == ["'=1+1", "-5", "'@x", "007", "'+1-2", "''=2"]
    assert set(written.prediction) == {"'=A1", "-5"}


@pytest.mark.parametrize(
    ("fault", "status"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "No space"), 1)]
)
def test_a_failed_run_leaves_the_earlier_results(fault, status, tmp_path, monkeypatch):
    command = "gp", *EXAMPLE, "--method", "validation", "--out", tmp_path
    assert run_cli(*command, "--target", "team") == 0
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def failing(*_):
        raise fault

    monkeypatch.setattr(report, "write_gp_page", failing)
    assert run_cli(*command, "--target", "salary") == status
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_other_commands_take_the_same_options(tmp_path, capsys):
    files = *EXAMPLE, "--target", "salary", "--ignore", "remote", "--ignore=office"
    assert run_cli("compare", *files, "--models=fcn,ntk", "--seeds=1", "--out", tmp_path) == 0
    assert (pd.read_csv(tmp_path / "results.csv").test > 0.3).all()
    assert "as asked: remote, office" in capsys.readouterr().out

    network = "--config", FILES["nodes"].parents[2] / "configs/own-graph.yaml", "--out", tmp_path
    assert run_cli("fit", *network, *files, "--trainer.max_epochs=30") == 0
    assert run_cli("predict", *network, *files) == 0
    predictions = table(next(tmp_path.rglob("predictions.csv")))
    assert predictions.id.tolist() == frame("nodes").id.tolist()
    assert predictions.prediction.astype(float).mean() == pytest.approx(
        frame("nodes").salary.mean(), rel=0.1
    )

    sweep = "--widths=[8,16]", "--seeds=1", "--steps=2", "--out", tmp_path / "sweep"
    assert run_cli("sweep", *files, *sweep) == 0
    frame("edges")[1:].to_csv(tmp_path / "fewer.csv", index=False)
    assert run_cli("sweep", *files, "--edges", tmp_path / "fewer.csv", *sweep) == 1
    assert "belongs to a sweep with files=" in capsys.readouterr().err


def test_cora_as_csv_scores_as_the_built_in_one(data_root, tmp_path):
    cora = gl.load_dataset("Cora")
    ids = np.array([f"paper-{i:04d}" for i in range(cora.num_nodes)])
    split = np.select(
        [cora.train_mask, cora.val_mask, cora.test_mask], ["train", "val", "test"], ""
    )
    known = pd.DataFrame({"id": ids, "topic": [f"t{6 - y}" for y in cora.y], "split": split})
    nodes = known.join(pd.DataFrame(cora.x.int().numpy()).add_prefix("word"))
    nodes.sample(frac=1, random_state=0).to_csv(tmp_path / "n.csv", index=False)
    pd.DataFrame(ids[cora.edge_index.T], columns=["a", "b"]).to_csv(tmp_path / "e.csv", index=False)
    files = "--nodes", tmp_path / "n.csv", "--edges", tmp_path / "e.csv", "--target", "topic"
    scores = []
    for source in (files, ("--data", "Cora")):
        assert run_cli("gp", *source, "--out", tmp_path) == 0
        scores.append(json.loads((tmp_path / "metrics.json").read_text())["test"])
    for name in ("accuracy", "nll", "calibration_error", "coverage"):
        assert scores[0][name] == pytest.approx(scores[1][name], abs=1e-3)


def test_the_facebook_files_read_as_the_built_in_graph(data_root):
    stem, built_in = f"{data_root}/Tables/facebook/facebook", gl.load_dataset("Facebook")
    files = f"{stem}_target.csv", f"{stem}_edges.csv", "page_type"
    data = gl.read_graph(*files, features=f"{stem}.json", train_size=1000)
    assert data.edge_index.equal(built_in.edge_index)
    assert data.y.equal(built_in.y)
    assert data.x.coalesce().indices().equal(built_in.x.coalesce().indices())
    assert data.train_mask.sum() == 1000
