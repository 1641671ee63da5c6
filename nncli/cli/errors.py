"""This module formats diagnostics: as text for people, as JSON, and as GitHub annotations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len
from rich.text import Text

from nncli.cli.terminal import err, plain
from nncli.diagnostics import Diagnostic, NncliError, Span, printable

_SCREEN = 40  # lines
_EXCERPT = 110  # characters of a long line
_COLOURS = {"error": "bold red", "warning": "bold yellow"}


def diagnostics_of(error: NncliError | OSError | MemoryError) -> list[Diagnostic]:
    """Return the diagnostics of an error that the user can fix."""
    if isinstance(error, NncliError):
        return error.diagnostics
    if isinstance(error, MemoryError):
        advice = (
            "use a smaller model, a smaller `train.batch`, or more `parallel.shards` than workers"
        )
        return [Diagnostic(f"out of memory. {error}".strip(), help=advice)]
    return [Diagnostic(f"{error.filename}: {error.strerror}" if error.filename else str(error))]


def in_order(diagnostics: Sequence[Diagnostic]) -> list[Diagnostic]:
    """Sort errors before warnings, and each kind by file and position."""
    return sorted(diagnostics, key=lambda each: (each.severity == "warning", _sort_key(each.span)))


def show(diagnostics: Sequence[Diagnostic]) -> None:
    """Print diagnostics to stderr, in the fullest form that fits a screen."""
    ordered = in_order(diagnostics)
    for form in (_in_full, _in_brief, _in_one_line):
        lines = [line for each in ordered for line in form(each)]
        if len(lines) <= _SCREEN:
            break
    else:
        more = f"... and {len(lines) - _SCREEN + 1} more; `nncli validate --format json` lists all"
        lines[_SCREEN - 1 :] = [plain(more)]
    for line in lines:
        err.print(line, soft_wrap=True)


def _sort_key(span: Span | None) -> tuple[str, int, int]:
    return (span.file, span.line, span.column) if span else ("", 0, 0)


def _headline(diagnostic: Diagnostic) -> Text:
    severity = plain(f"{diagnostic.severity}: ", _COLOURS[diagnostic.severity])
    return Text.assemble(severity, plain(diagnostic.message, "bold"))


def _help(diagnostic: Diagnostic) -> list[Text]:
    if not diagnostic.help:
        return []
    return [Text.assemble(("help: ", "bold cyan"), plain(diagnostic.help))]


def _excerpt(span: Span, mark: str, style: str, label: str = "") -> list[Text]:
    """Return the source line of `span`, and a line that underlines the span with `mark`."""
    start = max(0, span.column - 1 - _EXCERPT // 2) if len(span.text) > _EXCERPT else 0
    line = span.text[start : start + _EXCERPT]
    before, rest = line[: span.column - 1 - start], line[span.column - 1 - start :]
    indent, width = (cell_len(plain(part).plain) for part in (before, rest[: span.length]))
    underline = f"{' ' * indent}{mark * max(1, width)} {label}".rstrip()
    return [
        Text.assemble((f"{span.line:>4} | ", "blue"), plain(line)),
        Text.assemble(("     | ", "blue"), plain(underline, style)),
    ]


def _in_full(diagnostic: Diagnostic) -> list[Text]:
    lines = [_headline(diagnostic)]
    if span := diagnostic.span:
        lines.append(plain(f"    --> {span.location}"))
        lines += _excerpt(span, "^", _COLOURS[diagnostic.severity])
    for note in diagnostic.notes:
        lines.append(plain(f"    ::: {note.span.location}"))
        lines += _excerpt(note.span, "-", "blue", note.label)
    return [*lines, *_help(diagnostic), Text()]


def _in_brief(diagnostic: Diagnostic) -> list[Text]:
    span = diagnostic.span
    return [*_in_one_line(diagnostic), *(_excerpt(span, "^", "")[:1] if span else [])]


def _in_one_line(diagnostic: Diagnostic) -> list[Text]:
    location = [plain(f"{diagnostic.span.location}:")] if diagnostic.span else []
    advice = [Text.assemble("(", each, ")") for each in _help(diagnostic)]
    return [Text(" ").join([*location, _headline(diagnostic), *advice])]


def as_record(diagnostic: Diagnostic, recipe: str) -> dict[str, Any]:
    """Return a diagnostic as JSON data. One without a span is put at the start of `recipe`."""
    file, line, column = _sort_key(diagnostic.span) if diagnostic.span else (recipe, 1, 1)
    advice = f"; {diagnostic.help}" if diagnostic.help else ""
    return {
        "file": file,
        "line": line,
        "column": column,
        "severity": diagnostic.severity,
        "message": diagnostic.message + advice,
        "help": diagnostic.help,
    }


def as_annotation(record: dict[str, Any]) -> str:
    """Format the result of `as_record` as a GitHub Actions workflow command."""

    def escaped(text: str, special: str) -> str:
        return printable("".join(f"%{ord(c):02X}" if c in special else c for c in text))

    file, message = escaped(record["file"], "%\r\n:,"), escaped(record["message"], "%\r\n")
    location = f"file={file},line={record['line']},col={record['column']}"
    return f"::{record['severity']} {location}::{message}"
