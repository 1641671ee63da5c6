"""This module defines `nncli inspect`, with `--trace`, `--gradcheck` and `--curvature`.

`model_tree.py` prints the default view.
"""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

from rich.text import Text
from typer import Argument, BadParameter, Exit, Option

from nncli.cli.options import AsJson, Plugins, Sets, Withs, print_json, repeatable
from nncli.cli.terminal import Described, plain, say, show_table
from nncli.wording import counted, number

GraphFormat = Literal["tree", "mermaid", "dot"]
_MOMENTS = ("mean", "std", "min", "max")


def inspect(
    path: Annotated[Path, Argument(metavar="RECIPE|RUN", help="A recipe or a run.")],
    no_timings: Annotated[bool, Option("--no-timings", help="Run nothing.")] = False,
    select: Annotated[
        list[str] | None, repeatable("--select", "SELECTOR", "Show only these nodes.")
    ] = None,
    stage: Annotated[str | None, Option(metavar="NAME", help="Default: the first.")] = None,
    format: Annotated[GraphFormat, Option(help="How to draw the graph.")] = "tree",
    trace: Annotated[
        bool, Option("--trace", help="Show values and gradients on one batch.")
    ] = False,
    gradcheck: Annotated[
        bool, Option("--gradcheck", help="Check gradients by finite differences.")
    ] = False,
    curvature: Annotated[
        bool, Option("--curvature", help="Find the loss's leading Hessian eigenvalues.")
    ] = False,
    rows: Annotated[
        str | None,
        Option(metavar="3,20-25", help="Training rows, from 0, for the three views above."),
    ] = None,
    code: Annotated[bool, Option("--code", help="Print the generated step.")] = False,
    sets: Sets = None,
    withs: Withs = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Show the graph: shapes, parameters, and measured forward and backward times."""
    is_diagram, reads_rows = format != "tree", trace or gradcheck or curvature
    if sum([trace, gradcheck, curvature, code, is_diagram]) > 1:
        views = "--format, --trace, --gradcheck, --curvature and --code"
        raise BadParameter(f"give only one of {views}")
    if as_json and (code or is_diagram):
        raise BadParameter("--json does not go with --format or --code")
    if code and select:
        raise BadParameter("--select does not go with --code")
    if rows is not None and not reads_rows:
        raise BadParameter("--rows needs --trace, --gradcheck or --curvature")
    ranges = () if rows is None else list(map(_range, rows.split(",")))

    from nncli import api
    from nncli.cli import model_tree
    from nncli.cli.progress import Progress

    is_timed = not (no_timings or code or is_diagram)
    if gradcheck:
        sets = [*(sets or ()), "dtype=float64"]
    inspected = api.open_for_inspection(
        path,
        api.Overrides(sets or (), withs or ()),
        stage=stage,
        data=is_timed or reads_rows,
        callback=Progress(),
    )
    selectors = select or ()
    if code:
        print(api.generated_code(inspected), end="")
    elif format != "tree":
        print(api.diagram(inspected, format, selectors=selectors), end="")
    elif trace:
        traced = api.trace(inspected, selectors=selectors, rows=ranges)
        (print_json if as_json else _show_trace)(traced)
    elif gradcheck:
        checked = api.check_gradients(inspected, selectors=selectors, rows=ranges)
        (print_json if as_json else _show_gradient_check)(checked)
        raise Exit(0 if checked["passed"] else 1)
    elif curvature:
        found = api.curvature(inspected, selectors=selectors, rows=ranges)
        (print_json if as_json else _show_curvature)(found)
    else:
        model = api.inspect(inspected, selectors=selectors, timings=is_timed)
        (print_json if as_json else model_tree.show_model)(model)


def _range(text: str) -> range:
    """Parse one part of `--rows`, such as `3` or `20-25`."""
    found = re.fullmatch(r"\s*(\d{1,18})(?:-(\d{1,18}))?\s*", text)
    if found and (rows := range(int(found[1]), int(found[2] or found[1]) + 1)):
        return rows
    message = f"{text!r} is not a row or a rising range; write, for example, 3,17,20-25"
    raise BadParameter(message, param_hint="--rows")


def _show_trace(trace: Described) -> None:
    """Print statistics of each value and its gradient, and name the first that is not finite."""
    rows: list[list[Text | str]] = []
    for module in trace["parts"]:
        name = plain(module["path"], "bold" if module["kind"] == "node" else "")
        rows.append([name, *_statistics(module["value"])])
        if module["gradient"]:
            rows.append([plain("  gradient", "dim"), *_statistics(module["gradient"])])
        elif module["kind"] in ("node", "parameter") and not _has_gradient_inside(module, trace):
            why = ": frozen" if module["frozen"] else ""
            rows.append([plain(f"  no gradient{why}", "dim")])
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
    stage = f" in the stage {result['stage']}" if result["stage"] else ""
    return counted(len(result["rows"]), "training row") + stage


def _show_curvature(found: Described) -> None:
    """Print the Hessian's leading eigenvalues, and the learning rate that they allow."""
    pairs = zip(found["eigenvalues"], found["errors"], strict=True)
    rows = [[str(n), number(value), _short(error)] for n, (value, error) in enumerate(pairs, 1)]
    show_table([""], ["eigenvalue", "within"], rows)
    say()
    say(f"The loss is {number(found['loss'])} on {_rows(found)}.")
    say(f"Its Hessian by {found['parameters']:,} parameters took {found['products']} products.")
    if (sharpest := max(found["eigenvalues"])) > 0:
        say(f"Plain gradient descent is stable here with lr below {_short(2 / sharpest)}.")


def _show_gradient_check(check: Described) -> None:
    """Print each tensor's result, and how many gradients agree with finite differences."""
    rows: list[list[Text | str]] = []
    for tensor in check["tensors"]:
        status = f"{tensor['status']}, cut" if tensor["cut"] else tensor["status"]
        style = {"ok": "green", "failed": "bold red"}.get(tensor["status"], "dim")
        figures = ("" if tensor[key] is None else _short(tensor[key]) for key in ("norm", "error"))
        rows.append([plain(tensor["path"]), plain(status, style), *figures])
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
