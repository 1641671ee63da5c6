"""These tests cover how options are checked, and their JSON Schema."""

import pickle
from pathlib import Path
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from pydantic import Field, field_validator, model_validator

from nncli.diagnostics import NncliError, Report
from nncli.recipe.options import (
    Bool,
    Count,
    Expr,
    FilePath,
    OneOrMany,
    OptionError,
    Options,
    Positive,
    Raw,
    Share,
    Tagged,
    Text,
    check,
)
from nncli.recipe.substitution import Names
from nncli.recipe.tree import Item
from nncli.recipe.yaml_io.reading import parse_yaml
from nncli.recipe.yaml_io.writing import dump_yaml
from nncli.unknown import UNKNOWN

FOLDER = Path("/project").absolute()
NAMES = Names().with_values({"width": 8, "flag": False, "word": "wide", "y.classes": UNKNOWN})


class Sgd(Options):
    lr: Positive
    """The size of a step."""


class Adam(Options):
    lr: Positive = 1e-3
    betas: tuple[Share, Share] = (0.9, 0.999)


class Load(Options):
    shorthand = "source"

    source: FilePath
    skip: OneOrMany[Text] = ()


class Sample(Options):
    units: Count = 1
    bias: Bool = True
    batch: Count | Literal["all"] = 32
    keep: Literal["best", "last"] | None = None
    classes: Count | tuple[Text, ...] | None = None
    input: Expr | None = Field(None, alias="from")
    body: Raw | None = None
    optimizer: Annotated[Options, Tagged({"sgd": Sgd, "adam": Adam}, default="adam")] = Adam()
    layer: Annotated[Options, Tagged({"sgd": Sgd})] | None = None
    load: OneOrMany[Load] = ()
    scale: dict[str, Positive] = Field(default_factory=dict)
    heads: Annotated[Count, Field(le=16)] = 1

    @model_validator(mode="after")
    def _check(self):
        if self.units % self.heads:
            raise OptionError("`heads` must divide `units`", key="heads", help="change one")
        return self


def read(text, cls=Sample):
    report = Report()
    item = parse_yaml(f"node: {text}", "r.yaml", FOLDER, report).get("node")
    return check(cls, item, NAMES, report), report.diagnostics


def marked(span):
    return span.text[span.column - 1 :][: span.length]


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("units", "4 * $width", 32),
        ("units", "2**10", 1024),
        ("units", "1e3", 1000),
        ("units", "$width / 2", 4),
        ("units", "0.1 * 3 * 10", 3),
        ("units", "null", 1),
        ("bias", "$flag", False),
        ("batch", "all", "all"),
        ("classes", "[010, 1.50, True, $word]", ("010", "1.50", "True", "wide")),
        ("optimizer", "adam", Adam()),
        ("optimizer", "{lr: 1}", Adam(lr=1.0)),
        ("optimizer", "{type: sgd, lr: 1 / 4}", Sgd(lr=0.25)),
        ("load", "a/../b", (Load(source=FOLDER / "b"),)),
        ("load", "[{source: ~/b, skip: x}]", (Load(source=Path.home() / "b", skip=["x"]),)),
    ],
)
def test_accepted(key, text, value):
    options, errors = read(f"{{{key}: {text}}}")
    assert not errors
    assert repr(getattr(options, key)) == repr(value)


@pytest.mark.parametrize(
    ("text", "marked_text", "words"),
    [
        ("{unist: 3}", "unist", "did you mean `units`?"),
        ("{units: true}", "true", "`units` must be a whole number of at least 1, not `true`"),
        ("{units: 0}", "0", "at least 1"),
        ("{units: $width / 3}", "$width / 3", "which is 2.66"),
        ("{units: $word}", "$word", "not `wide`"),
        ("{units: width}", "width", "did you mean `$width`?"),
        ("{units: 2^3}", "2^3", "`**`"),
        ("{units: 9**9**9}", "9**9**9", "too large"),
        ("{units: 1 + 1/0}", "1/0", "divides by zero"),
        ("{units: 1e30}", "1e30", "below"),
        ("{bias: no}", "no", "`true` or `false`"),
        ("{bias: 1}", "1", "`true` or `false`"),
        ("{batch: al}", "al", "did you mean `all`?"),
        ("{batch: [1]}", "[1]", "`all` or a whole number of at least 1, not a list"),
        ("{keep: bets}", "bets", "did you mean `best`?"),
        ("{classes: [a, [b]]}", "[b]", "an entry of `classes` must be text"),
        ("{from: {a: 1}}", "{a: 1}", "an expression"),
        ("{optimizer: adma}", "adma", "did you mean `adam`?"),
        ("{optimizer: {lr: .nan}}", ".nan", "a number above 0"),
        ("{optimizer: {betas: [0.9]}}", "[0.9]", "a list of 2"),
        ("{optimizer: sgd}", "optimizer", "`optimizer` needs `lr`"),
        ("{optimizer: {type: sgd, lrr: 1}}", "lrr", "did you mean `lr`?"),
        ("{layer: {lr: 1}}", "layer", "needs `type`"),
        ("{layer: {tpye: sgd, lr: 1}}", "tpye", "did you mean `type`?"),
        ("{scale: {a: -1}}", "-1", "`a` must be a number above 0"),
        ("{heads: 17}", "17", "less than or equal to 16"),
        ("{units: 3, heads: 2}", "heads", "must divide"),
        ("3", "3", "`node` must be a mapping"),
    ],
)
def test_one_mistake_is_one_located_error(text, marked_text, words):
    options, (error,) = read(text)
    assert options is None
    assert marked(error.span) == marked_text
    assert words in str(error)
    assert error.help


