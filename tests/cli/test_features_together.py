"""These tests run every command on models that combine containers, fitted layers and stages."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

HEAD = """
engine: numpy
dtype: float64
data:
  train: data.npz
  split: {valid: 0.25}
  fields: {x: {type: number}, y: {type: category}}
outputs: {y: out}
train:
  epochs: 1
  batch: 8
  stages: {shared: {}, apart: {copies: {tiles: true}}}
model:
  tiles:
    type: clone
    body: BODY
  out: {type: dense, from: flatten(tiles), units: $y.classes}
"""
BODIES = {
    "loop": """
      sums:
        type: loop
        over: {entry: "input[:, None]"}
        until: h[0] > 0.3
        state: {h: {size: 2, next: mix}}
        body: {mix: {type: dense, from: "concat(entry, h)", units: 2, activation: tanh}}
      drop: {type: dropout, from: sums.h}""",
    "switch": """
      route:
        type: switch
        cases:
          up: {when: "input[0] > 0", body: {a: {type: dense, units: 3}, b: "grad(a**2, input)"}}
          down: {body: {a: {type: rms_norm}}}""",
    "fitted": """
      white: {type: pca, variance: 0.6, whiten: true}
      back: {type: inverse, of: white}
      mix: {type: dense, units: 2}
      norm: {type: batch_norm}
      scaled: {type: standardize, online: true}""",
}


@pytest.mark.slow
@pytest.mark.parametrize("body", BODIES)
def test_every_command_takes_it(nncli, project, body):
    x = np.random.default_rng(0).normal(size=(24, 2, 3))
    data = project.data(x=x, y=np.arange(24) % 3)
    recipe = project.recipe(HEAD.replace(" BODY", BODIES[body]))
    assert nncli("validate", recipe, "--no-data", "--format", "json").json() == []

    trained = nncli("train", recipe, "--out", "run", "--json").json()
    nncli("train", "run/recipe.yaml", "--out", "again")
    first, second = (Path(run, "model.safetensors").read_bytes() for run in ("run", "again"))
    assert first == second
    scores = nncli("evaluate", "run", "--set", "engine=reference", "--json").json()["metrics"]
    assert scores == pytest.approx(trained["metrics"]["valid"])

    for subject in (recipe, "run"):
        for view in ("--json", "--trace", "--gradcheck", "--code", "--curvature"):
            assert nncli("inspect", subject, view).stdout

    nncli("predict", "run", data, "--output", "out", "--out", "out.npz")
    nncli("export", "run", "--onnx", "net.onnx")
    session = onnxruntime.InferenceSession("net.onnx")
    dtype = np.float64 if "double" in session.get_inputs()[0].type else np.float32
    (exported,) = session.run(None, {"x": x.astype(dtype)})
    np.testing.assert_allclose(exported, np.load("out.npz")["out"], atol=1e-4)
