"""These tests check what `auto` picks, on machines of a given size."""

import os
import signal
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.shapes import make_data
from nncli import api
from nncli.diagnostics import NncliError, Report
from nncli.engine import cost_model
from nncli.model.layer_types.base import LAYERS
from nncli.parallel import machine
from nncli.parallel.machine import cores_of, launched_ranks, stop_signals
from nncli.recipe.overrides import Overrides
from nncli.recipe.recipe import read_recipe
from nncli.runtime.launcher import ParallelOptions
from nncli.runtime.worker_count import pool_size
from nncli.training import execution
from nncli.training.execution import choose_execution
from nncli.training.plan import make_plan, step_graphs

ROOT = Path(__file__).parents[2]


@pytest.fixture
def chooser(project, monkeypatch, no_plugins):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)

    def chooser(name, *sets):
        path = ROOT / "recipes" / f"{name}.yaml"
        if not path.exists():
            path = ROOT / "benchmarks/workloads" / path.name
            sets = (f"data.train={project.data(**make_data(name, 128))}", *sets)
        plan = make_plan(read_recipe(path, Report(), Overrides(sets)), Report(), with_data=True)
        graphs = step_graphs(plan)

        def choose(cores=2, kept=None, **asked):
            wanted = replace(plan, parallel=ParallelOptions(**asked))
            for module in (cost_model, execution):
                monkeypatch.setattr(module, "usable_threads", lambda: cores)
            chosen = choose_execution(wanted, graphs, cores=cores, kept=kept)
            return chosen.workers, chosen.threads, chosen.shards

        return choose

    return chooser


@pytest.mark.parametrize("name", ["mlp", "cnn", "lstm", "gpt", "cell"])
def test_heavy_models_get_a_worker_for_each_core(chooser, name):
    assert chooser(name)() == (2, 1, 2)


@pytest.mark.parametrize("name", ["tabular", "digits"])
def test_light_models_stay_in_one_process(chooser, name):
    assert chooser(name)(cores=64) == (1, 1, 1)


def test_a_size_that_fitting_decides_is_guessed(chooser):
    assert chooser("mlp", "model.narrow={type: pca, variance: 0.9}", "train.steps=10000")()[0] == 2


@pytest.mark.parametrize(
    "preset", sorted((ROOT / "configs/parallel").iterdir()), ids=lambda x: x.stem
)
def test_the_presets_are_valid(preset):
    overrides = api.Overrides(withs=[Path(f"nncli:parallel/{preset.stem}")])
    assert api.validate(ROOT / "recipes/digits.yaml", overrides, data=False) == []


def test_a_short_run_does_not_wait_for_workers(chooser):
    assert chooser("cnn", "train.steps=5")()[0] == 1


def test_threads_fit_the_cores_and_follow_the_shards_alone(chooser):
    choose = chooser("mlp")
    for cores in (1, 2, 3, 16, 200):
        workers, threads, _ = choose(cores)
        assert workers * threads <= cores
    assert choose(threads=2) == (1, 2, 1)
    assert choose(shards=8) == (2, 1, 8)
    assert choose(shards=2, backend="none") == (1, 1, 2)
    assert choose(8, shards=4, workers=1)[1] == choose(8, shards=4, workers=4)[1]


def test_many_cores_leave_each_worker_several_rows(chooser):
    workers, _, _ = chooser("cnn", "train.steps=20000")(64)
    assert 8 <= workers <= 64 // 4


def test_one_process_on_many_cores_gets_many_threads(chooser):
    choose = chooser("resnet")
    assert choose(64, workers=1)[1] >= 8
    assert choose(2, workers=1)[1] == 2


def test_workers_are_as_many_as_fit_in_memory(chooser, monkeypatch):
    """Python with NumPy, pyarrow and LLVM takes over 100 MB, so 1 GB has no room for ten."""
    choose = chooser("cnn", "train.steps=20000")
    ample = choose(16)
    monkeypatch.setattr(machine, "_memory_limit", lambda: 1e9)
    assert 1 < choose(16)[0] < 8 < ample[0]
    assert 1 < choose(16, backend="processes")[0] < 8
    assert choose(16, workers=12)[0] == 12
    kept = {"engine": "fused", "threads": ample[1], "shards": ample[2]}
    workers, *rest = choose(16, kept)
    assert workers < 8 and tuple(rest) == ample[1:]
    assert 1 < pool_size(ParallelOptions(), 16, tasks=16) < 8
    assert pool_size(ParallelOptions(), 16, tasks=16, task_bytes=5e8) == 1


