"""This module writes plain data as YAML text that reads back the same."""

from __future__ import annotations

import re
from typing import Any

import yaml

from nncli.recipe.tree import VerbatimNumber
from nncli.recipe.yaml_io.reading import MAX_CHARACTERS, SCALARS


class _Dumper(yaml.SafeDumper):
    """This dumper quotes text that YAML 1.1 or 1.2 would misread, and writes no aliases."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def represent_data(self, data: Any) -> Any:
        if isinstance(data, VerbatimNumber):
            tag = self.resolve(yaml.ScalarNode, data.spelling, (True, False))  # type: ignore[no-untyped-call]
            return self.represent_scalar(tag, data.spelling)
        if isinstance(data, str) and re.search("[\n\x85\u2028\u2029]", data):
            return self.represent_scalar("tag:yaml.org,2002:str", data, style='"')
        if isinstance(data, str) and data.count("(") > data.count(")"):  # or it reads as cut short
            return self.represent_scalar("tag:yaml.org,2002:str", data, style="'")
        return super().represent_data(list(data) if isinstance(data, tuple) else data)


for _tag, _pattern, _ in SCALARS:
    _Dumper.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(_pattern), None)


def dump_yaml(data: Any) -> str:
    """Return plain data as YAML, in order. A short collection of scalars takes one line."""
    dumper = _Dumper(None, sort_keys=False)  # type: ignore[arg-type]
    root = dumper.represent_data(data)
    _choose_styles(root, depth=0)
    text: str = yaml.serialize(root, Dumper=_Dumper, allow_unicode=True, width=100)
    return text


def flow_yaml(scalar: Any) -> str:
    """Return a scalar on one line, quoted as it must be inside `{...}` or `[...]`."""
    text: str = yaml.dump(
        [scalar], Dumper=_Dumper, default_flow_style=True, allow_unicode=True, width=MAX_CHARACTERS
    )
    return text[1:-2]


def _choose_styles(node: Any, depth: int) -> None:
    """Mark the collections under `node` that are to be written in brackets."""
    if isinstance(node, yaml.ScalarNode):
        return
    is_mapping = isinstance(node, yaml.MappingNode)
    children = [each for pair in node.value for each in pair] if is_mapping else node.value
    for child in children:
        _choose_styles(child, depth + 1)
    is_flat = all(isinstance(child, yaml.ScalarNode) for child in children)
    node.flow_style = is_flat and (
        not is_mapping or (depth > 1 and sum(len(child.value) + 2 for child in children) < 80)
    )
