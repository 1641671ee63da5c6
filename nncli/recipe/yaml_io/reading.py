"""This module reads YAML text as a tree of `Item`s.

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

from nncli.diagnostics import Diagnostic, NncliError, Note, Report, Span, did_you_mean
from nncli.recipe.tree import Item
from nncli.recipe.yaml_io.errors import YamlErrors

SCALARS: list[tuple[str, str, Callable[[str], Any]]] = [
    ("null", r"(?:~|null|Null|NULL|)\Z", lambda _: None),
    ("bool", r"(?:true|True|TRUE|false|False|FALSE)\Z", lambda text: text[0] in "tT"),
    ("int", r"[-+]?[0-9]{1,400}\Z", int),
    ("int", r"(?:0o[0-7]{1,400}|0x[0-9a-fA-F]{1,400})\Z", lambda text: int(text, 0)),
    ("float", r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?\Z", float),
    ("float", r"[-+]?\.(?:inf|Inf|INF)\Z", lambda text: float(text.replace(".", ""))),
    ("float", r"\.(?:nan|NaN|NAN)\Z", lambda _: float("nan")),
]
"""The tag, pattern and reader of YAML 1.2's plain scalars: `no` is text and `1e-3` is a number."""
MAX_CHARACTERS = 4_000_000
MAX_DEPTH = 64
MAX_VALUES = 200_000

_BEFORE_TEXT = re.compile(r"""(?:&\S+\s+)?(?:["']|[|>].*)?""")
_SURROGATE_PAIR = re.compile(r"[\ud800-\udbff][\udc00-\udfff]")


def _joined_pair(pair: re.Match[str]) -> str:
    """Join the two `\\u` escapes in which JSON writes a character such as an emoji."""
    return pair[0].encode("utf-16", "surrogatepass").decode("utf-16")


def parse_yaml(
    text: str, file: str, folder: Path, report: Report, *, prefix: str = ""
) -> Item | None:
    """Return the tree of a YAML text, or None if it can't be read. Errors go to `report`.

    `prefix` is what stands before the text on its first line, as in `--set key=`.
    """
    with report.catching():
        return _TreeBuilder(text.removeprefix("\ufeff"), file, folder, report, prefix).document()
    return None


class _TreeBuilder(YamlErrors):
    """A `_TreeBuilder` consumes PyYAML's events for one text, and builds its Items."""

    def __init__(self, text: str, file: str, folder: Path, report: Report, prefix: str) -> None:
        super().__init__(text, file, report, prefix)
        self.folder = folder
        self.events: Iterator[Any] = yaml.parse(text, Loader=yaml.BaseLoader)
        self.anchors: dict[str, tuple[Item, int, int]] = {}
        """Each `&name`'s value, with the count of values and the depth that an alias adds."""
        self.count = 0
        self.deepest = 0

    def document(self) -> Item | None:
        """Build the text's one document, or return None if a typing error garbled it."""
        if len(self.text) > MAX_CHARACTERS:
            raise NncliError(
                f"`{self.file}` is too large for a recipe",
                Span(self.file, 1, 1, 0, ""),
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
            raise self.forbidden_character(error.position) from None
        except (ValueError, OverflowError):  # how PyYAML fails on `\U` beyond Unicode
            message = f"`{self.file}` holds an escape that is not a character"
            raise NncliError(message, help="put text with a backslash in single quotes") from None
        return None if self.misread else item

    def node(self, event: Any, depth: int, key_span: Span | None = None) -> Item:
        """Build the value that starts with `event`."""
        span = self.between(event.start_mark, event.end_mark)
        if isinstance(event, yaml.AliasEvent):
            if (name := event.anchor or "") not in self.anchors:
                raise NncliError(
                    f"no anchor `&{name}` is complete before this alias",
                    span,
                    help=did_you_mean(name, self.anchors) or f'for a glob, quote it: "*{name}"',
                )
            item, count, height = self.anchors[name]
            self.check_limits(count, depth + height, span)
            return replace(item, key_span=key_span)
        if event.tag:
            raise NncliError(
                "a recipe takes no YAML tags",
                replace(span, length=len(span.text[span.column - 1 :].split(" ")[0])),
                help="remove the tag; to keep a value as text, put it in quotes",
            )

        count, deepest, self.deepest = self.count, self.deepest, depth
        self.check_limits(1, depth, span)
        if isinstance(event, yaml.ScalarEvent):
            item = self.scalar(event, span, key_span)
        else:
            item = self.collection(event, depth, key_span)
        if event.anchor:
            self.anchors[event.anchor] = item, self.count - count, self.deepest - depth
        self.deepest = max(self.deepest, deepest)
        return item

    def check_limits(self, count: int, depth: int, span: Span) -> None:
        """Count `count` more values at `depth`, and refuse a recipe that is too large or deep."""
        self.count += count
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            message = f"the recipe nests more than {MAX_DEPTH} deep"
            raise NncliError(message, span, help="move inner parts to `blocks`")
        if self.count > MAX_VALUES:
            message = f"the recipe comes to more than {MAX_VALUES:,} values"
            raise NncliError(message, span, help="use `repeat` or `blocks` in place of aliases")

    def scalar(self, event: Any, span: Span, key_span: Span | None) -> Item:
        """Build a scalar, with the span of each of its lines."""
        value = text = _SURROGATE_PAIR.sub(_joined_pair, event.value)
        if not event.style:
            value = next((read(text) for _, form, read in SCALARS if re.match(form, text)), text)
            if not text and key_span:
                span = key_span
        start, end = event.start_mark, event.end_mark
        opening = _BEFORE_TEXT.match(self.text, start.index, end.index)
        line_spans = []
        for line in range(start.line, end.line + 1):
            first = start.column + len(opening[0]) if opening and line == start.line else 0
            line_spans.append(
                self.span(line, first, end.column - first if line == end.line else None)
            )
        return Item(value, span, key_span, self.folder, text, tuple(line_spans))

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
        """Pair up alternating keys and values, apply `<<`, and report repeated keys."""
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
