"""These tests check that the average of the weights is what is evaluated, kept and saved."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from nncli.diagnostics import NncliError
from tests.pretrained.models import ADAPTERS, adapter_paths, lora_recipe

# `w` counts the steps, so its average is 0.5, 1.25, 2.125, 3.0625.
COUNTING = """
data: {train: data.npz, valid: data.npz, allow_leaks: true, fields: {x: {type: number}}}
model:
  w: {type: param}
  still: {type: param, init: 0.1}
loss: still * x - w
metrics: {miss: abs(w - 2)}
train: {steps: 4, batch: 1, freeze: still, ema: 0.5, optimizer: {type: sgd, lr: 1}}
"""


@pytest.fixture(autouse=True)
def rows(project):
    project.data(x=[0.0])


def test_validation_scores_the_average_and_training_goes_on_without_it(project):
    run = project.train(COUNTING, "train.keep=last")
    assert [record["valid"]["loss"] for record in run.log] == [-0.5, -1.25, -2.125, -3.0625]
    assert [record["train"]["loss"] for record in run.log] == [0, -1, -2, -3]
    assert (run.tensors["w"], run.tensors["still"]) == (3.0625, np.float32(0.1))


def test_a_state_is_averaged_with_the_weights(project):
    assert project.train(COUNTING, "model.n={type: state, next: n + 1}").tensors["n"] == 3.0625


def test_the_best_average_is_kept(project):
    run = project.train(COUNTING, "train.monitor={metric: miss, goal: min}")
    assert (run.tensors["w"], run.summary["kept_step"]) == (2.125, 3)


def test_the_next_stage_starts_from_the_average(project):
    stages = "train.stages={one: {steps: 2}, two: {steps: 1}, three: {steps: 1, ema: null}}"
    assert project.train(COUNTING, "data.valid=null", stages).tensors["w"] == 1.25 + 0.5 + 1


def test_a_divergence_saves_the_plain_weights_and_the_best_average(project):
    with pytest.raises(NncliError, match="at step 4"):
        project.train(COUNTING, "loss=0 * log(2.5 - stop_gradient(w)) - w", out="run")
    assert load_file("run/model.safetensors")["w"] == 2
    assert load_file("run/best.safetensors")["w"] == 2.125


@pytest.mark.extended
def test_adapters_on_a_mapped_base_train_through_an_update_and_an_average(project):
    """With a decay of 0 the average is the weights, which must then be those of `peft`."""
    sets = ("engine=numpy", "dtype=float64", "train={ema: 0, updates: {tune: {}}}")
    found = project.train(lora_recipe(project, "gpt2"), *sets).tensors
    for path, tensor in adapter_paths(ADAPTERS["gpt2"].end, "gpt2").items():
        np.testing.assert_allclose(found[path], tensor, rtol=0, atol=1e-6, err_msg=path)


def test_an_average_that_hardly_leaves_the_start_gets_a_warning(project):
    assert not project.errors(COUNTING)
    (warning,) = project.errors(COUNTING, "train.ema=0.9")
    assert warning.severity == "warning" and "66% of the average" in warning.message
    assert project.errors(COUNTING, "train.ema=1")[0].severity == "error"
