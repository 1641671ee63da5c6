"""These tests cover `all_rows`, `row_index` and `state`, beyond the comparison with PyTorch."""

import numpy as np
import pytest

import nncli
from nncli import api
from nncli.diagnostics import NncliError

X = np.random.default_rng(0).normal(size=(11, 3))
RECIPE = """
dtype: float64
engine: numpy
data:
  {train: data.npz, valid: data.npz, allow_leaks: true, fields: {x: {type: number}}}
model:
  h: {type: dense, units: 3}
loss: cross_entropy(all_rows(x) @ h, row_index)
train: {steps: 3, batch: 4, shuffle: false, keep: last, optimizer: {type: sgd, lr: 0.1}}
"""


@pytest.fixture(autouse=True)
def rows(project):
    project.data(x=X)


@pytest.mark.parametrize(("batch", "sizes"), [(4, [4, 4, 3]), ("all", [11]), (99, [11])])
def test_evaluation_goes_batch_by_batch_and_other_totals_cover_the_split(project, batch, sizes):
    metrics = {
        "place": "row_index",
        "size": "sum(all_rows(1))",
        "last": "all_rows(x[0])[-1]",
        "whole": "sum_rows(1)",
    }
    run = project.train(RECIPE, f"train.batch={batch}", f"metrics={metrics}")
    expected = {
        "place": np.concatenate(list(map(np.arange, sizes))).mean(),
        "size": np.repeat(sizes, sizes).mean(),
        "last": np.repeat(X[np.cumsum(sizes) - 1, 0], sizes).mean(),
        "whole": 11,
    }
    for found in run.summary["metrics"]["valid"], nncli.load(run.folder).evaluate({"x": X}):
        assert {name: found[name] for name in metrics} == pytest.approx(expected)


@pytest.mark.parametrize("batch", [4, "all"])
def test_noise_and_a_penalty_do_not_depend_on_shards(project, batch):
    sets = [f"train.batch={batch}", "loss=sum((all_rows(h * random_uniform([3])) - x)**2)"]
    sets.append("penalty=0.1 * max(all_rows(h)) * sum(h.weight**2)")
    whole, split = (project.train(RECIPE, *sets, f"parallel.shards={n}").tensors for n in (1, 3))
    np.testing.assert_allclose(split["h.weight"], whole["h.weight"], rtol=1e-10)


def test_inspect_differentiates_it_twice(project):
    subject = api.open_for_inspection(project.recipe(RECIPE), api.Overrides())
    assert {each["status"] for each in api.check_gradients(subject)["tensors"]} == {"ok"}
    # The loss is (mean(h[0]))^2, whose Hessian has the one eigenvalue 2 * (|mean(x)|^2 + 1).
    sets = api.Overrides(["loss=mean(all_rows(h[0]))**2", "train.batch=all"])
    found = api.curvature(api.open_for_inspection(project.recipe(RECIPE), sets))
    assert found["eigenvalues"][0] == pytest.approx(2 * ((X.mean(0) ** 2).sum() + 1))


def test_an_expression_that_a_short_batch_cannot_have_says_so(project):
    with pytest.raises(NncliError, match=r"`k` is 4.*in a batch of 3 rows"):
        project.train(RECIPE, "loss=top_k(all_rows(h[0]), 4)")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.more=all_rows(h)", "belongs in `loss`"),
        ("model.more=row_index", "unknown name"),
        ("loss=grad(sum(all_rows(h)**2), h)", "mix rows"),
        ("model.s={type: state, shape: 3, next: h}", "differs from row to row"),
        ("model.s={type: state, next: mean_rows(h)}", "its `next` is [3]"),
        ("model.s={type: state, next: nothing}", "unknown name"),
        ("model.s={type: loop, steps: 2, body: {s: {type: state, next: s}}}", "inside a loop"),
        ("model.s={type: clone, body: {s: {type: state, next: sum(all_rows(1))}}}", "a clone"),
    ],
)
def test_misuse_is_an_error(project, setting, message):
    (error,) = project.errors(RECIPE, setting)
    assert message in error.message


def test_each_update_may_read_all_rows_and_a_state_advances_once_a_step(project):
    updates = "train.updates={a: {loss: mean(all_rows(h))}, b: {loss: h**2}}"
    state = "model.turns={type: state, next: turns + 1}"
    assert project.train(RECIPE, updates, state, "parallel.shards=2").tensors["turns"] == 3


def test_a_state_above_a_layer_that_changes_a_field_reads_it_unchanged(project):
    block = "{type: block, body: {s: {type: state, next: 's + sum(all_rows(x[0]))'}}}"
    flip = "{type: random_flip, from: x, axis: 0, rate: 0.9, with: x}"
    run = project.train(RECIPE, f"model.b={block}", f"model.f={flip}", "loss=h**2")
    assert run.tensors["b.s"] == pytest.approx(X[:, 0].sum())


SUMMING = "{total: {type: state, next: total + sum_rows(sum(input))}, same: input}"
AGAIN = "model.again={use: b, from: 2 * x}"


@pytest.mark.parametrize(
    ("sets", "expected"),
    [
        ([], {"b.total": X.sum()}),
        (["train.freeze=b"], {"b.total": 0}),
        ([AGAIN], {"b.total": 3 * X.sum()}),
        ([AGAIN, "samples={s: again}"], {"b.total": X.sum()}),
        ([AGAIN, "outputs={s: again}"], {"b.total": X.sum()}),
        ([AGAIN, "samples={s: again}", "metrics={m: again.same}"], {"b.total": 3 * X.sum()}),
        (["model.b.type=clone", f"model.b.body={SUMMING}"], {"b.total": X.sum()}),
        (
            [f"model.b={{type: clone, copies: true, body: {SUMMING}}}"],
            {f"b.{n}.total": X[:, n].sum() for n in range(3)},
        ),
    ],
)
def test_a_state_in_a_container(project, sets, expected):
    block = f"model.b={{type: block, body: {SUMMING}}}"
    tensors = project.train(RECIPE, block, *sets, "model.b.from=x", "parallel.shards=2").tensors
    assert {path: tensors[path] for path in expected} == pytest.approx(expected)


@pytest.mark.parametrize("pairs", ["{} * all_rows(y.known)", "where(all_rows(y.known), {}, 0)"])
def test_the_mask_of_other_rows_does_not_make_a_blank_row_count(project, pairs):
    y = np.where(np.arange(11) % 3, X[:, 1], np.nan)
    project.data(x=X, y=y)
    metric = f"sum({pairs.format('(all_rows(y) - y)**2')}) / sum(all_rows(y.known))"
    field = "data.fields.y={type: number, normalize: none}"
    sets = "data.blanks=mask", "outputs.y=h[0]", "train.batch=all"
    run = project.train(RECIPE, field, *sets, f"metrics.pairs='{metric}'")
    assert run.summary["metrics"]["valid"]["pairs"] == pytest.approx(2 * np.nanvar(y))
