"""A run that stops being finite says where, and leaves weights that work."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from nncli import api
from nncli.diagnostics import NncliError

COUNTING = """
data: {train: data.npz, fields: {x: {type: number}}}
model:
  w: {type: param}
  risky: 0 * x
loss: risky - w
train: {steps: 400, batch: 1, shuffle: false, evaluate_every: 1000, optimizer: {type: sgd, lr: 1}}
"""


def failure(project, *sets, x=(1.0,)):
    """Until it fails, w counts the steps."""
    project.data(x=x)
    with pytest.raises(NncliError) as raised:
        project.train(COUNTING, *sets, out="run")
    (error,) = raised.value.diagnostics
    summary = json.loads((project.folder / "run/summary.json").read_text())
    assert summary["error"] == error.message
    w = load_file(project.folder / "run/model.safetensors")["w"]
    return error, w, summary["kept_step"]


@pytest.mark.parametrize("engine", ["numpy", "fused"])
@pytest.mark.parametrize("last_good", [3, 127, 128, 129, 300])
def test_weights_that_break_the_loss_are_not_kept(project, last_good, engine):
    risky = f"model.risky=log({last_good + 0.5} - stop_gradient(w))"
    error, w, kept_step = failure(project, risky, f"engine={engine}")
    assert f"the loss is nan at step {last_good + 2}: `risky`" in error.message
    assert w == kept_step == last_good


@pytest.mark.parametrize("shards", [1, 2])
def test_a_bad_row_is_named_and_the_weights_before_it_are_kept(project, shards):
    x = np.where(np.arange(400) == 301, -1.0, 1.0)
    sets = ("model.risky=log(x)", "train.batch=2", f"parallel.shards={shards}")
    error, w, kept_step = failure(project, *sets, x=x)
    assert "at step 151: `risky`" in error.message
    assert "row 301 (counting from 0)" in error.message
    assert w == kept_step == 150


@pytest.mark.parametrize("last_good", [0, 128, 200, 399])
def test_a_bad_gradient_is_found_at_its_own_step(project, last_good):
    error, w, kept_step = failure(project, f"model.risky=0 * sqrt({last_good} - w)")
    assert f"at step {last_good + 1}: the gradient of `risky`" in error.message
    assert w == kept_step == last_good


def test_an_update_that_overflows_is_undone(project):
    error, w, kept_step = failure(project, "train.optimizer.lr=2e38")
    assert "the update of step 2" in error.message
    assert (w, kept_step) == (np.float32(2e38), 1)


def test_steps_count_on_through_the_stages(project):
    sets = ("model.risky=0 * sqrt(7 - w)", "train.stages={one: {steps: 5}, two: {}}")
    error, w, kept_step = failure(project, *sets)
    assert "at step 8" in error.message
    assert w == kept_step == 7


def test_the_best_weights_are_saved_too(project):
    sets = (
        "data={valid: data.npz, allow_leaks: true}",
        "train.evaluate_every=1",
        "model.risky=0 * sqrt(5.5 - w)",
    )
    error, _, _ = failure(project, *sets, "loss=where(training, risky - w, abs(w - 2))")
    assert "best.safetensors" in error.help
    assert load_file(project.folder / "run/best.safetensors")["w"] == 2


def test_a_resumed_run_that_diverges_keeps_the_model_that_it_had(project):
    project.data(x=[1.0])
    sets = ["model.risky=0 * sqrt(7 - w)", "train.checkpoint_every=1"]
    folder = project.train(COUNTING, *sets, "train.steps=3").folder
    finished = (folder / "model.safetensors").read_bytes()
    for _ in range(2):  # the second time, the model that it has is the diverged one
        with pytest.raises(NncliError, match="at step 8"):
            api.train(project.recipe(COUNTING), api.Overrides(sets), out=folder, resume=True)
    assert [path.read_bytes() for path in folder.glob("previous*")] == [finished]
    assert load_file(folder / "previous.safetensors")["w"] == 3


def test_a_bad_validation_row_is_named(project):
    project.data("valid.npz", x=[1.0, -1.0])
    error, w, kept_step = failure(project, "data.valid=valid.npz", "model.risky=log(x)")
    assert "validation loss is nan at step 400: `risky`" in error.message
    assert "valid.npz" in error.message
    assert w == kept_step == 400


def test_clipping_tames_a_gradient_whose_square_overflows(project):
    project.data(x=[1.0])
    run = project.train(COUNTING, "loss=-1e30 * w", "train={steps: 1, clip: 2}")
    assert run.tensors["w"] == pytest.approx(2)


@pytest.mark.parametrize(
    ("step", "node_name", "advice"),
    [
        ("log(x_t + w)", "`risky.pick.late.bad` is the first to become NaN", "in range"),
        ("sqrt(x_t + w + 1)", "the gradient of `risky.pick.late.bad`", "in range"),
    ],
)
def test_the_node_is_named_inside_loops_and_cases(project, step, node_name, advice):
    cases = {
        "early": {"when": "x_t > 1", "body": {"fine": "x_t"}},
        "late": {"body": {"bad": step, "scaled": "2 * bad"}},
    }
    loop = {
        "type": "loop",
        "over": {"x_t": "x"},
        "state": {"h": {"next": "h + pick"}},
        "body": {"pick": {"type": "switch", "from": "h", "cases": cases}},
    }
    sets = (f"model.risky={json.dumps(loop)}", "loss=risky.h", "train.batch=3")
    error, _, _ = failure(project, *sets, x=[[2.0, 2, 2, 2], [1, 1, 1, 1], [2, 1, -1, 1]])
    assert node_name in error.message
    assert "at position 2 of its loop, on row 2 " in error.message
    assert advice in error.help
