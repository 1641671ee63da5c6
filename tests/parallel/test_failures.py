"""Whatever fails, the whole run ends with its cause and leaves nothing behind."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from nncli import api
from nncli.diagnostics import NncliError
from tests.parallel.conftest import TWO_HOSTS, until

pytestmark = [
    pytest.mark.extended,
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
]
slow = pytest.mark.slow
ENDLESS = """
data: {train: data.npz, fields: {x: {type: number}}}
model: {w: {type: param, init: 1}}
loss: (w - x)**2
train: {steps: 1000000000, batch: 4, evaluate_every: 100}
engine: numpy
"""
# Every rank loads it as a plug-in. In step 5 each notes its process, and then acts its part.
PLUGIN = """
import os, signal, time
from nncli.training.steps.host import HostStep

compute = HostStep.loss

def acting(self, batch):
    if batch.step == 5:
        os.symlink(str(os.getpid()), f"rank{self.group.rank}")
        self.group.all_gather_object(None)
        exec(PARTS[self.group.rank])
    return compute(self, batch)

HostStep.loss = acting
"""
BUSY = "while True: time.sleep(0.01)"
RAISE = "raise RuntimeError('the disk is on fire')"
DIE = "os.kill(os.getpid(), signal.SIGKILL)"


@pytest.fixture
def train(project, start):
    project.data(x=np.arange(8.0))

    def train(*parts, words=(), **options):
        Path("parts.py").write_text(f"PARTS = {parts!r}\n{PLUGIN}")
        words = [*words, "--plugin", "parts.py", "--set", f"parallel.workers={len(parts)}"]
        return start("train", project.recipe(ENDLESS).name, "--out", "run", *words, **options)

    return train


def alive():
    """Return the ranks that still run. One that has ended may stay as a zombie, with no memory."""
    found = []
    for link in Path().glob("rank*"):
        try:
            if Path("/proc", link.readlink(), "maps").read_bytes():
                found.append(link.name)
        except (FileNotFoundError, ProcessLookupError):
            continue
    return found


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        (["", RAISE], "in worker 1: RuntimeError: the disk is on fire"),
        (["", DIE], "worker 1 was killed by SIGKILL"),
        pytest.param([BUSY, "", DIE], "worker 2 was killed by SIGKILL", marks=slow),
        pytest.param(["", "os._exit(3)", BUSY], "worker 1 ended with status 3", marks=slow),
        pytest.param(["open('/nowhere/x')", BUSY], "No such file", marks=slow),
    ],
)
def test_a_failing_worker_ends_the_run_with_its_cause(train, parts, cause):
    assert cause in train(*parts).finish(1).err
    assert not alive()


@pytest.mark.parametrize(
    ("parts", "env", "cause"),
    [
        pytest.param(["", RAISE], {}, "the disk is on fire", marks=slow),
        pytest.param([BUSY, "", RAISE], TWO_HOSTS, "the disk is on fire", marks=slow),
        pytest.param([RAISE, BUSY], {}, "the disk is on fire", marks=slow),
        pytest.param(["", DIE], {}, "Killed", marks=slow),
        pytest.param(["", DIE], TWO_HOSTS, "Killed", marks=slow),
    ],
)
def test_a_failing_rank_ends_the_job_with_its_cause(train, parts, env, cause):
    job = train(*parts, ranks=len(parts), env=env)
    output = "".join(job.communicate(timeout=120))
    assert job.returncode and cause in output
    until(lambda: not alive())


def test_a_live_folder_is_refused_until_its_first_process_is_killed_and_nothing_stays(
    project, train
):
    job = train("", BUSY)
    until(lambda: len(alive()) == 2)
    shared = [x for x in Path(f"/proc/{job.pid}/maps").read_text().splitlines() if " rw-s " in x]
    assert shared and all(line.endswith("(deleted)") for line in shared)  # so none can stay
    for again in (project.train, lambda *given, out: resumed(project)):
        with pytest.raises(NncliError, match="another run is training into"):
            again(ENDLESS, out="run")
    os.kill(job.pid, signal.SIGKILL)
    job.wait()  # its memory goes a moment before its lock
    until(lambda: not alive())
    assert resumed(project)["steps"] == 3


def resumed(project):
    overrides = api.Overrides(["train.steps=3"])
    return api.train(project.recipe(ENDLESS), overrides, out=Path("run"), resume=True)


def test_a_launcher_of_another_mpi_is_an_error(train):
    pytest.importorskip("mpi4py")
    job = train("", env={"OMPI_COMM_WORLD_SIZE": "4"}).finish(1)
    assert "the launcher started 4 ranks, but MPI sees 1" in job.err
    assert not Path("run").exists()


@slow
@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ([".", "--set", "train.batch=2"], "rank 1 does not agree with rank 0: `train.batch` is 2"),
        ([".", "--set", "train.steps=2"], "`train` has 2 steps"),
        ([".", "--set", "data.train=other.npz"], "the data differs: `x` in the train rows"),
        ([".", "--set", "data.train=none.npz"], "on rank 1: "),
        ([".", "--set", "train.epohcs=2"], "on rank 1: "),
        ([".", "--with", "none.yaml"], "on rank 1: "),
    ],
)
def test_ranks_that_differ_say_how_and_write_nothing(project, train, second, cause):
    project.data("other.npz", x=np.arange(8.0) + 1)
    job = train("", "", ranks=[["."], second]).finish(1)
    assert job.err.count(cause) == job.err.count("error") == 1
    assert not Path("run").exists()


@slow
@pytest.mark.parametrize("ranks", [0, 2])
def test_a_group_names_a_divergence_once_and_saves_the_last_good_weights(train, ranks):
    job = train("", "", words=["--set", "loss=w * log(6 - x)"], ranks=ranks).finish(1)
    assert job.err.count("is the first to become") == 1
    assert Path("run/model.safetensors").exists()
