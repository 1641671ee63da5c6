"""These tests compare fitted layers with stored results of MDP and scikit-learn."""

import numpy as np
import pytest

from nncli import api
from tests.oracles.stored import read_cases

CASES = read_cases("fitted")
HIERARCHIES = [name for name in CASES if "hierarchy" in name]


def check(project, case, *sets, shift=0.0):
    data = case.data | {"x": case.data["x"].astype(float) + shift}
    path = project.data(**data)
    run = project.train({"dtype": "float64", **case.recipe}, *sets)
    found = api.predict(run.folder, path)["out"][:: case.answers["every"]]
    expected = case.end["out"] + shift * case.answers["shifts"]
    if not case.answers["signed"]:
        found = found * np.sign((found * expected).sum(axis=0))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)
    return run


@pytest.mark.parametrize("name", CASES)
def test_outputs_equal_the_oracles(project, name):
    check(project, CASES[name])


@pytest.mark.parametrize("name", CASES)
def test_they_still_do_in_three_shards_far_from_zero(project, name):
    check(project, CASES[name], "parallel={backend: none, shards: 3}", shift=1e7)


@pytest.mark.parametrize("name", HIERARCHIES)
def test_nothing_is_lost_at_the_border_of_a_chunk(project, name, monkeypatch):
    monkeypatch.setattr("nncli.runtime.runner._CHUNK_ROWS", 7)
    check(project, CASES[name], "parallel.shards=2", "engine=reference")


@pytest.mark.parametrize(
    ("name", "workers"),
    [
        pytest.param(name, n, marks=() if (name, n) == (HIERARCHIES[1], 2) else pytest.mark.slow)
        for name in [*HIERARCHIES, "fda-mdp", "gaussian-mdp", "ridge-sklearn"]
        for n in (2, 3)
        if n == 3 or name in HIERARCHIES
    ],
)
def test_workers_give_the_same_bits_as_one_process(project, name, workers):
    group = check(project, CASES[name], f"parallel={{workers: {workers}, threads: 1}}", shift=1e7)
    settings = f"parallel={{backend: none, shards: {workers}, threads: 1}}"
    for path, tensor in check(project, CASES[name], settings, shift=1e7).tensors.items():
        np.testing.assert_array_equal(group.tensors[path], tensor)
