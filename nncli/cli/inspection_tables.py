"""This module prints the results of `inspect --trace`, `--gradcheck` and `--curvature`."""

from __future__ import annotations

from collections import Counter

from rich.text import Text

from nncli.cli.tables import Described, show_table
from nncli.cli.terminal import plain, say
from nncli.wording import counted, number

_MOMENTS = ("mean", "std", "min", "max")


def show_trace(trace: Described) -> None:
    """Print statistics of each value and its gradient, and name the first that is not finite."""
    rows: list[list[Text | str]] = []
    for module in trace["parts"]:
        name = plain(module["path"], "bold" if module["kind"] == "node" else "")
        rows.append([name, *_statistics(module["value"])])
        if module["gradient"]:
            rows.append([plain("  gradient", "dim"), *_statistics(module["gradient"])])
        elif module["kind"] in ("node", "parameter") and not _has_gradient_inside(module, trace):
            rows.append(
                [plain("  no gradient: frozen" if module["frozen"] else "  no gradient", "dim")]
            )
    show_table(["value"], [*_MOMENTS, "zeros", "nan/inf"], rows)
    say()
    loss = trace["loss"]
    shown = "There is no loss" if loss is None else f"The loss is {number(loss, nan='NaN')}"
    say(f"{shown} on {_rows(trace)}.")
    for row, source in zip(trace["rows"], trace["sources"], strict=False):
        say(f"  {row} is {source}", "dim")
    if bad := _first_non_finite(trace):
        say(f"The first that is not finite is {bad}.", "bold red")


def _has_gradient_inside(module: Described, trace: Described) -> bool:
    """Return whether an inner node has a gradient, as in a loop whose final state alone is read."""
    return any(x["gradient"] and x["path"].startswith(f"{module['path']}.") for x in trace["parts"])


def _statistics(found: Described) -> list[Text | str]:
    moments = ("-" if found[key] != found[key] else _short(found[key]) for key in _MOMENTS)
    bad = plain(f"{found['non_finite']:,}", "bold red") if found["non_finite"] else ""
    return [*moments, f"{found['zeros']:.0%}", bad]


def _short(value: float) -> str:
    """Format a number to two or three digits, with a short exponent."""
    text = f"{value:.3g}" if 0.01 <= abs(value) < 999 or not value else f"{value:.1e}"
    return text.replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def _first_non_finite(trace: Described) -> str | None:
    """Name the first value or gradient that is not finite, in the order of computation.

    A node's tensors and inner nodes come before the node. Gradients run the other way.
    """
    modules: list[Described] = []
    for module in trace["parts"]:
        outer = (
            n for n, each in enumerate(modules) if module["path"].startswith(f"{each['path']}.")
        )
        modules.insert(next(outer, len(modules)), module)
    for key, ordered in (("value", modules), ("gradient", modules[::-1])):
        for module in ordered:
            if module[key] and module[key]["non_finite"]:
                return f"the {key} of {module['path']}"
    return None


def _rows(result: Described) -> str:
    count = len(result["rows"])
    stage = f" in the stage {result['stage']}" if result["stage"] else ""
    return f"{counted(count, 'training row')}{stage}"


def show_curvature(found: Described) -> None:
    """Print the Hessian's leading eigenvalues, and the learning rate that they allow."""
    pairs = zip(found["eigenvalues"], found["errors"], strict=True)
    rows: list[list[Text | str]] = [
        [str(rank), number(value), _short(error)] for rank, (value, error) in enumerate(pairs, 1)
    ]
    show_table([""], ["eigenvalue", "within"], rows)
    say()
    say(f"The loss is {number(found['loss'])} on {_rows(found)}.")
    say(f"Its Hessian by {found['parameters']:,} parameters took {found['products']} products.")
    if (sharpest := max(found["eigenvalues"])) > 0:
        say(f"Plain gradient descent is stable here with lr below {_short(2 / sharpest)}.")


def _status(tensor: Described) -> Text:
    style = {"ok": "green", "failed": "bold red"}.get(tensor["status"], "dim")
    return plain(f"{tensor['status']}, cut" if tensor["cut"] else tensor["status"], style)


def show_gradient_check(check: Described) -> None:
    """Print each tensor's result, and how many gradients agree with finite differences."""
    rows: list[list[Text | str]] = [
        [
            plain(tensor["path"]),
            _status(tensor),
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
