"""Layers from outside nncli: files that the user names, and installed packages' entry points."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from nncli.diagnostics import NncliError, Span

ENTRY_POINTS = "nncli.layers"
HOW_TO_LOAD = "a custom layer needs `--plugin FILE.py`, or its package installed"

_modules: dict[Path, str] = {}


def loaded_files() -> list[Path]:
    """What a worker process must hand to `load_files` before it builds a model."""
    return list(_modules)


def load_files(paths: Iterable[Path]) -> None:
    """Run each, so that its `@layer`s register. One that was run before is run afresh."""
    import_module("nncli.layers")  # built-in names are taken first
    for given in paths:
        path = given.resolve()
        if path.suffix != ".py" or not path.is_file():
            problem = "is no .py file" if path.exists() else "does not exist"
            raise NncliError(f"the plug-in {given} {problem}", help="name a Python file")
        module = ModuleType(_modules.get(path, f"nncli_plugin_{len(_modules)}"))
        module.__file__ = str(path)
        sys.modules[module.__name__] = module  # where pydantic looks up a class's annotations
        with blaming(f"the plug-in {given}", module.__name__):
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        _modules[path] = module.__name__


@cache
def load_installed() -> None:
    """Searching the packages is slow, so it waits until a type is unknown or all are listed."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINTS):
        with blaming(f"the installed plug-in `{entry.value}`", entry.module):
            entry.load()


@contextmanager
def blaming(what: str, module: str) -> Iterator[None]:
    """A plug-in's exception becomes an error at its line. nncli's own errors pass unchanged."""
    try:
        yield
    except NncliError:
        raise
    except Exception as error:
        cause = error.msg if isinstance(error, SyntaxError) else error
        message = f"{what} failed: {type(error).__name__}: {cause}"
        raise NncliError(message, _line_at_fault(error, module), help="mend its code") from error


def _line_at_fault(error: Exception, module: str) -> Span | None:
    if isinstance(error, SyntaxError) and error.filename and error.lineno and error.text:
        return Span(error.filename, error.lineno, error.offset or 1, 1, error.text.rstrip())
    frames = (
        each
        for each in traceback.walk_tb(error.__traceback__)
        if each[0].f_globals.get("__name__") == module
    )
    if not (found := traceback.StackSummary.extract(frames)):
        return None
    text = found[-1].line or ""
    return Span(found[-1].filename, found[-1].lineno or 1, 1, len(text), text)
