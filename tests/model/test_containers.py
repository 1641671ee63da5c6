"""These tests check blocks, `repeat`, `use` and paths by what they compute from known weights."""

import numpy as np
import pytest

from nncli import api

HEAD = """
dtype: float64
data: {train: data.npz, fields: {x: {type: number}}}
"""
TIMES = """
  times:
    args: {by: 2}
    body:
      w: {type: param, init: $by}
      product: input * w
"""


def computed(project, recipe, *expressions):
    """The tensors, and each expression's value on the row x = [1, 2]."""
    data = project.data(x=[[1.0, 2.0]])
    run = project.train(HEAD + recipe)
    outputs = [f"v{index}={text}" for index, text in enumerate(expressions)]
    columns = api.predict(run.folder, data, outputs=outputs)
    return run.tensors, [column[0].tolist() for column in columns.values()]


def test_a_block_keeps_a_name_that_a_later_built_in_layer_has(project):
    recipe = f"blocks:{TIMES.replace('times', 'interpolate')}model: {{a: {{type: interpolate}}}}"
    assert computed(project, recipe, "a") == ({"a.w": 2}, [[2, 4]])


def test_a_block_takes_arguments_and_falls_back_on_defaults(project):
    recipe = f"""
vars: {{by: 5}}
blocks:{TIMES}
model:
  a: {{type: times}}
  b: {{type: times, by: $by + 2}}
  c: {{type: times, by: null}}
"""
    tensors, values = computed(project, recipe, "a", "b", "c")
    assert tensors == {"a.w": 2, "b.w": 7, "c.w": 2}
    assert values == [[2, 4], [14, 28], [28, 56]]


def test_blocks_nest_and_hand_their_arguments_on(project):
    recipe = f"""
blocks:{TIMES}
  pair:
    args: {{by: 3}}
    inputs: [u, v]
    body:
      left: {{type: times, by: $by}}
      right: {{type: times, from: v, by: 10 * $by}}
      both: left + right
model:
  p: {{type: pair, from: [x, x + 1]}}
"""
    tensors, values = computed(project, recipe, "p", "p.right.product", "p.left.w")
    assert tensors == {"p.left.w": 3, "p.right.w": 30}
    assert values == [[63, 96], [60, 90], 3]


def test_repeat_chains_only_the_first_input(project):
    recipe = """
blocks:
  step:
    inputs: [h, extra]
    body: {w: {type: param, init: 2}, next: h * w + extra}
model:
  tower: {type: step, from: [x, 10 * x], repeat: 3}
"""
    tensors, values = computed(project, recipe, "tower.0", "tower.1.next", "tower")
    assert sorted(tensors) == ["tower.0.w", "tower.1.w", "tower.2.w"]
    assert values == [[12, 24], [34, 68], [78, 156]]


def test_the_innermost_name_wins(project):
    recipe = """
model:
  a: 2 * x
  pi: 3
  box:
    type: block
    from: a
    body:
      before: a + input
      a: 100 * x
      after: a + pi
"""
    _, values = computed(project, recipe, "box.before", "box", "a")
    assert values == [[4, 8], [103, 203], [2, 4]]


def test_use_shares_parameters_at_any_depth(project):
    recipe = f"""
blocks:{TIMES}
model:
  shift: 1
  box:
    type: block
    from: x
    body:
      tower: {{type: times, repeat: 2, by: 3}}
      out: tower + shift
  whole: {{use: box}}
  repeated: {{use: box.tower, from: x}}
  one: {{use: box.tower.1, from: x}}
  through: {{use: whole.tower.0, from: x}}
  elsewhere:
    type: block
    body:
      shift: 1000
      again: {{use: box, from: x}}
"""
    tensors, values = computed(project, recipe, "whole", "repeated", "one", "through", "elsewhere")
    assert sorted(tensors) == ["box.tower.0.w", "box.tower.1.w"]
    assert values == [[91, 172], [9, 18], [3, 6], [3, 6], [10, 19]]


def test_the_gradients_of_a_shared_tensor_add_up(project):
    project.data(x=[[1.0]])
    recipe = """
model:
  a: {type: dense, units: 1, bias: false, init: 3}
  b: {use: a}
loss: b
train: {steps: 1, optimizer: {type: sgd, lr: 0.25}}
"""
    assert project.train(HEAD + recipe).tensors["a.weight"] == 3 - 0.25 * 6  # the loss is w**2


def test_numbers_name_nodes_as_in_a_sequential(project):
    recipe = """
model:
  net:
    type: block
    body:
      0: {type: dense, units: 1, bias: false, init: 2}
      1: {type: dropout}
      10: {type: dense, units: 1, bias: false, init: 5}
      11: {use: 10}
  out: net.0 + 1
"""
    tensors, values = computed(project, recipe, "out", "net.10", "net", "net.10.weight")
    assert sorted(tensors) == ["net.0.weight", "net.10.weight"]
    assert values == [[7], [30], [150], [[5]]]


def test_a_block_may_have_no_inputs(project):
    recipe = """
blocks:
  learned: {inputs: [], body: {w: {type: param, init: 4}}}
model:
  w: {type: learned}
  out: x * w
"""
    assert computed(project, recipe, "out")[1] == [[4, 8]]


def test_a_tensors_start_depends_on_its_path_and_the_seed_alone(project):
    project.data(x=[[1.0, 2.0]])
    recipe = HEAD + "model: {a: {type: dense, units: 2, repeat: 2}}"
    first = project.train(recipe).tensors
    longer = project.train(recipe, "model.a.repeat=3").tensors
    reseeded = project.train(recipe, "seed=1").tensors
    assert np.array_equal(first["a.1.weight"], longer["a.1.weight"])
    assert not np.array_equal(first["a.0.weight"], first["a.1.weight"])
    assert not np.array_equal(first["a.0.weight"], reseeded["a.0.weight"])


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ("{type: conv, filters: 3, kernel: 4, stride: 2, padding: same}", [3, 4, 3]),
        ("{type: conv_transpose, filters: 3, kernel: 3, stride: 2, padding: same}", [10, 14, 3]),
        ("{type: conv_transpose, filters: 3, kernel: 1, stride: 2, padding: same}", [10, 14, 3]),
        ("{type: global_pool, from: 'h[0, 0]'}", [2]),
        ("{type: flatten, from: 'h[0, 0, 0]'}", [1]),
    ],
)
def test_shapes_that_pytorch_has_no_layer_for(project, node, shape):
    _, (value,) = computed(project, f"model:\n  h: ones([5, 7, 2])\n  out: {node}", "out")
    assert list(np.shape(value)) == shape
