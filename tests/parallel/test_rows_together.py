"""Rows that read each other, and states, depend on neither the workers nor an interruption."""

import pytest

from tests.parallel.conftest import results, write_rows
from tests.parallel.test_resuming import resume as resume

pytestmark = pytest.mark.extended

RECIPE = """
data:
  train: data.npz
  valid: held.npz
  fields: {x: {type: number}, y: {type: category}}
model:
  flipped: {type: random_flip, axis: 0}
  mixed: {type: mixup, with: y}
  h: {type: dense, units: 6, activation: tanh}
  centre: {type: state, shape: 6, next: 0.5 * centre + 0.5 * mean_rows(h)}
  logits: {type: dense, from: h - centre, units: 2}
outputs: {y: logits}
loss: target_loss + cross_entropy(all_rows(h) @ x, row_index)
train: {steps: 6, batch: 23, evaluate_every: 6}
engine: numpy
parallel: {shards: 4, threads: 1, backend: none}
"""


@pytest.fixture
def together(project):
    write_rows(project)
    return project.recipe(RECIPE)


def test_a_resumed_run_has_the_same_bytes(project, together, resume):
    assert resume(together, stop=4)["steps"] == 4
    resume(together)
    assert results("run") == results(project.train(together).folder)


@pytest.mark.slow
@pytest.mark.parametrize("sets", [[], ["engine=fused", "model.flipped={type: batch_norm}"]])
def test_workers_give_the_bytes_of_one_process(project, together, sets):
    alone = project.train(together, *sets)
    group = project.train(together, *sets, "parallel.backend=processes", "parallel.workers=3")
    assert results(group.folder) == results(alone.folder)
