"""These tests check means over uneven batches and shards, and the layers that depend on them."""

import numpy as np
import pytest

from nncli.diagnostics import NncliError
from nncli.training.steps.host import cores_share_cache

ONE_STEP = """
dtype: float64
data: {train: data.npz, valid: data.npz, allow_leaks: true, fields: {x: {type: number}}}
model: {w: {type: param, init: 1}}
loss: w * x
train: {steps: 1, batch: all, shuffle: false, optimizer: {type: sgd, lr: 1}}
"""
NORM = """
dtype: float64
data: {train: data.npz, fields: {x: {type: number}}}
model: {norm: {type: batch_norm, momentum: 1, eps: 0}}
loss: norm
train: {epochs: 1, batch: 32, shuffle: false, optimizer: {type: sgd, lr: 0}}
"""


@pytest.mark.parametrize("shards", [1, 2, 5, 8])
def test_the_loss_is_the_mean_of_the_rows(project, shards):
    project.data(x=[1.0, 2, 3, 4, 10])
    run = project.train(ONE_STEP, f"parallel.shards={shards}")
    assert (run.log[0]["train"]["loss"], run.tensors["w"]) == (4, 1 - 4)


@pytest.mark.parametrize("shards", [1, 2])
def test_weights_count_across_shards(project, shards):
    project.data(x=[[4.0, -1, -1], [0, 0, 0]])
    run = project.train(
        ONE_STEP, "loss={value: w * x, weight: x >= 0}", f"parallel.shards={shards}"
    )
    assert (run.log[0]["train"]["loss"], run.tensors["w"]) == (1, 1 - 1)


def test_an_epochs_loss_weighs_the_short_batch_by_its_rows(project):
    project.data(x=[1.0, 2, 3, 4, 10])
    run = project.train(ONE_STEP, "train={epochs: 1, batch: 4, optimizer: {lr: 0}}")
    assert run.summary["metrics"]["train"]["loss"] == 4


def test_a_total_over_rows_in_evaluation_covers_the_whole_split(project):
    x = np.arange(3000.0)
    project.data(x=x)
    run = project.train(ONE_STEP, "metrics.variance=(x - mean_rows(x))**2")
    assert run.summary["metrics"]["valid"]["variance"] == pytest.approx(x.var())


def test_rows_without_weight_give_no_step_and_no_score(project):
    project.data(x=[1.0, 2, 3])
    project.data("valid.npz", x=[-1.0])
    sets = ("loss={value: w * x, weight: x > 2}", "train.batch=2", "data.valid=valid.npz")
    run = project.train(ONE_STEP, *sets)
    assert run.tensors["w"] == 1
    assert run.log[0]["valid"]["loss"] is None


@pytest.mark.parametrize(
    "loss",
    ["{value: w * x, weight: 0}", "maximum(mse(w, x), mse(w, z))", "sqrt(mse(w, x) + mse(w, z))"],
)
def test_a_loss_without_weight_on_any_row_is_an_error(project, loss):
    project.data(x=[1.0, np.nan], z=[np.nan, 2.0])
    sets = ("data={blanks: mask, fields: {z: {type: number}}}", "outputs={x: w, z: w}")
    with pytest.raises(NncliError, match="weight 0 on every training row"):
        project.train(ONE_STEP, *sets, f"loss={loss}")


@pytest.mark.parametrize("shards", [1, 8])
def test_a_last_batch_of_one_row_uses_the_running_statistics(project, shards):
    x = np.arange(33.0)
    project.data(x=x[:, None])
    run = project.train(NORM, f"parallel.shards={shards}")
    mean, variance = x[:32].mean(), x[:32].var(ddof=1)
    assert run.tensors["norm.running_mean"] == pytest.approx(mean)
    assert run.tensors["norm.running_var"] == pytest.approx(variance)
    assert run.tensors["norm.num_batches_tracked"] == 1
    assert run.log[0]["train"]["loss"] == pytest.approx((32 - mean) / np.sqrt(variance) / 33)


