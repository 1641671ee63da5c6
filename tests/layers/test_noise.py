"""These tests cover the random layers. One step on the loss `w * layer(x)` shows the layer in w."""

import numpy as np
import pytest

ROWS = 64


def rows_after(project, layer, row, *sets, steps=1):
    """What the layer made of each of the equal rows, added up over the steps."""
    project.data(x=np.broadcast_to(row, (ROWS, *row.shape)), i=np.arange(ROWS))
    recipe = f"""
    data: {{train: data.npz, fields: {{x: {{type: number}}, i: {{type: category}}}}}}
    model:
      noisy: {layer}
      again: {{use: noisy, from: x}}
      w: {{type: param, shape: {[ROWS, *row.shape]}}}
    loss: -w[i] * noisy
    train: {{steps: {steps}, batch: all, reduce: sum, optimizer: {{type: sgd, lr: 1}}}}
    """
    return project.train(recipe, *sets).tensors["w"]


def test_dropout_keeps_the_mean_and_differs_by_row_step_and_use(project):
    layer, row = "{type: dropout, rate: 0.75}", np.ones(100)
    first = rows_after(project, layer, row)
    assert set(first.flat) == {0, 4}
    assert abs((first == 0).mean() - 0.75) < 4 * np.sqrt(0.75 * 0.25 / first.size)
    assert len(np.unique(first, axis=0)) == ROWS
    assert set(rows_after(project, layer, row, steps=2).flat) == {0, 4, 8}
    assert not np.array_equal(first, rows_after(project, layer, row, "loss=-w[i] * again"))


@pytest.mark.parametrize("choice", ["parallel.shards=2", "parallel.shards=5", "engine=fused"])
def test_masks_do_not_depend_on_shards_or_engine(project, choice):
    arguments = (project, "{type: dropout}", np.ones(20))
    assert np.array_equal(rows_after(*arguments), rows_after(*arguments, choice))


def test_random_flip_mirrors_some_images(project):
    image = np.arange(6.0).reshape(2, 3, 1)
    found = np.unique(rows_after(project, "{type: random_flip}", image), axis=0)
    assert np.array_equal(found, [image, image[:, ::-1]])


def test_random_crop_gives_every_shift_of_the_padded_image(project):
    image = np.arange(1.0, 13).reshape(3, 4, 1)
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)])
    shifts = [padded[i : i + 3, j : j + 4] for i in range(3) for j in range(3)]
    found = rows_after(project, "{type: random_crop, padding: 1}", image)
    assert np.array_equal(np.unique(found, axis=0), np.unique(shifts, axis=0))


@pytest.mark.parametrize("kind", ["dropout", "random_flip", "random_crop"])
def test_evaluation_sees_no_noise(project, kind):
    project.data(x=np.arange(24.0).reshape(4, 2, 3, 1))
    recipe = f"""
    data: {{train: data.npz, valid: data.npz, allow_leaks: true, fields: {{x: {{type: number}}}}}}
    model: {{noisy: {{type: {kind}}}}}
    metrics: {{same: noisy == x}}
    """
    assert project.train(recipe).summary["metrics"]["valid"] == {"same": 1}
