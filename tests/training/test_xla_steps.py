"""These tests hold the steps of the `xla` engine against PyTorch's results and other engines."""

import json
import os
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from nncli import api
from nncli.diagnostics import NncliError
from nncli.training import divergence
from nncli.training.events import Notice
from nncli.training.steps import graph
from tests.helpers import Trained
from tests.oracles.stored import read_cases
from tests.pretrained.models import ADAPTERS, adapter_paths, lora_recipe

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.extended

RECIPES = Path(__file__).parents[2] / "recipes"
CASES = read_cases("training") | read_cases("updates")
# 23 rows in batches of 11 leave a last batch of one.
RECIPE = """
dtype: float64
data:
  train: data.npz
  valid: held.npz
  fields:
    x: {type: number}
    words: {type: category, classes: 40}
    y: {type: category}
model:
  table: {type: embedding, from: words, units: 3}
  hidden: {type: dense, from: "concat(x, sum(table, axis=0))", units: 6, activation: tanh}
  inner: {type: dropout, rate: 0.2}
  logits: {type: dense, units: 2}
outputs: {y: logits}
train: {steps: 8, batch: 11, keep: last, clip: 0.3, optimizer: {type: adamw, lr: 0.02}}
parallel: {backend: none, threads: 1}
"""
VARIANTS = {
    "plain": [],
    "lazy table": ["train.optimizer={type: sparse_adam, lr: 0.02}", "train.ema=0.5"],
    "batch statistics": ["model.inner={type: batch_norm}", "train.optimizer.eps=0.01"],
    "totals": [
        "model.centre={type: state, shape: 6, next: 0.9 * centre + 0.1 * mean_rows(hidden)}",
        'loss="cross_entropy(logits, y) + sum(mean_rows(hidden - centre)**2) * progress"',
    ],
    "all rows": ['loss="cross_entropy(all_rows(hidden) @ inner, row_index) + logits[0]**2"'],
    "updates": [
        "train.ema=0.5",
        "train.optimizer={type: muon, lr: 0.02}",
        'train.updates={fit: {}, rival: {loss: "sin(logits[0])", every: 2, only: logits}}',
    ],
    "stages": [
        "train={clip: null, keep: best, steps: 4}",
        "train.stages={head: {freeze: [table, hidden]}, all: {}, polish: {optimizer: lbfgs}}",
    ],
    "searched": [
        "model.inner={type: batch_norm}",
        "train={clip: null, steps: 2, optimizer: {type: lbfgs, weight_decay: 0.1}}",
        'train.updates={fit: {}, rival: {loss: "sin(logits[0])", optimizer: {type: sgd}}}',
    ],
    "online": ["model.inner={type: standardize, online: true}"],
}


def slow_but(quick, *rest):
    """Return the cases `quick`, and the `rest` marked as slow."""
    others = (x if type(x) is tuple else (x,) for x in rest if x not in quick)
    return [*quick, *(pytest.param(*x, marks=pytest.mark.slow) for x in others)]


@pytest.fixture
def recipe(project):
    random = np.random.default_rng(0)
    for name, rows in ("data.npz", 23), ("held.npz", 9):
        x, words = random.normal(size=(rows, 4)), random.integers(0, 40, (rows, 3))
        project.data(name, x=x, words=words, y=np.arange(rows) % 2)
    return project.recipe(RECIPE)


def assert_agree(run, expected, tolerance=1e-8):
    """Compare the weights, every logged score, and the layout and state of the checkpoint."""
    for path, tensor in expected.tensors.items():
        np.testing.assert_allclose(run.tensors[path], tensor, atol=tolerance, err_msg=path)
    for record, wanted in zip(run.log, expected.log, strict=True):
        for split in ("train", "valid"):
            assert record[split] == pytest.approx(wanted[split], abs=tolerance)
    found, wanted = (load_file(x.folder / "checkpoint.safetensors") for x in (run, expected))
    lasting = {x for x in wanted if "scores/" not in x or x.endswith("totals")}
    assert {x for x in found if "scores/" not in x or x.endswith("totals")} == lasting
    for name in (x for x in lasting if "scores/" not in x):
        np.testing.assert_allclose(found[name], wanted[name], atol=tolerance, strict=True)


