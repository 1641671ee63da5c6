"""Fingerprints are printed and stored, so no change to the code may alter them.

The expected digests come from a released version.
"""

import numpy as np
import pytest

from nncli import api

LOOP = """
data: {train: data.npz, fields: {x: {type: number, column: steps}, n: {type: number}}}
model:
  cell:
    type: loop
    over: {x_t: x}
    lengths: n
    state: {h: {size: 3, next: new}}
    body:
      new: {type: dense, from: "concat(x_t, h)", units: 3, activation: tanh}
  rnn: {type: gru, from: x, units: 2}
  slope: grad(sum(rnn.last[1:] ** 2), x)
loss: sum(cell.h) + mean(slope)
"""
SWITCH = """
data: {train: data.npz, fields: {x: {type: number, column: steps}, y: {type: category}}}
model:
  gate: {type: dense, from: "x[0]", units: 2, activation: softmax}
  choice: argmax(gate)
  route:
    type: switch
    from: x[1]
    cases:
      a: {when: choice == 0, body: {net: {type: dense, units: 2, activation: gelu}}}
      b: {body: {drop: {type: dropout, rate: 0.5}, net: {type: dense, units: 2}}}
  logits: route * gate[choice]
outputs: {y: logits}
"""
CONVOLUTION = """
data: {train: data.npz, fields: {x: {type: number, column: image}, y: {type: category}}}
model:
  conv: {type: conv, filters: 4, kernel: 3, padding: 1, stride: 2}
  norm: {type: layer_norm, activation: relu}
  pool: {type: max_pool, size: 3, stride: 2, padding: 1}
  mean: {type: global_pool}
  logits: {type: dense, units: 2}
  slope: grad(sum(conv ** 2), x)
outputs: {y: logits}
loss: target_loss + mean(slope ** 2)
"""
RECIPES = {"loop": LOOP, "switch": SWITCH, "convolution": CONVOLUTION}
FINGERPRINTS = {
    "loop": "7aeedfc5c4306765a4413947160f609506f676c8b5c2f73c12e2c098ce199477",
    "switch": "654ca8fdbf6ab071990680d2c03441ab17096a057272e2c8c9c4228b3acf7bf1",
    "convolution": "d87eee239eab2475257fd6d90c6435bf0a1827bdfed3d52193b01d7ffac137b3",
}


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_keeps_its_fingerprint(project, name):
    arrays = {"steps": np.ones((4, 5, 2)), "image": np.ones((4, 8, 8, 2))}
    project.data(**arrays, n=np.arange(1, 5), y=["a", "b"] * 2)
    subject = api.open_for_inspection(project.recipe(RECIPES[name]))
    assert api.inspect(subject, timings=False)["fingerprint"] == FINGERPRINTS[name]
