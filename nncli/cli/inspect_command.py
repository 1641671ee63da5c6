"""The command `nncli inspect`, which shows one of several views of a model."""

import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Exit, Option

from nncli.cli.options import AsJson, Plugins, Sets, Withs, print_json, repeatable

GraphFormat = Literal["tree", "mermaid", "dot"]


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
    from nncli.cli import inspection_tables, model_tree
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
        (print_json if as_json else inspection_tables.show_trace)(traced)
    elif gradcheck:
        checked = api.check_gradients(inspected, selectors=selectors, rows=ranges)
        (print_json if as_json else inspection_tables.show_gradient_check)(checked)
        raise Exit(0 if checked["passed"] else 1)
    elif curvature:
        found = api.curvature(inspected, selectors=selectors, rows=ranges)
        (print_json if as_json else inspection_tables.show_curvature)(found)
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
