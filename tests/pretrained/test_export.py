"""These tests read what `export --hf` writes, and compare it with PEFT's files or a derivation."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from typer.testing import CliRunner

import nncli
from nncli import NncliError, api
from nncli.cli.main import app
from nncli.data.text.tokenizer_files import read_tokenizer
from tests.pretrained.models import (
    ADAPTERS,
    CASES,
    as_bfloat16,
    lora_recipe,
    predicted,
    recipe_for,
    sentence_files,
    trained_recipe,
    write_model,
)
from tests.tiny_tokenizers import tokenizer_source

SGD = {"steps": 2, "batch": "all", "optimizer": {"type": "sgd", "lr": 0.1}}


def read(folder, name):
    path = folder / name
    return json.loads(path.read_text()) if path.suffix == ".json" else load_file(path)


def exported(project, run, name="out", **options):
    written = api.export_hf(run.folder, project.folder / name, **options)
    return project.folder / name, written


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for key, tensor in expected.items():
        np.testing.assert_allclose(found[key], tensor, rtol=1e-5, atol=1e-5, err_msg=key)


def with_head(project, name, y, field, **nodes):
    """Return a recipe that predicts `y` by a `dense` on `.pooled`, or on further `nodes`."""
    recipe = recipe_for(project, name)
    project.data(**np.load(project.folder / "data.npz"), y=y)
    recipe["data"]["fields"]["y"] = field
    units = "$y.classes" if field["type"] != "number" else 1
    recipe["model"] |= {"vector": "net.pooled", **nodes, "head": {"type": "dense", "units": units}}
    return recipe | {"outputs": {"y": "head", "pooled": "net.pooled"}, "train": SGD}


def values(project, run, **outputs):
    written = [f"{name}={text}" for name, text in outputs.items()]
    return api.predict(run.folder, project.folder / "data.npz", outputs=written)


@pytest.mark.parametrize(
    "name", ["gpt2", *(pytest.param(x, marks=pytest.mark.slow) for x in ("qwen3", "distilbert"))]
)
def test_both_forms_equal_those_of_peft(project, name):
    run, case = project.train(lora_recipe(project, name)), ADAPTERS[name]
    merged, _ = exported(project, run)
    assert_same(read(merged, "model.safetensors"), case.data)
    assert read(merged, "config.json")["dtype"] == "float32"
    adapter, _ = exported(project, run, "adapter", adapter=True)
    assert_same(read(adapter, "adapter_model.safetensors"), case.end)
    config = read(adapter, "adapter_config.json")
    assert {key: config[key] for key, x in case.answers["config"].items() if x is not None} == {
        key: x for key, x in case.answers["config"].items() if x is not None
    }
    assert {key.partition(".lora_")[0] for key in case.end} == {
        f"base_model.model.{module}" for module in config["target_modules"]
    }
    assert config["base_model_name_or_path"] == str(project.folder / "base")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bert", "llama", "resnet"])
def test_a_model_that_was_tuned_whole_keeps_the_names_and_unused_tensors(project, name):
    write_model(project, name, **({"encode": as_bfloat16} if name == "llama" else {}))
    folder, _ = exported(project, project.train(trained_recipe(project, name), "dtype=float64"))
    assert_same(read(folder, "model.safetensors"), CASES[name].end)


@pytest.mark.slow
def test_an_adapter_on_a_tied_head_unties_it(project):
    bare = {key.removeprefix("transformer."): x for key, x in CASES["gpt2"].start.items()}
    write_model(project, "gpt2", tensors=bare)
    run = project.train(trained_recipe(project, "gpt2"), "lora.targets=net.lm_head")
    folder, _ = exported(project, run)
    a, b = (run.tensors[f"net.lm_head.lora_{letter}.weight"] for letter in "AB")
    head = {"lm_head.weight": bare["wte.weight"] + 2 * b @ a}
    assert_same(read(folder, "model.safetensors"), CASES["gpt2"].start | head)
    assert b.any() and read(folder, "config.json")["tie_word_embeddings"] is False


@pytest.mark.extended
def test_a_linear_head_on_pictures_becomes_the_classifier(project):
    write_model(project, "dinov2", config={"architectures": ["Dinov2Model"]})
    labels, norm = ["cat", "dog", "eel", "cat"], {"type": "batch_norm"}
    run = project.train(with_head(project, "dinov2", labels, {"type": "category"}, norm=norm))
    folder, written = exported(project, run)
    assert (written["class"], written["head"]) == ("AutoModelForImageClassification", "inside")
    config, tensors = read(folder, "config.json"), read(folder, "model.safetensors")
    assert config["id2label"] == {"0": "cat", "1": "dog", "2": "eel"}
    assert config["architectures"] == ["Dinov2ForImageClassification"]
    found = values(project, run, states="net", logits="head")
    joined = np.hstack([found["states"][:, 0], found["states"][:, 1:].mean(1)])
    logits = joined @ tensors.pop("classifier.weight").T + tensors.pop("classifier.bias")
    np.testing.assert_allclose(logits, found["logits"], atol=1e-5)
    assert tensors.keys() == {f"dinov2.{key}" for key in CASES["dinov2"].start}


@pytest.mark.extended
def test_a_head_for_several_labels_says_so(project):
    write_model(project, "vit")
    run = project.train(with_head(project, "vit", ["a;b", "b", "c", "a"], {"type": "labels"}))
    config = read(exported(project, run)[0], "config.json")
    assert config["problem_type"] == "multi_label_classification"
    assert config["id2label"] == {"0": "a", "1": "b", "2": "c"}


@pytest.mark.extended
def test_a_formula_before_the_node_is_not_lost(project):
    write_model(project, "vit")
    recipe = with_head(project, "vit", [*"abab"], {"type": "category"})
    folder, written = exported(project, project.train(recipe, "model.net.from=2 * x - 1"))
    assert (written["class"], written["head"]) == ("AutoModel", "beside")
    assert read(folder, "head.json")["recipe"]["model"]["net"]["from"] == "2 * x - 1"


@pytest.mark.extended
def test_a_sentence_model_gets_a_dense_module_in_the_units_of_the_target(project):
    files = sentence_files({"pooling_mode": "mean"}, "Normalize")
    base = write_model(project, "roberta", files=files)
    shutil.copytree(tokenizer_source(project.folder, "word_pieces"), base, dirs_exist_ok=True)
    field = {"type": "number", "normalize": "standard"}
    run = project.train(with_head(project, "roberta", [100.0, 130, 90, 170], field))
    assert nncli.load(run.folder).export_hf("out")["class"] == "SentenceTransformer"
    folder = project.folder / "out"
    paths = [module["path"] for module in read(folder, "modules.json")]
    assert paths == ["", "1_Pooling", "2_Normalize", "3_Dense"]
    assert read(folder, "1_Pooling/config.json")["pooling_mode_mean_tokens"]
    assert read(folder, "tokenizer.json") == read(base, "tokenizer.json")
    found = api.predict(run.folder, project.folder / "data.npz")
    dense = read(folder, "3_Dense/model.safetensors")
    y = found["pooled"] @ dense["linear.weight"].T + dense["linear.bias"]
    np.testing.assert_allclose(y[:, 0], found["y"], rtol=1e-5)


@pytest.mark.extended
def test_any_other_head_lies_beside_the_model_with_a_warning(project):
    write_model(project, "vit", config={"architectures": ["ViTForImageClassification"]})
    hidden = {"type": "dense", "units": 2, "activation": "tanh"}
    run = project.train(with_head(project, "vit", [*"abab"], {"type": "category"}, hidden=hidden))
    result = CliRunner().invoke(app, ["export", str(run.folder), "--hf", "out"])
    assert result.exit_code == 0 and "head.safetensors" in result.output
    folder = project.folder / "out"
    own = {path: x for path, x in run.tensors.items() if not path.startswith("net.")}
    assert_same(read(folder, "head.safetensors"), own)
    head = read(folder, "head.json")
    assert head["outputs"] == {"y": {"labels": ["a", "b"]}}
    assert head["recipe"]["model"]["hidden"] == hidden
    assert read(folder, "config.json")["architectures"] == ["ViTModel"]
    assert all(key.startswith("vit.") for key in read(folder, "model.safetensors"))


def test_refusals_leave_everything_as_it_was(project):
    write_model(project, "qwen2")
    recipe = trained_recipe(project, "qwen2") | {"lora": {"targets": "*.q_proj"}}
    run = project.train(recipe, "train.unfreeze=net.norm", "train.steps=1")
    before = {*project.folder.rglob("*")}
    with pytest.raises(NncliError, match=r"cannot hold `net\.norm\.weight`"):
        exported(project, run, adapter=True)
    with pytest.raises(NncliError, match="has no adapters"):
        exported(project, run, adapter=True, overrides=api.Overrides(["lora=null"]))
    with pytest.raises(NncliError, match="exists"):
        exported(project, run, "base")
    with pytest.raises(NncliError, match="cannot write"):
        exported(project, run, "data.npz/out")
    for options in ([], ["--onnx", "x.onnx", "--adapter"], ["--hf", "out", "--probabilities"]):
        assert CliRunner().invoke(app, ["export", str(run.folder), *options]).exit_code == 2
    assert {*project.folder.rglob("*")} == before


@pytest.mark.slow
def test_the_run_must_have_one_pretrained_node(project):
    write_model(project, "roberta")
    recipe = with_head(project, "roberta", [1.0, 2, 3, 4], {"type": "number"})
    twice = project.train(recipe, f"model.second={json.dumps(recipe['model']['net'])}")
    with pytest.raises(NncliError, match="has 2: `net`"):
        exported(project, twice)
    plain = project.train(recipe, "model.net=null", "model.vector=x / 13", "outputs.pooled=null")
    with pytest.raises(NncliError, match="has none"):
        exported(project, plain)
    folds = project.train(recipe, "data.split.folds=2", "parallel.workers=1")
    with pytest.raises(NncliError, match="ensemble"):
        exported(project, folds)
    assert api.export_hf(folds.folder / "folds/0", project.folder / "out")["head"] == "beside"
    shared = project.train(recipe, "model.second={use: net, from: x}")
    folder, _ = exported(project, shared, "shared")
    again = predicted(project, recipe_for(project, "roberta", source=str(folder)))["pooled"]
    np.testing.assert_allclose(again, values(project, shared, v="net.pooled")["v"], atol=1e-6)


@pytest.mark.slow
def test_a_run_is_exported_and_resumed_after_its_base_has_moved(project):
    recipe, old = recipe_for(project, "roberta"), project.folder / "old"
    old.mkdir()
    tokenizer = tokenizer_source(project.folder, "word_pieces")
    size = read_tokenizer(Path(tokenizer)).size
    table = CASES["roberta"].start
    name = next(key for key in table if "word_embeddings" in key)
    tensors = table | {name: np.resize(table[name], (size, table[name].shape[1]))}
    base = write_model(project, "roberta", config={"vocab_size": size}, tensors=tensors)
    shutil.copytree(tokenizer, base.rename(old / "base"), dirs_exist_ok=True)
    Path("texts.csv").write_text("text\nthe cat\nthe mat\n")
    field = {"type": "tokens", "tokenizer": "old/base", "length": 6}
    recipe |= {
        "data": {"train": "texts.csv", "fields": {"text": field}},
        "model": {"net": {"type": "pretrained", "source": "old/base"}},
        "loss": "sin(net.pooled)",
    }
    project.train(recipe | {"lora": {"targets": "net"}, "train": SGD}, out="old/run")
    new = old.rename("new").resolve()
    for adapter in (False, True):
        written = api.export_hf(new / "run", folder := Path(f"out{adapter}"), adapter=adapter)
        assert (written["base"], written["head"]) == (str(new / "base"), None)
        assert read(folder, "tokenizer.json") == read(new / "base", "tokenizer.json")
    moved = api.Overrides(["model.net.source=new/base", "train.steps=3"])
    api.train(new / "run/recipe.yaml", moved, out=new / "run", resume=True)
    assert read(new / "run", "summary.json")["steps"] == 3
