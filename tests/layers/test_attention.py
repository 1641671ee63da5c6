"""These tests check attention on given queries, keys and values against its formula."""

import numpy as np
import pytest

from nncli import api

RECIPE = """
data:
  train: data.npz
  fields: {q: {type: number}, k: {type: number}, v: {type: number}, seen: {type: number}}
model:
  mixed: {type: attention, from: [q, k, v], heads: 4, mask: seen, rotary: 50}
outputs: {y: mixed}
"""


@pytest.fixture
def data(project):
    random = np.random.default_rng(0)
    shapes = {"q": (3, 16), "k": (5, 8), "v": (5, 8)}
    columns = {name: random.normal(size=(2, *shape)) for name, shape in shapes.items()}
    columns["seen"] = 1.0 * ((random.random((2, 3, 5)) < 0.5) | np.eye(3, 5, dtype=bool))
    project.data(**columns)
    return columns


def turned(x):
    """Return heads of 4 as two complex numbers each, turned by their positions."""
    heads = x.reshape(*x.shape[:2], -1, 4)
    angles = np.arange(x.shape[1])[:, None, None] * np.array([1, 50**-0.5])
    return (heads[..., :2] + 1j * heads[..., 2:]) * np.exp(1j * angles)


def test_grouped_heads_with_a_mask_and_rotary_positions(project, data):
    keys, values = turned(data["k"]).repeat(2, 2), data["v"].reshape(2, 5, 2, 4).repeat(2, 2)
    scores = np.einsum("bthd,bshd->bhts", turned(data["q"]), keys.conj()).real / 2
    weights = np.exp(scores) * data["seen"][:, None]
    expected = np.einsum("bhts,bshd->bthd", weights / weights.sum(-1, keepdims=True), values)
    found = api.predict(project.train(RECIPE).folder, project.folder / "data.npz")["y"]
    np.testing.assert_allclose(found, expected.reshape(2, 3, 16), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ("mask=transpose(seen)", "does not fit [3, 5]"),
        ("heads=1", "do not fit 1 heads of 16"),
        ("heads=16", "even size"),
        ("from=[q, k, q]", "but the values are"),
    ],
)
def test_operands_that_do_not_fit_are_refused(project, data, change, phrase):
    (error,) = project.errors(RECIPE, f"model.mixed.{change}")
    assert phrase in error.message
