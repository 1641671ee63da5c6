"""These tests compare a clone with its body written out for each slice, over two training steps."""

import numpy as np
import pytest

random = np.random.default_rng(0)
DATA = {
    "x": random.normal(size=(6, 3, 4, 2)),
    "y": random.normal(size=6),
    "word": random.integers(5, size=(6, 3)),
}
DENSE = {"type": "dense", "units": 2, "activation": "tanh"}
CELL = {"mix": DENSE | {"from": "concat(step, h)"}}
LOOP = {"type": "loop", "over": {"step": "input"}, "state": {"h": {"size": 2, "next": "mix"}}}
CASES = {"up": {"when": "sum(input) > 0", "body": {"a": DENSE}}, "down": {"body": {"a": DENSE}}}
BODIES = {
    "dense": {"a": DENSE, "b": {"type": "layer_norm", "from": "flatten(a)"}},
    "conv": {
        "a": {"type": "conv", "filters": 3, "kernel": 2},
        "b": {"type": "max_pool", "size": 2},
    },
    "embedding": {"a": {"type": "embedding", "units": 2, "count": 5}},
    "attention": {"a": {"type": "attention", "heads": 2, "causal": True}},
    "gru": {"a": {"type": "gru", "units": 2, "bidirectional": True}},
    "loop": {"a": LOOP | {"body": CELL, "until": "step[0] > 0"}},
    "switch": {"a": {"type": "switch", "cases": CASES}},
    "grad": {"a": DENSE, "derivative": "grad(a, input) * y"},
    "clone": {"a": {"type": "clone", "copies": True, "body": {"b": DENSE}}},
    "fitted": {"a": DENSE, "b": {"type": "ridge", "target": "y"}},
}


def trained(project, nodes, *sets):
    fields = {name: {"type": "category" if name == "word" else "number"} for name in DATA}
    recipe = {
        "dtype": "float64",
        "data": {"train": "data.npz", "fields": fields},
        "model": nodes | {"out": "sum(sin(tiles + 1)) + sum(tiles[1])"},
        "outputs": {"y": "out"},
        "train": {"steps": 2, "optimizer": {"type": "sgd", "lr": 0.01}},
    }
    return project.train(recipe, *sets).tensors


@pytest.mark.parametrize(
    ("name", "copies"),
    [
        pytest.param(name, x, marks=pytest.mark.slow if name == "gru" else ())
        for name in BODIES
        for x in (False, True)
        if x or name != "fitted"
    ],
)
def test_a_clone_trains_as_its_slices_would(project, name, copies):
    project.data(**DATA)
    source, body = "word" if name == "embedding" else "x", BODIES[name]
    clone = {"tiles": {"type": "clone", "from": source, "copies": copies, "body": body}}
    start = trained(project, clone, "train.steps=0")
    found = trained(project, clone)

    def renamed(tensors):
        prefix = "tiles." if copies else "tiles"
        return {("s" if copies else "s0") + k.removeprefix(prefix): x for k, x in tensors.items()}

    def one(index):
        node = {"use": "s0"} if index and not copies else {"type": "block", "body": body}
        return node | {"from": f"{source}[{index}]"}

    project.weights({k: x for k, x in renamed(start).items() if name != "fitted" or ".a." in k})
    slices = {f"s{index}": one(index) for index in range(3)} | {"tiles": "stack(s0, s1, s2)"}
    expected = trained(project, slices, "load=start.safetensors")
    assert any((found[path] != start[path]).any() for path in found)
    assert renamed(found).keys() == expected.keys()
    for path, tensor in renamed(found).items():
        np.testing.assert_allclose(tensor, expected[path], atol=1e-10, err_msg=path)


@pytest.mark.parametrize("copies", [False, True])
def test_batch_norm_pools_the_slices_that_share_it(project, copies):
    project.data(**DATA)
    body = {"norm": {"type": "batch_norm", "momentum": 1}}
    tensors = trained(project, {"tiles": {"type": "clone", "copies": copies, "body": body}})
    rows = (DATA["x"][:, 1] if copies else DATA["x"]).reshape(-1, 2)
    variance = tensors["tiles.1.norm.running_var" if copies else "tiles.norm.running_var"]
    np.testing.assert_allclose(variance, rows.var(axis=0, ddof=1))


@pytest.mark.parametrize("sets", [[], ["train.stop_gradient=tiles.1.b"]])
def test_a_node_of_the_copies_is_stacked(project, sets):
    project.data(**DATA)
    body = {"a": DENSE, "inner": {"type": "block", "body": {"c": "sin(a)"}}, "b": DENSE}
    recipe = {
        "data": {"train": "data.npz", "fields": {"x": {"type": "number"}}},
        "model": {"tiles": {"type": "clone", "copies": True, "body": body}},
        "loss": "tiles",
        "metrics": {
            "node": "abs(tiles.a - stack(tiles.0.a, tiles.1.a, tiles.2.a))",
            "nested": "abs(tiles.inner.c - sin(tiles.a))",
            "slope": "abs(grad(tiles.inner**2, tiles.a) - sin(2 * tiles.a))",
        },
        "train": {"steps": 1},
    }
    found = project.train(recipe, *sets).summary["metrics"]["train"]
    assert max(found[name] for name in recipe["metrics"]) < 1e-6
