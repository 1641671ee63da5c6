"""These tests cover length, stages and early stopping. With the loss `w`, a step lowers w by lr."""

import numpy as np
import pytest

from nncli import api
from nncli.diagnostics import NncliError

LINE = """
dtype: float64
data: {train: data.npz, fields: {x: {type: number}}}
model:
  w: {type: param}
  v: {type: param}
loss: w + v + 0 * x
train: {epochs: 1, batch: 2, shuffle: false, optimizer: {type: sgd, lr: 1}}
"""


@pytest.fixture(autouse=True)
def data(project):
    project.data(x=[1.0, 2, 4, 8, 16])


def weights(run):
    return run.tensors["w"], run.tensors["v"]


@pytest.mark.parametrize(
    ("options", "steps", "total"),
    [
        ("last_batch: keep", 3, 31),
        ("last_batch: drop, epochs: 2", 4, 30),
        ("last_batch: wrap", 3, 32),
        ("last_batch: wrap, batch: 12", 1, 65),
        ("batch: all, epochs: 2", 2, 62),
        ("steps: 4", 4, 34),
        ("shuffle: true, epochs: 3", 9, 93),
        ("steps: 0", 0, 0),
    ],
)
def test_which_rows_a_run_sees(project, options, steps, total):
    run = project.train(LINE, "loss=-w * x", "train.reduce=sum", f"train={{{options}}}")
    assert (run.summary["steps"], run.tensors["w"]) == (steps, total)


def test_each_stage_merges_over_train_and_not_over_the_one_before(project):
    stages = "{one: {steps: 2, freeze: v, optimizer: {lr: 10}}, two: {}}"
    run = project.train(LINE, f"train.stages={stages}")
    assert weights(run) == (-23, -3)
    assert [(record["stage"], record["step"]) for record in run.log] == [("one", 2), ("two", 5)]


def test_a_stage_has_a_fresh_optimizer_schedule_and_cursor(project):
    options = "steps: 2, optimizer: {momentum: 0.5}, schedule: linear, stages: {one: {}, two: {}}"
    run = project.train(LINE, "loss=w * x", f"train={{{options}}}")
    assert run.tensors["w"] == -2 * (1.5 + 0.5 * (0.5 * 1.5 + 6))  # the batches' means: 1.5 and 6


def test_a_stage_has_its_own_loss_metrics_and_data(project):
    project.data("other.npz", x=[100.0, 300])
    stages = "{one: {}, two: {loss: v * x, metrics: {a: null, b: x}, data: {train: other.npz}}}"
    run = project.train(LINE, "metrics={a: 1}", f"train.stages={stages}")
    assert weights(run) == (-3, -203)
    assert run.log[0]["train"]["a"] == 1
    assert run.log[1]["train"] == {"loss": -600, "b": 200}
    assert api.evaluate(run.folder)["metrics"] == {"loss": -203 * 200, "b": 200}


def test_a_stages_data_keeps_the_first_scaling(project):
    project.data("other.npz", x=[31.0])
    stages = "{one: {}, two: {data: {train: other.npz}}}"
    sets = ("data.fields.x.normalize=minmax", "metrics={x: x}", f"train.stages={stages}")
    assert project.train(LINE, *sets).log[1]["train"]["x"] == (31 - 1) / (16 - 1)


def test_reset_starts_a_tensor_afresh(project):
    run = project.train(LINE, "train.stages={one: {}, two: {steps: 1, reset: v}}")
    assert weights(run) == (-4, -1)


def test_reset_draws_new_numbers(project):
    sets = ("model.w={shape: 3, init: normal}", "train.optimizer.lr=0")
    plain = project.train(LINE, *sets).tensors["w"]
    assert not np.isin(project.train(LINE, *sets, "train.reset=w").tensors["w"], plain).any()


def test_progress_runs_through_each_stage(project):
    run = project.train(LINE, "loss=-w * progress", "train={steps: 4, stages: {a: {}, b: {}}}")
    assert run.tensors["w"] == 2 * (0 + 0.25 + 0.5 + 0.75)


