"""These tests compare loops and switches with stored results of PyTorch."""

import pytest

from tests.oracles.stored import read_cases

CASES = read_cases("control_flow")
QUICK_TO_COMPILE = ("early_ending", "switch_in_a_loop", "gradient_penalty")
RUNS = [
    pytest.param(name, engine, marks=pytest.mark.slow if is_slow else ())
    for name in CASES
    for engine in ("reference", "numpy", "fused")
    for is_slow in [engine != "numpy" and name not in QUICK_TO_COMPILE]
]


@pytest.mark.parametrize(("name", "engine"), RUNS)
def test_three_steps_follow_pytorch_row_by_row(project, name, engine):
    CASES[name].assert_followed_by(CASES[name].train(project, f"engine={engine}"))


@pytest.mark.parametrize("name", ["early_ending", "nested", "switch_in_a_loop", "dice", "sharpe"])
def test_shards_leave_the_result_as_it_is(project, name):
    CASES[name].assert_followed_by(CASES[name].train(project, "engine=numpy", "parallel.shards=3"))


@pytest.mark.parametrize("name", CASES)
def test_a_sound_recipe_has_no_error_without_data(project, name):
    assert project.errors(CASES[name].recipe, data=False) == []
