"""This module defines `Scope`, through which a layer gets tensors, names and randomness.

The builder implements the abstract methods, which need the expression language and the layer types.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal, Self

from nncli.diagnostics import AlreadyReported, NncliError, Note, Span
from nncli.ir import noise, ops
from nncli.ir.graph import Value
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.elementwise import Alias
from nncli.ir.types import FLOAT, ORIGIN, Origin, Shape, ShapeError, Type, show, using
from nncli.model.core.budget import MAX_ELEMENTS
from nncli.model.core.namespace import Namespace
from nncli.model.core.state import BuildState, Perturbation, Perturbed
from nncli.model.feeds import Feed, FeedKind
from nncli.model.initialisers import Initialiser
from nncli.model.modules import BufferUpdate, Copies, ModuleNode, TensorRole, TensorSpec, joined
from nncli.recipe.substitution import Names
from nncli.recipe.syntax import Expression
from nncli.recipe.tree import Item
from nncli.sources.weight_files import PretrainedTensor

Inputs = Sequence[Value | None]
"""The inputs of a node. One that failed to build is None."""


@dataclass(frozen=True)
class Mode:
    """A `Mode` selects one of a recipe's graphs: training or evaluation, and what is frozen."""

    training: bool = False
    frozen: frozenset[str] = frozenset()
    """The paths of the frozen tensors."""
    cut: frozenset[str] = frozenset()
    """The paths of the nodes that pass no gradient to their inputs."""
    copies: tuple[tuple[str, bool], ...] = ()
    """The `copies` option that the stages so far have set for each clone, by its path."""
    watch: Callable[[Scope, Value], Value] | None = None
    """A hook that gets each node's value as it is built, and returns the value to use."""
    evaluated: frozenset[str] = frozenset()
    """The paths of the `pretrained` nodes that run as in evaluation, as they are frozen whole."""
    evaluating: frozenset[str] = frozenset()
    """The paths of the nodes that `train.evaluating` selects, and of all nodes inside them."""


