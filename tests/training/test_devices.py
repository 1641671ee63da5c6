"""These tests check the choice of a device, against a make-believe JAX that may see a GPU."""

import logging
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from nncli import api
from nncli.diagnostics import NncliError, Report
from nncli.engine.xla import devices
from nncli.recipe.recipe import read_recipe
from nncli.runtime.launcher import requested_parallelism
from nncli.runtime.worker_count import pool_size
from nncli.storage.checkpoint import Checkpoint
from nncli.training.execution import choose_execution
from nncli.training.plan import make_plan, step_graphs

RECIPE = """
data: {train: data.npz, fields: {x: {type: number}, y: {type: category}}}
model:
  hidden: {type: dense, units: 8, activation: relu, repeat: 2}
  logits: {type: dense, units: 2}
outputs: {y: logits}
train: {steps: 4, batch: 256}
"""
LARGE = ("model.hidden.units=2048", "train.steps=10000")
ON_GPU = {"engine": "xla", "device": "gpu", "threads": 1, "shards": 1}


@pytest.fixture
def recipe(project):
    project.data(x=np.linspace(0, 1, 512).reshape(256, 2), y=np.arange(256) % 2)
    return project.recipe(RECIPE)


@pytest.fixture
def machine(monkeypatch):
    """It has JAX, its plug-in and two GPUs, until a test takes them away."""
    machine = SimpleNamespace(packages={"jax", "jax_plugins"}, gpus=2, asked=0)

    def local_devices(backend):
        machine.asked += 1
        if backend == "gpu" and not machine.gpus:
            raise RuntimeError("Unknown backend: 'gpu' requested")
        return [backend] * (machine.gpus if backend == "gpu" else 1)

    monkeypatch.setattr(devices, "find_spec", lambda name: name in machine.packages or None)
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(local_devices=local_devices))
    monkeypatch.setattr(os, "environ", {k: x for k, x in os.environ.items() if "XLA" not in k})
    return machine


def chosen(recipe, *sets, **options):
    report = Report()
    plan = make_plan(read_recipe(recipe, report, api.Overrides(sets)), report, with_data=True)
    report.raise_errors()
    return choose_execution(plan, step_graphs(plan), cores=8, **options)


def test_auto_takes_the_gpus_for_a_large_model(recipe, machine):
    assert str(chosen(recipe, *LARGE)) == "xla engine, 2 GPUs"
    assert chosen(recipe, *LARGE, "engine=xla").device == "gpu"
    machine.gpus = 0
    assert chosen(recipe, *LARGE).engine != "xla"


@pytest.mark.parametrize(
    "sets",
    [
        (),
        ("train.steps=10000000",),
        (*LARGE, "device=cpu"),
        (*LARGE, "engine=numpy"),
        (*LARGE, "parallel.workers=2"),
        (*LARGE, "parallel.backend=processes"),
    ],
)
def test_auto_does_not_ask_jax_for_a_small_model_or_against_the_recipe(recipe, machine, sets):
    assert chosen(recipe, *sets).engine != "xla"
    assert not machine.asked


def test_auto_does_not_ask_jax_without_a_plug_in_or_for_members(recipe, machine):
    assert chosen(recipe, *LARGE, members=5).engine != "xla"
    machine.packages = {"jax"}
    assert chosen(recipe, *LARGE).engine != "xla"
    assert not machine.asked


@pytest.mark.parametrize(
    ("setting", "text"),
    [
        ("device=gpu", "xla engine, 2 GPUs"),
        ("engine=xla", "xla engine, 1 CPU device"),
        ("precision=bfloat16", "xla engine, 1 CPU device, bfloat16 products"),
    ],
)
def test_a_setting_of_xla_selects_it_for_any_model(recipe, machine, setting, text):
    assert str(chosen(recipe, setting)) == text
    asked = requested_parallelism(read_recipe(recipe, Report(), api.Overrides([setting])), Report())
    assert pool_size(asked, cores=8, tasks=5) == 1


@pytest.mark.parametrize(
    ("setting", "packages", "advice"),
    [
        ("device=gpu", set(), 'pip install "jax[cuda13]"'),
        ("device=gpu", {"jax"}, 'pip install "jax[cuda13]"'),
        ("device=gpu", {"jax", "jax_plugins"}, "nvidia-smi"),
        ("engine=xla", set(), 'pip install "jax>='),
    ],
)
def test_what_is_missing_is_an_error_with_the_command(recipe, machine, setting, packages, advice):
    machine.packages, machine.gpus = packages, 0
    with pytest.raises(NncliError) as raised:
        chosen(recipe, setting)
    (error,) = raised.value.diagnostics
    assert advice in error.help
    assert setting in error.span.text


