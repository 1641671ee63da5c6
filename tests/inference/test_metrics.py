"""These tests compare the built-in metrics with scikit-learn's."""

import pytest

from tests.oracles.stored import read_cases

CASES = read_cases("metrics")


@pytest.mark.parametrize("name", CASES)
def test_metrics_are_scikit_learns(project, name):
    found = CASES[name].train(project).summary["metrics"]["valid"]
    del found["loss"]
    assert found == pytest.approx(CASES[name].answers, rel=1e-9)
