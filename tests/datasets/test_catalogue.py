import functools
import http.server
import io
import json
import os
import pickle
import re
import shutil
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
import requests
import torch
from torch_geometric import datasets as pyg
from torch_geometric.utils import coalesce, remove_self_loops, to_undirected

import gnn_limits as gl
from gnn_limits.datasets import catalogue
from gnn_limits.datasets.download import Remote, ensure_files


@pytest.fixture
def server(tmp_path):
    served = tmp_path / "served"
    served.mkdir()
    refusals = [429, 503]

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if self.path == "/busy" and refusals:
                return self.send_error(refusals.pop())
            return super().send_head()

    handler = functools.partial(Handler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield served, f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def test_download_fetches_missing_files_and_archives(server, tmp_path):
    served, url = server
    (served / "a").write_text("plain")
    with zipfile.ZipFile(served / "z", "w") as archive:
        archive.writestr("inner/b", "one")
        archive.writestr("inner/c", "two")
    folder = tmp_path / "raw"
    ensure_files(
        folder, {"a": Remote(f"{url}/a"), "b": Remote(f"{url}/z"), "c": Remote(f"{url}/z")}
    )
    assert {p.name: p.read_text() for p in folder.iterdir()} == {
        "a": "plain",
        "b": "one",
        "c": "two",
    }


def test_a_busy_host_is_asked_again(server, tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    (server[0] / "busy").write_text("at last")
    ensure_files(tmp_path / "raw", {"a": Remote(f"{server[1]}/busy")})
    assert (tmp_path / "raw" / "a").read_text() == "at last"


def test_a_damaged_archive_is_named_and_leaves_no_file(server, tmp_path):
    with zipfile.ZipFile(path := server[0] / "z", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a", "sound")
        archive.writestr("b", str(list(range(500))))
    content = path.read_bytes()
    start = archive.getinfo("b").header_offset + 31
    path.write_bytes(content[:start] + b"\xff" * 20 + content[start + 20 :])
    with pytest.raises(FileNotFoundError, match="Put a, b in"):
        ensure_files(tmp_path / "raw", dict.fromkeys("ab", Remote(f"{server[1]}/z")))
    assert not list(tmp_path.glob("raw/*"))


def test_a_failed_download_names_the_files_and_the_folder(server, tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        ensure_files(
            tmp_path / "raw", {name: Remote(f"{server[1]}/{name}") for name in ("a.csv", "b.csv")}
        )
    assert f"Put a.csv, b.csv in {tmp_path / 'raw'}" in str(caught.value)
    assert not list(tmp_path.glob("raw/*"))


def test_a_download_is_kept_only_if_it_has_its_hash(server, tmp_path):
    served, url = server
    hello = {"a": Remote(f"{url}/a", "ce013625030ba8dba906f756967f9e9ca394464a")}  # as git has it
    (served / "a").write_bytes(b"hullo\n")
    with pytest.raises(FileNotFoundError, match="should be ce0136"):
        ensure_files(tmp_path / "raw", hello)
    assert not list(tmp_path.glob("raw/*"))
    (served / "a").write_bytes(b"hello\n")
    ensure_files(tmp_path / "raw", hello)
    assert (tmp_path / "raw/a").read_bytes() == b"hello\n"


@pytest.mark.parametrize("name", ["Cornell", "Cora", "Chameleon", "Minesweeper"])
def test_the_pinned_files_are_those_that_the_figures_come_from(
    name, data_root, tmp_path, monkeypatch
):
    folder = Path(data_root, catalogue._SOURCES[name.lower()].folder)

    def from_the_data_folder(session, url, **options):
        assert re.match(r"https://raw\.githubusercontent\.com/[^/]+/[^/]+/[0-9a-f]{40}/", url)
        response = requests.Response()
        response.status_code = 200
        response.raw = io.BytesIO((folder / url.rpartition("/")[2]).read_bytes())
        return response

    monkeypatch.setattr("requests.Session.get", from_the_data_folder)
    assert gl.load_dataset(name, tmp_path, split=0).y.equal(gl.load_dataset(name, data_root).y)


def test_crocodile_from_musae_files(tmp_path, monkeypatch):
    folder = tmp_path / "Wikipedia/crocodile/raw"
    folder.mkdir(parents=True)
    (folder / "crocodile.json").write_text(json.dumps({"1": [0, 2, 2], "0": [1], "2": []}))
    (folder / "crocodile_edges.csv").write_text("id1,id2\n0,1\n0,1\n2,2\n")
    (folder / "crocodile_target.csv").write_text("id,target\n1,10\n0,1\n2,100\n")
    monkeypatch.setenv("GNN_LIMITS_DATA", str(tmp_path))
    data = gl.load_dataset("Crocodile")
    assert data.x.tolist() == [[0, 1, 0], [1, 0, 1], [0, 0, 0]]
    assert data.edge_index.tolist() == [[0, 1], [1, 0]]
    assert data.y.exp().tolist() == pytest.approx([1, 10, 100])
    assert gl.load_dataset("Crocodile", directed=True).edge_index.tolist() == [[0], [1]]


def test_planetoid_files_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = tmp_path / "Planetoid/Cora/raw"
    folder.mkdir(parents=True)
    for part in ("tx", "allx", "y", "ty", "ally", "graph", "test.index"):
        (folder / f"ind.cora.{part}").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ValueError, match=r"damaged.*mkdir"):
        gl.load_dataset("Cora", tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["KarateClub", "BlockModel:500"])
def test_drawn_splits_are_seeded_stratified_partitions(name):
    data, again, other = (gl.load_dataset(name, seed=seed) for seed in (0, 0, 1))
    assert torch.equal(data.train_mask, again.train_mask)
    assert not torch.equal(data.train_mask, other.train_mask)
    assert (data.train_mask.int() + data.val_mask + data.test_mask == 1).all()
    for mask, share in ((data.train_mask, 0.6), (data.val_mask, 0.2), (data.test_mask, 0.2)):
        counts = data.y[mask].bincount(minlength=int(data.y.max()) + 1)
        assert (counts - share * data.y.bincount()).abs().max() <= 1


def test_train_size_thins_the_training_nodes_alone():
    full, thin = (gl.load_dataset("BlockModel", train_size=size) for size in (None, 50))
    assert thin.y[thin.train_mask].bincount().tolist() == [10] * 5
    assert full.train_mask[thin.train_mask].all()
    assert torch.equal(full.test_mask, thin.test_mask)


@pytest.mark.parametrize(
    ("family", "name"),
    [("Planetoid", "CiteSeer"), ("WebKB", "texas"), ("AttributedGraphDataset", "wiki")],
)
def test_loaders_equal_pygs(family, name, data_root, tmp_path):
    ours = gl.load_dataset(name, data_root)
    shutil.copytree(Path(data_root, family, name, "raw"), tmp_path / name / "raw")
    theirs = getattr(pyg, family)(tmp_path, name)[0]
    assert torch.equal(ours.x, theirs.x)
    assert torch.equal(ours.y, theirs.y)
    edges = to_undirected(remove_self_loops(theirs.edge_index)[0])
    assert torch.equal(ours.edge_index, coalesce(edges))
    for key in {"train_mask", "val_mask", "test_mask"} & set(theirs.keys()):
        assert torch.equal(ours[key], theirs[key].view(len(ours.y), -1)[:, 0])


def test_the_seed_or_a_number_picks_each_of_the_ten_standard_splits(data_root, tmp_path):
    shutil.copytree(Path(data_root, "WebKB/texas/raw"), tmp_path / "texas/raw")
    theirs = pyg.WebKB(tmp_path, "texas")[0].test_mask
    for number in range(10):
        for choice in ({"seed": number}, {"seed": 10 + number}, {"seed": 7, "split": number}):
            assert gl.load_dataset("Texas", data_root, **choice).test_mask.equal(theirs[:, number])
    stored = np.load(Path(data_root, "Heterophilous/minesweeper.npz"))["val_masks"][3]
    assert (gl.load_dataset("Minesweeper", data_root, seed=3).val_mask.numpy() == stored).all()


@pytest.mark.parametrize(
    ("name", "message"), [("Texas", "Choose from: 0, 1, .* 9"), ("KarateClub", "no standard split")]
)
def test_a_split_that_does_not_exist_is_refused(name, message, data_root):
    with pytest.raises(ValueError, match=message):
        gl.load_dataset(name, data_root, split=10)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("PubMed", (19717, 500, 88648)),
        ("Squirrel", (5201, 3148, 396706)),
        ("Cornell", (183, 1703, 554)),
        ("Wisconsin", (251, 1703, 900)),
        ("Facebook", (22470, 4714, 341646)),
        ("Physics", (34493, 8415, 495924)),
        ("Photo", (7650, 745, 238162)),
        ("Minesweeper", (10000, 7, 78804)),
        ("Tolokers", (11758, 10, 1038000)),
        ("Chameleon-filtered", (890, 2325, 17708)),
        ("squirrel_filtered", (2223, 2089, 93996)),
    ],
)
def test_sizes(name, sizes, data_root):
    data = gl.load_dataset(name, data_root)
    assert (*data.x.shape, data.num_edges) == sizes