def test_a_plug_in_that_cannot_start_gives_its_cause_and_no_traceback(recipe, machine, caplog):
    def local_devices(backend):
        cause = RuntimeError("Unable to load cuPTI")
        logging.getLogger("jax._src.xla_bridge").error("configuration error", exc_info=cause)
        assert backend == "gpu"  # as JAX does if no platform has started
        raise RuntimeError("Unknown backend")

    sys.modules["jax"].local_devices = local_devices
    assert chosen(recipe, *LARGE).device == "cpu"
    for device in ("gpu", "cpu"):
        with pytest.raises(NncliError, match=f"no {device.upper()}: Unable to load cuPTI"):
            devices.devices(device)
    assert not caplog.records


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        (("device=gpu", "engine=fused"), "`device: gpu` needs the `xla` engine"),
        (("precision=bfloat16", "engine=numpy"), "`precision: bfloat16` needs the `xla` engine"),
        (("precision=bfloat16", "dtype=float64"), "can't go with `dtype: float64`"),
        (("device=gpu", "parallel.workers=2"), "in one process, but `parallel` asks for more"),
    ],
)
def test_contradictions_are_errors(recipe, machine, sets, message):
    with pytest.raises(NncliError, match=message):
        chosen(recipe, *sets)


def test_several_mpi_ranks_are_refused_and_auto_keeps_them(recipe, machine):
    group = SimpleNamespace(backend="mpi", size=4, host_size=4)
    with pytest.raises(NncliError, match="MPI has started several"):
        chosen(recipe, "device=gpu", group=group)
    assert chosen(recipe, *LARGE, group=group).backend == "mpi"


def test_a_resumed_run_keeps_its_device_if_it_can(recipe, machine):
    assert chosen(recipe, kept=ON_GPU).device == "gpu"
    assert (
        chosen(recipe, *LARGE, kept={"engine": "numpy", "threads": 1, "shards": 1}).engine
        == "numpy"
    )
    assert chosen(recipe, "device=cpu", kept=ON_GPU).engine == "numpy"
    machine.gpus = 0
    assert chosen(recipe, kept=ON_GPU).engine == "numpy"


@pytest.mark.parametrize(("workers", "shards"), [(8, 1), (2, 8)])
def test_a_move_to_a_gpu_drops_the_shards_that_only_served_workers(
    recipe, machine, workers, shards
):
    kept = {"engine": "fused", "threads": 1, "shards": 8, "workers": workers}
    assert chosen(recipe, "device=gpu", kept=kept).shards == shards


def test_a_run_from_a_gpu_resumes_on_a_machine_without_jax(project, recipe, machine):
    machine.packages = set()
    begun = project.train(recipe, "train.steps=2", "parallel.threads=3")
    checkpoint = Checkpoint.read(file := begun.folder / "checkpoint.safetensors")
    settings = checkpoint.metadata["identity"]["settings"]
    assert not {"device", "precision"} & settings.keys()  # as in the checkpoints of old releases
    for stored in (settings, checkpoint.metadata["computing"]):
        stored.update(engine="xla", device="gpu", precision="float32")
    checkpoint.write(file)

    recipe = project.recipe(RECIPE + "device: gpu")
    with pytest.raises(NncliError, match="or set `device: cpu`"):
        api.train(recipe, out=begun.folder, resume=True, html=False)
    api.train(recipe, api.Overrides(["device=cpu"]), out=begun.folder, resume=True, html=False)
    for path, tensor in project.train(RECIPE).tensors.items():
        np.testing.assert_allclose(begun.tensors[path], tensor, atol=1e-6)


@pytest.mark.parametrize(
    ("given", "preallocates", "fraction"),
    [
        ({}, "false", "0.95"),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, "true", None),
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.3"}, "false", None),
    ],
)
def test_memory_is_not_preallocated_unless_the_user_says_so(machine, given, preallocates, fraction):
    os.environ.update(given)
    devices.devices("gpu")
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == preallocates
    assert os.environ.get("XLA_CLIENT_MEM_FRACTION") == fraction


@pytest.mark.extended
def test_a_small_model_never_imports_jax(project, recipe):
    (project.folder / "jax_plugins").mkdir()
    code = "import nncli; nncli.train('net.yaml').predict('data.npz')"
    code += "; import sys; assert 'jax' not in sys.modules"
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", code], env=env).returncode == 0
