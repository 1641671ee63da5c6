"""This module draws the report's model graph: a line for each node, input arcs and time bars."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element

from nncli.export.report.markup import clipped, note, svg, tag, text

Description = Mapping[str, Any]

_UNTIMED = "nncli inspect measures its times."
_PASSES = ("forward", "backward")
_MAX_LINES = 80
# In pixels: a line's height, the top and left margins, and one level of nesting.
_LINE, _TOP, _ARCS, _INDENT = 22, 36, 70, 14
# The columns' horizontal positions, and two widths.
_TYPE, _SHAPE, _PARAMETERS, _BARS, _LONGEST_BAR, _WIDTH = 300, 470, 670, 690, 190, 1000


def graph_section(model: Description, timed: str | None) -> Iterator[Element]:
    """Yield the section, from `inspect`'s description. `timed` says how any times were measured."""
    yield tag("h2", "Graph")
    depths: dict[str | None, int] = {None: -1}
    for node in model["nodes"]:
        depths[node["path"]] = depths[node["parent"]] + 1
    deepest = max(depths.values())
    while deepest and sum(depth <= deepest for depth in depths.values()) > _MAX_LINES:
        deepest -= 1
    nodes = [node for node in model["nodes"] if depths[node["path"]] <= deepest][:_MAX_LINES]
    fields = [{**each, "path": each["name"], "type": "field"} for each in model["fields"]]
    lines = [*fields, *nodes]
    heights = {each["path"]: _TOP + _LINE * index for index, each in enumerate(lines)}

    columns = (_ARCS + 12, "node"), (_TYPE, "type"), (_SHAPE, "shape")
    parts = [text(x, 14, name, class_="heading") for x, name in columns]
    parts.append(text(_PARAMETERS, 14, "parameters", "end", class_="heading"))
    if timed:
        yield tag("p", *(tag("span", name, class_=f"key {name}") for name in _PASSES))
        parts.append(text(_BARS, 14, "ms, forward + backward", class_="heading"))
    parts += _arcs(model["nodes"], heights)
    slowest = max((sum(_times(node)) for node in nodes), default=0)
    for each in lines:
        parts += _line(each, heights[each["path"]], depths.get(each["path"], 0), slowest)
    yield svg(_WIDTH, _TOP + _LINE * (len(lines) - 0.5), "the model's graph", *parts)
    hidden = len(model["nodes"]) - len(nodes)
    more = f" {hidden:,} more nodes are not drawn; nncli inspect shows all." if hidden else ""
    yield note(f"An arc joins a node to one above that it reads. {timed or _UNTIMED}{more}")


def _arcs(nodes: Sequence[Description], heights: Mapping[str, int]) -> Iterator[Element]:
    """Draw an arc from each node to each input. A hidden node's arcs end at its container."""
    drawn_at: dict[str, int | None] = dict(heights)
    for node in nodes:
        drawn_at.setdefault(node["path"], drawn_at.get(node["parent"]))
    ends = ((drawn_at.get(read), drawn_at[x["path"]]) for x in nodes for read in x["reads"])
    for start, end in dict.fromkeys(ends):
        if start and end and start != end:
            bulge = _ARCS - min(_ARCS + 15, 6 + abs(end - start) // 3)
            curve = f"M{_ARCS} {start}C{bulge} {start} {bulge} {end} {_ARCS} {end}"
            yield tag("path", d=curve, class_="arc")


def _times(node: Description) -> tuple[float, float]:
    """Return a node's forward and backward milliseconds."""
    return node.get("forward_ms") or 0, node.get("backward_ms") or 0


def _line(node: Description, y: int, depth: int, slowest: float) -> Iterator[Element]:
    """Draw one node's name, type, shape, parameters and times at the height `y`."""
    name = node["path"].removeprefix(f"{node.get('parent')}.")
    kind = node["type"] + (f" x{node['repeat']}" if node.get("repeat") else "")
    kind += "".join(f", {flag}" for flag in ("frozen", "shared") if node.get(flag))
    indent = _INDENT * min(depth, 8)
    yield tag("circle", cx=_ARCS, cy=y, r=3, class_="joint")
    room = (_TYPE - _ARCS - indent) // 8
    yield clipped(_ARCS + 12 + indent, y + 4, name, room, "start", class_="in")
    yield clipped(_TYPE, y + 4, kind, 26, "start")
    yield clipped(_SHAPE, y + 4, str(node["shape"]), 20, "start")
    if node.get("parameters"):
        yield text(_PARAMETERS, y + 4, f"{node['parameters']:,}", "end")
    if any(times := _times(node)):
        x = float(_BARS)
        for direction, time in zip(_PASSES, times, strict=True):
            width = _LONGEST_BAR * time / slowest
            yield tag("rect", x=x, y=y - 6, width=width, height=12, class_=direction)
            x += width
        shown = (f"{time:.{3 if time < 1 else 1}f}" for time in (times if times[1] else times[:1]))
        yield text(x + 6, y + 4, " + ".join(shown))
