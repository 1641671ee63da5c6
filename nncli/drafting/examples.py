"""This module lists the shipped example recipes, and copies one with its data."""

from __future__ import annotations

import re
import shutil
from itertools import takewhile
from pathlib import Path

from nncli.diagnostics import NncliError, Report, suggest
from nncli.locations import shipped
from nncli.recipe.yaml_io.reading import parse_yaml

_CREDITS = Path("data/README.md")


def examples() -> dict[str, str]:
    """Return each example's name, with the first sentence of its opening comment."""
    paths = sorted(shipped("recipes").glob("*.yaml"), key=lambda path: path.stem)
    return {path.stem: _summary(path.read_text(encoding="utf-8")) for path in paths}


def copy_example(name: str, folder: Path) -> list[Path]:
    """Copy an example into `folder`, and return its files with the recipe first.

    If a file exists already with other contents, nothing is copied.
    """
    name, root = name.removesuffix(".yaml"), shipped("recipes")
    if name not in (known := examples()):
        advice = f"{suggest(name, known)} `nncli init --list` describes them all"
        raise NncliError(f"nncli ships no example `{name}`", help=advice)
    files = _with_its_files(Path(f"{name}.yaml"), root)
    if any(file.parent == _CREDITS.parent for file in files):
        files.append(_CREDITS)
    for file in files:
        if (folder / file).exists() and (folder / file).read_bytes() != (root / file).read_bytes():
            raise NncliError(
                f"{folder / file} exists already, and differs from the example's",
                help="give another folder with `--out`",
            )
    for file in files:
        if not (folder / file).exists():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / file, folder / file)
    return [folder / file for file in files]


def _summary(text: str) -> str:
    comment = takewhile(lambda line: line.startswith("#"), text.splitlines())
    return re.split(r"(?<=\.) ", " ".join(line.lstrip("# ") for line in comment))[0]


def _with_its_files(recipe: Path, root: Path) -> list[Path]:
    """Return the recipe and every shipped file that any text in it names, recursively."""
    tree = parse_yaml((root / recipe).read_text(encoding="utf-8"), recipe.name, root, Report())
    texts = {item.value for item in tree.walk() if isinstance(item.value, str)} if tree else set()
    files = [recipe]
    for file in sorted(path.relative_to(root) for path in root.rglob("*") if path.is_file()):
        if file.as_posix() in texts:
            files += _with_its_files(file, root) if file.suffix == ".yaml" else [file]
    return list(dict.fromkeys(files))