def resumed(recipe, folder, *sets):
    events = []
    summary = api.train(
        recipe, api.Overrides(sets), out=folder, resume=True, html=False, callback=events.append
    )
    return Trained(folder, summary, events)


@pytest.mark.parametrize(
    "name", slow_but(["clip-scaled", "gan-every-clip-ema", "grad-nested"], *CASES)
)
def test_training_follows_pytorch(project, name):
    CASES[name].assert_followed_by(CASES[name].train(project, "engine=xla"))


@pytest.mark.parametrize(
    ("name", "shards"),
    slow_but([("stages", 1), ("all rows", 3)], *product(VARIANTS, [1, 3])),
)
def test_it_trains_as_the_reference_does(project, recipe, name, shards):
    sets = [*VARIANTS[name], f"parallel.shards={shards}"]
    expected = project.train(recipe, *sets, "engine=reference")
    assert_agree(project.train(recipe, *sets, "engine=xla"), expected)


@pytest.mark.slow
def test_a_large_table_gets_the_update_of_a_dense_gradient(project, recipe, monkeypatch):
    expected = project.train(recipe, "engine=reference", "parallel.shards=2")
    monkeypatch.setattr(graph, "_LARGE_TABLE", 1)
    assert_agree(project.train(recipe, "engine=xla", "parallel.shards=2"), expected)


FOUR_DEVICES = """
import json, sys
from pathlib import Path
from nncli import api
from nncli.training.steps.xla.batches import DeviceBatches

get, pieces = DeviceBatches.get, set()
def noting(self, indices):
    batch = get(self, indices)
    pieces.update((x.device.id, x.data.shape) for x in batch.fields["x"].addressable_shards)
    return batch
DeviceBatches.get = noting
api.train(Path("net.yaml"), api.Overrides(sys.argv[1:]), out=Path("four"), html=False)
print(json.dumps(sorted(pieces)))
"""


