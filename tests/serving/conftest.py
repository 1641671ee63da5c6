"""This module has a trained table, which the tests of the server share."""

import numpy as np
import pytest

from tests.helpers import Project


@pytest.fixture(scope="package")
def shop(tmp_path_factory):
    """An ensemble of two folds, which reads numbers, blanks, dates, labels and words."""
    project, random = Project(tmp_path_factory.mktemp("shop")), np.random.default_rng(0)
    lines = ["size,age,day,colour,grade,note,price,sold"]
    for n in range(90):
        size, colour = round(random.uniform(1, 2000), 2), ["red", "blue", "7"][n % 3]
        age, day = n % 11 or "", f"2024-{n % 12 + 1:02}-{n % 28 + 1:02}"
        words = " ".join(random.choice(["old", "new", "fine"], n % 3 + 1))
        lines.append(f"{size},{age},{day},{colour},{'ab'[n % 2]},{words},{size + n},{size > 900}")
    (project.folder / "shop.csv").write_text("\n".join(lines))
    recipe = """
        data:
          train: shop.csv
          split: {folds: 2}
          fields:
            x: {type: features, normalize: robust, flags: true, bins: 4}
            grade: {type: category}
            note: {type: tokens}
            price: {type: number, normalize: standard}
            sold: {type: category}
        model:
          words: {type: embedding, from: note, units: 2}
          hidden:
            type: dense
            from: concat(x, x.quantiles, one_hot(grade, 2), flatten(words))
            units: 16
            activation: relu
          amount: {type: dense, units: 1}
          logits: {type: dense, from: hidden, units: 2}
        outputs: {price: amount, sold: logits}
        train: {epochs: 2}
    """
    return project.train(recipe, out="run").folder
