"""These tests compare optimizers, schedules and losses with stored results of PyTorch."""

import pytest

from tests.oracles.stored import read_cases

CASES, UPDATES = read_cases("training"), read_cases("updates")


@pytest.mark.parametrize(
    "engine",
    [
        pytest.param("reference", marks=pytest.mark.slow),
        pytest.param("numpy", marks=pytest.mark.extended),
        "fused",
    ],
)
@pytest.mark.parametrize("name", CASES)
def test_training_follows_pytorch(project, name, engine):
    CASES[name].assert_followed_by(CASES[name].train(project, f"engine={engine}"))


@pytest.mark.extended
@pytest.mark.parametrize("name", CASES)
def test_shards_leave_the_result_as_it_is(project, name):
    CASES[name].assert_followed_by(CASES[name].train(project, "engine=numpy", "parallel.shards=3"))


@pytest.mark.parametrize(
    ("engine", "shards"),
    [
        ("numpy", 3),
        pytest.param("fused", 1, marks=pytest.mark.extended),
        pytest.param("reference", 1, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("name", UPDATES)
def test_updates_averages_and_muon_follow_pytorch(project, name, engine, shards):
    sets = (f"engine={engine}", f"parallel={{shards: {shards}, backend: none}}")
    UPDATES[name].assert_followed_by(UPDATES[name].train(project, *sets))
