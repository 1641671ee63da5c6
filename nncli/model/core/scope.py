"""All that a layer may ask for while it builds."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from nncli.diagnostics import AlreadyReported, NncliError, Span
from nncli.ir import noise
from nncli.ir.graph import Input, Value, rewrite, toposort
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.elementwise import Alias, StopTrainingGradient
from nncli.ir.types import FLOAT, Shape, Type, show
from nncli.model.core.budget import MOST_ENTRIES
from nncli.model.core.namespace import Namespace
from nncli.model.expressions.perturbation import Perturbation
from nncli.model.feeds import Feed, FeedKind
from nncli.model.initialisers import Initialiser
from nncli.model.modules import Copies, ModuleNode, Role, TensorSpec, joined
from nncli.recipe.substitution import Names
from nncli.recipe.syntax import Expression
from nncli.recipe.tree import Item

if TYPE_CHECKING:
    from nncli.model.building.builder import ModelBuilder


@dataclass(frozen=True)
class Mode:
    """Training, evaluation and each choice of frozen nodes are different graphs."""

    training: bool = False
    frozen: frozenset[str] = frozenset()
    """Paths of tensors."""
    cut: frozenset[str] = frozenset()
    """Paths of the nodes that pass no gradient to their inputs."""
    copies: tuple[tuple[str, bool], ...] = ()
    """Clones, by family, whose `copies` the stages so far have set."""
    watch: Callable[[Scope, Value], Value] | None = None
    """Gives each node's value in its place, so that it can be observed where it stands."""