def scripted(project, scores, *sets):
    """After epoch n, w is n, and the validation loss is `scores[n - 1]`."""
    score = f"sum((arange({len(scores)}) + 1 == w) * {scores})"
    return project.train(
        LINE,
        "data={valid: data.npz, allow_leaks: true}",
        f"loss='where(training, -w, {score})'",
        f"metrics.score='{score}'",
        f"train={{batch: all, epochs: {len(scores)}}}",
        *sets,
    )


@pytest.mark.parametrize(
    ("scores", "options", "steps", "kept"),
    [
        ([3, 1, 2], "patience: 5", 3, 2),
        ([3, 1, 2], "keep: last", 3, 3),
        ([3, 1, 1, 2, 0], "patience: 2", 4, 2),
        ([3, 4, 2, 5, 1], "patience: 2", 5, 5),
        ([3, 1, 2, 0], "patience: 1, keep: last", 3, 3),
        ([1, 3, 2], "monitor: {metric: score, goal: min}", 3, 1),
        ([1, 3, 2], "monitor: {metric: score, goal: max}", 3, 2),
        ([0, 3, 0, 2, 4], "evaluate_every: 2", 5, 4),
    ],
)
def test_early_stopping_and_the_weights_kept(project, scores, options, steps, kept):
    run = scripted(project, scores, f"train={{{options}}}")
    assert (run.summary["steps"], run.summary["kept_step"], run.tensors["w"]) == (steps, kept, kept)
    assert run.summary["metrics"]["valid"]["loss"] == scores[kept - 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("monitor: score", "whether a higher or a lower `score` is better"),
        ("monitor: {metric: loss, goal: max}", "the worst `loss`"),
        ("optimizer: lbfgs, clip: 1", "`lbfgs` can't go with `clip`"),
        ("optimizer: lbfgs, grad_scale: {w: 0}", "`lbfgs` can't go with `grad_scale`"),
        ("optimizer: adam, decay_scale: {w: 2}", "does nothing without `weight_decay`"),
        ("optimizer: {type: sgd, dampening: 0.5}", "does nothing without `momentum`"),
    ],
)
def test_an_option_that_would_mislead_is_refused(project, options, message):
    with pytest.raises(NncliError, match=message):
        scripted(project, [1], f"train={{{options}}}")


def test_an_lbfgs_stage_can_drop_the_options_that_it_inherits(project):
    finish = "{optimizer: lbfgs, clip: null, grad_scale: null}"
    train = f"train={{steps: 3, clip: 1, grad_scale: {{w: 2}}, stages: {{a: {{}}, b: {finish}}}}}"
    assert project.train(LINE, "loss=(w - 7)**2", train).tensors["w"] == pytest.approx(7)


def test_a_score_that_is_not_finite_is_never_the_best(project):
    monitor = "train.monitor={metric: odd, goal: max}"
    assert scripted(project, [1, 1, 1], "metrics.odd=1 / (w - 2)", monitor).tensors["w"] == 3


def test_the_next_stage_starts_from_the_kept_weights(project):
    run = scripted(project, [3, 1, 2, 5], "train.stages={one: {}, two: {epochs: 1}}")
    assert run.tensors["w"] == 3


@pytest.mark.parametrize("metric", ["r2", "rmse", "mae"])
def test_a_built_in_metric_knows_its_goal(project, metric):
    project.data(x=[1.0, 2, 3])
    sets = (
        "data={valid: data.npz, allow_leaks: true}",
        "outputs.x=w",
        "loss=-w",
        f"train.monitor=x.{metric}",
    )
    assert project.train(LINE, *sets, "train={batch: all, epochs: 4}").tensors["w"] == 2


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("{type: one_cycle, warmup: 3, min_lr: 0}", [1 / 3, 2 / 3, 1, 0.75, 0.25, 0]),
        ("{type: plateau, warmup: 2, patience: 1, factor: 0.5}", [0.5, 1, 1, 0.5, 0.5, 0.25]),
        ("{type: step, min_lr: 0.05}", [1, 1, 0.1, 0.1, 0.05, 0.05]),
        ("{type: cosine, warmup: 12}", np.arange(1, 7) / 12),
    ],
)
def test_schedules_that_pytorch_has_no_twin_for(project, schedule, rates):
    run = scripted(project, [1] * 6, f"train.schedule={schedule}")
    assert [record["lr"] for record in run.log] == pytest.approx(rates)
