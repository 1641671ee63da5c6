"""A model's description as a Mermaid or Graphviz diagram."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Described = Mapping[str, Any]
Kind = Literal["field", "node", "frozen", "elsewhere", "output"]

_MERMAID_SHAPES = {"field": '(["{}"])', "output": '(["{}"])', "elsewhere": '>"{}"]'}
_DOT_STYLES = {
    "field": ", shape=ellipse",
    "output": ", shape=ellipse",
    "elsewhere": ", style=dashed",
    "frozen": ', style=filled, fillcolor="#dbeafe"',
}


@dataclass
class Box:
    id: str
    """Made up, as a user's name may be a keyword of the diagram's language."""
    lines: list[str]
    kind: Kind
    inner: list[Box] = field(default_factory=list)
    is_switch: bool = False

    @property
    def ends(self) -> list[Box]:
        """A container's value is its last node's, and a switch's is that of any case."""
        last = self.inner if self.is_switch else self.inner[-1:]
        return [end for box in last for end in box.ends] or [self]


class Diagram:
    def __init__(self, model: Described) -> None:
        self.top: list[Box] = []
        self._boxes: dict[str, Box] = {}
        self._fields = {each["name"]: each for each in model["fields"]}
        for node in model["nodes"]:
            self._add(node["path"], _lines(node), "frozen" if node["frozen"] else "node", node)
        readers = {
            node["path"]: node["reads"]
            for node in model["nodes"]
            if not self._boxes[node["path"]].inner
        }
        for name, output in model["outputs"].items():
            if any(path in self._boxes for path in output["reads"]):
                self._add(key := f"output {name}", [name, _shape(output["shape"])], "output")
                readers[key] = output["reads"]
        edges = (
            (end.id, self._boxes[reader].id)
            for reader, paths in readers.items()
            for path in paths
            for end in self._source(path).ends
        )
        self.edges = list(dict.fromkeys(edges))

    def _add(self, key: str, lines: list[str], kind: Kind, node: Described | None = None) -> None:
        box = self._boxes[key] = Box(f"n{len(self._boxes)}", lines, kind)
        box.is_switch = node is not None and node["type"] == "switch"
        (self._boxes[node["parent"]].inner if node and node["parent"] else self.top).append(box)

    def _source(self, path: str) -> Box:
        if path not in self._boxes:
            if read := self._fields.get(path):
                self._add(path, [path, _shape(read["shape"])], "field")
            else:  # it was not selected
                self._add(path, [path], "elsewhere")
        return self._boxes[path]


def _shape(shape: Sequence[int]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def _lines(node: Described) -> list[str]:
    name = node["path"].removeprefix(f"{node['parent']}.")
    repeat = f" x{node['repeat']}" if node["repeat"] else ""
    lines = [name, f"{node['type']}{repeat} {_shape(node['shape'])}"]
    if node["shared"]:
        lines.append(f"shares {node['shared']}")
    if node["trainable"] < node["parameters"]:
        lines.append("frozen" if node["frozen"] else "part frozen")
    return lines


def mermaid(model: Described) -> str:
    def escaped(line: str) -> str:
        return re.sub(r"[^\w .,\[\]]|__", lambda m: "".join(f"#{ord(c)};" for c in m[0]), line)

    def drawn(boxes: Sequence[Box], indent: str) -> Iterator[str]:
        for box in boxes:
            lines = list(map(escaped, box.lines))
            if box.inner:
                yield f'{indent}subgraph {box.id} ["{", ".join(lines)}"]'
                yield from drawn(box.inner, f"{indent}  ")
                yield f"{indent}end"
            else:
                shape = _MERMAID_SHAPES.get(box.kind, '["{}"]').format("<br>".join(lines))
                yield f"{indent}{box.id}{shape}{':::frozen' * (box.kind == 'frozen')}"

    diagram = Diagram(model)
    edges = (f"  {source} --> {reader}" for source, reader in diagram.edges)
    style = "  classDef frozen fill:#dbeafe,color:#000"
    return "\n".join(["flowchart TD", *drawn(diagram.top, "  "), *edges, style, ""])


def dot(model: Described) -> str:
    def escaped(line: str) -> str:
        printable = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", line)
        return re.sub(r'["\\]', r"\\\g<0>", printable).replace("&", "&amp;")

    def drawn(boxes: Sequence[Box], indent: str) -> Iterator[str]:
        for box in boxes:
            label = "\\n".join(map(escaped, box.lines))
            if box.inner:
                yield f"{indent}subgraph cluster_{box.id} {{"
                yield f'{indent}  label="{label}";'
                yield from drawn(box.inner, f"{indent}  ")
                yield f"{indent}}}"
            else:
                yield f'{indent}{box.id} [label="{label}"{_DOT_STYLES.get(box.kind, "")}];'

    diagram = Diagram(model)
    edges = (f"  {source} -> {reader};" for source, reader in diagram.edges)
    start = ["digraph model {", "  node [shape=box];"]
    return "\n".join([*start, *drawn(diagram.top, "  "), *edges, "}", ""])
