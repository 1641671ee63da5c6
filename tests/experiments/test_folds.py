"""These tests compare a folded run with NumPy's averages of its members, which are plain runs."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import nncli
from nncli import NncliError, api
from tests.experiments.conftest import RECIPE, files, made_up, results
from tests.helpers import Project

CLOSE = {"rtol": 1e-5, "atol": 1e-6}


@pytest.fixture(scope="module")
def folded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("folded"))
    project.data(**made_up())
    return nncli.train(project.recipe(RECIPE), project.folder / "run")


def members(run):
    return [nncli.load(path) for path in sorted(Path(run, "folds").iterdir())]


def rows_of(run, split):
    return [member.predict(split=split)["row"] for member in members(run)]


def test_the_model_file_alone_gives_the_mean_of_the_members(folded, project):
    alone = nncli.load(shutil.copy(folded.path / "model.safetensors", "copy.safetensors"))
    found, *own = (x.predict(made_up(), probabilities=True) for x in (alone, *members(folded)))
    assert len(own) == 3 and not np.allclose(own[0]["size"], own[1]["size"])
    for name in ("size", "kind_probability_rare"):
        np.testing.assert_allclose(found[name], np.mean([x[name] for x in own], 0), **CLOSE)


def test_each_row_is_predicted_by_the_member_that_held_it_out(folded):
    found, expected = folded.predict(split="valid"), np.full(90, np.nan)
    for member, rows in zip(members(folded), rows_of(folded, "valid"), strict=True):
        expected[rows] = member.predict(made_up())["size"][rows]
    assert sorted([*found["row"], *folded.predict(split="test")["row"]]) == list(range(90))
    np.testing.assert_allclose(found["size"], expected[found["row"]], **CLOSE)


def test_the_training_split_is_the_rows_of_all_folds(folded):
    found, rows = folded.predict(split="train"), folded.predict(split="valid")["row"]
    assert found["row"].tolist() == rows.tolist()
    np.testing.assert_allclose(found["size"], folded.predict(made_up())["size"][rows], **CLOSE)


@pytest.mark.parametrize("split", ["valid", "test"])
def test_the_scores_follow_from_the_predictions(folded, split):
    found, actual = folded.predict(split=split), made_up()
    errors = found["size"] - actual["size"][found["row"]]
    expected = {
        "size.rmse": np.sqrt(np.mean(errors**2)),
        "size.r2": 1 - np.mean(errors**2) / actual["size"][found["row"]].var(),
        "kind.accuracy": np.mean(found["kind"] == actual["kind"][found["row"]]),
    }
    for scores in (folded.summary["metrics"][split], folded.evaluate(split=split)):
        assert {name: scores[name] for name in expected} == pytest.approx(expected, 1e-4)


def test_the_spread_is_the_deviation_of_the_members_scores(folded):
    own = [member.summary["metrics"]["valid"]["size.rmse"] for member in members(folded)]
    assert folded.summary["spread"]["size.rmse"] == pytest.approx(np.std(own, ddof=1), 1e-4)


def test_folds_are_stratified(folded):
    counts = [Counter(made_up()["kind"][rows]) for rows in rows_of(folded, "valid")]
    assert all(np.ptp([each[label] for each in counts]) <= 1 for label in ("rare", "usual"))


def test_a_member_is_the_recipe_with_its_fold_and_the_next_seed(folded, project, recipe):
    alone = project.train(recipe, "seed=2", "data.split={fold: 2, seed: 0}").tensors
    joined = project.train(folded.path / "recipe.yaml", out="again").tensors
    assert results("again") == results(folded)
    assert all(np.array_equal(x, joined[f"members.2.{name}"]) for name, x in alone.items())


def test_an_inner_node_has_an_axis_of_members(folded):
    outputs = {"code": "hidden"}
    found = folded.predict(made_up(), outputs=outputs)
    own = [x.predict(made_up(), outputs=outputs)["code"] for x in members(folded)]
    np.testing.assert_allclose(found["code"], np.stack(own, 1), **CLOSE)
    sums = api.evaluate(folded.path, split="valid", sums=["n=one_hot(kind, 2)"])["sums"]
    assert sum(sums["n"]) == 72


def test_members_vote_on_a_flag(folded):
    settings = {"outputs.is_high": "hidden[0] > 0"}
    found, *own = (nncli.load(x, settings=settings) for x in (folded, *members(folded)))
    votes = sum(each.predict(made_up())["is_high"].astype(int) for each in own)
    assert {1, 2} <= {*votes}
    assert found.predict(made_up())["is_high"].tolist() == (votes >= 2).tolist()


def test_inspect_compare_and_the_report_count_all_members(folded):
    each = (3 * 4 + 4) + (4 + 1) + (4 * 2 + 2)
    found = api.inspect(api.open_for_inspection(folded.path), timings=False)
    assert found["parameters"] == found["trainable"] == 3 * each
    assert [member["fold"] for member in found["members"]] == [0, 1, 2]
    first = api.inspect(api.open_for_inspection(folded.path / "folds/0"), timings=False)
    assert found["fingerprint"] != first["fingerprint"]
    assert [run["parameters"] for run in api.compare([folded.path])] == [3 * each]
    assert f"{3 * each} parameters in 3 members" in (folded.path / "report.html").read_text()


def test_a_new_recipe_can_load_one_member(folded, project, recipe):
    load = f"load={{source: {folded.path}/folds/0, preprocessing: true}}"
    still = "train.optimizer={type: sgd, lr: 1e-12}"
    run = nncli.load(project.train(recipe, load, still, "data.split.fold=0").folder)
    expected = members(folded)[0].predict(made_up())["size"]
    np.testing.assert_allclose(run.predict(made_up())["size"], expected, **CLOSE)


def test_a_folds_targets_do_not_reach_its_member(project, recipe, columns):
    sets = "train.keep=last", "data.fields.kind.balance=true"
    before = nncli.load(project.train(recipe, *sets).folder)
    rows = rows_of(before, "valid")[1]
    old = before.predict(split="valid")
    columns["size"][rows] *= -5
    project.data(**columns)
    new = nncli.load(project.train(recipe, *sets).folder).predict(split="valid")
    assert (old["size"] == new["size"]).tolist() == np.isin(old["row"], rows).tolist()


@pytest.mark.extended
def test_folds_keep_groups_whole(project, recipe, columns):
    project.data(**columns, family=(family := np.arange(90) % 15))
    run = project.train(recipe, "data.group=family").folder
    held = [{*family[rows]} for rows in (*rows_of(run, "valid"), rows_of(run, "test")[0])]
    assert sorted(group for each in held for group in each) == list(range(15))


@pytest.mark.extended
def test_ordered_folds_validate_forwards(project, recipe, columns):
    project.data(**columns, day=(day := np.random.default_rng(1).permutation(90)))
    run = project.train(recipe, "data.order=day").folder
    for fold, own in enumerate(zip(rows_of(run, "train"), rows_of(run, "valid"), strict=True)):
        end = 18 * (fold + 1)  # the 72 days before the test make four blocks
        assert [sorted(day[rows]) for rows in own] == [[*range(end)], [*range(end, end + 18)]]
    assert sorted(day[nncli.load(run).predict(split="valid")["row"]]) == [*range(18, 72)]


def test_too_many_folds_are_refused_before_any_trains(project, recipe):
    with pytest.raises(NncliError, match="in fold 72: the valid split gets none"):
        project.train(recipe, "data.split.folds=73", out="run")
    assert not Path("run").exists()
    assert "in fold 72" in project.errors(recipe, "data.split.folds=73")[0].message


def test_a_fold_that_diverges_is_named(project, recipe):
    with pytest.raises(NncliError, match="in fold 0: "):
        project.train(recipe, "train.optimizer={type: sgd, lr: 1e30}", out="run")
    assert not Path("run/model.safetensors").exists()


@pytest.mark.parametrize("change", ["data.split.folds=4", "vars.width=5", "data.split.fold=0"])
def test_resuming_with_another_recipe_changes_nothing(folded, project, recipe, change):
    before = files(run := shutil.copytree(folded.path, Path("run")))
    with pytest.raises(NncliError, match=r"cannot resume|without a checkpoint"):
        api.train(recipe, api.Overrides([change]), out=run, resume=True)
    assert files(run) == before


def test_resuming_trains_the_folds_that_are_missing(folded, project, recipe):
    run = shutil.copytree(folded.path, Path("run"))
    shutil.rmtree(run / "folds/1")
    (run / "model.safetensors").unlink()
    api.train(folded.path / "recipe.yaml", out=run, resume=True, html=False)
    assert results(run) == results(folded)
