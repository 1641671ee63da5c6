"""This module defines `nncli layers` and `nncli schema`, which describe the recipe language."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

from typer import Argument, Option

from nncli.cli.options import AsJson, Plugins, print_json
from nncli.cli.terminal import Cells, Described, out, plain, say, show_table


def layers(
    type: Annotated[str | None, Argument(help="Show this layer's options.")] = None,
    markdown: Annotated[bool, Option("--markdown", help="Print a reference page.")] = False,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """List the layer types."""
    from nncli.inspection import language

    found = language.layers(type)
    if as_json:
        print_json(found)
    elif markdown:
        print(_layers_page(found))
    elif type:
        _show_layer(found[0])
    else:
        _show_layers(found)


def schema(plugins: Plugins = None) -> None:
    """Print the JSON Schema of recipes, for editors."""
    from nncli.inspection import language

    print_json(language.schema())


def _show_layers(layers: Sequence[Described]) -> None:
    """Print each layer type with the first line of its description."""
    rows: Cells = [
        [plain(each["type"], "bold"), each["description"].split("\n")[0]] for each in layers
    ]
    show_table(["type", "what it is"], [], rows)
    say()
    say("`nncli layers TYPE` lists a layer's options.")


def _show_layer(layer: Described) -> None:
    """Print one layer's description and options."""
    say(layer["type"], "bold")
    for paragraph in layer["description"].split("\n\n"):
        out.print(" ".join(paragraph.split()), end="\n\n")
    rows: Cells = [
        [plain(option["name"], "bold"), _default(option), " ".join(option["description"].split())]
        for option in layer["options"]
    ]
    show_table(["option", "default", "meaning"], [], rows)


def _default(option: Described) -> str:
    import json  # `--help` does not wait for it

    if option["default"] is None:
        return "required" if option["required"] else ""
    return json.dumps(option["default"]).replace('"', "")


def _layers_page(layers: Sequence[Described]) -> str:
    """Return the layer reference, in Markdown."""

    def table(options: Sequence[Described]) -> str:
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
    ]
    if common:
        paragraphs += ["Every layer takes these options.", table(common)]
    for layer in layers:
        paragraphs += [f"## {layer['type']}", layer["description"]]
        if own := [each for each in layer["options"] if each not in common]:
            paragraphs.append(table(own))
    return "\n\n".join(paragraphs)
