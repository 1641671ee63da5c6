"""These tests compare a tiny model of each family with the stored results of `transformers`."""

import numpy as np
import pytest

from nncli import api
from tests.pretrained.models import (
    CASES,
    as_bfloat16,
    assert_outputs_match,
    predicted,
    recipe_for,
    trained_recipe,
    write_model,
)

QUICK = ("gpt2", "qwen3", "vit", "dinov2", "resnet")  # other quick tests run the rest
FUSED = ("llama", "dinov2")
UNUSED = ("cls.", "classifier.", "pooler.", "embeddings.mask_token", "lm_head.")


def cases(quick):
    return [pytest.param(x, marks=() if x in quick else pytest.mark.slow) for x in CASES]


@pytest.mark.parametrize("name", cases(QUICK))
def test_outputs_match(project, name):
    write_model(project, name)
    found, data = predicted(project, recipe_for(project, name)), CASES[name].data
    assert_outputs_match(found, name)
    if "logits" in data:
        pooled = data["states"][np.arange(len(data["n"])), data["n"] - 1]
    else:
        pooled = data["states"].mean((1, 2)) if "resnet" in name else data["states"][:, 0]
    np.testing.assert_allclose(found["pooled"], pooled, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize(
    ("name", "engine"),
    [
        *(pytest.param(*x.values, "numpy", marks=x.marks) for x in cases(["bert", "qwen3"])),
        *(pytest.param(name, "fused", marks=pytest.mark.slow) for name in FUSED),
    ],
)
def test_three_steps_match(project, name, engine):
    write_model(project, name)
    case = CASES[name]
    found = project.train(
        trained_recipe(project, name), f"engine={engine}", "dtype=float64"
    ).tensors
    for key, expected in case.end.items():
        path = key.removeprefix(case.answers["prefix"] + ".")
        if f"net.{path}" not in found:
            assert path.startswith(UNUSED) and (expected == case.start[key]).all()
            continue
        is_transposed = name == "gpt2" and ".c_" in path
        tensor = found.pop(f"net.{path}")
        expected = expected.T if is_transposed else expected
        np.testing.assert_allclose(tensor, expected, rtol=1e-5, atol=1e-5, err_msg=path)
    assert not found


def test_bfloat16_shards_are_read(project):
    folder = write_model(project, "llama", encode=as_bfloat16)
    assert len(list(folder.glob("*.safetensors"))) > 1
    assert_outputs_match(predicted(project, recipe_for(project, "llama")), "llama")


def test_old_names_and_buffers_are_understood(project):
    tensors = {
        key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x
        for key, x in CASES["bert"].start.items()
    }
    write_model(project, "bert", tensors=tensors | {"bert.embeddings.position_ids": np.arange(9)})
    assert_outputs_match(predicted(project, recipe_for(project, "bert")), "bert")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bert", "gpt2", "llama", "dinov2", "resnet"])
def test_onnx_gives_the_same_outputs(project, name):
    import onnxruntime

    write_model(project, name)
    api.export_onnx(project.train(recipe_for(project, name)).folder, project.folder / "net.onnx")
    session = onnxruntime.InferenceSession(project.folder / "net.onnx")
    inputs = {x.name: CASES[name].data[x.name].astype(np.float32) for x in session.get_inputs()}
    names = [x.name for x in session.get_outputs()]
    assert_outputs_match(dict(zip(names, session.run(None, inputs), strict=True)), name)
