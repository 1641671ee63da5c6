"""These tests put adapters on the `dense` nodes of plain recipes, and of each container."""

import numpy as np
import pytest
import yaml

from nncli import api

X = np.random.default_rng(0).normal(size=(8, 4, 3))
DENSE = {"type": "dense", "units": 3, "activation": "tanh"}


@pytest.fixture
def recipe(project):
    project.data(x=X)
    return {
        "engine": "numpy",
        "dtype": "float64",
        "data": {"train": "data.npz", "fields": {"x": {"type": "number"}}},
        "model": {"net": DENSE, "out": DENSE},
        "outputs": {"y": "net"},
        "loss": "sin(out)",
        "lora": {"targets": ["net"], "rank": 2, "alpha": 6},
        "train": {"steps": 2, "batch": "all", "optimizer": {"type": "sgd", "lr": 0.5}},
    }


def adapted(x, tensors, path):
    a, b, weight = (tensors[f"{path}.{name}weight"] for name in ("lora_A.", "lora_B.", ""))
    assert abs(b).min() > 0
    return np.tanh(x @ (weight + 3 * b @ a).T + tensors[f"{path}.bias"])


CONTAINERS = {
    "dense": ({"net": DENSE}, lambda t: adapted(X, t, "net")),
    "repeat": (
        {"net": DENSE | {"repeat": 2}},
        lambda t: adapted(adapted(X, t, "net.0"), t, "net.1"),
    ),
    "use": (
        {"net": DENSE, "again": {"use": "net"}},
        lambda t: adapted(adapted(X, t, "net"), t, "net"),
    ),
    "loop": (
        {"net": {"type": "loop", "over": {"row": "x"}, "body": {"map": DENSE | {"from": "row"}}}},
        lambda t: adapted(X, t, "net.map"),
    ),
    "copies": (
        {"net": {"type": "clone", "copies": True, "body": {"map": DENSE}}},
        lambda t: np.stack([adapted(X[:, n], t, f"net.{n}.map") for n in range(4)], 1),
    ),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_an_adapter_acts_before_the_activation_and_without_dropout(project, recipe, name):
    nodes, expected = CONTAINERS[name]
    recipe |= {"model": nodes | {"out": DENSE}, "outputs": {"y": [*nodes][-1]}}
    run = project.train(recipe, "lora.dropout=0.25")
    found = api.predict(run.folder, project.folder / "data.npz")
    np.testing.assert_allclose(found["y"], expected(run.tensors), atol=1e-12)


def test_a_loaded_node_stays_while_its_adapter_and_the_head_train(project, recipe):
    base = project.train(recipe, "lora=null", out="base").tensors
    start = project.train(recipe, "load=base", "train.steps=0", out="start").tensors
    assert not start["net.lora_B.weight"].any()
    assert 0 < abs(start["net.lora_A.weight"]).max() <= 3**-0.5

    def changed(*sets):
        found = project.train(recipe, "load=base", *sets).tensors
        return {path for path, x in (start | base).items() if (found[path] != x).any()}

    adapter = {"net.lora_A.weight", "net.lora_B.weight"}
    assert changed() == {*adapter, "out.weight", "out.bias"}
    assert changed("train.freeze=out", "train.unfreeze=net.bias") == {*adapter, "net.bias"}


def test_dropout_scales_the_input_of_the_adapter_alone(project, recipe):
    """With A = I, the gradient of B is the mean of the input after dropout."""
    project.data(x=np.ones((1, 64)))
    project.weights({"net.lora_A.weight": np.eye(64)})
    recipe |= {"model": {"net": {"type": "dense", "units": 1}}, "loss": "net"}
    recipe["lora"] |= {"rank": 64, "alpha": 64, "dropout": 0.75}
    found = project.train(recipe, "load=start.safetensors", "train.steps=1").tensors
    assert set(found["net.lora_B.weight"].ravel()) == {0, -0.5 * 4}


def test_stages_reset_adapters_and_copy_them(project, recipe):
    recipe["model"]["net"] = {"type": "clone", "body": {"map": DENSE}}
    recipe |= {"vars": {"r": 2}, "lora": {"targets": "net.map", "rank": "$r"}}
    last = {"steps": 0, "copies": {"net": True}, "reset": "net.1.map.lora_B"}
    recipe["train"]["stages"] = {"shared": {}, "copied": last}
    run = project.train(recipe)
    b = [run.tensors[f"net.{n}.map.lora_B.weight"] for n in range(3)]
    assert b[0].all() and not b[1].any() and (b[0] == b[2]).all()
    resolved = yaml.safe_load((run.folder / "recipe.yaml").read_text())["lora"]
    assert resolved == {"targets": ["net.map"], "rank": 2, "alpha": 16, "dropout": 0}


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ("[^nett]", "matches nothing"),
        ("[net, ^norm]", "reaches no `dense`"),
        ("[^again]", "reaches no `dense`"),
        ("[^many.0]", "reaches no `dense`"),
        ("[^ti*]", "reaches no `dense`"),
    ],
)
def test_a_selector_must_reach_a_dense_node(project, recipe, targets, message):
    text = f"""\
data: {{train: data.npz, fields: {{x: {{type: number}}}}}}
model:
  net: {{type: dense, units: 3}}
  norm: {{type: layer_norm}}
  again: {{use: net}}
  many: {{type: clone, copies: true, body: {{map: {{type: dense, units: 3}}}}}}
  tied: {{type: dense, units: 3, weight: net.weight}}
lora: {{targets: {targets}}}
"""
    assert message in project.marked_error(text).message


def test_targets_must_not_be_empty(project, recipe):
    (error,) = project.errors(recipe, "lora.targets=[]")
    assert "is empty" in error.message


def test_adapters_are_loaded_as_they_were_trained_or_skipped_on_purpose(project, recipe):
    tuned = project.train(recipe, out="tuned").tensors
    recipe |= {"load": "tuned", "train": recipe["train"] | {"steps": 0}}
    for lora, message in [
        (None, "has adapters that this model lacks, on `net`"),
        (recipe["lora"] | {"targets": "out"}, "has adapters that this model lacks, on `net`"),
        (recipe["lora"] | {"alpha": 8}, "`alpha / rank` = 3, and here it is 4"),
    ]:
        (error,) = project.errors(recipe | {"lora": lora})
        assert message in error.message

    def outputs(*sets):
        return api.predict(project.train(recipe, *sets).folder, project.folder / "data.npz")["y"]

    np.testing.assert_allclose(outputs("lora.targets=[net, out]"), adapted(X, tuned, "net"))
    plain = np.tanh(X @ tuned["net.weight"].T + tuned["net.bias"])
    np.testing.assert_allclose(
        outputs("lora=null", "load={source: tuned, skip: '*.lora_*'}"), plain
    )
    assert not project.errors(recipe | {"lora": None, "load": {"source": "tuned", "only": "out"}})
