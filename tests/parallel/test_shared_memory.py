"""These tests cover shared memory and the collectives, with threads as ranks."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from nncli.diagnostics import NncliError
from nncli.parallel.shared_memory import (
    SharedMemoryGroup,
    control_bytes,
    create_shared,
    map_shared,
    pickle_shared,
)
from nncli.sources.large.maps import mapped_zeros


@pytest.fixture(params=["nameless", "in files"])
def together(request, monkeypatch):
    if request.param == "in files":  # as on macOS and Windows
        monkeypatch.delattr(os, "memfd_create", raising=False)

    def run(work, size=3):
        failures = []

        def run_rank(rank):
            try:
                failure = lambda: next(iter(failures), None)  # noqa: E731
                return work(SharedMemoryGroup("processes", rank, size, map_shared(path), failure))
            except BaseException as error:
                failures.append(error)
                raise

        with create_shared(control_bytes(size)) as path, ThreadPoolExecutor(size) as pool:
            return list(pool.map(run_rank, range(size)))

    return run


def test_values_of_any_length_reach_all_or_the_first(together):
    values = [b"", os.urandom(1_000_000), os.urandom(300_000)]
    assert together(lambda group: group.all_gather_object(values[group.rank])) == [values] * 3
    assert together(lambda group: group.gather_object(values[group.rank])) == [values, [], []]


def test_a_fast_rank_never_overwrites_what_a_slow_one_reads(together):
    def work(group):
        post = group.all_gather_buffer(1, "int64")
        return [post(np.array([3 * turn + group.rank])).ravel().tolist() for turn in range(200)]

    assert together(work) == [np.arange(600).reshape(200, 3).tolist()] * 3


def test_ranks_see_one_copy_of_what_is_shared(together):
    table = np.arange(20_000.0).reshape(-1, 2)

    def work(group):
        shared = group.broadcast_on_host(
            None if group.rank else {"column": table[:, 1], "same": [table] * 2}
        )
        assert shared["same"][0] is shared["same"][1]
        assert (shared["column"] == table[:, 1]).all()
        group.barrier()
        shared["column"][group.rank] = -1
        group.barrier()
        return shared["column"][:4].tolist()

    assert together(work) == [[-1, -1, -1, 7]] * 3


def test_a_mapped_file_is_mapped_again_and_not_copied(tmp_path):
    np.save(tmp_path / "big.npy", whole := np.arange(30_000).reshape(-1, 3))
    column = np.asarray(np.load(tmp_path / "big.npy", mmap_mode="r"))[5:, 1]
    with create_shared(0) as path:
        pickled = pickle_shared(column, path)
        assert Path(path).stat().st_size == 0
    assert len(pickled) < 1000
    assert (pickle.loads(pickled) == whole[5:, 1]).all()


def test_a_temporary_map_reaches_another_process_even_once_its_first_owner_is_gone():
    pictures = mapped_zeros((100, 100), "int64", "pictures", "")
    pictures[:] = np.arange(100)
    with create_shared(0) as path:
        again = pickle.loads(pickle_shared(pictures, path))
    del pictures
    with create_shared(0) as path:
        pickled = pickle_shared(again[50:], path)
        if sys.platform == "linux":  # elsewhere shared memory is a file too, and takes a copy
            assert Path(path).stat().st_size == 0
        program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).sum())"
        said = subprocess.check_output([sys.executable, "-c", program], input=pickled)
    assert int(said) == 50 * sum(range(100))


def test_one_ranks_error_is_everyones(together):
    def work(group):
        def fail():
            if group.rank == 2:
                raise NncliError("no such file")

        with pytest.raises(NncliError) as raised:
            group.run_on_all(fail)
        return str(raised.value)

    assert together(work) == ["on rank 2: no such file"] * 3
