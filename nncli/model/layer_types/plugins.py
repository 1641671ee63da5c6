"""This module loads plug-in layers from the user's files and from packages' entry points."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType

from nncli.diagnostics import NncliError, Span

ENTRY_POINTS = "nncli.layers"
HOW_TO_LOAD = "a custom layer needs `--plugin FILE.py`, or its package installed"

_modules: dict[Path, str] = {}


def loaded_files() -> list[Path]:
    """Return the plug-in files that have been run, so that workers can run them too."""
    return list(_modules)


def load_files(paths: Iterable[Path]) -> None:
    """Run each file, so that its `@layer` classes register. A file may be run again."""
    for given in paths:
        path = given.resolve()
        if path.suffix != ".py" or not path.is_file():
            problem = "is not a .py file" if path.exists() else "does not exist"
            raise NncliError(f"the plug-in {given} {problem}", help="name a Python file")
        module = ModuleType(_modules.get(path, f"nncli_plugin_{len(_modules)}"))
        module.__file__ = str(path)
        sys.modules[module.__name__] = module  # where pydantic looks up a class's annotations
        with reporting_exceptions(f"the plug-in {given}", module.__name__):
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        _modules[path] = module.__name__


@cache
def load_installed() -> None:
    """Import the installed plug-ins. This is slow, so callers wait until they need one."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINTS):
        with reporting_exceptions(f"the installed plug-in `{entry.value}`", entry.module):
            entry.load()


@contextmanager
def reporting_exceptions(what: str, module: str) -> Iterator[None]:
    """Turn an exception in a plug-in's `module` into an error that shows its line."""
    try:
        yield
    except NncliError:
        raise
    except Exception as error:
        cause = error.msg if isinstance(error, SyntaxError) else error
        message = f"{what} failed: {type(error).__name__}: {cause}"
        raise NncliError(message, _failing_line(error, module), help="fix its code") from error


def _failing_line(error: Exception, module: str) -> Span | None:
    """Return the last line of `module` in the exception's traceback."""
    if isinstance(error, SyntaxError) and error.filename and error.lineno and error.text:
        return Span(error.filename, error.lineno, error.offset or 1, 1, error.text.rstrip())
    frames = traceback.walk_tb(error.__traceback__)
    own = ((frame, line) for frame, line in frames if frame.f_globals.get("__name__") == module)
    if not (found := traceback.StackSummary.extract(own)):
        return None
    text = found[-1].line or ""
    return Span(found[-1].filename, found[-1].lineno or 1, 1, len(text), text)
