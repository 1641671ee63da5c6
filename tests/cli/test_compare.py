"""These tests cover `nncli compare`."""

import re
from pathlib import Path

import pytest


@pytest.fixture
def train(project, recipe):
    return lambda out, *sets: project.train(Path(recipe), "train.epochs=1", *sets, out=out)


def test_scores_stand_beside_the_settings_that_differ(nncli, train):
    runs = [
        train("a", "train.optimizer.eps=1e-8"),  # the default
        train("b", "model.hidden.units=3"),
        train("c", "train.clip=2", "metrics={top: max(logits)}"),
    ]
    found = nncli("compare", "a", "b/model.safetensors", "c", "--json").json()
    assert [each["metrics"] for each in found] == [run.summary["metrics"] for run in runs]
    assert [each["settings"] for each in found] == [
        {"model.hidden.units": 8, "train.clip": None, "metrics": None},
        {"model.hidden.units": 3, "train.clip": None, "metrics": None},
        {"model.hidden.units": 8, "train.clip": 2, "metrics": {"top": "max(logits)"}},
    ]
    head, *lines = nncli("compare", "a", "b", "c").stdout.splitlines()
    table = {name: cells for name, *cells in (re.split(r"  +", line.strip()) for line in lines)}
    assert head.split() == ["a", "b", "c"]
    assert table["model.hidden.units"] == ["8", "3", "8"]
    assert table["parameters"] == ["110", "45", "110"]  # 6 inputs and 6 classes: 13 a unit, and 6
    losses = [run.summary["metrics"]["test"]["loss"] for run in runs]
    assert list(map(float, table["test loss"])) == pytest.approx(losses, rel=1e-3)
    assert table["test top"][:2] == ["-", "-"]


def test_the_order_of_nodes_is_a_setting(nncli, train):
    train("a", "model={p: x, q: x}")
    train("b", "model={q: x, p: x}")
    _, second = nncli("compare", "a", "b", "--json").json()
    assert second["settings"] == {"order of model": ["hidden", "logits", "q", "p"]}
    assert "settings are the same" in nncli("compare", "a", "a").stdout


def test_many_runs_fit_the_terminal_whole(nncli, train):
    train("a-run-with-a-name")
    lines = nncli("compare", *["a-run-with-a-name"] * 9).stdout.splitlines()
    assert "".join(lines).count("a-run-with-a-name") == 9 and max(map(len, lines)) <= 80


def test_a_run_without_scores_is_listed_and_a_non_run_is_refused(nncli, train, recipe):
    train("a")
    train("b", "seed=1")
    Path("b/summary.json").unlink()
    Path("b/model.safetensors").rename("lone.safetensors")
    result = nncli("compare", "a", "b", "lone.safetensors", "--json")
    assert [each["settings"]["seed"] for each in result.json()] == [0, 1, 1]
    assert result.stderr.count("has no scores") == 2
    assert nncli("compare", "a", recipe, "gone", status=1).stderr.count("is not a trained run") == 2
    Path("a/summary.json").write_text("{")
    assert "summary.json is damaged" in nncli("compare", "a", status=1).stderr
