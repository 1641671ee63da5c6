"""Draw train.svg from what the commands print on a terminal: `python docs/images/train.py`."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.text import Text

COMMANDS = ["nncli init --example digits --out demo", "nncli train demo/digits.yaml"]
COLUMNS = 88
REDRAWN = re.compile(r"\x1b\[\?25l.*\x1b\[2K|\x1b\[\?25h", re.S)  # a live bar, but its last frame
FETCHED_FONT = re.compile(r"@font-face \{.*?\}\s*", re.S)


def printed(command: str, folder: str) -> Text:
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm-256color", "COLUMNS": str(COLUMNS)}
    output = subprocess.check_output(
        [sys.executable, "-m", *shlex.split(command)],
        cwd=folder,
        env=os.environ | terminal | {"NO_COLOR": "", "PYTHONUNBUFFERED": "1"},
        stderr=subprocess.STDOUT,
    )
    return Text.from_ansi(REDRAWN.sub("", output.decode()).rstrip())


def draw(path: Path) -> None:
    console = Console(record=True, width=COLUMNS)
    with TemporaryDirectory() as folder:
        for command in COMMANDS:
            console.print(Text.assemble(("$ ", "green"), (command, "bold")))
            console.print(printed(command, folder))
    svg = console.export_svg(title="nncli", unique_id="nncli")
    path.write_text(FETCHED_FONT.sub("", svg), encoding="utf-8")


if __name__ == "__main__":
    draw(Path(__file__).with_suffix(".svg"))
