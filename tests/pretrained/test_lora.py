"""These tests compare adapters in pretrained models with the stored results of `peft`."""

import numpy as np
import pytest

from nncli import api
from tests.pretrained.models import (
    ADAPTERS,
    CASES,
    adapter_paths,
    lora_recipe,
    trained_recipe,
    write_model,
)


@pytest.mark.parametrize(
    ("name", "engine"),
    [
        ("gpt2", "numpy"),
        ("qwen3", "numpy"),
        pytest.param("distilbert", "fused", marks=pytest.mark.slow),
    ],
)
def test_three_steps_match_peft(project, name, engine):
    found = project.train(lora_recipe(project, name), f"engine={engine}", "dtype=float64").tensors
    expected = adapter_paths(ADAPTERS[name].end, name)
    assert {path for path in found if ".lora_" in path} == expected.keys()
    for path, tensor in expected.items():
        assert abs(tensor).max() > 1e-4
        np.testing.assert_allclose(found[path], tensor, rtol=0, atol=1e-6, err_msg=path)


def test_the_base_is_frozen_and_a_new_head_is_not(project):
    write_model(project, "qwen2")
    recipe = trained_recipe(project, "qwen2") | {"lora": {"targets": "*.lm_head", "rank": 2}}
    recipe["model"]["head"] = {"type": "dense", "from": "net.pooled", "units": 3}
    recipe["train"]["unfreeze"] = "net.norm"
    described = api.inspect(api.open_for_inspection(project.recipe(recipe)), timings=False)
    vocabulary, width = CASES["qwen2"].start["model.embed_tokens.weight"].shape
    assert described["trainable"] == 2 * (vocabulary + width) + 3 * (width + 1) + width
    assert project.errors(recipe, data=False) == []


@pytest.mark.extended
def test_onnx_has_the_adapters_and_holds_a_tied_weight_once(project):
    import onnx
    import onnxruntime

    run, data = project.train(lora_recipe(project, "gpt2")).folder, CASES["gpt2"].data
    api.export_onnx(run, file := project.folder / "net.onnx")
    inputs = {name: data[name].astype(np.float32) for name in ("x", "n")}
    (found,) = onnxruntime.InferenceSession(file).run(["logits"], inputs)
    real = np.arange(data["x"].shape[1]) < data["n"][:, None]
    expected = api.predict(run, project.folder / "data.npz")["logits"][real]
    np.testing.assert_allclose(found[real], expected, atol=1e-5)
    assert abs(expected - data["logits"][real]).max() > 1e-2
    table = sorted(CASES["gpt2"].start["transformer.wte.weight"].shape)
    assert [sorted(x.dims) for x in onnx.load(file).graph.initializer].count(table) == 1
