"""The result depends on the number of shards, and not on the backend or the number of workers."""

import json
import os
import shutil
import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import nncli
from nncli import api
from tests.parallel.conftest import MPIEXEC, ROOT, TWO_HOSTS, results

pytestmark = pytest.mark.slow
slow = pytest.mark.slow
FUSED_NORM = ["engine=fused", "model.scaled={type: batch_norm}"]
WIDE = ["model.narrow.units=3001", "train.stages.totals.optimizer.lr=1e-5"]
PLAIN = """
dtype: float64
data: {train: data.npz, fields: {x: {type: number}}}
model: {w: {type: param, init: 1}}
loss: w * x
train: {steps: 1, batch: all, shuffle: false, optimizer: {type: sgd, lr: 1}}
parallel: {workers: 2}
"""


@pytest.mark.parametrize(
    ("workers", "sets"),
    [
        (2, []),
        (2, ["model.scaled={type: batch_norm}"]),
        pytest.param(3, [*FUSED_NORM, "parallel.shards=8"], marks=slow),
        pytest.param(3, [], marks=slow),
        pytest.param(2, ["engine=fused", "parallel.shards=2"], marks=slow),
        pytest.param(3, ["engine=fused", "parallel.shards=7"], marks=slow),
        pytest.param(3, ["parallel.shards=1"], marks=slow),
        pytest.param(4, ["model.scaled={type: batch_norm}", "dtype=float64"], marks=slow),
        pytest.param(3, ["engine=fused", *WIDE], marks=slow),
    ],
)
def test_processes_give_the_bytes_of_one(project, recipe, workers, sets):
    alone = project.train(recipe, *sets, "parallel.backend=none")
    group = project.train(recipe, *sets, f"parallel.workers={workers}")
    assert (group.summary["backend"], group.summary["workers"]) == ("processes", workers)
    assert results(group.folder) == results(alone.folder)


@pytest.mark.parametrize(
    ("ranks", "env", "sets"),
    [
        (2, {}, []),
        pytest.param(3, TWO_HOSTS, [], marks=slow),
        pytest.param(3, {}, [], marks=slow),
        pytest.param(2, TWO_HOSTS, [*FUSED_NORM, "parallel.shards=5"], marks=slow),
        pytest.param(2, TWO_HOSTS, ["engine=fused", "parallel.shards=2"], marks=slow),
        pytest.param(4, TWO_HOSTS, ["model.scaled={type: batch_norm}"], marks=slow),
        pytest.param(2, TWO_HOSTS, [*WIDE, "parallel.shards=5"], marks=slow),
    ],
)
def test_ranks_give_the_bytes_of_one_and_only_the_first_writes(
    project, recipe, start, ranks, env, sets
):
    Path("elsewhere").mkdir()
    options = [word for each in sets for word in ("--set", each)]
    folders = [["."], *[["elsewhere"]] * (ranks - 1)]
    job = start("train", recipe, "--out", "run", "--json", *options, ranks=folders, env=env)
    alone = project.train(recipe, *sets, "parallel.backend=none")
    summary = json.loads(job.finish().out)
    assert (summary["backend"], summary["workers"]) == ("mpi", ranks)
    assert results("run") == results(alone.folder)
    assert job.err.count("parameters;") == 1
    assert not list(Path("elsewhere").iterdir())


def test_ranks_that_cannot_open_each_others_memory_send_it_in_pieces(project, recipe, start):
    """Each rank has a user namespace, as under Apptainer. A count of 7 stands in for 2^31."""
    within = ["unshare", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*within, "true"]).returncode:
        pytest.skip("needs user namespaces")
    Path("short.py").write_text("from nncli.parallel import mpi\nmpi._MAX_COUNT = 7\n")
    # MPI itself must not reach into the other ranks either.
    env = {"MPIR_CVAR_CH4_CMA_ENABLE": "0", "OMPI_MCA_btl_vader_single_copy_mechanism": "none"}
    env |= {"UCX_POSIX_USE_PROC_LINK": "n", "UCX_TLS": "^cma"}
    words = ["train", recipe, "--out", "run", "--json", "--plugin", "short.py"]
    job = start(*words, ranks=2, env=env, within=within)
    alone = project.train(recipe, "parallel.backend=none")
    assert json.loads(job.finish().out)["workers"] == 2
    assert results("run") == results(alone.folder)


@pytest.mark.parametrize("shards", [2, pytest.param(20, marks=slow)])
def test_shard_counts_agree_to_rounding(project, recipe, shards):
    sets = ("dtype=float64", "parallel.backend=none")
    whole = project.train(recipe, *sets, "parallel.shards=1").tensors
    for path, tensor in project.train(recipe, *sets, f"parallel.shards={shards}").tensors.items():
        np.testing.assert_allclose(tensor, whole[path], rtol=0, atol=1e-8)


