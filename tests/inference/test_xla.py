"""These tests check that models don't depend on the engine, and that `xla` keeps its arrays."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import nncli
from nncli import api
from nncli.diagnostics import NncliError, Report
from nncli.engine.program import Engine
from nncli.inference.opening import open_model
from nncli.inspection.timing import StepBenchmark
from nncli.storage.run_folder import read_model
from tests.inference import test_decoding
from tests.pretrained import test_greedy_tokens as greedy
from tests.pretrained.test_greedy_tokens import drawn_from  # noqa: F401 (a fixture)

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.extended

RECIPE = """
data:
  train: data.npz
  valid: held.npz
  fields: {x: {type: number}, at: {type: number, normalize: none}, y: {type: number}}
model:
  scaled: {type: standardize, from: x}
  hidden: {type: dense, units: 3, activation: tanh}
  out: {type: dense, from: "hidden * hidden[at]", units: 1}
outputs: {y: out}
train: {steps: 4, batch: 8, optimizer: {type: sgd, lr: 0.1}}
"""


@pytest.fixture
def columns(project):
    random = np.random.default_rng(0)
    for name in ("data.npz", "held.npz"):
        x = random.normal(size=(21, 4))
        project.data(name, x=x, at=np.arange(21) % 3, y=x[:, 0] * x[:, 1])
    return {"x": x, "at": np.arange(21) % 3, "y": x[:, 0] * x[:, 1]}


@pytest.fixture
def sent(monkeypatch):
    """The shapes of the arrays that are put on a device, to stay there."""
    shapes, put = [], jax.device_put
    monkeypatch.setattr(
        jax, "device_put", lambda x, *a, **k: shapes.append(np.shape(x)) or put(x, *a, **k)
    )
    return shapes


def test_any_model_predicts_on_xla_and_sends_its_weights_once(project, columns, sent):
    folder = project.train(RECIPE, "engine=numpy").folder
    plain, model = (nncli.load(folder, settings={"engine": x}) for x in ("reference", "xla"))
    for rows in (21, 1, 17):
        given = {name: x[:rows] for name, x in columns.items()}
        np.testing.assert_allclose(model.predict(given)["y"], plain.predict(given)["y"], atol=1e-5)
    assert model.evaluate(columns) == pytest.approx(plain.evaluate(columns), rel=1e-4)
    assert sent.count((1, 3, 4)) == 1
    assert b"jax" not in pickle.dumps(model)
    with pytest.raises(NncliError, match=r"got the index 3, .* on row 2 "):
        model.predict({"x": columns["x"][:4], "at": np.array([0, 1, 3, 2])})


def test_a_model_from_a_gpu_predicts_without_jax(project, columns):
    run = project.train(RECIPE, "precision=bfloat16")
    file, _ = read_model(run.folder)
    assert "device: cpu" in file.recipe
    moved = project.folder / "gpu.safetensors"
    replace(file, recipe=file.recipe.replace("device: cpu", "device: gpu")).write(moved)
    saved = open_model(moved, Report())
    assert saved.runtime([saved.model.objective.outputs["y"]], 21).engine == Engine("numpy")
    script = f"""
import sys
sys.modules["jax"] = None
import nncli
print(nncli.load({str(moved)!r}).evaluate("held.npz")["loss"])
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=project.folder)
    assert float(printed) == pytest.approx(run.summary["metrics"]["valid"]["loss"], rel=0.02)
    with pytest.raises(NncliError, match="needs the `xla` engine"):
        nncli.load(moved, settings={"engine": "numpy", "device": "gpu"})


@pytest.mark.parametrize(
    "settings",
    [
        [],
        ["train.updates={fit: {only: hidden}, last: {only: out, optimizer: lbfgs}}"],
    ],
)
def test_evaluation_sees_the_latest_weights(project, columns, settings):
    sets = "dtype=float64", "train.steps=9", *settings
    logs = [project.train(RECIPE, f"engine={x}", *sets, out=x).log for x in ("reference", "xla")]
    expected, found = ([line["valid"]["loss"] for line in log if "valid" in line] for log in logs)
    assert len(set(expected)) > 2
    assert found == pytest.approx(expected, rel=1e-6)


def test_inspect_times_and_checks_the_step(project, columns):
    overrides = api.Overrides(["engine=xla", "dtype=float64"])
    subject = api.open_for_inspection(project.recipe(RECIPE), overrides)
    checked = api.check_gradients(subject)
    assert (checked["engine"], checked["passed"]) == ("xla", True)
    timings = StepBenchmark(subject).measure(0.01)
    assert timings.step_ms > 0 and "hidden" in timings.backward_ms


@pytest.mark.parametrize("name", ["sinusoids", "recurrent", "running sum"])
def test_decoders(project, name):
    test_decoding.test_each_position_gets_the_logits_of_the_whole_window(project, name, "xla")


def test_generation_keeps_stored_weights_and_its_cache_on_the_device(project, request, sent):
    drawn = request.getfixturevalue("drawn_from")
    folder = greedy.write_language_model(project, "qwen3", encode=greedy.as_bfloat16)
    model = nncli.load(folder, settings={"engine": "xla"})
    greedy.assert_generates(model, "qwen3", drawn)
    count = len(sent)
    model.generate("another", steps=5, temperature=0)
    assert len(sent) == count > 0
