"""These tests cover what a search tries, what it records, and which model it saves."""

import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import nncli
from nncli import NncliError, api
from nncli.experiments import budget
from nncli.experiments.selection import greedy_weights
from nncli.sources.source import Source
from nncli.training.schedules import Linear
from tests.experiments.conftest import (
    RECIPE,
    WITHOUT_FOLDS,
    files,
    made_up,
    results,
    search,
    trials,
)
from tests.helpers import Project

ONE_TRIAL = WITHOUT_FOLDS, "search.trials=1"


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    project, seen = Project(tmp_path_factory.mktemp("searched")), []
    project.data(**made_up())
    run = nncli.search(project.recipe(RECIPE), project.folder / "run", on_trial=seen.append)
    assert seen == run.trials
    return run


def test_the_first_trial_is_the_recipe_as_written(searched, project, recipe):
    first, *others = searched.trials
    assert first["settings"] == {"train.optimizer.lr": 0.03, "vars.width": 4}
    trained = project.train(recipe).summary["metrics"]["valid"]
    assert first["score"] == pytest.approx(trained["loss"])
    assert len(others) == 4
    for rate, width in (each["settings"].values() for each in others):
        assert 0.01 <= rate <= 0.3 and width in (2, 4, 8)


def test_the_model_is_the_weighted_mean_of_its_trials(searched, project, recipe):
    chosen, expected = searched.summary["ensemble"], {"size": 0, "kind_probability_rare": 0}
    assert len(chosen) > 1 and sum(each["weight"] for each in chosen) == pytest.approx(1)
    for each in chosen:
        sets = (f"{path}={x}" for path, x in searched.trials[each["trial"]]["settings"].items())
        own = api.predict(project.train(recipe, *sets).folder, Path("data.npz"), probabilities=True)
        expected = {name: x + each["weight"] * own[name] for name, x in expected.items()}
    alone = nncli.load(shutil.copy(searched.path / "model.safetensors", "."))
    found = alone.predict("data.npz", probabilities=True)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, 1e-5)


