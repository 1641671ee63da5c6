"""Diagnostics as text for people, as JSON, and as GitHub's annotations."""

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
    if isinstance(error, NncliError):
        return error.diagnostics
    if isinstance(error, MemoryError):
        advice = (
            "use a smaller model, a smaller `train.batch`, or more `parallel.shards` than workers"
        )
        return [Diagnostic(f"out of memory. {error}".strip(), help=advice)]
    return [Diagnostic(f"{error.filename}: {error.strerror}" if error.filename else str(error))]


def in_order(diagnostics: Sequence[Diagnostic]) -> list[Diagnostic]:
    return sorted(diagnostics, key=lambda each: (each.severity == "warning", _place(each.span)))


def show(diagnostics: Sequence[Diagnostic]) -> None:
    """In the fullest form that fits a screen."""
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


def _place(span: Span | None) -> tuple[str, int, int]:
    return (span.file, span.line, span.column) if span else ("", 0, 0)


def _where(span: Span) -> str:
    return f"{span.file}:{span.line}:{span.column}"


def _headline(diagnostic: Diagnostic) -> Text:
    severity = plain(f"{diagnostic.severity}: ", _COLOURS[diagnostic.severity])
    return Text.assemble(severity, plain(diagnostic.message, "bold"))


def _help(diagnostic: Diagnostic) -> list[Text]:
    return (
        [Text.assemble(("help: ", "bold cyan"), plain(diagnostic.help))] if diagnostic.help else []
    )


def _excerpt(span: Span, mark: str, style: str, label: str = "") -> list[Text]:
    start = max(0, span.column - 1 - _EXCERPT // 2) if len(span.text) > _EXCERPT else 0
    line = span.text[start : start + _EXCERPT]
    before, rest = line[: span.column - 1 - start], line[span.column - 1 - start :]
    indent, width = (cell_len(plain(part).plain) for part in (before, rest[: span.length]))
    return [
        Text.assemble((f"{span.line:>4} | ", "blue"), plain(line)),
        Text.assemble(
            ("     | ", "blue"),
            plain(f"{' ' * indent}{mark * max(1, width)} {label}".rstrip(), style),
        ),
    ]


def _in_full(diagnostic: Diagnostic) -> list[Text]:
    lines = [_headline(diagnostic)]
    if span := diagnostic.span:
        lines += [
            plain(f"    --> {_where(span)}"),
            *_excerpt(span, "^", _COLOURS[diagnostic.severity]),
        ]
    for note in diagnostic.notes:
        lines += [
            plain(f"    ::: {_where(note.span)}"),
            *_excerpt(note.span, "-", "blue", note.label),
        ]
    return [*lines, *_help(diagnostic), Text()]


def _in_brief(diagnostic: Diagnostic) -> list[Text]:
    span = diagnostic.span
    return [*_in_one_line(diagnostic), *(_excerpt(span, "^", "")[:1] if span else [])]


def _in_one_line(diagnostic: Diagnostic) -> list[Text]:
    place = [plain(f"{_where(diagnostic.span)}:")] if diagnostic.span else []
    advice = [Text.assemble("(", each, ")") for each in _help(diagnostic)]
    return [Text(" ").join([*place, _headline(diagnostic), *advice])]


def as_record(diagnostic: Diagnostic, recipe: str) -> dict[str, Any]:
    """A fault with no place of its own is put at the start of the recipe."""
    file, line, column = _place(diagnostic.span) if diagnostic.span else (recipe, 1, 1)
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
    def escaped(text: str, special: str) -> str:
        return printable("".join(f"%{ord(c):02X}" if c in special else c for c in text))

    file, message = escaped(record["file"], "%\r\n:,"), escaped(record["message"], "%\r\n")
    place = f"file={file},line={record['line']},col={record['column']}"
    return f"::{record['severity']} {place}::{message}"
