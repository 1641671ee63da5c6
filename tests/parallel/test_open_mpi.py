"""These tests cover what Open MPI does differently. `.ci/openmpi` runs them."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.parallel.conftest import MPIEXEC, PATIENCE, ROOT, until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("openmpi" not in (MPIEXEC or ""), reason="needs Open MPI"),
]
# Each rank is a host of its own. Pages that are never written take no memory.
LONG_MESSAGES = """
from mpi4py import MPI
from nncli.parallel.mpi import MpiGroup
from nncli.parallel.process_group import SINGLE_PROCESS

group, count = MpiGroup(MPI, MPI.COMM_WORLD, MPI.COMM_WORLD.Dup(), SINGLE_PROCESS), 2**31 + 2
array = group.zeros(count, "uint8")
group.write_on_root(array, lambda: array.put(-1, 7))
assert array[-1] == 7

array[-2 + group.rank] = 10 + group.rank
group.all_gather_slices(array, [[slice(0, count - 1)], [slice(count - 1, count)]])()
assert array[-2:].tolist() == [10, 11]
del array

messages = group.all_to_all_buffer(count, "uint8", [0, count - 1, count])
messages.own[-2:] = [20 + group.rank, 30 + group.rank]
messages.deliver(2)
assert [each[-1] for each in messages.slices] == [[20, 21], [30, 31]][group.rank]
"""


def test_messages_may_have_more_than_2_to_the_31_elements():
    command = [MPIEXEC, "-n", "2", sys.executable, "-m", "mpi4py", "-c", LONG_MESSAGES]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)


def test_sigusr1_leaves_time_to_save(recipe, start):
    Path("slow_disk.py").write_text(
        "import os, time\nsync = os.fsync\nos.fsync = lambda file: (time.sleep(1), sync(file))\n"
    )
    words = ["--set", "train.stages.clipped.epochs=1000000", "--plugin", "slow_disk.py"]
    job, log = start("train", recipe, "--out", "run", *words, ranks=2), Path("run/metrics.jsonl")
    until(lambda: log.exists() and log.stat().st_size)
    job.send_signal(signal.SIGUSR1)
    job.communicate(timeout=PATIENCE)
    assert job.returncode == 128 + signal.SIGUSR1
    assert json.loads(Path("run/summary.json").read_text())["signal"] == signal.SIGUSR1
    assert Path("run/checkpoint.safetensors").exists()
