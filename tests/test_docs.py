import doctest
import importlib
import re
import shutil
import tomllib

import pytest
import torch
import yaml

import gnn_limits as gl
from gnn_limits.training.quiet import without_advice
from tests.helpers import ROOT

PAGES = {
    page.relative_to(ROOT).as_posix(): page
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.S | re.M)


@pytest.mark.parametrize(
    "name", [n for n, page in PAGES.items() if EXAMPLE.search(page.read_text("utf-8"))]
)
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "docs/example", "docs/example")
    blocks = EXAMPLE.findall(PAGES[name].read_text("utf-8"))
    if stand_alone := name.endswith("ten-lines.md"):
        assert [block.count("\n") for block in blocks] == [10, 10, 10]
    for script in blocks if stand_alone else ["\n".join(blocks)]:
        with without_advice():
            exec(script, namespace := {})
        assert "data" in namespace
    for picture in tmp_path.glob("*.png"):  # a page shows each picture that its code saves
        assert f"]({picture.name})" in PAGES[name].read_text("utf-8")


@pytest.mark.parametrize(
    "module",
    [
        ".".join(file.relative_to(ROOT).with_suffix("").parts)
        for file in sorted(ROOT.glob("gnn_limits/**/*.py"))
        if ">>>" in file.read_text("utf-8")
    ],
)
@pytest.mark.filterwarnings("ignore:You are trying to `self.log")
def test_docstring_examples_run(module, tmp_path, monkeypatch):
    """They may use ``gl``, ``torch``, the layers, and the karate club as ``data``."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "docs/example", "docs/example")
    names = {"gl": gl, "torch": torch, "data": gl.load_dataset("KarateClub")}
    names |= {name: getattr(gl.layers, name) for name in gl.layers.__all__}
    with without_advice():
        failed, attempted = doctest.testmod(importlib.import_module(module), extraglobs=names)
    assert attempted
    assert not failed


def test_every_public_name_has_an_example():
    homes = gl, gl.layers, gl.callbacks, gl.analysis
    public = [getattr(home, name) for home in homes for name in home.__all__]
    lacking = [item for item in public if callable(item) and ">>>" not in item.__doc__]
    assert lacking == [gl.layers.Layer]  # it points to Composite


def test_the_api_reference_has_every_public_name():
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/api/*.rst"))
    homes = gl, gl.layers, gl.callbacks
    public = {f"{h.__name__}.{name}" for h in homes for name in h.__all__}
    assert public - set(re.findall(r":: (\S+)", pages)) == {h.__name__ for h in homes[1:]}


def test_the_changelog_and_the_citation_have_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text("utf-8"))["version"] == version
    assert re.search(r"^## (.*)", PAGES["CHANGELOG.md"].read_text("utf-8"), re.M)[1] == version
