"""The rules that docs/development.md gives for the package's layout."""

import ast
import graphlib
from collections import defaultdict

import pytest

from tests.helpers import ROOT

MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text(encoding="utf-8")
    )
    for path in ROOT.glob("gnn_limits/**/*.py")
}


def imports():
    """Each pair of a module and one that it imports, even inside a function."""
    for name, tree in MODULES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module in MODULES:
                for alias in node.names:
                    submodule = f"{node.module}.{alias.name}"
                    yield name, submodule if submodule in MODULES else node.module


@pytest.mark.parametrize("depth", [2, 3, None], ids=["folders", "subfolders", "modules"])
def test_imports_go_one_way(depth):
    needs = defaultdict(set)
    for pair in imports():
        importer, imported = (".".join(name.split(".")[:depth]) for name in pair)
        if importer != imported:
            needs[importer].add(imported)
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) > 10


def private(name):
    return name.startswith("_") and not name.endswith("__")


def test_a_private_member_is_read_by_its_own_class_alone():
    of_libraries = {"_version", "_C", "_DisableFuncTorch", "_are_functorch_transforms_active"}
    of_libraries |= {"_overloadname"}
    of_libraries |= {"_asdict", "_replace", "_fields"}  # which named tuples have in public
    strangers = []
    for name, tree in MODULES.items():
        for statement in tree.body:
            nodes = list(ast.walk(statement))
            attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
            own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
            own |= {
                a.attr for a in attributes if ast.unparse(a.value) in ("self", "cls", "super()")
            }
            read = {node.attr for node in attributes if private(node.attr)}
            strangers += [f"{name}: {member}" for member in read - own - of_libraries]
    assert not strangers
