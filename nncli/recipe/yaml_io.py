"""YAML text to Items, and plain data to YAML text.

PyYAML supplies the syntax only. Its scalars are YAML 1.1's, and its composer recurses without
bound and forgives repeated keys, so the tree is built here from its events.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from nncli.diagnostics import Diagnostic, NncliError, Note, Report, Span, suggest
from nncli.recipe.tree import Item, Spelt

MAX_CHARACTERS = 4_000_000
MAX_DEPTH = 64
MAX_VALUES = 200_000

# The core schema of YAML 1.2: tag, spelling and value.
_SCALARS: list[tuple[str, re.Pattern[str], Callable[[str], Any]]] = [
    ("null", re.compile(r"(?:~|null|Null|NULL|)\Z"), lambda _: None),
    ("bool", re.compile(r"(?:true|True|TRUE|false|False|FALSE)\Z"), lambda text: text[0] in "tT"),
    ("int", re.compile(r"[-+]?[0-9]{1,400}\Z"), int),
    ("int", re.compile(r"(?:0o[0-7]{1,400}|0x[0-9a-fA-F]{1,400})\Z"), lambda text: int(text, 0)),
    ("float", re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?\Z"), float),
    (
        "float",
        re.compile(r"(?:[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))\Z"),
        lambda text: float(text.replace(".", "")),
    ),
]
_LINE_BREAK = re.compile("\r\n|[\n\r\x85\u2028\u2029]")
_BEFORE_TEXT = re.compile(r"""(?:&\S+\s+)?(?:["']|[|>].*)?""")


def parse_yaml(
    text: str, file: str, folder: Path, report: Report, *, prefix: str = ""
) -> Item | None:
    """The tree of a YAML text, or None if it can't be read. Faults go to `report`.

    `prefix` is what stands before the text on its first line, as in `--set key=`.
    """
    with report.catching():
        return _Builder(text.removeprefix("\ufeff"), file, folder, report, prefix).document()
    return None


class _Builder:
    def __init__(self, text: str, file: str, folder: Path, report: Report, prefix: str) -> None:
        self.text, self.file, self.folder, self.report = text, file, folder, report
        self.indent = len(prefix)
        self.lines = _LINE_BREAK.split(prefix + text)
        self.events: Iterator[Any] = yaml.parse(text, Loader=yaml.BaseLoader)
        self.anchors: dict[str, tuple[Item, int, int]] = {}  # with its count of values and height
        self.count = 0
        self.deepest = 0
        self.misread: set[int] = set()  # lines where YAML took a slip for something else

    def document(self) -> Item | None:
        if len(self.text) > MAX_CHARACTERS:
            raise NncliError(
                f"`{self.file}` is too large for a recipe",
                help=f"the limit is {MAX_CHARACTERS:,} characters; data goes in a data file",
            )
        item = Item(None, self.span(0, 0, 1), folder=self.folder)
        try:
            starts = (each for each in self.events if isinstance(each, yaml.DocumentStartEvent))
            if next(starts, None):
                item = self.node(next(self.events), 0)
            if second := next(starts, None):
                raise NncliError(
                    "a recipe is one YAML document, and a second starts here",
                    self.between(second.start_mark, second.end_mark),
                    help="remove the `---`, or move what follows to a file of its own",
                )
        except yaml.MarkedYAMLError as error:
            if not self.misread:
                raise self.syntax_error(error) from None
        except yaml.reader.ReaderError as error:
            before = _LINE_BREAK.split(self.text[: error.position])
            raise NncliError(
                f"YAML doesn't allow the character U+{ord(self.text[error.position]):04X}",
                self.span(len(before) - 1, len(before[-1]), 1),
                help="remove it, and check that the file is saved as UTF-8",
            ) from None
        except (ValueError, OverflowError):  # how PyYAML fails on `\U` beyond Unicode
            message = f"`{self.file}` holds an escape that is no character"
            raise NncliError(message, help="put text with a backslash in single quotes") from None
        return None if self.misread else item

    def node(self, event: Any, depth: int, key_span: Span | None = None) -> Item:
        span = self.between(event.start_mark, event.end_mark)
        if isinstance(event, yaml.AliasEvent):
            item, count, height = self.alias(event.anchor or "", span)
            self.grow(count, depth + height, span)
            return replace(item, key_span=key_span)
        if event.tag:
            raise NncliError(
                "a recipe takes no YAML tags",
                replace(span, length=len(span.text[span.column - 1 :].split(" ")[0])),
                help="remove the tag; to keep a value as text, put it in quotes",
            )

        count, deepest, self.deepest = self.count, self.deepest, depth
        self.grow(1, depth, span)
        if isinstance(event, yaml.ScalarEvent):
            item = self.scalar(event, span, key_span)
        else:
            item = self.collection(event, depth, key_span)
        if event.anchor:
            self.anchors[event.anchor] = (item, self.count - count, self.deepest - depth)
        self.deepest = max(self.deepest, deepest)
        return item

    def alias(self, name: str, span: Span) -> tuple[Item, int, int]:
        if name not in self.anchors:
            nearest = suggest(name, self.anchors)
            raise NncliError(
                f"no anchor `&{name}` is complete before this alias",
                span,
                help=nearest if nearest.endswith("?") else f'for a glob, quote it: "*{name}"',
            )
        return self.anchors[name]

    def grow(self, count: int, depth: int, span: Span) -> None:
        self.count += count
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            message = f"the recipe nests more than {MAX_DEPTH} deep"
            raise NncliError(message, span, help="move inner parts to `blocks`")
        if self.count > MAX_VALUES:
            message = f"the recipe comes to more than {MAX_VALUES:,} values"
            raise NncliError(message, span, help="use `repeat` or `blocks` in place of aliases")

    def scalar(self, event: Any, span: Span, key_span: Span | None) -> Item:
        value = text = event.value
        if not event.style:
            value = next((read(text) for _, form, read in _SCALARS if form.match(text)), text)
            if not text and key_span:
                span = key_span
        start, end = event.start_mark, event.end_mark
        opening = _BEFORE_TEXT.match(self.text, start.index, end.index)
        stretches = []
        for line in range(start.line, end.line + 1):
            first = start.column + len(opening[0]) if opening and line == start.line else 0
            stretches.append(
                self.span(line, first, end.column - first if line == end.line else None)
            )
        return Item(value, span, key_span, self.folder, text, tuple(stretches))

    def collection(self, start: Any, depth: int, key_span: Span | None) -> Item:
        is_mapping = isinstance(start, yaml.MappingStartEvent)
        children: list[Item] = []
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            if start.flow_style and isinstance(event, yaml.ScalarEvent) and not event.style:
                self.check_quoting(event, is_key=is_mapping and len(children) % 2 == 0)
            is_value = is_mapping and len(children) % 2 == 1
            children.append(self.node(event, depth + 1, children[-1].span if is_value else None))
        span = self.between(start.start_mark, event.end_mark)
        if key_span and not start.flow_style:  # no one line shows a block, but its key does
            span = key_span
        return Item(self.mapping(children) if is_mapping else children, span, key_span, self.folder)

    def mapping(self, children: list[Item]) -> dict[str, Item]:
        entries: dict[str, Item] = {}
        seen: dict[str, Span] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not key.is_scalar:
                raise NncliError(
                    f"a key can't be {key.describe()}", key.span, help="put the key in quotes"
                )
            name = key.spelling
            if name in seen and key.span.line not in self.misread:
                note = Note(seen[name], "first given here")
                message = f"`{name}` is given twice"
                self.report.add(Diagnostic(message, key.span, "remove or rename one", (note,)))
            elif name == "<<" and key.span.length == len(name):  # unless it is quoted
                for source in value.value if isinstance(value.value, list) else [value]:
                    if not isinstance(source.value, dict):
                        message = f"`<<` merges mappings, not {source.describe()}"
                        raise NncliError(message, key.span, help="write `<<: *anchor`")
                    entries |= {k: v for k, v in source.value.items() if k not in entries}
            else:
                entries[name] = value
            seen.setdefault(name, key.span)
        return entries

    def check_quoting(self, event: Any, is_key: bool) -> None:
        """Catch slips inside `{...}` and `[...]` that are valid YAML with another meaning."""
        text, start = event.value, event.start_mark
        span = self.between(start, event.end_mark)
        after = self.text[event.end_mark.index : event.end_mark.index + 200].lstrip()
        if text.count("(") > text.count(")") and after[:1] == "," and ")" in after:
            fault = self.missed_quote(span, "a comma").diagnostics[0]
        elif is_key and after[:1] in ",}" and re.match(r"\w+:\S", text):
            advice = f"write `{text.replace(':', ': ', 1)}`"
            fault = Diagnostic("YAML needs a space after the colon", span, advice)
        else:
            return
        if span.line not in self.misread:
            self.report.add(fault)
        self.misread.add(span.line)

    def missed_quote(self, start: Span, cause: str) -> NncliError:
        """The error for a value that starts at `start` and was cut short inside brackets."""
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
        problem, context = error.problem or "", error.context or ""
        mark = error.problem_mark or error.context_mark
        opened = error.context_mark or mark
        assert mark and opened
        span = self.span(mark.line, mark.column, 1)
        before, culprit = span.text[: span.column - 1], span.text[span.column - 1 : span.column]
        opened_here = len(re.findall(r"[\[{]", before)) - len(re.findall(r"[]}]", before))
        in_brackets = opened_here > 0 or "flow" in context

        if culprit == "\t":
            return NncliError("YAML doesn't allow a tab here", span, help="use spaces")
        if "quoted scalar" in context:
            if "escape" in problem:
                advice = "use single quotes, in which a backslash is only a backslash"
                return NncliError("this backslash starts no YAML escape", span, help=advice)
            span = self.span(opened.line, opened.column, 1)
            return NncliError("this quote is never closed", span, help="add the closing quote")
        if (
            "flow" in context
            and (mark.line > opened.line or not culprit)
            and culprit not in ("[", "{")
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
            and culprit in ("[", "{")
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

    def span(self, line: int, column: int, length: int | None) -> Span:
        """A place from PyYAML's numbers, which start at 0. No length is the rest of the line."""
        text = self.lines[line]
        column += self.indent if line == 0 else 0
        length = len(text.rstrip()) - column if length is None else length
        return Span(self.file, line + 1, column + 1, max(min(length, len(text) - column), 0), text)

    def between(self, start: Any, end: Any) -> Span:
        length = end.column - start.column if end.line == start.line else None
        return self.span(start.line, start.column, length)


def _start_of_value(before: str) -> int | None:
    """Where the unquoted value that runs to the end of `before` begins."""
    depth = 0
    start = 0
    for index, character in enumerate(before):
        depth += (character == "(") - (character == ")")
        if depth <= 0 and character in "{[,:":
            start = index + 1
    value = before[start:].lstrip()
    return len(before) - len(value) if value and value[-1] not in "]}\"'" else None


class _Dumper(yaml.SafeDumper):
    """Quotes text that YAML 1.1 or 1.2 would read as something else, and writes no aliases."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def represent_data(self, data: Any) -> Any:
        if isinstance(data, Spelt):
            tag = self.resolve(yaml.ScalarNode, data.spelling, (True, False))  # type: ignore[no-untyped-call]
            return self.represent_scalar(tag, data.spelling)
        if isinstance(data, str) and re.search("[\n\x85\u2028\u2029]", data):
            return self.represent_scalar("tag:yaml.org,2002:str", data, style='"')
        if isinstance(data, str) and data.count("(") > data.count(")"):  # or it reads as cut short
            return self.represent_scalar("tag:yaml.org,2002:str", data, style="'")
        return super().represent_data(list(data) if isinstance(data, tuple) else data)


for _tag, _form, _ in _SCALARS:
    _Dumper.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", _form, None)


def dump_yaml(data: Any) -> str:
    """Plain data as YAML, in order. A short collection of scalars takes one line."""
    dumper = _Dumper(None, sort_keys=False)  # type: ignore[arg-type]
    root = dumper.represent_data(data)
    _choose_styles(root, depth=0)
    text: str = yaml.serialize(root, Dumper=_Dumper, allow_unicode=True, width=100)
    return text


def flow_yaml(scalar: Any) -> str:
    """A scalar on one line, quoted as it must be inside `{...}` or `[...]`."""
    text: str = yaml.dump(
        [scalar], Dumper=_Dumper, default_flow_style=True, allow_unicode=True, width=MAX_CHARACTERS
    )
    return text[1:-2]


def _choose_styles(node: Any, depth: int) -> None:
    if isinstance(node, yaml.ScalarNode):
        return
    is_mapping = isinstance(node, yaml.MappingNode)
    children = [each for pair in node.value for each in pair] if is_mapping else node.value
    for child in children:
        _choose_styles(child, depth + 1)
    is_flat = all(isinstance(child, yaml.ScalarNode) for child in children)
    node.flow_style = is_flat and (
        not is_mapping or (depth > 1 and sum(len(child.value) + 2 for child in children) < 80)
    )
