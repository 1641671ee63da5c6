"""These tests cover `layers` and `schema`, and the files that they generate."""

import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from nncli.diagnostics import Report
from nncli.inspection.language import schema
from nncli.model.layer_types.base import LAYERS
from nncli.recipe.yaml_io.reading import parse_yaml

ROOT = Path(__file__).parents[2]
SHIPPED = sorted([*ROOT.glob("recipes/*.yaml"), *ROOT.glob("configs/*.yaml")])


@pytest.fixture(scope="module")
def validator():
    Draft202012Validator.check_schema(found := schema())
    return Draft202012Validator(found)


def loaded(text):
    def plain(item):
        if isinstance(item.value, dict):
            return {key: plain(each) for key, each in item.value.items()}
        return list(map(plain, item.value)) if isinstance(item.value, list) else item.value

    return plain(parse_yaml(text, "test", ROOT, Report()))


def test_the_shipped_schema_is_current(nncli):
    shipped = json.loads((ROOT / "configs/schema.json").read_text(encoding="utf-8"))
    assert shipped == nncli("schema").json(), "run: nncli schema > configs/schema.json"


def test_the_layer_reference_is_current(nncli):
    page = (ROOT / "docs/layers.md").read_text(encoding="utf-8")
    assert page == nncli("layers", "--markdown").stdout, "its second paragraph gives the command"


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_the_schema_accepts_what_is_shipped(validator, path):
    validator.validate(loaded(path.read_text(encoding="utf-8")))


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("{}: 3", "seed", "sede"),
        ("train: {{}: 3}", "epochs", "epohcs"),
        ("train: {epochs: {}}", "$n", "-1"),
        ("train: {optimizer: {type: sgd, {}: 0.9}}", "momentum", "momentun"),
        ("train: {stages: {head: {{}: [a]}}}", "freeze", "frieze"),
        ("data: {fields: {x: {type: {}}}}", "features", "feature"),
        ("data: {fields: {x: {type: number, {}: standard}}}", "normalize", "normalise"),
        ("model: {a: {type: dense, {}: 3}}", "units", "unts"),
        ("model: {a: {type: dense, units: 3, activation: {}}}", "relu", "rleu"),
        ("model: {a: {type: dense, units: 3, activation: {}}}", "$f", "f"),
        ("model: {a: {type: dense, units: 3, bias: {}}}", "null", "none"),
        ("model: {a: {type: mine, from: x}, b: {use: a, {}: x}}", "from", "form"),
        ("model: {a: {type: block, body: {b: {type: dropout, {}: 0.1}}}}", "rate", "p"),
        ("blocks: {mine: {body: {b: {type: dense, {}: $n}}}}", "units", "size"),
    ],
)
def test_the_schema_rejects_a_typo(validator, text, right, wrong):
    validator.validate(loaded(text.replace("{}", right)))
    assert not validator.is_valid(loaded(text.replace("{}", wrong)))


def test_every_layer_and_option_is_described(nncli):
    layers = nncli("layers", "--json").json()
    assert [layer["type"] for layer in layers] == sorted(LAYERS)
    listing = nncli("layers").stdout
    for layer in layers:
        assert layer["description"] and f"\n{layer['type']} " in listing
        shown = nncli("layers", layer["type"]).stdout
        for option in layer["options"]:
            assert option["description"] and f"\n{option['name']} " in shown


def test_an_unknown_layer_suggests_the_nearest(nncli):
    assert "did you mean `dense`?" in nncli("layers", "dens", status=1).stderr
