"""A model or checkpoint that is cut short, altered or too new is refused by name."""

import json
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from nncli import api
from nncli.diagnostics import NncliError
from nncli.storage.checkpoint import Checkpoint
from nncli.storage.model_file import ModelFile

RECIPE = """
data:
  train: data.npz
  fields: {x: {type: number, normalize: standard}, y: {type: category}}
model: {größe: {type: batch_norm, from: "reshape(x, [1])"}, logits: {type: dense, units: 2}}
outputs: {y: logits}
train: {steps: 2}
"""
MODEL, CHECKPOINT = Path("run/model.safetensors"), Path("run/checkpoint.safetensors")
USES = {
    "predict": (MODEL, lambda: api.predict(MODEL.parent, Path("data.npz"))),
    "evaluate": (MODEL, lambda: api.evaluate(MODEL.parent)),
    "load": (MODEL, lambda: train("load=run")),
    "load a checkpoint": (CHECKPOINT, lambda: train(f"load={CHECKPOINT}")),
    "resume": (CHECKPOINT, lambda: train("train.steps=3", out=CHECKPOINT.parent, resume=True)),
}


def train(*sets, **options):
    return api.train(Path("net.yaml"), api.Overrides(sets), html=False, **options)


@pytest.fixture(autouse=True)
def run(project):
    project.data(x=[0.1, 0.2, 0.7], y=["é", "b", "é"])
    project.train(RECIPE, out="run")


def flipped(content, bit):
    changed = bytearray(content)
    changed[bit // 8] ^= 1 << bit % 8
    return changed


@pytest.mark.parametrize(
    "stride",
    [53, pytest.param(11, marks=pytest.mark.extended), pytest.param(1, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize(("path", "kind"), [(MODEL, ModelFile), (CHECKPOINT, Checkpoint)])
def test_no_cut_and_no_flipped_bit_goes_unseen(path, kind, stride):
    content = path.read_bytes()
    damaged = {f"cut at {end}": content[:end] for end in range(0, len(content), stride)}
    damaged |= {f"bit {bit}": flipped(content, bit) for bit in range(0, 8 * len(content), stride)}
    for damage, changed in damaged.items():
        with path.open("r+b") as file:
            file.write(changed)
            file.truncate()
        with pytest.raises(NncliError) as refusal:
            kind.read(path)
            pytest.fail(f"{damage} went unseen")
        assert str(path) in str(refusal.value), damage


@pytest.mark.parametrize(("path", "use"), USES.values(), ids=USES)
def test_every_use_refuses_a_damaged_file_and_leaves_it_alone(path, use):
    content = path.read_bytes()
    in_key, in_tensor = 8 * content.index(b"nncli"), 8 * len(content) - 30
    for changed in (content[:-3], flipped(content, in_key), flipped(content, in_tensor)):
        path.write_bytes(changed)
        with pytest.raises(NncliError, match=f"{path.name} is damaged"):
            use()
        assert path.read_bytes() == changed
    path.write_bytes(content)
    assert use()


@pytest.mark.parametrize(("path", "use"), USES.values(), ids=USES)
def test_every_use_refuses_a_newer_format(path, use):
    with safe_open(path, "numpy") as file:
        (key,) = file.metadata()
    save_file(load_file(path), path, {key: json.dumps({"format": 99})})
    with pytest.raises(NncliError, match=f"{path.name} has format 99.*upgrade"):
        use()


def test_a_model_is_not_a_checkpoint():
    CHECKPOINT.write_bytes(MODEL.read_bytes())
    with pytest.raises(NncliError, match=r"checkpoint\.safetensors is not a checkpoint"):
        train(out=CHECKPOINT.parent, resume=True)
