"""These tests check prediction intervals on data whose noise has a known distribution."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import nncli
from nncli.diagnostics import Report
from nncli.inference.fold_spread import averaging_factor
from nncli.inference.intervals import PROBABILITIES, Intervals
from nncli.inference.opening import open_model
from nncli.recipe.overrides import Overrides
from nncli.storage.model_file import ModelFile
from nncli.storage.model_statistics import Calibration

RECIPE = """
data:
  train: data.npz
  split: {valid: 0.5}
  fields: {x: {type: features}, y: {type: number, normalize: standard}}
model: {out: {type: dense, units: 1}}
outputs: {y: out}
train: {epochs: 8, batch: 256, optimizer: {type: sgd, lr: 0.1}}
"""
FOLDS = "data.split={folds: 3, valid: null}"
NORMAL_90 = 2 * 1.645


def table(rows, seed=0, noise=lambda generator, b: (0.5 + 3 * b) * generator.normal(size=len(b))):
    """`a` sets the mean of `y`, `b` only its noise, and `c` neither."""
    generator = np.random.default_rng(seed)
    a, b, c = generator.random((3, rows))
    return {"a": a, "b": b, "c": c, "y": 10 * a - 100 + noise(generator, b)}


def covered(found, actual, name="y"):
    return (found[f"{name}_lower"] <= actual) & (actual <= found[f"{name}_upper"])


@pytest.mark.parametrize("sets", [(), (FOLDS,)])
def test_the_width_follows_the_noise_with_only_the_model_file(project, sets):
    data = project.data(**table(6000))
    folder = project.train(RECIPE, *sets).folder
    shutil.move(folder / "model.safetensors", "alone.safetensors")
    shutil.rmtree(folder)
    data.unlink()
    run, new = nncli.load("alone.safetensors"), table(20_000, seed=1)
    for level in (0.5, 0.99, 0.9):
        found = run.predict(new, interval=level)
        assert covered(found, new["y"]).mean() == pytest.approx(level, abs=0.025)
    assert list(found) == ["y", "y_lower", "y_upper"]
    widths = found["y_upper"] - found["y_lower"]
    for low in (0.05, 0.45, 0.85):
        near = (low < new["b"]) & (new["b"] < low + 0.1)
        assert widths[near].mean() == pytest.approx(NORMAL_90 * (0.5 + 3 * (low + 0.05)), rel=0.15)
    one = run.predict({name: column[7:8] for name, column in new.items()}, interval=0.9)
    assert one["y_upper"] == pytest.approx(found["y_upper"][7], rel=1e-6)


def test_skewed_errors_get_asymmetric_bounds_around_the_prediction(project):
    project.data(**table(6000, noise=lambda generator, b: generator.exponential(size=len(b))))
    run, new = nncli.load(project.train(RECIPE).folder), table(200, seed=1)
    found = run.predict(new, interval=0.9)
    mean = 10 * new["a"] - 100
    assert np.mean(found["y_lower"] - mean) == pytest.approx(-np.log(0.95), abs=0.08)
    assert np.mean(found["y_upper"] - mean) == pytest.approx(-np.log(0.05), abs=0.25)
    # The middle tenth of the errors lies below the mean, which the bounds still hold.
    narrow = run.predict(new, interval=0.1)
    assert (narrow["y_lower"] < narrow["y"]).all() and (narrow["y"] == narrow["y_upper"]).all()


def test_the_bounds_of_a_log_target_are_ratios_to_its_prediction(project):
    columns = table(6000, noise=lambda generator, b: generator.normal(size=len(b)))
    project.data(**columns | {"y": np.exp((columns["y"] + 100) / 2)})
    run = nncli.load(project.train(RECIPE, FOLDS, "data.fields.y.log=true").folder)
    found = run.predict(table(500, seed=1), interval=0.9)
    ratios = [np.median(found[name] / found["y"]) for name in ("y_lower", "y_upper")]
    assert ratios == pytest.approx(np.exp([-1.645 / 2, 1.645 / 2]), rel=0.1)


def test_each_column_of_a_target_has_its_own_scale(project):
    def with_z(columns):
        noise = np.random.default_rng(len(columns["y"])).normal(size=len(columns["y"]))
        return columns | {"z": 1000 * (0.5 + 3 * columns["c"]) * noise}

    project.data(**with_z(table(6000)))
    run = nncli.load(
        project.train(RECIPE, "data.fields.y.columns=[y, z]", "model.out.units=2").folder
    )
    found = run.predict(new := with_z(table(5000, seed=1)), interval=0.9)
    widths = found["y_upper"] - found["y_lower"]
    expected = NORMAL_90 * np.stack([0.5 + 3 * new["b"], 1000 * (0.5 + 3 * new["c"])], axis=1)
    assert np.median(np.abs(widths / expected - 1), axis=0).max() < 0.1


def test_each_step_of_a_random_walk_is_wider_by_the_root_of_its_number(project):
    project.data(y=np.random.default_rng(0).normal(size=16_000).cumsum())
    project.weights({"out.weight": np.ones((4, 1), "f"), "out.bias": np.zeros(4, "f")})
    recipe = """
    data:
      train: data.npz
      split: {valid: 0.5}
      fields:
        x: {type: number, column: y, window: 1}
        next: {type: number, column: y, window: 4, offset: 1}
    load: start.safetensors
    model: {out: {type: dense, units: 4}}
    outputs: {next: out}
    train: {steps: 1, optimizer: {type: sgd, lr: 1e-12}}
    """
    found = nncli.load(project.train(recipe).folder).predict(split="valid", interval=0.9)
    widths = (found["next_upper"] - found["next_lower"]).mean(axis=0)
    assert widths == pytest.approx(NORMAL_90 * np.sqrt([1, 2, 3, 4]), rel=0.08)


def test_a_bound_is_the_order_statistic_of_conformal_prediction():
    # 39 errors from -19 to 19: at 90%, the ranks are 2 and ceil(40 * 0.95) = 38.
    calibration = Calibration(((),), (tuple(38 * PROBABILITIES - 19),), (39,), (False,))
    bounds = Intervals(0.9, {"y": calibration}).bounds("y", np.array([100.0, 5.0]))
    np.testing.assert_allclose(bounds, [[82, -13], [118, 23]])
    counts = Intervals(0.95, {"y": replace(calibration, is_nonnegative=(True,))})
    np.testing.assert_allclose(counts.bounds("y", np.array([5.0])), [[0], [24]])
    with pytest.raises(nncli.NncliError, match=r"0\.96 needs 49 held-out values of `y`.* has 39"):
        Intervals(0.96, {"y": calibration})


def test_averaging_takes_the_spread_of_the_folds_out_of_their_errors():
    assert averaging_factor(np.array([3.0]), np.array([5, -5, np.nan])) == pytest.approx(4 / 5)


def test_test_rows_play_no_part_and_an_older_file_is_calibrated_from_its_data(project):
    data, calibrations = project.data(**table(400)), []
    for seed in (1, 2):
        project.data("test.npz", **table(100, seed))
        path = project.train(RECIPE, FOLDS, "data.test=test.npz").folder / "model.safetensors"
        calibrations.append(ModelFile.read(path).calibrations)
    assert calibrations[0] == calibrations[1] != {}
    stored = nncli.load(path).predict(new := table(5, 3), interval=0.8)
    replace(ModelFile.read(path), calibrations={}).write(path)
    np.testing.assert_equal(nncli.load(path).predict(new, interval=0.8), stored)
    data.unlink()
    with pytest.raises(nncli.NncliError, match="holds no calibration"):
        nncli.load(path).predict(new, interval=0.8)


def test_a_changed_output_does_not_keep_the_stored_calibration(project):
    project.data(**table(400))
    run = nncli.load(project.train(RECIPE).folder, settings={"outputs.y": "out - 5"})
    new = table(2000, 1)
    assert covered(run.predict(new, interval=0.9), new["y"]).mean() > 0.8


@pytest.mark.parametrize(
    ("sets", "arguments", "message"),
    [
        (["data.split={valid: 0, test: 0.2}"], {}, "needs validation rows"),
        (["data.split.valid=0.1"], {}, "needs 19 held-out values of `y`, but the run has 10"),
        ([], {"interval": 90}, "cannot have the level 90"),
        ([], {"outputs": {"z": "out"}}, "`--output` replaces"),
    ],
)
def test_an_interval_that_cannot_be_given_is_an_error(project, sets, arguments, message):
    project.data(**table(100))
    run = nncli.load(project.train(RECIPE, *sets).folder)
    with pytest.raises(nncli.NncliError, match=message):
        run.predict(table(3), **{"interval": 0.9} | arguments)


def test_a_category_has_no_interval(project):
    project.data(**table(100) | {"y": np.arange(100) % 2})
    recipe = RECIPE.replace("number, normalize: standard", "category")
    run = nncli.load(project.train(recipe, "model.out.units=2").folder)
    with pytest.raises(nncli.NncliError, match="needs a number target"):
        run.predict(table(3), interval=0.9)


def test_a_model_without_its_adapters_does_not_keep_their_calibration(project):
    project.data(**table(400))
    run = project.train(RECIPE, "lora.targets=out", "train.epochs=1").folder
    assert open_model(run, Report(), Overrides(["engine=numpy"])).calibrations
    assert not open_model(run, Report(), Overrides(["lora=null"])).calibrations
