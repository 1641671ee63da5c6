"""These tests cover the random layers. One step on the loss `w * layer(x)` shows the layer in w."""

import numpy as np
import pytest

import nncli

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


@pytest.mark.parametrize("kind", ["dropout", "random_flip", "random_crop", "random_resized_crop"])
def test_evaluation_sees_no_noise(project, kind):
    project.data(x=np.arange(24.0).reshape(4, 2, 3, 1))
    recipe = f"""
    data: {{train: data.npz, valid: data.npz, allow_leaks: true, fields: {{x: {{type: number}}}}}}
    model: {{noisy: {{type: {kind}}}}}
    metrics: {{same: noisy == x}}
    """
    assert project.train(recipe).summary["metrics"]["valid"] == {"same": 1}


@pytest.mark.parametrize("alpha", [0.1, 1, 4])
def test_mixup_draws_from_a_beta_distribution(project, alpha):
    """Rows of 1 and 0 alternate, so a row's result is its share or the rest."""
    project.data(x=np.arange(4000.0) % 2)
    recipe = f"""
    data: {{train: data.npz, fields: {{x: {{type: number}}}}}}
    model: {{m: {{type: mixup, alpha: {alpha}, with: []}}, w: {{type: param}}}}
    loss: w
    metrics: {{first: m * (1 - m), second: (m * (1 - m))**2, own: abs(m - x) <= 0.5}}
    train: {{steps: 1, batch: all, shuffle: false}}
    """
    first = alpha / (2 * (2 * alpha + 1))
    second = first * (alpha + 1) / (2 * (2 * alpha + 3))
    expected = {"loss": 0, "first": first, "second": second, "own": 1}
    assert project.train(recipe).summary["metrics"]["train"] == pytest.approx(expected, rel=0.08)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a: {type: random_flip, with: label}", "does not start with"),
        ("a: x, b: {type: random_crop, with: a}", "is not a field"),
        ("a: {type: random_flip, with: mask}, b: {use: a, from: x}", "but not this input"),
        ("a: {type: clone, body: {b: {type: random_flip, with: mask}}}", "inside a clone"),
        ("a: {type: clone, body: {b: {type: mixup, with: []}}}", "inside a clone"),
        ("a: {type: mixup, with: label}, b: {type: mixup, with: mask}", "only one node"),
        ("a: {type: mixup, from: mask, with: label}", "cannot be blended"),
        ("a: {type: mixup}", "`with`"),
        ("a: {type: color_jitter}", "changes nothing"),
        ("a: {type: color_jitter, hue: 0.1}", "1 or 3 channels"),
        ("a: {type: random_resized_crop, scale: [1, 0.5]}", "is not a range"),
    ],
)
def test_an_augmentation_that_cannot_work_is_an_error(project, nodes, message):
    project.data(x=np.zeros((2, 4, 4, 2)), mask=np.arange(32).reshape(2, 4, 4) % 2, label=[0, 1])
    fields = "{x: {type: number}, mask: {type: category}, label: {type: category}}"
    (error,) = project.errors(f"data: {{train: data.npz, fields: {fields}}}\nmodel: {{{nodes}}}")
    assert message in error.message


@pytest.mark.parametrize(
    ("above", "loss", "message"),
    [
        ("hot: 'one_hot(mask, 2)'", "mse(p, hot)", "`hot` reads `mask` before `moved` changes it"),
        ("same: mask", "cross_entropy(p, same)", "`same` reads `mask` before"),
        ("soft: 'one_hot(label, 2)'", "-soft * log_softmax(p)", "`soft` reads `label` before `m`"),
        ("unread: 'one_hot(mask, 2)'", "cross_entropy(p, mask)", None),
        ("own: 'cross_entropy(q, mask)'", "own + cross_entropy(p, mask)", None),
    ],
)
def test_a_loss_cannot_pair_a_changed_input_with_an_unchanged_target(project, above, loss, message):
    project.data(x=np.zeros((2, 4, 4, 2)), mask=np.arange(32).reshape(2, 4, 4) % 2, label=[0, 1])
    recipe = f"""
    data:
      train: data.npz
      fields: {{x: {{type: number}}, mask: {{type: category}}, label: {{type: category}}}}
    model:
      q: {{type: dense, units: 2}}
      {above}
      moved: {{type: random_flip, from: x, with: mask}}
      m: {{type: mixup, with: label}}
      p: {{type: dense, units: 2}}
    loss: {loss}
    train: {{steps: 1}}
    """
    found = [error.message[: len(message or "")] for error in project.errors(recipe)]
    assert found == ([message] if message else [])


@pytest.mark.parametrize("kind", ["random_flip", "random_crop", "random_resized_crop", "mixup"])
def test_a_picture_of_unknown_size_keeps_its_axes(kind):
    """A search checks its settings without reading the data."""
    recipe = {
        "data": {"train": "none.npz", "fields": {"x": {"type": "image"}, "y": {"type": "mask"}}},
        "model": {
            "moved": {"type": kind, "with": "y"},
            "logits": {"type": "conv", "filters": "$y.classes", "kernel": 1},
        },
        "outputs": {"y": "logits"},
        "train": {"steps": 1},
    }
    assert nncli.validate(recipe, data=False) == []


def test_color_jitter_sees_through_a_preprocessor(project):
    """Brightness is a factor on the pixels from before they were standardised."""
    (project.folder / "preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor", "size": 2, "image_std": 0.25}'
    )
    project.data(x=np.broadcast_to(np.uint8([30, 60, 90]), (8, 2, 2, 3)))
    recipe = """
    data: {train: data.npz, fields: {x: {type: image, preprocessor: .}}}
    model: {j: {type: color_jitter, brightness: 0.5}, p: j / 4 + 0.5, w: {type: param}}
    loss: w
    metrics: {ratio: "p[..., 2] / p[..., 0]", changed: abs(j - x) > 1e-5}
    train: {steps: 1}
    """
    found = project.train(recipe).summary["metrics"]["train"]
    assert found == pytest.approx({"loss": 0, "ratio": 3, "changed": 1}, rel=1e-4)
