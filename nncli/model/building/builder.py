"""Walks a recipe's nodes, and builds each one's part of the graph."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from nncli.diagnostics import AlreadyReported, NncliError, Note, Report, Span
from nncli.ir import noise, ops
from nncli.ir.graph import Value
from nncli.ir.primitives.elementwise import Alias, StopTrainingGradient
from nncli.ir.types import FLOAT, ORIGIN, Origin, ShapeError, Type, using
from nncli.model.building.definitions import Definition, entries_of, named_layer, used_definition
from nncli.model.containers.block import BlockDefinition
from nncli.model.core.budget import Budget
from nncli.model.core.namespace import Level, Namespace
from nncli.model.core.scope import Mode, Scope
from nncli.model.estimators.estimator import FitTask
from nncli.model.expressions.perturbation import Construction, Perturbed
from nncli.model.feeds import Feed, FeedKind
from nncli.model.layer_types.registry import layer_types
from nncli.model.modules import ModuleNode, TensorSpec, Update, joined
from nncli.recipe.field_spec import FieldSpec
from nncli.recipe.options import Expr, check
from nncli.recipe.substitution import Names
from nncli.recipe.tree import Item

_NAME = re.compile(r"[^\W\d]\w*|\d+")


class ModelBuilder:
    def __init__(self, names: Names, mode: Mode, report: Report, sizes: Mapping[str, int]) -> None:
        self.names, self.mode, self.report, self.sizes = names, mode, report, sizes
        self.fields: dict[str, ModuleNode] = {}
        self.specs: Mapping[str, FieldSpec] = {}
        self.fit_tasks: list[FitTask] = []
        self.clones: set[str] = set()
        """Their families."""
        self.copy_counts: dict[str, int] = {}
        self.tensors: dict[str, TensorSpec] = {}
        self.updates: list[Update] = []
        self.draws: Counter[str] = Counter()
        self.constructions: dict[ModuleNode, Construction] = {}
        self.perturbed: dict[ModuleNode, Perturbed] = {}
        self.is_strict = True
        """Whether to refuse a doubtful expression, which a run of format 1 may hold."""
        self.totals_allowed = False
        self.failures = 0
        """How many things could not be built, those that stay silent included."""
        self.blocks: dict[str, BlockDefinition | None] = {}
        self.block_layers: dict[str, int] = {}
        """How many layers each named block holds at least."""
        self.used_blocks: set[str] = set()
        self.unknown_types: set[str] = set()
        self.built_ins = self._built_ins()
        self._notes: tuple[Note, ...] = ()
        self._faulted: dict[Span | None, str] = {}
        self.budget = Budget(report)

    def _built_ins(self) -> Namespace:
        training = self.mode.training
        progress = (
            Feed(FeedKind.RUN, "progress").input(Type((), FLOAT.get()))
            if training
            else ops.constant(1.0)
        )
        values = {"pi": ops.constant(math.pi), "training": ops.constant(training)}
        level = Level(None)
        for name, value in {**values, "progress": progress}.items():
            level.add(name, ModuleNode(name, "built-in", None, value, "result"))
        return level.so_far()

    def root(self) -> Scope:
        key = Feed(FeedKind.RUN, "seed").input(Type((), "int64"))
        key = noise.derive(key, Feed(FeedKind.RUN, "step").input(Type((), "int64")))
        key = noise.derive(key, Feed(FeedKind.RUN, "row").input(Type((), "int64", batched=True)))
        return Scope(self, ModuleNode("", "model", None), "", self.built_ins, self.names, key)

    def define_blocks(self, section: Item | None) -> None:
        for name, item in self.mapping(section, self.names, "blocks").items():
            if name in layer_types():
                advice = "give the block another name"
                self.report.error(f"`{name}` is a built-in layer", item.key_span, help=advice)
            self.blocks[name] = check(BlockDefinition, item, self.names, self.report)

    def mapping(self, item: Item | None, names: Names, what: str) -> dict[str, Item]:
        with self.report.catching():
            return entries_of(item, names, what)
        return {}

    @contextmanager
    def noting(self, note: Note) -> Iterator[None]:
        """Errors inside a named block also show where the block was asked for."""
        outer, self._notes = self._notes, (note,)
        try:
            yield
        finally:
            self._notes = outer

    @contextmanager
    def attempt(self, path: str, span: Span | None) -> Iterator[None]:
        """Build one thing. If it fails, record why and go on."""
        try:
            with using(ORIGIN, Origin(path, span)):
                self.budget.check_faults()
                yield
        except NncliError as error:
            self.failures += 1
            for fault in error.diagnostics:
                if isinstance(error, ShapeError):
                    fault = replace(fault, message=f"in `{path}`: {fault.message}")
                fault = replace(fault, span=fault.span or span, notes=fault.notes + self._notes)
                if self._faulted.setdefault(fault.span, path) == path:  # once for all instances
                    self.report.add(fault)

    def checked(self, annotation: Any, item: Item, names: Names) -> Any:
        report = Report()
        value = check(annotation, item, names, report)
        if value is None:
            raise NncliError.of(report.diagnostics)
        return value

    def body(self, scope: Scope, nodes: Item, given: Mapping[str, Value | None]) -> Value:
        level = Level(scope.visible)
        for name, value in given.items():
            path = joined(scope.module.path, name)
            own = Alias()(value) if value and value.type.is_float else value
            level.add(name, ModuleNode(path, "input", None, own, "result", reads=[scope.module]))
        last = self.nodes(scope, nodes, level)
        if last is None or last.value is None:
            raise AlreadyReported()
        return last.value

    def nodes(self, scope: Scope, nodes: Item, given: Level) -> ModuleNode | None:
        """Build a body into `scope`. Its first node reads the first name of `given`."""
        entries: dict[str, Item] = {}
        with self.attempt(scope.module.path, nodes.key_span or nodes.span):
            entries = entries_of(nodes, scope.names, "body" if scope.module.path else "model")
            if not entries:
                advice = "add one, such as `hidden: {type: dense, units: 32}`"
                raise NncliError("there are no nodes here", help=advice)
        level = Level(given.so_far(), entries)
        previous, last = next((part for _, part in given.entries.values()), None), None
        for name, item in entries.items():
            inner = replace(scope, visible=level.so_far()).member(name, "?", item.key_span)
            with self.attempt(inner.module.path, item.key_span):
                self._check_name(name, inner)
                self._node(inner, scope.names.resolve(item), previous)
                self._finish(inner)
            level.add(name, inner.module)
            previous = last = inner.module
        return last

    def _finish(self, scope: Scope) -> None:
        if scope.module.value and not scope.module.tensor:
            scope.module.value = scope.named(scope.module.path, scope.module.value)
        if self.mode.watch and scope.module.value:
            scope.module.value = self.mode.watch(scope, scope.module.value)

    def _check_name(self, name: str, scope: Scope) -> None:
        if not _NAME.fullmatch(name):
            advice = "use letters, digits and `_`, or a whole number"
            raise NncliError(f"`{name}` cannot name a node", help=advice)
        taken = scope.visible.get(name)
        if taken and taken.kind == "field" and scope.module.path == name:
            raise NncliError(f"`{name}` is a field already", help="give the node another name")

    def _node(self, scope: Scope, item: Item, previous: ModuleNode | None) -> None:
        part = scope.module
        if not isinstance(item.value, dict):
            part.type = "expression"
            part.value = self.expression(scope, item)
            return
        inputs = self._inputs(scope, item.get("from"))
        if item.get("use") and not item.get("type"):
            definition = used_definition(scope, item)
            old = definition.scope  # it gives the names; this place gives the rows and the step
            scope = replace(scope, owner=old.owner, family=old.family, copies=old.copies)
            scope = replace(scope, visible=old.visible, names=old.names)
        else:
            layer = named_layer(scope, item)
            definition = Definition(layer, scope, layer.repeat)
        counts = definition.layer.accepts()
        if inputs is None:
            inputs = [self._default_input(scope, previous)] if any(counts) else []
        if len(inputs) not in counts:
            wanted = " or ".join(map(str, counts))
            raise NncliError(
                f"`{part.type}` takes {wanted} input{'s' * (wanted != '1')}, not {len(inputs)}",
                (item.get("from") or item).span,
                help='join several into one with `from: "concat(a, b)"`'
                if counts == (1,)
                else f"list {wanted} under `from`",
            )
        self._instantiate(definition, scope, inputs)

    def expression(self, scope: Scope, item: Item) -> Value:
        expression = self.checked(Expr, item, scope.names)
        if self.is_strict and (text := expression.text).isdigit() and scope.visible.get(text):
            raise NncliError(
                f"`{text}` is both a number and the name of a node",
                expression.span,
                help=f"for the node, put it in a block `net` and write `net.{text}`; "
                f"for the number, write `{text}.0`",
            )
        return scope.evaluate(expression)

    def _inputs(self, scope: Scope, source: Item | None) -> list[Value | None] | None:
        if source is None or (source := scope.names.resolve(source)).value is None:
            return None
        inputs: list[Value | None] = []
        for item in source.value if isinstance(source.value, list) else [source]:
            inputs.append(None)
            with self.attempt(scope.module.path, item.span):
                inputs[-1] = self.expression(scope, item)
        return inputs

    def _default_input(self, scope: Scope, previous: ModuleNode | None) -> Value | None:
        if previous is None:
            message = f"`{scope.module.path}` has no input, and nothing above it"
            raise NncliError(message, help="give it `from`")
        scope.module.reads.append(previous)
        return previous.value and scope.entering(previous)

    def _instantiate(
        self, definition: Definition, scope: Scope, inputs: Sequence[Value | None]
    ) -> None:
        part = scope.module
        self.budget.add_layer(part.path)
        part.definition, part.repeats = definition, definition.repeats
        if definition.repeats is None:
            build = partial(definition.layer.apply, inputs=inputs)
            self.constructions[part] = Construction(scope, build, self.draws[part.path])
            part.value = build(scope)
        else:
            part.value = self._repeated(definition, scope, inputs)
        if inputs and inputs[0] and part.value:
            part.ends = inputs[0], part.value

    def _repeated(
        self, definition: Definition, scope: Scope, inputs: Sequence[Value | None]
    ) -> Value | None:
        last = part = scope.module
        for number in self.budget.instances(definition.repeats or 1):
            inner = scope.member(str(number), part.type, part.span)
            inner.module.reads.append(last)
            if inner.cut is inner.module:
                inputs = [value and StopTrainingGradient()(value) for value in inputs]
            with self.attempt(inner.module.path, part.span):
                self._instantiate(Definition(definition.layer, inner, None), inner, inputs)
                self._finish(inner)
            last = inner.module
            inputs = [last.value, *inputs[1:]] if inputs else []
        for name, member in list(last.members.items()):
            if member.kind == "result" and member.value:
                scope.result(name, member.value)
        return last.value
