"""A run that is stopped and resumed ends as one that never stopped."""

import errno
import json
import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from nncli import api
from nncli.diagnostics import NncliError
from nncli.storage.checkpoint import Checkpoint
from nncli.training import loop
from nncli.training.events import Notice
from nncli.training.steps.host import HostStep
from tests.parallel.conftest import TWO_HOSTS, results, until

pytestmark = pytest.mark.extended

slow = pytest.mark.slow
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
SMALL = """
data: {train: data.npz, valid: held.npz, fields: {x: {type: number}, y: {type: category}}}
model:
  hidden: {type: dense, units: 8, activation: tanh}
  drop: {type: dropout, rate: 0.2}
  logits: {type: dense, units: 2}
outputs: {y: logits}
train: {steps: 20, batch: 10, optimizer: {type: adam, lr: 0.1}}
"""
HALVING = """
data: {train: data.npz, fields: {x: {type: number}}}
model: {w: {type: param, init: 10}}
loss: (w - x)**2
train: {steps: 1, optimizer: {type: sgd, lr: 0.25}}
"""
CHECKPOINT = Path("run/checkpoint.safetensors")


@pytest.fixture
def small(project, recipe):
    return project.recipe(SMALL, "small.yaml")


@pytest.fixture
def resume(monkeypatch):
    """Trains with `--resume`, and has Ctrl-C pressed in the step numbered `stop`, from 1."""

    def resume(recipe, *sets, stop=None, out=Path("run")):
        events, steps, compute = [], [], HostStep.loss

        def counting(self, batch):
            # A line search computes one step several times, and a stage ends by checking step 0.
            if all(owner is not self or number < batch.step for owner, number in steps):
                steps.append((self, batch.step))
                if len(steps) == stop:
                    signal.raise_signal(signal.SIGINT)
            return compute(self, batch)

        with monkeypatch.context() as patch:
            patch.setattr(HostStep, "loss", counting)
            overrides = api.Overrides(sets)
            summary = api.train(
                recipe, overrides, out=out, resume=True, html=False, callback=events.append
            )
        return summary | {"notices": " ".join(x.text for x in events if isinstance(x, Notice))}

    return resume


def test_stopping_in_mid_epoch_loses_nothing(project, small, resume):
    assert resume(small, stop=7)["steps"] == 7
    assert "Resuming after step 7." in resume(small)["notices"]
    assert results("run") == results(project.train(small).folder)
    assert results("run")["steps"] == 20


def test_stopping_again_and_again_through_all_stages_loses_nothing(project, recipe, resume):
    stops = []
    while "signal" in (summary := resume(recipe, stop=3)):
        stops.append(summary["steps"])
    assert stops == [3, 6, 9, 12, 15, 18]
    assert results("run") == results(project.train(recipe).folder)


def test_early_stopping_remembers_its_patience(project, small, resume):
    sets = ("train={steps: 500, patience: 4, evaluate_every: 2}",)
    while "signal" in resume(small, *sets, stop=3):
        pass
    assert results("run") == results(project.train(small, *sets).folder)
    assert results("run")["steps"] == results("run")["kept_step"] + 4 * 2


def test_a_finished_run_stays_as_it_is(recipe, resume):
    resume(recipe)
    before = results("run")
    assert resume(recipe)["step_ms"] > 0
    assert results("run") == before


def test_a_longer_run_goes_on_and_says_so(project, small, resume):
    resume(small, "train.steps=13")
    assert "20 steps in place of 13" in resume(small)["notices"]
    assert results("run") == results(project.train(small).folder)


