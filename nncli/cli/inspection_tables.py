"""Traces, gradient checks and curvatures as tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from rich.text import Text

from nncli.cli.tables import show_table
from nncli.cli.terminal import plain, say
from nncli.wording import counted, number

Described = Mapping[str, Any]
_MOMENTS = ("mean", "std", "min", "max")


def show_trace(trace: Described) -> None:
    rows: list[list[Text | str]] = []
    for part in trace["parts"]:
        name = plain(part["path"], "bold" if part["kind"] == "node" else "")
        rows.append([name, *_statistics(part["value"])])
        if part["gradient"]:
            rows.append([plain("  gradient", "dim"), *_statistics(part["gradient"])])
        elif part["kind"] in ("node", "parameter") and not _has_gradient_inside(part, trace):
            rows.append([plain("  no gradient" + ": frozen" * part["frozen"], "dim")])
    show_table(["value"], [*_MOMENTS, "zeros", "nan/inf"], rows)
    say()
    loss = trace["loss"]
    shown = "There is no loss" if loss is None else f"The loss is {number(loss, nan='NaN')}"
    say(f"{shown} on {_rows(trace)}.")
    for row, source in zip(trace["rows"], trace["sources"], strict=False):
        say(f"  {row} is {source}", "dim")
    if bad := _first_non_finite(trace):
        say(f"The first that is not finite is {bad}.", "bold red")


def _has_gradient_inside(part: Described, trace: Described) -> bool:
    """As in a loop of which only the final state is read."""
    return any(x["gradient"] and x["path"].startswith(f"{part['path']}.") for x in trace["parts"])


def _statistics(found: Described) -> list[Text | str]:
    moments = ("-" if found[key] != found[key] else _short(found[key]) for key in _MOMENTS)
    bad = plain(f"{found['non_finite']:,}", "bold red") if found["non_finite"] else ""
    return [*moments, f"{found['zeros']:.0%}", bad]


def _short(value: float) -> str:
    text = f"{value:.3g}" if 0.01 <= abs(value) < 999 or not value else f"{value:.1e}"
    return text.replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def _first_non_finite(trace: Described) -> str | None:
    """In running order: a node's tensors and inner nodes, then it; gradients the other way."""
    parts: list[Described] = []
    for part in trace["parts"]:
        outer = (n for n, each in enumerate(parts) if part["path"].startswith(f"{each['path']}."))
        parts.insert(next(outer, len(parts)), part)
    for key, ordered in (("value", parts), ("gradient", parts[::-1])):
        for part in ordered:
            if part[key] and part[key]["non_finite"]:
                return f"the {key} of {part['path']}"
    return None


def _rows(result: Described) -> str:
    count = len(result["rows"])
    stage = f" in the stage {result['stage']}" if result["stage"] else ""
    return f"{counted(count, 'training row')}{stage}"


def show_curvature(found: Described) -> None:
    pairs = zip(found["eigenvalues"], found["errors"], strict=True)
    rows: list[list[Text | str]] = [
        [str(place), number(value), _short(error)] for place, (value, error) in enumerate(pairs, 1)
    ]
    show_table([""], ["eigenvalue", "within"], rows)
    say()
    say(f"The loss is {number(found['loss'])} on {_rows(found)}.")
    say(f"Its Hessian by {found['parameters']:,} parameters took {found['products']} products.")
    if (sharpest := max(found["eigenvalues"])) > 0:
        say(f"Plain gradient descent is stable here with lr below {_short(2 / sharpest)}.")


def show_gradient_check(check: Described) -> None:
    styles = {"ok": "green", "failed": "bold red"}
    rows: list[list[Text | str]] = [
        [
            plain(tensor["path"]),
            plain(tensor["status"] + ", cut" * tensor["cut"], styles.get(tensor["status"], "dim")),
            *("" if tensor[key] is None else _short(tensor[key]) for key in ("norm", "error")),
        ]
        for tensor in check["tensors"]
    ]
    show_table(["tensor", "result"], ["gradient norm", "error"], rows)
    say()
    counts = Counter(tensor["status"] for tensor in check["tensors"])
    say(f"Checked the {check['engine']} engine in float64 on {_rows(check)}.")
    if any(tensor["cut"] for tensor in check["tensors"]):
        say("cut: stop_gradient drops a part of the loss's slope. The rest was checked.")
    say(
        f"{counts['ok']} of {counts['ok'] + counts['failed']} gradients agree with central "
        f"differences to {_short(check['tolerance'])}.",
        "bold" if check["passed"] else "bold red",
    )
