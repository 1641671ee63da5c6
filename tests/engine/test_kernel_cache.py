"""These tests cover the disk cache of compiled kernels."""

import ast
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from nncli.engine.llvm import cache
from nncli.ir import ops
from nncli.ir.graph import Input
from nncli.ir.types import Type
from tests.ir.cases import run

pytestmark = pytest.mark.extended


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("NNCLI_CACHE", str(tmp_path))
    return tmp_path / "kernels"


def compute_afresh():
    """2 * 3 + 1, as a new process would get it."""
    cache.load_kernel.cache_clear()
    x = Input("x", Type((), "float64"))()
    return run("fused", [x], [ops.relu(x) * 3 + 1], [np.array([2.0])])[0].item()


def contents(kernels):
    return {path: path.read_bytes() for path in kernels.iterdir()}


def test_a_second_start_compiles_nothing(kernels, monkeypatch):
    assert compute_afresh() == 7
    monkeypatch.delattr(cache.compiler, "object_code")
    assert compute_afresh() == 7


@pytest.mark.parametrize(
    "damage",
    [lambda code: b"", lambda code: code[:60], lambda code: code[:100] + b"\xcc" + code[101:]],
)
def test_a_damaged_entry_is_rebuilt(kernels, damage):
    compute_afresh()
    whole = contents(kernels)
    for path, code in whole.items():
        path.write_bytes(damage(code))
    assert compute_afresh() == 7
    assert contents(kernels) == whole


def test_changing_the_compiler_gives_new_entries(kernels, monkeypatch):
    compute_afresh()
    before = len(contents(kernels))
    monkeypatch.setattr(cache, "_compiler_digest", lambda: "another version of the compiler")
    assert compute_afresh() == 7
    assert len(contents(kernels)) == 2 * before


def test_the_key_covers_every_module_that_the_compiler_takes_code_from():
    imported = {
        node.module
        for path in Path(cache.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom) and path.name != "cache.py"
    }
    outside = {x for x in imported if x.startswith("nncli") and "engine.llvm" not in x}
    # These give only `using`, `random` and the type of errors.
    outside -= {"nncli.ir.types", "nncli.ir.primitives", "nncli.diagnostics"}
    hashed = {module.__name__ for module in cache._OUTSIDE_MODULES}
    assert outside | {"nncli.ir.primitives.random"} == hashed


def test_a_cache_that_cannot_be_written_only_costs_time(kernels):
    kernels.write_text("a file in the folder's place")
    assert compute_afresh() == 7


def test_runs_that_start_together_share_a_cold_cache(kernels):
    script = f"from {__name__} import compute_afresh; print(compute_afresh())"
    command = [sys.executable, "-c", script]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [each.communicate()[0] for each in runs] == ["7.0\n"] * 3
    assert all(path.name.startswith("kernel_") for path in kernels.iterdir())
