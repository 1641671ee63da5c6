"""A `LargeArray` gives what NumPy gives, without ever being read whole."""

import mmap
import os
import pickle
import sys

import numpy as np
import pytest

from nncli.diagnostics import NncliError
from nncli.sources import large
from nncli.sources.large import cache
from nncli.sources.large.array import LargeArray

COUNT = 300
_random = np.random.default_rng(0)
ARRAYS = {
    "reals": _random.normal(size=COUNT),
    "ties": np.where(_random.random(COUNT) < 0.2, np.nan, _random.integers(-2, 3, COUNT)),
    "keys": _random.integers(0, 6, COUNT) ** 2,
    "hashes": _random.integers(0, 2**64, 100, np.uint64).repeat(3)[_random.permutation(COUNT)],
    "order": _random.permutation(COUNT),
    "mask": _random.random(COUNT) < 0.7,
    "matrix": _random.normal(size=(COUNT, 3)),
}


def assigned(target, key, values, ufunc=None):
    target = target.copy()
    ufunc.at(target, key, values) if ufunc else target.__setitem__(key, values)
    return target


EXPRESSIONS = """
    reals * 2 + keys; np.where(mask, reals, -1); matrix - [1, 2, 3]; matrix * reals[:, None]
    np.select([mask, keys > 4], [1, 2], keys); reals.astype("f4"); np.clip(keys, 1, 9); rows + 3
    reals.sum(); mask.mean(); ties.max(); np.fmin.reduce(ties); mask.all(); (keys > 24).any()
    np.isnan(matrix).any(axis=1); keys.argmax(); ties.argmax(); np.count_nonzero(mask)
    divmod(order, 7); np.round(reals, 2); np.isclose(reals, 0, 0, 1)
    np.maximum.accumulate(reals); reals.std(); np.union1d(keys, order)
    np.quantile(reals, 0.9, method="lower"); np.quantile(ties, 0.5, method="lower")
    matrix[..., 1][[[0, 5], [7, 2]]]; matrix[:, ::-1][[[3], [1]]]
    reals.cumsum(); mask.cumsum(); np.diff(keys, prepend=-1); np.flatnonzero(mask); np.ptp(keys)
    reals[order]; reals[mask]; matrix[order]; reals[rows[5:200]]; rows[order]; rows[mask]
    reals[::-7]; reals[-1]; matrix[..., 1]; matrix[4, 2]; reals[[3, -2]]; matrix.ravel()
    reals.take(keys * 20, mode="clip"); np.concatenate([keys, [1.5], reals]); np.append(0, mask)
    np.sort(reals); np.sort(ties); np.sort(hashes); np.median(reals); np.median(keys[1:])
    reals.argsort(kind="stable"); ties.argsort(kind="stable"); keys.argsort(kind="stable")
    hashes.argsort(kind="stable"); np.unique(ties, True, True, True); np.unique(rows, True, True)
    np.unique(keys, True, True, True); np.unique(hashes, True, True, True); np.bincount(order)
    np.bincount(keys, mask, 40); np.bincount(rows); np.isin(order, order[:50]); np.isin(keys, [4])
    np.sort(keys).searchsorted(order, "right"); np.sort(reals).searchsorted(0.1); keys.repeat(keys)
    assigned(reals, order, keys); assigned(reals, mask, 0); assigned(rows, slice(3, 9), 1)
    assigned(rows, -keys, order, np.minimum); assigned(reals, rows, keys, np.add)
"""


@pytest.mark.parametrize("line", EXPRESSIONS.strip().splitlines(), ids=lambda line: line[4:30])
def test_numpy_gives_the_same(small_blocks, monkeypatch, line):
    given = {name: large.collected([x]) for name, x in ARRAYS.items()}
    given["rows"] = large.arange(COUNT)
    assert all(map(large.is_large, given.values()))
    for expression in line.split(";"):
        expected = eval(expression.strip(), globals(), ARRAYS | {"rows": np.arange(COUNT)})
        with monkeypatch.context() as patch:
            if "searchsorted" not in line and "isin" not in line:  # which map a window at a time
                patch.setattr(LargeArray, "__array__", None)
            found = eval(expression.strip(), globals(), given)
        pairs = [(found, expected)]
        for own, wanted in zip(*pairs[0], strict=True) if type(expected) is tuple else pairs:
            np.testing.assert_array_equal(np.asarray(own), wanted, expression, strict=True)


