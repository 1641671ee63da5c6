"""These tests check which rows `sfa` takes differences between, by one column's slowness."""

import numpy as np
import pytest

X = np.random.default_rng(0).normal(size=40)


def assert_steps(project, runs, data, *sets, columns=None, field=None):
    """`runs` are the stretches of training rows that follow one another."""
    project.data(**{"x": X[:, None]} | (columns or {}))
    recipe = {
        "dtype": "float64",
        "data": {"train": "data.npz", "fields": {"x": {"type": "number", **(field or {})}}, **data},
        "model": {"slow": {"type": "sfa", "from": "reshape(x, [-1])[-1:]", "units": 1}},
    }
    run = project.train(recipe, *sets)
    steps = np.concatenate([np.diff(X[rows]) for rows in runs])
    slowness = np.mean(steps**2) / X[np.concatenate(runs)].var(ddof=1)
    np.testing.assert_allclose(run.tensors["slow.spectrum"], [slowness])
    return run


@pytest.mark.parametrize("shards", [1, 3, 64])
def test_no_difference_is_lost_between_shards(project, shards):
    assert_steps(project, [range(40)], {}, f"parallel.shards={shards}")


def test_the_split_is_in_order_by_default_and_the_run_records_it(project):
    run = assert_steps(project, [range(30)], {"split": {"test": 0.25}})
    assert "by: order" in (run.folder / "recipe.yaml").read_text()


def test_none_reaches_a_fold_or_the_rows_after_it(project):
    assert_steps(project, [range(16)], {"split": {"folds": 4, "fold": 1}})


def test_interleaved_groups_are_series_of_their_own(project):
    data = {"group": "subject", "split": {"valid": 0.25}}
    columns = {"subject": np.arange(40) % 2}
    runs = [range(0, 30, 2), range(1, 30, 2)]
    assert_steps(project, runs, data, "parallel.shards=3", columns=columns)


def test_rows_follow_the_order_column(project):
    time = np.random.default_rng(1).permutation(40)
    assert_steps(project, [time.argsort()], {"order": "time"}, columns={"time": time})


def test_none_crosses_a_dropped_row(project):
    columns = {"x": np.where(np.arange(40) == 7, np.nan, X)[:, None]}
    assert_steps(project, [range(7), range(8, 40)], {"blanks": "drop"}, columns=columns)


def test_windows_follow_one_another_by_their_stride_within_a_group(project):
    data, columns = {"group": "subject", "stride": 2}, {"subject": np.arange(40) // 20}
    runs = [range(1, 20, 2), range(21, 40, 2)]
    assert_steps(project, runs, data, columns=columns, field={"window": 2})


def test_a_block_that_no_node_uses_leaves_the_split_random(project):
    project.data(x=X[:, None])
    run = project.train("""
        data: {train: data.npz, split: {test: 0.25}, fields: {x: {type: number}}}
        blocks: {unit: {body: {slow: {type: sfa}}}}
        model: {scaled: {type: standardize}}
    """)
    assert run.tensors["scaled.mean"] != pytest.approx(X[:30].mean(), abs=1e-4)
