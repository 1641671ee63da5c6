"""This module finds the rows files that a resolved recipe names, and rewrites their paths.

A run keeps these files in its folder. Its saved recipes name them by relative paths, so that the
folder can move. In memory the paths are absolute, like all others.
"""

import os
from collections.abc import Callable, Iterator
from itertools import takewhile
from pathlib import Path

import yaml

from nncli.recipe.yaml_io.writing import flow_yaml
from nncli.sources.files import ROWS_FOLDER, ROWS_NAME, is_rows_file


def rows_files(recipe: str) -> list[Path]:
    return [path for path, _ in _mentions(recipe)]


def with_relative_rows(recipe: str, folder: Path, run: Path) -> str:
    """Name the rows files that the folder `run` keeps by their paths from `folder`."""

    def relative(path: Path) -> Path:
        kept = run / ROWS_FOLDER / path.name
        return Path(os.path.relpath(kept, folder)) if kept.exists() else path

    return _rewritten(recipe, relative)


def with_absolute_rows(recipe: str, folder: Path) -> str:
    """Undo `with_relative_rows`, for a recipe that was read from `folder`."""
    return _rewritten(recipe, folder.absolute().joinpath)


def _rewritten(recipe: str, change: Callable[[Path], Path]) -> str:
    for path, place in reversed([*_mentions(recipe)]):
        text = flow_yaml(change(path).as_posix().replace("$", "$$"))
        recipe = recipe[: place.start] + text + recipe[place.stop :]
    return recipe


def _mentions(recipe: str) -> Iterator[tuple[Path, slice]]:
    """Yield each rows file, with the place of its path in the text."""
    last = max((found.start() for found in ROWS_NAME.finditer(recipe)), default=-1)
    tokens = yaml.scan(recipe) if last >= 0 else ()  # it is slow
    for token in takewhile(lambda x: x.start_mark.index <= last, tokens):
        text = token.value if isinstance(token, yaml.ScalarToken) else ""
        if is_rows_file(path := Path(text.replace("$$", "$"))):
            yield path, slice(token.start_mark.index, token.end_mark.index)
