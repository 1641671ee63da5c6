"""These tests compare onnxruntime with `predict` on each shipped recipe, without downloads."""

import csv
from pathlib import Path

import numpy as np
import pytest
import yaml

RECIPES = Path(__file__).parents[2] / "recipes"
QUICK = {"auto-mpg", "digits-vae", "encoder-decoder", "experts", "oscillator", "ponder"}
WORDS = ["my", "Card", "was", "lost", "top", "up", "fee", "why", "?", "£"]


def made_up(name):
    random = np.random.default_rng(0)
    labels = np.arange(40) % 4
    if name == "banking77":
        texts = [" ".join(random.choice(WORDS, length)) for length in range(40)]
        return {"text": texts, "category": labels}
    if name in ("char-gpt", "next-character"):
        return {"char": random.choice(list("abcde."), 700)}
    if name == "etth1":
        loads = {
            key: random.normal(size=14_400)
            for key in ["HUFL", "HULL", "MUFL", "MULL", "LUFL", "LULL", "OT"]
        }
        return {"date": np.arange(14_400), **loads}
    shape = (10, 224, 224, 3) if name == "resnet18" else (40, 28, 28)
    return {"image": random.integers(0, 256, shape, np.uint8), "label": labels[: shape[0]]}


def recipes():
    for path in sorted(RECIPES.glob("*.yaml")):
        if "type: pretrained" in path.read_text():  # it would download its model
            continue
        if path.stem in ("ring-gan", "digits-diffusion"):  # no output reads a field
            continue
        yield pytest.param(path, id=path.stem, marks=[] if path.stem in QUICK else pytest.mark.slow)


@pytest.mark.parametrize("path", list(recipes()))
def test_onnxruntime_reproduces_predict(project, exported, path):
    recipe = yaml.safe_load(path.read_text())
    source, train = recipe["data"]["train"], recipe.get("train")
    stages = [f"train.stages.{stage}" for stage in (train or {}).get("stages", [])]
    steps = 2 if path.stem in ("resnet18", "char-gpt") else 20
    sets = [f"{key}.steps={steps}" for key in stages or (["train"] if train else [])]
    sets += ["engine=numpy", "parallel.backend=none", "parallel.workers=null"]
    if isinstance(source, str) and (data := RECIPES / source).is_file():
        if data.suffix == ".csv":
            header, *rows = csv.reader(data.read_text().splitlines())
            columns = dict(zip(header, np.transpose(rows), strict=True))
        else:
            columns = np.load(data)
    else:
        data = project.data(**(columns := made_up(path.stem)))
        sets += [f"data.train={data}", "data.test=null", "load=null"]
    exported(project.train(path, *sets).folder).check(data, columns)
