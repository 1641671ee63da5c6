"""Conventions of the source that no linter checks."""

import ast
import re
from collections import Counter
from pathlib import Path

import nncli


def test_a_class_name_has_one_meaning():
    names = Counter(
        node.name.lstrip("_")
        for file in Path(nncli.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_the_files_that_the_architecture_names_exist():
    root = Path(__file__).parents[1]
    paths = re.findall(r"`([\w/]+(?:/|\.py))`", (root / "docs/architecture.md").read_text("utf-8"))
    folders = (root, root / "nncli", root / "tests/storage")
    assert len(paths) > 30
    assert [path for path in paths if not any((x / path).exists() for x in folders)] == []
