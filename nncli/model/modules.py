"""What building leaves behind: a tree of named parts, and a table of tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np

from nncli.diagnostics import Span
from nncli.ir.graph import Value
from nncli.ir.noise import digest
from nncli.ir.types import Array
from nncli.model.initialisers import Initialiser
from nncli.unknown import Unknown

if TYPE_CHECKING:
    from nncli.model.building.definitions import Definition

Role = Literal["parameter", "buffer", "counter", "fitted"]
Copies = tuple[tuple[str, int], ...]
"""For each clone with copies around something: its family, and which copy this is in."""


@dataclass(frozen=True, eq=False)
class TensorSpec:
    path: str
    value: Value
    init: Initialiser | float
    role: Role
    """Gradients train parameters. A counter is a buffer that is saved as an integer."""
    family: str = ""
    """Its path if no clone had copies."""
    copies: Copies = ()

    @property
    def size(self) -> int:
        return self.value.type.size

    def draw(self, seed: int, generation: int) -> Array:
        """Keyed by the path, so that adding a layer changes no other layer's start."""
        if not isinstance(self.init, Initialiser):
            return np.full(self.value.shape, self.init)
        random = np.random.default_rng([seed, digest(self.path), generation])
        return self.init.draw(self.value.shape, random)


Update = tuple[TensorSpec, Callable[[Value], Value], Value]
"""A buffer, its new value from the old one, and the value whose computing sets that off."""


@dataclass(eq=False)
class ModuleNode:
    """Anything that a path can name."""

    path: str
    type: str
    span: Span | None
    value: Value | None = None
    """None if building it failed. That is reported once, and its readers stay silent."""
    kind: Literal["node", "field", "tensor", "result"] = "node"
    """A result is a further value of a node or field, such as `NAME.last`."""
    members: dict[str, ModuleNode] = field(default_factory=dict)
    tensor: TensorSpec | None = None
    definition: Definition | None = None
    repeats: int | None = None
    uses: str | None = None
    """The path of the node whose parameters this one shares."""
    is_enclosed: bool = False
    """Whether it is in a finished loop, case or clone. Then `value` is the view from outside."""
    inner_values: list[Value] = field(default_factory=list)
    """What `value` was inside each of those, innermost first."""
    reads: list[ModuleNode] = field(default_factory=list)
    sources: list[Value] = field(default_factory=list)
    """For a slice or a state of a loop: the sequence, or the first and the next value."""
    ends: tuple[Value, Value] | None = None
    """A layer's first input and its value, as it built them."""
    body_ends: tuple[Value, Value] | None = None
    """The same for one slice of a clone."""

    @property
    def nodes(self) -> list[ModuleNode]:
        return [member for member in self.members.values() if member.kind == "node"]

    @property
    def is_incomplete(self) -> bool:
        """Whether it may lack members: it failed, or only the data could tell how many."""
        if self.definition and isinstance(self.definition.repeats, Unknown):
            return True
        has_copies = any(node.type == "copy" for node in self.nodes)
        return self.value is None or (has_copies and isinstance(self.value.shape[0], Unknown))

    def walk(self) -> Iterator[ModuleNode]:
        yield self
        for member in self.members.values():
            yield from member.walk()

    def tensors(self) -> list[TensorSpec]:
        """All that are inside it, each once."""
        return list(dict.fromkeys(part.tensor for part in self.walk() if part.tensor))

    def own(self, name: str) -> Value:
        """One of its own tensors."""
        tensor = self.members[name].tensor
        assert tensor
        return tensor.value

    def parameters(self) -> list[TensorSpec]:
        return [tensor for tensor in self.tensors() if tensor.role == "parameter"]


def joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path and name else path or name