@pytest.mark.parametrize(
    ("name", "shards"),
    slow_but(
        [("batch statistics", 1)], ("lazy table", 2), ("totals", 2), *product(["all rows"], [1, 2])
    ),
)
def test_four_devices_share_batches_that_four_does_not_divide(project, recipe, name, shards):
    sets = [*VARIANTS[name], f"parallel.shards={shards}"]
    env = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    env["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, "-c", FOUR_DEVICES, *sets, "engine=xla"]
    pieces = json.loads(subprocess.check_output(command, env=env, timeout=120))
    assert pieces == [[device, [shards, {1: 3, 2: 2}[shards], 4]] for device in range(4)]
    expected = project.train(recipe, *sets, "engine=reference")
    assert_agree(Trained(project.folder / "four", {}, []), expected)


@pytest.mark.parametrize("engines", [("xla", "numpy"), ("numpy", "xla")])
@pytest.mark.parametrize("name", slow_but(["lazy table"], "updates"))
def test_a_run_resumes_on_another_engine_in_mid_epoch(project, recipe, name, engines):
    sets = [*VARIANTS[name], "parallel.shards=2"]
    begun = project.train(recipe, *sets, "train.steps=4", f"engine={engines[0]}")
    run = resumed(recipe, begun.folder, *sets, f"engine={engines[1]}")
    assert any(f"moves from `{engines[0]}`" in x.text for x in run.events if type(x) is Notice)
    assert run.summary["engine"] == engines[1]
    assert_agree(run, project.train(recipe, *sets, "engine=reference"))


@pytest.mark.parametrize(("name", "before", "after"), slow_but([("online", 3, 2)], ("plain", 1, 4)))
def test_a_resumed_run_may_have_other_shards(project, recipe, name, before, after):
    """It stops in mid-epoch, so each shard has running metrics and statistics to pass on."""
    sets = [*VARIANTS[name], "engine=xla"]
    begun = project.train(recipe, *sets, "train.steps=4", f"parallel.shards={before}")
    run = resumed(recipe, begun.folder, *sets, f"parallel.shards={after}")
    assert any(f"{after} shards now" in x.text for x in run.events if type(x) is Notice)
    assert resumed(recipe, begun.folder, *sets).summary["shards"] == after
    expected = project.train(recipe, *sets, "engine=reference", f"parallel.shards={after}")
    assert_agree(run, expected)


def test_weights_come_to_the_host_only_when_it_reads_them(project, recipe, monkeypatch):
    from nncli.training.steps.xla import step

    sets, fetched, get = ["train={batch: all, steps: 20, evaluate_every: 10}"], [], jax.device_get
    expected = project.train(recipe, *sets, "engine=numpy")
    monkeypatch.setattr(jax, "device_get", lambda x: fetched.append(type(x)) or get(x))
    monkeypatch.setattr(step, "_MOST_JOINED", 0)  # as for a large batch
    assert_agree(project.train(recipe, *sets, "engine=xla"), expected)
    assert fetched.count(dict) == 2  # for the evaluations, and not for the 20 epochs


@pytest.mark.slow
def test_a_resumed_run_stays_on_xla(project, recipe):
    begun = project.train(recipe, "train.steps=4", "engine=xla")
    run = resumed(recipe, begun.folder)
    assert (run.summary["engine"], run.summary["device"]) == ("xla", "cpu")
    assert_agree(run, project.train(recipe, "engine=numpy"))


def test_a_short_last_batch_compiles_nothing_more(project, recipe, monkeypatch):
    from nncli.training.steps.xla.gradients import BatchGradients

    traces, trace = [], BatchGradients.__call__
    monkeypatch.setattr(BatchGradients, "__call__", lambda *x: traces.append(1) or trace(*x))
    project.train(recipe, "engine=xla", "train.ema=0.5")
    assert len(traces) == 1


def test_shards_lower_the_memory_of_a_step(project, monkeypatch):
    from nncli.training.steps.xla.step import XlaStep

    sizes, run = {}, XlaStep._run

    def measuring(self, batch, lr):
        arguments = self._arguments(batch, self._batches.get(batch.indices).fields, lr)
        with jax.enable_x64(True):
            memory = self._step.lower(*arguments).compile().memory_analysis()
        sizes[self._batches.shards] = memory.temp_size_in_bytes
        assert memory.alias_size_in_bytes >= 3 * 4 * 512  # the weights and moments are donated
        return run(self, batch, lr)

    monkeypatch.setattr(XlaStep, "_run", measuring)
    project.data(x=np.ones((4096, 1)), y=np.ones(4096))
    recipe = {
        "data": {"train": "data.npz", "fields": {"x": {"type": "number"}, "y": {"type": "number"}}},
        "model": {
            "hidden": {"type": "dense", "from": "x", "units": 256, "activation": "tanh"},
            "out": {"type": "dense", "units": 1},
        },
        "loss": "(out[0] - y)**2",
        "train": {"steps": 1, "batch": "all"},
    }
    for shards in (1, 8):
        project.train(recipe, "engine=xla", f"parallel.shards={shards}")
    assert sizes[8] < sizes[1] / 4


def test_a_lack_of_memory_is_an_error_that_suggests_shards(project, recipe, monkeypatch):
    from nncli.training.steps.xla.step import XlaStep

    def failing(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes")

    monkeypatch.setattr(XlaStep, "_arguments", failing)
    with pytest.raises(NncliError, match=r"too large for the device's memory.*parallel\.shards"):
        project.train(recipe, "engine=xla")


def test_bfloat16_rounds_the_products_and_keeps_float32_weights(project):
    project.data(x=[[1 + 2**-10, 0]], y=[0.0])
    recipe = """
    data: {train: data.npz, fields: {x: {type: number}}}
    model:
      out: {type: dense, units: 2, bias: false, init: 1}
    loss: sum(out)
    train: {steps: 1, optimizer: {type: sgd, lr: 0.0009765625}}
    """
    for precision, gradient in ("float32", 1 + 2**-10), ("bfloat16", 1):
        run = project.train(recipe, "engine=xla", f"precision={precision}")
        expected = np.array([[1 - gradient * 2**-10, 1]] * 2, np.float32)
        np.testing.assert_array_equal(run.tensors["out.weight"], expected, strict=True)


@pytest.mark.slow
def test_adapters_on_a_mapped_base_match_peft(project):
    found = project.train(lora_recipe(project, "gpt2"), "engine=xla", "dtype=float64").tensors
    for path, tensor in adapter_paths(ADAPTERS["gpt2"].end, "gpt2").items():
        np.testing.assert_allclose(found[path], tensor, rtol=0, atol=1e-6, err_msg=path)


@pytest.mark.slow
def test_folds_and_trials_train_on_it(project, recipe):
    folds = ["data.valid=null", "data.split.folds=2", "train.steps=3"]
    run, expected = (project.train(recipe, *folds, f"engine={x}") for x in ("xla", "numpy"))
    assert (run.summary["engine"], run.summary["workers"]) == ("xla", 1)
    assert run.summary["metrics"]["valid"] == pytest.approx(expected.summary["metrics"]["valid"])

    pytest.importorskip("optuna")
    space = "search={trials: 2, space: {train.optimizer.lr: [0.01, 0.1]}}"
    found, wanted = (
        api.search(recipe, api.Overrides([space, f"engine={x}"]), html=False)
        for x in ("xla", "numpy")
    )
    assert found["engine"] == "xla"
    assert found["best"]["score"] == pytest.approx(wanted["best"]["score"])


@pytest.mark.slow
def test_workers_may_share_a_run_without_steps(project):
    run = project.train(RECIPES / "slow-hierarchy.yaml", "engine=xla")
    assert (run.summary["engine"], run.summary["workers"]) == ("xla", 2)
    found = api.predict(run.folder, video := RECIPES / "data/video.npz")["features"]
    assert abs(np.corrcoef(found[:, 0], np.load(video)["phase"])[0, 1]) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("auto-mpg", "digits", "digits-codebook", "digits-ema", "digits-fda", "digits-transfer"),
        *("digits-vae", "elnino", "experts", "penguins", "ponder"),
    ],
)
def test_a_shipped_recipe_reaches_its_score(project, name):
    """Rounding grows in a long run, and may move a few of the test rows to another class."""
    found, expected = (
        project.train(RECIPES / f"{name}.yaml", f"engine={engine}").summary["metrics"]["test"]
        for engine in ("xla", "numpy")
    )
    assert found["loss"] == pytest.approx(expected["loss"], rel=0.1)
    for metric in (x for x in expected if x.endswith((".accuracy", ".r2"))):
        assert found[metric] == pytest.approx(expected[metric], abs=0.015)


