"""These tests cover the substitution of `$` names."""

from pathlib import Path

import pytest

from nncli.diagnostics import Report
from nncli.recipe.options import Count, Expr, Int, Text, check
from nncli.recipe.substitution import FAILED, Names, resolve_plain
from nncli.recipe.tree import Item
from nncli.recipe.yaml_io.reading import parse_yaml
from nncli.recipe.yaml_io.writing import dump_yaml
from nncli.unknown import UNKNOWN


def tree(text):
    return parse_yaml(text, "r.yaml", Path(), Report())


def scope(text):
    return Names().with_values(tree(text).value)


def read(annotation, value, names):
    report = Report()
    found = check(annotation, Item.of(value), names, report)
    return report.errors[0].message if report.errors else found


def test_splicing():
    names = scope("{dir: a/b, name: iris, n: 010, both: $dir/$name}")
    assert read(Text, "$both.csv", names) == "a/b/iris.csv"
    assert read(Text, "${name}_$n $$name ($)", names) == "iris_010 $name ($)"


def test_a_lone_name_keeps_its_type():
    names = scope("{w: 3, sizes: [$w, 2 * $w], all: {a: $sizes}}")
    assert read(dict[str, tuple[Int, ...]], "$all", names) == {"a": (3, 6)}
    assert "can't be part of a text" in read(Text, "x$sizes", names)


def test_vars_see_later_facts_but_not_arguments():
    names = scope("{width: 2, wide: $width * $y.classes}").with_values({"y.classes": 5})
    assert read(Int, "$wide + $width", names.with_values({"width": 100})) == 110


def test_an_argument_means_what_it_meant_to_the_caller():
    caller = scope("{width: 2}").with_values({"depth": 3})
    arguments = {
        "width": Item("10 * $width"),
        "depth": Item(7),
        "given": caller.bind(Item.of(["$width", "$depth"])),
    }
    block = scope("{width: 2}").with_values(arguments)
    assert read(tuple[Int, ...], "$given", block) == (2, 3)
    assert read(Int, "$width", block) == 20


def test_unknown_passes_and_failed_is_silent():
    names = Names().with_values({"x.size": UNKNOWN, "y.classes": FAILED})
    assert read(Count, "0.5 * sqrt($x.size) - 9", names) is UNKNOWN
    report = Report()
    assert check(dict[str, Count], Item.of({"a": "2 * $y.classes"}), names, report) is None
    assert not report.diagnostics


def test_cycles_are_errors():
    assert "$a -> $b -> $a" in read(Int, "$a", scope("{a: $b + 1, b: $a}"))
    assert "by itself" in read(Expr, "$a", scope("{a: [$a]}"))


@pytest.mark.slow
def test_runaway_growth_is_an_error():
    doubling = scope("v0: ''\n" + "".join(f"v{n + 1}: $v{n}$v{n}$v{n}\n" for n in range(30)))
    assert "too far" in read(Text, "$v30", doubling)


VARS = "{a: -1, sum: 1 + $width, width: 4, shape: [2, $a], dir: my-data, cost: $$5, n: $y.classes}"


@pytest.mark.parametrize(
    ("annotation", "text"),
    [
        (Int, "$a ** 2"),
        (Int, "3 * $sum"),
        (Int, "8/$sum*5"),
        (Int, "$n * $a"),
        (Expr, "reshape(x, $shape) - $a"),
        (Text, "$dir/train.csv"),
        (Text, "${dir}_$width"),
        (Text, "${n}th $cost $$width"),
    ],
)
def test_resolving_keeps_the_meaning(annotation, text):
    facts = Names().with_values({"y.classes": 3})
    names = facts.with_values(tree(VARS).value)
    report = Report()
    expected = check(annotation, Item(text), names, report)
    assert not report.errors
    assert read(annotation, resolve_plain(Item(text), names, ()), facts) == expected


def test_resolving_leaves_arguments_facts_and_spellings():
    item = tree("[$width * $sum, $x.size, 010, 1.50, '08']")
    plain = resolve_plain(item, scope(VARS), keep=["width"])
    assert plain == ["$width * (1 + 4)", "$x.size", 10, 1.5, "08"]
    assert dump_yaml(plain) == "[$width * (1 + 4), $x.size, 010, 1.50, '08']\n"
