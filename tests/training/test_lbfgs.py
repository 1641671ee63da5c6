"""These tests cover the `lbfgs` optimizer."""

from pathlib import Path

import numpy as np
import pytest

from nncli import api
from nncli.diagnostics import NncliError
from tests.oracles.stored import read_cases

CASES = read_cases("lbfgs")
BOWL = """
dtype: float64
data: {train: data.npz, fields: {x: {type: number}}}
model: {w: {type: param, shape: [], init: 1}, v: {type: param, shape: [], init: 1}}
loss: (w - x)**2 + (v - w)**2
train: {steps: 10, batch: all, optimizer: {type: lbfgs}}
"""


@pytest.fixture(autouse=True)
def data(project):
    project.data(x=[2.0, 4.0])


@pytest.mark.parametrize("setting", ["engine=reference", "engine=numpy", "parallel.shards=3"])
@pytest.mark.parametrize("name", CASES)
def test_it_follows_pytorch(project, name, setting):
    CASES[name].assert_followed_by(CASES[name].train(project, setting))


def test_a_trial_that_is_nan_counts_as_too_long(project):
    run = project.train(BOWL, "loss=20 * w - log(w)", "train.optimizer.lr=5", "train.steps=20")
    assert run.tensors["w"] == pytest.approx(1 / 20, abs=1e-5)


@pytest.mark.parametrize("setting", ["train.freeze=v", "train.lr_scale={v: 0}"])
def test_a_tensor_can_be_held(project, setting):
    tensors = project.train(BOWL, setting).tensors
    assert (tensors["v"], tensors["w"]) == (1, pytest.approx(2))


def test_trials_leave_scores_and_running_statistics_alone(project):
    norm = "model.norm={type: batch_norm, from: 'x[None]'}"
    run = project.train(BOWL, norm, "loss=(w - x)**2 + 0 * norm", "train.steps=1")
    assert run.log[0]["train"]["loss"] == pytest.approx((1 + 9) / 2)
    assert run.tensors["norm.num_batches_tracked"] == 1
    assert run.tensors["norm.running_mean"] == pytest.approx([0.3])


def test_a_gradient_that_is_not_finite_is_reported(project):
    with pytest.raises(NncliError, match="gradient is not finite at step 1"):
        project.train(BOWL, "loss=sqrt(w - 1) + v")


@pytest.mark.extended
def test_the_oscillator_recipe_finds_the_sine(project):
    run = project.train(Path(__file__).parents[2] / "recipes/oscillator.yaml", "engine=numpy")
    times = np.linspace(0, 3, 301)
    found = api.predict(run.folder, project.data(t=times))["u"]
    np.testing.assert_allclose(found.ravel(), np.sin(times), rtol=0, atol=2e-3)


def test_a_run_that_is_resumed_on_two_workers_has_the_bits_of_an_unbroken_one(project):
    case, sets = CASES["plain"], ["engine=numpy", "parallel={shards: 2, threads: 1}"]
    unbroken = case.train(project, *sets, "parallel.workers=1")
    first = case.train(project, *sets, "parallel.workers=1", "train.steps=5")
    overrides = api.Overrides([*sets, "parallel.workers=2", "data.allow_leaks=true"])
    api.train(project.folder / "net.yaml", overrides, out=first.folder, resume=True)
    for name, tensor in unbroken.tensors.items():
        np.testing.assert_array_equal(first.tensors[name], tensor)
