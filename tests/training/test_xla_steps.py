"""These tests hold the steps of the `xla` engine against PyTorch's results and other engines."""

import pytest

from tests.oracles.stored import read_cases

pytest.importorskip("jax")
pytestmark = pytest.mark.slow

CASES = read_cases("training") | read_cases("updates")


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("name", CASES)
def test_training_follows_pytorch(project, name, shards):
    run = CASES[name].train(project, "engine=xla", f"parallel.shards={shards}")
    CASES[name].assert_followed_by(run)
