"""This module lays out pieces of the report for a notebook's cell: a run, or training under way."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, tostring

from nncli.diagnostics import printable
from nncli.export.report.curves import Record, learning_curves
from nncli.export.report.markup import format_number, note, table, tag
from nncli.export.report.search_section import search_section
from nncli.wording import counted, score_columns

_SCOPE = "nncli-output"
_NO_MATH = "tex2jax_ignore mathjax_ignore"  # or a notebook typesets a name between dollar signs
_OWN_STYLE = """
body {
  margin: 0; padding: 0; font-size: 14px;
  --page: transparent; --ink: currentColor; --soft: #7a8394; --line: #8884; --panel: #8882;
}
h2 { margin: 1rem 0 .4rem; font-size: 1.1em; }
table { margin: 0; }
progress { width: 16rem; margin-right: 1rem; vertical-align: middle; }
"""
"""Rules on top of the report's. These colours suit both a light and a dark theme."""


def run_html(
    name: str, summary: Mapping[str, Any], log: Sequence[Record], trials: Sequence[Record]
) -> str:
    """Return a run's size, scores and curves. A model file on its own has only its name."""
    parts = [tag("p", tag("strong", name))]
    if "parameters" in summary:
        rows = ", ".join(f"{count:,} {split}" for split, count in summary["rows"].items())
        work = f"{counted(summary['steps'], 'step')} in {summary['seconds']:,.1f} s"
        parts.append(note(f"{counted(summary['parameters'], 'parameter')}. Rows: {rows}. {work}."))
        parts += _scores(score_columns(summary))
        parts += search_section(trials, summary) if trials and "ensemble" in summary else ()
        parts += learning_curves(log, summary["kept_step"])
    return _fragment(parts)


def progress_html(status: str, done: float | None, log: Sequence[Record]) -> str:
    """Return a bar at the share `done`, which may be unknown, and the curves so far."""
    bar = tag("progress") if done is None else tag("progress", value=100 * done, max=100)
    curves = learning_curves(sorted(log, key=lambda record: record.get("fold", 0)), [])
    charts = (each for each in curves if each.tag != "h2" and each.get("class") != "note")
    return _fragment([tag("p", bar, tag("span", status)), *charts])


def _scores(columns: Mapping[str, Mapping[str, float]]) -> Iterator[Element]:
    if names := dict.fromkeys(name for scores in columns.values() for name in scores):
        rows = ([name, *(format_number(x.get(name)) for x in columns.values())] for name in names)
        yield table([""], list(columns), rows)


def _fragment(parts: Sequence[Element]) -> str:
    whole = tag("div", tag("style", _scoped_style()), *parts, class_=f"{_SCOPE} {_NO_MATH}")
    return printable(tostring(whole, "unicode", "html")).encode(errors="replace").decode()


@cache
def _scoped_style() -> str:
    """Return the report's style sheet on one line, with each rule confined to our own element."""

    def scoped(found: re.Match[str]) -> str:
        selectors = (each.strip() for each in found[0].split(","))
        return ",".join(f".{_SCOPE} {'' if x in (':root', 'body') else x}" for x in selectors)

    style = Path(__file__).with_name("style.css").read_text(encoding="utf-8") + _OWN_STYLE
    style = " ".join(re.sub(r"(?s)/\*.*?\*/|color-scheme: light dark;", "", style).split())
    return re.sub(r"(?:^|(?<=[{}]))[^{}@]+(?=\{)", scoped, style)
