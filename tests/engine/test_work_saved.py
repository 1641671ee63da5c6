"""These tests cover work that a step skips, or does once in place of once a row or loop step."""

import numpy as np
import pytest

from nncli import api
from nncli.engine.passes.simplify import simplify
from nncli.ir.autodiff import gradients
from nncli.ir.control_flow.loop import Loop
from nncli.ir.graph import Graph
from nncli.ir.primitives.contract import Contract
from nncli.ir.types import FLOAT, using

CELL = """
data: {train: data.npz, fields: {x: {type: number}}}
model:
  w: {type: param, shape: [3], init: 1}
  rnn:
    type: loop
    over: {x_t: x}
    state: {h: {size: 3, next: new}}
    body:
      gain: exp(w)
      mix: {type: dense, from: "concat(x_t, h)", units: 3}
      new: tanh(mix) * gain
  spare: sin(rnn.h)
loss: rnn.h
"""


@pytest.fixture
def subject(project):
    project.data(x=np.ones((2, 7, 5)))
    return api.open_for_inspection(project.recipe(CELL))


@pytest.fixture
def step(subject):
    model = subject.stage.training
    with using(FLOAT, model.dtype):
        slopes = gradients(model.objective.loss.total, [x.value for x in model.tensors.values()])
    return simplify(Graph.of(list(slopes)))


def bodies(graph):
    return [node.op.body for node in graph.nodes if isinstance(node.op, Loop)]


def test_a_loop_keeps_only_the_product_with_its_state(step):
    """The product with `x_t` and both weight gradients are done outside, for all steps at once."""
    inside = [[x for x in body.nodes if isinstance(x.op, Contract)] for body in bodies(step)]
    shapes = [[sorted(x.shape for x in node.inputs) for node in each] for each in inside]
    assert shapes == [[[(3,), (3, 3)]]] * 2  # forwards and backwards


def test_what_needs_only_parameters_is_computed_once_a_step(step):
    def gains(graph):
        mine = (x for x in graph.nodes if x.origin and x.origin.path == "rnn.gain")
        return [x.outputs[0].type.batched for x in mine if not x.origin.backward]

    assert gains(step) == [False]
    assert not any(map(gains, bodies(step)))


def test_a_node_that_nothing_needs_is_not_in_the_program(subject):
    code = api.generated_code(subject)
    assert "rnn.new" in code and "spare" not in code
