"""This module reports on a search: the score over time and against each setting, and the best."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from nncli.export.report.axes import Axes, AxisScale, ChoiceScale
from nncli.export.report.markup import format_number, note, table, tag

Record = Mapping[str, Any]

_MAX_POINTS = 1000
_MAX_LEADERS = 10
_LOG_FROM = 10  # the ratio of a setting's largest value to its smallest


def search_section(trials: Sequence[Record], summary: Mapping[str, Any]) -> Iterator[Element]:
    metric, sign = summary["metric"], -1 if summary["goal"] == "max" else 1
    weights = {each["trial"]: each["weight"] for each in summary["ensemble"]}
    scored = [each for each in trials if each["state"] in ("complete", "stopped")]
    scored.sort(key=lambda each: sign * each["score"])
    # A few very bad scores would squeeze all others into one line.
    middle = float(np.median([each["score"] for each in scored]))
    worst = sign * middle + 5 * abs(middle - scored[0]["score"])
    shown = [x for x in scored if sign * x["score"] <= worst or len(scored) < 5][:_MAX_POINTS]
    y_scale = AxisScale.around([each["score"] for each in shown], may_be_log=True)

    def dots(axes: Axes, points: Sequence[tuple[float, Record]]) -> Iterator[Element]:
        for x, each in points[::-1]:
            style = "valid" if each["trial"] in weights else "points"
            tip = tag("title", f"trial {each['trial']}: {format_number(each['score'])}")
            yield tag("circle", tip, cx=axes.x(x), cy=axes.y(each["score"]), r=3.5, class_=style)

    by_time = sorted(shown, key=lambda each: each["elapsed"])
    times = [each["elapsed"] for each in by_time]
    axes = Axes(AxisScale.around([0, *times]), y_scale, 330, 220)
    best = accumulate((each["score"] for each in by_time), max if sign < 0 else min)
    corners = [f"H{axes.x(x):.1f}V{axes.y(y):.1f}" for x, y in zip(times, best, strict=True)]
    start = f"M{axes.x(times[0]):.1f} {axes.y(by_time[0]['score']):.1f}"
    line = tag("path", d=start + "".join(corners), class_="curve rate")
    charts = [axes.draw(metric, "seconds", line, *dots(axes, [*zip(times, by_time, strict=True)]))]
    paths = list(dict.fromkeys(path for each in trials for path in each["settings"]))
    for path in paths:
        if having := [each for each in shown if path in each["settings"]]:
            x_scale, positions = _setting_scale([each["settings"][path] for each in having])
            axes = Axes(x_scale, y_scale, 330, 220)
            charts.append(
                axes.draw(metric, path, *dots(axes, [*zip(positions, having, strict=True)]))
            )

    states = [each["state"] for each in trials]
    counts = ", ".join(f"{states.count(state):,} {state}" for state in dict.fromkeys(states))
    yield tag("h2", "Search")
    yield tag("p", f"Trials: {counts}.")
    yield tag("div", *charts, class_="charts")
    hidden = f" The worst {len(scored) - len(shown):,} are left out." if shown != scored else ""
    yield note(f"A dot is a trial's validation score, in orange if the model has it.{hidden}")
    rows = (
        [
            str(each["trial"]),
            *map(format_number, (each["score"], weights.get(each["trial"]))),
            *(_shown(each["settings"].get(path, "default")) for path in paths),
        ]
        for rank, each in enumerate(scored)
        if rank < _MAX_LEADERS or each["trial"] in weights
    )
    yield table(["trial"], [metric, "weight", *paths], rows)


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _setting_scale(values: Sequence[Any]) -> tuple[AxisScale, Sequence[float]]:
    """Return the axis for a setting's values, and where each lies on it."""
    if all(type(each) in (int, float) for each in values):
        return AxisScale.around(values, may_be_log=True, log_from=_LOG_FROM), values
    texts = list(map(_shown, values))
    names = tuple(sorted(set(texts)))
    return ChoiceScale(-0.5, len(names) - 0.5, names=names), list(map(names.index, texts))