@pytest.mark.slow
def test_rows_that_are_read_ahead_fill_padded_shards(project, recipe, small_blocks):
    expected = project.train(recipe, "engine=numpy", "parallel.shards=2")
    assert_agree(project.train(recipe, "engine=xla", "parallel.shards=2"), expected)


COUNTING = """
engine: xla
data: {train: data.npz, fields: {x: {type: number}}}
model:
  w: {type: param}
  risky: 0 * x
loss: risky - w
train: {steps: 400, batch: 2, shuffle: false, evaluate_every: 1000, optimizer: {type: sgd, lr: 1}}
"""


@pytest.mark.parametrize(
    ("risky", "message", "last_good"),
    [
        ("log(300.5 - stop_gradient(w))", "the loss is nan at step 302: `risky`", 300),
        ("0 * sqrt(200 - w)", "at step 201: the gradient of `risky`", 200),
        ("log(x)", "`risky` is the first to become NaN, on row 301 (counting from 0)", 150),
    ],
)
def test_a_divergence_is_traced_and_undone(project, monkeypatch, risky, message, last_good):
    """Until it fails, w counts the steps."""
    monkeypatch.setattr(divergence, "_DEVICE_STEPS", 200)
    project.data(x=np.where(np.arange(400) == 301, -1.0, 1.0))
    with pytest.raises(NncliError) as raised:
        project.train(COUNTING, f"model.risky={risky}", out="run")
    assert message in str(raised.value)
    assert load_file("run/model.safetensors")["w"] == last_good


@pytest.mark.parametrize("shards", [1, 2])
def test_an_index_out_of_range_names_its_row(project, shards):
    project.data(x=[0, 1, 2, 7, 1])
    sets = ["model.risky=arange(3)[x]", f"parallel.shards={shards}"]
    with pytest.raises(NncliError, match=r"got the index 7, .* on row 3 \(counting from 0\)"):
        project.train(COUNTING, *sets)
