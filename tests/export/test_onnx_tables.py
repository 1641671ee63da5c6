"""These tests export drafted table models, whose members become one ONNX graph."""

import csv
from pathlib import Path

import numpy as np
import pytest

from nncli import api


def made_up(rows):
    random = np.random.default_rng(0)
    area, shop = random.lognormal(size=rows), random.integers(12, size=rows)
    return {
        "area": np.where(np.arange(rows) % 9 == 4, "", area.round(3).astype(str)),
        "rooms": random.integers(1, 5, rows).astype(str),
        "day": (np.datetime64("2020-01-01") + random.integers(900, size=rows)).astype(str),
        "kind": random.choice(["flat", "house", ""], rows),
        "shop": np.char.add("s", shop.astype(str)),
        "price": np.exp(area / 4 + shop / 10).round(3).astype(str),
    }


def write(name, columns):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return Path(name)


@pytest.mark.extended
@pytest.mark.parametrize("target", ["price", "rooms"])
def test_the_members_of_a_draft_export_as_one_model(project, exported, target):
    columns = made_up(90)
    draft = api.init(write("homes.csv", columns), api.InitOptions(target))
    sets = ["data.fields.inputs.one_hot=5", "train.epochs=8", "data.split.folds=2", "engine=numpy"]
    sets += ["data.fields.price.log=true"] if target == "price" else []
    run = project.train(draft.path, *sets).folder
    columns["area"][0], columns["shop"][1], columns["kind"][2] = "9e9", "new", "hut"
    exported(run).check(write("new.csv", columns), columns)
