"""The builder walks a recipe's nodes in order, and adds each one's operations to the graph.

An error in one node is recorded, and building goes on, so that one run reports them all.
"""

from __future__ import annotations

import copy
import math
import re
from collections import ChainMap, Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from nncli.diagnostics import AlreadyReported, NncliError
from nncli.ir import noise, ops
from nncli.ir.graph import Input, Value, rewrite, toposort
from nncli.ir.primitives.elementwise import StopTrainingGradient
from nncli.ir.types import FLOAT, ORIGIN, Origin, Type, using
from nncli.model.containers.block import Catalogue
from nncli.model.containers.loop import LoopOptions, Use
from nncli.model.core.namespace import Namespace
from nncli.model.core.reading import checked, entries_of
from nncli.model.core.scope import Inputs, Mode, Scope
from nncli.model.core.state import BuildState, Perturbation, Perturbed
from nncli.model.expressions.evaluation import ExpressionEvaluator
from nncli.model.feeds import Feed, FeedKind
from nncli.model.layer_types.base import Layer
from nncli.model.modules import Ends, ModuleNode, is_within
from nncli.recipe.options import Expr
from nncli.recipe.syntax import Expression
from nncli.recipe.tree import Item

_NAME = re.compile(r"[^\W\d]\w*|\d+")
_IN_EVALUATION = {"training": False, "progress": 1.0}


class _LayerCall(NamedTuple):
    """A `_LayerCall` records one application of a layer, which `use` and `perturb` repeat."""

    layer: Layer
    scope: NodeBuilder
    inputs: Inputs
    draws: int
    """How many random draws the node's inputs had made."""


