"""These tests cover `load`, which starts a run from saved weights."""

import json
import struct
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from nncli import api

NET = """
data: {train: data.npz, fields: {x: {type: number, normalize: standard}}}
model:
  net: {type: block, body: {1: {type: param}, 10: {type: param}}}
  head: {type: param, shape: 2}
outputs: {scaled: x}
"""
FINE_TUNE = """
data:
  train: target-task.npz
  split: {valid: 0.2}
  fields:
    x: {type: number, normalize: standard}
    y: {type: category}
model:
  encoder:
    type: block
    body:
      low: {type: dense, units: 128}
      norm: {type: batch_norm, activation: relu}
      top: {type: dense, units: 64, activation: relu}
  head: {type: dense, units: $y.classes}
outputs: {y: head}
load:
  - {source: runs/pretrained, only: [encoder]}
train:
  batch: 64
  optimizer: {type: adamw, lr: 1e-3, weight_decay: 0.01}
  decay_scale: {"*.bias": 0, type=batch_norm: 0}
  freeze: [encoder]
  stages:
    head: {epochs: 5}
    thaw: {epochs: 10, unfreeze: [encoder.top], lr_scale: {encoder: 0.1}}
"""


@pytest.fixture(autouse=True)
def files(project):
    project.data(x=[0.0, 2.0])
    project.weights(
        {"net.1": 1.0, "net.10": 2.0, "head": [3.0, 4.0], "spare": 5.0}, "a.safetensors"
    )
    project.weights({"old.1": 6.0, "old.10": 7.0, "old.1x": [8.0, 9.0]}, "b.safetensors")


def loaded(project, load):
    tensors = project.train(NET, f"load={load}").tensors
    return [tensors["net.1"], tensors["net.10"], *tensors["head"]]


@pytest.mark.parametrize(
    ("load", "expected"),
    [
        ("a.safetensors", [1, 2, 3, 4]),
        ("{source: a.safetensors, only: net}", [1, 2, 0, 0]),
        ("{source: a.safetensors, skip: net.1}", [0, 2, 3, 4]),
        ("{source: a.safetensors, only: net, skip: '*0'}", [1, 0, 0, 0]),
        ("{source: a.safetensors, rename: {net.1: net.10, net.10: net.1}}", [2, 1, 3, 4]),
        ("{source: b.safetensors, rename: {old: net, old.1x: head}}", [6, 7, 8, 9]),
        ("{source: b.safetensors, rename: {old.1: net.10}}", [0, 6, 0, 0]),
        ("[a.safetensors, {source: b.safetensors, rename: {old: net}}]", [6, 7, 3, 4]),
        ("[{source: b.safetensors, rename: {old: net}}, a.safetensors]", [1, 2, 3, 4]),
    ],
)
def test_which_tensors_load(project, load, expected):
    assert loaded(project, load) == expected


def test_an_empty_prefix_moves_tensors_into_or_out_of_a_block(project):
    project.weights({"1": 1.0, "10": 2.0}, "bare.safetensors")
    assert loaded(project, "{source: bare.safetensors, rename: {'': net}}") == [1, 2, 0, 0]
    project.weights({"module.head": [3.0, 4.0]}, "wrapped.safetensors")
    assert loaded(project, "{source: wrapped.safetensors, rename: {module: ''}}") == [0, 0, 3, 4]


def test_the_summary_tells_what_became_of_each_tensor(project):
    report = project.train(NET, "load={source: a.safetensors, skip: head}").summary["load"]
    assert report["sources"][0]["loaded"] == ["net.1", "net.10"]
    assert report["sources"][0]["left_over"] == ["head", "spare"]
    assert report["initialised"] == ["head"]


