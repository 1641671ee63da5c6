"""This module converts PyYAML's positions to spans, and its errors to plain messages."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import yaml

from nncli.diagnostics import Diagnostic, NncliError, Note, Report, Span

_LINE_BREAK = re.compile("\r\n|[\n\r\x85\u2028\u2029]")


class YamlErrors:
    """`YamlErrors` locates and explains the errors in one YAML text."""

    def __init__(self, text: str, file: str, report: Report, prefix: str) -> None:
        self.text, self.file, self.report = text, file, report
        self.indent = len(prefix)
        self.lines = _LINE_BREAK.split(prefix + text)
        self.misread: set[int] = set()  # lines where YAML read a typing error as something else

    def span(self, line: int, column: int, length: int | None) -> Span:
        """Return a span from PyYAML's numbers, which start at 0. None is the rest of the line."""
        text = self.lines[line]
        column += self.indent if line == 0 else 0
        length = len(text.rstrip()) - column if length is None else length
        return Span(self.file, line + 1, column + 1, max(min(length, len(text) - column), 0), text)

    def between(self, start: Any, end: Any) -> Span:
        """Return the span between two of PyYAML's marks, up to the end of the first line."""
        length = end.column - start.column if end.line == start.line else None
        return self.span(start.line, start.column, length)

    def forbidden_character(self, position: int) -> NncliError:
        before = _LINE_BREAK.split(self.text[:position])
        return NncliError(
            f"YAML doesn't allow the character U+{ord(self.text[position]):04X}",
            self.span(len(before) - 1, len(before[-1]), 1),
            help="remove it, and check that the file is saved as UTF-8",
        )

    def check_quoting(self, event: Any, is_key: bool) -> None:
        """Report typing errors in `{...}` and `[...]` that are valid YAML with another meaning."""
        text, start = event.value, event.start_mark
        span = self.between(start, event.end_mark)
        after = self.text[event.end_mark.index : event.end_mark.index + 200].lstrip()
        if text.count("(") > text.count(")") and after[:1] == "," and ")" in after:
            error = self.missed_quote(span, "a comma").diagnostics[0]
        elif is_key and after[:1] in ",}" and re.match(r"\w+:\S", text):
            advice = f"write `{text.replace(':', ': ', 1)}`"
            error = Diagnostic("YAML needs a space after the colon", span, advice)
        else:
            return
        if span.line not in self.misread:
            self.report.add(error)
        self.misread.add(span.line)

    def missed_quote(self, start: Span, cause: str) -> NncliError:
        """Return the error for a value at `start` that `cause` cut short inside brackets."""
        rest, depth = start.text[start.column - 1 :], 0
        for index, character in enumerate(rest):
            depth += (character in "([{") - (character in ")]}")
            if depth < 0 or (depth == 0 and character == ","):
                rest = rest[:index]
                break
        rest = rest.rstrip()
        return NncliError(
            f"inside `{{...}}` or `[...]`, a value that holds {cause} needs quotes",
            replace(start, length=len(rest)),
            help=f'quote it: "{rest}"',
        )

    def syntax_error(self, error: yaml.MarkedYAMLError) -> NncliError:
        """Return an error that names the likeliest cause of one of PyYAML's."""
        problem, context = error.problem or "", error.context or ""
        mark = error.problem_mark or error.context_mark
        opened = error.context_mark or mark
        assert mark and opened
        span = self.span(mark.line, mark.column, 1)
        before, character = span.text[: span.column - 1], span.text[span.column - 1 : span.column]
        opened_here = len(re.findall(r"[\[{]", before)) - len(re.findall(r"[]}]", before))
        in_brackets = opened_here > 0 or "flow" in context

        if character == "\t":
            return NncliError("YAML doesn't allow a tab here", span, help="use spaces")
        if span.text.startswith("```"):
            fence = self.span(mark.line, 0, 3)
            return NncliError("this is a Markdown code fence", fence, help="remove both fences")
        for line in (mark.line, opened.line, max(mark.line - 1, 0)):
            if found := re.match(r" *(?:-|[\w.]+:)?\xa0", self.span(line, 0, 1).text):
                return NncliError(
                    "this is a no-break space, which YAML reads as text",
                    self.span(line, found.end() - 1, 1),
                    help="type a plain space in its place",
                )
        if "quoted scalar" in context:
            if "escape" in problem:
                advice = "use single quotes, in which a backslash is only a backslash"
                return NncliError("this backslash starts no YAML escape", span, help=advice)
            span = self.span(opened.line, opened.column, 1)
            return NncliError("this quote is never closed", span, help="add the closing quote")
        if (
            "flow" in context
            and (mark.line > opened.line or not character)
            and character not in ("[", "{")
        ):
            closing = "}" if "mapping" in context else "]"
            return NncliError(
                "a bracket is never closed, or a comma is missing in it",
                self.span(opened.line, opened.column, 1),
                help=f"add the `{closing}`, or commas between the entries",
                notes=[Note(span, "reading stopped here")] if mark.line > opened.line else [],
            )
        if "alias" in context and not before[: opened.column].rstrip().endswith(("]", '"', "'")):
            span = self.span(opened.line, opened.column, None)
            glob = re.split(r"[\s,\]}]", span.text[span.column - 1 :])[0]
            message = "a value that starts with `*` needs quotes, or YAML reads it as an alias"
            return NncliError(message, replace(span, length=len(glob)), help=f'quote it: "{glob}"')
        if (
            in_brackets
            and character in ("[", "{")
            and (column := _start_of_value(before)) is not None
        ):
            return self.missed_quote(replace(span, column=column + 1), "a bracket")

        if not before.strip() or ("mapping values" in problem and ": " not in before):
            advice = "line up the keys of one mapping, and end each key with `: `"
        elif in_brackets:
            advice = "put commas between entries, and quote a value with a comma, colon or bracket"
        else:
            advice = "quote the whole value if it holds `: ` or starts with a bracket or a sign"
        if "simple key" in context:
            span = self.span(opened.line, opened.column, None)
            return NncliError("this line is not `key: value`", span, help="put `: ` after the key")
        if "<block end>" in problem:
            problem = "this doesn't fit with what is before it"
        return NncliError(f"not valid YAML: {problem}", span, help=advice)


def _start_of_value(before: str) -> int | None:
    """Return the index at which the unquoted value that ends `before` begins."""
    depth = 0
    start = 0
    for index, character in enumerate(before):
        depth += (character == "(") - (character == ")")
        if depth <= 0 and character in "{[,:":
            start = index + 1
    value = before[start:].lstrip()
    return len(before) - len(value) if value and value[-1] not in "]}\"'" else None