def test_the_validation_scores_are_out_of_fold_and_beat_the_best_trial(searched):
    found, scores = searched.predict(split="valid"), searched.summary["metrics"]["valid"]
    errors = found["size"] - made_up()["size"][found["row"]]
    assert len(errors) == 72
    assert scores["size.rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), 1e-4)
    assert scores["loss"] <= min(trial["score"] for trial in searched.trials)


def test_the_report_plots_the_score_over_time_and_against_each_setting(searched):
    page = (searched.path / "report.html").read_text().partition("<h2>Search</h2>")[2]
    charts = page.partition("<h2>")[0].split("<svg")[1:]
    for chart, axis in zip(charts, ["seconds", "train.optimizer.lr", "vars.width"], strict=True):
        assert axis in chart and chart.count("<circle") >= 3


@pytest.mark.extended
def test_without_an_ensemble_the_saved_recipe_trains_the_saved_model(recipe, project):
    sets = WITHOUT_FOLDS, "search.ensemble=false", "train.monitor=size.r2"
    summary = search(recipe, *sets)
    assert summary["best"]["score"] == max(trial["score"] for trial in trials())
    assert summary["metrics"]["valid"]["size.r2"] == pytest.approx(summary["best"]["score"])
    again = project.train(Path("run/recipe.yaml")).folder
    assert results(again)["model"] == results()["model"]


@pytest.mark.parametrize(("limit", "expected"), [(2, {7: 0.75, 3: 0.25}), (1.9, {7: 1})])
def test_greedy_selection_cancels_errors_within_its_limit(limit, expected):
    error, noise = np.random.default_rng(0).normal(size=(2, 100))
    candidates = {7: error, 3: -3 * error, 5: 9 * noise}
    errors = {number: {"residual/y": x} for number, x in candidates.items()}
    assert greedy_weights(errors, dict.fromkeys(errors, 1), limit) == expected


def test_the_test_rows_choose_nothing(recipe, project, columns):
    before = search(recipe, WITHOUT_FOLDS, out="before")
    columns["size"][nncli.load("before").predict(split="test")["row"]] *= -1
    project.data(**columns)
    after = search(recipe, WITHOUT_FOLDS)
    assert after["metrics"]["test"]["size.rmse"] > 10 * before["metrics"]["test"]["size.rmse"]
    assert all(results()[key] == results("before")[key] for key in ("trials", "model"))


@pytest.mark.extended
def test_coin_flips_score_a_half_on_the_test_rows(recipe, project):
    random = np.random.default_rng(0)
    for name, rows in (("data.npz", 60), ("test.npz", 2500)):
        project.data(name, x=random.normal(size=(rows, 8)), kind=random.integers(2, size=rows))
    alone = "data.fields.size=null", "outputs.size=null", "model.estimate=null"
    sets = "data.split={folds: null, valid: 0.3, test: null}", "train.monitor=kind.accuracy"
    scores = search(recipe, *alone, *sets, "data.test=test.npz", "search.trials=12")["metrics"]
    assert scores["valid"]["kind.accuracy"] > 0.6  # the best of many guesses
    assert scores["test"]["kind.accuracy"] == pytest.approx(0.5, abs=0.03)  # 3 standard errors


@pytest.mark.extended
def test_the_data_is_opened_once(recipe, monkeypatch):
    opened, initialise = [], Source.__init__
    monkeypatch.setattr(Source, "__init__", lambda *x, **y: opened.append(initialise(*x, **y)))
    search(recipe, "search.trials=2", "data.split.folds=2", html=True)
    assert len(opened) == 1


def test_trials_that_fail_are_recorded_and_the_search_goes_on(recipe):
    space = "search.space={train.optimizer.lr: [0.1, 1e30], vars.width: [4, -1]}"
    summary = search(recipe, WITHOUT_FOLDS, "train.optimizer={type: sgd, lr: 0.1}", space)
    for trial in trials():
        rate, width = trial["settings"].values()
        state = "invalid" if width < 0 else "diverged" if rate > 1 else "complete"
        assert trial["state"] == state
        assert ("error" in trial) == (trial["score"] is None) == (state != "complete")
    assert len({trial["state"] for trial in trials()}) == 3
    assert summary["best"]["trial"] == 0


@pytest.mark.extended
def test_repeated_settings_are_one_candidate(recipe):
    space = "search.space={train.optimizer.lr: [0.03], vars.width: [4, 8]}"
    search(recipe, WITHOUT_FOLDS, space)
    assert len(trials()) == 5
    assert sorted(path.stem for path in Path("run/trials").glob("?.*")) == ["0", "1"]


def test_a_search_without_any_model_gives_the_cause(recipe):
    with pytest.raises(NncliError, match=r"none of the 2 trials .* the first is diverged"):
        search(
            recipe,
            WITHOUT_FOLDS,
            "search.trials=2",
            "train.optimizer={type: sgd, lr: 1e30}",
            "search.space={train.optimizer.lr: [1e29]}",
        )


@pytest.mark.parametrize(
    ("sets", "words"),
    [
        (["search.space={train.epoch: [1, 2]}"], "did you mean `epochs`"),
        (["search.space={vars.widht: [1, 2]}"], "`vars.widht`"),
        (["search.space={train.batch: {low: 1, hihg: 2}}"], "did you mean `high`"),
        (["search.space={train.batch: {low: 3, high: 2}}"], "`low` is above `high`"),
        (["search.space={train.batch: []}"], "has no choices"),
        (["search.space={data.split.test: [0.1, 0.3]}"], "which rows are held out"),
        (["search.trials=null"], "the search has no end"),
        (["data.split.folds=null"], "needs validation rows"),
    ],
)
def test_validate_refuses_a_faulty_section(recipe, project, sets, words):
    assert any(words in str(x) and x.severity == "error" for x in project.errors(recipe, *sets))


def test_a_search_with_a_typo_in_its_space_leaves_no_folder(recipe):
    with pytest.raises(NncliError, match="did you mean `epochs`"):
        search(recipe, "search.space={train.epoch: [1]}")
    assert not Path("run").exists()


def test_train_ignores_the_section(recipe, project):
    assert project.train(recipe, WITHOUT_FOLDS, "search={trails: 3}").summary["steps"]


def test_a_missing_optuna_names_the_extra(recipe, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(NncliError, match=r"the `search` extra.*pip install .optuna"):
        search(recipe)


@pytest.mark.extended
@pytest.mark.parametrize(
    "loss", ["target_loss + $decay * sum(hidden.weight**2)", "target_loss + penalty"]
)
def test_a_setting_of_the_loss_is_not_judged_by_that_loss(recipe, loss):
    sets = "vars.decay=0.1", "model.penalty=$decay * sum(hidden.weight**2)", f"loss={loss}"
    summary = search(recipe, *ONE_TRIAL, *sets, "search.space={vars.decay: [0, 0.1]}")
    assert summary["metric"] == "prediction loss"


@pytest.mark.parametrize(
    ("now", "step", "rate"),
    [(9, 2, 0.998), (55, 800, 0.2), (55, 100, 0.5), (100, 100, 0.001)],
    ids=["a slow start", "ahead", "behind", "out of time"],
)
def test_a_schedule_follows_the_clock_if_the_steps_lag(monkeypatch, now, step, rate):
    monkeypatch.setattr(budget, "time", SimpleNamespace(perf_counter=iter([0, now]).__next__))
    schedule = budget.TimedSchedule(Linear.model_construct(), deadline=lambda: 100)
    assert schedule.rate(1, 1, 1000) == pytest.approx(0.999)
    assert schedule.rate(1, step, 1000) == pytest.approx(rate)  # 55 is half-way from 10 to 100


@pytest.mark.slow
def test_a_budget_stops_a_trial_that_would_never_end(recipe):
    summary = search(recipe, "train.epochs=1e9", "search={trials: null, seconds: 1}")
    assert {trial["state"] for trial in trials()} == {"stopped"}
    assert nncli.load("run").evaluate() == pytest.approx(summary["metrics"]["test"])


@pytest.mark.slow
def test_a_longer_search_goes_on_from_a_finished_one(searched, project):
    recipe, ended = searched.path.with_name("net.yaml"), []
    nncli.search(recipe, "run", settings={"search.trials": 3})
    nncli.search(recipe, "run", resume=True, on_trial=ended.append)
    assert [trial["trial"] for trial in ended] == [3, 4]
    assert results() == results(searched)


@pytest.mark.parametrize(
    ("command", "sets", "resume"),
    [
        (api.search, [], False),
        (api.search, ["train.epochs=3"], True),
        (api.search, ["search.space={vars.width: [3]}"], True),
        (api.train, [], True),
        (api.train, [WITHOUT_FOLDS], True),
    ],
)
def test_no_other_command_changes_a_searchs_folder(searched, recipe, command, sets, resume):
    before = files(run := shutil.copytree(searched.path, Path("run")))
    with pytest.raises(NncliError):
        command(recipe, api.Overrides(sets), out=run, resume=resume)
    assert files(run) == before


@pytest.mark.extended
def test_each_search_without_out_gets_a_new_folder(recipe):
    found = [search(recipe, *ONE_TRIAL, out=None, resume=x)["run"] for x in (False, False, True)]
    assert [Path(each).name for each in found] == ["net", "net-2", "net-2"]


@pytest.mark.parametrize("name", ["trials.jsonl", "trials", "trials/0.safetensors", "recipe.yaml"])
@pytest.mark.parametrize("resume", [False, True])
def test_a_users_file_is_never_replaced(recipe, name, resume):
    (own := Path("run", name)).parent.mkdir(parents=True)
    own.write_text("mine")
    with pytest.raises(NncliError, match="would overwrite"):
        search(recipe, resume=resume)
    assert files("run") == {own: b"mine"}
