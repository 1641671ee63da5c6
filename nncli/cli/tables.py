"""Results as tables."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table

from nncli.cli.terminal import number, out, plain


def table(*left: str, right: Sequence[str] = ()) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in left:
        made.add_column(plain(heading), overflow="fold")
    for heading in right:
        made.add_column(plain(heading), justify="right", no_wrap=True)
    return made


def _show_scores(by_split: Mapping[str, Mapping[str, float]]) -> None:
    by_split = {split: scores for split, scores in by_split.items() if scores}
    scores = table("", right=list(by_split))
    for name in dict.fromkeys(name for each in by_split.values() for name in each):
        scores.add_row(plain(name), *(number(each.get(name)) for each in by_split.values()))
    if by_split:
        out.print(scores)


def show_summary(summary: Mapping[str, Any]) -> None:
    _show_scores(summary["metrics"])
    steps, kept, run = summary["steps"], summary["kept_step"], shlex.quote(summary["run"])
    verb = "Stopped after" if "signal" in summary else "Trained"
    which = "the weights" if kept == steps else f"the best weights, of step {kept:,},"
    text = f"{verb} {steps:,} steps in {summary['seconds']:.1f} s, and saved {which} in {run}"
    out.print()
    out.print(plain(text), soft_wrap=True)
    out.print(
        plain(f"Next: nncli predict {run} {shlex.quote(summary['data'])}", "bold"), soft_wrap=True
    )


def show_evaluation(result: Mapping[str, Any]) -> None:
    source = result["data"] or f"the {result['split']} split"
    out.print(plain(f"Scored {result['rows']:,} rows of {source}."), soft_wrap=True)
    _show_scores({result["split"] or "score": result["metrics"]})
    for name, total in result["sums"].items():
        out.print(plain(f"sum of {name}: {json.dumps(total)}"), soft_wrap=True)


def show_layers(layers: Sequence[Mapping[str, Any]]) -> None:
    listing = table("type", "what it is")
    for layer in layers:
        listing.add_row(plain(layer["type"], "bold"), plain(layer["description"].splitlines()[0]))
    out.print(listing)
    out.print("\n`nncli layers TYPE` lists a layer's options.")


def show_layer(layer: Mapping[str, Any]) -> None:
    out.print(plain(layer["type"], "bold"))
    out.print(layer["description"], end="\n\n")
    options = table("option", "default", "meaning")
    for option in layer["options"]:
        default = "" if option["default"] is None else json.dumps(option["default"]).strip('"')
        default = "required" if option["required"] else default
        options.add_row(plain(option["name"], "bold"), default, option["description"])
    out.print(options)
