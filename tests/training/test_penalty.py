"""These tests check `penalty` against ridge regression, whose solution has a closed form."""

import numpy as np
import pytest

RECIPE = """
data: {train: data.npz, fields: {x: {type: number}, y: {type: number}}}
model: {w: {type: param}}
outputs: {y: w * x}
penalty: 0.5 * w**2
train: {steps: 200, batch: all, optimizer: {type: sgd, lr: 0.02}}
dtype: float64
"""
X, Y = np.array([1.0, 2, 3]), np.array([2.0, 3, 7])


@pytest.mark.parametrize(
    ("sets", "strength"),
    [
        ((), 0.5 * 3),
        (("parallel.shards=2",), 0.5 * 3),
        (("penalty=0.5 * (w * x)**2", "parallel.shards=2"), 0.5 * X @ X),
        (("train.optimizer={type: lbfgs}", "train.steps=5"), 0.5 * 3),
        (("train.reduce=sum", "parallel.shards=2"), 0.5),
        (("train.stages={one: {}, two: {penalty: 2 * w**2}}",), 2 * 3),
    ],
)
def test_a_penalty_moves_the_weights_but_stays_out_of_the_loss(project, sets, strength):
    project.data(x=X, y=Y)
    trained, ridge = project.train(RECIPE, *sets), X @ Y / (X @ X + strength)
    assert trained.tensors["w"] == pytest.approx(ridge)
    loss = trained.summary["metrics"]["train"]["loss"]
    assert loss == pytest.approx(np.mean((ridge * X - Y) ** 2))
