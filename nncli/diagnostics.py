"""This module holds errors and warnings as data: a message, a span and help. It prints nothing."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# Errors name an extra's packages, since `.[extra]` needs a checkout, and `nncli[extra]` could
# fetch another project of that name. A test compares this with pyproject.toml.
_EXTRAS = {
    "fast": ["llvmlite>=0.45"],
    "hub": ["huggingface_hub>=0.26", "jinja2>=3.1.6", "tokenizers>=0.21"],
    "images": ["pillow>=11.3"],
    "mlflow": ["mlflow-skinny>=3"],
    "mpi": ["mpi4py>=4.1"],
    "onnx": ["onnx>=1.17"],
    "search": ["optuna>=4"],
    "serve": ["httptools>=0.6.3", "starlette>=0.46", "uvicorn>=0.34"],
    "sklearn": ["scikit-learn>=1.6"],
    "tensorboard": ["tensorboardX>=2.6.4"],
    "xla": ["jax>=0.10.2"],
}


@dataclass(frozen=True)
class Span:
    """A `Span` is a range of characters in one line of a recipe or of a command-line argument."""

    file: str
    line: int  # from 1, or 0 in a Python dict, where `text` is the path of keys
    column: int  # from 1
    length: int
    text: str  # the whole line

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.text


@dataclass(frozen=True)
class Note:
    """A `Note` is a second location that explains a diagnostic."""

    span: Span
    label: str


@dataclass(frozen=True)
class Diagnostic:
    """A `Diagnostic` is one error or warning. `help` says how to fix it."""

    message: str
    span: Span | None = None
    help: str | None = None
    notes: tuple[Note, ...] = ()
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        location = f"{self.span.location}: " if self.span else ""
        return location + self.message + (f" ({self.help})" if self.help else "")


class NncliError(Exception):
    """The user's input is wrong. The error carries every diagnostic found, to show at once."""

    def __init__(
        self,
        message: str,
        span: Span | None = None,
        *,
        help: str | None = None,
        notes: Iterable[Note] = (),
    ) -> None:
        super().__init__(message)
        self.diagnostics = [Diagnostic(message, span, help, tuple(notes))]

    @classmethod
    def of(cls, diagnostics: Iterable[Diagnostic]) -> NncliError:
        """Return one error that carries all of `diagnostics`."""
        error = cls("")
        error.diagnostics = list(diagnostics)
        return error

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class AlreadyReported(NncliError):
    """This error stops work that depends on something whose error is reported already."""

    def __init__(self) -> None:
        super().__init__("")
        self.diagnostics = []


@dataclass
class Report:
    """A `Report` collects diagnostics without repeats, so that checking goes on past an error."""

    diagnostics: list[Diagnostic] = field(default_factory=list)
    _seen: set[Diagnostic] = field(default_factory=set, init=False)

    @property
    def errors(self) -> list[Diagnostic]:
        return [each for each in self.diagnostics if each.severity == "error"]

    def add(self, diagnostic: Diagnostic) -> None:
        if diagnostic not in self._seen:
            self._seen.add(diagnostic)
            self.diagnostics.append(diagnostic)

    def error(self, message: str, span: Span | None = None, *, help: str | None = None) -> None:
        self.add(Diagnostic(message, span, help))

    def warn(self, message: str, span: Span | None = None, *, help: str | None = None) -> None:
        self.add(Diagnostic(message, span, help, severity="warning"))

    @contextmanager
    def catching(self, span: Span | None = None) -> Iterator[None]:
        """Record the NncliError that the block raises, and go on. Its default span is `span`."""
        try:
            yield
        except NncliError as error:
            for diagnostic in error.diagnostics:
                self.add(replace(diagnostic, span=diagnostic.span or span))

    def raise_errors(self) -> None:
        """Raise all the diagnostics as one NncliError, if any of them is an error."""
        if self.errors:
            raise NncliError.of(self.diagnostics)

    def flush(self, callback: Callable[[Diagnostic], object]) -> None:
        """Raise the errors or, if there are none, pass each warning to `callback`."""
        self.raise_errors()
        for warning in self.diagnostics:
            callback(warning)


def nearest_choice(name: str, choices: Iterable[str]) -> str | None:
    """Return the choice of which `name` is most likely a misspelling, if there is one."""
    folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(name.casefold(), folded, n=1)
    return folded[matches[0]] if matches else None


def did_you_mean(name: str, choices: Iterable[str]) -> str | None:
    """Return help that offers the nearest choice, or None if none is near."""
    nearest = nearest_choice(name, choices)
    return None if nearest is None else f"did you mean `{nearest}`?"


def suggest(name: str, choices: Iterable[str]) -> str:
    """Return help for an unknown name: the nearest choice, or else the first few choices."""
    known = list(choices)
    if advice := did_you_mean(name, known):
        return advice
    if not known:
        return "remove it: there is nothing to choose from here"
    listed = ", ".join(f"`{choice}`" for choice in known[:12])
    return f"choose from {listed}" + (", ..." if len(known) > 12 else "")


def printable(text: str) -> str:
    """Escape the characters that could control a terminal, break a line or reorder it."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def missing_extra(feature: str, extra: str, span: Span | None = None) -> NncliError:
    """Return the error for a feature whose optional dependency is not installed."""
    return NncliError(
        f"{feature} needs the `{extra}` extra, which is not installed",
        span,
        help="run: pip install " + " ".join(f'"{each}"' for each in _EXTRAS[extra]),
    )
