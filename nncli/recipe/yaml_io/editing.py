"""This module changes the values in a YAML text, and keeps the comments of what stays the same."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from textwrap import indent
from typing import Any

from nncli.diagnostics import Report
from nncli.recipe.tree import Item
from nncli.recipe.yaml_io.reading import parse_yaml
from nncli.recipe.yaml_io.writing import dump_yaml


def edited_yaml(text: str, values: Mapping[str, Any]) -> str:
    """Return `text`, a mapping in block style, changed so that it reads as the plain `values`."""
    tree = parse_yaml(text, "", Path(), Report())
    assert tree
    lines = [f"{line}\n" for line in text.split("\n")[:-1]]
    return "".join(_entries(lines, range(len(lines)), tree, values))


def _entries(
    lines: Sequence[str], within: range, old: Item, new: Mapping[str, Any]
) -> Iterator[str]:
    """Yield a mapping's lines. The old ones are `within`, and a comment goes with what follows."""
    firsts = {key: item.name_span.line - 1 for key, item in old.value.items()}
    starts = dict(firsts)
    for key in starts:
        while starts[key] > within.start and lines[starts[key] - 1].lstrip().startswith("#"):
            starts[key] -= 1
    stops = dict(zip(starts, [*starts.values(), within.stop][1:], strict=True))
    margin = " " * (next(iter(old.value.values())).name_span.column - 1)
    for key, value in new.items():
        item, written = old.get(key), dump_yaml({key: value})
        if item is None:
            yield indent(written, margin)
        elif dump_yaml({key: item.plain()}) == written:  # unlike `==`, this minds the order
            yield from lines[starts[key] : stops[key]]
        elif _is_block_mapping(item) and isinstance(value, dict) and value:
            yield from lines[starts[key] : firsts[key] + 1]
            yield from _entries(lines, range(firsts[key] + 1, stops[key]), item, value)
        else:
            yield from lines[starts[key] : firsts[key]]
            yield indent(written, margin)


def _is_block_mapping(item: Item) -> bool:
    return isinstance(item.value, dict) and item.span == item.key_span