def test_a_longer_run_follows_the_new_schedule(small, resume):
    sets = ("train.schedule=linear", "train.evaluate_every=1")
    resume(small, *sets, "train.steps=2")
    resume(small, *sets, "train.steps=4")
    rates = [record["lr"] for record in results("run")["log"]]
    assert rates == pytest.approx([0.1, 0.1 * 1 / 2, 0.1 * 2 / 4, 0.1 * 1 / 4])


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("train.optimizer.lr=0.2", "`train.optimizer.lr` is 0.2, not 0.1"),
        ("train.optimizer=sgd", '`train.optimizer.type` is "sgd", not "adam"'),
        ("train.clip=1", "`train.clip` is new"),
        ("train.steps=10", "`train.steps` gives 10 steps, not 20"),
        ("model.hidden.units=9", "`model.hidden.units` is 9, not 8"),
        ("seed=1", "`seed` is 1, not 0"),
        ("parallel.shards=2", "`parallel.shards` is 2, not 1"),
        ("parallel.threads=2", "`parallel.threads` is 2, not 1"),
        ("data={train: held.npz, valid: data.npz}", "the data differs: `x` in the train rows"),
        ("data.fields.x.normalize=standard", "`data.fields.x.normalize`"),
    ],
)
def test_any_other_change_is_refused_by_name(small, resume, change, named):
    resume(small, stop=3)
    before = {file: file.read_bytes() for file in Path("run").iterdir()}
    with pytest.raises(NncliError) as refusal:
        resume(small, change)
    assert named in str(refusal.value)
    assert {file: file.read_bytes() for file in Path("run").iterdir()} == before


def test_a_stage_that_has_ended_cannot_grow(recipe, resume):
    resume(recipe, stop=10)
    with pytest.raises(NncliError, match=r"stages\.clipped\.epochs.*has ended"):
        resume(recipe, "train.stages.clipped.epochs=3")


def test_one_changed_cell_is_noticed(project, small, resume):
    resume(small, stop=3)
    columns = dict(np.load("data.npz"))
    columns["x"][17, 2] += 0.001
    project.data(**columns)
    with pytest.raises(NncliError, match="the data differs"):
        resume(small)


def test_the_run_and_its_data_may_move_and_load_is_ignored(project, small, resume):
    start = project.weights({"logits.bias": np.ones(2)})
    whole = project.train(small, f"load={start}")
    resume(small, f"load={start}", stop=3)
    start.unlink()
    Path("run").rename("moved")
    Path("data.npz").rename("other.npz")
    summary = resume(Path("moved/recipe.yaml"), "data.train=other.npz", out=Path("moved"))
    np.testing.assert_equal(load_file("moved/model.safetensors"), whole.tensors)
    assert summary["load"] == whole.summary["load"]


def test_without_out_it_takes_the_last_numbered_folder(project, small, resume):
    assert resume(small, out=None)["run"] == str(Path("runs/small"))
    project.train(small, "train.steps=5")
    assert "after step 5" in resume(small, out=None)["notices"]
    assert results("runs/small-2") == results("runs/small")


def test_it_overwrites_neither_a_model_nor_a_users_recipe(small, resume):
    resume(small)
    CHECKPOINT.unlink()
    with pytest.raises(NncliError, match="without a checkpoint"):
        resume(small)
    shutil.copy(small, "recipe.yaml")
    with pytest.raises(NncliError, match=r"would overwrite recipe\.yaml"):
        resume(Path("recipe.yaml"), out=Path())
    assert Path("recipe.yaml").read_text() == small.read_text()


def test_a_new_checkpoint_has_the_keys_of_a_stored_one(project):
    stored = Path(__file__).parents[1] / "storage/format_3"
    folder = project.train(stored / "net.yaml").folder
    new, old = (Checkpoint.read(x / CHECKPOINT.name).metadata for x in (folder, stored / "stopped"))
    assert new.keys() == old.keys()
    for key in ("identity", "computing", "position", "history"):
        assert new[key].keys() == old[key].keys()
    assert new["identity"]["data"].keys() == old["identity"]["data"].keys()