def test_a_slice_does_not_see_a_later_change(small_blocks):
    values = large.collected([np.arange(100)])
    before, doubled = values[:], large.rowwise(np.negative, values)
    values += 1
    assert (before[5], doubled[5], values[5]) == (5, -5, 6)


def test_ranges_and_constants_take_no_room():
    rows, zeros = large.arange(10**12), large.full(10**12, 0)
    assert (rows[5::2] + 1)[[0, -1]].tolist() == [6, 10**12]
    assert len(pickle.dumps([rows, zeros])) < 1000


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_reading_at_random_leaves_nothing_resident():
    def resident():
        with open("/proc/self/status") as status:  # noqa: PTH123
            return sum(int(x.split()[1]) for x in status if x.startswith(("RssFile", "RssShmem")))

    values = large.collected([np.arange(1 << 21)], to_disk=True)
    indices = np.random.default_rng(0).integers(0, 1 << 21, 10_000)
    values[indices[:5]]
    before = resident()
    assert (values[indices] == indices).all()
    assert (resident() - before) * 1024 < values.nbytes / 4


def test_a_map_is_read_without_madvise(small_blocks, monkeypatch):
    monkeypatch.delattr(mmap, "MADV_DONTNEED", raising=False)
    assert large.collected([np.arange(100)])[[0, 99]].tolist() == [0, 99]


calls = []


@large.cached
def shifted(values, shift):
    calls.append(shift)
    return {"values": values + shift}


@pytest.fixture
def entries(small_blocks):
    calls.clear()
    return lambda: sorted((small_blocks / "data").iterdir())


def test_an_entry_is_found_by_the_content_of_its_inputs(entries):
    for values, shift in [(0.0, 1), (0.0, 1), (0.0, 2), (5.0, 1)]:
        result = shifted(large.collected([np.full(100, values)]), shift)
        assert result["values"][99] == values + shift
    assert calls == [1, 2, 1]
    if os.name == "posix":
        assert {x.stat().st_mode & 0o77 for x in [*entries(), entries()[0].parent]} == {0}


@pytest.mark.skipif(os.name != "posix", reason="Windows refuses to delete a file that is in use")
def test_entries_may_be_deleted_or_damaged(entries):
    values = large.collected([np.arange(100)])
    result = shifted(values, 1)["values"]
    content = entries()[0].read_bytes()
    (path := entries()[0]).unlink()
    assert result.sum() == 5050
    for damaged in (content[:-20], b"", bytes(len(content))):
        path.unlink(missing_ok=True)
        path.write_bytes(damaged)
        assert shifted(values, 1)["values"].sum() == 5050
    path.parent.chmod(0o777)  # anyone could have written the entry
    shifted(values, 1)
    assert len(calls) == 5


def test_the_entries_used_least_recently_make_room(entries, monkeypatch):
    monkeypatch.setenv("NNCLI_CACHE_GB", str(2500 / 1e9))  # two entries of 800 bytes and a little
    values = large.collected([np.arange(100)])
    for shift in (1, 2, 1, 3, 1, 2):
        for path in entries() if calls else ():
            os.utime(path, (0, path.stat().st_mtime - 10))
        shifted(values, shift)
    assert calls == [1, 2, 3, 2]
    assert shifted(large.collected([np.arange(400)]), 1)["values"][-1] == 400
    assert len(entries()) == 2
    monkeypatch.setenv("NNCLI_CACHE_GB", "much")
    with pytest.raises(NncliError, match="NNCLI_CACHE_GB is `much`"):
        shifted(values, 9)


def test_a_file_that_changes_while_it_is_read_is_not_cached(entries, tmp_path):
    (path := tmp_path / "t.txt").write_text("a" * 100)
    with pytest.raises(NncliError, match="changed while it was read"):
        cache.cached_for_files([path], str, lambda: path.write_text("b" * 101))
    assert cache.cached_for_files([path], str, path.read_text) == "b" * 101
