"""These tests cover the options of a recipe's `data` section."""

import pytest

from nncli.data.dataset import declared_specs, load_dataset
from nncli.diagnostics import Report
from nncli.recipe.data_options import DataOptions
from nncli.recipe.options import check
from nncli.recipe.substitution import Names
from nncli.recipe.tree import Item
from nncli.unknown import UNKNOWN

MINIMAL = {"train": "t.csv", "fields": {"x": "number"}}


def field(**options):
    return {"fields": {"x": options, "other": "number"}}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"split": {"valid": 0.5, "test": 0.5}}, "no training rows"),
        ({"split": {"fold": 0}}, "needs `folds`"),
        ({"split": {"folds": 3, "fold": 4}}, "no fold 4"),
        ({"split": {"folds": 3, "fold": 0, "valid": 0.1}}, "takes the place"),
        ({"split": {"folds": 3, "fold": 0}, "valid": "v.csv"}, "`valid` names one"),
        ({"train": "https://example.org/t.csv"}, "{url: ..., sha256: ...}"),
        ({"train": {}}, "names no file"),
        ({"train": {"url": "https://example.org/t.csv"}}, "needs `sha256`"),
        ({"train": {"url": "https://example.org/t.csv", "sha256": "ab"}}, "64 hexadecimal"),
        ({"train": {"x": {"url": "t.npy", "sha256": "a" * 64}}}, "http or https"),
        ({"encoding": "base64"}, "unknown encoding"),
        ({"separator": "\\t"}, "one ASCII character"),
        ({"date_format": "dd/mm/yyyy"}, "no `%` code"),
        ({"fields": {}}, "is empty"),
        (field(type="number", column="a", columns=["b"]), "can't go with"),
        (field(type="number", columns=["a", "a"]), "2 times"),
        (field(type="features", columns=["a"], exclude=["b"]), "can't go with"),
        (field(type="number", like="other", normalize="standard"), "can't go with"),
        (field(type="number", like="othr"), "did you mean `other`"),
        (field(type="category", like="other"), "another type"),
        (field(type="category", classes=[]), "is empty"),
        (field(type="tokens", columns=["a", "b"]), "reads one column"),
        (field(type="tokens", vocabulary=2), "3"),
        (field(type="image", channels=2), "`channels`"),
        (field(type="image", size=[8, 8, 3]), "`size`"),
    ],
)
def test_faulty_options(keys, words):
    report = Report()
    check(DataOptions, Item.of(MINIMAL | keys), Names(), report)
    (error,) = report.errors
    assert words in str(error)


def test_options_read_back_from_their_dump():
    download = {"url": "https://example.org/y.npy", "sha256": "0" * 64}
    options = DataOptions(
        train={"x": "x.npy", "y": download},
        fields={"x": "features", "y": {"type": "category", "classes": 3}},
    )
    assert check(DataOptions, Item.of(options.dump()), Names(), Report()) == options


FIELDS = {
    "x": "features",
    "n": "number",
    "pair": {"type": "number", "columns": ["a", "b"]},
    "grid": {"type": "number", "columns": ["a", "b"], "shape": [1, 2]},
    "y": {"type": "category", "classes": ["p", "q"], "unknown": True},
    "z": {"type": "category", "like": "y"},
    "seen": "category",
}


@pytest.mark.parametrize(
    ("train", "shapes"),
    [
        ("t.csv.gz", "[(?,), (), (2,), (1, 2), (), (), ()]"),
        ("t.npz", "[(?,), None, (?,), (1, 2), None, None, None]"),
    ],
)
def test_what_is_known_without_data(train, shapes):
    options = DataOptions(train=train, fields=FIELDS, blanks="mask")
    specs = declared_specs(options, ["y"])
    assert repr([spec.shape for spec in specs.values()]) == shapes
    assert repr([specs["y"].classes, specs["z"].classes]) == "[3, 3]"
    assert specs["seen"].classes is UNKNOWN
    assert [name for name, spec in specs.items() if spec.masked] == ["y"]

    report = Report()
    dataset = load_dataset(options, targets=["y"], seed=0, dtype="float32", report=report)
    assert repr(dataset.specs) == repr(specs)
    assert "there is no file" in report.errors[0].message


@pytest.mark.parametrize("train", ["images", "images-v1.2", "images/*/*.jpg"])
def test_what_is_known_of_images_and_texts_without_data(train):
    fields = {
        "image": "image",
        "sized": {"type": "image", "column": "image", "size": [4, 6], "channels": 3},
        "file": "tokens",
        "short": {"type": "tokens", "column": "file", "length": 5},
        "label": "category",
    }
    options = DataOptions(train=train, fields=fields)
    specs = declared_specs(options, ["label"]).values()
    assert repr([spec.shape for spec in specs]) == "[(?, ?, ?), (4, 6, 3), (?,), (5,), ()]"
    assert repr([spec.classes for spec in specs]) == "[None, None, ?, ?, ?]"
    assert check(DataOptions, Item.of(options.dump()), Names(), Report()) == options
