"""These tests check which tensors Muon takes, and its precision in float32."""

import numpy as np
import pytest

from nncli import api

RECIPE = """
data: {train: data.npz, fields: {word: {type: category, classes: 5}}}
model:
  embed: {type: embedding, units: 4}
  position: {type: param, shape: [3, 4]}
  mixed: {type: attention, from: embed + position, heads: 2}
  memory: {type: gru, units: 4}
  hidden: {type: dense, units: 4}
  tied: {type: dense, units: 5, weight: embed.weight}
loss: sin(tied)
train: {steps: 1, optimizer: muon}
"""


@pytest.fixture(autouse=True)
def rows(project):
    project.data(word=np.arange(12).reshape(4, 3) % 5)


def matrices(project, *sets):
    (update,) = api.open_for_inspection(project.recipe(RECIPE), api.Overrides(sets)).stage.updates
    return update.matrices


def test_muon_takes_the_matrices_of_layers_but_no_table(project):
    attention = {"mixed.in_proj_weight", "mixed.out_proj.weight"}
    recurrent = {"memory.weight_ih_l0", "memory.weight_hh_l0"}
    assert matrices(project) == {*attention, *recurrent, "hidden.weight"}
    assert matrices(project, "train.optimizer.exclude=hidden", "train.freeze=mixed") == recurrent
    adapters = {"hidden.lora_A.weight", "hidden.lora_B.weight"}
    assert matrices(project, "lora={targets: [hidden], rank: 2}") == {
        *attention,
        *recurrent,
        *adapters,
    }


def test_muon_without_a_matrix_is_an_error(project):
    (error,) = project.errors(RECIPE, "train.freeze=[mixed, memory, hidden.weight]")
    assert "no matrix" in error.message


@pytest.mark.parametrize(
    ("units", "inputs", "rank", "steps"),
    [(96, 32, 1, 5), (32, 96, 32, 5), (32, 96, 2, 0), (32, 256, 8, 12), (32, 256, 32, 12)],
)
def test_float32_maps_the_singular_values_as_defined(project, units, inputs, rank, steps):
    """A batch of few rows has a gradient of low rank, whose Gram matrix is the hardest case."""
    random = np.random.default_rng(0)
    x, y = (random.normal(size=(rank, n)).astype(np.float32) for n in (inputs, units))
    y *= bool(steps)  # a gradient of 0 must give a step of 0
    project.data(x=x, y=y)
    optimizer = {"type": "muon", "lr": 1, "ns_steps": steps or 5}
    recipe = {
        "data": {"train": "data.npz", "fields": {"x": {"type": "number"}, "y": {"type": "number"}}},
        "model": {"net": {"type": "dense", "units": units, "init": 0}},
        "loss": "-sum(net * y)",
        "train": {"steps": 1, "optimizer": optimizer},
    }
    left, values, right = np.linalg.svd(y.T.astype(float) @ x, full_matrices=False)
    values /= np.linalg.norm(values) or 1
    for _ in range(steps):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    found = project.train(recipe).tensors["net.weight"] / max(1, units / inputs) ** 0.5
    # Enough iterations raise even the rounding of a singular value of 0 to about 1.
    assert np.linalg.norm(found, 2) < 1.21
    on_span = left[:, :rank].T @ found @ right[:rank].T
    np.testing.assert_allclose(on_span, np.diag(values[:rank]), atol=2e-3)
