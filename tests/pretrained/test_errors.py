"""These tests check that what `pretrained` cannot do is an error that names the cause."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from nncli.sources import hub
from tests.pretrained.models import CASES, recipe_for, sentence_files, write_model

BIAS = "roberta.embeddings.LayerNorm.bias"
START = CASES["roberta"].start
COMMIT = "0123456789" * 4


def only_error(project, recipe, *sets):
    (error,) = project.errors(recipe, *sets)
    assert error.span.file.endswith(("net.yaml", "--set"))
    return str(error)


@pytest.mark.parametrize(
    ("name", "config", "phrase"),
    [
        ("bert", {"model_type": "mamba"}, "no family of pretrained models `mamba`"),
        ("bert", {"model_type": None}, "no `model_type`"),
        ("bert", {"position_embedding_type": "relative_key"}, "is `relative_key`"),
        ("bert", {"is_decoder": True}, "`is_decoder` is `true`"),
        ("bert", {"hidden_act": "mish"}, "`hidden_act` is `mish`"),
        ("bert", {"auto_map": {"AutoModel": "own.Model"}}, "needs code of its own"),
        ("llama", {"quantization_config": {"bits": 4}}, "is quantised"),
        ("llama", {"rope_scaling": {"type": "yarn"}}, "`rope_scaling.type` is `yarn`"),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 6}, "`sliding_window` allows 6"),
        ("roberta", {"max_position_embeddings": 8}, "7 tokens, but its `max_position_embeddings`"),
        ("roberta", {"intermediate_size": 4}, "is [5, 6] in"),
        ("vit", {"num_channels": 1}, "takes pictures [H, W, 1]"),
        ("resnet", {"depths": [1, 1, 1, 1, 1]}, "`depths.4`"),
    ],
)
def test_an_unsupported_config_is_refused(project, name, config, phrase):
    write_model(project, name, config=config)
    assert phrase in only_error(project, recipe_for(project, name))


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"tensors": {k: x for k, x in START.items() if k != BIAS}}, "has no tensor `embeddings."),
        ({"tensors": START | {BIAS: np.ones(6, np.int8)}}, "has the dtype I8"),
        ({"encode": lambda _: b"version https"}, "is damaged"),
        ({"files": sentence_files({}, "Dense")}, "`Dense`"),
        ({"files": sentence_files({"pooling_mode": "weightedmean"})}, "`weightedmean`"),
        ({"files": {"modules.json": [1]}}, "is damaged"),
    ],
)
def test_unusable_files_are_refused(project, changes, phrase):
    write_model(project, "roberta", **changes)
    assert phrase in only_error(project, recipe_for(project, "roberta"))


def test_absent_files_are_named(project):
    folder, recipe = write_model(project, "llama"), recipe_for(project, "llama")
    shard = min(folder.glob("*.safetensors"))
    shard.unlink()
    assert f"has no {shard.name}" in only_error(project, recipe)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"a": "../data.npz"}}))
    assert "the files beside it" in only_error(project, recipe)
    index.unlink()
    assert "has no safetensors weights" in only_error(project, recipe)
    assert "there is no folder" in only_error(project, recipe, "model.net.source=nowhere")


def test_a_source_cannot_be_a_blocks_argument(project):
    recipe = recipe_for(project, "roberta")
    body = {"inner": {"type": "pretrained", "source": "$place"}}
    recipe["blocks"] = {"wrapped": {"args": {"place": "base"}, "body": body}}
    recipe["model"]["net"] = {"type": "wrapped"}
    assert "block's argument" in only_error(project, recipe, "outputs.pooled=null")


@pytest.fixture
def fake_hub(project, monkeypatch):
    """A client that serves one model from its cache's layout, or raises `failure`."""
    snapshot = write_model(project, "roberta").rename(project.folder / COMMIT)
    client = SimpleNamespace(requests=[], failure=None)

    def download(repository, name, revision):
        client.requests.append((name, revision))
        if client.failure or not (snapshot / name).exists():
            raise type(client.failure or "RemoteEntryNotFoundError", (Exception,), {})
        return snapshot / name

    client.hf_hub_download = download
    monkeypatch.setitem(sys.modules, "huggingface_hub", client)
    monkeypatch.setattr(hub, "_commits", {})
    monkeypatch.setenv("NNCLI_CACHE", str(project.folder / "cache"))
    return client


@pytest.mark.parametrize(
    ("failure", "phrase"),
    [
        ("GatedRepoError", "is gated"),
        ("RevisionNotFoundError", "no such revision"),
        ("RepositoryNotFoundError", "no such model"),
        ("LocalEntryNotFoundError", "cannot be reached"),
    ],
)
def test_the_hubs_refusals_are_explained(project, fake_hub, failure, phrase):
    fake_hub.failure = failure
    assert phrase in only_error(project, recipe_for(project, "roberta", source="hf://me/net@v2"))


def test_a_name_is_pinned_to_its_commit_and_asked_for_once(project, fake_hub):
    recipe = recipe_for(project, "roberta", source="hf://me/net")
    assert project.errors(recipe, data=False) == [] and not fake_hub.requests
    assert project.errors(recipe) == []
    run = project.train(recipe)
    assert f"hf://me/net@{COMMIT}" in (run.folder / "recipe.yaml").read_text()
    first, *others = fake_hub.requests
    assert first == ("config.json", None) and {revision for _, revision in others} == {COMMIT}
    assert others.count(("modules.json", COMMIT)) == 1
