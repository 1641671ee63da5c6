"""A loop, switch or clone is built again, with zeros added to one of the nodes inside it.

The derivative by those zeros is the derivative by that node, at each step or slice.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.types import ORIGIN, Origin, using
from nncli.model.modules import ModuleNode

if TYPE_CHECKING:
    from nncli.model.building.builder import ModelBuilder
    from nncli.model.core.scope import Scope


@dataclass(frozen=True)
class Perturbation:
    path: str
    zeros: Callable[[], Value]
    """It gives those for the step or slice that is being built."""

    def narrowed(self, pick: Callable[[Value], Value]) -> Perturbation:
        return replace(self, zeros=lambda: pick(self.zeros()))

    def in_copy(self, clone: str, number: int, place: Value) -> Perturbation:
        """All copies share one graph, so each gets the zeros and a mask picks the copy."""
        meant, dot, rest = self.path.removeprefix(f"{clone}.").partition(".")
        if not (self.path.startswith(f"{clone}.") and meant.isdigit()):
            return self
        masked = self.narrowed(lambda zeros: ops.mask(ops.equal(place, int(meant)), zeros))
        return replace(masked, path=f"{clone}.{number}{dot}{rest}")


class Construction(NamedTuple):
    """A layer's node can be built again from this."""

    scope: Scope
    build: Callable[[Scope], Value]
    draws: int
    """How many random draws its inputs made."""


class Perturbed(NamedTuple):
    container: ModuleNode
    zeros: Value
    rebuilt: dict[Value, Value]
    """It maps the container's values to equal ones that depend on `zeros`."""


def perturbed(builder: ModelBuilder, part: ModuleNode) -> Perturbed:
    """It is made once for a part, so that a second derivative finds the same zeros."""
    if part not in builder.perturbed:
        builder.perturbed[part] = _rebuild(builder, part)
    return builder.perturbed[part]


def _rebuild(builder: ModelBuilder, part: ModuleNode) -> Perturbed:
    assert part.value
    container = next(
        each
        for each in reversed(builder.constructions)
        if part.path.startswith(f"{each.path}.") and not each.is_enclosed and _encloses(each, part)
    )
    scope, build, draws = builder.constructions[container]
    zeros = ops.full(part.value.type, 0)
    target = part.nodes[-1] if part.type in ("case", "copy") else part
    again = ModuleNode(container.path, container.type, container.span)
    scope = replace(scope, module=again, perturbation=Perturbation(target.path, lambda: zeros))
    kept = builder.draws, builder.updates, builder.fit_tasks, builder.constructions
    builder.draws = Counter({container.path: draws})  # it draws the same numbers again
    builder.updates, builder.fit_tasks, builder.constructions = [], [], builder.constructions.copy()
    try:
        with using(ORIGIN, Origin(container.path, container.span)):
            again.value = build(scope)
    finally:
        builder.draws, builder.updates, builder.fit_tasks, builder.constructions = kept
    pairs = (
        (old.value, new.value) for old, new in zip(container.walk(), again.walk(), strict=True)
    )
    rebuilt = {old: new for old, new in pairs if old and new and old is not new}
    return Perturbed(container, zeros, rebuilt)


def _encloses(container: ModuleNode, part: ModuleNode) -> bool:
    return any(member.is_enclosed and part in member.walk() for member in container.nodes)
