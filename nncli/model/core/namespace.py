"""Which names an expression sees, and what they stand for."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from nncli.diagnostics import AlreadyReported, NncliError, Span, suggest
from nncli.model.modules import ModuleNode

# Members that users expect: NumPy's, and those that a field has only with certain options.
_INSTEAD_OF = {
    "T": "write `transpose({})`",
    "shape": "shapes are fixed: write the number, or `$FIELD.size`",
    "size": "for a field's number of entries, write `${}.size`",
    "classes": "for a field's number of classes, write `${}.classes`",
    "length": "only a `tokens` field has it, or a window with `pad: true`",
    "known": "only a target has it, with padding or under `data.blanks: mask`",
}


@dataclass(eq=False)
class Level:
    """The names of one body, in the order in which they became visible."""

    outer: Namespace | None
    coming: Collection[str] = ()
    """All the names that it will have, to explain one that is used too early."""
    entries: dict[str, tuple[int, ModuleNode]] = field(default_factory=dict)

    def add(self, name: str, part: ModuleNode) -> None:
        self.entries[name] = (len(self.entries), part)

    def so_far(self) -> Namespace:
        return Namespace(self, len(self.entries))


@dataclass(frozen=True)
class Namespace:
    """What was visible at one point. It stays so, and a later `use` reads the same names."""

    level: Level
    count: int

    def _outwards(self) -> Iterator[Namespace]:
        each: Namespace | None = self
        while each:
            yield each
            each = each.level.outer

    def get(self, name: str) -> ModuleNode | None:
        for each in self._outwards():
            place, part = each.level.entries.get(name, (each.count, None))
            if place < each.count:
                return part
        return None

    def find(self, path: str, span: Span | None) -> ModuleNode:
        head, _, rest = path.partition(".")
        part = self.get(head)
        if part is None:
            raise self._unknown(head, span)
        while rest:
            name = rest if rest in part.members else rest.partition(".")[0]
            if name not in part.members:
                if part.is_incomplete:
                    raise AlreadyReported()
                known = path.removesuffix(rest)
                advice = _advice_on_member(known[:-1], name, part)
                raise NncliError(f"`{known[:-1]}` has no `{name}`", span, help=advice)
            part, rest = part.members[name], rest[len(name) + 1 :]
        return part

    def _unknown(self, name: str, span: Span | None) -> NncliError:
        if any(name in each.level.coming for each in self._outwards()):
            advice = "a node sees only the fields and the nodes above it"
            return NncliError(f"`{name}` is not defined yet", span, help=advice)
        visible = {
            known: part
            for each in self._outwards()
            for known, (place, part) in each.level.entries.items()
            if place < each.count
        }
        inner = (p.path for top in visible.values() for p in top.walk() if p.kind == "node")
        nested = next((path for path in inner if path.endswith(f".{name}")), None)
        advice = f"did you mean `{nested}`?" if nested else suggest(name, visible)
        return NncliError(f"unknown name `{name}`", span, help=advice)


def _advice_on_member(path: str, name: str, part: ModuleNode) -> str:
    if name in _INSTEAD_OF:
        return _INSTEAD_OF[name].format(path)
    return suggest(f"{path}.{name}", [f"{path}.{member}" for member in part.members])
