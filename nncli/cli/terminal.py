"""Consoles on which users' text stays text."""

import re

from rich.console import Console
from rich.text import Text

# Without these settings rich reads `x[i]` as markup and `:a:` as an emoji.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_PIPED_WIDTH = 200

for _console in (out, err):
    if not _console.is_terminal:
        _console.width = max(_console.width, _PIPED_WIDTH)


def plain(text: object, style: str = "") -> Text:
    """Control characters, which could drive the terminal, show as spaces or escapes."""
    shown = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text).replace("\t", " "))
    return Text(shown, style)


def number(value: float | None) -> str:
    if value is None or value != value:
        return "-"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:#.4g}".rstrip(".")