def test_each_workers_gradient_must_fit(chooser, monkeypatch):
    """The weights and Adam's two moments are held once, and a gradient by each worker."""
    choose, size = chooser("mlp"), 4 * (785 * 512 + 513 * 256 + 257 * 10)
    monkeypatch.setattr(machine, "_memory_limit", lambda: (3 + 5) * size)
    assert choose(8, workers=5)[0] == 5
    with pytest.raises(NncliError, match="a gradient in each of 6 workers"):
        choose(8, workers=6)


def test_a_model_with_a_batch_norm_gets_workers_too(chooser):
    assert chooser("cnn", "blocks.stage.body.norm={type: batch_norm}")() == (2, 1, 2)


def test_auto_leaves_room_on_request_and_keeps_a_scripts_layers_at_home(chooser, monkeypatch):
    choose = chooser("mlp")
    with monkeypatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        assert choose()[0] == 1
    LAYERS["own"] = type("Own", (), {"__module__": "__main__"})
    assert choose()[0] == 1


@pytest.mark.parametrize(
    ("ranks", "cores"),
    [
        ([(0, range(8), np.inf)] * 2, 8),
        ([(0, range(8), 2)] * 2, 2),  # a container's quota
        ([(0, [0], np.inf), (0, [1], np.inf)], 2),  # bound by the launcher
        ([(0, range(8), np.inf), (1, range(4), np.inf)], 8),  # the smaller host decides
        ([(0, [0], np.inf)] * 3, 3),  # each still needs a thread
    ],
)
def test_ranks_share_out_their_hosts_cores(ranks, cores):
    ranks = [(host, set(own), quota) for host, own, quota in ranks]
    assert (
        cores_of(SimpleNamespace(host=0, size=len(ranks), all_gather_object=lambda _: ranks))
        == cores
    )


@pytest.mark.parametrize(
    ("variable", "value", "ranks"),
    [
        ("PMI_SIZE", "1", 1),
        ("OMPI_COMM_WORLD_SIZE", "4", 4),
        ("SLURM_STEP_NUM_TASKS", "4", 4),
        ("SLURM_STEP_NUM_TASKS", "1", 0),
        ("SLURM_NTASKS", "4", 0),  # a batch script, before any srun
    ],
)
def test_launchers_are_known_by_their_variables(monkeypatch, variable, value, ranks):
    monkeypatch.setenv(variable, value)
    assert launched_ranks() == ranks


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
@pytest.mark.parametrize(
    ("is_task", "more", "ranks"),
    [
        (False, {}, 0),  # typed into `srun -n 4 --pty bash`
        (False, {"PMI_SIZE": 4}, 0),  # where Slurm's default is `--mpi=pmi2`
        (False, {"PMI_SIZE": 2, "MPI_LOCALNRANKS": 2}, 2),  # `mpiexec -n 2`, typed there
        (False, {"PMI_SIZE": 4, "OMPI_COMM_WORLD_SIZE": 2}, 2),
        (True, {}, 4),  # `srun -n 4 --pty nncli`, or another `srun` typed there
        (False, {"SLURM_PROCID": 3}, 4),
    ],
)
def test_a_shell_under_srun_is_no_rank(monkeypatch, is_task, more, ranks):
    step = {"SLURM_STEP_NUM_TASKS": 4, "SLURM_PTY_PORT": 40000, "SLURM_PROCID": 0}
    for name, value in (step | {"SLURM_TASK_PID": os.getpgrp() + (not is_task)} | more).items():
        monkeypatch.setenv(name, str(value))
    assert launched_ranks() == ranks


@pytest.mark.skipif(os.name != "posix", reason="needs SIGUSR1")
def test_only_open_mpi_takes_sigusr1_from_the_program(monkeypatch):
    assert signal.SIGUSR1 not in stop_signals()
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    assert signal.SIGUSR1 in stop_signals()
