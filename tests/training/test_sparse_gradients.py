"""These tests cover tables whose gradients stay sparse, and the optimizer `sparse_adam`."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from nncli import api
from nncli.training import divergence
from nncli.training.steps import graph
from nncli.training.steps.snapshot import Snapshot
from tests.oracles.stored import read_cases

CASES = read_cases("embeddings")
TABLE = """
dtype: float64
data: {train: data.npz, fields: {x: {type: category, classes: 4}}}
model:
  table: {type: param, shape: [300000, 4], init: 1}
loss: sum(table[x])
train: {steps: 2, batch: 3, shuffle: false, optimizer: {type: sparse_adam, lr: 0.25}}
"""


@pytest.fixture
def all_sparse(monkeypatch):
    monkeypatch.setattr(graph, "_LARGE_TABLE", 0)


@pytest.mark.parametrize(
    "sets",
    [pytest.param("engine=fused", marks=pytest.mark.slow), "parallel={shards: 3, backend: none}"],
)
@pytest.mark.parametrize("name", CASES)
def test_tables_follow_pytorch(project, all_sparse, name, sets):
    CASES[name].assert_followed_by(CASES[name].train(project, sets))


def step_graph(recipe, *sets):
    inspected = api.open_for_inspection(recipe, api.Overrides(sets))
    return graph.StepGraph(inspected.stage, inspected.plan.encoders)


@pytest.mark.parametrize(
    ("sets", "is_sparse"),
    [
        (["train.optimizer=adam"], True),
        (["train.optimizer=adam", "model.table.shape=[300, 4]"], False),
        (["model.table.shape=[4, 4]"], True),
        (["loss=sum(table @ table[x])"], False),
        (["train.optimizer=lbfgs"], False),
    ],
)
def test_only_a_table_that_is_never_read_whole_is_sparse(project, sets, is_sparse):
    project.data(x=[0, 1, 1, 2, 2, 1])
    step = step_graph(project.recipe(TABLE), *sets)
    assert any(x.shape == step.gradients["table"].shape for x in step.outputs) != is_sparse


@pytest.mark.parametrize("shards", [1, 2])
def test_sparse_adam_moves_only_the_rows_of_the_batch(project, shards):
    """A row's first gradient g, in step t, gives the moments 0.1 g and 0.001 g²."""
    project.data(x=[0, 1, 1, 2, 2, 1])
    sets = "model.table.shape=[4, 4]", "loss=sum(table[x]) + sum(table[[3, 3]])"
    table = project.train(TABLE, *sets, f"parallel.shards={shards}").tensors["table"]
    late = 0.1 / (1 - 0.9**2) / np.sqrt(0.001 / (1 - 0.999**2))
    np.testing.assert_allclose(table[[0, 2, 3], 0], [0.75, 1 - 0.25 * late, 0.5], rtol=1e-5)


def test_a_checkpoint_is_the_same_as_with_dense_gradients(project, monkeypatch):
    dense = CASES["adam-decay"].train(project)
    monkeypatch.setattr(graph, "_LARGE_TABLE", 0)
    runs = dense, CASES["adam-decay"].train(project)
    wanted, found = (load_file(run.folder / "checkpoint.safetensors") for run in runs)
    assert found.keys() == wanted.keys()
    for key, array in wanted.items():
        np.testing.assert_allclose(found[key], array, rtol=1e-9, atol=1e-12)


def test_a_sparse_gradient_that_is_not_finite_is_reported(project):
    project.data(x=[0, 1, 1, 2, 2, 1])
    with pytest.raises(api.NncliError, match="a gradient is not finite at step 1"):
        project.train(TABLE, "model.table.shape=[4, 4]", "loss=sum(sqrt(table[x] - 1))")


@pytest.mark.parametrize(
    ("last_good", "snapshots"), [(127, [0]), (255, [0, 128]), (300, [0, 128, 256]), (420, [0, 384])]
)
def test_a_large_lazy_table_gets_fewer_snapshots_until_a_failure(
    project, monkeypatch, last_good, snapshots
):
    """Row 0 counts the steps. Each updates 1 of the 19 rows, so 16 x 19 pass between snapshots."""
    recipe = f"""
    data: {{train: data.npz, fields: {{x: {{type: category, classes: 4}}}}}}
    model:
      table: {{type: param, shape: [19, 4]}}
      count: mean(table[x])
      risky: log({last_good + 0.5} - stop_gradient(count))
    loss: risky - count
    train: {{steps: 600, batch: 1, evaluate_every: 1000}}
    """
    project.data(x=[0])
    counts, save = [], Snapshot.save
    monkeypatch.setattr(divergence, "_LEAST_STEP", 1)
    monkeypatch.setattr(Snapshot, "save", lambda self, x: counts.append(x[-1][0]) or save(self, x))
    optimizer = "train.optimizer={type: sparse_adam, lr: 1, betas: [0, 0], eps: 0}"
    with pytest.raises(api.NncliError, match=f"the loss is nan at step {last_good + 2}: `risky`"):
        project.train(recipe, optimizer, out="run")
    assert counts == snapshots
    assert load_file(project.folder / "run/model.safetensors")["table"][0, 0] == last_good


def test_padding_that_is_not_computed_leaves_the_gradient_as_it_is(project):
    random = np.random.default_rng(0)
    project.data(x=random.integers(0, 900, (40, 30)), n=random.integers(1, 31, 40))
    recipe = """
    dtype: float64
    data: {train: data.npz, fields: {x: {type: number}, n: {type: number}}}
    model:
      table: {type: embedding, from: x, count: 900, units: 64}
      mixed: {type: dense, units: 64, activation: tanh}
    loss: sum(where(arange(30) < n, mixed[:, 0], 0))**2
    train: {steps: 3, batch: 32, optimizer: {type: sparse_adam, eps: 0.01}}
    """
    assert "locate" in api.generated_code(api.open_for_inspection(project.recipe(recipe)))
    wanted, found = (project.train(recipe, f"engine={x}").tensors for x in ("reference", "fused"))
    np.testing.assert_allclose(found["table.weight"], wanted["table.weight"], rtol=0, atol=1e-12)
