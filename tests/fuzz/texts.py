"""This module writes texts that are nearly recipes, as wholly random ones would fail at once."""

import json
import re

from nncli.model.expressions.functions import FUNCTIONS
from nncli.model.layer_types.base import LAYERS
from nncli.recipe.yaml_io.writing import dump_yaml

SIGNS = [
    *"[]{}(),:-?&*!|>'\"#%@$.\\\n\t é²\0\u2028",
    ": ",
    "- ",
    "\n  ",
    "&a ",
    "*a",
    "<<: ",
    "---",
]
SIGNS += ['"\\U00110000"', '"\\ud800"', '"\\0"', "%YAML 9.9\n---\n"]
VALUES = [None, True, 0, 1, -1, 2, 0.5, 10**12, 2**63, 1e308, "", " ", "x", "$x.size", "$nope"]
VALUES += ["1/0", "out", "*", "a.b", "same", "all", "\0", "\ud800", "words", "label", "input"]
VALUES += [[], {}, [None], [[]], [0], [1, 2, 3], ["x", "x"], {"type": None}, {"use": "x"}, {"": 1}]
KEYS = ["type", "use", "from", "repeat", "body", "init", "next", "size", "shape", "lengths"]
KEYS += ["vars", "include", "stages", "split", "window", "like", "columns", "copies", "metrics"]
ATOMS = ["x", "x", "v", "m", "words", "label", "count", "layer.weight", "training", "pi", "None"]
ATOMS += ["0", "1", "-1", "2", "0.5", "1e999", "10**12", "99999999999999999999", "True", "[]"]
OPERATORS = ["+", "-", "*", "/", "**", "@", "//", "%", "<", "==", "and", "or"]


def mistyped(random, recipe):
    pieces = re.findall(r"\w+|\W", dump_yaml(recipe))
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(pieces))
        pieces[at : at + random.randint(0, 2)] = random.choice(SIGNS + pieces)
    return "".join(pieces)


def misbuilt(random, recipe):
    """Good YAML, with a wrong value or a further key."""
    recipe = json.loads(json.dumps(recipe))
    places = list(_places(recipe))
    parent, key = random.choice(places)
    if isinstance(parent, dict) and random.randrange(2):
        kind = LAYERS.get(str(parent.get("type")))
        key = random.choice([*kind.model_fields] if kind else KEYS)
    other, other_key = random.choice(places)
    choices = [random.choice(VALUES)] * 3 + [json.loads(json.dumps(other[other_key]))]
    parent[key] = random.choice(list(LAYERS) if key == "type" else choices)
    return json.dumps(recipe)


def miscalculated(random, recipe):
    """A good recipe around any expression."""
    model = {"v": "flatten(x)", "m": "stack(v, v)", "layer": {"type": "dense", "units": 2}}
    model["any"] = _expression(random, random.randint(1, 3))
    model["out"] = {"type": "dense", "from": "flatten(mean(any) * layer)", "units": 3}
    return json.dumps(recipe | {"model": model, "blocks": {}, "train": {"steps": 1, "batch": 2}})


def _places(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from _places(value)


def _expression(random, depth):
    if not depth:
        return random.choice(ATOMS)
    a, b, c = (_expression(random, random.randrange(depth)) for _ in range(3))
    call, option = random.choice(list(FUNCTIONS)), random.choice(["axis", "keepdims", "smoothing"])
    forms = [f"({a} {random.choice(OPERATORS)} {b})"] * 3 + [f"(not {a})", f"[{a}, {b}]", f"[{a}]"]
    forms += [f"{call}({a})", f"{call}({a}, {b})"] * 3 + [f"{call}({a}, {option}={b})"]
    forms += [f"{call}({a}, {b}, {c})", f"m[{a}]", f"{a}[..., {b}]", f"m[{a}:{b}]", f"v[::{a}]"]
    return random.choice(forms)


DAMAGES = [mistyped, misbuilt, miscalculated]