@dataclass(frozen=True)
class Scope:
    """One node while it is being built."""

    builder: ModelBuilder
    module: ModuleNode
    owner: str
    """The path that its tensors are named under: its own, unless it is a `use`."""
    visible: Namespace
    names: Names
    key: Value
    """Where this row's randomness in this step comes from."""
    cut: ModuleNode | None = None
    """The innermost node around here that passes no gradient to its inputs."""
    blocks: tuple[str, ...] = ()
    """The named blocks that it is inside."""
    alive: Value | None = None
    """In a loop whose rows end at different steps: which of them take this one."""
    enclosure: Literal["loop", "switch"] | None = None
    """What it is inside, if only some rows or steps may come here."""
    family: str = ""
    """`owner` as it would be if no clone had copies."""
    copies: Copies = ()
    perturbation: Perturbation | None = None
    """It is set while a container is built again for a derivative by a node inside it."""

    @property
    def training(self) -> bool:
        return self.builder.mode.training

    def is_frozen(self) -> bool:
        """Whether all the parameters that the node has so far are frozen."""
        return all(tensor.path in self.builder.mode.frozen for tensor in self.module.parameters())

    def param(self, name: str, shape: Shape, init: Initialiser | float) -> Value:
        """A tensor that gradients train. With an empty name, it is named as the node is."""
        return self._tensor(name, shape, init, "parameter").value

    def buffer(self, name: str, shape: Shape, init: float, *, counter: bool = False) -> Value:
        """A tensor that is saved with the model, and that only `update` changes."""
        return self._tensor(name, shape, init, "counter" if counter else "buffer").value

    def fitted(self, name: str, shape: Shape) -> Value:
        """A tensor that its layer's `solve` fills."""
        return self._tensor(name, shape, 0, "fitted").value

    def update(self, name: str, change: Callable[[Value], Value], *, if_used: Value) -> None:
        """Change a buffer after each training step that computes `if_used`."""
        tensor = self.builder.tensors[joined(self.owner, name)]
        self.builder.updates.append((tensor, change, if_used))

    def result(self, name: str, value: Value) -> None:
        """A further value of this node, read as `NODE.name`."""
        path = joined(self.module.path, name)
        self.module.members[name] = ModuleNode(
            path, name, self.module.span, self.named(path, value), "result"
        )

    def named(self, path: str, value: Value) -> Value:
        """A value that is only passed on gets a node of its own, so that `grad` can tell."""
        if self.perturbation and self.perturbation.path == path:
            return value + self.perturbation.zeros()
        is_new = value.node.origin.path == self.module.path and not isinstance(value.op, Constant)
        return value if is_new or not value.type.is_float else Alias()(value)

    def fresh_key(self) -> Value:
        """A key that no other draw, row or step has."""
        draws = self.builder.draws
        draws[self.module.path] += 1
        return noise.derive(self.key, noise.digest(f"{self.module.path} {draws[self.module.path]}"))

    def read(self, path: str, span: Span | None) -> Value:
        part, head = self.visible.find(path, span), self.visible.get(path.partition(".")[0])
        if head and head.is_enclosed and not part.tensor:
            raise NncliError(
                f"`{self.module.path}` reads `{path}`, "
                "which exists only in its loop, case or clone",
                span,
                help="hand it in with `from`, to `use` this part elsewhere",
            )
        return self.value_of(part)

    def value_of(self, part: ModuleNode) -> Value:
        if part.value is None:
            raise AlreadyReported()
        self.module.reads.append(part)
        return part.value

    def entering(self, part: ModuleNode) -> Value:
        """A part's value as this node's input: cut off, if it comes from outside `cut`."""
        assert part.value is not None
        is_inside = self.cut is None or f"{part.path}.".startswith(f"{self.cut.path}.")
        return part.value if is_inside else StopTrainingGradient()(part.value)

    def evaluate(self, expression: Expression) -> Value:
        from nncli.model.expressions.evaluation import evaluate  # whose functions take a scope

        known = len(self.module.reads)
        value = evaluate(expression, self)
        if self.cut is None:
            return value
        # The cuts go in afterwards, or `grad(y, x)` would not find its `x` behind `y`.
        cuts = {part.value: self.entering(part) for part in self.module.reads[known:] if part.value}
        own = {tensor.value for tensor in self.cut.tensors()}
        for node in toposort([value], cuts):  # a derivative uses tensors that it does not name
            if isinstance(node.op, Input) and (source := node.outputs[0]) not in own:
                cuts[source] = StopTrainingGradient()(source)
        return rewrite([value], cuts)[0]

    def body(self, nodes: Item, given: Mapping[str, Value | None]) -> Value:
        """Build a container's nodes as members of this one. The first reads the first given."""
        return self.builder.body(self, nodes, given)

    def member(self, name: str, type: str, span: Span | None) -> Scope:
        """The scope of a new node inside this one."""
        path = joined(self.module.path, name)
        part = self.module.members[name] = ModuleNode(path, type, span)
        cut = part if path in self.builder.mode.cut else self.cut
        owner, family = joined(self.owner, name), joined(self.family, name)
        return replace(self, module=part, owner=owner, family=family, cut=cut)

    def copy(self, number: int) -> Scope:
        """The scope of one copy of this clone's body."""
        inner = self.member(str(number), "copy", self.module.span)
        inner.module.reads.append(self.module)
        return replace(inner, family=self.family, copies=(*self.copies, (self.family, number)))

    def _tensor(
        self,
        name: str,
        shape: Sequence[int],
        init: Initialiser | float,
        role: Role,
    ) -> TensorSpec:
        path, tensors = joined(self.owner, name), self.builder.tensors
        if math.prod(shape) > MOST_ENTRIES:
            advice = f"a tensor may have {MOST_ENTRIES:,} entries"
            raise NncliError(f"`{path}` of shape {show(shape)} is too large", help=advice)
        if path not in tensors:
            value = Feed(FeedKind.TENSOR, path).input(Type(tuple(shape), FLOAT.get()))
            tensors[path] = TensorSpec(
                path, value, init, role, joined(self.family, name), self.copies
            )
        tensor = tensors[path]
        if tensor.value.shape != tuple(shape):
            raise NncliError(
                f"the shared `{path}` is {show(tensor.value.shape)}, "
                f"but this input needs {show(shape)}",
                help="give it an input of the size that it first had",
            )
        if name:
            member = joined(self.module.path, name)
            self.module.members[name] = ModuleNode(
                member, role, self.module.span, tensor.value, "tensor"
            )
        self.module.members.get(name, self.module).tensor = tensor
        return tensor