@dataclass(frozen=True, kw_only=True)
class NodeBuilder(Scope):
    """A `NodeBuilder` is the `Scope` of one node. It makes a new one for each node inside."""

    catalogue: Catalogue
    calls: dict[ModuleNode, _LayerCall] = field(default_factory=dict)

    @classmethod
    def root(cls, state: BuildState, mode: Mode, catalogue: Catalogue) -> NodeBuilder:
        """Return the builder of the `model` section."""

        def from_run(name: str, dtype: str = "int64", batched: bool = False) -> Value:
            return Feed(FeedKind.RUN, name).input(Type((), dtype, batched))

        values = {k: ops.constant(x) for k, x in {"pi": math.pi, **_IN_EVALUATION}.items()}
        if mode.training:
            values |= {
                "training": ops.constant(True),
                "progress": from_run("progress", FLOAT.get()),
            }
        modules = {k: ModuleNode(k, "built-in", None, x, "result") for k, x in values.items()}
        built_ins = Namespace.of(modules)
        key = noise.derive(from_run("seed"), from_run("step"))
        key = noise.derive(key, from_run("row", batched=True))
        module = ModuleNode("", "model", None)
        return cls(state, mode, module, built_ins, catalogue.names, key, catalogue=catalogue)

    def value_of(self, module: ModuleNode) -> Value:
        value, is_built_in = super().value_of(module), module.type == "built-in"
        if is_built_in and module.path in _IN_EVALUATION and self.mode.training != self.training:
            return ops.constant(_IN_EVALUATION[module.path])
        return value

    def evaluate(self, expression: Expression) -> Value:
        earlier = len(self.module.reads)
        value = ExpressionEvaluator(self).value(expression)
        if self.cut is None:
            return value
        # The cuts go in afterwards, or `grad(y, x)` would not find its `x` behind `y`.
        cuts = {x.value: self._as_input(x) for x in self.module.reads[earlier:] if x.value}
        own = {tensor.value for tensor in self.cut.tensors()}
        for node in toposort([value], cuts):  # a derivative uses tensors that it does not name
            if isinstance(node.op, Input) and (source := node.outputs[0]) not in own:
                cuts[source] = StopTrainingGradient()(source)
        return rewrite([value], cuts)[0]

    def expression(self, item: Item) -> Value:
        expression = checked(Expr, item, self.names)
        text = expression.text
        if text.isdigit() and self.visible.get(text) and not self.state.is_format_1:
            raise NncliError(
                f"`{text}` is both a number and the name of a node",
                expression.span,
                help=f"for the node, put it in a block `net` and write `net.{text}`; "
                f"for the number, write `{text}.0`",
            )
        return self.evaluate(expression)

    def build_nodes(self, nodes: Item, first_input: ModuleNode | None = None) -> ModuleNode | None:
        items: dict[str, Item] = {}
        with self.attempt(nodes.key_span or nodes.span):
            items = entries_of(nodes, self.names, "body" if self.path else "model")
            if not items:
                advice = "add one, such as `hidden: {type: dense, units: 32}`"
                raise NncliError("there are no nodes here", help=advice)
        if not self.path:
            self._expect_layers(replace(nodes, value=items))
        built: dict[str, ModuleNode] = {}
        earlier, self.state.pending = self.state.pending, []
        positions, last = {name: i for i, name in enumerate(items)}, None
        for name, item in items.items():
            visible = Namespace(self.visible, built, positions, len(built))
            inner = replace(self, visible=visible).member(name, "?", item.key_span)
            with inner.attempt(item.key_span):
                inner._check_name(name)
                inner._build(self.names.resolve(item), last or first_input)
                inner._finish()
            last = built[name] = inner.module
        pending, self.state.pending = self.state.pending, earlier
        for finish in pending:
            finish(Namespace(self.visible, built, positions, len(built)))
        return last

    def perturb(self, module: ModuleNode) -> Perturbed:
        assert module.value
        container = next(x for x in reversed(self.calls) if _encloses(x, module))
        call, zeros = self.calls[container], ops.full(module.value.type, 0)
        target = [*module.members.values()][-1] if module.type in ("case", "copy") else module
        # The second build draws the same numbers, and adds no updates or fit tasks.
        state = copy.copy(self.state)
        state.draws, state.updates, state.fit_tasks = Counter({container.path: call.draws}), [], []
        again = ModuleNode(container.path, container.type, container.span)
        perturbation = Perturbation(target.path, lambda: zeros)
        scope = replace(call.scope, state=state, module=again, perturbation=perturbation)
        with using(ORIGIN, Origin(container.path, container.span)):
            again.value = call.layer.apply(scope, call.inputs)
        pairs = zip(container.walk(), again.walk(), strict=True)
        rebuilt = {
            a.value: b.value for a, b in pairs if a.value and b.value and a.value is not b.value
        }
        return Perturbed(container, zeros, rebuilt)

    def _expect_layers(self, nodes: Item) -> None:
        """Refuse at once a model whose text shows too many layers, as nested `use` can."""
        total = 0
        for node, count in self.catalogue.layer_counts(nodes, ChainMap()):
            with using(ORIGIN, Origin("", node.key_span)):
                self.state.budget.expect(total := total + count)

    def _check_name(self, name: str) -> None:
        if not _NAME.fullmatch(name):
            advice = "use letters, digits and `_`, or a whole number"
            raise NncliError(f"`{name}` cannot name a node", help=advice)
        if self.path == name and name in self.state.fields:
            raise NncliError(f"`{name}` is a field already", help="give the node another name")

    def _build(self, item: Item, previous: ModuleNode | None) -> None:
        """Set the node's value from its item: an expression, a `use` or a `type`."""
        if not isinstance(item.value, dict):
            self.module.type = "expression"
            self.module.value = self.expression(item)
            return
        inputs, scope = self._inputs(item.get("from")), self
        if item.get("use") and not item.get("type"):
            layer, scope = self._used(item)
        else:
            layer = self.catalogue.layer(self, item)
            self.module.repeats = layer.repeat
        counts = layer.accepts()
        if inputs is None:
            inputs = [self._default_input(previous)] if any(counts) else []
        if len(inputs) not in counts:
            wanted = " or ".join(map(str, counts))
            noun = "input" if counts == (1,) else "inputs"
            raise NncliError(
                f"`{self.module.type}` takes {wanted} {noun}, not {len(inputs)}",
                (item.get("from") or item).span,
                help='join several into one with `from: "concat(a, b)"`'
                if counts == (1,)
                else f"list {wanted} under `from`",
            )
        scope._instantiate(layer, inputs)

    def _finish(self) -> None:
        """Give the node's value its own identity, and pass it through the `watch` hook."""
        module = self.module
        if module.value and not module.tensor:
            module.value = self.named(module.path, module.value)
        if module.value and self.mode.watch:
            module.value = self.mode.watch(self, module.value)

    def _inputs(self, source: Item | None) -> Inputs | None:
        """Evaluate the node's `from`, if it has one."""
        if source is None or (source := self.names.resolve(source)).value is None:
            return None
        inputs: list[Value | None] = []
        for item in source.value if isinstance(source.value, list) else [source]:
            inputs.append(None)
            with self.attempt(item.span):
                inputs[-1] = self.expression(item)
        return inputs

    def _default_input(self, previous: ModuleNode | None) -> Value | None:
        if previous is None:
            message = f"`{self.path}` has no input, and nothing above it"
            raise NncliError(message, help="give it `from`")
        self.module.reads.append(previous)
        return self._as_input(previous) if previous.value else None

    def _as_input(self, module: ModuleNode) -> Value:
        """Return the module's value, without a gradient if it comes from outside `cut`."""
        assert module.value is not None
        is_inside = self.cut is None or is_within(module.path, self.cut.path)
        return module.value if is_inside else StopTrainingGradient()(module.value)

    def _used(self, item: Item) -> tuple[Layer, NodeBuilder]:
        """Return the layer that a `use` names, with any new options, and the scope to apply it in.

        The original node gives the tensors and the names. This one gives the rows and the step.
        """
        changes = item.without(*(key for key in item.value if key not in LoopOptions.model_fields))
        options = checked(Use, item.without(*changes.value), self.names)
        target = self.visible.find(options.use, options.span("use"))
        if target.value is None:
            raise AlreadyReported()
        if (call := self.calls.get(target)) is None:
            raise NncliError(
                f"`{options.use}` is not a layer or container, so there is nothing to `use`",
                options.span("use"),
                help="to read its value, name it in an expression",
            )
        old = call.scope
        self.module.type, self.module.uses = target.type, old.owner
        self.module.repeats = target.repeats
        layer = call.layer.reused(changes, self) if changes.value else call.layer
        scope = replace(self, owner=old.owner, family=old.family, copies=old.copies)
        return layer, replace(scope, visible=old.visible, names=old.names, catalogue=old.catalogue)

    def _instantiate(self, layer: Layer, inputs: Inputs) -> None:
        """Apply the layer, once or `repeats` times, and record it for `use` and `inverse`."""
        module = self.module
        self.state.budget.add_layer(module.path)
        self.calls[module] = _LayerCall(layer, self, inputs, self.state.draws[module.path])
        module.layer, module.invert = layer, partial(layer.invert, module)
        if module.repeats is None:
            module.value = layer.apply(self, inputs)
        else:
            module.value = self._repeat(layer, module.repeats, inputs)
        if inputs and inputs[0] and module.value:
            module.ends = Ends(inputs[0], module.value)

    def _repeat(self, layer: Layer, count: int, inputs: Inputs) -> Value | None:
        """Chain `count` instances of the layer. The node takes the last one's value and results."""
        last = self.module
        for number in self.state.budget.instances(count):
            inner = self.member(str(number), self.module.type, self.module.span)
            inner.module.reads.append(last)
            if inner.cut is inner.module:
                inputs = [StopTrainingGradient()(value) if value else None for value in inputs]
            with inner.attempt(self.module.span):
                inner._instantiate(layer, inputs)
                inner._finish()
            last = inner.module
            inputs = [last.value, *inputs[1:]] if inputs else []
        for name, member in last.members.items():
            if member.kind == "result" and member.value:
                self.result(name, member.value)
        return last.value


def _encloses(container: ModuleNode, module: ModuleNode) -> bool:
    """Tell whether `container` is the outermost finished loop, switch or clone around `module`."""
    if container.is_enclosed or not module.path.startswith(f"{container.path}."):
        return False
    return any(node.is_enclosed and module in node.walk() for node in container.members.values())
