"""These tests use `pretrained` as recipes do: with selectors, saved runs and further families."""

import shutil

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

from nncli import api
from nncli.model.pretrained import family
from tests.manual import blocks
from tests.pretrained.models import (
    CASES,
    ROOT,
    assert_outputs_match,
    predicted,
    recipe_for,
    sentence_files,
    trained_recipe,
    write_model,
)

ROBERTA = CASES["roberta"]
QUERY = "encoder.layer.0.attention.self.query.weight"


def test_a_saved_run_needs_neither_its_config_nor_the_shipped_family(project, monkeypatch):
    folder = write_model(project, "qwen2")
    recipe = recipe_for(project, "qwen2", source="$place/base") | {"vars": {"place": "."}}
    run = project.train(recipe).folder
    monkeypatch.setattr(family, "_shipped_names", list)
    assert_outputs_match(predicted(project, run / "recipe.yaml"), "qwen2")
    (folder / "config.json").unlink()
    assert_outputs_match(api.predict(run, project.folder / "data.npz"), "qwen2")
    assert project.errors(run / "recipe.yaml", data=False) == []
    described = api.inspect(api.open_for_inspection(run), timings=False)
    assert "net.layers.0.self_attn.q_proj" in str(described)


def test_a_resolved_recipe_follows_a_new_source(project):
    write_model(project, "roberta").rename("old")
    run = project.train(recipe_for(project, "roberta", source="old")).folder
    write_model(project, "distilbert")
    recipe_for(project, "distilbert")
    found = predicted(project, run / "recipe.yaml", "model.net.source=base")
    assert_outputs_match(found, "distilbert")


def test_freeze_load_and_reset_reach_inside(project):
    value = QUERY.replace("query", "value")
    write_model(project, "roberta", tensors=without(ROBERTA.start, f"roberta.{QUERY}"))
    project.weights({f"net.{QUERY}": np.ones((6, 6))})
    sets = "load=start.safetensors", "train.freeze=['*.self']", f"train.reset=[net.{value}]"
    found = project.train(trained_recipe(project, "roberta"), *sets).tensors

    def is_pretrained(path):
        return (found[f"net.{path}"] == ROBERTA.start[f"roberta.{path}"]).all()

    assert (found[f"net.{QUERY}"] == 1).all()
    assert is_pretrained(QUERY.replace("query", "key"))
    assert not is_pretrained(value) and not is_pretrained("embeddings.LayerNorm.bias")


def without(mapping, key):
    return {k: x for k, x in mapping.items() if k != key}


@pytest.mark.parametrize(
    ("pooling", "normalize", "reduce"),
    [
        ({"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}, True, np.mean),
        ({"pooling_mode": "max"}, False, np.max),
    ],
)
def test_a_sentence_model_pools_its_real_tokens(project, pooling, normalize, reduce):
    write_model(project, "roberta", files=sentence_files(pooling, *["Normalize"] * normalize))
    rows = zip(ROBERTA.data["states"], ROBERTA.data["n"], strict=True)
    expected = np.array([reduce(states[:n], axis=0) for states, n in rows])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True) if normalize else 1
    found = predicted(project, recipe_for(project, "roberta"))
    np.testing.assert_allclose(found["pooled"], expected, atol=2e-5)


def test_use_shares_the_model_between_two_inputs(project):
    write_model(project, "roberta")
    recipe = recipe_for(project, "roberta")
    recipe["model"]["start"] = {"use": "net", "from": "x[:2]", "lengths": "minimum(n, 2)"}
    run = project.train(recipe, "outputs.short=start.pooled")
    found = api.predict(run.folder, project.folder / "data.npz")
    fits = ROBERTA.data["n"] <= 2
    np.testing.assert_allclose(found["short"][fits], ROBERTA.data["states"][fits, 0], atol=2e-5)
    assert all(path.startswith("net.") for path in run.tensors)


def test_the_manual_adds_a_family_without_python(project):
    page = blocks(ROOT / "docs/pretrained.md")
    project.recipe(next(x.text for x in page if "mistral" in x.text), "mistral.yaml")
    recipe = recipe_for(project, "llama") | {"include": "mistral.yaml"}
    write_model(project, "llama", config={"model_type": "mistral", "sliding_window": 6})
    (error,) = project.errors(recipe)
    assert "`sliding_window` allows 6" in error.message
    write_model(project, "llama", config={"model_type": "mistral", "sliding_window": None})
    run = project.train(recipe).folder
    (project.folder / "mistral.yaml").unlink()
    assert_outputs_match(api.predict(run, project.folder / "data.npz"), "llama")


@pytest.mark.slow
def test_dropout_follows_the_config(project):
    def bias_after_training(rate, *sets):
        write_model(project, "roberta", config={"hidden_dropout_prob": rate})
        run = project.train(trained_recipe(project, "roberta"), "train.steps=1", *sets)
        return run.tensors["net.embeddings.LayerNorm.bias"].tolist()

    own = bias_after_training(0.5, "model.net.dropout=null")
    assert own == bias_after_training(0, "model.net.dropout=0.5") != bias_after_training(0.5)


@pytest.mark.slow
def test_workers_and_a_resumed_run_give_the_same_weights(project):
    folder = write_model(project, "qwen2")
    recipe = trained_recipe(project, "qwen2") | {"parallel": {"shards": 2, "threads": 1}}
    whole = project.train(recipe, "parallel.workers=2").tensors
    stopped = project.train(recipe, "train.steps=1", "parallel.workers=1", out="stopped")
    api.train(
        project.recipe(recipe), api.Overrides(["train.steps=2"]), out=stopped.folder, resume=True
    )
    shutil.rmtree(folder)
    longer = api.Overrides(["train.steps=3"])
    api.train(stopped.folder / "recipe.yaml", longer, out=stopped.folder, resume=True)
    for path, tensor in stopped.tensors.items():
        np.testing.assert_array_equal(tensor, whole[path])


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train", "search"])
def test_the_members_of_folds_and_searches_share_one_base(project, command):
    write_model(project, "roberta")
    recipe = recipe_for(project, "roberta")
    project.data(x=ROBERTA.data["x"] * 1.0, n=ROBERTA.data["n"] * 1.0, y=np.arange(4.0))
    recipe["data"] |= {"split": {"folds": 2}}
    recipe["data"]["fields"]["y"] = {"type": "number"}
    recipe["model"]["head"] = {"type": "dense", "from": "net.pooled", "units": 1}
    recipe |= {
        "outputs": {"y": "head", "states": "net"},
        "train": {"epochs": 1, "freeze": ["net"]},
        "parallel": {"workers": 1},
        "search": {"trials": 2, "space": {"model.net.pooling": ["first", "mean"]}},
    }
    run = project.folder / getattr(api, command)(project.recipe(recipe))["run"]
    assert all(".head." in path for path in load_file(run / "model.safetensors"))
    assert_outputs_match(api.predict(run, project.folder / "data.npz"), "roberta")
    assert "roberta" in yaml.safe_load((run / "recipe.yaml").read_text())["families"]
