"""This module builds HTML and SVG elements as a tree, so that serialising escapes all text."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from nncli.diagnostics import printable
from nncli.wording import number

Child = Element | str | None

# Nothing is fetched, and nothing runs.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def tag(name: str, /, *children: Child, **attributes: str | float) -> Element:
    """Build an element. The keyword `class_` is `class`, and `text_anchor` is `text-anchor`.

    At most one child is a string. It becomes the text before the other children.
    """
    element = Element(name)
    for key, value in attributes.items():
        text = value if isinstance(value, str) else f"{round(value, 2):g}"
        element.set(key.rstrip("_").replace("_", "-"), text)
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child:
            element.text = child
    return element


def document(title: str, body: Element) -> bytes:
    """Serialise a page with its style sheet, and with control characters escaped."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", Path(__file__).with_name("style.css").read_text(encoding="utf-8")),
    )
    lines = tostring(tag("html", head, body, lang="en"), "unicode", "html").split("\n")
    return "\n".join(["<!doctype html>", *map(printable, lines), ""]).encode(errors="replace")


def svg(width: float, height: float, title: str, *children: Child) -> Element:
    box = f"0 0 {width:g} {height:g}"
    return tag("svg", *children, viewBox=box, width=width, role="img", aria_label=title)


def text(x: float, y: float, content: str, anchor: str = "start", **more: str | float) -> Element:
    return tag("text", content, x=x, y=y, text_anchor=anchor, **more)


def clipped(x: float, y: float, content: str, limit: int, anchor: str, **more: str) -> Element:
    """Build SVG text that is cut to `limit` characters, with the whole of it as a tooltip."""
    tooltip = tag("title", content) if len(content) > limit else None
    return tag("text", shortened(content, limit), tooltip, x=x, y=y, text_anchor=anchor, **more)


def shortened(content: str, limit: int) -> str:
    return content if len(content) <= limit else f"{content[: limit - 1]}…"


def table(left: Sequence[str], right: Sequence[str], rows: Iterable[Sequence[str]]) -> Element:
    """Build a table whose `left` columns hold text, and whose `right` columns hold numbers."""

    def row(kind: str, cells: Sequence[str]) -> Element:
        words = (tag(kind, cell) for cell in cells[: len(left)])
        return tag("tr", *words, *(tag(kind, each, class_="n") for each in cells[len(left) :]))

    body = (row("td", cells) for cells in rows)
    return tag("div", tag("table", row("th", [*left, *right]), *body), class_="wide")


def note(content: str) -> Element:
    return tag("p", content, class_="note")


def label(content: str) -> str:
    """Make a label visible, even if it is a space or a line break."""
    return "␣" if content == " " else printable(content)


def format_number(value: float | None) -> str:
    """Format a number, with a dash for one that is missing or not finite."""
    return number(value if value is not None and math.isfinite(value) else None)
