"""The compiled loops under forks, threads, read-only folders and edits."""

import os
import shutil
from pathlib import Path

import pytest

from gnn_limits.primitives import compiler
from tests.helpers.commands import run_python

TWO_THREADS = {f"{library}_NUM_THREADS": "2" for library in ("OMP", "MKL", "NUMBA")}
AFTER_A_KERNEL = """
    import multiprocessing, torch, gnn_limits as gl
    from concurrent.futures import ThreadPoolExecutor

    data = gl.load_dataset("BlockModel:400")
    expected = gl.GCN().kernels(data).ntk

    def agrees(_):
        return torch.allclose(gl.GCN().kernels(data).ntk, expected)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_pools_and_loaders_work_and_the_parent_keeps_its_threads():
    forking = """
    with multiprocessing.get_context("fork").Pool(2) as pool:
        print(pool.map_async(agrees, range(2)).get(timeout=200))
    options = {"num_workers": 1, "multiprocessing_context": "fork"}
    print(list(torch.utils.data.DataLoader([0], collate_fn=agrees, **options)))
    print(agrees(0), torch.get_num_threads())
    """
    printed = run_python(AFTER_A_KERNEL + forking, **TWO_THREADS)
    assert printed.splitlines() == ["[True, True]", "[True]", "True 2"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_can_compute_the_first_kernel_after_its_parent_used_torch():
    code = """
    import multiprocessing, torch, gnn_limits as gl
    torch.randn(1000, 1000).exp().sum()

    def nodes(name):
        return len(gl.GCN().kernels(gl.load_dataset(name)).ntk)

    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.map_async(nodes, ["BlockModel:400"]).get(timeout=200))
    """
    assert run_python(code, **TWO_THREADS) == "[400]"


def test_threads_take_turns_in_the_workqueue_layer():
    threading = """
    with ThreadPoolExecutor(4) as pool:
        print(all(pool.map(agrees, range(60))))
    import numba
    print(numba.threading_layer())
    """
    printed = run_python(
        AFTER_A_KERNEL + threading, NUMBA_THREADING_LAYER="workqueue", **TWO_THREADS
    )
    assert printed.split() == ["True", "workqueue"]


@pytest.fixture
def loops(tmp_path):
    """A folder with the compiler, and a loop that calls a function in another file."""
    shutil.copy(compiler.__file__, tmp_path)
    header = "from compiler import jit\n@jit()\n"
    (tmp_path / "inner.py").write_text(header + "def value(): return 1\n")
    (tmp_path / "outer.py").write_text(
        "from inner import value\n" + header + "def loop(): return value()\n"
    )
    return tmp_path


def test_the_cache_is_used_until_any_source_changes(loops):
    code = "from outer import loop; print(loop(), len(loop.stats.cache_hits))"
    assert run_python(code, PYTHONPATH=str(loops)) == "1 0"
    assert run_python(code, PYTHONPATH=str(loops)) == "1 1"
    (loops / "inner.py").write_text((loops / "inner.py").read_text().replace("1", "22"))
    assert run_python(code, PYTHONPATH=str(loops)) == "22 0"


def test_kernels_need_no_writable_folder(tmp_path):
    """Files stand where the folders would go, which stops root as well."""
    package = tmp_path / "gnn_limits"
    source = Path(compiler.__file__).parents[1]
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    (blocked := package / "primitives/__pycache__").touch()
    code = """
    import sys, warnings
    sys.path.insert(0, sys.argv[1])
    with warnings.catch_warnings(record=True) as caught:
        import gnn_limits as gl
        print(gl.FCN(depth=1).kernels(gl.load_dataset("KarateClub")).nngp.trace().item())
    print(sum("NUMBA_CACHE_DIR" in str(warning.message) for warning in caught))
    """
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    trace, warnings = run_python(code, tmp_path, **nowhere).split()
    assert (float(trace), warnings) == (pytest.approx(1), "1")
