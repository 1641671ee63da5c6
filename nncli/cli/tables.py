"""Results as tables."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from rich.table import Table
from rich.text import Text

from nncli.cli.terminal import number, out, plain, say

Cells = Sequence[Sequence[Text | str]]


def narrowest(headings: Sequence[str], rows: Cells) -> int:
    """The width of a table in which no cell wraps, with one space between columns."""
    columns = zip_longest(headings, *rows, fillvalue="")
    return sum(max(plain(cell).cell_len for cell in column) + 1 for column in columns) - 1


def show_table(left: Sequence[str], right: Sequence[str], rows: Cells) -> None:
    """Where it is too wide, the text on the left wraps. Nothing is cut off."""
    headings = [*left, *right]
    gap = 2 if narrowest(headings, rows) + len(headings) <= out.width else 1
    table = Table(box=None, padding=(0, gap, 0, 0), pad_edge=False)
    figures_fit = narrowest(right, [row[len(left) :] for row in rows]) + 8 * len(left) < out.width
    for heading in left:
        table.add_column(plain(heading), overflow="fold")
    for heading in right:
        table.add_column(plain(heading), justify="right", overflow="fold", no_wrap=figures_fit)
    for row in rows:
        table.add_row(*row)
    out.print(table)


def _show_scores(by_split: Mapping[str, Mapping[str, float]]) -> None:
    by_split = {split: scores for split, scores in by_split.items() if scores}
    names = dict.fromkeys(name for each in by_split.values() for name in each)
    rows: Cells = [
        [plain(name), *(number(each.get(name)) for each in by_split.values())] for name in names
    ]
    if rows:
        show_table([""], list(by_split), rows)


def show_summary(summary: Mapping[str, Any]) -> None:
    _show_scores(summary["metrics"])
    steps, kept, run = summary["steps"], summary["kept_step"], _argument(summary["run"])
    verb = "Stopped after" if "signal" in summary else "Trained"
    which = "the weights" if kept == steps else f"the best weights, of step {kept:,},"
    say()
    done = (
        f"{verb} {steps:,} step{'s' * (steps != 1)}" if steps or "signal" in summary else "Finished"
    )
    say(f"{done} in {summary['seconds']:.1f} s, and saved {which} in {run}")
    if summary["workers"] > 1 and (total := sum(summary["step_seconds"].values())):
        shares = (f"{each / total:.0%} {name}" for name, each in summary["step_seconds"].items())
        members = "MPI ranks" if summary["backend"] == "mpi" else "workers"
        say(f"The steps of {summary['workers']} {members} were {', '.join(shares)}")
    if "signal" in summary:
        say(f"To go on, train again with: --out {run} --resume")
    if "report" in summary:
        say(f"Report: {summary['report']}")
    say(f"Next: nncli {_next_command(summary, run)}", "bold")


def _next_command(summary: Mapping[str, Any], run: str) -> str:
    if summary["data"] != "DATA":
        return f"predict {run} {_argument(summary['data'])}"
    return f"evaluate {run}" if any(summary["metrics"].values()) else f"inspect {run}"


def _argument(path: str) -> str:
    return shlex.quote(f"./{path}" if path.startswith("-") else path)


def show_evaluation(result: Mapping[str, Any]) -> None:
    source = result["data"] or f"the {result['split']} split"
    say(f"Scored {result['rows']:,} row{'s' * (result['rows'] != 1)} of {source}.")
    _show_scores({result["split"] or "score": result["metrics"]})
    for name, total in result["sums"].items():
        say(f"sum of {name}: {json.dumps(total)}")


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