@pytest.mark.parametrize(
    ("engine", "shards"), [("reference", 2), ("numpy", 2), ("numpy", 8), ("fused", 3)]
)
def test_batch_norm_uses_the_whole_batch_on_any_shards(project, engine, shards):
    x, y = np.array([0.0, 1, 2, 10, 14]), np.array([1.0, -2, 0, 3, 5])
    project.data(x=x[:, None], y=y)
    recipe = """
    dtype: float64
    data: {train: data.npz, fields: {x: {type: number}, y: {type: number}}}
    model:
      w: {type: param, init: 0}
      norm: {type: batch_norm, from: x + w * y, momentum: 1, eps: 0}
    loss: norm * y
    train: {steps: 1, batch: 8, optimizer: {type: sgd, lr: 1}}
    """
    tensors = project.train(recipe, f"engine={engine}", f"parallel.shards={shards}").tensors
    # The loss is cov(x + w y, y) / std(x + w y).
    covariance = np.cov(x, y, bias=True)[0, 1]
    assert tensors["w"] == pytest.approx(covariance**2 / x.std() ** 3 - y.var() / x.std())
    assert tensors["norm.weight"] == pytest.approx(1 - covariance / x.std())
    assert tensors["norm.running_mean"] == pytest.approx(x.mean())
    assert tensors["norm.running_var"] == pytest.approx(x.var(ddof=1))


@pytest.mark.parametrize("copies", ["false", "true"])
def test_shards_change_nothing_in_a_clone_or_under_totals(project, copies):
    project.data(x=np.random.default_rng(0).normal(size=(11, 2, 3)))
    body = "{a: {type: dense, units: 2}, n: {type: batch_norm, activation: tanh}}"
    sets = [
        f"model.each={{type: clone, from: x, copies: {copies}, body: {body}}}",
        "model.last={type: batch_norm}",
        "loss=sum(last * x[:, :2]) + mean_rows(sum(each))**2",
        "train={batch: 8, epochs: 2, optimizer: {lr: 0.1}}",
    ]
    whole = project.train(NORM, *sets, "parallel.shards=1").tensors
    for path, tensor in project.train(NORM, *sets, "parallel.shards=4").tensors.items():
        np.testing.assert_allclose(tensor, whole[path], atol=1e-10)


def test_an_index_out_of_range_names_its_row_while_shards_wait_for_each_other(project):
    project.data(x=[[0.0], [1], [0], [7]])
    sets = ["model.a={type: embedding, from: norm * 0 + x, count: 2, units: 1}", "loss=a"]
    with pytest.raises(NncliError, match="on row 3 "):
        project.train(NORM, *sets, "parallel.shards=2")


def test_the_batch_counter_does_not_drift_across_shards(project):
    project.data(x=np.arange(21.0)[:, None])
    project.weights({"norm.num_batches_tracked": np.array(3_000_000)})
    sets = ("dtype=float32", "load=start.safetensors", "parallel.shards=7", "train.epochs=50")
    assert project.train(NORM, *sets).tensors["norm.num_batches_tracked"] == 3_000_050


@pytest.mark.parametrize("engine", ["numpy", "fused"])
def test_attention_over_nothing_gives_its_bias(project, engine):
    project.data(x=np.ones((2, 3, 2)), n=[0, 0])
    recipe = """
    data: {train: data.npz, fields: {x: {type: number}, n: {type: number}}}
    model: {attend: {type: attention, lengths: n, init: 1}}
    loss: attend
    train: {steps: 1, optimizer: {type: sgd, lr: 1}}
    """
    run = project.train(recipe, f"engine={engine}")
    assert run.log[0]["train"]["loss"] == 0
    assert run.tensors["attend.out_proj.bias"] == pytest.approx([-0.5, -0.5])
    assert (run.tensors["attend.in_proj_weight"] == 1).all()


def test_the_largest_seeds_work(project):
    project.data(x=[1.0, 3])
    sets = ("loss=w * x + 0 * random_uniform()", "train.stages={a: {}, b: {}}")
    assert project.train(ONE_STEP, f"seed={2**63 - 1}", *sets).tensors["w"] == 1 - 2 * 2


@pytest.mark.parametrize(("sharing", "expected"), [("0-15\n", True), ("0-7\n", False), ("", False)])
def test_cores_share_a_cache_only_if_linux_lists_them_all(tmp_path, sharing, expected):
    (tmp_path / "online").write_text("0-15\n")
    if sharing:
        (folder := tmp_path / "cpu0/cache/index3").mkdir(parents=True)
        (folder / "shared_cpu_list").write_text(sharing)
    assert cores_share_cache(tmp_path) == expected
