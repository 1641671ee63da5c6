"""These tests run folds and searches on real workers and MPI ranks, and stop or kill them."""

import os
import signal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

import nncli
from nncli import api
from tests.experiments.conftest import RECIPE, WITHOUT_FOLDS, made_up, results, search, trials
from tests.helpers import Project
from tests.parallel.conftest import until

pytestmark = pytest.mark.slow

# From trial 12 on, the sampler and the pruner go by the scores of earlier trials.
SEARCH = WITHOUT_FOLDS, "search.trials=20", "train.epochs=10"
ENDLESS = "train.epochs=1e7"
PLUGIN = """
from nncli.plugin import Layer, layer

@layer("doubled")
class Doubled(Layer):
    def build(self, scope, x):
        return 2 * x
"""


def options(*sets):
    return ["--out", "run", *(word for each in sets for word in ("--set", each))]


def finished_lines():
    path = Path("run/trials.jsonl")
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def worker_of(process):
    return int(until(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text).split()[0])


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """The results of the search in one process, without an interruption."""
    project = Project(tmp_path_factory.mktemp("alone"))
    project.data(**made_up())
    search(recipe := project.recipe(RECIPE), *SEARCH, out=project.folder / "run")
    assert "pruned" in {trial["state"] for trial in trials(project.folder / "run")}
    return recipe, results(project.folder / "run")


def test_mpi_ranks_give_the_same_search_and_folds(project, expected, start):
    recipe, wanted = expected
    start("search", recipe, *options(*SEARCH, "parallel.workers=null"), ranks=2).finish()
    assert results() == wanted
    start("train", recipe, "--out", "folded", "--set", "parallel.workers=null", ranks=2).finish()
    assert results("folded") == results(project.train(recipe).folder)


def test_a_search_ends_the_same_after_kills_on_any_workers(project, expected, start):
    recipe, wanted = expected
    stops = [(1, 2, signal.SIGKILL, -9), (1, 5, signal.SIGINT, 130), (3, 14, signal.SIGKILL, -9)]
    for workers, count, number, status in stops:
        sets = *SEARCH, f"parallel.workers={workers}"
        process = start("search", recipe, "--resume", *options(*sets))
        until(lambda: len(finished_lines()) >= count)  # noqa: B023
        process.send_signal(number)
        process.finish(status)
    kept = finished_lines()
    search(recipe, *SEARCH, resume=True)
    assert results() == wanted
    assert {*kept} <= {*finished_lines()}  # a repeated trial would have other times


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_interrupted_folds_end_the_same(project, recipe, start, number):
    sets = "train={epochs: 150, evaluate_every: 100, checkpoint_every: 100}"
    process = start("train", recipe, *options(sets, "parallel.workers=2"))
    until(Path("run/folds/0/checkpoint.safetensors").exists)
    process.send_signal(number)
    process.finish(143 if number == signal.SIGTERM else -9)
    assert not Path("run/model.safetensors").exists()
    api.train(recipe, api.Overrides([sets]), out=Path("run"), resume=True, html=False)
    assert results() == results(project.train(recipe, sets).folder)


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="finds the worker in /proc")
@pytest.mark.parametrize(
    ("number", "status", "words"),
    [(signal.SIGKILL, 1, "worker 1 was killed by SIGKILL"), (signal.SIGTERM, 143, "--resume")],
)
def test_a_signal_to_one_worker_ends_the_command(recipe, start, number, status, words):
    process = start("train", recipe, *options(ENDLESS, "parallel.workers=2"))
    log = Path("run/folds/1/metrics.jsonl")
    until(lambda: log.exists() and log.stat().st_size)
    os.kill(worker_of(process), number)
    process.finish(status)
    assert words in process.out + process.err


@pytest.mark.parametrize("kind", ["csv", "parquet", "npy"])
def test_workers_get_each_kind_of_source_and_plug_ins(project, recipe, columns, no_plugins, kind):
    columns["x"] = columns["x"][:, 0]
    csv.write_csv(pa.table(columns), "data.csv")
    parquet.write_table(pa.table(columns), "data.parquet")
    for name, column in columns.items():
        np.save(f"{name}.npy", column)
    Path("doubled.py").write_text(PLUGIN)
    source = {name: f"{name}.npy" for name in columns} if kind == "npy" else f"data.{kind}"
    settings = {"data.train": source, "data.fields.x.shape": [1]}
    settings |= {"model.twice": {"type": "doubled"}, "outputs.kind": "twice"}
    runs = [
        nncli.train(recipe, settings=settings | {"parallel.workers": count}, plugins="doubled.py")
        for count in (1, 2)
    ]
    assert [run.summary["workers"] for run in runs] == [1, 2]
    assert results(runs[0]) == results(runs[1])
