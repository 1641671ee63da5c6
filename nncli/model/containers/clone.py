"""A body applied to each slice of its input. It is built for one slice, then mapped over all."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nncli.diagnostics import AlreadyReported, NncliError
from nncli.ir import noise, ops
from nncli.ir.graph import Value, rewrite, toposort
from nncli.ir.primitives.elementwise import StopTrainingGradient
from nncli.ir.primitives.indexing import Gather
from nncli.ir.subgraphs import argument, created_after
from nncli.ir.types import ShapeError, Type
from nncli.ir.vmap import Vmap, stacks_of
from nncli.model.containers import stepping
from nncli.model.containers.inverse import back_through
from nncli.model.core.namespace import Level
from nncli.model.core.scope import Scope
from nncli.model.estimators.estimator import FitTask
from nncli.model.layer_types.registry import Layer, layer
from nncli.model.modules import ModuleNode, Update, joined
from nncli.recipe.options import Bool, Raw

Change = Callable[[Value], Value]


@dataclass(frozen=True)
class _Built:
    """The body, built once: for all slices, or for one copy."""

    module: ModuleNode
    updates: list[Update]
    fit_tasks: list[FitTask]
    cuts: frozenset[str]

    @property
    def manner(self) -> Hashable:
        """Copies differ in their graphs only by what a stage cuts, or freezes in a `batch_norm`."""
        paths = (tensor.path.removeprefix(self.module.path) for tensor, *_ in self.updates)
        return self.cuts, tuple(paths)


@layer("clone")
class Clone(Layer):
    """Applies its body to each slice along the first axis, and stacks the results.

    `NAME.NODE` is a body node, stacked. With copies, `NAME.0.NODE` is that of the first slice.
    """

    body: Raw
    """Nodes, as in `model`. They see `input`, which is one slice, and the names around them."""
    copies: Bool = False
    """Whether each slice has parameters of its own. `train.copies` changes it."""

    def apply(self, scope: Scope, inputs: Sequence[Value | None]) -> Value:
        (x,) = inputs
        scope.builder.clones.add(scope.family)
        if x is None or not x.shape:
            self._build(scope, None, scope.key)  # for its faults
            advice = "cut a picture into fields with `patches`"
            raise ShapeError("a scalar has no slices", help=advice) if x else AlreadyReported()
        one, place = argument(x.type.reshaped(x.shape[1:])), argument(Type((), "int64"))
        key, given = noise.derive(scope.key, place), {one: x, place: ops.arange(x.shape[0])}
        if dict(scope.builder.mode.copies).get(scope.family, self.copies):
            return self._copied(scope, given, key)
        if scope.perturbation:
            own = scope.perturbation.narrowed(lambda zeros: Gather()(zeros, place))
            scope = replace(scope, perturbation=own)
        built, slices = self._build(scope, one, key), _slices(given, pooled=True)
        _stack_parts(slices, stepping.inner_parts(scope.module.nodes))
        scope.builder.fit_tasks += [_pooled(site, slices) for site in built.fit_tasks]
        for tensor, change, trigger in built.updates:
            shared = _remade(change, tensor.value, lambda each: _common(slices, each))
            scope.builder.updates.append((tensor, shared, slices.mapped(trigger)))
        assert scope.module.body_ends
        return slices[scope.module.body_ends[1]]

    def _build(self, scope: Scope, one: Value | None, key: Value) -> _Built:
        builder, part = scope.builder, scope.module
        updates, fit_tasks, failures = (
            len(builder.updates),
            len(builder.fit_tasks),
            builder.failures,
        )
        given = ModuleNode(joined(part.path, "input"), "input", None, one, "result", reads=[part])
        level = Level(scope.visible)
        level.add("input", given)
        last = builder.nodes(replace(scope, key=key), self.body, level)
        given.is_enclosed = True
        cuts = (x for x in builder.mode.cut if f"{x}.".startswith(f"{part.path}."))
        cut_inside = frozenset(path.removeprefix(part.path) for path in cuts)
        built = _Built(part, builder.updates[updates:], builder.fit_tasks[fit_tasks:], cut_inside)
        del builder.updates[updates:], builder.fit_tasks[fit_tasks:]
        if one and (builder.failures > failures or not (last and last.value)):
            raise AlreadyReported()
        part.body_ends = (one, last.value) if one and last and last.value else None
        return built

    def _copied(self, scope: Scope, given: dict[Value, Value], key: Value) -> Value:
        (one, x), (place, _) = given.items()
        if scope.builder.copy_counts.setdefault(scope.owner, x.shape[0]) != x.shape[0]:
            count = scope.builder.copy_counts[scope.owner]
            message = f"`{scope.owner}` has {count} copies, but this input has {x.shape[0]} slices"
            raise NncliError(message, help="give it as many slices as it first had")
        alike: dict[Hashable, dict[int, _Built]] = {}
        for number in scope.builder.budget.instances(x.shape[0]):
            inner = scope.copy(number)
            if scope.perturbation:
                own = scope.perturbation.in_copy(scope.module.path, number, place)
                inner = replace(inner, perturbation=own)
            built = self._build(
                inner, StopTrainingGradient()(one) if inner.cut is inner.module else one, key
            )
            alike.setdefault(built.manner, {})[number] = built
        if len(alike) == 1:
            return _together(scope, list(alike.popitem()[1].values()), given)
        stacks = [
            _together(scope, [*group.values()], {k: _picked(v, [*group]) for k, v in given.items()})
            for group in alike.values()
        ]
        order = [number for group in alike.values() for number in group]
        return _picked(ops.concat(stacks, 0), np.argsort(order).tolist())

    def invert(self, part: ModuleNode, y: Value) -> Value:
        copies = [part] if part.body_ends else part.nodes
        one = argument(y.type.reshaped(y.shape[1:]))
        assert copies[0].body_ends
        x = back_through(copies[0], copies[0].body_ends, one)
        return _slices({one: y} | _tensor_stacks(copies), pooled=False)[x]


def _slices(given: dict[Value, Value], *, pooled: bool) -> Vmap:
    """The first of `given` is the slice, which was made before all that is mapped."""
    one, stack = next(iter(given.items()))
    return Vmap(stack.shape[0], given, created_after(one), pooled)


def _together(scope: Scope, copies: list[_Built], given: dict[Value, Value]) -> Value:
    """The first copy's graph serves all, with their tensors stacked."""
    first, parts = copies[0], [copy.module for copy in copies]
    slices = _slices(given | _tensor_stacks(parts), pooled=False)
    for same in zip(*(copy.fit_tasks for copy in copies), strict=True):
        owners = tuple(owner for site in same for owner in site.owners)
        values = {
            name: ops.reshape(slices[value], (len(owners), *value.shape[1:]))
            for name, value in same[0].values.items()
        }
        scope.builder.fit_tasks.append(replace(same[0], owners=owners, values=values))
    for number, copy in enumerate(copies):

        def own(value: Value, number: int = number) -> Value:
            return ops.subscript(slices[value], [number])

        for (tensor, *_), (_, change, trigger) in zip(copy.updates, first.updates, strict=True):
            update = (tensor, _remade(change, tensor.value, own), slices.mapped(trigger))
            scope.builder.updates.append(update)

    assert first.module.body_ends
    for part in parts:
        part.value = first.module.body_ends[1]
    for same_parts in zip(*(stepping.inner_parts([part]) for part in parts), strict=True):
        stack = slices[stepping.values_of(same_parts)[0]]
        values_by_copy = [ops.subscript(stack, [number]) for number in range(len(copies))]
        stepping.seen_from_outside(same_parts, values_by_copy)
    return slices[first.module.body_ends[1]]


