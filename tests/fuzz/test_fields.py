"""These tests give random recipes masks, labels, lists and tags, as inputs and as targets.

Such a recipe must have the properties of any other, which `test_recipes.py` checks.
"""

import random

import numpy as np
import pytest

from nncli.recipe.yaml_io.writing import dump_yaml
from tests.fuzz.recipes import Writer
from tests.fuzz.seeds import MANY
from tests.fuzz.test_recipes import check

pytestmark = pytest.mark.extended


class FieldsWriter(Writer):
    """A method gives a form's fields, their cells, and the nodes that predict `z` from `out`."""

    def example(self):
        example = super().example()
        self.rows = len(example.columns["x"])
        self.draws = np.random.default_rng(self.random.randrange(1000))
        fields, columns, nodes = self.pick((self.mask, self.labels, self.lists, self.tags))()
        recipe = example.recipe
        example.columns |= {name: np.asarray(cells) for name, cells in columns.items()}
        recipe["data"]["fields"] |= fields
        recipe["model"] |= nodes
        recipe["outputs"] |= {"z": "guess"}
        return example

    def texts(self, lengths, elements, separator=";"):
        return [separator.join(self.draws.choice(elements, length)) for length in lengths]

    def counts(self):
        """The first row is never empty."""
        return [2, *self.draws.integers(self.pick((2, 4, 18)), size=self.rows - 1)]

    def mask(self):
        size = [self.pick((1, 3, 5)), self.pick((2, 4, 17))]
        columns = {
            "photo": self.draws.random((self.rows, *size)),
            "z": self.draws.choice([0, 2, 5, 255], (self.rows, *size)),
        }
        fields = {"photo": {"type": "image"}, "z": {"type": "mask", "classes": [0, 2, 5]}}
        fields["z"]["ignore"] = 255
        move = self.pick(("random_flip", "random_crop", "random_resized_crop"))
        nodes = {"moved": {"type": move, "from": "photo", "with": "z"}}
        return fields, columns, nodes | {"guess": "moved * out + sin(out)"}

    def labels(self):
        columns = {name: self.texts(self.counts(), [*"abc"]) for name in ("given", "z")}
        fields = {name: {"type": "labels", "classes": [*"abc"]} for name in columns}
        return fields, columns, {"guess": self.pick(("out - given", "sigmoid(out * given)"))}

    def lists(self):
        lengths, is_number = self.counts(), self.maybe()
        numbers = self.draws.normal(size=50).round(2).astype(str)
        columns = {"items": self.texts(lengths, numbers)}
        columns["z"] = self.texts(lengths, numbers if is_number else [*"012"])
        own = {"type": "number"} if is_number else {"type": "category", "classes": 3}
        items = {"type": "number", "length": self.pick(("auto", 20))} | self.some(
            normalize="standard"
        )
        own |= self.pick(({"aligned_with": "items"}, {"length": items["length"]}))
        fields = {"items": items, "z": own}
        memory = {"type": "gru", "from": "items[:, None] + out", "units": 1 if is_number else 3}
        return fields, columns, {"guess": memory | self.some(lengths="items.length")}

    def tags(self):
        lengths, classes = self.counts(), ["O", "B-X", "I-X"]
        columns = {"text": self.texts(lengths, ["a", "b.", "cd"], " ")}
        columns["z"] = self.texts(lengths, classes, " ")
        fields = {
            "text": {"type": "tokens"} | self.some(unit="char"),
            "z": {"type": "category", "classes": classes, "aligned_with": "text"},
        }
        fields["z"] |= self.some(balance=True)
        nodes = {
            "vectors": {"type": "embedding", "from": "text", "units": 3},
            "guess": {"type": "attention", "from": "vectors + out", "heads": 1},
        }
        nodes["guess"] |= self.some(lengths="text.length")
        return fields, columns, nodes


@pytest.mark.parametrize(
    "seed",
    [pytest.param(x, marks=pytest.mark.slow if x else ()) for x in range(MANY)],
)
def test_many_recipes(project, seed):
    example = FieldsWriter(random.Random(seed)).example()
    print(dump_yaml(example.recipe))
    check(example, project)