@dataclass(frozen=True)
class Scope(ABC):
    """A `Scope` is the context in which one node of the recipe is built."""

    state: BuildState
    mode: Mode
    module: ModuleNode
    """The node that is being built."""
    visible: Namespace
    names: Names
    """The values of `$` references."""
    key: Value
    """The random key of this row in this step."""
    owner: str = ""
    """The path that the node's tensors are saved under: its own, unless it is a `use`."""
    family: str = ""
    """What `owner` would be if no clone had copies."""
    copies: Copies = ()
    blocks: tuple[str, ...] = ()
    """The named blocks that enclose the node, outermost first."""
    notes: tuple[Note, ...] = ()
    """The notes to attach to the node's errors, which name the instance of its block."""
    cut: ModuleNode | None = None
    """The innermost enclosing node that passes no gradient to its inputs."""
    enclosure: Literal["loop", "switch"] | None = None
    """The enclosing container, if it runs the node step by step or on only some rows."""
    alive: Value | None = None
    """In a loop whose rows end at different steps, whether the row takes this step."""
    perturbation: Perturbation | None = None
    allows_totals: bool = False
    """Whether expressions may call `sum_rows` and `mean_rows`."""
    row_index: Value | None = None
    """Where expressions may call `all_rows`, the row's index in its result."""
    in_clone: bool = False
    pretrained: Callable[[str, Shape], PretrainedTensor] | None = None
    """Inside a `pretrained` node, the function from a new tensor's `family` to its record."""

    @abstractmethod
    def evaluate(self, expression: Expression) -> Value:
        """Return the value of an expression that is written in this node."""

    @abstractmethod
    def expression(self, item: Item) -> Value:
        """Parse and evaluate a recipe's item that must be an expression."""

    @abstractmethod
    def build_nodes(self, nodes: Item, first_input: ModuleNode | None = None) -> ModuleNode | None:
        """Build a mapping of nodes as members of this node, and return the last."""

    @abstractmethod
    def perturb(self, module: ModuleNode) -> Perturbed:
        """Build the container of `module` again, with zeros added to that module's value."""

    @property
    def path(self) -> str:
        return self.module.path

    @property
    def training(self) -> bool:
        return self.mode.training and self.mode.evaluating.isdisjoint((self.path, self.owner))

    @contextmanager
    def attempt(self, span: Span | None) -> Iterator[None]:
        """Run a `with` block that builds this node. If it fails, record the error and go on."""
        try:
            with using(ORIGIN, Origin(self.path, span)):
                self.state.budget.check_errors()
                yield
        except NncliError as error:
            self.state.failures += 1
            for found in error.diagnostics:
                if isinstance(error, ShapeError):
                    found = replace(found, message=f"in `{self.path}`: {found.message}")
                found = replace(found, span=found.span or span, notes=found.notes + self.notes)
                # The instances of a block share its text, so only the first one reports.
                if self.state.first_failed.setdefault(found.span, self.path) == self.path:
                    self.state.report.add(found)

    def refuse_enclosed(self, what: str, span: Span | None = None) -> None:
        """Raise an error about `what` if the node runs on only a step, a slice or some rows."""
        if container := "clone" if self.in_clone else self.enclosure:
            message = f"{what} can't be used inside a {container}"
            raise NncliError(message, span, help=f"move `{self.path}` out of it")

    def is_frozen(self) -> bool:
        """Tell whether all the parameters that the node has so far are frozen."""
        return all(tensor.path in self.mode.frozen for tensor in self.module.parameters())

    def param(self, name: str, shape: Shape, init: Initialiser | float) -> Value:
        """Declare a tensor that gradients train. With an empty name, it takes the node's path."""
        return self._tensor(name, shape, init, "parameter")

    def buffer(
        self, name: str, shape: Shape, init: Initialiser | float, *, counter: bool = False
    ) -> Value:
        """Declare a tensor that is saved with the model, and that only `update` changes."""
        return self._tensor(name, shape, init, "counter" if counter else "buffer")

    def fitted(self, name: str, shape: Shape) -> Value:
        """Declare a tensor that the layer's `solve` fills."""
        return self._tensor(name, shape, 0, "fitted")

    def shared_shape(self, name: str) -> Shape | None:
        """Return the shape of a tensor that exists already, because this node is a `use`."""
        tensor = self.state.tensors.get(joined(self.owner, name))
        return tensor.value.shape if tensor else None

    def update(
        self, name: str, change: Callable[[Value], Value], *, if_used: Value | None = None
    ) -> None:
        """Change a buffer after each training step, or only each that computes `if_used`."""
        tensor = self.state.tensors[joined(self.owner, name)]
        self.state.updates.append(BufferUpdate(tensor, change, if_used, self.path))

    def result(self, name: str, value: Value) -> None:
        """Declare an extra value of this node, which expressions read as `NODE.name`."""
        path = joined(self.path, name)
        value = self.named(path, value)
        self.module.members[name] = ModuleNode(path, name, self.module.span, value, "result")

    def fresh_key(self) -> Value:
        """Return a random key that no other draw, row or step has."""
        self.state.draws[self.path] += 1
        return noise.derive(self.key, noise.digest(f"{self.path} {self.state.draws[self.path]}"))

    def steps_taken(self, lengths: Value | None, steps: int) -> Value | None:
        """Return the lengths for a loop in this node: 0 for a row that an outer loop has ended."""
        if self.alive is None:
            return lengths
        return ops.mask(self.alive, lengths or ops.constant(steps))

    def named(self, path: str, value: Value) -> Value:
        """Return the value that `path` will stand for.

        A value that is only passed on gets an alias, so that `grad` can tell the names apart.
        """
        if self.perturbation and self.perturbation.path == path:
            return value + self.perturbation.zeros()
        is_new = value.node.origin.path == self.path and not isinstance(value.op, Constant)
        return value if is_new or not value.type.is_float else Alias()(value)

    def read(self, path: str, span: Span | None) -> Value:
        """Return the value of the visible module at `path`."""
        module, head = self.visible.find(path, span), self.visible.get(path.partition(".")[0])
        if head and head.is_enclosed and not module.tensor:
            raise NncliError(
                f"`{self.path}` reads `{path}`, which exists only in its loop, case or clone",
                span,
                help="pass it in with `from`, to `use` this node elsewhere",
            )
        return self.value_of(module)

    def value_of(self, module: ModuleNode) -> Value:
        """Return the value of `module`, and record that this node reads it."""
        if module.value is None:
            raise AlreadyReported()
        self.module.reads.append(module)
        return module.value

    def scalar(self, expression: Expression, key: str) -> Value:
        """Evaluate the expression of the option `key`, which must be one number a row."""
        value = self.evaluate(expression)
        if value.type.size != 1:
            raise NncliError(
                f"`{key}` must be one number a row, but `{expression.text}` is {show(value.shape)}",
                expression.span,
                help="reduce it with `max`, `min` or `sum`, or index it",
            )
        return ops.reshape(value, ())

    def body(self, nodes: Item, inputs: Mapping[str, Value | None]) -> Value:
        """Build a container's body, and return its value. The first node reads the first input."""
        given = {
            name: self.input(name, Alias()(x) if x and x.type.is_float else x)
            for name, x in inputs.items()
        }
        last = self.seeing(given).build_nodes(nodes, next(iter(given.values()), None))
        if last is None or last.value is None:
            raise AlreadyReported()
        return last.value

    def input(self, name: str, value: Value | None) -> ModuleNode:
        """Make the module by which this container's body reads one of its inputs."""
        path = joined(self.path, name)
        return ModuleNode(path, "input", None, value, "result", reads=[self.module])

    def seeing(self, modules: Mapping[str, ModuleNode]) -> Self:
        """Return this scope with more names visible."""
        return replace(self, visible=Namespace.of(modules, self.visible))

    def member(self, name: str, type: str, span: Span | None) -> Self:
        """Add a node inside this one, and return its scope."""
        path = joined(self.path, name)
        module = self.module.members[name] = ModuleNode(path, type, span)
        cut = module if path in self.mode.cut else self.cut
        owner, family = joined(self.owner, name), joined(self.family, name)
        return replace(self, module=module, owner=owner, family=family, cut=cut)

    def detached(self, path: str) -> Self:
        """Return the scope for an expression outside the model's nodes, such as the loss."""
        return replace(self, module=ModuleNode(path, "expression", None, kind="result"))

    def _tensor(
        self, name: str, shape: Shape, init: Initialiser | float, role: TensorRole
    ) -> Value:
        """Declare a tensor under `owner`, or find the shared one, and make it a member."""
        path, tensors = joined(self.owner, name), self.state.tensors
        if math.prod(shape) > MAX_ELEMENTS:
            advice = f"a tensor may have {MAX_ELEMENTS:,} elements"
            raise NncliError(f"`{path}` of shape {show(shape)} is too large", help=advice)
        if path not in tensors:
            value = Feed(FeedKind.TENSOR, path).input(Type(tuple(shape), FLOAT.get()))
            family = joined(self.family, name)
            record = self.pretrained(family, value.shape) if self.pretrained else None
            tensors[path] = TensorSpec(path, value, init, role, family, self.copies, record)
        value = tensors[path].value
        if value.shape != tuple(shape):
            raise NncliError(
                f"the shared `{path}` is {show(value.shape)}, but this input needs {show(shape)}",
                help="give it an input of the size that it first had",
            )
        module = self.module
        if name:
            module = ModuleNode(joined(self.path, name), role, module.span, value, "tensor")
            self.module.members[name] = module
        module.tensor = tensors[path]
        return value
