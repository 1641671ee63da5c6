"""These tests cover updates that take turns. `test_against_pytorch.py` has their arithmetic."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

import nncli
from nncli import api
from nncli.api.generating import sample
from nncli.diagnostics import NncliError
from nncli.training.events import Precomputing

# `a` counts the steps, and `b` adds up the values of `a` that it sees.
GAME = """\
dtype: float64
data: {train: data.npz, fields: {x: {type: number}}}
model:
  a: {type: param}
  b: {type: param}
  risky: 0 * x
train:
  steps: 6
  batch: 1
  shuffle: false
  optimizer: {type: sgd, lr: 1}
  updates:
    count: {loss: -a, only: a}
    add: {loss: risky - a * b, only: b}
"""
VALID = ("data.valid=data.npz", "data.allow_leaks=true")


@pytest.fixture(autouse=True)
def rows(project):
    project.data(x=np.ones(6))


def a_and_b(run):
    return run.tensors["a"].item(), run.tensors["b"].item()


@pytest.mark.parametrize(
    ("sets", "expected"),
    [
        ([], (6, 1 + 2 + 3 + 4 + 5 + 6)),
        (["train.updates.add.every=2"], (6, 1 + 3 + 5)),
        (["train.updates.count.every=4"], (2, 1 + 1 + 1 + 1 + 2 + 2)),
        (["train.updates.add.optimizer.lr=2"], (6, 42)),
        (["train.updates.add.optimizer.lr=0"], (6, 0)),
        (["train.optimizer.lr=0"], (0, 0)),
        (["train.lr_scale={a: 2}"], (12, 42)),
        (["train.updates.add.only=null", "train.steps=2"], (2 + 1, 1 + 2)),
        (["penalty=2 * b", "train.updates.count.penalty=-a"], (12, 42 - 6 * 2)),
    ],
)
def test_each_update_sees_what_the_one_before_it_did(project, sets, expected):
    assert a_and_b(project.train(GAME, *sets)) == expected


def test_each_loss_is_scored_and_the_first_stands_in_for_a_missing_one(project):
    run = project.train(GAME, *VALID, "train.updates.add.every=2", "metrics={twice: 2 * a}")
    scores = run.summary["metrics"]
    add = -(1 * 0 + 3 * 1 + 5 * 4) / 3
    assert scores["train"] == {"loss": -2.5, "count.loss": -2.5, "add.loss": add, "twice": 5}
    assert scores["valid"] == {"loss": -6, "count.loss": -6, "add.loss": -54, "twice": 12}
    assert nncli.load(run.folder).evaluate({"x": [1.0]}) == scores["valid"]
    assert project.train(GAME, "loss=10 * a").summary["metrics"]["train"]["loss"] == 25


def test_an_updates_loss_chooses_the_kept_weights_only_if_asked(project):
    sets = (*VALID, "train.evaluate_every=1", "train.updates.count.loss=(a - 1)**2")
    sets += ("train.updates.count.optimizer.lr=1.1",)  # so that this loss grows
    assert project.train(GAME, *sets).summary["kept_step"] == 6
    for asked in ("train.keep=best", "train.monitor=count.loss", "loss=(a - 1)**2"):
        assert project.train(GAME, *sets, asked).summary["kept_step"] == 1


def test_each_update_draws_its_own_noise(project):
    noisy = [f"train.updates.{k}.loss=risky * {x}" for k, x in (("count", "a"), ("add", "b"))]
    a, b = a_and_b(project.train(GAME, "model.risky=random_normal([])", *noisy))
    assert a != b


def test_a_state_advances_once_in_each_step(project):
    counter = "model.ticks={type: state, next: ticks + 1}"
    for every in ("count.every=1", "count.every=2", "add.every=2"):
        assert project.train(GAME, counter, f"train.updates.{every}").tensors["ticks"] == 6


def test_an_update_may_read_all_rows(project):
    sets = ("train={steps: 2, batch: 4}", "parallel={shards: 2, backend: none}")
    run = project.train(GAME, *sets, "train.updates.add.loss=-sum(all_rows(b * x))")
    assert a_and_b(run) == (2, 4 + 2)


def test_stages_merge_over_the_updates_and_the_saved_recipe_repeats_them(project):
    stages = {"one": {"updates": {"add": None}}, "two": {"updates": {"add": {"every": 3}}}}
    stages["three"] = {"updates": None, "loss": "b", "steps": 1}
    sets = [f"train.stages={json.dumps(stages)}", "vars.k=2", "train.updates.count.loss=-$k * a"]
    run = project.train(GAME, *sets, "train.updates.count.optimizer.lr=0.5")
    assert a_and_b(run) == (12, 7 + 10 - 1)
    assert a_and_b(project.train(run.folder / "recipe.yaml")) == a_and_b(run)


def test_setting_a_rate_keeps_the_optimizer_that_an_update_names(project):
    recipe = yaml.safe_load(GAME)
    recipe["train"]["optimizer"] = "adam"
    recipe["train"]["updates"] = {"count": {"loss": "-3 * a", "optimizer": "sgd"}}
    assert a_and_b(project.train(recipe, "train.updates.count.optimizer.lr=2")) == (36, 0)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("add: {loss: risky - a * b, only: b}", "^add: {only: b}", "`add` has no loss"),
        ("add: {loss: risky - a * b,", "^add: {loss: a,", "`add` has nothing to train"),
        ("only: b}", "only: ^c}", "`c` matches nothing"),
        ("risky - a * b", "risky - ^c * b", "`c`"),
        ("only: b}", "only: b, ^epochs: 2}", "`epochs`"),
        ("only: b}", "only: b, optimizer: {^betas: 2}}", "`betas`"),
        ("train:\n", "metrics: {^add.loss: a}\ntrain:\n", "reported already"),
    ],
)
def test_mistakes_are_errors_at_their_place(project, old, new, message):
    assert message in project.marked_error(GAME.replace(old, new)).message


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        (["train.freeze=b"], "`add` has nothing to train"),
        (["train.updates.add.every=2", "train.updates.count.every=2"], "in every step"),
        (["train.updates.add.optimizer=lbfgs", "train.clip=1"], "can't go with `clip`"),
        (["train.updates=[a]"], "mapping"),
        (["train.updates.add=3"], "mapping"),
    ],
)
def test_updates_that_cannot_work_are_refused(project, sets, message):
    assert message in project.errors(GAME, *sets)[0].message


@pytest.mark.parametrize("steps", [0, 3, 128, 129])
@pytest.mark.parametrize(
    ("risky", "what"),
    [("log({} + 0.5 - a)", "the loss is nan"), ("0 * sqrt({} + 1 - a + b - b)", "not finite")],
)
def test_a_later_update_that_fails_is_named_and_its_step_is_undone(project, steps, risky, what):
    """It fails only on the weights that the first update of the same step leaves."""
    sets = ("train={steps: 200, evaluate_every: 200}", f"model.risky={risky.format(steps)}")
    with pytest.raises(NncliError, match=f"{what} in the update `add` at step {steps + 1}: "):
        project.train(GAME, *sets, out="run")
    saved = load_file("run/model.safetensors")
    assert (saved["a"], saved["b"]) == (steps, steps * (steps + 1) / 2)


def test_inspect_takes_each_gradient_from_its_own_loss(project):
    sets = api.Overrides(["model.a.init=2", "model.b.init=5"])
    inspected = api.open_for_inspection(project.recipe(GAME), sets)
    parts = {x["path"]: x["gradient"] for x in api.trace(inspected)["parts"]}
    assert (parts["a"]["mean"], parts["b"]["mean"]) == (-1, -2)
    checked = api.check_gradients(inspected)["tensors"]
    assert [x["status"] for x in checked] == ["ok", "ok"]
    assert [x["norm"] for x in checked] == pytest.approx([1, 2], rel=0.02)
    assert api.generated_code(inspected).count("def run(") == 2
    with pytest.raises(NncliError, match="one loss"):
        api.curvature(inspected)


@pytest.mark.parametrize(("monitor", "is_refused"), [("loss", True), ("add.loss", False)])
def test_a_search_cannot_vary_the_loss_that_ranks_its_trials(project, monitor, is_refused):
    search = "search={trials: 2, space: {train.updates.count.loss: [-a, -2 * a]}}"
    assert bool(project.errors(GAME, *VALID, search, f"train.monitor={monitor}")) == is_refused


def test_frozen_layers_are_precomputed_for_all_updates(project):
    recipe = """
    dtype: float64
    engine: numpy
    data: {train: data.npz, fields: {x: {type: number}}}
    model:
      base: {type: dense, units: 600, activation: tanh, repeat: 2}
      code: {type: dense, units: 4}
      one: {type: dense, units: 2}
      two: {type: dense, units: 2, from: code}
    train:
      steps: 3
      batch: 4
      freeze: [base, code]
      updates: {one: {loss: "mse(one, two)", only: one}, two: {loss: sin(two) * one, only: two}}
    """
    project.data(x=np.random.default_rng(0).normal(size=(8, 3)))
    once = project.train(recipe)
    always = project.train(recipe, "model.base.from=x + 0 * progress")
    assert [any(isinstance(x, Precomputing) for x in y.events) for y in (once, always)] == [1, 0]
    for path, tensor in once.tensors.items():
        np.testing.assert_allclose(tensor, always.tensors[path], atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_shipped_gan_finds_every_mode(project, seed):
    recipe = Path(__file__).parents[2] / "recipes/ring-gan.yaml"
    run = project.train(recipe, f"seed={seed}")
    drawn = sample(run.folder, 2000)
    centres = 2 * np.exp(2j * np.pi * np.arange(8) / 8)
    shares = (abs((drawn["x"] + 1j * drawn["y"])[:, None] - centres) < 3 * 0.05).mean(0)
    assert shares.min() > 0.05 and shares.sum() > 0.8
    assert run.summary["metrics"]["valid"]["modes"] == 8
