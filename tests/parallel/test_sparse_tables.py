"""A table with a sparse gradient gets the same bits on any ranks, and after any interruption."""

import numpy as np
import pytest

from nncli import api
from tests.parallel.conftest import TWO_HOSTS, results

pytestmark = pytest.mark.slow
# 49 rows leave a last batch of one. In the last stage, only the table trains.
RECIPE = """
data: {train: data.npz, fields: {x: {type: number}, y: {type: number}}}
model:
  bias: {type: param, shape: [17]}
  table: {type: embedding, from: x, count: 70001, units: 17}
  norm: {type: batch_norm, from: "mean(table, 0) + bias"}
  out: {type: dense, units: 1}
loss: (out[0] - y)**2
train:
  batch: 16
  clip: 0.1
  stages:
    exact: {steps: 5, optimizer: {type: adamw, lr: 0.02}}
    lazy: {steps: 5, optimizer: {type: sparse_adam, lr: 0.02}}
    alone: {steps: 6, optimizer: {type: adam, lr: 0.02}, freeze: [bias, norm, out]}
engine: fused
parallel: {shards: 3, threads: 1}
"""


@pytest.fixture
def recipe(project):
    random = np.random.default_rng(0)
    project.data(x=random.integers(0, 71, (49, 5)) * 1000, y=random.normal(size=49))
    return project.recipe(RECIPE)


def test_workers_and_hosts_give_the_bytes_of_one_process(project, recipe, start):
    alone = project.train(recipe, "parallel.backend=none")
    assert results(project.train(recipe, "parallel.workers=2").folder) == results(alone.folder)
    start("train", recipe, "--out", "hosts", ranks=3, env=TWO_HOSTS).finish()
    assert results("hosts") == results(alone.folder)


@pytest.mark.parametrize("optimizer", ["adam", "sparse_adam"])
def test_a_run_continues_exactly_on_other_workers(project, recipe, optimizer):
    def train(steps, workers, out):
        sets = f"train={{stages: null, steps: {steps}, optimizer: {optimizer}}}"
        overrides = api.Overrides([sets, f"parallel.workers={workers}"])
        api.train(recipe, overrides, out=project.folder / out, resume=True, html=False)
        return results(out)["model"]

    train(6, 2, "parts")
    assert train(11, 1, "parts") == train(11, 1, "whole")
