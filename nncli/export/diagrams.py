"""This module draws a model as a Mermaid or Graphviz diagram, from `inspect`'s description."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Description = Mapping[str, Any]
Kind = Literal["field", "node", "frozen", "unselected", "output"]

_MERMAID_SHAPES = {"field": '(["{}"])', "output": '(["{}"])', "unselected": '>"{}"]'}
_DOT_STYLES = {
    "field": ", shape=ellipse",
    "output": ", shape=ellipse",
    "unselected": ", style=dashed",
    "frozen": ', style=filled, fillcolor="#dbeafe"',
}


@dataclass
class Box:
    """A `Box` is one field, node or output of a diagram. A container's box has `children`."""

    id: str
    """A generated identifier, because a user's name may be a keyword of the diagram's language."""
    lines: list[str]
    kind: Kind
    children: list[Box] = field(default_factory=list)
    is_switch: bool = False

    @property
    def ends(self) -> list[Box]:
        """The boxes where its outgoing edges start: its last child, or every case of a switch."""
        last = self.children if self.is_switch else self.children[-1:]
        return [end for box in last for end in box.ends] or [self]


class Diagram:
    """A `Diagram` has the boxes and edges of a model, whatever language it is written in."""

    def __init__(self, model: Description) -> None:
        self.roots: list[Box] = []
        self._boxes: dict[str, Box] = {}
        self._fields = {each["name"]: each for each in model["fields"]}
        for node in model["nodes"]:
            kind: Kind = "frozen" if node["frozen"] else "node"
            box = self._add(node["path"], _lines(node), kind, node["parent"])
            box.is_switch = node["type"] == "switch"
        parents = {node["parent"] for node in model["nodes"]}
        readers = {x["path"]: x["reads"] for x in model["nodes"] if x["path"] not in parents}
        for name, output in model["outputs"].items():
            if any(path in self._boxes for path in output["reads"]):
                self._add(key := f"output {name}", [name, str(output["shape"])], "output")
                readers[key] = output["reads"]
        edges = (
            (end.id, self._boxes[reader].id)
            for reader, paths in readers.items()
            for path in paths
            for end in self._source(path).ends
        )
        self.edges = list(dict.fromkeys(edges))

    def _add(self, key: str, lines: list[str], kind: Kind, parent: str | None = None) -> Box:
        box = self._boxes[key] = Box(f"n{len(self._boxes)}", lines, kind)
        (self._boxes[parent].children if parent else self.roots).append(box)
        return box

    def _source(self, path: str) -> Box:
        """Return the box at which an edge starts, adding one for a field or an unselected node."""
        if path in self._boxes:
            return self._boxes[path]
        if source := self._fields.get(path):
            return self._add(path, [path, str(source["shape"])], "field")
        return self._add(path, [path], "unselected")


def _lines(node: Description) -> list[str]:
    """Return the lines of text in a node's box."""
    name = node["path"].removeprefix(f"{node['parent']}.")
    repeat = f" x{node['repeat']}" if node["repeat"] else ""
    lines = [name, f"{node['type']}{repeat} {node['shape']}"]
    if node["shared"]:
        lines.append(f"shares {node['shared']}")
    if node["trainable"] < node["parameters"]:
        lines.append("frozen" if node["frozen"] else "part frozen")
    return lines


def mermaid(model: Description) -> str:
    """Return the diagram as a Mermaid flowchart."""

    def escaped(line: str) -> str:
        return re.sub(r"[^\w .,\[\]]|__", lambda m: "".join(f"#{ord(c)};" for c in m[0]), line)

    def statements(boxes: Sequence[Box], indent: str) -> Iterator[str]:
        for box in boxes:
            lines = list(map(escaped, box.lines))
            if box.children:
                yield f'{indent}subgraph {box.id} ["{", ".join(lines)}"]'
                yield from statements(box.children, f"{indent}  ")
                yield f"{indent}end"
            else:
                shape = _MERMAID_SHAPES.get(box.kind, '["{}"]').format("<br>".join(lines))
                style = ":::frozen" if box.kind == "frozen" else ""
                yield f"{indent}{box.id}{shape}{style}"

    diagram = Diagram(model)
    edges = (f"  {source} --> {reader}" for source, reader in diagram.edges)
    style = "  classDef frozen fill:#dbeafe,color:#000"
    return "\n".join(["flowchart TD", *statements(diagram.roots, "  "), *edges, style, ""])


def dot(model: Description) -> str:
    """Return the diagram in Graphviz's DOT language."""

    def escaped(line: str) -> str:
        printable = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", line)
        return re.sub(r'["\\]', r"\\\g<0>", printable).replace("&", "&amp;")

    def statements(boxes: Sequence[Box], indent: str) -> Iterator[str]:
        for box in boxes:
            label = "\\n".join(map(escaped, box.lines))
            if box.children:
                yield f"{indent}subgraph cluster_{box.id} {{"
                yield f'{indent}  label="{label}";'
                yield from statements(box.children, f"{indent}  ")
                yield f"{indent}}}"
            else:
                yield f'{indent}{box.id} [label="{label}"{_DOT_STYLES.get(box.kind, "")}];'

    diagram = Diagram(model)
    edges = (f"  {source} -> {reader};" for source, reader in diagram.edges)
    start = ["digraph model {", "  node [shape=box];"]
    return "\n".join([*start, *statements(diagram.roots, "  "), *edges, "}", ""])