def test_workers_weigh_rows_and_tokens_and_draw_by_row(project):
    """Each stage has a parameter of its own, and one step from 1 takes the mean of its slope."""
    project.data(x=[1.0, 2, 3, 4, 10])
    project.data("tokens.npz", x=[4.0, -1, -1, -1, 0, 0, 0, -1])
    project.data("equal.npz", x=[1.0] * 2)
    sets = [
        "model={a: {type: param, init: 1}, b: {type: param, shape: 64, init: 1}}",
        "model.drop={type: dropout, from: b * x, rate: 0.5}",
        "train.stages.rows={}",
        "train.stages.tokens={data: {train: tokens.npz}, loss: {value: a * x, weight: x >= 0}}",
        "train.stages.masks={data: {train: equal.npz}, loss: sum(drop), steps: 2}",
    ]
    run = project.train(PLAIN, *sets)
    assert [record["train"]["loss"] for record in run.log[:2]] == [4, 1]
    assert (run.tensors["w"], run.tensors["a"]) == (1 - 4, 1 - 1)
    # An element falls by 1 for each of the four masks that keeps it. If the two rows or the two
    # steps had equal masks, it could only fall by an even number.
    assert set(1 - run.tensors["b"]) == {0, 1, 2, 3, 4}
    assert (
        run.tensors["b"] == project.train(PLAIN, *sets, "parallel.workers=1").tensors["b"]
    ).all()


@pytest.mark.parametrize("workers", [2, pytest.param(3, marks=slow)])
def test_workers_evaluate_and_predict_as_one_does(project, recipe, workers):
    run = project.train(recipe, "metrics.spread=(wide - mean_rows(wide))**2").folder
    alone, group = (api.Overrides([f"parallel={{threads: 1, workers: {x}}}"]) for x in (1, workers))
    data, sums = Path("held.npz"), ["total=wide"]
    assert api.evaluate(run, data, group, sums=sums) == api.evaluate(run, data, alone, sums=sums)
    np.testing.assert_equal(api.predict(run, data, group), api.predict(run, data, alone))


@slow
@pytest.mark.parametrize("env", [{}, TWO_HOSTS])
@pytest.mark.parametrize("command", [["evaluate", "--json"], ["predict"]])
def test_ranks_evaluate_and_predict_files_that_only_the_first_sees(
    project, recipe, start, command, env
):
    project.train(recipe, out="run")
    Path("elsewhere").mkdir()
    words = [*command, "run", "held.npz", "--set", "parallel.threads=1"]
    job = start(*words, ranks=[["."], ["elsewhere"], ["elsewhere"]], env=env)
    assert job.finish().out == start(*words).finish().out


@slow
def test_two_hosts_over_tcp_give_the_bytes_of_one(recipe):
    probe = ["unshare", "--map-root-user", "--net", "--mount", "--pid", "--fork", "--mount-proc"]
    if not (MPIEXEC and shutil.which("ip")) or subprocess.run([*probe, "true"]).returncode:
        pytest.skip("needs the mpich package and network namespaces")
    path = f"{Path(MPIEXEC).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)}
    said = subprocess.check_output([ROOT / "tests/parallel/two_hosts.sh", recipe], env=env)
    assert b"The models are equal" in said


@slow
def test_the_leader_lets_go_of_its_own_copy_of_the_rows(project):
    project.data(x=np.ones((5000, 1000)))
    held = []
    tracemalloc.start()  # it sees NumPy's own arrays, and not the shared ones
    try:
        api.train(
            project.recipe(PLAIN),
            api.Overrides(["train.batch=2"]),
            html=False,
            callback=lambda _: held.append(tracemalloc.get_traced_memory()),
        )
    finally:
        tracemalloc.stop()
    now, most = held[-1]
    assert now < 5000 * 1000 * 8 < most


@slow
def test_ranks_may_keep_equal_data_in_different_places(project, recipe, start):
    Path("copy").mkdir()
    for name in ("data.npz", "held.npz", recipe.name):
        shutil.copy(name, "copy")
    start("train", recipe.name, "--out", "run", ranks=[["."], ["copy"]]).finish()
    assert results("run") == results(project.train(recipe).folder)


@slow
def test_a_ranks_bytes_do_not_grow_with_the_ranks_or_count_frozen_tensors(project, start):
    """Of N elements, each of P ranks takes (P - 1) / P of N gradients and as many weights."""
    project.data(x=np.ones(8))
    model = "model={w: {shape: 1000000}, still: {type: param, shape: 1000000, init: 1}}"
    sets = ["--set", model, "--set", "loss=sum(w * still) * x", "--set", "train.freeze=still"]
    for ranks in (2, 4):
        job = start("train", project.recipe(PLAIN), "--json", *sets, ranks=ranks, env=TWO_HOSTS)
        taken = json.loads(job.finish().out)["step_bytes"]
        assert taken == pytest.approx(2 * 8e6 * (ranks - 1) / ranks, rel=1e-3)


@slow
def test_workers_load_plugins_and_share_a_batch_norms_statistics(project, no_plugins):
    Path("double.py").write_text(
        "from nncli.plugin import Layer, layer\n"
        "@layer('double')\n"
        "class Double(Layer):\n"
        "    '''Twice its input.'''\n"
        "    def build(self, scope, x):\n"
        "        return 2 * x\n"
    )
    nncli.validate(project.recipe(PLAIN), plugins="double.py", data=False)
    project.data(x=[[0.0], [1], [2], [10], [14]])
    model = "model={twice: {type: double, from: x}, norm: {type: batch_norm, momentum: 1}}"
    run = project.train(PLAIN, model, "loss=norm")
    assert run.tensors["norm.running_mean"] == pytest.approx(2 * 27 / 5)
