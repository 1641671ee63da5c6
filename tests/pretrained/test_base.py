"""These tests check that frozen weights stay in their base, and that a run finds that again."""

import hashlib
import json
import os
import pickle
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save

import nncli
from nncli import NncliError, api
from nncli.diagnostics import Report
from nncli.inference.opening import open_model
from nncli.sources import mapped_tensors
from tests.pretrained.models import (
    CASES,
    as_bfloat16,
    assert_outputs_match,
    recipe_for,
    trained_recipe,
    write_model,
)

TUNED = {"gpt2": "net.h.0.ln_1.weight", "qwen2": "net.layers.0.input_layernorm.weight"}
SLOW = pytest.mark.slow


def partly_frozen(project, name="qwen2"):
    """Return a recipe that trains one tensor, whose gradient passes through the frozen ones."""
    recipe = trained_recipe(project, name)
    recipe["train"] |= {"freeze": ["net"], "unfreeze": [TUNED[name]]}
    return recipe


def stored_weights(path):
    return [name for name in load_file(path) if "/" not in name]


def states(run, *sets):
    return api.predict(Path(run), Path("data.npz"), api.Overrides(sets))["states"]


def as_float16(tensors):
    return save({key: x.astype(np.float16) for key, x in tensors.items()})


@pytest.mark.extended
@pytest.mark.parametrize(
    ("encode", "sets"),
    [
        (as_bfloat16, []),
        pytest.param(as_bfloat16, ["engine=fused"], marks=SLOW),
        pytest.param(as_bfloat16, ["engine=reference"], marks=SLOW),
        pytest.param(as_bfloat16, ["dtype=float64"], marks=SLOW),
        pytest.param(as_float16, [], marks=SLOW),
        pytest.param(save, ["parallel={workers: 2, threads: 1}"], marks=SLOW),
    ],
)
def test_mapped_weights_train_as_loaded_ones_do(project, encode, sets):
    """GPT-2's files hold transposes. Sixty-fourths below 4 are exact in every dtype."""
    start = {k: np.round(x * 64).clip(-255, 255) / 64 for k, x in CASES["gpt2"].start.items()}
    write_model(project, "gpt2", tensors=start, encode=encode)
    whole = {
        key.replace("transformer.", "net."): x.T if ".c_" in key else x for key, x in start.items()
    }
    project.weights(whole)
    recipe, tuned = partly_frozen(project, "gpt2"), TUNED["gpt2"]
    run, copied = project.train(recipe, *sets), project.train(recipe, "load=start.safetensors")

    for file in ("model.safetensors", "checkpoint.safetensors"):
        assert stored_weights(run.folder / file) == [tuned]
    expected, found = load_file(copied.folder / "model.safetensors"), nncli.load(run.folder).tensors
    assert found.keys() == expected.keys() == whole.keys()
    assert abs(found[tuned] - whole[tuned]).max() > 1e-3
    for path, tensor in found.items():
        np.testing.assert_allclose(tensor, expected[path], atol=1e-5, err_msg=path)
    real = np.arange(7) < CASES["gpt2"].data["n"][:, None]
    np.testing.assert_allclose(states(run.folder)[real], states(copied.folder)[real], atol=1e-4)


def test_a_run_finds_its_base_by_its_hash(project):
    (project.folder / "old").mkdir()
    base = write_model(project, "qwen2").rename(project.folder / "old/base")
    run = project.train(recipe_for(project, "qwen2", source="old/base"), out="old/run").folder
    with safe_open(run / "model.safetensors", "numpy") as file:
        assert not file.keys()
        (recorded,) = json.loads(file.metadata()["nncli"])["base"]["files"]
    content = (base / "model.safetensors").read_bytes()
    assert recorded["sha256"] == hashlib.sha256(content).hexdigest()

    expected = states(shutil.copytree(run, "alone"))
    Path("old").rename("new")
    np.testing.assert_array_equal(states("new/run"), expected)
    with pytest.raises(NncliError, match=r"(?s)base is missing.*old.base.*model\.NODE\.source"):
        states("alone")
    np.testing.assert_array_equal(states("alone", "model.net.source=new/base"), expected)
    assert api.compare([Path("alone"), Path("new/run")])[0]["steps"] == 0

    Path("new/base").rename("base")
    write_model(project, "qwen2", tensors={k: -x for k, x in CASES["qwen2"].start.items()})
    with pytest.raises(NncliError, match="is not the base that the run was trained on"):
        states("alone", "model.net.source=base")


