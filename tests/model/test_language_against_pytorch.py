"""These tests compare `all_rows`, states, augmentation and sorting with stored results of PyTorch.

Each case has a short last batch.
"""

import pytest

from tests.oracles.stored import read_cases

CASES = read_cases("language")


@pytest.mark.parametrize(
    ("engine", "shards"),
    [
        ("numpy", 3),
        pytest.param("fused", 1, marks=pytest.mark.slow),
        pytest.param("numpy", 1, marks=pytest.mark.slow),
        pytest.param("fused", 2, marks=pytest.mark.slow),
        pytest.param("reference", 1, marks=pytest.mark.slow),
        pytest.param("reference", 4, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("name", CASES)
def test_training_follows_pytorch(project, name, engine, shards):
    run = CASES[name].train(project, f"engine={engine}", f"parallel.shards={shards}")
    CASES[name].assert_followed_by(run)


@pytest.mark.parametrize("name", CASES)
def test_a_sound_recipe_has_no_error_without_data(project, name):
    assert project.errors(CASES[name].recipe, data=False) == []