@pytest.mark.parametrize(("dtype", "bits"), [("F16", (0x3E00, 0xC080)), ("BF16", (0x3FC0, 0xC010))])
def test_half_precision_loads(project, dtype, bits):
    header = json.dumps({"head": {"dtype": dtype, "shape": [2], "data_offsets": [0, 4]}}).encode()
    content = struct.pack("<Q", len(header)) + header + struct.pack("<2H", *bits)
    (project.folder / "half.safetensors").write_bytes(content)
    assert loaded(project, "half.safetensors") == [0, 0, 1.5, -2.25]


@pytest.mark.parametrize(
    ("load", "phrases"),
    [
        ("{source: a.safetensors, rename: {spare: head, head: x}}", ["[2]", "[]", "skip: [head]"]),
        ("b.safetensors", ["loads nothing", "old.1", "net.1"]),
        ("{source: a.safetensors, only: haed}", ["matches nothing", "`head`"]),
        ("{source: b.safetensors, rename: {odl: net}}", ["starts with `odl`", "`old`"]),
        ("{source: a.safetensors, rename: {spare: net.1}}", ["two tensors one path"]),
        ("{source: a.safetensors, preprocessing: true}", ["no preprocessing"]),
        ("absent.safetensors", ["cannot read"]),
        ("data.npz", ["not a safetensors file"]),
        ("nan.safetensors", ["`head`", "not finite"]),
        ("huge.safetensors", ["`head`", "not finite", "float32"]),
        ("hf://nameless", ["hf://owner/name"]),
    ],
)
def test_a_bad_source_is_one_located_error(project, load, phrases):
    project.weights({"head": [1, np.nan]}, "nan.safetensors")
    project.weights({"head": [1, 1e300]}, "huge.safetensors")
    (error,) = project.errors(f"{NET}load: {load}")
    assert error.span.line == 6
    for phrase in phrases:
        assert phrase in str(error)


def test_preprocessing_comes_along_only_when_asked(project):
    project.train(NET, out="first")
    data = project.data(x=[10.0, 30.0])
    (warning,) = project.errors(NET, "load=first")
    assert warning.severity == "warning"
    assert "`x`" in warning.message
    for load, expected in [("first", [-1, 1]), ("{source: first, preprocessing: true}", [9, 29])]:
        run = project.train(NET, f"load={load}")
        assert api.predict(run.folder, data)["scaled"].tolist() == expected


@pytest.mark.parametrize(("suffix", "revision"), [("", None), ("@v1.0", "v1.0")])
def test_the_hub_is_asked_for_the_named_revision(project, monkeypatch, suffix, revision):
    files = {("me/net", "model.safetensors", revision): project.folder / "a.safetensors"}
    hub = SimpleNamespace(hf_hub_download=lambda repo, name, revision: files[repo, name, revision])
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    assert loaded(project, f"hf://me/net{suffix}") == [1, 2, 3, 4]


def test_a_failed_download_is_an_error(project, monkeypatch):
    def download(*_, **__):
        raise TimeoutError

    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=download))
    (error,) = project.errors(NET, "load=hf://me/net")
    assert "TimeoutError" in error.message
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    (error,) = project.errors(NET, "load=hf://me/net")
    assert "`hub` extra" in error.message


def test_fine_tuning_changes_the_head_and_the_thawed_layer_alone(project):
    x = np.random.default_rng(0).normal(size=(400, 6))
    project.data(x=x, y=x[:, :4].argmax(1))
    project.data("target-task.npz", x=-x, y=x[:, :2].argmax(1))
    from_scratch = "{data: {train: data.npz}, load: null, train: {epochs: 5, stages: , freeze: }}"
    project.recipe(FINE_TUNE)
    pretraining = project.recipe("{include: net.yaml, " + from_scratch[1:], "pretrain.yaml")
    before = project.train(pretraining, out="runs/pretrained").tensors
    run = project.train(FINE_TUNE)
    changed = {
        path for path, tensor in run.tensors.items() if tensor.tobytes() != before[path].tobytes()
    }
    assert changed == {"encoder.top.weight", "encoder.top.bias", "head.weight", "head.bias"}
    assert run.summary["steps"] == 15 * 5
