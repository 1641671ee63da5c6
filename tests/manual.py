"""This module reads the fenced code blocks of the manual's pages."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

FENCE = re.compile(r"(?:^|(?<=```))([^\n]*)\n+```(\w*)\n(.*?)^```", re.S | re.M)


@dataclass
class Block:
    lead: str
    language: str
    text: str

    @property
    def file(self):
        named = re.search(r"`([\w./-]+\.\w+)`:$", self.lead)
        return Path(named[1]) if named and self.language not in ("sh", "console") else None

    def commands(self):
        """The words of each, and the output that is shown for it."""
        text = self.text.replace("\\\n", " ")
        if self.language == "console":
            for part in re.split(r"^\$ ", text, flags=re.M)[1:]:
                line, _, shown = part.partition("\n")
                yield shlex.split(line, comments=True), shown
        elif self.language == "sh":
            yield from ((shlex.split(line, comments=True), None) for line in text.splitlines())


def blocks(page):
    return [Block(*found) for found in FENCE.findall(page.read_text(encoding="utf-8"))]


def first_example(page, language):
    found = blocks(Path(__file__).parents[1] / "docs" / page)
    return next(block.text for block in found if block.language == language)
