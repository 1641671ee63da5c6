"""Which nodes and fields each node reads, seen through the inputs of containers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from nncli.ir.graph import Value
from nncli.model.model import Model
from nncli.model.modules import ModuleNode


class Wiring:
    def __init__(self, model: Model) -> None:
        parts = [*model.fields.values(), *model.root.walk()]
        self._parent = {member: part for part in parts for member in part.members.values()}
        self._named = [part for part in parts if part.kind in ("node", "field")]
        self._sources = {x.value: x.sources for part in parts for x in part.reads if x.sources}

    def of_node(self, node: ModuleNode) -> list[str]:
        inside = {part for part in node.walk() if part.kind == "node"}  # as a loop's `next` reads
        candidates = dict.fromkeys(each for each in self._candidates(node) if each not in inside)
        return self._reached(_values(node)[0], candidates)

    def of_value(self, value: Value) -> list[str]:
        """Where several nodes have one value, as dropout has outside training, the last."""
        return self._reached(value, {part.value: part for part in self._named}.values())

    def _candidates(self, node: ModuleNode) -> Iterator[ModuleNode]:
        parent = self._parent.get(node)
        for read in node.reads:
            if read.type == "input" and read.kind == "result":
                for container in read.reads:
                    if container is not node:  # a `when` or `until` reads its own container's
                        yield from self._candidates(container)
            elif read is parent:
                yield from self._candidates(read)
            else:
                yield read
        if parent and parent.repeats:
            yield from self._candidates(parent)  # only the first input is chained

    def _reached(self, value: Value, candidates: Iterable[ModuleNode]) -> list[str]:
        """A container may have several inputs. The graph tells which of them a node uses."""
        parts = list(candidates)
        stops = {each for part in parts for each in _values(part)}
        reached, pending = set[Value](), [value]
        while pending:
            if (value := pending.pop()) not in reached:
                reached.add(value)
                if value not in stops:
                    pending += self._sources.get(value, value.node.inputs)
        owners = (
            part if part.kind in ("node", "field") else self._parent.get(part)
            for part in parts
            if not reached.isdisjoint(_values(part))
        )
        return list(dict.fromkeys(owner.path for owner in owners if owner))


def _values(part: ModuleNode) -> list[Value]:
    return [*part.inner_values, *filter(None, [part.value])]
