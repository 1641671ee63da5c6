"""A target's section: a confusion matrix or predicted against actual, and the worst rows."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from nncli.export.report.axes import Axes, Scale
from nncli.export.report.findings import Finding
from nncli.export.report.markup import (
    clipped,
    figure,
    label,
    note,
    shortened,
    svg,
    table,
    tag,
    text,
)
from nncli.ir.types import Array

Pairs = Counter[tuple[int, int]]
"""How often each actual class was predicted as each class."""

_MOST_CLASSES = 100
_MOST_WITH_COUNTS = 24  # classes; with more, a cell is too small for its count
_LONGEST_LABEL = 30
_MOST_CONFUSIONS = 10
_MOST_POINTS = 2000
_MOST_PLOTS = 6


def target_section(found: Finding) -> Iterator[Element]:
    yield tag("h2", f"Predictions of {found.name}")
    rows, total = len(found.actual), found.split_rows
    which = f"All {total:,}" if rows == total else f"A random {rows:,} of the {total:,}"
    caveat = " No rows were held out, so this flatters the model." * (found.split == "train")
    yield note(f"{which} rows of the {found.split} split.{caveat}")
    if found.known.any():
        yield from _classes(found, found.labels) if found.labels else _numbers(found)
        yield tag("h3", "The worst rows")
        yield _worst_rows(found)


def _classes(found: Finding, labels: Sequence[str]) -> Iterator[Element]:
    codes = (found.actual * len(labels) + found.predicted)[found.known]
    pairs: Pairs = Counter()
    for code, count in zip(
        *map(np.ndarray.tolist, np.unique(codes, return_counts=True)), strict=True
    ):
        pairs[divmod(code, len(labels))] = count
    totals = np.bincount(found.actual[found.known], minlength=len(labels)).tolist()
    shown = {each for pair in pairs for each in pair}
    if len(shown) > _MOST_CLASSES:
        shown = set(sorted(shown, key=lambda each: (-totals[each], each))[:_MOST_CLASSES])
        yield note(f"The matrix shows the {_MOST_CLASSES} most frequent classes.")
    yield _matrix(pairs, totals, {each: label(labels[each]) for each in sorted(shown)})
    yield note("Colour is a cell's share of its actual class: blue is right, and red is wrong.")
    wrong = [(pair, count) for pair, count in pairs.most_common() if pair[0] != pair[1]]
    if wrong and len(shown) > _MOST_WITH_COUNTS:
        yield tag("h3", "The commonest confusions")
        rows = (
            [label(labels[actual]), label(labels[guess]), f"{n:,}", f"{n / totals[actual]:.0%}"]
            for (actual, guess), n in wrong[:_MOST_CONFUSIONS]
        )
        yield table(["actual", "predicted"], ["times", "of the class"], rows)


def _matrix(pairs: Pairs, totals: Sequence[int], names: dict[int, str]) -> Element:
    has_counts = len(names) <= _MOST_WITH_COUNTS
    cell = min(48, 820 // len(names)) if has_counts else min(20, max(10, 820 // len(names)))
    font = min(12, cell - 1)
    longest = 0.6 * font * min(_LONGEST_LABEL, max(map(len, names.values())))
    is_turned = longest > cell
    left, top, side = longest + 32, (longest if is_turned else font) + 32, cell * len(names)
    places = {each: place * cell for place, each in enumerate(names)}
    parts = [tag("rect", x=left, y=top, width=side, height=side, class_="frame")]
    for each, name in names.items():
        middle = places[each] + cell / 2
        parts.append(clipped(left - 6, top + middle + font / 3, name, _LONGEST_LABEL, "end"))
        if is_turned:
            turn = f"translate({left + middle + font / 3:.1f} {top - 6:.1f}) rotate(-90)"
            parts.append(clipped(0, 0, name, _LONGEST_LABEL, "start", transform=turn))
        else:
            parts.append(text(left + middle, top - 6, name, "middle"))
    for (actual, guess), count in pairs.items():
        if actual in names and guess in names:
            x, y = left + places[guess], top + places[actual]
            tip = tag("title", f"{names[actual]} as {names[guess]}: {count:,}")
            kind = "right" if actual == guess else "wrong"
            shade = 0.12 + 0.63 * math.sqrt(count / totals[actual])
            box = {"x": x, "y": y, "width": cell, "height": cell}
            parts.append(tag("rect", tip, class_=kind, fill_opacity=shade, **box))
            if has_counts:
                parts.append(
                    text(x + cell / 2, y + cell / 2 + 4, str(count), "middle", class_="in")
                )
    turn = f"translate(13 {top + side / 2:.1f}) rotate(-90)"
    parts.append(text(0, 0, "actual", "middle", transform=turn, class_="heading"))
    parts.append(text(left + side / 2, 13, "predicted", "middle", class_="heading"))
    body = tag("g", *parts, font_size=font)
    return svg(left + side + 8, top + side + 2, "confusion matrix", body)


def _numbers(found: Finding) -> Iterator[Element]:
    """Each column has a plot of its own, as it has units of its own."""
    entries = {found.name: slice(None)}
    if len(found.columns) == found.actual.shape[1] <= _MOST_PLOTS:
        entries = {name: slice(at, at + 1) for at, name in enumerate(found.columns)}
    usable = found.known & np.isfinite(found.predicted)
    plots = (
        _scatter(name, *(each[:, at][usable[:, at]] for each in (found.actual, found.predicted)))
        for name, at in entries.items()
        if usable[:, at].any()
    )
    yield tag("div", *plots, class_="charts")
    thinned = f" A plot shows {_MOST_POINTS:,} points at most." * bool(usable.sum() > _MOST_POINTS)
    yield note(f"A right prediction lies on the line.{thinned}")


def _scatter(name: str, actual: Array, predicted: Array) -> Element:
    picked = np.random.default_rng(0).permutation(len(actual))[:_MOST_POINTS]
    across, up = actual[picked].tolist(), predicted[picked].tolist()
    scale = Scale.around(across + up)
    axes = Axes(scale, scale, 440, 420)
    ends = axes.points([(scale.low, scale.low), (scale.high, scale.high)])
    dots = (
        tag("circle", cx=round(axes.x(x), 1), cy=round(axes.y(y), 1), r=2.5)
        for x, y in zip(across, up, strict=True)
    )
    line = tag("path", d="M" + "L".join(ends), class_="kept")
    return axes.drawn(f"predicted {name}", "actual", line, tag("g", *dots, class_="points"))


def _worst_rows(found: Finding) -> Element:
    labels, worst = found.labels, found.worst
    words = {"row": [miss.place for miss in worst]}
    if any(miss.text for miss in worst):
        words["text, as read"] = [shortened(label(miss.text), 120) for miss in worst]
    if (entries := found.actual.shape[1]) > 1:
        names = found.columns if len(found.columns) == entries else range(entries)
        words["entry"] = [str(names[miss.entry]) for miss in worst]
    if labels:
        words["actual"] = [label(labels[int(miss.actual)]) for miss in worst]
        words["predicted"] = [label(labels[int(miss.predicted)]) for miss in worst]
        figures = {"probability of actual": [math.exp(-miss.loss) for miss in worst]}
    else:
        figures = {
            "actual": [miss.actual for miss in worst],
            "predicted": [miss.predicted for miss in worst],
            "error": [miss.predicted - miss.actual for miss in worst],
        }
    columns = [*words.values(), *(map(figure, each) for each in figures.values())]
    return table(list(words), list(figures), zip(*columns, strict=True))
