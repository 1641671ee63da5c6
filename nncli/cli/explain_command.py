"""This module defines the command `explain`."""

from collections.abc import Sequence

from nncli.cli.options import AsJson, HeldOutData, Plugins, RunPath, Sets, Withs, print_json
from nncli.cli.terminal import Cells, Described, plain, say, show_table
from nncli.wording import counted, number

_COLUMNS, _EFFECTS, _CURVES, _POINTS = 20, 5, 4, 6
_BAR = 30


def explain(
    run: RunPath,
    data: HeldOutData = None,
    sets: Sets = None,
    withs: Withs = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Rank the columns by importance, and show how the leading ones move the prediction."""
    from nncli import api
    from nncli.cli.progress import Progress

    result = api.explain(run, data, api.Overrides(sets or (), withs or ()), callback=Progress())
    (print_json if as_json else _show_explanation)(result)


def _show_explanation(result: Described) -> None:
    source = result["data"] or f"the {result['split']} split"
    measure = "rise in loss" if result["measure"] == "loss" else "change in the prediction"
    say(
        f"The {measure} when a column is shuffled, on {counted(result['rows'], 'row')} of {source}:"
    )
    shown = [*result["importance"].items()][:_COLUMNS]
    largest = max(shown[0][1], 1e-300)
    rows: Cells = [
        [plain(x), "█" * round(_BAR * max(rise, 0) / largest), f"{rise:z.4f}"] for x, rise in shown
    ]
    show_table(["column", ""], ["importance"], rows)
    if others := result["columns"] - len(shown):
        say(f"{counted(others, 'further column')} of less importance.")
    for column, effect in [*result["effects"].items()][:_EFFECTS]:
        say()
        _show_effect(column, effect)


def _show_effect(column: str, effect: Described) -> None:
    """Print the mean prediction at a few of a column's values, for the curves that move most."""
    values, curves = effect["values"], effect["predictions"]
    points: Sequence[int] = range(len(values))
    if effect["kind"] != "text":
        points = sorted({at * (len(values) - 1) // (_POINTS - 1) for at in range(_POINTS)})
    leading = sorted(curves, key=lambda name: min(curves[name]) - max(curves[name]))[:_CURVES]
    names = [name for name in curves if name in leading]
    rows: Cells = [
        [plain(_cell(values[at])), *(number(curves[x][at]) for x in names)] for at in points
    ]
    show_table([column], names, rows)


def _cell(value: str | float | None) -> str:
    return "(blank)" if value is None else value if isinstance(value, str) else f"{value:.10g}"
