"""This module finds the edges of a model's diagram: which nodes and fields each node reads."""

from collections.abc import Iterable, Iterator

from nncli.ir.graph import Value
from nncli.model.model import Model
from nncli.model.modules import ModuleNode


class NodeInputs:
    """`NodeInputs` finds what a node reads, looking through the inputs of its containers."""

    def __init__(self, model: Model) -> None:
        modules = [*model.fields.values(), *model.root.walk()]
        self._parent = {member: module for module in modules for member in module.members.values()}
        self._named = [module for module in modules if module.kind in ("node", "field")]
        self._sources = {
            x.value: x.sources for module in modules for x in module.reads if x.sources
        }

    def of_node(self, node: ModuleNode) -> list[str]:
        """Return the paths of the nodes and fields that `node` reads."""
        inside = {x for x in node.walk() if x.kind == "node"}  # a loop's `next` reads these
        candidates = dict.fromkeys(each for each in self._candidates(node) if each not in inside)
        return self._reached(_values(node)[0], candidates)

    def of_value(self, value: Value) -> list[str]:
        """Return the paths that `value` reads. Of several nodes with one value, the last counts."""
        return self._reached(value, {module.value: module for module in self._named}.values())

    def _candidates(self, node: ModuleNode) -> Iterator[ModuleNode]:
        """Yield the modules that `node` may read, with each container's input resolved."""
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
        """Return the paths of those `candidates` that `value` really depends on in the graph."""
        modules = list(candidates)
        stops = {each for module in modules for each in _values(module)}
        reached, pending = set[Value](), [value]
        while pending:
            if (value := pending.pop()) not in reached:
                reached.add(value)
                if value not in stops:
                    pending += self._sources.get(value, value.node.inputs)
        owners = (
            module if module.kind in ("node", "field") else self._parent.get(module)
            for module in modules
            if not reached.isdisjoint(_values(module))
        )
        return list(dict.fromkeys(owner.path for owner in owners if owner))


def _values(module: ModuleNode) -> list[Value]:
    return [*module.inner_values, *filter(None, [module.value])]
