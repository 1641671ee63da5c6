"""This module defines what a build gives: a tree of named modules, and the tensors they own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from nncli.diagnostics import AlreadyReported, Span
from nncli.ir.graph import Value
from nncli.ir.noise import digest
from nncli.ir.types import Array
from nncli.model.initialisers import Initialiser
from nncli.recipe.options import Options
from nncli.sources.weight_files import PretrainedTensor
from nncli.unknown import Unknown

TensorRole = Literal["parameter", "buffer", "counter", "fitted"]
Copies = tuple[tuple[str, int], ...]
"""For each enclosing clone with `copies`: the clone's family, and the index of the copy."""


@dataclass(frozen=True, eq=False)
class TensorSpec:
    """A `TensorSpec` describes one saved tensor: its path, graph input and initialiser."""

    path: str
    value: Value
    init: Initialiser | float
    role: TensorRole
    """What changes the tensor. A counter is a buffer that is saved as an integer."""
    family: str = ""
    """The path that the tensor would have if no clone had copies."""
    copies: Copies = ()
    pretrained: PretrainedTensor | None = None
    """Where it starts from, if it belongs to a `pretrained` node."""

    @property
    def size(self) -> int:
        return self.value.type.size

    def draw(self, seed: int, generation: int) -> Array:
        """Return the initial array. The path seeds it, so a new layer changes no other.

        A pretrained tensor is read from its file, until a stage's `reset` draws a new `generation`.
        """
        if self.pretrained and not generation:
            return self.pretrained.read()
        if not isinstance(self.init, Initialiser):
            return np.full(self.value.shape, self.init)
        random = np.random.default_rng([seed, digest(self.path), generation])
        return self.init.draw(self.value.shape, random)


class BufferUpdate(NamedTuple):
    """A `BufferUpdate` changes a buffer, such as a running mean, after a training step."""

    tensor: TensorSpec
    change: Callable[[Value], Value]
    """The function from the buffer's old value to its new one."""
    trigger: Value | None
    """The value that a step must compute for the update to apply, if there is one."""
    node: str
    """The path of the node that asks for it."""


class Ends(NamedTuple):
    """`Ends` holds the first input of a layer or a body, and the output computed from it."""

    input: Value
    output: Value


@dataclass(eq=False)
class ModuleNode:
    """A `ModuleNode` is anything that a path can name: a node, field, tensor or result."""

    path: str
    type: str
    span: Span | None
    value: Value | None = None
    """The module's value, or None if it failed to build and that error is reported."""
    kind: Literal["node", "field", "tensor", "result"] = "node"
    """The sort of module. A result is an extra value of a node or field: `NAME.last`."""
    members: dict[str, ModuleNode] = field(default_factory=dict)
    tensor: TensorSpec | None = None
    layer: Options | None = None
    """The layer or container that was applied, with its options."""
    invert: Callable[[Value], Value | None] | None = None
    """The layer's `invert`, bound to this module. Only a layer or container has one."""
    repeats: int | None = None
    """The number of instances that `repeat` chains."""
    uses: str | None = None
    """The path of the node whose parameters this one shares."""
    is_enclosed: bool = False
    """Whether a finished loop, case or clone holds it. `value` is then the outer view."""
    inner_values: list[Value] = field(default_factory=list)
    """The values that it had inside those containers, innermost first."""
    reads: list[ModuleNode] = field(default_factory=list)
    """The modules that it reads by name or as its default input."""
    sources: list[Value] = field(default_factory=list)
    """For a loop's slice, the sequence. For a loop's state, the first and next values."""
    ends: Ends | None = None
    """The first input and the output of a layer."""
    body_ends: Ends | None = None
    """The input and output of a clone's body, for one slice."""

    @property
    def is_layer(self) -> bool:
        """Whether the module is a layer or a container, and not an expression or a tensor."""
        return self.invert is not None

    @property
    def nodes(self) -> list[ModuleNode]:
        """The members that are nodes of the recipe."""
        return [member for member in self.members.values() if member.kind == "node"]

    @property
    def is_incomplete(self) -> bool:
        """Whether members may be missing, as it failed or only the data tells their number."""
        if isinstance(self.repeats, Unknown):
            return True
        has_copies = any(node.type == "copy" for node in self.nodes)
        return self.value is None or (has_copies and isinstance(self.value.shape[0], Unknown))

    def walk(self) -> Iterator[ModuleNode]:
        """Yield this module and all its descendants, parents first."""
        yield self
        for member in self.members.values():
            yield from member.walk()

    def tensors(self) -> list[TensorSpec]:
        """Return the tensors of this module and its descendants, each once."""
        return list(dict.fromkeys(module.tensor for module in self.walk() if module.tensor))

    def own(self, name: str) -> Value:
        """Return the value of the module's own tensor `name`."""
        tensor = self.members[name].tensor
        assert tensor
        return tensor.value

    def parameters(self) -> list[TensorSpec]:
        return [tensor for tensor in self.tensors() if tensor.role == "parameter"]


def joined(path: str, name: str) -> str:
    """Join two parts of a path with a dot. Either may be empty."""
    return f"{path}.{name}" if path and name else path or name


def is_within(path: str, ancestor: str) -> bool:
    """Tell whether `path` is `ancestor`, or names something inside it."""
    return f"{path}.".startswith(f"{ancestor}.")


def inner_modules(containers: Iterable[ModuleNode]) -> list[ModuleNode]:
    """Return these modules and their descendants, except tensors, which are the same outside."""
    modules = [inner for module in containers for inner in module.walk()]
    if any(module.value is None for module in modules):
        raise AlreadyReported()
    return [module for module in modules if module.tensor is None]


def values_of(modules: Iterable[ModuleNode]) -> list[Value]:
    return [module.value for module in modules if module.value]


def enclose(modules: Iterable[ModuleNode], values: Iterable[Value]) -> None:
    """Give the modules of a finished loop, case or clone the values that outer nodes read.

    For example, a node in a loop's body becomes the stack of its values at all steps.
    """
    for module, value in zip(modules, values, strict=True):
        module.inner_values += values_of([module])
        module.value, module.is_enclosed = value, True