def test_all_errors_come_at_once():
    assert len(read("{unist: 1, bias: 2, optimizer: {lr: 0, betas: [1, 2]}}")[1]) == 5


class Plain(Options):
    """A plug-in may declare its options with Python's own types and pydantic's constraints."""

    units: int = Field(1, gt=0)
    heads: Count = Field(1, le=4)
    name: Annotated[Text, Field(pattern="^w")] = "w"
    rates: list[float] = Field(default_factory=list)
    file: Path | None = None
    anything: Any = None
    doubled: Count = 1

    @field_validator("doubled", mode="wrap")
    @classmethod
    def _double(cls, value, handler):
        return 2 * handler(value)


def test_plain_types_take_names_and_arithmetic():
    text = "{units: 2 * $width, name: $word, rates: [1 / 4], file: a, anything: {b: [$flag]}}"
    options, errors = read(text, Plain)
    assert not errors
    assert (options.units, options.name, options.rates) == (16, "wide", [0.25])
    assert (options.file, options.anything) == (FOLDER / "a", {"b": [False]})


def test_a_field_validator_gets_values():
    assert read("{doubled: $width}", Plain)[0].doubled == 16


def test_constraints_are_checked_at_their_values():
    _, errors = read("{units: -1, heads: 5, name: narrow, rates: [0, x]}", Plain)
    assert [marked(error.span) for error in errors] == ["-1", "5", "narrow", "x"]


def test_constraints_pass_a_size_that_only_the_data_could_give():
    options, errors = read("{units: $y.classes, heads: $y.classes}", Plain)
    assert not errors and options.units is options.heads is UNKNOWN


def test_raw_is_left_alone():
    assert read("{body: {a: $nowhere}}")[0].body.plain() == {"a": "$nowhere"}


def test_options_remember_their_spans():
    options, _ = read("{units: 12, load: [a, bb]}")
    assert marked(options.span("units")) == "12"
    assert marked(options.span("load", 1, "skip")) == marked(options.load[1].span()) == "bb"
    assert options.span("bias") == options.span()


FULL = """
  units: 2 * $width
  bias: $flag
  classes: [1e3, 08, $$5]
  from: (x - $width) * 2
  body: {a: $b}
  layer: {type: sgd, lr: 1e-5}
  load: a
"""


def test_a_dump_reads_back_equal():
    options, _ = read(FULL)
    plain = options.dump()
    assert plain["optimizer"]["type"] == "adam"
    assert plain["from"] == "(x - 8) * 2"
    assert "keep" not in plain
    assert check(Sample, Item.of(plain), Names(), Report()) == options
    elsewhere = parse_yaml(dump_yaml(plain), "saved.yaml", Path("/elsewhere"), Report())
    assert check(Sample, elsewhere, Names(), Report()) == options
    assert pickle.loads(pickle.dumps(options)) == options


def test_values_from_python_are_checked_but_not_substituted():
    assert Sample(classes=["$a"], input="x + 1").classes == ("$a",)
    with pytest.raises(NncliError, match="at least 1"):
        Sample(units=0)


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        (FULL, True),
        ("{optimizer: adam, keep: $word, units: null, load: [a, {source: b, skip: c}]}", True),
        ("{optimizer: {lr: 1}, batch: all, scale: $word}", True),
        ("{unist: 1}", False),
        ("{units: 0}", False),
        ("{keep: worst}", False),
        ("{optimizer: {type: sgd, lr: 1, betas: [0, 0]}}", False),
    ],
)
def test_the_json_schema_fits_what_recipes_write(text, is_valid):
    schema = Sample.model_json_schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    plain = parse_yaml(text, "r.yaml", FOLDER, Report()).plain()
    assert jsonschema.Draft202012Validator(schema).is_valid(plain) == is_valid