@pytest.mark.extended
def test_a_run_resumes_and_is_loaded_after_its_base_has_moved(project):
    write_model(project, "qwen2")
    recipe = partly_frozen(project)
    whole = project.train(recipe).tensors
    stopped = project.train(recipe, "train.steps=2", out="stopped")
    Path("base").rename("moved")
    moved = "model.net.source=moved"
    continued = project.train(recipe, moved, "load=stopped", "train.steps=1")
    assert stored_weights(continued.folder / "model.safetensors") == [TUNED["qwen2"]]

    write_model(project, "qwen2", tensors={k: -x for k, x in CASES["qwen2"].start.items()})
    with pytest.raises(NncliError, match="is not the base"):
        api.train(project.recipe(recipe), out=stopped.folder, resume=True)
    assert (stopped.folder / "summary.json").exists()
    api.train(project.recipe(recipe), api.Overrides([moved]), out=stopped.folder, resume=True)
    for run in (stopped, continued):
        for path, tensor in run.tensors.items():
            np.testing.assert_array_equal(tensor, whole[path])


@SLOW
def test_loading_over_another_base_takes_the_whole_model(project):
    write_model(project, "qwen2").rename("first")
    first = project.train(recipe_for(project, "qwen2", source="first")).folder
    write_model(project, "qwen2", tensors={k: -x for k, x in CASES["qwen2"].start.items()})
    second = project.train(recipe_for(project, "qwen2") | {"load": str(first)}).folder
    shutil.rmtree("first")
    (error,) = project.errors(recipe_for(project, "qwen2") | {"load": str(first)})
    assert "base is missing" in error.message
    shutil.rmtree("base")
    assert_outputs_match(api.predict(second, Path("data.npz")), "qwen2")


@SLOW
def test_a_model_that_any_stage_tunes_whole_needs_no_base(project):
    write_model(project, "qwen3")  # the loss does not reach its `lm_head`
    stages = {"head": {"freeze": ["net"]}, "whole": {}}
    recipe = recipe_for(project, "qwen3") | {"loss": "head[0]**2"}
    recipe["model"]["head"] = {"type": "dense", "from": "net.pooled", "units": 1}
    run = project.train(recipe | {"train": {"steps": 1, "stages": stages}}).folder
    shutil.rmtree("base")
    found = nncli.load(run).tensors["net.lm_head.weight"]
    np.testing.assert_array_equal(found, CASES["qwen3"].start["lm_head.weight"])


@SLOW
def test_running_statistics_are_stored_only_if_they_change(project):
    write_model(project, "resnet-basic")
    recipe, norm = trained_recipe(project, "resnet-basic"), "net.embedder.embedder.normalization"
    run = project.train(recipe, "train.freeze=[net]", f"train.unfreeze=[{norm}]", "train.steps=1")
    names = stored_weights(run.folder / "model.safetensors")
    stored = {name for name in names if not name.endswith("num_batches_tracked")}
    assert stored == {f"{norm}.{x}" for x in ("weight", "bias", "running_mean", "running_var")}


@SLOW
def test_inspect_may_change_what_the_run_left_frozen(project):
    write_model(project, "qwen2")
    run = project.train(partly_frozen(project), "train.steps=1").folder
    overrides = api.Overrides(["train.freeze=[]", "dtype=float64"])
    inspected = api.open_for_inspection(run, overrides)
    assert api.check_gradients(inspected, selectors=["net.norm"])["passed"]


def test_a_comparison_names_the_bases_and_not_their_insides(project):
    runs = []
    for name in ("gpt2", "qwen2"):
        write_model(project, name).rename(name)
        runs.append(project.train(recipe_for(project, name, source=name)).folder)
    assert list(api.compare(runs)[0]["settings"]) == ["model.net.source"]


def test_a_pickle_names_the_base_and_holds_none_of_it(project):
    write_model(project, "qwen2")
    saved = open_model(project.train(recipe_for(project, "qwen2")).folder, Report())
    table = saved.weights["net.embed_tokens.weight"]
    assert not (saved.weights.flat.size or table.flags.writeable)
    pickled = pickle.dumps(saved.opener())
    assert table.tobytes() not in pickled
    assert np.shares_memory(pickle.loads(pickled)().weights["net.embed_tokens.weight"], table)


def test_a_cached_hash_ends_with_any_change_of_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("NNCLI_CACHE", str(tmp_path))
    monkeypatch.setattr(mapped_tensors, "_QUICKLY_HASHED", 0)
    monkeypatch.setattr(time, "time_ns", lambda: 1 << 63)
    (path := tmp_path / "weights").write_bytes(b"old")
    assert mapped_tensors.file_hash(path) == hashlib.sha256(b"old").hexdigest()
    (note,) = (tmp_path / "hashes").iterdir()
    note.write_text("0" * 64)
    assert mapped_tensors.file_hash(path) == "0" * 64
    path.write_bytes(b"new")
    os.utime(path, (0, 0))
    assert mapped_tensors.file_hash(path) == hashlib.sha256(b"new").hexdigest()
