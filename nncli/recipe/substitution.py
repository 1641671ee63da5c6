"""This module substitutes `$names`: vars, block arguments and facts about the data."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from nncli.diagnostics import AlreadyReported, NncliError, Span, did_you_mean, suggest
from nncli.recipe.tree import Item, VerbatimNumber

MAX_CHAIN = 32
MAX_EXPANSION = 100_000

_REFERENCE = re.compile(r"\$(?:\$|\{(?P<braced>[^{}]*)\}|(?P<bare>[^\W\d]\w*(?:\.\w+)*))")


FAILED = AlreadyReported
"""The value of a name whose error is reported already. Using the name raises this class."""


class Reference(NamedTuple):
    """A `$name` at `text[start:end]`. The name of `$$` is `$`."""

    name: str
    start: int
    end: int


@dataclass
class _ExpansionLimit:
    """This limits what one use of a name expands to, so that vars can't double for ever."""

    left: int = MAX_EXPANSION


@dataclass(frozen=True, eq=False)
class Names:
    """A scope of `$` values.

    A value sees its own layer and those below, so a block's argument never changes a var.
    Dotted names are facts about the data, which every layer sees whenever they were added.
    """

    _layers: tuple[Mapping[str, Any], ...] = ()
    _facts: Mapping[str, Any] = field(default_factory=dict)
    _trail: tuple[tuple[int, str], ...] = ()  # the layers and names being expanded
    _budget: _ExpansionLimit | None = None
    verbatim: bool = False
    """Whether `$` is an ordinary character."""

    def with_values(self, values: Mapping[str, Any]) -> Names:
        """Return this scope with a new layer on top, of Items or of plain values."""
        facts = {name: value for name, value in values.items() if "." in name}
        layer = {name: value for name, value in values.items() if name not in facts}
        return Names((*self._layers, layer), {**self._facts, **facts})

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(name for each in (*self._layers, self._facts) for name in each))

    def __contains__(self, name: object) -> bool:
        return any(name in each for each in (*self._layers, self._facts))

    def bind(self, item: Item) -> Item:
        """Return `item` with its `$names` bound to this scope, wherever it is used later."""
        return replace(item, value=item.map(self.bind), scope=item.scope or self)

    def references(self, item: Item, start: int = 0, end: int | None = None) -> list[Reference]:
        """Return the references in a text item, or in `value[start:end]`."""
        scope = item.scope or self
        if scope.verbatim or not isinstance(item.value, str):
            return []
        found = []
        for match in _REFERENCE.finditer(item.value, start, end or len(item.value)):
            if name := match["bare"]:
                # `$y.classes` is one name, while `$name.csv` is a name and some text.
                head = name.partition(".")[0]
                fact = ".".join(name.split(".")[:2])
                name = head if head in scope and fact not in scope else fact
                found.append(Reference(name, match.start(), match.start() + 1 + len(name)))
            else:
                name = "$" if match["braced"] is None else match["braced"].strip()
                found.append(Reference(name, *match.span()))
        return found

    def lone_reference(self, item: Item) -> Reference | None:
        """Return the reference that is the whole of `item`, if there is one."""
        match self.references(item):
            case [only] if only.name != "$" and (only.start, only.end) == (0, len(item.value)):
                return only
        return None

    def look_up(self, item: Item, reference: Reference) -> Item:
        """Return the value of one of `item`'s references, bound to the scope that defines it."""
        span = item.locate(reference.start, reference.end)
        found = (item.scope or self).find(reference.name, span, item)
        if found.value is FAILED:
            raise AlreadyReported()
        return found

    def resolve(self, item: Item) -> Item:
        """Return the value of `item` if it is a lone `$name`, and otherwise `item` itself."""
        while reference := self.lone_reference(item):
            item = replace(self.look_up(item, reference), key_span=item.key_span, label=item.label)
        return item

    def splice(self, item: Item, start: int = 0, end: int | None = None) -> str:
        """Return a scalar, or part of one, as text with its references filled in."""
        pieces = []
        for reference in self.references(item, start, end):
            pieces += [item.value[start : reference.start], self._text_of(item, reference)]
            start = reference.end
            if sum(map(len, pieces)) > MAX_EXPANSION:
                raise _too_large(reference.name, item.span)
        return "".join(pieces) + item.spelling[start:end]

    def _text_of(self, item: Item, reference: Reference) -> str:
        if reference.name == "$":
            return "$"
        found = self.resolve(self.look_up(item, reference))
        if not found.is_scalar or found.value is None:
            raise NncliError(
                f"`${reference.name}` is {found.describe()}, so it can't be part of a text",
                item.locate(reference.start, reference.end),
                help=f"write `${reference.name}` alone, or give it a number or a text",
            )
        return self.splice(found)

    def find(self, name: str, span: Span, user: Item) -> Item:
        """Return the value of `name`, which `user` refers to at `span`. Refuse cycles."""
        if name not in self:
            known = [f"${each}" for each in self]
            advice = suggest(f"${name}", known) if known else "define it under `vars`"
            advice = did_you_mean(f"${name}", known) or f"{advice}; for a dollar sign, write `$$`"
            raise NncliError(f"unknown name `${name}`", span, help=advice)

        depths = [depth for depth, layer in enumerate(self._layers) if name in layer]
        depth = depths[-1] if depths else len(self._layers)
        value = self._layers[depth][name] if depths else self._facts[name]
        if not isinstance(value, Item):
            return VERBATIM.bind(Item.of(value, span, user.folder))

        trail = (*self._trail, (depth, name))
        if trail[-1] in self._trail:
            cycle = " -> ".join(f"${each}" for _, each in trail[trail.index(trail[-1]) :])
            raise NncliError(
                f"`${name}` is defined by itself: {cycle}",
                span,
                help="give one of these names a value of its own",
            )
        budget = self._budget or _ExpansionLimit()
        budget.left -= sum(1 for _ in value.walk())
        if budget.left < 0 or len(trail) > MAX_CHAIN:
            raise _too_large(trail[0][1], value.span)

        layers = self._layers[: depth + 1]
        if len(depths) > 1:  # in `args: {width: 2 * $width}`, the second is the var
            layers = (*layers[:-1], {k: v for k, v in layers[-1].items() if k != name})
        return Names(layers, self._facts, trail, budget).bind(value)


