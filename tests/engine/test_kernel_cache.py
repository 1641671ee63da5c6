import numpy as np
import pytest

from nncli.engine.fused import cache
from nncli.ir import ops
from nncli.ir.graph import Input
from nncli.ir.types import Type
from tests.ir.cases import run


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("NNCLI_CACHE", str(tmp_path))
    return tmp_path / "kernels"


def compute_afresh():
    """2 * 3 + 1, as a new process would get it."""
    cache.load_kernel.cache_clear()
    x = Input("x", Type((), "float64"))()
    return run("fused", [x], [ops.relu(x) * 3 + 1], [np.array([2.0])])[0].item()


def test_a_second_start_compiles_nothing(kernels):
    assert compute_afresh() == 7
    written = {path: path.stat().st_mtime_ns for path in kernels.rglob("*.nb?")}
    assert compute_afresh() == 7
    assert written
    assert written == {path: path.stat().st_mtime_ns for path in kernels.rglob("*.nb?")}


@pytest.mark.parametrize("pattern", ["*.nbc", "*.nbi", "*.py"])
def test_a_damaged_entry_is_rebuilt(kernels, pattern):
    compute_afresh()
    (path,) = kernels.rglob(pattern)
    path.write_bytes(path.read_bytes()[:60])
    assert compute_afresh() == 7


def test_changing_a_callee_gives_a_new_entry(kernels, monkeypatch):
    compute_afresh()
    monkeypatch.setattr(cache, "_callees", lambda: "another version of the scalar functions")
    assert compute_afresh() == 7
    assert len(list(kernels.iterdir())) == 2


def test_a_cache_that_cannot_be_written_only_costs_time(kernels):
    kernels.write_text("a file in the folder's place")
    assert compute_afresh() == 7
