"""These tests check loops and switches on derivable cases, and their independence of batches."""

from pathlib import Path

import numpy as np
import pytest

from nncli import api
from nncli.diagnostics import NncliError

engines = pytest.mark.parametrize("engine", ["reference", "numpy", "fused"])
HEAD = """
dtype: float64
data: {train: data.npz, fields: {x: {type: number}}}
train: {steps: 1, batch: all, reduce: sum, optimizer: {type: sgd, lr: 1}}
"""


def computed(project, engine, recipe, x):
    """The outputs of a model without parameters."""
    data = project.data(x=np.array(x, float))
    run = project.train(HEAD + recipe, f"engine={engine}", "train=null")
    return api.predict(run.folder, data)


@engines
def test_a_case_that_a_row_does_not_take_cannot_spoil_its_gradient(project, engine):
    recipe = """
model:
  w: {type: param, shape: [2], init: 0}
  root:
    type: switch
    from: x + w[(x > 0) * 1]
    cases:
      positive: {when: input > 0, body: {y: sqrt(input)}}
      other: {body: {y: input}}
loss: root
"""
    project.data(x=[-1.0, 4.0])
    assert project.train(HEAD + recipe, f"engine={engine}").tensors["w"].tolist() == [-1, -0.25]


@engines
def test_until_keeps_the_step_at_which_it_holds(project, engine):
    recipe = """
model:
  sum:
    type: loop
    over: {x_t: x}
    until: x_t >= 2
    state: {total: {next: new}}
    body: {new: total + x_t**2}
outputs: {total: sum.total, steps: sum.steps, derivative: "grad(sum.total, x)"}
"""
    found = computed(project, engine, recipe, [[1, 2, 3, 4]])
    assert (found["total"].tolist(), found["steps"].tolist()) == ([5], [2])
    assert found["derivative"].tolist() == [[2, 4, 0, 0]]


@engines
@pytest.mark.parametrize(("truncate", "derivative"), [("2", 5), ("null", 6)])
def test_truncate_cuts_the_gradient_and_not_the_value(project, engine, truncate, derivative):
    recipe = """
model:
  w: {type: param, shape: [], init: 1}
  run: {type: loop, over: {x_t: x}, state: {h: {next: new}}, body: {new: w * h + x_t}}
loss: run.h
"""
    project.data(x=np.ones((1, 4)))
    run = project.train(HEAD + recipe, f"engine={engine}", f"model.run.truncate={truncate}")
    assert (run.log[0]["train"]["loss"], run.tensors["w"]) == (4, 1 - derivative)


@engines
def test_reverse_starts_from_the_last_real_step(project, engine):
    recipe = """
model:
  sum:
    type: loop
    over: {x_t: x}
    lengths: 3
    reverse: true
    state: {total: {next: new}}
    body: {new: total + x_t}
outputs: {sums: sum, total: sum.total}
"""
    found = computed(project, engine, recipe, [[1, 2, 3, 9]])
    assert (found["sums"].tolist(), found["total"].tolist()) == ([[6, 5, 3, 0]], [6])


RAGGED = """
dtype: float64
data: {train: data.npz, fields: {x: {type: number}, n: {type: number}}}
model:
  both: {type: gru, from: x, units: 3, lengths: n, bidirectional: true}
  walk:
    type: loop
    over: {x_t: x, seen: both}
    lengths: n
    reverse: true
    until: new[0] > 0.3
    state: {h: {size: 3, next: new}}
    body:
      new:
        type: switch
        from: concat(h, seen, x_t)
        cases:
          root: {when: "x_t[0] > 0", body: {a: {type: dense, units: 3}, b: "a * sqrt(x_t[0])"}}
          other: {body: {a: {type: dense, units: 3, activation: tanh}}}
outputs: {last: both.last, h: walk.h, stack: walk, steps: walk.steps, derivative: "grad(walk.h, x)"}
"""


@pytest.mark.extended
@pytest.mark.parametrize("engine", ["numpy", pytest.param("fused", marks=pytest.mark.slow)])
def test_a_row_does_not_depend_on_its_batch_or_its_padding(project, engine):
    random = np.random.default_rng(0)
    x, n = random.normal(size=(24, 6, 2)), np.arange(24) % 7
    x[padding := np.arange(6) >= n[:, None]] = 0
    run = project.train(RAGGED, f"engine={engine}", f"data.train={project.data(x=x, n=n)}")
    whole = api.predict(run.folder, project.folder / "data.npz")
    assert (whole["steps"] < n).any() and (whole["steps"] > 2).any()
    for size in (1, 1, 2, 5, 40):
        rows = random.integers(0, len(x), size)
        x[padding] = random.choice([-1e30, -3.0, 7.0, 1e30], (padding.sum(), 2))
        found = api.predict(run.folder, project.data("some.npz", x=x[rows], n=n[rows]))
        for name, expected in whole.items():
            np.testing.assert_allclose(found[name], expected[rows], atol=1e-12, err_msg=name)

    longer = np.concatenate([x, random.normal(size=(24, 3, 2))], axis=1)
    data = project.data("longer.npz", x=longer, n=n)
    run = project.train(RAGGED, f"engine={engine}", f"data.train={data}", f"load={run.folder}")
    found = api.predict(run.folder, data)
    for name in ("last", "h", "steps"):
        np.testing.assert_allclose(found[name], whole[name], atol=1e-12, err_msg=name)


@engines
@pytest.mark.parametrize("length", [7, -1, 2.5])
def test_a_length_out_of_range_names_its_row_and_its_place(project, engine, length):
    project.data(x=np.ones((3, 6, 2)), n=[6, length, 0])
    sets = [f"engine={engine}", "model.walk=null", "outputs=null", "loss=both", "train.steps=1"]
    with pytest.raises(NncliError) as raised:
        project.train(RAGGED, *sets)
    (error,) = raised.value.diagnostics
    assert (error.span.line, error.span.column) == (4, 49)
    assert str(length) in error.message and "from 0 to 6, on row 1 " in error.message


@pytest.mark.extended
def test_the_program_does_not_grow_with_the_steps(project):
    def lines(steps):
        project.data(x=np.ones((2, steps, 2)), n=[1, 2])
        overrides = api.Overrides(["engine=numpy", "loss=walk.h", "train.steps=1"])
        subject = api.open_for_inspection(project.recipe(RAGGED), overrides)
        return api.generated_code(subject).count("\n")

    assert lines(10_000) <= lines(100)


@engines
def test_noise_differs_by_step_and_row(project, engine):
    recipe = """
model: {draws: {type: loop, steps: 3, body: {draw: random_uniform()}}}
outputs: {draws: draws}
"""
    assert len(np.unique(computed(project, engine, recipe, [0, 0])["draws"])) == 6


@pytest.mark.extended
@pytest.mark.parametrize(
    "name", ["elnino", pytest.param("encoder-decoder", marks=pytest.mark.slow)]
)
def test_the_forecasts_beat_the_seasonal_naive_one(project, name):
    run = project.train(Path(__file__).parents[2] / f"recipes/{name}.yaml", "engine=numpy")
    scores = run.summary["metrics"]["test"]
    assert scores["mse"] < 0.7 * scores["naive_mse"]


@engines
def test_states_advance_together_and_one_may_persist(project, engine):
    recipe = """
model:
  pair:
    type: loop
    steps: 5
    state: {a: {init: 0, next: b}, b: {init: 1, next: new}, kept: {init: x, next: kept}}
    body: {new: a + b}
outputs: {all: "[pair.a, pair.b, pair.kept]"}
"""
    assert computed(project, engine, recipe, [7])["all"].tolist() == [[5, 8, 7]]
