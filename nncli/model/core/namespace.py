"""This module looks up the names that an expression can see, and reports those that it cannot."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from nncli.diagnostics import AlreadyReported, NncliError, Span, suggest
from nncli.model.modules import ModuleNode

# Members that users expect: NumPy's, and those that a field has only with certain options.
_INSTEAD_OF = {
    "T": "write `transpose({})`",
    "shape": "shapes are fixed: write the number, or `$FIELD.size`",
    "size": "for a field's number of elements, write `${}.size`",
    "classes": "for a field's number of classes, write `${}.classes`",
    "length": "only `tokens`, lists and a window with `pad: true` have it; `length: auto` reads "
    "the cells of a `number` or `category` as lists",
    "quantiles": "only a `features` field with `bins` has it",
    "labels": "only a `features` field with `one_hot` has it",
    "known": "only a target has it, with padding or under `data.blanks: mask`; `mask_all` gives "
    "it to `number` inputs too",
}


@dataclass(frozen=True)
class Namespace:
    """A `Namespace` holds the names that are visible at one point of a recipe.

    Nodes that are built later never appear in it, so a `use` sees what the original node saw.
    """

    outer: Namespace | None
    modules: Mapping[str, ModuleNode]
    """The modules of the innermost body. The builder adds to them as it goes."""
    positions: Mapping[str, int]
    """The position of every name of that body, built or not."""
    count: int
    """How many of those names are visible."""

    @classmethod
    def of(cls, modules: Mapping[str, ModuleNode], outer: Namespace | None = None) -> Namespace:
        """Make a namespace in which all of `modules` are visible, and shadow `outer`."""
        return cls(outer, modules, {name: i for i, name in enumerate(modules)}, len(modules))

    def get(self, name: str) -> ModuleNode | None:
        """Return the innermost visible module called `name`, if there is one."""
        for level in self.levels():
            if level.positions.get(name, level.count) < level.count:
                return level.modules[name]
        return None

    def find(self, path: str, span: Span | None) -> ModuleNode:
        """Return the module at a dotted path, or raise an error that suggests another path."""
        head, _, rest = path.partition(".")
        module = self.get(head)
        if module is None:
            raise self._unknown(head, span)
        while rest:
            name = rest if rest in module.members else rest.partition(".")[0]
            if name not in module.members:
                if module.is_incomplete:
                    raise AlreadyReported()
                parent = path.removesuffix(f".{rest}")
                known = (f"{parent}.{member}" for member in module.members)
                instead = _INSTEAD_OF.get(name, "").format(parent)
                advice = instead or suggest(f"{parent}.{name}", known)
                raise NncliError(f"`{parent}` has no `{name}`", span, help=advice)
            module, rest = module.members[name], rest[len(name) + 1 :]
        return module

    def levels(self) -> Iterator[Namespace]:
        """Yield this namespace and those around it. The last one holds the built-in names."""
        level: Namespace | None = self
        while level:
            yield level
            level = level.outer

    def _unknown(self, name: str, span: Span | None) -> NncliError:
        if any(name in level.positions for level in self.levels()):
            advice = "a node sees only the fields and the nodes above it"
            return NncliError(f"`{name}` is not defined yet", span, help=advice)
        visible = {x: found for at in self.levels() for x in at.modules if (found := self.get(x))}
        paths = (x.path for top in visible.values() for x in top.walk() if x.kind == "node")
        nested = next((path for path in paths if path.endswith(f".{name}")), None)
        advice = f"did you mean `{nested}`?" if nested else suggest(name, visible)
        return NncliError(f"unknown name `{name}`", span, help=advice)
