"""The layers and their options, for the terminal and as the reference page."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from nncli.cli.tables import Cells, show_table
from nncli.cli.terminal import out, plain, say


def show_layers(layers: Sequence[Mapping[str, Any]]) -> None:
    rows: Cells = [
        [plain(each["type"], "bold"), each["description"].split("\n")[0]] for each in layers
    ]
    show_table(["type", "what it is"], [], rows)
    say()
    say("`nncli layers TYPE` lists a layer's options.")


def show_layer(layer: Mapping[str, Any]) -> None:
    say(layer["type"], "bold")
    for paragraph in layer["description"].split("\n\n"):
        out.print(" ".join(paragraph.split()), end="\n\n")
    rows: Cells = [
        [plain(option["name"], "bold"), _default(option), " ".join(option["description"].split())]
        for option in layer["options"]
    ]
    show_table(["option", "default", "meaning"], [], rows)


def _default(option: Mapping[str, Any]) -> str:
    if option["default"] is None:
        return "required" if option["required"] else ""
    return json.dumps(option["default"]).replace('"', "")


def layers_page(layers: Sequence[Mapping[str, Any]]) -> str:
    """The layer reference, in Markdown."""

    def table(options: Sequence[Mapping[str, Any]]) -> str:
        rows = (
            f"| `{each['name']}` | {_default(each)} | {' '.join(each['description'].split())} |"
            for each in options
        )
        return "\n".join(["| Option | Default | Meaning |", "|---|---|---|", *rows])

    options = [layer["options"] for layer in layers]
    common = [each for each in options[0] if len(layers) > 1 and all(each in o for o in options)]
    paragraphs = [
        "# Layers",
        "`nncli layers --markdown > docs/layers.md` writes this page from the code.\n"
        "Shapes are those of one row, and channels come last.",
        *(["Every layer takes these options.", table(common)] if common else []),
    ]
    for layer in layers:
        own = [each for each in layer["options"] if each not in common]
        paragraphs += [f"## {layer['type']}", layer["description"], *([table(own)] if own else [])]
    return "\n\n".join(paragraphs)
