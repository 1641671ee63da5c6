"""This module refuses an output file that would replace an input, or later be read as one."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from nncli.diagnostics import NncliError, Report
from nncli.recipe.overrides import NO_OVERRIDES, Overrides
from nncli.recipe.recipe import recipe_from_text
from nncli.recipe.tree import Item
from nncli.sources.files import expand, fixed_folder
from nncli.sources.formats.folder import is_image_file
from nncli.storage.experiment_folder import FOLDS
from nncli.storage.run_folder import RUN_FILES, TRIALS_FILE, folder_of, read_model

_INPUT_SUFFIXES = (".yaml", ".yml", ".py", ".safetensors")


def check_output(path: Path, run: Path, data: Path | None, overrides: Overrides) -> None:
    """Refuse `path` as the output of a command on `run` and `data`. Call it before any work."""
    folder = folder_of(run)
    own = [run, *(folder / name for name in (*RUN_FILES, TRIALS_FILE))]
    own += [file for name in RUN_FILES for file in folder.glob(f"{FOLDS}/*/{name}")]
    inputs = [(each, "a file of the run") for each in own]
    inputs += [(each, "a part of the recipe") for each in overrides.withs]
    inputs += [(data, "the data")] if data else []
    sources = list(_data_sources(run, overrides))
    for source, what in dict.fromkeys(inputs + sources):
        if _is_same(path, source) or any(_is_same(path, each) for each in _glob_files(source)):
            raise _refusal(f"the result would overwrite {what} in {path}")
        if not path.suffix and _would_hold(source, path):
            message = f"{path} is within {source}, so its pictures would be read as {what}"
            raise NncliError(message, help="name a folder elsewhere")
        if _would_match(path, source):
            message = f"{path} matches {source}, so the result would be read as {what}"
            raise NncliError(message, help="write it to another folder, or in another format")
    if not path.exists():
        return
    for source, what in sources:
        if source.name == path.name and not source.exists():  # the project has moved
            raise _refusal(f"{path} may be {what}, which is no longer at {source}")
    # The run does not record where its recipe, plug-ins and images were.
    if (real := path.resolve()).suffix.lower() in _INPUT_SUFFIXES or is_image_file(real):
        raise _refusal(f"the result would overwrite {real}")


def _refusal(message: str) -> NncliError:
    return NncliError(message, help="give another name")


def _data_sources(
    run: Path, overrides: Overrides, loaded_by: tuple[Path, ...] = ()
) -> Iterator[tuple[Path, str]]:
    """Yield the data paths of each stage and of each loaded run, as trained and as overridden."""
    owner = "a loaded run's" if loaded_by else "the run's"
    with suppress(NncliError):  # the command reports a broken run, on the one rank that reads it
        text, report = read_model(run)[1], Report()
        variants = [overrides] if overrides == NO_OVERRIDES else [NO_OVERRIDES, overrides]
        for changes in variants:
            recipe = recipe_from_text(text, str(run), Path(), report, changes)
            staged = [recipe.staged_data(x, report) for x in recipe.stage_items(report).values()]
            for data in filter(None, [recipe.data, *staged]):
                for split, source in data.sources().items():
                    for each in source.values() if isinstance(source, dict) else [source]:
                        if isinstance(each, Path):
                            yield each, f"{owner} `{split}` data"
            for item in (recipe.section("load") or Item({})).walk():
                given = item.get("source")
                if given and (loaded := Path(str(given.value))) not in loaded_by:
                    yield from _data_sources(loaded, NO_OVERRIDES, (*loaded_by, loaded))


def _is_same(path: Path, other: Path) -> bool:
    with suppress(OSError):
        return path.samefile(other)
    return _resolved(path) == _resolved(other)


def _resolved(path: Path) -> Path:
    with suppress(OSError, RuntimeError):  # a loop of links
        return path.resolve()
    return path.absolute()


def _glob_files(source: Path) -> list[Path]:
    with suppress(NncliError):
        return expand(source) if glob.has_magic(str(source)) else []
    return []


def _would_hold(source: Path, folder: Path) -> bool:
    """Tell whether `source` reads images at any depth, and so those of a new `folder` in it."""
    root = fixed_folder(source) if "**" in source.parts else source
    return root.is_dir() and _resolved(folder).is_relative_to(_resolved(root))


def _would_match(path: Path, source: Path) -> bool:
    """Tell whether `source` is a glob that would read `path`, once that exists."""
    if not glob.has_magic(str(source)) or source.exists():
        return False
    if any(map(is_image_file, _glob_files(source))):  # such a glob skips all other files
        return False
    folder = fixed_folder(source)
    pattern, real = source.relative_to(folder).parts, _resolved(folder)
    spellings = [(path.absolute(), folder.absolute()), (_resolved(path.parent) / path.name, real)]
    return any(
        each.is_relative_to(root) and _matches(each.relative_to(root).parts, pattern)
        for each, root in [*spellings, (_resolved(path), real)]
    )


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Match a path's parts against a pattern's as `glob` does, for a file that need not exist."""
    if not parts or not pattern:
        return not parts and set(pattern) <= {"**"}
    is_hidden = parts[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or (not is_hidden and _matches(parts[1:], pattern))
    return not is_hidden and fnmatch(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