def test_a_checkpoint_of_the_first_format_still_resumes(project, resume):
    """It was saved after one step. Each step halves the distance from `w` to the mean of `x`."""
    project.data(x=[1.0, 3])
    Path("run").mkdir()
    shutil.copy(Path(__file__).with_name("checkpoint-1.safetensors"), CHECKPOINT)
    assert "after step 1." in resume(project.recipe(HALVING), "train.steps=3")["notices"]
    assert load_file("run/model.safetensors")["w"] == 2 + 8 / 2**3


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=slow)])
def test_checkpoints_come_by_the_clock(small, resume, monkeypatch, workers):
    steps, write = [], Checkpoint.write
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(
        Checkpoint,
        "write",
        lambda x, path: steps.append(x.metadata["history"]["steps"]) or write(x, path),
    )
    resume(small, "train.steps=4", f"parallel.workers={workers}")
    assert steps == [1, 2, 3, 4]


def test_a_full_disk_or_a_kill_in_a_save_leaves_the_last_checkpoint(
    project, small, resume, monkeypatch
):
    def fill_the_disk(_):
        if CHECKPOINT.exists() and Path("run/.checkpoint.safetensors.draft").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_the_disk)
        with pytest.raises(NncliError, match=r"No space left.*last checkpoint is whole"):
            resume(small, "train.checkpoint_every=8")
    Path("run/.checkpoint.safetensors.draft").write_bytes(b"what a kill would leave")
    with Path("run/metrics.jsonl").open("a") as log:
        log.write('{"step": 2')
    assert "after step 8" in resume(small, "train.checkpoint_every=8")["notices"]
    assert results("run") == results(project.train(small, "train.checkpoint_every=8").folder)
    assert not list(Path("run").glob(".*"))


def test_another_group_goes_on_with_the_shards_of_the_first(project, small, resume):
    assert resume(small, "parallel.workers=2", stop=7)["steps"] == 7
    assert resume(small)["shards"] == 2
    assert results("run") == results(project.train(small, "parallel.shards=2").folder)


@slow
@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("ranks", [0, 3])
def test_a_signal_to_a_group_saves_and_one_process_finishes(
    project, small, resume, start, number, ranks
):
    words = ["train", small, "--out", "run", "--json", "--set", "parallel.workers=3"]
    words += ["--set", "train.steps=10000000", "--set", "engine=numpy"]
    job = start(*words, ranks=ranks, env=TWO_HOSTS, process_group=0)
    until(lambda: Path("run/metrics.jsonl").exists() and Path("run/metrics.jsonl").stat().st_size)
    os.killpg(job.pid, number)
    job.communicate(timeout=60)
    stopped = json.loads(Path("run/summary.json").read_text())
    assert stopped["signal"] == number
    assert ranks or job.returncode == 128 + number
    sets = ("train.steps=10000000", "engine=numpy", "parallel.backend=none")
    steps = resume(small, *sets, stop=5)["steps"]
    resume(small, *sets, "parallel.shards=3", stop=steps, out=Path("whole"))
    assert results("run") == results("whole")


@slow
@posix_only
def test_twenty_kills_on_changing_groups_end_in_the_same_bytes(project, recipe, start):
    sets = ["train.stages.clipped.epochs=150", "train.stages.totals.epochs=150"]
    sets += ["train.checkpoint_every=1"]  # so most kills land in a save
    words = ["train", recipe, "--out", "run", "--resume", *(x for y in sets for x in ("--set", y))]
    chance = random.Random(0)

    def saved():
        return CHECKPOINT.exists() and CHECKPOINT.stat().st_mtime_ns

    for _ in range(20):
        workers, before = chance.randint(1, 3), saved()
        job = start(*words, "--set", f"parallel.workers={workers}")
        if chance.random() < 0.8:
            until(lambda: saved() != before)  # noqa: B023
            time.sleep(chance.uniform(0, 0.08))
        else:
            time.sleep(chance.uniform(0, 1))
        job.kill()
        job.finish(-signal.SIGKILL)
    start(*words, ranks=2).finish()
    assert results("run") == results(project.train(recipe, *sets).folder)