VERBATIM = Names(verbatim=True)


def resolve_plain(item: Item, names: Names, keep: Collection[str] = ()) -> Any:
    """Return plain data with the vars filled in, which means the same when read without them.

    Facts about the data and the names in `keep` stay as written. Paths stay relative, while
    `Options.dump` makes them absolute.
    """

    def is_kept(item: Item, reference: Reference) -> bool:
        # Inside a var, a name is another var even if an argument is called the same.
        name = reference.name
        return name == "$" or "." in name or (name in keep and item.scope is None)

    def plain(item: Item) -> Any:
        if not item.is_scalar:
            return item.map(plain)
        if not isinstance(item.value, str):
            return VerbatimNumber.keep(item.value, item.spelling)
        if (item.scope or names).verbatim:
            return item.value.replace("$", "$$")
        if (lone := names.lone_reference(item)) and not is_kept(item, lone):
            return plain(names.look_up(item, lone))

        text, rest = item.value, len(item.value)
        written = ""  # built from the right, to see what will follow each reference
        for reference in reversed(names.references(item)):
            written = text[reference.end : rest] + written
            piece = text[reference.start : reference.end]
            if not is_kept(item, reference):
                value = plain(names.look_up(item, reference))
                piece = _inline(value, text[: reference.start], written)
            written, rest = _joined(piece, written), reference.start
            if len(written) > MAX_EXPANSION:
                raise _too_large(reference.name, item.span)
        return text[:rest] + written

    return plain(item)


def _inline(value: Any, before: str, after: str) -> str:
    """Return a value as part of a text, in brackets if it would not stay one operand."""
    if isinstance(value, list):
        return f"[{', '.join(_inline(each, '', '') for each in value)}]"
    text = "None" if value is None else Item.of(value).spelling
    if isinstance(value, str):
        is_compound = re.search(r"[-+*/@%<>=\s]", text)
        is_part_of_word = re.search(r"[\w.}]\Z", before) or re.match(r"[\w.$]", after)
        is_in_path = re.fullmatch(r"[\w${}~./-]*\.[A-Za-z]\w*", before + after)
        needs_brackets = is_compound and not (is_part_of_word or (is_in_path and "+" not in text))
    else:
        needs_brackets = text.startswith("-") and after.lstrip().startswith("**")
    return f"({text})" if needs_brackets and (before or after) else text


def _joined(left: str, right: str) -> str:
    """Return `left + right`, with braces round a final `$name` that would run into `right`."""
    if re.match(r"\w", right):
        left = re.sub(r"(?<!\$)\$([^\W\d][\w.]*)\Z", r"${\1}", left)
    return left + right


def _too_large(name: str, span: Span) -> NncliError:
    return NncliError(
        f"`${name}` expands too far",
        span,
        help=f"a name may pass through {MAX_CHAIN} others, "
        f"and come to {MAX_EXPANSION:,} values or characters",
    )
