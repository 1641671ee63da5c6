"""These tests cover selectors, and what `train` does to the tensors and nodes that they choose."""

import numpy as np
import pytest

from nncli.diagnostics import Report
from nncli.recipe.overrides import Overrides
from nncli.recipe.recipe import read_recipe
from nncli.training.plan import make_plan
from nncli.training.steps.graph import StepGraph

NET = """
data: {train: data.npz, fields: {x: {type: number}}}
model:
  stem:
    type: block
    body:
      0: {type: dense, units: 2}
      norm: {type: batch_norm}
  stem2: {type: dense, units: 2, activation: tanh, repeat: 2}
  head: {type: dense, units: 1}
loss: (head - 1)**2
train: {steps: 10, optimizer: {type: adamw, lr: 0.1, weight_decay: 0.1}}
"""
# Every weight is 2 and x is 1, so the loss is 16, and each uncut weight's gradient is 8.
CHAIN = """
dtype: float64
data: {train: data.npz, fields: {x: {type: number}}}
model:
  a: {type: dense, units: 1, bias: false, init: 2}
  box:
    type: block
    body:
      tower: {type: dense, units: 1, bias: false, init: 2, repeat: 2}
  b: {type: dense, units: 1, bias: false, init: 2}
loss: b
train: {steps: 1, optimizer: {type: sgd, lr: 1}}
"""


def changed(project, *sets):
    project.data(x=np.random.default_rng(0).normal(size=(8, 3)))
    before, after = project.train(NET, "train.steps=0").tensors, project.train(NET, *sets).tensors
    same = {path for path in before if before[path].tobytes() == after[path].tobytes()}
    return before.keys() - same, same


def chain_gradients(project, *sets):
    project.data(x=[[1.0]])
    tensors = project.train(CHAIN, *sets).tensors
    return [
        2 - tensors[f"{path}.weight"].item() for path in ("a", "box.tower.0", "box.tower.1", "b")
    ]


def of(*nodes, names=("weight", "bias")):
    return {f"{node}.{name}" for node in nodes for name in names}


NORM = of("stem.norm") | of(
    "stem.norm", names=["running_mean", "running_var", "num_batches_tracked"]
)


@pytest.mark.parametrize(
    ("options", "frozen"),
    [
        ("freeze: stem", of("stem.0") | NORM),
        ("freeze: stem2.1", of("stem2.1")),
        ("freeze: 'stem2.*.weight'", of("stem2.0", "stem2.1", names=["weight"])),
        (
            "freeze: '*.bias'",
            of("stem.0", "stem.norm", "stem2.0", "stem2.1", "head", names=["bias"]),
        ),
        ("freeze: type=batch_norm", NORM),
        ("freeze: type=dense, unfreeze: [stem2, head.bias]", of("stem.0") | {"head.weight"}),
        ("freeze: head, optimizer: {type: sgd, momentum: 0.9, weight_decay: 0.1}", of("head")),
    ],
)
def test_exactly_the_frozen_tensors_keep_their_bytes(project, options, frozen):
    assert changed(project, f"train={{{options}}}")[1] == frozen


def test_a_step_has_no_gradient_for_a_frozen_tensor(project):
    project.data(x=np.ones((2, 3)))
    recipe = read_recipe(project.recipe(NET), Report(), Overrides(["train.freeze=[stem, stem2.0]"]))
    plan = make_plan(recipe, Report(), with_data=True)
    assert StepGraph(plan.stages[0], plan.encoders).gradients.keys() == of("stem2.1", "head")


def test_gradients_pass_through_a_frozen_node(project):
    assert chain_gradients(project, "train.freeze=box") == [8, 0, 0, 8]


def test_a_tensor_that_the_loss_does_not_need_gets_no_decay(project):
    assert changed(project, "loss=stem2.0")[1] == of("stem2.1", "head")


def test_a_fresh_frozen_batch_norm_uses_and_keeps_its_statistics(project):
    project.data(x=[[2.0], [2.0]])
    recipe = """
    dtype: float64
    data: {train: data.npz, fields: {x: {type: number}}}
    model: {norm: {type: batch_norm}, w: {type: param, init: 1}}
    loss: norm * w
    train: {steps: 1, freeze: norm}
    """
    run = project.train(recipe)
    assert run.log[0]["train"]["loss"] == pytest.approx(2 / np.sqrt(1 + 1e-5), abs=1e-12)
    assert (run.tensors["norm.running_mean"], run.tensors["norm.running_var"]) == (0, 1)


@pytest.mark.parametrize(
    ("options", "gradients"),
    [
        ("stop_gradient: b", [0, 0, 0, 8]),
        ("stop_gradient: box", [0, 8, 8, 8]),
        ("stop_gradient: box.tower", [0, 8, 8, 8]),
        ("stop_gradient: box.tower.1", [0, 0, 8, 8]),
        ("stop_gradient: [box, box.tower.1]", [0, 0, 8, 8]),
        ("stop_gradient: a", [8, 8, 8, 8]),
        ("lr_scale: {box: 0.5, box.tower.1: 0.25}", [8, 4, 2, 8]),
        ("lr_scale: {box.tower.1: 0.25, box: 0.5}", [8, 4, 4, 8]),
        ("grad_scale: {a: -1, b: 0}", [-8, 8, 8, 0]),
        ("grad_scale: {box: 0, a: 0.375, b: 0.5}, clip: 1", [0.6, 0, 0, 0.8]),
        ("optimizer: {weight_decay: 0.5}, decay_scale: {a: 0, b: 2}", [8, 9, 9, 10]),
    ],
)
def test_cuts_and_scales(project, options, gradients):
    assert chain_gradients(project, f"train={{{options}}}") == pytest.approx(gradients, abs=1e-6)


def test_a_container_is_also_cut_where_its_body_reads_an_outer_name(project):
    sets = ("model.box.body.out=tower + a + a.weight[0]", "train.stop_gradient=box")
    assert chain_gradients(project, *sets) == [0, 8, 8, 12]


def test_a_use_is_cut_apart_from_its_original(project):
    sets = ("model.again={use: b}", "loss=again", "train.stop_gradient=again")
    assert chain_gradients(project, *sets) == [0, 0, 0, 16]


@pytest.mark.parametrize(
    ("sets", "gradients"),
    [
        (["train.freeze=box"], [8, 0, 0, 8]),
        (["train.stop_gradient=box", "loss=slope + 0 * b"], [8, 8, 8, 8]),
        (["train.stop_gradient=slope", "loss=slope + 0 * b"], [0, 0, 0, 0]),
    ],
)
def test_grad_keeps_its_value(project, sets, gradients):
    sets = ["model.slope=grad(b, x)", "loss=slope", *sets]
    assert chain_gradients(project, *sets) == gradients
    assert project.train(CHAIN, *sets).log[0]["train"]["loss"] == 16


def test_grad_inside_a_cut_container_trains_only_that_container(project):
    sets = ("model.box.body.slope=grad(tower, x)", "train.stop_gradient=box")
    assert chain_gradients(project, *sets) == [0, 8, 8, 8]