def _tensor_stacks(copies: Sequence[ModuleNode]) -> dict[Value, Value]:
    same = zip(*(copy.tensors() for copy in copies), strict=True)
    return stacks_of({each[0].value: [tensor.value for tensor in each] for each in same})


def _stack_parts(slices: Vmap, parts: list[ModuleNode]) -> None:
    stepping.seen_from_outside(parts, [slices[value] for value in stepping.values_of(parts)])


def _pooled(site: FitTask, slices: Vmap) -> FitTask:
    def pooled(value: Value) -> Value:
        copies, places, entries = value.shape
        stack = slices[value]
        stack = stack if copies == 1 else ops.transpose(stack, [1, 0, 2, 3])
        return ops.reshape(stack, (copies, slices.count * places, entries))

    return replace(site, values={name: pooled(value) for name, value in site.values.items()})


def _picked(stack: Value, numbers: list[int]) -> Value:
    return ops.lookup(stack, ops.constant(numbers))


def _common(slices: Vmap, value: Value) -> Value:
    mapped = slices.mapped(value)
    return ops.mean(mapped, 0) if len(mapped.shape) > len(value.shape) else mapped


def _remade(change: Change, buffer: Value, outside: Change) -> Change:
    """A buffer's update, reading the values of the one slice as they are seen from `outside`."""
    old = argument(buffer.type)
    new = change(old)
    reads_old = {old}
    read: dict[Value, Value] = {}
    for node in toposort([new]):
        if not reads_old.isdisjoint(node.inputs):
            reads_old.update(node.outputs)
            read |= {x: outside(x) for x in node.inputs if x not in reads_old}
    if new not in reads_old:
        read = {new: outside(new)}
    return lambda given: rewrite([new], read | {old: given})[0]
