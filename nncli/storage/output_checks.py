"""Refusing an output file that would replace an input, or be read as one."""

from __future__ import annotations

import glob
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from nncli.diagnostics import NncliError, Report
from nncli.recipe.recipe import recipe_from_text
from nncli.recipe.stages import stage_items, staged_data
from nncli.sources.files import expand, fixed_folder
from nncli.sources.formats.folder import is_image_file
from nncli.storage.model_file import MODEL_FILE
from nncli.storage.own_files import RUN_FILES
from nncli.storage.run_folder import read_model

_INPUT_SUFFIXES = (".yaml", ".yml", ".py", ".safetensors")


def check_output(
    path: Path, run: Path, data: Path | None, sets: Sequence[str], withs: Sequence[Path]
) -> None:
    """A command on `run` and `data` calls this before it does any work."""
    folder = run.parent if run.name == MODEL_FILE else run
    inputs = [(each, "a file of the run") for each in (run, *(folder / x for x in RUN_FILES))]
    inputs += [(each, "a part of the recipe") for each in withs]
    inputs += [(data, "the data")] if data else []
    sources = list(_sources(run, sets, withs))
    for source, what in dict.fromkeys(inputs + sources):
        if _is_same(path, source) or any(_is_same(path, each) for each in _files(source)):
            raise _refusal(f"the result would overwrite {what} in {path}")
        if _would_match(path, source):
            message = f"{path} matches {source}, so the result would be read as {what}"
            raise NncliError(message, help="write it to another folder, or in another format")
    if not path.exists():
        return
    for source, what in sources:
        if source.name == path.name and not source.exists():  # the project has moved
            raise _refusal(f"{path} may be {what}, which is no longer at {source}")
    # The run does not record where its recipe, plug-ins and each of its pictures were.
    if (real := path.resolve()).suffix.lower() in _INPUT_SUFFIXES or is_image_file(real):
        raise _refusal(f"the result would overwrite {real}")


def _refusal(message: str) -> NncliError:
    return NncliError(message, help="give another name")


def _sources(run: Path, sets: Sequence[str], withs: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    """These are the sources of every stage, as in training and as the overrides change them."""
    with suppress(NncliError):  # the command reports a faulty run, on the one rank that reads it
        text, report = read_model(run)[1], Report()
        for own_sets, own_withs in dict.fromkeys([((), ()), (tuple(sets), tuple(withs))]):
            recipe = recipe_from_text(
                text, str(run), Path(), report, sets=own_sets, withs=own_withs
            )
            stages = stage_items(recipe, report).values()
            for data in filter(
                None, [recipe.data, *(staged_data(recipe, x, report) for x in stages)]
            ):
                for split, source in data.sources().items():
                    for each in source.values() if isinstance(source, dict) else [source]:
                        if isinstance(each, Path):
                            yield each, f"the run's `{split}` data"


def _is_same(path: Path, other: Path) -> bool:
    with suppress(OSError):
        return path.samefile(other)
    return _real(path) == _real(other)


def _real(path: Path) -> Path:
    with suppress(OSError, RuntimeError):  # a loop of links
        return path.resolve()
    return path.absolute()


def _files(source: Path) -> list[Path]:
    with suppress(NncliError):
        return expand(source) if glob.has_magic(str(source)) else []
    return []


def _would_match(path: Path, source: Path) -> bool:
    """A glob of pictures skips other files, so a result may lie among them."""
    if (
        not glob.has_magic(str(source))
        or source.exists()
        or any(map(is_image_file, _files(source)))
    ):
        return False
    folder = fixed_folder(source)
    pattern, real = source.relative_to(folder).parts, _real(folder)
    places = [(path.absolute(), folder.absolute()), (_real(path.parent) / path.name, real)]
    return any(
        each.is_relative_to(root) and _matches(each.relative_to(root).parts, pattern)
        for each, root in [*places, (_real(path), real)]
    )


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """This is `glob`'s rule, for a file that need not exist."""
    if not parts or not pattern:
        return not parts and set(pattern) <= {"**"}
    is_hidden = parts[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or (not is_hidden and _matches(parts[1:], pattern))
    return not is_hidden and fnmatch(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
