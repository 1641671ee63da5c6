"""These helpers write the tiny models that `transformers` saved, and recipes that use them."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from nncli import api
from tests.oracles.stored import read_cases

ROOT = Path(__file__).parents[2]
CASES = read_cases("families")


def as_bfloat16(tensors):
    """Return a safetensors file of the upper halves of float32 numbers."""
    halves = {k: (x.astype("<f4").view("<u4") >> 16).astype("<u2") for k, x in tensors.items()}
    content = save(halves)
    end = 8 + int.from_bytes(content[:8], "little")
    header = content[8:end].replace(b'"U16"', b'"BF16"')
    return len(header).to_bytes(8, "little") + header + content[end:]


def write_model(project, name, *, config=(), files=(), tensors=None, encode=save):
    """Write a case's folder, with changes to its `config`, other `files` or other `tensors`."""
    folder, case = project.folder / "base", CASES[name]
    files = case.answers["files"] | dict(files)
    files["config.json"] = files["config.json"] | dict(config)
    for file, content in files.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_text(json.dumps(content))
    places, shards = files.get("model.safetensors.index.json", {}).get("weight_map", {}), {}
    for key, tensor in (tensors or case.start).items():
        shards.setdefault(places.get(key, "model.safetensors"), {})[key] = tensor
    for file, shard in shards.items():
        (folder / file).write_bytes(encode(shard))
    return folder


def sentence_files(pooling, *further):
    """Return the files that make a model a sentence model, with `further` modules."""
    kinds = enumerate(["Transformer", "Pooling", *further])
    modules = [
        {"path": f"{n}_{kind}" if n else "", "type": f"sentence_transformers.models.{kind}"}
        for n, kind in kinds
    ]
    return {"modules.json": modules, "1_Pooling/config.json": pooling}


def recipe_for(project, name, **options):
    """Write a case's inputs, and return a recipe that only computes the outputs."""
    data = {key: x for key, x in CASES[name].data.items() if key in ("x", "n", "segments")}
    project.data(**{key: x.astype(np.float32) for key, x in data.items()})
    given = {key: x for key, x in (("lengths", "n"), ("segments", "segments")) if x in data}
    fields = {key: {"type": "number"} for key in data}
    logits = {"logits": "net.logits"} if "logits" in CASES[name].data else {}
    return {
        "engine": "numpy",
        "data": {"train": "data.npz", "fields": fields},
        "model": {"net": {"type": "pretrained", "source": "base", "from": "x", **given, **options}},
        "outputs": {"states": "net", "pooled": "net.pooled", **logits},
    }


def trained_recipe(project, name):
    """Return the recipe of the oracle's three steps."""
    recipe, case = recipe_for(project, name, dropout=0), CASES[name]
    y, values = ("net.logits", "logits") if "logits" in case.data else ("net", "states")
    term = f"sin({y} + arange({case.data[values].shape[-1]}))"
    if "n" in case.data:
        term = f"where(arange({case.data['x'].shape[1]})[:, None] < n, {term}, 0)"
    optimizer = {"type": "sgd", "lr": case.answers["rate"]}
    return recipe | {"loss": term, "train": {"steps": 3, "batch": "all", "optimizer": optimizer}}


def predicted(project, recipe, *sets):
    return api.predict(project.train(recipe, *sets).folder, project.folder / "data.npz")


def assert_outputs_match(found, name):
    """Compare all but the padding, whose states mean nothing."""
    data = CASES[name].data
    real = np.arange(data["x"].shape[1]) < data["n"][:, None] if "n" in data else ...
    for key in data.keys() & {"states", "logits"}:
        np.testing.assert_allclose(found[key][real], data[key][real], rtol=1e-5, atol=2e-5)


ADAPTERS = read_cases("lora")


def adapter_paths(tensors, name):
    """Return PEFT's tensors by their paths in the node `net`."""
    start, prefix = "base_model.model.", CASES[name].answers["prefix"] + "."
    return {f"net.{k.removeprefix(start).removeprefix(prefix)}": x for k, x in tensors.items()}


def lora_recipe(project, name):
    """Write a case's model, and return the recipe of PEFT's three steps."""
    write_model(project, name)
    case = ADAPTERS[name]
    project.weights(adapter_paths(case.start, name))
    config, targets = case.answers["config"], ["*.q_lin", "*.lin1"] if "bert" in name else "net"
    lora = {"targets": targets, "rank": config["r"], "alpha": config["lora_alpha"]}
    return trained_recipe(project, name) | {"lora": lora, "load": "start.safetensors"}
