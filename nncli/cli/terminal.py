"""The consoles for stdout and stderr, which never interpret the user's text as markup."""

import os
from typing import IO

from rich.console import Console
from rich.text import Text

from nncli.diagnostics import printable

_PIPED_WIDTH = 200


def discard(stream: IO[str]) -> None:
    """Point a closed pipe at the null device, or Python fails again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _Console(Console):
    """A rich console without markup, which survives a closed stderr."""

    def __init__(self, *, stderr: bool) -> None:
        # Without these settings rich reads `x[i]` as markup and `:a:` as an emoji.
        super().__init__(markup=False, emoji=False, highlight=False, stderr=stderr)
        if not self.is_terminal and "COLUMNS" not in os.environ:
            self.width = _PIPED_WIDTH

    def on_broken_pipe(self) -> None:
        if not self.stderr:
            raise BrokenPipeError
        discard(self.file)  # Ctrl-C also ends a `tee`, and the model is yet to be saved


out, err = _Console(stderr=False), _Console(stderr=True)


def plain(text: object, style: str = "") -> Text:
    """Return `text` for rich, with control characters shown as spaces or escapes."""
    return Text(printable(str(text).replace("\t", " ")), style)


def say(text: str = "", style: str = "") -> None:
    """Print one line of a result, unwrapped so that it can be copied."""
    out.print(plain(text, style), soft_wrap=True)
